"""Activation functions, and their backward ops."""

from __future__ import annotations

import math
from typing import Any

from uopc import Tensor
from uopc._core import Ops
from uopc._tensor.constants import GELU_CUBIC, GELU_LINEAR
from uopc._torch._ops.common import widened
from uopc._torch._ops.elementwise import of_operands
from uopc._torch._ops.operands import factor, held
from uopc._torch._table import Like, op
from uopc.dtype import dtypes

_PEAK_OF_NORMAL = 1 / math.sqrt(2 * math.pi)
_SIXTH = 0.1666666716337204  # a float32, which PyTorch uses for doubles too

for _name in "silu", "hardswish", "hardsigmoid", "mish":
    op(_name)(of_operands(getattr(Tensor, _name)))


@op("relu")
def relu(like: Like, x: Tensor) -> Tensor:
    if x.dtype is dtypes.bool:
        raise NotImplementedError("PyTorch refuses bools")
    return (x < 0).where(0, x)  # which keeps -0


@op("threshold")
def threshold(like: Like, x: Tensor, limit: Any, value: Any) -> Tensor:
    return (widened(x) <= factor(like, limit)).where(held(like, value), x)


@op("threshold_backward")
def threshold_backward(like: Like, gradient: Tensor, x: Tensor, limit: Any) -> Tensor:
    return (widened(x) <= factor(like, limit)).where(0, gradient)


@op("hardtanh_backward")
def hardtanh_backward(like: Like, gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    x = widened(x)
    return ((x > low) & (x < high)).where(gradient, 0)


@op("leaky_relu")
def leaky_relu(like: Like, x: Tensor, slope: Any) -> Tensor:
    return widened(x).leaky_relu(slope)


@op("leaky_relu_backward")
def leaky_relu_backward(
    like: Like, gradient: Tensor, x: Tensor, slope: Any, is_result: bool
) -> Tensor:
    if is_result and slope < 0:
        raise NotImplementedError("the result does not tell the sign of the input")
    return (x > 0).where(gradient, gradient * slope)


@op("elu")
def elu(like: Like, x: Tensor, alpha: Any, scale: Any, input_scale: Any) -> Tensor:
    x = widened(x)
    return (x > 0).where(x * scale, (x * input_scale).expm1() * (alpha * scale))


@op("gelu")
def gelu(like: Like, x: Tensor, approximate: str) -> Tensor:
    return x.gelu(approximate)


@op("gelu_backward")
def gelu_backward(like: Like, gradient: Tensor, x: Tensor, approximate: str) -> Tensor:
    x = widened(x)
    square = x * x
    if approximate == "tanh":
        gate = (x * square._multiply_add(GELU_CUBIC, GELU_LINEAR)).sigmoid()
        slope = gate * (1 - gate) * square._multiply_add(3 * GELU_CUBIC, GELU_LINEAR)
    else:
        gate, slope = x._elementwise(Ops.NORMAL_CDF), (square * -0.5).exp() * _PEAK_OF_NORMAL
    return widened(gradient) * x._multiply_add(slope, gate)


@op("silu_backward")
@of_operands
def silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gradient * gate * (1 + x * (1 - gate))


@op("tanh_backward")
@of_operands
def tanh_backward(gradient: Tensor, result: Tensor) -> Tensor:
    return gradient * (-result)._multiply_add(result, 1)


@op("sigmoid_backward")
@of_operands
def sigmoid_backward(gradient: Tensor, result: Tensor) -> Tensor:
    return gradient * (1 - result) * result


@op("hardswish_backward")
@of_operands
def hardswish_backward(gradient: Tensor, x: Tensor) -> Tensor:
    return (x <= -3).where(0, (x >= 3).where(gradient, gradient * (x / 3 + 0.5)))


@op("hardsigmoid_backward")
@of_operands
def hardsigmoid_backward(gradient: Tensor, x: Tensor) -> Tensor:
    return (x.abs() < 3).where(gradient * _SIXTH, 0)
