"""Ops that find places by order."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._table import Like, op


@op("argmax")
def argmax(like: Like, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return x.argmax(dim, keepdim)


@op("argmin")
def argmin(like: Like, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    return x.argmin(dim, keepdim)


def _read_at(like: Any, x: Tensor, dim: int, places: Tensor) -> Any:
    """Read, not reduced, so that a zero has the sign of the one that its index names."""
    values = x._take(x._axis(dim), places) if x.ndim else x
    return values.reshape(like[0].shape), places.reshape(like[0].shape)


@op("max.dim")
def greatest(like: Any, x: Tensor, dim: int, keepdim: bool) -> Any:
    return _read_at(like, x, dim, x.argmax(dim, True))


@op("min.dim")
def least(like: Any, x: Tensor, dim: int, keepdim: bool) -> Any:
    return _read_at(like, x, dim, x.argmin(dim, True))


@op("sort")
def sort(like: Any, x: Tensor, dim: int, descending: bool) -> Any:
    return x.sort(dim, descending)


@op("sort.stable")
def stable_sort(like: Any, x: Tensor, stable: bool, dim: int, descending: bool) -> Any:
    return x.sort(dim, descending)


@op("topk")
def topk(like: Any, x: Tensor, count: int, dim: int, largest: bool, is_sorted: bool) -> Any:
    return x.topk(count, dim, largest)


@op("cummax")
def cummax(like: Any, x: Tensor, dim: int) -> Any:
    return x.cummax(dim)


@op("cummin")
def cummin(like: Any, x: Tensor, dim: int) -> Any:
    return x.cummin(dim)
