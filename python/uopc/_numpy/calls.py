"""A call of one of NumPy's functions: put off, spelled in others, or handed over."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from uopc._numpy.functions import FUNCTIONS
from uopc._numpy.handing import by_numpy, is_deferred
from uopc._numpy.operations import Operation, for_function, frozen
from uopc._numpy.table import Entry
from uopc.device import Device

_MOST_OPERATIONS = 4096
SMALL = ""  # as a reason, which needs no note of its own
# By a ufunc and its kinds of operand, or by a function and its frozen arguments.
OPERATIONS: dict[Any, Any] = {}


def remembered(key: Any, operation: Any) -> Any:
    if len(OPERATIONS) >= _MOST_OPERATIONS:
        OPERATIONS.clear()
    OPERATIONS[key] = operation
    return operation


def deferred(
    call: Any, function: Any, entry: Entry, args: Any, kwargs: Any, is_view: bool = False
) -> Any:
    """The result, or a str that says why there is none."""
    operands: list[Any] = []
    key = function, is_view, frozen(args, operands), frozen(kwargs, operands) if kwargs else None
    if call.are_too_small(*operands):
        call.small_ops += 1
        return SMALL
    try:
        operation = OPERATIONS.get(key)
    except TypeError:
        return "an argument is of a kind that uopc lacks"
    if operation is None:
        start = time.perf_counter()
        operation = for_function(function, entry, (args, kwargs), operands, Device.DEFAULT)
        if is_view and type(operation) is Operation:
            operation = operation._replace(is_view=True)
        remembered(key, operation)
        call.compile_seconds += time.perf_counter() - start
    if isinstance(operation, str):
        return operation
    result = call.defer(operation, operands, operation.is_array)
    return "kernels cannot read its arrays, or raise its errors" if result is None else result


def _by_table(call: Any, function: Any, entry: Entry, args: Sequence[Any], kwargs: Any) -> Any:
    try:
        if entry.is_spelling:
            return entry.function(*args, **kwargs)
        if entry.prepare:
            args, kwargs = entry.prepare(*args, **kwargs), {}
    except (NotImplementedError, TypeError, OverflowError) as error:
        return str(error) or "it has no kernel for these arguments"
    return deferred(call, function, entry, args, kwargs)


def called(call: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    entry = FUNCTIONS.get(function)
    if entry is None or (entry.is_for_gradients and not call.tape):
        return by_numpy(call, function, args, kwargs)
    rest = {name: value for name, value in kwargs.items() if name != "out"} if kwargs else kwargs
    result, out = _by_table(call, function, entry, args, rest), kwargs.get("out")
    if type(result) is str:
        return by_numpy(call, function, args, kwargs, result)
    if out is None:
        return result
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if not (is_deferred(out) and (out.shape, out.dtype) == (result.shape, result.dtype)):
        return by_numpy(call, function, args, kwargs, "its `out` is unlike its result")
    out[...] = result
    return out
