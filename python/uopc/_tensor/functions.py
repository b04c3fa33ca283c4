"""Powers and special functions, built from exp, log2, sin and cos.

A function that is marked by formula() has the derivative that csrc/tensor/graph/formula.c states.
In the others, each branch gets a harmless input outside its own range: the gradient of an unused
branch is multiplied by 0, which would not hide an infinity.
"""

from __future__ import annotations

import math

import numpy as np

from uopc._core import Ops, TensorBase, formula, power
from uopc._tensor import constants
from uopc._tensor.base import FLOATS, Operand, T, broadcast_shape, plain
from uopc.dtype import dtypes


class Functions(TensorBase):
    def _polynomial(self: T, polynomial: constants.Polynomial) -> T:
        highest, second, *rest = polynomial[self.dtype is dtypes.float64]
        total = self._multiply_add(highest, second)
        for coefficient in rest:
            total = total._multiply_add(self, coefficient)
        return total

    def _at_most(self: T, limit: float) -> T:
        """Keeps NaN, as minimum() does, but is one instruction."""
        return (self > limit).where(limit, self)

    def _terms(self: T, for_float32: int, for_float64: int) -> int:
        return for_float64 if self.dtype is dtypes.float64 else for_float32

    def _magnitude(self: T) -> tuple[T, T]:
        """Where the sign is negative, and a magnitude that, unlike abs(), has a slope at 0."""
        is_negative = self._sign_bit()
        return is_negative, is_negative.where(-self, self)

    def _log1p(self: T) -> T:
        rounded = self + 1
        lost = ((self - (rounded - 1)) / rounded).detach()
        return rounded.log() + lost.isnan().where(0, lost)

    def _expm1(self: T) -> T:
        is_small = self.abs() < 0.5
        x = is_small.where(self, 0)
        return is_small.where(x * x._polynomial(constants.EXPM1), self.exp() - 1)

    def _cross_entropy_with(self: T, target: T) -> T:
        """Of each probability with its target. Each logarithm is at least -100."""
        if_true, if_false = self.log().clamp(-100), (-self)._log1p().clamp(-100)
        return formula("cross_entropy", self, (target - 1) * if_false - target * if_true, target)

    def pow(self: T, x: Operand, reverse: bool = False) -> T:
        """`self ** x`, or `x ** self` if reversed.

        An integer to a negative power is 0, unless it is 1 or -1; a negative Python integer as
        its exponent raises RuntimeError.
        """
        x = plain(x) if isinstance(x, np.generic) else x
        dtype = self._promoted_type(x)
        own = self._cast(dtype)
        if not reverse and isinstance(x, int | float):
            if dtype not in FLOATS:
                if x < 0:
                    raise RuntimeError(f"{self.dtype} cannot be raised to the negative power {x}")
                return own._repeated_product(int(x))
            wide = own._widened()
            if x in (0.5, -0.5):
                return own._narrowed(wide.sqrt() if x > 0 else wide.rsqrt())
            if x in range(-4, 9):
                wide = wide.reciprocal() if x < 0 else wide
                return own._narrowed(wide._repeated_product(abs(int(x))))
        # A number meets a 16-bit float in float32.
        wide = own._widened() if dtype in FLOATS else own
        base, exponent = (wide._alike(x), wide) if reverse else (wide, wide._alike(x))
        if dtype not in FLOATS:
            return base._integer_power(exponent)
        if dtype is dtypes.float32:
            base, exponent = base.cast(dtypes.float64), exponent.cast(dtypes.float64)
        if base.shape != exponent.shape:
            shape = broadcast_shape(base.shape, exponent.shape)
            base, exponent = base._move(Ops.EXPAND, shape), exponent._move(Ops.EXPAND, shape)
        return power(base, exponent, base.dtype is not dtype)._cast(dtype)

    def __pow__(self: T, x: Operand) -> T:
        return self.pow(x)

    def __rpow__(self: T, x: Operand) -> T:
        return self.pow(x, reverse=True)

    def _repeated_product(self: T, count: int) -> T:
        if count < 2:
            return self._alias() if count else self.const_like(1)._as_step_of(self)
        result = self
        for bit in f"{count:b}"[1:]:
            result = result * result * self if bit == "1" else result * result
        return result

    def _integer_power(self: T, exponent: T) -> T:
        if self.dtype is dtypes.bool:
            return self | ~exponent
        result, square = self.const_like(1), self
        for bit in range(8 * self.dtype.itemsize):
            result = (exponent >> bit & 1).where(result * square, result)
            square = square * square
        return ((exponent < 0) & self.ne(1) & self.ne(-1)).where(0, result)

    def log10(self: T) -> T:
        """The logarithm to base 10."""
        return self._narrowed(self._widened().log2() / constants.LOG2_10)

    def logaddexp(self: T, other: Operand) -> T:
        """`log(exp(self) + exp(other))`, without overflow."""
        own = self._cast(self._promoted_type(other))
        x, y = own._widened(), own._alike(other)._widened()
        is_less = x < y
        high, low = is_less.where(y, x), is_less.where(x, y)
        gap = (x.eq(y) & x.isinf()).where(0, low - high)
        return own._narrowed(high + gap.exp()._log1p())

    def tan(self: T) -> T:
        """The tangent of radians."""
        x = self._widened()
        return self._narrowed(x.sin() / x.cos())

    def atan(self: T) -> T:
        """The inverse tangent."""
        is_negative, x = self._widened()._magnitude()
        is_far, is_near = x > math.sqrt(2) + 1, x < math.sqrt(2) - 1
        above = is_far.where(-1, is_near.where(x, x - 1))
        t = above / is_far.where(x, is_near.where(1, x + 1))
        start = is_far.where(math.pi / 2, is_near.where(0, x.const_like(math.pi / 4)))
        angle = t._multiply_add((t * t)._polynomial(constants.ATAN), start)
        return self._narrowed(is_negative.where(-angle, angle))

    def asin(self: T) -> T:
        """The inverse sine."""
        x = self._widened()
        return self._narrowed(formula("asin", x, (x / (-x)._multiply_add(x, 1).sqrt()).atan()))

    def acos(self: T) -> T:
        """The inverse cosine."""
        x = self._widened()
        return self._narrowed(formula("acos", x, 2 * ((1 - x) / (1 + x)).sqrt().atan()))

    def sinh(self: T) -> T:
        """The hyperbolic sine."""
        x = self._widened()
        is_small = x.abs() < 1
        small = is_small.where(x, 0)
        near_zero = small * small.square()._polynomial(constants.SINH)
        return self._narrowed(is_small.where(near_zero, x._half_exp() - (-x)._half_exp()))

    def _half_exp(self: T) -> T:
        """exp(self) / 2, which overflows only if the result does."""
        root = (self * 0.5).exp()
        return root * 0.5 * root

    def cosh(self: T) -> T:
        """The hyperbolic cosine."""
        x = self._widened()
        # Near 0, the slopes of the two exponentials would cancel.
        is_small = x.abs() < 1
        near_zero = is_small.where(x, 0).square()._polynomial(constants.COSH)
        return self._narrowed(is_small.where(near_zero, x._half_exp() + (-x)._half_exp()))

    def tanh(self: T) -> T:
        """The hyperbolic tangent."""
        x = self._widened()
        is_negative, square = x < 0, x * x
        size = is_negative.where(-x, x)
        is_small, decay = size < 0.625, (size * -2).exp()
        above = is_small.where(
            x * square._polynomial(constants.TANH_ABOVE), is_negative.where(decay - 1, 1 - decay)
        )
        below = is_small.where(square._polynomial(constants.TANH_BELOW), 1 + decay)
        return self._narrowed(formula("tanh", x, above / below))

    def asinh(self: T) -> T:
        """The inverse hyperbolic sine."""
        x = self._widened()
        is_negative, size = x._magnitude()
        is_huge = size > 2**28
        excess = is_huge.where(size - 1, size + x * x / (1 + x._multiply_add(x, 1).sqrt()))
        result = excess._log1p() + is_huge.cast(x.dtype) * constants.LN_2
        return self._narrowed(formula("asinh", x, is_negative.where(-result, result)))

    def acosh(self: T) -> T:
        """The inverse hyperbolic cosine."""
        x = self._widened()
        is_huge = x > 2**28
        excess = is_huge.where(x - 1, x - 1 + x._multiply_add(x, -1).sqrt())
        result = excess._log1p() + is_huge.cast(x.dtype) * constants.LN_2
        return self._narrowed(formula("acosh", x, (x < 1).where(math.nan, result)))

    def atanh(self: T) -> T:
        """The inverse hyperbolic tangent."""
        x = self._widened()
        is_negative, size = x._magnitude()
        result = 0.5 * (2 * size / (1 - size))._log1p()
        return self._narrowed(formula("atanh", x, is_negative.where(-result, result)))

    def erf(self: T) -> T:
        """The error function."""
        x = self._widened()
        size = x.abs()
        rest = (size._at_most(x._terms(4, 6)) - 1)._polynomial(constants.ERF_TAIL).exp()
        near_zero = x * (x * x)._polynomial(constants.ERF)
        result = (size < 1).where(near_zero, (x < 0).where(rest - 1, 1 - rest))
        return self._narrowed(formula("erf", x, result))

    def _normal_cdf(self: T) -> T:
        """`(1 + erf(self / sqrt(2))) / 2`, which as written would lose its negative tail."""
        size, shift = self.abs()._at_most(64), constants.NORMAL_TAIL_SHIFT
        inverse = (size + shift).reciprocal()
        factor = ((size - shift) * inverse)._polynomial(constants.NORMAL_TAIL) * inverse
        # exp() magnifies the rounding of its argument, so what that lost is put back.
        half = size * -0.5
        exponent = half * size
        lost = half._multiply_add(size, -exponent)
        tail = factor._multiply_add(lost, factor) * exponent.exp()
        return formula("normal_cdf", self, (self < 0).where(tail, 1 - tail))
