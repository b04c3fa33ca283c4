"""Other arrangements of the same elements."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._table import Like, op


@op("alias detach clone lift_fresh_copy")
def same(like: Like, x: Tensor) -> Tensor:
    return x


@op("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def view(like: Like, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(like.shape)


@op("expand")
def expand(like: Like, x: Tensor, *_: Any) -> Tensor:
    return x.expand(like.shape)


@op("permute")
def permute(like: Like, x: Tensor, order: list[int]) -> Tensor:
    return x.permute(order)


@op("t transpose.int")
def transpose(like: Like, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    return x.transpose(first, second)


@op("flip")
def flip(like: Like, x: Tensor, axes: list[int]) -> Tensor:
    return x.flip(axes)


@op("diagonal")
def diagonal(like: Like, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    return x.diagonal(offset, first, second)


@op("unfold")
def unfold(like: Like, x: Tensor, axis: int, size: int, step: int) -> Tensor:
    return x.unfold(axis, size, step)
