"""Powers and special functions, built from exp, log2, sin and cos.

Where a function has several branches, each gets a harmless input outside its own range: the
gradient of an unused branch is multiplied by 0, which would not hide an infinity.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from uopc._tensor.base import FLOATS, Operand
from uopc._tensor.elementwise import Elementwise
from uopc.dtype import dtypes

if TYPE_CHECKING:
    from typing_extensions import Self


@functools.cache
def _tanh_fraction(depth: int) -> tuple[list[float], list[float]]:
    """Lambert's continued fraction of tanh(x) / x, as two polynomials in x squared."""
    above, below = np.poly1d([0.0]), np.poly1d([1.0])
    for odd in range(2 * depth - 1, 0, -2):
        above, below = below, odd * below + np.poly1d([1.0, 0.0]) * above
    return [*map(float, above.coeffs / below(0))], [*map(float, below.coeffs / below(0))]


@functools.cache
def _erfc_fit(degree: int) -> list[float]:
    """exp(x * x) * erfc(x) for x from 1 to 6, as a polynomial in 8 / (x + 2) - 2."""
    points = np.polynomial.chebyshev.chebpts1(512) * 5 / 6 - 1 / 6
    values = [math.exp(x * x) * math.erfc(x) for x in 8 / (points + 2) - 2]
    fit = np.polynomial.Chebyshev.fit(points, values, degree)
    return [*map(float, fit.convert(kind=np.polynomial.Polynomial).coef[::-1])]


