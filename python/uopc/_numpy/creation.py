"""NumPy's functions that make arrays without asking their arguments, which may be none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._numpy.handing import by_numpy, deferred_in, is_deferred

_NEW = (
    "zeros ones empty full eye identity arange linspace indices tri zeros_like ones_like "
    "empty_like full_like meshgrid copy"
)


def _new(call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not deferred_in((args, kwargs)):
        return by_numpy(call, function, args, kwargs, None)
    if function is np.full and call.tape and len(args) == 2 and not kwargs:
        return np.broadcast_to(args[1], args[0]).copy()
    return (
        function(*args, **kwargs)
        if hasattr(function, "_implementation")
        else by_numpy(call, function, args, kwargs)
    )


def _stacked(value: Any) -> Any:
    return np.stack([*map(_stacked, value)]) if type(value) in (list, tuple) else value


def _converted(call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_simple = 1 <= len(args) <= 2 and kwargs.keys() <= {"dtype"}
    if is_simple and function is not np.ascontiguousarray:
        given, dtype = args[0], kwargs.get("dtype", args[1] if args[1:] else None)
        if call.tape and not is_deferred(given) and deferred_in(given):
            given = _stacked(given)
        if is_deferred(given):
            return given.astype(given.dtype if dtype is None else dtype, copy=function is np.array)
    return by_numpy(call, function, args, kwargs, None, writes=False)


# By their ids, since other callables may not hash.
CREATORS: dict[int, Callable[..., Any]] = {id(getattr(np, name)): _new for name in _NEW.split()}
CREATORS |= dict.fromkeys(
    map(id, (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)), _converted
)
