"""Ops that find places by order."""

from __future__ import annotations

from uopc import Tensor
from uopc._torch._table import Like, op


@op("argmax")
def argmax(like: Like, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return x.argmax(dim, keepdim)


@op("argmin")
def argmin(like: Like, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return x.argmin(dim, keepdim)
