"""Variances, norms of vectors and distances. No axes mean all of them."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import widened
from uopc._torch._table import Like, op

_Axes = list[int] | None


@op("var.correction")
def var(like: Any, x: Tensor, axes: _Axes, correction: Any, keepdim: bool) -> Tensor:
    return widened(x).var(axes or None, keepdim, 1 if correction is None else correction)


@op("std.correction")
def std(like: Any, x: Tensor, *arguments: Any) -> Tensor:
    return var(like, x, *arguments).sqrt()


@op("var_mean.correction")
def var_mean(like: Any, x: Tensor, axes: _Axes, correction: Any, keepdim: bool) -> Any:
    return var(like, x, axes, correction, keepdim), x.mean(axes or None, keepdim)


@op("std_mean.correction")
def std_mean(like: Any, x: Tensor, *arguments: Any) -> Any:
    variance, mean = var_mean(like, x, *arguments)
    return variance.sqrt(), mean


@op("logcumsumexp")
def logcumsumexp(like: Like, x: Tensor, dim: int) -> Tensor:
    return x.logcumsumexp(dim)


@op("linalg_vector_norm")
def norm(like: Like, x: Tensor, degree: float, axes: _Axes, keepdim: bool) -> Tensor:
    return x._cast(like.dtype).norm(degree, axes or None, keepdim)


@op("_cdist_forward")
def distances(like: Like, x: Tensor, y: Tensor, degree: float, *_: Any) -> Tensor:
    return (widened(x).unsqueeze(-2) - widened(y).unsqueeze(-3)).norm(degree, -1)


@op("_pdist_forward")
def distances_within(like: Like, x: Tensor, degree: float) -> Tensor:
    count = x.shape[0]
    rows, pairs = (
        Tensor.arange(n, device=like.device, dtype="int64") for n in (count, *like.shape)
    )
    starts = (rows * (2 * count - 1 - rows)).idiv(2)
    first = (starts.searchsorted(pairs, right=True) - 1).contiguous()
    second = pairs - starts[first] + first + 1
    return (widened(x)[first] - widened(x)[second]).norm(degree, -1)
