"""Gathers, scatters and selections. An index out of range raises IndexError."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uopc import Tensor, dtypes
from uopc.onnx._ops.shapes import axes_in, axis_in
from uopc.onnx._table import one_of, op
from uopc.onnx._values import as_tensor

_REDUCTIONS = {
    "none": "",
    "add": "sum",
    "mul": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
}


def _along(values: Tensor, axis: int, rank: int) -> Tensor:
    return values.reshape([values.shape[0] if i == axis else 1 for i in range(rank)])


@op("Gather")
def gather(data: Tensor, indices: Any, *, axis: int = 0) -> Tensor:
    if isinstance(indices, np.ndarray):
        if indices.dtype == object:
            indices = as_tensor(indices, data.device)
        elif not indices.ndim:
            indices = indices.item()  # which makes a view
    return data[(*[slice(None)] * axis_in(axis, data.ndim), indices)]


@op("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return data.gather(axis, indices)


@op("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    *outer, depth = indices.shape
    if data.shape[:batch_dims] != tuple(outer[:batch_dims]) or not depth > 0:
        raise ValueError(f"indices of shape {indices.shape} do not suit data of {data.shape}")
    columns = [indices[..., i] for i in range(depth)]
    return data[(*map(columns[0]._positions, range(batch_dims)), *columns)]


@op("ScatterElements", "Scatter", check=one_of(reduction=(*_REDUCTIONS,)))
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if indices.shape != updates.shape:
        raise ValueError(f"indices of shape {indices.shape} do not suit updates of {updates.shape}")
    if reduction == "none":
        return data.scatter(axis, indices, updates)
    may_overflow = reduction == "mean" and dtypes.is_int(data.dtype) and data.dtype.itemsize < 8
    start = data.cast(dtypes.int64) if may_overflow else data
    return start.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction]).cast(data.dtype)


@op("ScatterND", check=one_of(reduction=(*_REDUCTIONS,)))
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    *outer, depth = indices.shape
    if depth > data.ndim or updates.shape != (*outer, *data.shape[depth:]):
        raise ValueError(
            f"indices of shape {indices.shape} and updates of {updates.shape} "
            f"do not suit data of {data.shape}"
        )
    rows = Tensor.full(outer, 0, dtypes.int64, data.device)
    for axis in range(depth):
        rows = rows * data.shape[axis] + data._wrapped(indices[..., axis], axis)
    count, width = math.prod(outer), math.prod(data.shape[depth:])
    return scatter_elements(
        data.reshape(math.prod(data.shape[:depth]), width),
        rows.reshape(count, 1).expand(count, width),
        updates.reshape(count, width),
        reduction=reduction,
    ).reshape(data.shape)


@op("TensorScatter", check=one_of(mode=("linear", "circular")))
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_in(axis, cache.ndim)
    places = update._positions(axis)
    if starts is not None:
        places = places + _along(starts, 0, cache.ndim)
    return cache.scatter(axis, places % cache.shape[axis] if mode == "circular" else places, update)


@op("ReverseSequence")
def reverse_sequence(
    data: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    batch_axis, time_axis = axes_in((batch_axis, time_axis), data.ndim)
    times, lengths = data._positions(time_axis), _along(lengths, batch_axis, data.ndim)
    return data.gather(time_axis, (times < lengths).where(lengths - 1 - times, times))


@op("Compress")
def compress(data: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    data, axis = (data.flatten(), 0) if axis is None else (data, axis)
    return gather(data, condition.nonzero()[:, 0], axis=axis)


@op("NonZero")
def non_zero(data: Tensor) -> Tensor:
    return data.nonzero().T.cast(dtypes.int64)