class Functions(Elementwise):
    def _polynomial(self, coefficients: Sequence[float]) -> Self:
        """The highest power comes first."""
        total = self * coefficients[0] + coefficients[1]
        for coefficient in coefficients[2:]:
            total = total * self + coefficient
        return total

    def _terms(self, for_float32: int, for_float64: int) -> int:
        return for_float64 if self.dtype is dtypes.float64 else for_float32

    def _magnitude(self) -> tuple[Self, Self]:
        """Where the sign is negative, and a magnitude that, unlike abs(), has a slope at 0."""
        is_negative = self._sign_bit()
        return is_negative, is_negative.where(-self, self)

    def _log1p(self) -> Self:
        rounded = self + 1
        lost = ((self - (rounded - 1)) / rounded).detach()
        return rounded.log() + lost.isnan().where(0, lost)

    def _expm1(self) -> Self:
        is_small = self.abs() < 0.5
        x = is_small.where(self, 0)
        series = [1 / math.factorial(k) for k in range(self._terms(8, 15), 0, -1)]
        return is_small.where(x * x._polynomial(series), self.exp() - 1)

    def pow(self, x: Operand, reverse: bool = False) -> Self:
        """`self ** x`, or `x ** self` if reversed.

        An integer to a negative power is 0, unless it is 1 or -1; a negative Python integer as
        its exponent raises RuntimeError.
        """
        x = x.item() if isinstance(x, np.generic) else x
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
        base, exponent = (own._alike(x), own) if reverse else (own, own._alike(x))
        if dtype not in FLOATS:
            return base._integer_power(exponent)
        # The logarithm's error is multiplied by the exponent, so it needs bits to spare.
        wider = dtypes.float32 if dtype.itemsize == 2 else dtypes.float64
        return base.cast(wider)._real_power(exponent.cast(wider)).cast(dtype)

    def __pow__(self, x: Operand) -> Self:
        return self.pow(x)

    def __rpow__(self, x: Operand) -> Self:
        return self.pow(x, reverse=True)

    def _repeated_product(self, count: int) -> Self:
        if count < 2:
            return self._alias() if count else self.const_like(1)._as_step_of(self)
        result = self
        for bit in f"{count:b}"[1:]:
            result = result * result * self if bit == "1" else result * result
        return result

    def _integer_power(self, exponent: Self) -> Self:
        if self.dtype is dtypes.bool:
            return self | ~exponent
        result, square = self.const_like(1), self
        for bit in range(8 * self.dtype.itemsize):
            result = (exponent >> bit & 1).where(result * square, result)
            square = square * square
        return ((exponent < 0) & self.ne(1) & self.ne(-1)).where(0, result)

    def _real_power(self, exponent: Self) -> Self:
        is_negative, size = self._magnitude()
        is_zero = size.eq(0)
        is_one = size.eq(1) & ~exponent.isfinite() & (~is_negative | ~exponent.isnan())
        is_one = is_one | exponent.eq(0) & (is_zero | ~size.isfinite())
        is_regular = ~(is_zero | is_one)
        power = (is_regular.where(size, 1).log2() * is_regular.where(exponent, 0)).exp2()
        # Each of these has the value at 0, and the slope there, of its range of exponents.
        is_root = is_zero & (exponent > 0) & (exponent < 1)
        at_zero = (exponent > 1).where(0, exponent.eq(1).where(size, exponent.detach() * -math.inf))
        power = (is_zero & ~is_one).where(at_zero, power)
        power = is_root.where(is_root.where(size, 1).sqrt(), power)
        whole = exponent.detach().trunc()
        is_odd = whole.eq(exponent) & (whole * 0.5).trunc().ne(whole * 0.5)
        has_no_root = (self < 0) & self.isfinite() & whole.ne(exponent)
        return power * has_no_root.where(math.nan, (is_negative & is_odd).where(-1.0, 1.0))

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return self._narrowed(self._widened().log2() / math.log2(10))

    def logaddexp(self, other: Operand) -> Self:
        """`log(exp(self) + exp(other))`, without overflow."""
        own = self._cast(self._promoted_type(other))
        x, y = own._widened(), own._alike(other)._widened()
        is_less = x < y
        high, low = is_less.where(y, x), is_less.where(x, y)
        gap = (x.eq(y) & x.isinf()).where(0, low - high)
        return own._narrowed(high + gap.exp()._log1p())

    def tan(self) -> Self:
        """The tangent of radians."""
        x = self._widened()
        return self._narrowed(x.sin() / x.cos())

    def atan(self) -> Self:
        """The inverse tangent."""
        is_negative, x = self._widened()._magnitude()
        is_far, is_near = x > math.sqrt(2) + 1, x < math.sqrt(2) - 1
        above = is_far.where(-1, is_near.where(x, x - 1))
        t = above / is_far.where(x, is_near.where(1, x + 1))
        series = [(-1) ** k / (2 * k + 1) for k in range(x._terms(9, 20), -1, -1)]
        start = is_far.where(math.pi / 2, is_near.where(0, x.const_like(math.pi / 4)))
        angle = start + t * (t * t)._polynomial(series)
        return self._narrowed(is_negative.where(-angle, angle))

    def asin(self) -> Self:
        """The inverse sine."""
        x = self._widened()
        return self._narrowed((x / ((1 - x) * (1 + x)).sqrt()).atan())

    def acos(self) -> Self:
        """The inverse cosine."""
        x = self._widened()
        return self._narrowed(2 * ((1 - x) / (1 + x)).sqrt().atan())

    def sinh(self) -> Self:
        """The hyperbolic sine."""
        x = self._widened()
        is_small = x.abs() < 1
        small = is_small.where(x, 0)
        series = [1 / math.factorial(2 * k + 1) for k in range(x._terms(5, 9), -1, -1)]
        large = x._half_exp() - (-x)._half_exp()
        return self._narrowed(is_small.where(small * small.square()._polynomial(series), large))

    def _half_exp(self) -> Self:
        """exp(self) / 2, which overflows only if the result does."""
        root = (self * 0.5).exp()
        return root * 0.5 * root

    def cosh(self) -> Self:
        """The hyperbolic cosine."""
        x = self._widened()
        return self._narrowed(x._half_exp() + (-x)._half_exp())

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        x = self._widened()
        size = x.abs()
        is_small = size < 0.625
        small = is_small.where(x, 0)
        square, decay = small * small, (size * -2).exp()
        top, bottom = _tanh_fraction(x._terms(5, 9))
        above = is_small.where(small * square._polynomial(top), (x < 0).where(decay - 1, 1 - decay))
        return self._narrowed(above / is_small.where(square._polynomial(bottom), 1 + decay))

    def asinh(self) -> Self:
        """The inverse hyperbolic sine."""
        is_negative, size = self._widened()._magnitude()
        is_huge = size > 2.0**28
        x = is_huge.where(0, size)
        excess = is_huge.where(size - 1, x + x * x / (1 + (1 + x * x).sqrt()))
        result = excess._log1p() + is_huge.cast(x.dtype) * math.log(2)
        return self._narrowed(is_negative.where(-result, result))

    def acosh(self) -> Self:
        """The inverse hyperbolic cosine."""
        wide = self._widened()
        is_huge = wide > 2.0**28
        x = is_huge.where(1, wide - 1)
        excess = is_huge.where(wide - 1, x + x.sqrt() * (x + 2).sqrt())
        return self._narrowed(excess._log1p() + is_huge.cast(x.dtype) * math.log(2))

    def atanh(self) -> Self:
        """The inverse hyperbolic tangent."""
        is_negative, x = self._widened()._magnitude()
        result = 0.5 * (2 * x / (1 - x))._log1p()
        return self._narrowed(is_negative.where(-result, result))

    def erf(self) -> Self:
        """The error function."""
        x = self._widened()
        size = x.abs()
        is_small = size < 1
        small, large = is_small.where(x, 0), size.clamp(1, 6)
        series = [
            2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1))
            for k in range(x._terms(10, 18), -1, -1)
        ]
        fit = (8 / (large + 2) - 2)._polynomial(_erfc_fit(x._terms(7, 16)))
        rest = (-large * large).exp() * fit
        near_zero = small * small.square()._polynomial(series)
        return self._narrowed(is_small.where(near_zero, (x < 0).where(rest - 1, 1 - rest)))
