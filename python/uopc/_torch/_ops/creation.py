"""Tensors that are made from numbers."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._tensor.base import FLOATS
from uopc._torch._ops.common import zeros
from uopc._torch._ops.operands import held
from uopc._torch._table import Like, op
from uopc.dtype import dtypes


@op("zeros zeros_like new_zeros zero _efficientzerotensor")
@op("empty.memory_format empty_like empty_strided empty_permuted new_empty new_empty_strided")
def blank(like: Like, *_: Any) -> Tensor:
    return zeros(like)


@op("ones ones_like new_ones")
def ones(like: Like, *_: Any) -> Tensor:
    return Tensor._full(like.device, like.dtype, 1, like.shape)


@op("full full_like new_full scalar_tensor fill.Scalar fill.Tensor copy")
def full(like: Like, *arguments: Any) -> Tensor:
    return held(like, arguments[-1]).expand(like.shape)


@op("arange")
def count(like: Like, end: Any) -> Tensor:
    return arange(like, 0, end)


@op("arange.start arange.start_step")
def arange(like: Like, start: Any, end: Any, step: Any = 1) -> Tensor:
    is_real = float in (type(start), type(end), type(step))
    if is_real and like.dtype not in FLOATS:
        raise NotImplementedError("it counts integers from floats")
    values = zeros(like)._positions(0)._cast(dtypes.float64 if is_real else dtypes.int64)
    values = values if type(step) is int and step == 1 else values * step
    return values if type(start) is int and not start else values + start


@op("prims.iota")
def iota(like: Like, length: Any, start: Any, step: Any) -> Tensor:
    return arange(like, start, None, step)


@op("linspace")
def linspace(like: Like, start: Any, end: Any, steps: int) -> Tensor:
    if like.dtype not in FLOATS:
        raise NotImplementedError("which integers it gives depends on rounding")
    return Tensor.linspace(start, end, steps, dtype=like.dtype, device=like.device)


@op("tril")
def tril(like: Like, x: Tensor, diagonal: Any) -> Tensor:
    return x.tril(diagonal)


@op("triu")
def triu(like: Like, x: Tensor, diagonal: Any) -> Tensor:
    return x.triu(diagonal)
