"""Activation functions."""

from __future__ import annotations

from uopc import Tensor
from uopc._tensor.constants import SELU_ALPHA, SELU_GAMMA
from uopc.onnx._ops.arithmetic import unary
from uopc.onnx._table import one_of, op

for _name in "Relu", "Sigmoid", "HardSwish", "Softplus", "Softsign", "Mish":
    unary(_name, getattr(Tensor, _name.lower()))


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.leaky_relu(alpha)


@op("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return (x._widened() > alpha).where(x, 0)


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = x._widened() if x.is_floating_point() else x.double()
    return (wide < -lambd).where(wide + bias, (wide > lambd).where(wide - bias, 0)).cast(x.dtype)


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.elu(alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.celu(alpha)


@op("Selu")
def selu(x: Tensor, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Tensor:
    return x.selu(alpha, gamma)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.hardsigmoid(alpha, beta)


@op("Gelu", check=one_of(approximate=("none", "tanh")))
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return x.gelu(approximate)


@op("GeGLU", check=one_of(approximate=("none", "tanh")))
def geglu(gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return x._narrowed(gate._widened().gelu(approximate) * x)


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    wide = x._widened()
    return x._narrowed(wide.silu() if alpha == 1 else wide * (wide * alpha).sigmoid())


@op("SwiGLU")
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x._narrowed(swish(gate._widened(), alpha=alpha) * x)
