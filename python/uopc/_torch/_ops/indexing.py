"""Reading and writing by index. Only `index` and `index_put` count negative ones from the end."""

from __future__ import annotations

import math
from typing import Any

from uopc import Tensor, dtypes
from uopc._core import Ops
from uopc._torch._ops.common import widened
from uopc._torch._table import Like, op

_OUT_OF_RANGE = "index {} is out of range for an axis of size {}"
_MASKS = dtypes.bool, dtypes.uint8


def _ranked(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def _along(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """The coordinates that a gather reads, or a scatter writes."""
    axis = x._axis(dim)
    return _ranked(index)._within(0, x.shape[axis], _OUT_OF_RANGE)._along(axis)


def _slices(x: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """The coordinates of the slices that a vector names."""
    axis, index = x._axis(dim), _ranked(index)
    index = index._within(0, x.shape[axis], _OUT_OF_RANGE)
    spread = index.reshape(index.shape + (1,) * (x.ndim - axis - 1))
    return spread.expand(x.shape[:axis] + index.shape + x.shape[axis + 1 :])._along(axis)


def _coordinates(x: Tensor, indices: list[Tensor | None]) -> tuple[list[Tensor], tuple[Any, ...]]:
    arrays = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in _MASKS for index in arrays.values()):
        raise NotImplementedError("the count of a mask depends on its values")
    are_adjacent = max(arrays) - min(arrays) < len(arrays)
    return x._coordinates(arrays, min(arrays) if are_adjacent else 0)


@op("gather")
def gather(like: Like, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    if 0 in like.shape:
        return x._full(like.device, like.dtype, 0, like.shape)
    x = _ranked(x)
    return x._gather(_along(x, dim, index)).reshape(like.shape)


@op("index_select")
def index_select(like: Like, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x = _ranked(x)
    return x._gather(_slices(x, dim, index)).reshape(like.shape)


@op("index.Tensor _unsafe_index.Tensor")
def index(like: Like, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return x._gather(_coordinates(x, indices)[0])


@op("index_put _unsafe_index_put")
def index_put(
    like: Like, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    if values.dtype is not x.dtype:
        raise NotImplementedError("the dtypes differ")
    (axis, mask), *others = [(i, index) for i, index in enumerate(indices) if index is not None]
    if mask.dtype is dtypes.bool and not others and values.shape in ((), (1,)):
        if mask.shape != x.shape[axis : axis + mask.ndim]:
            raise NotImplementedError("the mask does not suit the shape")
        mask = mask.reshape(mask.shape + (1,) * (x.ndim - axis - mask.ndim))
        return mask.where(x + values.reshape(()) if accumulate else values.reshape(()), x)
    coordinates, shape = _coordinates(x, indices)
    if accumulate:
        return widened(x)._scatter(coordinates, widened(values)._fitted(shape), Ops.ADD)
    return x._scatter(coordinates, values._fitted(shape), Ops.NOOP)


@op("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    like: Like, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Tensor:
    if 0 in index.shape:
        return x
    x = _ranked(x)
    coordinates = _along(x, dim, index)
    if isinstance(source, Tensor):
        source = _ranked(source).shrink_to(coordinates[0].shape)
    else:
        source = x._full(like.device, like.dtype, source, ())
    if reduce is None:
        return x._scatter(coordinates, source, Ops.NOOP).reshape(like.shape)
    combination = {"add": Ops.ADD, "multiply": Ops.MUL}[reduce]
    return widened(x)._scatter(coordinates, widened(source), combination).reshape(like.shape)


@op("scatter_add")
def scatter_add(like: Like, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(like, x, dim, index, source, "add")


@op("scatter_reduce.two")
def scatter_reduce(
    like: Like, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if 0 in index.shape:
        return x
    x = _ranked(x)
    index = _ranked(index)._within(0, x._length(dim), _OUT_OF_RANGE)
    return x.scatter_reduce(dim, index, _ranked(source), reduce, include_self).reshape(like.shape)


@op("index_add")
def index_add(like: Like, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    x, source = widened(_ranked(x)), widened(_ranked(source))
    coordinates = _slices(x, dim, index)
    if source.shape != coordinates[0].shape or source.dtype is not x.dtype:
        raise NotImplementedError("the source does not suit the index")
    if type(alpha) is not int or alpha != 1:
        source = source * x._full(like.device, x.dtype, alpha, ())
    return x._scatter(coordinates, source, Ops.ADD).reshape(like.shape)


@op("index_copy")
def index_copy(like: Like, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    x, source = _ranked(x), _ranked(source)
    coordinates = _slices(x, dim, index)
    if source.shape != coordinates[0].shape or source.dtype is not x.dtype:
        raise NotImplementedError("the source does not suit the index")
    return x._scatter(coordinates, source, Ops.NOOP).reshape(like.shape)


@op("masked_scatter")
def masked_scatter(like: Like, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask, source = mask.expand(like.shape).flatten(), source.flatten()
    is_short = mask.sum() > source.shape[0]
    places = (mask.cumsum() - 1)._checked(is_short, IndexError, "the source is too short")
    return mask.where(source._gather([places]), x.expand(like.shape).flatten()).reshape(like.shape)


@op("masked_scatter_backward")
def masked_scatter_backward(like: Like, gradient: Tensor, mask: Tensor, sizes: Any) -> Tensor:
    return gradient.masked_select(mask, math.prod(like.shape)).reshape(like.shape)


@op("take")
def take(like: Like, x: Tensor, index: Tensor) -> Tensor:
    flat = x.flatten()
    return flat._gather([flat._wrapped(index, 0)])
