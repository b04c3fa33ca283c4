"""Arithmetic on each element. Operands broadcast and promote; they may be numbers or arrays."""

from __future__ import annotations

import math

import numpy as np

from uopc._core import Ops, TensorBase, TensorError
from uopc._tensor.base import FLOATS, NUMBERS, RANGES, Operand, T
from uopc._tensor.constants import LN_2, LOG2_E
from uopc.dtype import dtypes

_NATURAL = frozenset((dtypes.bool, *dtypes.uints))
_SIGNED = {dtype.itemsize: dtype for dtype in dtypes.sints}


def _is_positive(x: Operand) -> bool:
    return (type(x) is int or type(x) is float) and x > 0


class Elementwise(TensorBase):
    def add(self: T, x: Operand, reverse: bool = False) -> T:
        """`self + x`."""
        return self._elementwise(Ops.ADD, x, reverse)

    def sub(self: T, x: Operand, reverse: bool = False) -> T:
        """`self - x`, or `x - self` if reversed."""
        return self._elementwise(Ops.SUB, x, reverse)

    def mul(self: T, x: Operand, reverse: bool = False) -> T:
        """`self * x`."""
        return self._elementwise(Ops.MUL, x, reverse)

    def div(self: T, x: Operand, reverse: bool = False, rounding_mode: str | None = None) -> T:
        """True division, or with `rounding_mode` "trunc" or "floor" a whole quotient."""
        if rounding_mode is None:
            return self._elementwise(Ops.FDIV, x, reverse)
        if rounding_mode not in ("trunc", "floor"):
            raise TensorError(
                f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}"
            )
        return self.idiv(x, reverse) if rounding_mode == "trunc" else self._floor_divide(x, reverse)

    def idiv(self: T, x: Operand, reverse: bool = False) -> T:
        """Division toward zero. An integer divided by zero is 0."""
        if self._promoted_type(x) in FLOATS:
            return self._to_meet(x).div(x, reverse).trunc()._cast(self._promoted_type(x))
        return self._elementwise(Ops.IDIV, x, reverse)

    def fmod(self: T, x: Operand) -> T:
        """The remainder with the sign of the dividend."""
        return self._elementwise(Ops.MOD, x)

    def _alike(self: T, x: Operand) -> T:
        """An operand as a tensor of this one's dtype, which must be at least as high."""
        if type(x) is type(self) and x.dtype is self.dtype and x.shape == self.shape:
            return x
        if self.dtype in FLOATS and isinstance(x, NUMBERS):
            return self.const_like(1) * x  # which, as in arithmetic, may be infinite
        return self.const_like(True).cast(dtypes.bool).where(x, self.const_like(False))

    def _to_meet(self: T, x: Operand) -> T:
        """In float32, if this is a 16-bit float and the operand a number."""
        is_number = isinstance(x, NUMBERS)
        return self._widened() if is_number and self.dtype in FLOATS else self

    def mod(self: T, x: Operand, reverse: bool = False) -> T:
        """The remainder with the sign of the divisor, as `%` gives."""
        if (wide := self._to_meet(x)) is not self:
            return self._narrowed(wide.mod(x, reverse))
        rest = self._elementwise(Ops.MOD, x, reverse)
        if rest.dtype in dtypes.uints:
            return rest
        if not reverse and _is_positive(x):
            return (rest < 0).where(rest + x, rest + 0.0 if rest.dtype in FLOATS else rest)
        divisor = self._cast(rest.dtype) if reverse else rest._alike(x)
        is_negative = divisor < 0
        differs = is_negative.where(rest > 0, rest < 0)
        if rest.dtype in FLOATS:
            # These give a zero the divisor's sign, and keep its gradient.
            rest = is_negative.where(-(0.0 - rest), rest + 0.0)
        return differs.where(rest + divisor, rest)

    def _floor_divide(self: T, x: Operand, reverse: bool) -> T:
        if (wide := self._to_meet(x)) is not self:
            return self._narrowed(wide._floor_divide(x, reverse))
        own = self._cast(self._promoted_type(x))
        if own.dtype in dtypes.uints:
            return own._elementwise(Ops.IDIV, x, reverse)
        if own.dtype not in FLOATS and not reverse and _is_positive(x):
            is_negative = (own < 0)._cast(own.dtype)
            return (own + is_negative)._elementwise(Ops.IDIV, x) - is_negative
        dividend, divisor = (own._alike(x), own) if reverse else (own, own._alike(x))
        if own.dtype not in FLOATS:
            quotient = dividend._elementwise(Ops.IDIV, divisor)
            rest = dividend - quotient * divisor
            return quotient - ((divisor < 0) & (rest > 0) | (divisor > 0) & (rest < 0))
        # The plain quotient could round up to a whole number, so the exact remainder goes first.
        rest = dividend.fmod(divisor)
        exact = (dividend - rest) / divisor - (divisor < 0).where(rest > 0, rest < 0)
        whole, plain = exact.floor(), dividend / divisor
        nearest = exact.ne(0).where(whole + (exact - whole > 0.5), plain * 0)
        return divisor.ne(0).where(nearest, plain)

    def __floordiv__(self: T, x: Operand) -> T:
        return self._floor_divide(x, False)

    def __rfloordiv__(self: T, x: Operand) -> T:
        return self._floor_divide(x, True)

    def __mod__(self: T, x: Operand) -> T:
        return self.mod(x)

    def __rmod__(self: T, x: Operand) -> T:
        return self.mod(x, reverse=True)

    def neg(self: T) -> T:
        """`-self`, which for bools is logical not."""
        return -self

    def __pos__(self: T) -> T:
        return self._alias()

    def maximum(self: T, x: Operand) -> T:
        """The larger, or NaN if either is."""
        return self._elementwise(Ops.MAX, x)

    def _mirrored(self: T) -> T:
        """Reverses the order of all values of the dtype, which negation does only for floats."""
        return -self if self.dtype in FLOATS else ~self

    def _mirror_of(self: T, x: Operand) -> Operand:
        """_mirrored() of an operand, in this dtype, which must be at least as high."""
        if self.dtype in FLOATS and (type(x) is float or type(x) is int and abs(x) < 2**53):
            return -float(x)
        if type(x) is int and x in (values := RANGES.get(self.dtype, ())):
            return values[0] + values[-1] - x
        return self._alike(x)._mirrored()

    def minimum(self: T, x: Operand) -> T:
        """The smaller, or NaN if either is."""
        own = self._cast(self._promoted_type(x))
        return own._mirrored()._elementwise(Ops.MAX, own._mirror_of(x))._mirrored()

    def eq(self: T, x: Operand) -> T:
        """`self == x`."""
        return self._elementwise(Ops.CMPNE, x)._elementwise(Ops.CMPNE, True)

    def ne(self: T, x: Operand) -> T:
        """`self != x`."""
        return self._elementwise(Ops.CMPNE, x)

    def logical_not(self: T) -> T:
        """True where the value is zero."""
        return self._cast(dtypes.bool)._elementwise(Ops.CMPNE, True)

    def bitwise_not(self: T) -> T:
        """`~self`."""
        return self.logical_not() if self.dtype is dtypes.bool else self ^ -1

    __invert__ = bitwise_not

    def bitwise_and(self: T, x: Operand, reverse: bool = False) -> T:
        """`self & x`."""
        return self._elementwise(Ops.AND, x, reverse)

    def bitwise_or(self: T, x: Operand, reverse: bool = False) -> T:
        """`self | x`."""
        return self._elementwise(Ops.OR, x, reverse)

    def bitwise_xor(self: T, x: Operand, reverse: bool = False) -> T:
        """`self ^ x`."""
        return self._elementwise(Ops.XOR, x, reverse)

    xor = bitwise_xor

    def lshift(self: T, x: Operand, reverse: bool = False) -> T:
        """`self << x`. A negative count, or one of the width or more, gives 0."""
        return self._elementwise(Ops.SHL, x, reverse)

    def rshift(self: T, x: Operand, reverse: bool = False) -> T:
        """`self >> x`. A negative count, or one of the width or more, leaves only the sign."""
        return self._elementwise(Ops.SHR, x, reverse)

    def threefry(self: T, seed: Operand) -> T:
        """Threefry-2x32 of each uint64 counter, with `seed` as the key."""
        return self._elementwise(Ops.THREEFRY, seed)

    def sqrt(self: T) -> T:
        """The square root. Like the other float functions, it converts integers first."""
        return self._elementwise(Ops.SQRT)

    def reciprocal(self: T) -> T:
        """`1 / self`."""
        return self._elementwise(Ops.RECIP)

    def rsqrt(self: T) -> T:
        """`1 / sqrt(self)`."""
        return self._narrowed(self._widened()._elementwise(Ops.SQRT)._elementwise(Ops.RECIP))

    def exp(self: T) -> T:
        """e to the power of each value."""
        return self._elementwise(Ops.EXP)

    def exp2(self: T) -> T:
        """2 to the power of each value."""
        return self._elementwise(Ops.EXP2)

    def log2(self: T) -> T:
        """The logarithm to base 2."""
        return self._elementwise(Ops.LOG2)

    def log(self: T) -> T:
        """The natural logarithm."""
        power = self._widened()._elementwise(Ops.LOG2)
        # As doubles, log2(e) is rounded less than ln(2), which keeps the error within 2 ulps.
        return power / LOG2_E if power.dtype is dtypes.float64 else self._narrowed(power * LN_2)

    def sin(self: T) -> T:
        """The sine of radians."""
        return self._elementwise(Ops.SIN)

    def cos(self: T) -> T:
        """The cosine of radians."""
        return self._elementwise(Ops.COS)

    def square(self: T) -> T:
        """`self * self`."""
        return self * self

    def abs(self: T) -> T:
        """The magnitude. The most negative integer stays as it is."""
        x = self._alias()  # where the two slopes at 0 cancel, before others are added to them
        return x if self.dtype in _NATURAL else x._elementwise(Ops.MAX, -x)

    __abs__ = abs

    def clamp(self: T, min_: Operand | None = None, max_: Operand | None = None) -> T:
        """Limits the values to a range. One end may be left open, and either may be any number."""
        if min_ is None and max_ is None:
            raise TensorError("clamp() needs min_, max_ or both")
        return self._between(min_, max_, False)

    def _between(self: T, low: Operand | None, high: Operand | None, limits_win_ties: bool) -> T:
        raised = self if low is None else self._raised_to(self._saturated(low), limits_win_ties)
        if high is None:
            return raised
        high = raised._saturated(high)
        own = raised._cast(raised._promoted_type(high))
        return own._mirrored()._raised_to(own._mirror_of(high), limits_win_ties)._mirrored()

    clip = clamp

    def _saturated(self: T, bound: Operand) -> Operand:
        """An integer as the nearest that this integer dtype holds."""
        if (values := RANGES.get(self.dtype)) and isinstance(bound, (int, np.integer)):
            return min(max(int(bound), values[0]), values[-1])
        return bound

    def isnan(self: T) -> T:
        """True where the value is NaN."""
        return self.ne(self)

    def isinf(self: T, detect_positive: bool = True, detect_negative: bool = True) -> T:
        """True where the value is infinite, with one of the chosen signs."""
        x = self._widened()
        if detect_positive and detect_negative:
            return x.abs().eq(math.inf)
        return x.eq(math.inf) & bool(detect_positive) | x.eq(-math.inf) & bool(detect_negative)

    def isfinite(self: T) -> T:
        """True where the value is neither infinite nor NaN."""
        return self.abs() < math.inf if self.dtype in FLOATS else self.eq(self)

    def isclose(
        self: T, other: Operand, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
    ) -> T:
        """Where `|self - other| <= atol + rtol * |other|`. An infinity is close only to itself."""
        x = self._cast(self._promoted_type(other))
        y = x._alike(other)
        gap = (x._widened() - y._widened()).abs()
        close = (x == y) | (gap < math.inf) & (gap <= atol + rtol * y._widened().abs())
        return close | x.isnan() & y.isnan() if equal_nan else close

    def _rounded(self: T, op: Ops) -> T:
        return self._elementwise(op) if self.dtype in FLOATS else self._alias()

    def trunc(self: T) -> T:
        """Rounds toward zero."""
        return self._rounded(Ops.TRUNC)

    def floor(self: T) -> T:
        """Rounds down."""
        return self._rounded(Ops.FLOOR)

    def ceil(self: T) -> T:
        """Rounds up."""
        return -(-self).floor() if self.dtype in FLOATS else self._alias()

    def round(self: T) -> T:
        """Rounds to the nearest whole number, and halves to the even one."""
        return self._rounded(Ops.ROUND)

    def _as_step_of(self: T, x: T) -> T:
        """The same value, as a function of `x` whose gradient is 0."""
        return x._full(x.device, dtypes.bool, False, x.shape).where(x, self.detach())

    def sign(self: T) -> T:
        """-1, 0 or 1. NaN gives 0."""
        if self.dtype is dtypes.bool:
            return self._alias()
        if self.dtype not in FLOATS:
            return self._between(-1, 1, False)
        return (self > 0).where(1, (self < 0).where(-1, self.const_like(0)))._as_step_of(self)

    def _sign_bit(self: T) -> T:
        if self.dtype not in FLOATS:
            return self < 0
        return self._convert(Ops.BITCAST, _SIGNED[self.dtype.itemsize]) < 0

    def copysign(self: T, other: Operand) -> T:
        """This magnitude with the sign of `other`, as a float."""
        dtype = self._promoted_type(other)
        x = self._cast(dtype if dtype in FLOATS else dtypes.default_float)
        size = x.abs()
        return x._alike(other)._sign_bit().where(-size, size)

    def lerp(self: T, end: Operand, weight: Operand) -> T:
        """The point at the fraction `weight` of the way to `end`, exact at both ends."""
        start = self._cast(self._promoted_type(end))
        x = start._widened()
        distance = x._elementwise(Ops.SUB, end, True)
        if type(weight) is float and weight < 0.5:
            return start._narrowed(x + distance * weight)
        part = distance._alike(weight)
        is_early = part < 0.5
        return start._narrowed(is_early.where(x, end) + distance * is_early.where(part, part - 1))

    def masked_fill(self: T, mask: Operand, value: Operand) -> T:
        """`value`, in this dtype, where `mask` is true."""
        if type(mask) is type(self) and isinstance(value, (int, float)) and self.dtype in FLOATS:
            return mask.where(float(value), self)
        fill = self._as_tensor(value, self.dtype)._cast(self.dtype)
        return self._as_tensor(mask).where(fill, self)

    def clz(self: T) -> T:
        """The number of leading zero bits. 0 gives the width."""
        return self._elementwise(Ops.CLZ)

    def ctz(self: T) -> T:
        """The number of trailing zero bits. 0 gives the width."""
        return self._elementwise(Ops.CTZ)

    def popcount(self: T) -> T:
        """The number of bits that are set."""
        return self._elementwise(Ops.POPCOUNT)
