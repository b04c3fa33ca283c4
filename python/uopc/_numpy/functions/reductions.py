"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    along,
    axes_of,
    axis_of,
    dtype_from,
    dtype_of,
    require,
    tensor_of,
)
from uopc._numpy.table import computes
from uopc._numpy.ufuncs import UFUNCS
from uopc.tensor import Tensor

REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: Tensor.sum,
    np.multiply: Tensor.prod,
    np.maximum: Tensor.max,
    np.minimum: Tensor.min,
    np.logical_and: Tensor.all,
    np.logical_or: Tensor.any,
}
_SCANS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: Tensor.cumsum,
    np.multiply: Tensor.cumprod,
    np.maximum: lambda x, axis: x.cummax(axis)[0],
    np.minimum: lambda x, axis: x.cummin(axis)[0],
}
_ABSENT: Any = object()


def _mask(where: Any, x: Tensor) -> Tensor:
    mask = tensor_of(where)
    require(dtype_of(mask).kind == "b" and np.broadcast_shapes(mask.shape, x.shape) == x.shape)
    return mask.expand(x.shape)


@computes(np.ufunc.reduce)
def reduced(
    ufunc: np.ufunc,
    a: Tensor,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> Tensor:
    require(ufunc in REDUCTIONS and initial is not None and type(keepdims) in (bool, int))
    dtype, axes = dtype_from(ufunc.reduce, a, dtype=dtype), axes_of(axis, a.ndim)
    x = tensor_of(a, dtype)
    first = None if initial is _ABSENT else tensor_of(initial, dtype)
    require(first is None or not first.ndim)
    if where is not True:
        neutral: Any = first if ufunc.identity is None else tensor_of(ufunc.identity, dtype)
        require(neutral is not None)
        x = _mask(where, x).where(x, neutral)
    if not axes:
        x, axes, keepdims = x.unsqueeze(0), (0,), False
    result = REDUCTIONS[ufunc](x, axes, bool(keepdims)).cast(dtype)
    return result if first is None else UFUNCS[ufunc](first, result).cast(dtype)


def _total(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return lambda a, axis=None, dtype=None, **rest: reduced(ufunc, a, axis, dtype, **rest)


def _extreme(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return lambda a, axis=None, **rest: reduced(ufunc, a, axis, None, **rest)


def _truth(ufunc: np.ufunc) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False, where=True: reduced(
        ufunc, a, axis, keepdims=keepdims, where=where
    )


total = computes(np.sum)(_total(np.add))
product = computes(np.prod)(_total(np.multiply))
largest = computes(np.max, np.amax)(_extreme(np.maximum))
smallest = computes(np.min, np.amin)(_extreme(np.minimum))
every = computes(np.all)(_truth(np.logical_and))
computes(np.any)(_truth(np.logical_or))


def _place(search: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def place(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        x, dim = along(a, axis)
        found = search(x, dim, bool(keepdims)).cast(np.dtype(np.intp))
        return found.reshape((1,) * a.ndim) if keepdims and axis is None else found

    return place


place_of_largest = computes(np.argmax)(_place(Tensor.argmax))
place_of_smallest = computes(np.argmin)(_place(Tensor.argmin))


def _count(x: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[i] for i in axes_of(axis, x.ndim))
    return total(_mask(where, x), axis, keepdims=keepdims).cast(x.dtype)


def _in_floats(a: Tensor, dtype: Any) -> tuple[Tensor, Any]:
    """In a dtype that can hold a count, with that of the result."""
    dtype = dtype_from(np.mean, a, dtype=dtype)
    require(dtype.kind == "f")
    return a.cast(dtype)._widened(), dtype


@computes(np.mean)
def mean(
    a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tensor:
    x, dtype = _in_floats(a, dtype)
    sums = total(x, axis, keepdims=keepdims, where=where)
    return tensor_of(sums / _count(x, axis, keepdims, where), dtype)


@computes(np.var)
def variance(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Tensor:
    require(dtype is None or np.can_cast(dtype_of(a), dtype))
    x, dtype = _in_floats(a, dtype)
    distances = x - mean(x, axis, keepdims=True, where=where)
    distances = distances if where is True else _mask(where, x).where(distances, 0)
    freedom = tensor_of(_count(x, axis, keepdims, where) - ddof, dtype_of(x)).maximum(0)
    return (total(distances.square(), axis, keepdims=keepdims) / freedom).cast(dtype)


@computes(np.std)
def _deviation(*args: Any, **options: Any) -> Tensor:
    return variance(*args, **options).sqrt()


def _running(function: Any, method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @computes(function)
    def running(a: Tensor, axis: Any = None, dtype: Any = None) -> Tensor:
        dtype = dtype_from(function, a, dtype=dtype)
        return method(*along(a.cast(dtype), axis)).cast(dtype)

    return running


running_sum = _running(np.cumsum, Tensor.cumsum)
running_product = _running(np.cumprod, Tensor.cumprod)


@computes(np.ufunc.accumulate)
def _accumulate(ufunc: np.ufunc, a: Tensor, axis: int = 0, dtype: Any = None) -> Tensor:
    require(ufunc in _SCANS)
    dtype = dtype_from(ufunc.accumulate, a, dtype=dtype)
    return _SCANS[ufunc](a.cast(dtype), axis_of(axis, a.ndim)).cast(dtype)


@computes(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x, axes = x.cast(dtype_from(np.linalg.norm, x)), axes_of(axis, x.ndim)
    require(len(axes) in (1, 2) or (ord is None and axis is None))
    if ord is None or ord == (2 if len(axes) == 1 else "fro"):
        squares = total(x.square(), axes, keepdims=keepdims)
        # The gradient of a length of zero is taken to be zero.
        return (squares == 0).where(0, (squares == 0).where(1, squares).sqrt())
    require(len(axes) == 1 and type(ord) in (int, float), "it is a norm of a matrix")
    if math.isinf(ord):
        return (largest if ord > 0 else smallest)(x.abs(), axes, keepdims=keepdims)
    terms = (x != 0).cast(x.dtype) if ord == 0 else x.abs() if ord == 1 else x.abs().pow(ord)
    sums = total(terms, axes, keepdims=keepdims)
    return sums if ord in (0, 1) else sums.pow(1 / ord)
