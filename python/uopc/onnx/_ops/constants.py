"""Ops that make values from attributes and sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc import Tensor, dtypes
from uopc.dtype import to_dtype
from uopc.onnx._ops.arithmetic import has_dtype
from uopc.onnx._ops.shapes import axis_in
from uopc.onnx._table import op
from uopc.onnx._values import Ints, Known, dtype_of, is_small


@op("Constant")
def constant(
    *,
    value: Any = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    device: str,
) -> Any:
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        array = np.array(value_int if value_ints is None else value_ints, np.int64)
    elif value_float is not None or value_floats is not None:
        array = np.array(value_float if value_floats is None else value_floats, np.float32)
    else:
        raise ValueError("it has no value")
    return array if is_small(array.dtype, array.size) else Tensor(array, device)


@op("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Known | None = None, device: str) -> Tensor:
    if value is None:
        return Tensor.full(shape, 0.0, dtypes.float32, device)
    return Tensor.full(shape, value.item(), to_dtype(value.dtype), device)


@op("EyeLike", check=has_dtype("dtype"))
def eye_like(like: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if like.ndim != 2:
        raise ValueError(f"the shape {like.shape} is not that of a matrix")
    return like._diagonal_numbers().eq(k).cast(like.dtype if dtype is None else dtype_of(dtype))


# Floats are counted in float64, whatever stash_type is.
@op("Range")
def range_(start: Known, limit: Known, delta: Known, *, stash_type: int = 1, device: str) -> Tensor:
    dtype = dtypes.int64 if start.dtype == object else to_dtype(start.dtype)
    return Tensor.arange(start.item(), limit.item(), delta.item(), dtype, device=device)


@op("OneHot")
def one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, count = axis_in(axis, indices.ndim + 1), depth.item()
    count = int(count) if isinstance(count, float) else count
    if values.shape != (2,):
        raise ValueError(f"values must have the shape (2,), not {values.shape}")
    own = indices.cast(dtypes.int64).unsqueeze(axis)
    classes = Tensor.arange(count, device=own.device).reshape(count, *[1] * (indices.ndim - axis))
    return (own < 0).where(own + count, own).eq(classes).where(values[1], values[0])
