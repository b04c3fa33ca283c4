"""Reductions and running reductions. `axis` is one axis, several, or None for all."""

from __future__ import annotations

import math
import operator

from uopc._core import DType, Ops, TensorBase, TensorError, in_standard_float_mode, moments
from uopc._tensor.base import (
    FLOATS,
    RANGES,
    Axes,
    Operand,
    T,
    accumulator,
    either,
    most,
    result_type,
)
from uopc.dtype import DTypeLike, dtypes, to_dtype

_WIDE = frozenset((dtypes.float32, dtypes.float64, dtypes.int64, dtypes.uint64))


class Reductions(TensorBase):
    def _reduced(self: T, op: Ops, axis: Axes, keepdim: bool) -> T:
        return self._reduce(op, self._axes(axis), keepdim)

    def _without(self: T, axes: tuple[int, ...]) -> T:
        """Drops axes of length 1."""
        shape = self.shape
        if len(axes) == 1:
            return self._move(Ops.RESHAPE, shape[: axes[0]] + shape[axes[0] + 1 :])
        return self._move(Ops.RESHAPE, [size for i, size in enumerate(shape) if i not in axes])

    def _total_type(self: T, op: Ops, axis: Axes) -> DType:
        """That of a sum or a product. Of integers it has 64 bits, unless 32 are sure to hold it."""
        dtype = self.dtype
        if dtype in FLOATS:
            return dtype
        narrow, count = accumulator(dtype), most(self._count(axis))
        terms, totals = RANGES.get(dtype, range(2)), RANGES[narrow]
        if op is Ops.ADD:
            fits = terms[0] * count in totals and terms[-1] * count in totals
        else:
            fits = dtype is dtypes.bool or count * dtype.itemsize <= 4
        return narrow if fits else dtypes.int64 if totals[0] else dtypes.uint64

    def _accumulated(self: T, op: Ops, axis: Axes, keepdim: bool, dtype: DTypeLike | None) -> T:
        if dtype is None and self.dtype in _WIDE:
            return self._reduce(op, self._axes(axis), keepdim)
        wanted = self._total_type(op, axis) if dtype is None else to_dtype(dtype)
        terms = self._cast(wanted)._cast(accumulator(wanted))
        return terms._reduce(op, self._axes(axis), keepdim)._cast(wanted)

    def _count(self: T, axis: Axes) -> int:
        shape = self.shape
        return math.prod(shape if axis is None else [shape[i] for i in self._axes(axis)])

    def sum(
        self: T,
        axis: Axes = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        *,
        acc_dtype: DTypeLike | None = None,
    ) -> T:
        """The sum. Floats are accumulated in at least 32 bits, and then cast back.

        That of integers is 64 bits wide, unless their dtype and count prove that 32 hold it.
        With `dtype`, or `acc_dtype`, the values are first cast to it, and so is the result.
        """
        return self._accumulated(Ops.ADD, axis, keepdim, result_type(dtype, acc_dtype))

    def prod(
        self: T,
        axis: Axes = None,
        keepdim: bool = False,
        dtype: DTypeLike | None = None,
        *,
        acc_dtype: DTypeLike | None = None,
    ) -> T:
        """The product, accumulated as sum() is."""
        return self._accumulated(Ops.MUL, axis, keepdim, result_type(dtype, acc_dtype))

    def max(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """The largest value, or NaN if there is one."""
        return self._reduced(Ops.MAX, axis, keepdim)

    def min(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """The smallest value, or NaN if there is one."""
        return self._mirrored()._reduced(Ops.MAX, axis, keepdim)._mirrored()

    def _first_place(self: T, is_least: bool, axis: int | None, keepdim: bool) -> T:
        if axis is None or not self.ndim:
            found = self._move(Ops.RESHAPE, (math.prod(self.shape),))._first_place(
                is_least, axis or 0, False
            )
            return found.reshape((1,) * self.ndim) if keepdim else found
        x, axis = self.detach(), self._axis(axis)
        best = x.min(axis, True) if is_least else x._reduce(Ops.MAX, (axis,))
        loses = (x != best) & (x == x) if x.dtype in FLOATS else x != best
        # Counted from the end, so that those that lose can be 0, which takes only a mask.
        length = most(x.shape[axis])
        return length - loses.where(0, length - x._positions(axis))._reduced(Ops.MAX, axis, keepdim)

    def argmax(self: T, axis: int | None = None, keepdim: bool = False) -> T:
        """The index of the first largest value, or first NaN. With no axis, the flat index."""
        return self._first_place(False, axis, keepdim)

    def argmin(self: T, axis: int | None = None, keepdim: bool = False) -> T:
        """The index of the first smallest value, or first NaN. With no axis, the flat index."""
        return self._first_place(True, axis, keepdim)

    def any(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """Whether some value is not zero."""
        return self._cast(dtypes.bool)._reduced(Ops.ADD, axis, keepdim)

    def all(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """Whether no value is zero."""
        return self._cast(dtypes.bool)._reduced(Ops.MUL, axis, keepdim)

    def allclose(
        self: T, other: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
    ) -> T:
        """Whether isclose() holds everywhere, as a 0-d tensor."""
        return self.isclose(other, rtol, atol, equal_nan).all()

    def mean(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """The average, which for integers is a float."""
        return self._narrowed(self._widened()._reduced(Ops.ADD, axis, keepdim) / self._count(axis))

    def var(self: T, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> T:
        """The sum of squared distances from the mean, over the count less `correction`."""
        _, variance = moments(self._widened(), axes := self._axes(axis))
        count = self._count(axes)
        if type(count) is int and type(correction) is int:
            variance = variance * count / max(count - correction, 0) if correction else variance
        else:
            terms = variance._alike(count)
            variance = variance * (terms / (terms - correction).relu())
        return self._narrowed(variance if keepdim else variance._without(axes))

    def std(self: T, axis: Axes = None, keepdim: bool = False, correction: float = 1) -> T:
        """The square root of var()."""
        return self._narrowed(self._widened().var(axis, keepdim, correction)._root_flat_at_zero())

    def _root_flat_at_zero(self: T, degree: float = 2) -> T:
        varies = self.ne(0)
        x = varies.where(self, 1)
        root = x.sqrt() if degree == 2 else x ** in_standard_float_mode(operator.truediv, 1, degree)
        return varies.where(root, 0)

    def var_mean(
        self: T, axis: Axes = None, keepdim: bool = False, correction: float = 1
    ) -> tuple[T, T]:
        """var() and mean()."""
        return self.var(axis, keepdim, correction), self.mean(axis, keepdim)

    def std_mean(
        self: T, axis: Axes = None, keepdim: bool = False, correction: float = 1
    ) -> tuple[T, T]:
        """std() and mean()."""
        return self.std(axis, keepdim, correction), self.mean(axis, keepdim)

    def norm(
        self: T, p: float | str = 2, dim: Axes = None, keepdim: bool = False, *, axis: Axes = None
    ) -> T:
        """The `p`-norm along `dim`, or `axis`, of the elements as one vector. "fro" means 2."""
        if isinstance(p, str) and p != "fro":
            raise TensorError(f"p must be a number or 'fro', not {p!r}")
        p = 2 if isinstance(p, str) else p
        x, dim = self._widened(), either(dim, axis, "dim or axis")
        if p == 0:
            norm = x.ne(0).sum(dim, keepdim).cast(x.dtype)
        elif math.isinf(p):
            norm = x.abs().max(dim, keepdim) if p > 0 else x.abs().min(dim, keepdim)
        elif p == 1:
            norm = x.abs().sum(dim, keepdim)
        else:
            norm = (x * x if p == 2 else x.abs() ** p).sum(dim, keepdim)._root_flat_at_zero(p)
        return self._narrowed(norm)

    def normalize(self: T, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> T:
        """Divides by the `p`-norm along `dim`, or by `eps` if that is larger."""
        x = self._widened()
        return self._narrowed(x / x.norm(p, dim, keepdim=True).clamp(eps))

    def _peak(self: T, axes: tuple[int, ...]) -> T:
        """The largest value, to subtract before exp(). It cancels, so it needs no gradient."""
        op = Ops.ADD if 0 in self.shape else Ops.MAX
        return self.detach()._reduce(op, axes)

    def softmax(self: T, axis: Axes = -1, dtype: DTypeLike | None = None) -> T:
        """Exponentials that sum to 1 along the axis. The input is first cast to `dtype`."""
        own = self if dtype is None else self.cast(dtype)
        x, axes = own._widened(), self._axes(axis)
        weights = (x - x._peak(axes)).exp()
        return own._narrowed(weights * weights._reduce(Ops.ADD, axes).reciprocal())

    def softmin(self: T, axis: Axes = -1, dtype: DTypeLike | None = None) -> T:
        """softmax() of the negated values."""
        own = self if dtype is None else self.cast(dtype)
        return own._narrowed((-own._widened()).softmax(axis))

    def log_softmax(self: T, axis: Axes = -1, dtype: DTypeLike | None = None) -> T:
        """The logarithm of softmax(), which stays finite where that would be 0."""
        own = self if dtype is None else self.cast(dtype)
        x, axes = own._widened(), self._axes(axis)
        shifted = x - x._peak(axes)
        return own._narrowed(shifted - shifted.exp()._reduce(Ops.ADD, axes).log())

    def logsumexp(self: T, axis: Axes = None, keepdim: bool = False) -> T:
        """`log(sum(exp(self)))`, without overflow."""
        x, axes = self._widened(), self._axes(axis)
        peak = x._peak(axes)
        peak = peak.isfinite().where(peak, 0)
        total = (x - peak).exp()._reduce(Ops.ADD, axes).log() + peak
        return self._narrowed(total if keepdim else total._without(axes))

    def cumsum(self: T, axis: int = 0, dtype: DTypeLike | None = None) -> T:
        """The running sum, accumulated as sum() is."""
        return self._scanned(Ops.ADD, axis, dtype)

    def cumprod(self: T, axis: int, dtype: DTypeLike | None = None) -> T:
        """The running product, accumulated as sum() is."""
        return self._scanned(Ops.MUL, axis, dtype)

    def cummax(self: T, axis: int = 0) -> tuple[T, T]:
        """The running maximum, and the index at which it was last seen."""
        return self._running_max(self._axis(axis))

    def cummin(self: T, axis: int = 0) -> tuple[T, T]:
        """The running minimum, and the index at which it was last seen."""
        values, places = self._mirrored().cummax(axis)
        return values._mirrored(), places

    def logcumsumexp(self: T, axis: int = 0) -> T:
        """`log(cumsum(exp(self)))`, without overflow or underflow."""
        return self._narrowed(self._widened()._running_logsumexp(self._axis(axis)))
