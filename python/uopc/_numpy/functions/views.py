"""Views, which are NumPy's own, and what needs only an array's outline."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from uopc._numpy.functions.common import require
from uopc._numpy.handing import by_numpy, deferred_in, is_deferred
from uopc._numpy.operations import small_like
from uopc._numpy.table import spells

_VIEWS = (
    "array_split atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to diagonal dsplit "
    "expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis real rollaxis rot90 split "
    "squeeze swapaxes transpose unstack vsplit"
)


def view(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = deferred_in((args, kwargs))[0]._deferral
    return by_numpy(call, function, args, kwargs, None, writes=False)


def _reshaped(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    require(is_deferred(a))
    if a._deferral.tape and a.size:  # which has to know of a copy
        last = args[-1] if args and isinstance(args[-1], str) else "C"
        order = (kwargs.get("order", last) or "C").upper()
        if not np.may_share_memory(function(a._array, *args, **kwargs), a._array):
            require(order != "K")
            a = a.T.copy().T if order == "F" else a.copy()
            kwargs.pop("copy", None)
    return view(function, a, *args, **kwargs)


def _like(function: Any, a: Any, /, *args: Any, shape: Any = None, **kwargs: Any) -> Any:
    """The array is not computed. Order "A" asks more about it than the order of its axes."""
    words = [x.upper() for x in (*args, *kwargs.values()) if isinstance(x, str)]
    require(is_deferred(a) and "A" not in words)
    shape = a.shape if shape is None else shape
    if function is np.full_like and args and is_deferred(args[0]):
        filled = _like(np.empty_like, a, *args[1:], shape=shape, **kwargs)
        filled[...] = args[0]
        return filled
    return a._deferral.wrap(function(small_like(a), *args, shape=shape, **kwargs))


def _of_outline(function: Any, a: Any, /, *args: Any, **kwargs: Any) -> Any:
    require(is_deferred(a))
    return function(np.broadcast_to(np.zeros((), a.dtype), a.shape), *args, **kwargs)


for _spelling, _functions in (
    (view, [getattr(np, name) for name in _VIEWS.split()]),
    (view, [np.linalg.diagonal, np.linalg.matrix_transpose]),
    (view, [np.lib.stride_tricks.sliding_window_view]),
    (_reshaped, [np.reshape, np.ravel, np.ndarray.reshape, np.ndarray.ravel]),
    (_like, [np.empty_like, np.zeros_like, np.ones_like, np.full_like]),
    (_of_outline, [np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj]),
):
    for _function in _functions:
        spells(_function)(functools.partial(_spelling, _function))


@spells(np.result_type)
def _result_type(*values: Any) -> Any:
    return np.result_type(*(x.dtype if is_deferred(x) else x for x in values))
