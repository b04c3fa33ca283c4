"""Products of quantised tensors.

Sums of products of raw bytes become dot product instructions, so zero points are taken out of the
sums afterwards, and not out of the factors.
"""

from __future__ import annotations

from typing import Any

from uopc import Tensor, dtypes
from uopc.onnx._ops.convolutions import Sizes, check_auto_pad, padding_of, windows_of
from uopc.onnx._ops.quantization import quantize_dynamically, saturated, spread, zero_point
from uopc.onnx._table import op


class Summed(Tensor):
    """A constant matrix, the sums of whose columns are known."""

    column_sums: Tensor


def _of_rows(parameter: Tensor) -> Tensor:
    return parameter.unsqueeze(-1) if parameter.ndim == 1 and len(parameter) > 1 else parameter


def _single(parameter: Tensor) -> Tensor:
    """One number adds no axis to what it is combined with."""
    return parameter.reshape(()) if parameter.numel() == 1 else parameter


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    if b.ndim == 1:
        return matmul_integer(a, b.unsqueeze(-1), a_zero, b_zero).squeeze(-1)
    if a.ndim == 1:
        return matmul_integer(a.unsqueeze(0), b, a_zero, b_zero).squeeze(-2)
    sums = b.column_sums if isinstance(b, Summed) else b.sum(-2, keepdim=True, dtype=dtypes.int32)
    a, b = a.int(), b.int()
    y = a.dot(b, dtypes.int32)
    if (b_zero := zero_point(b_zero, b)) is not None:
        y = y - a.sum(-1, keepdim=True, dtype=dtypes.int32) * b_zero.int()
    if (a_zero := zero_point(a_zero, a)) is not None:
        if b_zero is not None:
            sums = sums - b_zero.int() * b.shape[-2]
        y = y - _of_rows(a_zero).int() * sums
    return y


def _step(a_scale: Tensor, b_scale: Tensor) -> Tensor:
    return _of_rows(_single(a_scale)).float() * _single(b_scale).float()


@op("QLinearMatMul")
def linear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Any,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Any,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    if dtypes.is_int(a.dtype) and dtypes.is_int(b.dtype):
        sums = matmul_integer(a, b, a_zero, b_zero).float()
    else:
        a_zero, b_zero = zero_point(a_zero, a), zero_point(b_zero, b)
        left = a.float() - (0 if a_zero is None else _of_rows(a_zero).float())
        sums = left @ (b.float() - (0 if b_zero is None else b_zero.float()))
    steps = sums * (_step(a_scale, b_scale) / _of_rows(_single(y_scale)).float())
    return saturated(steps, _of_rows(_single(y_zero)), y_zero.dtype)


@op("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = matmul_integer(a, b, a_zero, b_zero).float() * _step(a_scale, b_scale)
    return (y if bias is None else y + bias).cast(a_scale.dtype)


@op("com.microsoft.DynamicQuantizeMatMul")
def matmul_dynamically(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = quantize_dynamically(a)
    return matmul_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@op("com.microsoft.QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Any,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Any,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    sums, step = (sums if c is None else sums + c).float(), _step(a_scale * alpha, b_scale)
    if y_scale is None or y_zero is None:
        return sums * step
    return saturated(sums * (step / _single(y_scale)), _single(y_zero), y_zero.dtype)


def _correlated(x: Tensor, w: Tensor, group: int, strides: Sizes, dilations: Sizes) -> Tensor:
    """Both, and the result, have their channels last, so that the bytes of a sum are adjacent."""
    x, count = windows_of(x, w.shape[1:-1], strides, dilations), w.ndim - 2
    x = x.unflatten(count + 1, (group, 1, w.shape[-1]))
    x = x.permute(*range(count + 3), *range(count + 4, x.ndim), count + 3)
    products = x.int() * w.unflatten(0, (group, -1)).int()
    return products.sum(tuple(range(-count - 1, 0)), dtype=dtypes.int32)


@op("ConvInteger", check=check_auto_pad)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Any = None,
    w_zero: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    if x.ndim != w.ndim or x.ndim < 3 or x.shape[1] != w.shape[1] * group:
        raise ValueError(f"{group} groups of filters {w.shape} do not suit the shape {x.shape}")
    x_zero, w_zero = zero_point(x_zero, x), zero_point(w_zero, w)
    padding = padding_of(x.shape[2:], w.shape[2:], auto_pad, pads, strides, dilations)
    if x_zero is None:
        x = x.pad(padding)
    else:  # the margins hold the code of zero
        x = (x ^ x_zero.reshape(())).pad(padding) ^ x_zero.reshape(())
    x, w = (each.permute(0, *range(2, x.ndim), 1).contiguous() for each in (x, w))
    y = _correlated(x, w, group, strides, dilations)
    if w_zero is not None:
        w_zero = spread(w_zero, w, 0).int()
        ones = Tensor.ones(group, *w.shape[1:], dtype=dtypes.int8, device=x.device)
        sums = _correlated(x, ones, group, strides, dilations)
        y = y - sums * (w_zero.reshape(group, -1) if w_zero.ndim else w_zero)
    y = y.flatten(-2)
    if x_zero is not None:
        filters = w.int() if w_zero is None else w.int() - w_zero
        y = y - x_zero.reshape(()).int() * filters.flatten(1).sum(1, dtype=dtypes.int32)
    return y.permute(0, -1, *range(1, y.ndim - 1))


@op("QLinearConv", check=check_auto_pad)
def linear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Any,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Any,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    y = conv_integer(
        x,
        w,
        x_zero,
        w_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        pads=pads,
        strides=strides,
    )
    y = y if bias is None else y + spread(bias, y, 1)
    step = x_scale.reshape(()) * spread(w_scale, y, 1) / y_scale.reshape(())
    return saturated(y.float() * step, y_zero.reshape(()), y_zero.dtype)
