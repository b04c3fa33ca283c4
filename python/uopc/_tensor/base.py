"""What the topics of Tensor share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from uopc._core import Ops, TensorBase, UOp
from uopc.dtype import ConstType, DTypeLike, to_dtype

_Self = TypeVar("_Self", bound="Base")
Axes = int | Sequence[int] | None

if TYPE_CHECKING:
    Operand = TensorBase | UOp | np.ndarray[Any, Any] | np.generic | bool | int | float
else:
    Operand = Any


def gathered(first: Any, rest: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sizes or axes that were given either as one sequence or one by one."""
    if isinstance(first, tuple | list):
        if rest:
            raise TypeError(f"give either a sequence or separate values, not {(first, *rest)}")
        return tuple(first)
    return (first, *rest)


class Base(TensorBase):
    def _axis(self, axis: int, extra: int = 0) -> int:
        """Counted from the front. A 0-d tensor accepts 0 and -1."""
        count = max(self.ndim + extra, 1)
        if not -count <= operator.index(axis) < count:
            raise IndexError(f"axis {axis} is out of range for the shape {self.shape}")
        return axis % count

    def _axes(self, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.ndim))
        found = tuple(map(self._axis, axes if isinstance(axes, Sequence) else (axes,)))
        if len(set(found)) < len(found):
            raise ValueError(f"the axes {axes} name one twice")
        return found if self.ndim else ()

    def cast(self: _Self, dtype: DTypeLike) -> _Self:
        """Converts each value. Floats go to integers toward zero and saturate; NaN gives 0."""
        return self._convert(Ops.CAST, to_dtype(dtype))

    def const_like(self: _Self, b: ConstType) -> _Self:
        """A constant with this tensor's shape, dtype and device."""
        return self._full(self.device, self.dtype, b, self.shape)
