"""What csrc/bindings/numpy calls, for all that it does not do itself."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy._core.umath import _extobj_contextvar

from uopc._numpy.array import Array
from uopc._numpy.calls import OPERATIONS, called, remembered
from uopc._numpy.handing import Call, by_numpy, is_deferred
from uopc._numpy.indexing import get_item, set_item
from uopc._numpy.operations import COPY, for_ufunc
from uopc.device import Device
from uopc.tensor import Tensor

__all__ = ["Tensor", "get_item", "set_item"]

_PROGRAMS: dict[str, dict[bytes, Any]] = {}  # for each device
_LACKED = "uopc has no kernel for it, or for these operands"


def new_call(tape: Any = None) -> Call:
    programs = _PROGRAMS.setdefault(device := Device.DEFAULT, {})
    parts = OPERATIONS, programs, Array, _extobj_contextvar, COPY
    return Call(sys.modules[__name__], parts, device, tape)


def ufunc_operation(key: tuple[Any, ...]) -> Any:
    return remembered(key, for_ufunc(*key))


def traps_errors() -> bool:
    return not {"ignore", "warn"}.issuperset(np.geterr().values())


def translated(description: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    (steps, outputs), given, values = description, iter(inputs), list[Tensor]()
    for operation, *operands in steps:
        values.append(
            operation.compute(*(values[i] for i in operands)) if operation else next(given)
        )
    return [values[i] for i in outputs]


def as_scalar(array: Any) -> Any:
    return array._deferral.tape.scalar(array)


def _call_of(*values: Any) -> Any:
    return next(value for value in values if is_deferred(value))._deferral


def _with_arrays(call: Any, operands: Sequence[Any]) -> Sequence[Any] | None:
    """For a tape, which cannot leave an op on a list to NumPy."""
    if not (call.tape and any(type(x) in (list, tuple) for x in operands)):
        return None
    return [np.stack(x) if type(x) in (list, tuple) else x for x in operands]


def by_operator(name: str, *operands: Any) -> Any:
    call = _call_of(*operands)
    if name == "matmul" and all(isinstance(x, np.ndarray) for x in operands):
        if all(is_deferred(x) or type(x) is np.ndarray for x in operands):
            return called(call, np.matmul, operands, {})
    is_in_place = name[0] == "i" and name != "invert"
    function = getattr(operator, name.rstrip("_") if is_in_place else name)
    if arrays := _with_arrays(call, operands):
        return function(*arrays)
    return by_numpy(call, function, operands, {}, _LACKED, writes=is_in_place)


def by_ufunc(ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    call = _call_of(*args, *kwargs.get("out", ()), kwargs.get("where"))
    if method != "__call__":
        return called(call, getattr(np.ufunc, method), (ufunc, *args), kwargs)
    if arrays := _with_arrays(call, args):
        return ufunc(*arrays, **kwargs)
    if ufunc.signature:
        return called(call, ufunc, args, kwargs)
    return by_numpy(call, ufunc, args, kwargs, _LACKED, writes="out" in kwargs)
