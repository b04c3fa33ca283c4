"""Several values at each point of a Func. They are planes along a hidden first axis, so that one
kernel updates them together. Those of unlike dtypes are kept as unsigned integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from uopc._core import DType, UOp, make_var
from uopc.dtype import dtypes
from uopc.tensor import Tensor

_Value = TypeVar("_Value", UOp, Tensor)
_BITS = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}


class Values(tuple[UOp, ...]):
    """The values at one point. Arithmetic goes value by value, and never joins or repeats them."""

    def _each(self, operation: Callable[[UOp, Any], UOp], other: Any) -> Values:
        others = other if isinstance(other, tuple | list) else [other] * len(self)
        if len(others) != len(self):
            raise TypeError(f"{len(self)} values cannot be combined with {len(others)}")
        return Values(map(operation, self, others))


def _for_each_value(method: str) -> Any:
    return lambda self, other: self._each(lambda value, by: getattr(value, method)(by), other)


for _name in "add sub mul truediv radd rsub rmul rtruediv".split():
    setattr(Values, f"__{_name}__", _for_each_value(f"__{_name}__"))


def plane_axis(count: int) -> UOp:
    return make_var("(value)", count)  # csrc/func/gradients.c knows the name


def shared_dtype(kinds: Sequence[DType]) -> DType:
    return kinds[0] if len(set(kinds)) == 1 else _BITS[max(kind.itemsize for kind in kinds)]


def packed(value: UOp, shared: DType) -> UOp:
    if dtypes.is_float(value.dtype) and value.dtype != shared:
        value = value.bitcast(_BITS[value.dtype.itemsize])
    return value.cast(shared)


def unpacked(value: _Value, kind: DType) -> _Value:
    if dtypes.is_float(kind) and value.dtype != kind:
        return value.cast(_BITS[kind.itemsize]).bitcast(kind)
    return value.cast(kind)
