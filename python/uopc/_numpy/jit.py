"""The decorator."""

from __future__ import annotations

import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

import uopc._numpy.functions  # noqa: F401
from uopc._numpy.memory import Memory, is_ordered, row_major
from uopc._numpy.traced import Traced, made, plain, refuse
from uopc._pickle import reduce_jit
from uopc.device import Device
from uopc.engine.jit import TinyJit
from uopc.tensor import Tensor

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_ARRAYS = np.ndarray, np.generic


class _NoAxes(Tensor):
    """An array that NumPy tells from a scalar. A tensor's class is part of a recording's key."""


class _Unordered(Tensor):
    """An argument from which NumPy would compute arrays that are not in row-major order."""


def _mapped(convert: Callable[[Any], Any], kind: Any, value: Any, copies: Any = None) -> Any:
    """With each instance of `kind` converted, inside tuples, lists and dicts too.

    A container that has none stays the same object. Other lists and dicts are added to `copies`.
    """
    if isinstance(value, kind):
        return convert(value)
    form = type(value)
    if form not in (tuple, list, dict) and not (
        isinstance(value, tuple) and hasattr(value, "_make")
    ):
        return value
    given = value.values() if form is dict else value
    items = [_mapped(convert, kind, item, copies) for item in given]
    if all(map(operator.is_, items, given)):
        return value
    if form is not list and form is not dict:
        return tuple(items) if form is tuple else value._make(items)
    copy = items if form is list else dict(zip(value, items, strict=True))
    if copies is not None:
        copies.append((copy, _contents(copy)))
    return copy


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else [*container]


class _Nested(Exception):
    """Another jitted function is calling, and this one is to be fused into it."""


def _input(array: Any) -> Tensor:
    if isinstance(array, Traced) and not array._is_kept:
        raise _Nested
    is_scalar, array = isinstance(array, np.generic), plain(array)
    if not array.ndim:
        kind = Tensor if is_scalar else _NoAxes
    else:
        kind = Tensor if is_ordered(array.shape, array.strides) else _Unordered
    return kind._over_array(array, Device.DEFAULT)


def _exported(tensor: Tensor) -> Any:
    array: Any = tensor._as_array(True)
    return array if array.ndim or type(tensor) is _NoAxes else array[()]


def _own(taken: set[int], array: Any) -> Any:
    """The array, or a copy if an argument, a recording or an earlier result shares its memory."""
    is_free = getattr(array.base, "_is_private", False) and id(array.base) not in taken
    taken.add(id(array.base))
    return array if is_free and array.flags.forc else array.copy()


_inputs = functools.partial(_mapped, _input, (Traced, *_ARRAYS))


def _argument(tensor: Tensor) -> Traced:
    strides = None if type(tensor) is _Unordered else row_major(tensor.shape)
    return Traced(tensor, type(tensor) is _NoAxes)._laid_out(strides, Memory(is_argument=True))


def _result(value: Any) -> Tensor:
    tensor = value._tensor if isinstance(value, Traced) else Tensor(plain(value))
    kind = Tensor if isinstance(value, np.generic) else _NoAxes
    return tensor if tensor.ndim or type(tensor) is kind else kind(tensor)


def _trace(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    copies: list[tuple[Any, list[Any]]] = []
    args, kwargs = _mapped(_argument, Tensor, (args, kwargs), copies)
    result = function(*args, **kwargs)
    for copy, before in copies:
        if list(map(id, _contents(copy))) != list(map(id, before)):
            refuse("changing an argument", "change a copy of the list or dict, and return that")
    return _mapped(_result, (Traced, *_ARRAYS), result)


def _on_tensors(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    arrays: list[weakref.ref[Traced]] = []
    token = made.set(arrays)
    try:
        result = _trace(function, args, kwargs)
    finally:
        made.reset(token)
    for reference in arrays:
        if (array := reference()) is not None:
            array._keep()
    return result


class jit(Generic[_Arguments, _Result]):
    """Runs a function of NumPy arrays as fused kernels, with NumPy's dtypes and broadcasting.

    It is recorded and replayed as by TinyJit. What cannot be done as NumPy would raises TypeError.
    """

    def __init__(self, function: Callable[_Arguments, _Result]):
        if not callable(function):
            raise TypeError(f"expected a function, got {type(function).__name__}")
        self._function = function
        self._replay = TinyJit(functools.partial(_on_tensors, function))
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        device = Device.DEFAULT
        try:
            inputs = [
                Tensor._over_array(arg, device)
                if type(arg) is np.ndarray and arg.ndim and arg.flags.c_contiguous
                else _inputs(arg)
                for arg in args
            ]
            keywords = _inputs(kwargs) if kwargs else kwargs
        except _Nested:
            pass
        else:
            # The tensors go before _own() runs, so that an array may be all that has its memory.
            arrays = _mapped(_exported, Tensor, self._replay(inputs, keywords))
            result: _Result = (
                _own(set(), arrays)
                if type(arrays) is np.ndarray
                else _mapped(functools.partial(_own, set()), np.ndarray, arrays)
            )
            return result
        return self._function(*args, **kwargs)

    @property
    def why_not_replayed(self) -> str | None:
        """Why the latest call ran the Python, or None."""
        return self._replay.why_not_replayed

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_jit(self, self._function)
