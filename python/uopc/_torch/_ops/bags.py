"""Sums and means of runs of embeddings."""

from __future__ import annotations

from typing import Any

from uopc import Tensor, dtypes
from uopc._torch._ops.common import gradients, widened, working_type, zeros
from uopc._torch._table import Like, op

_MEAN, _MAX = 1, 2


def _bagged(
    table: Tensor, ids: Tensor, starts: Tensor, count: int, mode: int, weights: Any, padding: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`count` bags, the bag of each id, and the size of each bag. Another start marks the end."""
    if mode == _MAX:
        raise NotImplementedError("bags of maxima")
    total = ids.shape[0]
    bounds = starts.cast(dtypes.int64).pad((0, 1), value=total)
    is_bad = (bounds[:-1] > bounds[1:]).any() | bounds[0].ne(0) | bounds[count].ne(total)
    starts = starts._checked(is_bad, ValueError, "the offsets do not rise from 0 to the end")
    bags = (starts.searchsorted(ids._positions(0), right=True) - 1).contiguous()
    rows, counts = widened(table)._rows(ids), ids.ne(padding)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    sums = rows._frame(0, count).const_like(0, rows.dtype)
    places = bags.unsqueeze(1).expand(rows.shape)
    sums = sums.scatter(0, places, counts.unsqueeze(1).where(rows, 0), "add")
    sizes = starts.const_like(0).scatter(0, bags, counts.cast(starts.dtype), "add")
    return sums / sizes[:count].maximum(1).unsqueeze(1) if mode == _MEAN else sums, bags, sizes


@op("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(like: Any, table: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> Any:
    _, mode, _, weights, _, padding = options
    result, bags, sizes = _bagged(table, ids, starts, like[0].shape[0], mode, weights, padding)
    return result, bags.shrink_to(like[1].shape), sizes.shrink_to(like[2].shape), zeros(like[3])


@op("_embedding_bag_backward")
def backward(like: Like, gradient: Tensor, ids: Tensor, starts: Tensor, *options: Any) -> Tensor:
    *_, scales_by_frequency, mode, _, weights, padding = options
    if scales_by_frequency:
        raise NotImplementedError("gradients that are scaled by frequency")
    table = zeros(like._replace(dtype=working_type(like.dtype)))
    rest = ids, starts, gradient.shape[0], mode, weights, padding
    return gradients(lambda table: _bagged(table, *rest)[0], [table], gradient)[0]
