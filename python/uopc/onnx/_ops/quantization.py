"""Between floats and their codes."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc import Tensor, dtypes
from uopc.dtype import DType
from uopc.onnx._table import op
from uopc.onnx._values import as_tensor, dtype_of


def zero_point(value: Any, like: Tensor) -> Tensor | None:
    """None if it is known to be zero, as most weights' are."""
    if value is None or isinstance(value, np.ndarray) and not value.any():
        return None
    tensor: Tensor = as_tensor(value, like.device)
    return tensor


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point of a tensor, an axis or blocks, such that it broadcasts to `x`."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"the axis {axis} is out of range for the shape {x.shape}")
    axis, size = axis % x.ndim, x.shape[axis]
    wanted: tuple[Any, ...] = (size,)
    if block_size:
        wanted = (*x.shape[:axis], (size + block_size - 1) // block_size, *x.shape[axis + 1 :])
    if parameter.shape != wanted:
        raise ValueError(f"scales and zero points must have the shape {wanted}: {parameter.shape}")
    if not block_size:
        return parameter.reshape(size, *[1] * (x.ndim - axis - 1))
    return parameter.repeat_interleave(block_size, axis).shrink_to(x.shape)


def saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The nearest code."""
    steps = steps.float().round() if dtypes.is_int(dtype) else steps.float()
    steps = steps if zero is None else steps + zero.float()
    largest = 448 if dtype == dtypes.fp8e4m3 else 57344
    return (steps if dtypes.is_int(dtype) else steps.clip(-largest, largest)).cast(dtype)


def _has_dtypes(attributes: dict[str, Any]) -> str | None:
    try:
        for name in "output_dtype", "precision":
            dtype_of(attributes.get(name) or 1)
    except TypeError as error:
        return str(error)
    return None


@op("QuantizeLinear", "com.microsoft.QuantizeLinear", check=_has_dtypes)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype or 2) if zero is None else zero.dtype
    exact = dtype_of(precision) if precision else scale.dtype
    steps = x.cast(exact) / spread(scale, x, axis, block_size).cast(exact)
    zero = zero if zero is None else spread(zero, x, axis, block_size)
    if saturate or dtypes.is_int(dtype):
        return saturated(steps, zero, dtype)
    return (steps if zero is None else steps + zero.float()).cast(dtype)


@op("DequantizeLinear", "com.microsoft.DequantizeLinear", check=_has_dtypes)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = x.float()
    if (zero := zero_point(zero, x)) is not None:
        steps = steps - spread(zero, x, axis, block_size).float()
    values = steps * spread(scale, x, axis, block_size).float()
    return values.cast(dtype_of(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    numbers = x.flatten().pad((0, 1)) if 0 in x.shape else x
    low, high = numbers.min().minimum(0), numbers.max().maximum(0)
    scale = (high == low).where(1, (high - low) / 255)
    zero = saturated(-low / scale, None, dtypes.uint8)
    return saturated(x / scale, zero, dtypes.uint8), scale, zero
