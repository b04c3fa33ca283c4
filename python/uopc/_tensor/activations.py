"""Activation functions. Those on 16-bit floats are computed in float32 and rounded once."""

from __future__ import annotations

from uopc._core import Ops, TensorBase, TensorError, formula
from uopc._tensor import constants
from uopc._tensor.base import T, in_standard_mode


class Activations(TensorBase):
    def relu(self: T) -> T:
        """Negative values become 0."""
        return self._raised_to(False, True)

    def relu6(self: T) -> T:
        """relu(), limited to 6."""
        return self.hardtanh(0, 6)

    def hardtanh(self: T, min_val: float = -1, max_val: float = 1) -> T:
        """clamp(), but with a gradient of 0 at the limits."""
        return self._between(min_val, max_val, True)

    def leaky_relu(self: T, neg_slope: float = 0.01) -> T:
        """Negative values are multiplied by `neg_slope`."""
        return (self > 0).where(self, self * neg_slope)

    def sigmoid(self: T) -> T:
        """`1 / (1 + exp(-self))`."""
        return self._function(Ops.SIGMOID)

    def logsigmoid(self: T) -> T:
        """The logarithm of sigmoid(), accurate for any value."""
        return self._narrowed(-(-self._widened()).softplus())

    @in_standard_mode
    def hardsigmoid(self: T, alpha: float = 1 / 6, beta: float = 0.5) -> T:
        """`alpha * self + beta`, limited to [0, 1]."""
        x = self._widened()
        # Adding first keeps the digits of results near 0.
        are_numbers = isinstance(alpha, (int, float)) and isinstance(beta, (int, float))
        adds_first = are_numbers and abs(alpha) > 1e-9 * abs(beta)
        line = (x + beta / alpha) * alpha if adds_first else x * alpha + beta
        return self._narrowed(line.hardtanh(0, 1))

    def hardswish(self: T) -> T:
        """`self * relu6(self + 3) / 6`."""
        x = self._widened()
        return self._narrowed(x * ((x + 3).relu6() / 6))

    def silu(self: T) -> T:
        """`self * sigmoid(self)`."""
        x = self._widened()
        return self._narrowed(x * x.sigmoid())

    swish = silu

    def gelu(self: T, approximate: str = "tanh") -> T:
        """The Gaussian error linear unit: by tanh, or exact if `approximate` is "none"."""
        x = self._widened()
        if approximate == "tanh":
            gate = (
                x * (x * x)._multiply_add(constants.GELU_CUBIC, constants.GELU_LINEAR)
            ).sigmoid()
        elif approximate == "none":
            gate = x._elementwise(Ops.NORMAL_CDF)
        else:
            raise TensorError(f"approximate must be 'tanh' or 'none', not {approximate!r}")
        return self._narrowed(x * gate)

    def quick_gelu(self: T) -> T:
        """`self * sigmoid(1.702 * self)`."""
        x = self._widened()
        return self._narrowed(x * (x * 1.702).sigmoid())

    def _exponential_unit(self: T, height: float, width: float) -> T:
        is_positive = self > 0
        x = is_positive.where(0, self)
        curve = (x if type(width) is int and width == 1 else x / width)._elementwise(Ops.EXPM1)
        return is_positive.where(self, curve * height)

    def elu(self: T, alpha: float = 1.0) -> T:
        """Negative values become `alpha * (exp(self) - 1)`."""
        return self._narrowed(self._widened()._exponential_unit(alpha, 1))

    def celu(self: T, alpha: float = 1.0) -> T:
        """Negative values become `alpha * (exp(self / alpha) - 1)`."""
        return self._narrowed(self._widened()._exponential_unit(alpha, alpha))

    def selu(
        self: T, alpha: float = constants.SELU_ALPHA, gamma: float = constants.SELU_GAMMA
    ) -> T:
        """`gamma * elu(alpha)`."""
        return self._narrowed(self._widened().elu(alpha) * gamma)

    def softplus(self: T, beta: float = 1) -> T:
        """`log(1 + exp(beta * self)) / beta`, without overflow."""
        x = self._widened()
        if type(beta) is int and beta == 1:
            rest = (-x.abs())._elementwise(Ops.EXP)._elementwise(Ops.LOG1P)
            return self._narrowed(formula("softplus", x, x.relu() + rest))
        scaled = x * beta
        is_negative = scaled < 0
        rest = is_negative.where(scaled, -scaled).exp().log1p()
        return self._narrowed(is_negative.where(0, x) + rest / beta)

    def mish(self: T) -> T:
        """`self * tanh(softplus(self))`."""
        x = self._widened()
        return self._narrowed(x * x.softplus().tanh())

    def softsign(self: T) -> T:
        """`self / (1 + |self|)`."""
        x = self._widened()
        return self._narrowed(x / (1 + x.abs()))
