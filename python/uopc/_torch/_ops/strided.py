"""Ops on the memory of a dense tensor. Their last argument is the order of its axes there."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._core import UOp
from uopc._tensor.base import least, most
from uopc._torch._ops.common import zeros
from uopc._torch._ops.operands import held
from uopc._torch._table import Like, op
from uopc.dtype import dtypes


def _is_below(a: Any, b: Any) -> bool:
    """Whatever the sizes are."""
    gap = b - a
    return (gap.simplify().vmin if isinstance(gap, UOp) else int(gap)) > 0


def _memory(
    x: Tensor, order: list[int], sizes: list[Any], strides: list[Any], start: Any
) -> Tensor:
    memory = x.permute(order).flatten()
    last = sum([(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)], start)
    if min(map(least, (start, *strides))) < 0 or not _is_below(last, memory.shape[0]):
        raise NotImplementedError("it reaches beyond its input")
    return memory


@op("as_strided")
def as_strided(
    like: Like, x: Tensor, sizes: list[Any], strides: list[Any], start: Any, order: list[int]
) -> Tensor:
    start = 0 if start is None else start
    frame, memory = zeros(like), _memory(x, order, sizes, strides, start)
    places = Tensor.full(like.shape, start, dtypes.int64, like.device)
    for axis, stride in enumerate(strides):
        places = places + frame._positions(axis)._cast(dtypes.int64) * stride
    return memory._gather([places])


@op("as_strided_scatter")
def as_strided_scatter(
    like: Like,
    x: Tensor,
    new: Tensor,
    sizes: list[Any],
    strides: list[Any],
    start: Any,
    order: list[int],
) -> Tensor:
    """Each place in memory works out which new element, if any, lies there."""
    start = 0 if start is None else start
    memory = _memory(x, order, sizes, strides, start)
    new = held(like, new).expand(sizes)
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    axes.sort(key=lambda axis: most(strides[axis]))
    reach = 0
    for axis in axes:
        if not _is_below(reach, strides[axis]):
            raise NotImplementedError("its elements may overlap")
        reach += (sizes[axis] - 1) * strides[axis]
    rest: Tensor = memory._positions(0)._cast(dtypes.int64) - start
    inside, places = rest >= 0, [rest.const_like(0)] * new.ndim
    for axis in reversed(axes):
        places[axis], rest = rest.idiv(strides[axis]), rest.fmod(strides[axis])
        inside = inside & (places[axis] < sizes[axis])
    memory = (inside & rest.eq(0)).where(new._gather(places) if places else new, memory)
    inverse = sorted(range(x.ndim), key=order.__getitem__)
    return memory.reshape(x.permute(order).shape).permute(inverse)
