"""Reductions and products. `axis` is one axis, several, or None for all."""

from __future__ import annotations

import math
from typing import TypeVar

from uopc._core import DType, Ops
from uopc._tensor.base import Axes
from uopc._tensor.elementwise import Elementwise
from uopc._tensor.movement import Movement
from uopc.dtype import DTypeLike, dtypes, least_upper_dtype, to_dtype

_Self = TypeVar("_Self", bound="Reductions")


def _accumulator(dtype: DType) -> DType:
    floor = (
        dtypes.float32
        if dtypes.is_float(dtype)
        else dtypes.uint32
        if dtypes.is_unsigned(dtype)
        else dtypes.int32
    )
    return least_upper_dtype(dtype, floor)


class Reductions(Elementwise, Movement):
    def _reduced(self: _Self, op: Ops, axis: Axes, keepdim: bool) -> _Self:
        axes = self._axes(axis)
        result = self._reduce(op, axes)
        if keepdim:
            return result
        return result._move(
            Ops.RESHAPE, [size for i, size in enumerate(self.shape) if i not in axes]
        )

    def _accumulated(
        self: _Self, op: Ops, axis: Axes, keepdim: bool, dtype: DTypeLike | None
    ) -> _Self:
        wanted = self.dtype if dtype is None else to_dtype(dtype)
        total = self.cast(wanted).cast(_accumulator(wanted))._reduced(op, axis, keepdim)
        return total if dtype is None and not dtypes.is_float(wanted) else total.cast(wanted)

    def sum(
        self: _Self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> _Self:
        """The sum, accumulated in at least 32 bits. Floats are then cast back."""
        return self._accumulated(Ops.ADD, axis, keepdim, dtype)

    def prod(
        self: _Self, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
    ) -> _Self:
        """The product, accumulated as sum() is."""
        return self._accumulated(Ops.MUL, axis, keepdim, dtype)

    def max(self: _Self, axis: Axes = None, keepdim: bool = False) -> _Self:
        """The largest value, or NaN if there is one."""
        return self._reduced(Ops.MAX, axis, keepdim)

    def min(self: _Self, axis: Axes = None, keepdim: bool = False) -> _Self:
        """The smallest value, or NaN if there is one."""
        return self._mirrored().max(axis, keepdim)._mirrored()

    def any(self: _Self, axis: Axes = None, keepdim: bool = False) -> _Self:
        """Whether some value is not zero."""
        return self.cast(dtypes.bool)._reduced(Ops.ADD, axis, keepdim)

    def all(self: _Self, axis: Axes = None, keepdim: bool = False) -> _Self:
        """Whether no value is zero."""
        return self.cast(dtypes.bool)._reduced(Ops.MUL, axis, keepdim)

    def mean(self: _Self, axis: Axes = None, keepdim: bool = False) -> _Self:
        """The average, which for integers is a float."""
        dtype = self.dtype if dtypes.is_float(self.dtype) else dtypes.default_float
        count = math.prod(self.shape[i] for i in self._axes(axis))
        return (self.cast(_accumulator(dtype)).sum(axis, keepdim) / count).cast(dtype)

    def softmax(self: _Self, axis: int = -1, dtype: DTypeLike | None = None) -> _Self:
        """Exponentials that sum to 1 along the axis."""
        real = self.cast(
            dtype or (self.dtype if dtypes.is_float(self.dtype) else dtypes.default_float)
        )
        if 0 in self.shape:
            return real
        weights = (real - real.max(axis, keepdim=True)).exp()
        return weights / weights.sum(axis, keepdim=True)

    def dot(self: _Self, w: _Self, dtype: DTypeLike | None = None) -> _Self:
        """The matrix product. Leading axes broadcast, and a vector loses its axis."""
        if not isinstance(w, Reductions):
            raise TypeError(f"expected a Tensor, got {type(w).__name__}")
        if not self.ndim or not w.ndim or self.shape[-1] != w.shape[-min(w.ndim, 2)]:
            raise RuntimeError(f"cannot multiply matrices of shapes {self.shape} and {w.shape}")
        result = least_upper_dtype(self.dtype, w.dtype) if dtype is None else to_dtype(dtype)
        wide = result if result is dtypes.bool else _accumulator(result)
        left, right = self.cast(result).cast(wide), w.cast(result).cast(wide)
        if w.ndim > 1:
            right = right.transpose(-1, -2)
            if self.ndim > 1:
                left, right = left.unsqueeze(-2), right.unsqueeze(-3)
        return (left * right)._reduced(Ops.ADD, -1, False).cast(result)

    def matmul(
        self: _Self, x: _Self, reverse: bool = False, dtype: DTypeLike | None = None
    ) -> _Self:
        """`self @ x`, or `x @ self` if reversed."""
        return x.dot(self, dtype) if reverse else self.dot(x, dtype)
