"""Sums, products, extremes and running totals."""

from __future__ import annotations

from uopc import Tensor
from uopc._torch._ops.operands import held
from uopc._torch._table import Like, op

_Axes = list[int] | None


@op("sum sum.dim_IntList")
def total(like: Like, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return held(like, x).sum(axes or None, keepdim, like.dtype)


@op("mean mean.dim")
def mean(like: Like, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return held(like, x).mean(axes or None, keepdim)


@op("prod prod.dim_int")
def product(like: Like, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Tensor:
    return held(like, x).prod(axis, keepdim, like.dtype)


@op("amax max")
def largest(like: Like, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return x.max(axes or None, keepdim)


@op("amin min")
def smallest(like: Like, x: Tensor, axes: _Axes = None, keepdim: bool = False) -> Tensor:
    return x.min(axes or None, keepdim)


@op("any any.dim any.dims")
def some(like: Like, x: Tensor, axes: int | _Axes = None, keepdim: bool = False) -> Tensor:
    return x.any(axes, keepdim)


@op("all all.dim all.dims")
def every(like: Like, x: Tensor, axes: int | _Axes = None, keepdim: bool = False) -> Tensor:
    return x.all(axes, keepdim)


@op("cumsum")
def cumsum(like: Like, x: Tensor, axis: int) -> Tensor:
    return held(like, x).cumsum(axis, like.dtype)


@op("cumprod")
def cumprod(like: Like, x: Tensor, axis: int) -> Tensor:
    return held(like, x).cumprod(axis, like.dtype)
