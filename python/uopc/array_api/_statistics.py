"""Reductions, running reductions and differences."""

from __future__ import annotations

from uopc._core import DType, TensorError
from uopc._tensor.base import FLOATS, UNSIGNED
from uopc.array_api._array import Array, Axes, array, default_int, floating
from uopc.array_api._manipulation import concat
from uopc.dtype import dtypes
from uopc.tensor import Tensor

__all__ = "all any cumulative_prod cumulative_sum diff max mean min prod std sum var".split()


def _total_type(x: Array) -> DType:
    if x.dtype in FLOATS:
        return x.dtype
    widest = default_int(x.device)
    return UNSIGNED[widest.itemsize] if dtypes.is_unsigned(x.dtype) else widest


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return array(x).all(axis, keepdims)


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return array(x).any(axis, keepdims)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return array(x).max(axis, keepdims)


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return array(x).min(axis, keepdims)


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    return floating(x).mean(axis, keepdims)


def std(x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    return array(floating(x).std(axis, keepdims, correction))


def var(x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False) -> Array:
    return array(floating(x).var(axis, keepdims, correction))


def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    x = array(x)
    return x.sum(axis, keepdims, dtype or _total_type(x))


def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    x = array(x)
    return x.prod(axis, keepdims, dtype or _total_type(x))


def _running(x: Array, axis: int | None, dtype: DType | None, start: int, keeps: bool) -> Array:
    """`start` is 0 for a sum and 1 for a product."""
    if axis is None and x.ndim > 1:
        raise TensorError(f"a running total of the shape {x.shape} needs an axis")
    x, axis = x if x.ndim else x.reshape(1), x._axis(axis or 0)
    totals = (x.cumprod if start else x.cumsum)(axis, dtype or _total_type(x))
    if not keeps:
        return totals
    return totals.pad([(int(i == axis), 0) for i in range(x.ndim)], value=start)


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    return _running(array(x), axis, dtype, 0, include_initial)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    return _running(array(x), axis, dtype, 1, include_initial)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Array:
    if n < 0:
        raise TensorError(f"the order of a difference cannot be {n}")
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    before = (slice(None),) * x._axis(axis)
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype is dtypes.bool else later - earlier
    return x
