"""Powers and special functions. Those of 16-bit floats are computed in float32."""

from __future__ import annotations

import math

import numpy as np

from uopc._core import Ops, TensorBase, TensorError, formula
from uopc._tensor import constants
from uopc._tensor.base import FLOATS, Operand, T, plain
from uopc.dtype import dtypes


class Functions(TensorBase):
    def _function(self: T, op: Ops) -> T:
        if self.dtype is dtypes.float32:
            return self._elementwise(op)
        return self._narrowed(self._widened()._elementwise(op))

    def log1p(self: T) -> T:
        """`log(1 + self)`, which is accurate near 0 too."""
        return self._function(Ops.LOG1P)

    def expm1(self: T) -> T:
        """`exp(self) - 1`, which is accurate near 0 too."""
        return self._function(Ops.EXPM1)

    def _cross_entropy_with(self: T, target: T) -> T:
        """Of each probability with its target. Each logarithm is at least -100."""
        if_true, if_false = self.log().clamp(-100), (-self).log1p().clamp(-100)
        return formula("cross_entropy", self, (target - 1) * if_false - target * if_true, target)

    def pow(self: T, x: Operand, reverse: bool = False) -> T:
        """`self ** x`, or `x ** self` if reversed.

        An integer to a negative power is 0, unless it is 1 or -1; a negative Python integer as
        its exponent raises TensorError.
        """
        x = plain(x) if isinstance(x, np.generic) else x
        dtype = self._promoted_type(x)
        own = self._cast(dtype)
        if not reverse and isinstance(x, (int, float)):
            if dtype not in FLOATS:
                if x < 0:
                    raise TensorError(f"{self.dtype} cannot be raised to the negative power {x}")
                return own._repeated_product(int(x))
            wide = own._widened()
            if x in (0.5, -0.5):
                return own._narrowed(wide.sqrt() if x > 0 else wide.rsqrt())
            if x in range(-4, 9):
                wide = wide.reciprocal() if x < 0 else wide
                return own._narrowed(wide._repeated_product(abs(int(x))))
        if dtype in FLOATS:
            # A number meets a 16-bit float in float32.
            return own._narrowed(own._widened()._elementwise(Ops.POW, x, reverse))
        other = own._alike(x)
        return other._integer_power(own) if reverse else own._integer_power(other)

    def __pow__(self: T, x: Operand) -> T:
        return self.pow(x)

    def __rpow__(self: T, x: Operand) -> T:
        return self.pow(x, reverse=True)

    def _repeated_product(self: T, count: int) -> T:
        if count == 2:
            return self * self
        if count < 2:
            return self._alias() if count else self.const_like(1)._as_step_of(self)
        result = self
        for bit in f"{count:b}"[1:]:
            result = result * result * self if bit == "1" else result * result
        return result

    def _integer_power(self: T, exponent: T) -> T:
        if self.dtype is dtypes.bool:
            return self | ~exponent
        width = 8 * self.dtype.itemsize
        steps = max(width // 4 - 2, 4)
        result, square = self.const_like(1), self
        for bit in range(steps):
            result = (exponent & 1 << bit).where(result * square, result)
            square = square * square
        # By now the square of an even number has wrapped to 0, and that of an odd one is 1 + d,
        # where d ** 4 wraps to 0. Four terms of the binomial series then give the rest.
        m, d = exponent >> steps, square - 1
        rest = 1 + m * d * (1 + (m - 1) * (d >> 1) * (1 + (m - 2) * d * pow(3, -1, 1 << width)))
        result = result * (self & 1).where(rest, m.eq(0))
        return ((exponent < 0) & self.ne(1) & self.ne(-1)).where(0, result)

    def log10(self: T) -> T:
        """The logarithm to base 10."""
        return self._narrowed(self._widened().log2() / constants.LOG2_10)

    def cbrt(self: T) -> T:
        """The cube root, which has this sign."""
        x = self._widened()
        is_own = x.eq(0) | ~x.isfinite()
        size = is_own.where(1, x.abs())
        root = (size.log2() / 3).exp2()
        root = root - (root - size / root.square()) / 3  # Newton's step makes the last digits right
        return self._narrowed(is_own.where(x, (x < 0).where(-root, root)))

    def logaddexp(self: T, other: Operand) -> T:
        """`log(exp(self) + exp(other))`, without overflow."""
        own = self._cast(self._promoted_type(other))
        x, y = own._widened(), own._alike(other)._widened()
        is_less = x < y
        high, low = is_less.where(y, x), is_less.where(x, y)
        gap = ((x == y) & x.isinf()).where(0, low - high)
        return own._narrowed(high + gap.exp().log1p())

    def tan(self: T) -> T:
        """The tangent of radians."""
        x = self._widened()
        return self._narrowed(x.sin() / x.cos())

    def atan(self: T) -> T:
        """The inverse tangent."""
        return self._function(Ops.ATAN)

    def atan2(self: T, other: Operand) -> T:
        """The angle, from -π to π, of the point whose y is this and whose x is `other`."""
        own = self._cast(self._promoted_type(other))
        y, x = own._widened(), own._alike(other)._widened()
        one = y.const_like(1)
        up, right = y._sign_bit().where(-1, one), x._sign_bit().where(-1, one)
        # 0 / 0 and inf / inf have no value, but these angles do.
        are_zero, are_infinite = y.eq(0) & x.eq(0), y.isinf() & x.isinf()
        y = are_infinite.where(up, are_zero.where(up * 0, y))
        x = (are_zero | are_infinite).where(right, x)
        is_steep = y.abs() > x.abs()
        angle = (is_steep.where(x, y) / is_steep.where(y, x)).atan()
        shallow = (right < 0).where(up * math.pi + angle, angle)
        return own._narrowed(is_steep.where(up * (math.pi / 2) - angle, shallow))

    def hypot(self: T, other: Operand) -> T:
        """`sqrt(self ** 2 + other ** 2)`, without overflow."""
        own = self._cast(self._promoted_type(other))
        x, y = own._widened().abs(), own._alike(other)._widened().abs()
        is_less = x < y
        high, low = is_less.where(y, x), is_less.where(x, y)
        length = high * (1 + (low / high.eq(0).where(1, high)).square()).sqrt()
        return own._narrowed((x.isinf() | y.isinf()).where(math.inf, length))

    def asin(self: T) -> T:
        """The inverse sine."""
        return self._function(Ops.ASIN)

    def acos(self: T) -> T:
        """The inverse cosine."""
        return self._function(Ops.ACOS)

    def sinh(self: T) -> T:
        """The hyperbolic sine."""
        return self._function(Ops.SINH)

    def cosh(self: T) -> T:
        """The hyperbolic cosine."""
        return self._function(Ops.COSH)

    def tanh(self: T) -> T:
        """The hyperbolic tangent."""
        return self._function(Ops.TANH)

    def asinh(self: T) -> T:
        """The inverse hyperbolic sine."""
        return self._function(Ops.ASINH)

    def acosh(self: T) -> T:
        """The inverse hyperbolic cosine."""
        return self._function(Ops.ACOSH)

    def atanh(self: T) -> T:
        """The inverse hyperbolic tangent."""
        return self._function(Ops.ATANH)

    def erf(self: T) -> T:
        """The error function."""
        return self._function(Ops.ERF)
