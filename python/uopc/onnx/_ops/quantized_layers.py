"""ONNX Runtime's ops from codes to codes. Each is its float op, between the two conversions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from uopc import Tensor
from uopc.onnx._ops.convolutions import Sizes, check_auto_pad
from uopc.onnx._ops.pools import average_pool, global_average_pool
from uopc.onnx._ops.quantization import dequantize, saturated
from uopc.onnx._table import op


def _codes(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    if zero is None:
        return saturated(y / scale.reshape(()), None, like.dtype)
    return saturated(y / scale.reshape(()), zero.reshape(()), zero.dtype)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def apply(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Any,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Any,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return _codes(y, scale, zero, a)

    return apply


op("com.microsoft.QLinearAdd")(_binary(Tensor.add))
op("com.microsoft.QLinearMul")(_binary(Tensor.mul))


def _unary(function: Callable[[Tensor], Tensor], inputs: Sequence[Any]) -> Tensor:
    x, x_scale, x_zero, scale = inputs[:4]
    zero = inputs[4] if len(inputs) > 4 else None
    return _codes(function(dequantize(x, x_scale, x_zero)), scale, zero, x)


def _pooled(pool: Callable[[Tensor], Tensor], inputs: Sequence[Any], channels_last: int) -> Tensor:
    if not channels_last:
        return _unary(pool, inputs)
    rank = inputs[0].ndim
    y = _unary(lambda x: pool(x.permute(0, -1, *range(1, rank - 1))), inputs)
    return y.permute(0, *range(2, rank), 1)


@op("com.microsoft.QLinearSigmoid")
def sigmoid(*inputs: Tensor) -> Tensor:
    return _unary(Tensor.sigmoid, inputs)


@op("com.microsoft.QLinearLeakyRelu")
def leaky_relu(*inputs: Tensor, alpha: float = 0.01) -> Tensor:
    return _unary(lambda x: x.leaky_relu(alpha), inputs)


@op("com.microsoft.QLinearSoftmax")
def softmax(*inputs: Tensor, axis: int = -1, opset: int) -> Tensor:
    """Its `opset` is an attribute."""
    return _unary(lambda x: x.softmax(range(x.ndim)[axis:] if opset < 13 else axis), inputs)


@op("com.microsoft.QLinearGlobalAveragePool")
def global_pool(*inputs: Tensor, channels_last: int = 0) -> Tensor:
    return _pooled(global_average_pool, inputs, channels_last)


@op("com.microsoft.QLinearAveragePool", check=check_auto_pad)
def pool(
    *inputs: Tensor,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    averaged = functools.partial(
        average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    return _pooled(averaged, inputs, channels_last)


@op("com.microsoft.QLinearConcat")
def concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = (dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3))
    return Tensor.cat(*(_codes(part, scale, zero, zero) for part in parts), dim=axis)


@op("com.microsoft.QLinearWhere")
def where(condition: Tensor, *inputs: Tensor) -> Tensor:
    y = condition.where(dequantize(*inputs[:3]), dequantize(*inputs[3:6]))
    return _codes(y, inputs[6], inputs[7], inputs[0])
