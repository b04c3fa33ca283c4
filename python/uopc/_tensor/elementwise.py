"""Arithmetic on each element. Operands broadcast and promote; they may be numbers or arrays."""

from __future__ import annotations

import math
from typing import TypeVar

from uopc._core import Ops
from uopc._tensor.base import Base, Operand
from uopc.dtype import DTypeLike, dtypes, to_dtype

_Self = TypeVar("_Self", bound="Elementwise")


class Elementwise(Base):
    def bitcast(self: _Self, dtype: DTypeLike) -> _Self:
        """The same bits as another type of the same size."""
        return self._convert(Ops.BITCAST, to_dtype(dtype))

    def add(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self + x`."""
        return self._elementwise(Ops.ADD, x, reverse)

    def sub(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self - x`, or `x - self` if reversed."""
        return self._elementwise(Ops.SUB, x, reverse)

    def mul(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self * x`."""
        return self._elementwise(Ops.MUL, x, reverse)

    def div(
        self: _Self, x: Operand, reverse: bool = False, rounding_mode: str | None = None
    ) -> _Self:
        """True division, or with `rounding_mode` "trunc" or "floor" a whole quotient."""
        if rounding_mode is None:
            return self._elementwise(Ops.FDIV, x, reverse)
        if rounding_mode not in ("trunc", "floor"):
            raise ValueError(
                f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}"
            )
        return self.idiv(x, reverse) if rounding_mode == "trunc" else self._floor_divide(x, reverse)

    def idiv(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """Division toward zero. An integer divided by zero is 0."""
        if dtypes.is_float(self._promoted_type(x)):
            return self.div(x, reverse).trunc()
        return self._elementwise(Ops.IDIV, x, reverse)

    def fmod(self: _Self, x: Operand) -> _Self:
        """The remainder with the sign of the dividend."""
        return self._elementwise(Ops.MOD, x)

    def _alike(self: _Self, x: Operand) -> _Self:
        """An operand as a tensor of this one's dtype, which must be at least as high."""
        return self.const_like(True).cast(dtypes.bool).where(x, self.const_like(False))

    def _remainder(self: _Self, x: Operand, reverse: bool) -> tuple[_Self, _Self, _Self]:
        """The truncated remainder, the divisor, and where flooring gives another result."""
        rest = self._elementwise(Ops.MOD, x, reverse)
        divisor = self.cast(rest.dtype) if reverse else rest._alike(x)
        return rest, divisor, rest.ne(0) & ((rest < 0) != (divisor < 0))

    def mod(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """The remainder with the sign of the divisor, as `%` gives."""
        rest, divisor, differs = self._remainder(x, reverse)
        if dtypes.is_float(rest.dtype):
            rest = rest.eq(0).where((divisor < 0).where(rest.const_like(-0.0), 0.0), rest)
        return differs.where(rest + divisor, rest)

    def _floor_divide(self: _Self, x: Operand, reverse: bool) -> _Self:
        rest, divisor, differs = self._remainder(x, reverse)
        if not dtypes.is_float(rest.dtype):
            return self._elementwise(Ops.IDIV, x, reverse) - differs
        # The plain quotient could round up to a whole number, so the exact remainder goes first.
        exact = (rest.sub(x, reverse=True) if reverse else self - rest) / divisor - differs
        whole, plain = exact.floor(), self.div(x, reverse)
        nearest = exact.eq(0).where(plain * 0, whole + (exact - whole > 0.5))
        return divisor.eq(0).where(plain, nearest)

    def __floordiv__(self: _Self, x: Operand) -> _Self:
        return self._floor_divide(x, False)

    def __rfloordiv__(self: _Self, x: Operand) -> _Self:
        return self._floor_divide(x, True)

    def __mod__(self: _Self, x: Operand) -> _Self:
        return self.mod(x)

    def __rmod__(self: _Self, x: Operand) -> _Self:
        return self.mod(x, reverse=True)

    def neg(self: _Self) -> _Self:
        """`-self`, which for bools is logical not."""
        return -self

    def maximum(self: _Self, x: Operand) -> _Self:
        """The larger, or NaN if either is."""
        return self._elementwise(Ops.MAX, x)

    def _mirrored(self: _Self) -> _Self:
        """Reverses the order of all values of the dtype, which negation does only for floats."""
        return -self if dtypes.is_float(self.dtype) else ~self

    def minimum(self: _Self, x: Operand) -> _Self:
        """The smaller, or NaN if either is."""
        own = self.cast(self._promoted_type(x))
        return own._mirrored().maximum(own._alike(x)._mirrored())._mirrored()

    def eq(self: _Self, x: Operand) -> _Self:
        """`self == x`."""
        return self.ne(x).logical_not()

    def ne(self: _Self, x: Operand) -> _Self:
        """`self != x`."""
        return self._elementwise(Ops.CMPNE, x)

    def logical_not(self: _Self) -> _Self:
        """True where the value is zero."""
        return self.cast(dtypes.bool).ne(True)

    def bitwise_not(self: _Self) -> _Self:
        """`~self`."""
        return self.logical_not() if self.dtype is dtypes.bool else self ^ -1

    __invert__ = bitwise_not

    def bitwise_and(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self & x`."""
        return self._elementwise(Ops.AND, x, reverse)

    def bitwise_or(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self | x`."""
        return self._elementwise(Ops.OR, x, reverse)

    def bitwise_xor(self: _Self, x: Operand, reverse: bool = False) -> _Self:
        """`self ^ x`."""
        return self._elementwise(Ops.XOR, x, reverse)

    def lshift(self: _Self, x: Operand) -> _Self:
        """`self << x`. A negative count, or one of the width or more, gives 0."""
        return self._elementwise(Ops.SHL, x)

    def rshift(self: _Self, x: Operand) -> _Self:
        """`self >> x`. A negative count, or one of the width or more, leaves only the sign."""
        return self._elementwise(Ops.SHR, x)

    def threefry(self: _Self, seed: Operand) -> _Self:
        """Threefry-2x32 of each uint64 counter, with `seed` as the key."""
        return self._elementwise(Ops.THREEFRY, seed)

    def sqrt(self: _Self) -> _Self:
        """The square root. Like the other float functions, it converts integers first."""
        return self._elementwise(Ops.SQRT)

    def reciprocal(self: _Self) -> _Self:
        """`1 / self`."""
        return self._elementwise(Ops.RECIP)

    def rsqrt(self: _Self) -> _Self:
        """`1 / sqrt(self)`."""
        return self.sqrt().reciprocal()

    def exp(self: _Self) -> _Self:
        """e to the power of each value."""
        return self._elementwise(Ops.EXP)

    def exp2(self: _Self) -> _Self:
        """2 to the power of each value."""
        return self._elementwise(Ops.EXP2)

    def log2(self: _Self) -> _Self:
        """The logarithm to base 2."""
        return self._elementwise(Ops.LOG2)

    def log(self: _Self) -> _Self:
        """The natural logarithm."""
        if self.dtype in (dtypes.float16, dtypes.bfloat16):
            return self.cast(dtypes.float32).log().cast(self.dtype)
        power = self.log2()
        # As doubles, log2(e) is rounded less than ln(2), which keeps the error within 2 ulps.
        return power / math.log2(math.e) if power.dtype is dtypes.float64 else power * math.log(2)

    def sin(self: _Self) -> _Self:
        """The sine of radians."""
        return self._elementwise(Ops.SIN)

    def cos(self: _Self) -> _Self:
        """The cosine of radians."""
        return self._elementwise(Ops.COS)

    def square(self: _Self) -> _Self:
        """`self * self`."""
        return self * self

    def abs(self: _Self) -> _Self:
        """The magnitude. The most negative integer stays as it is."""
        is_natural = self.dtype is dtypes.bool or dtypes.is_unsigned(self.dtype)
        return self if is_natural else self.maximum(-self)

    __abs__ = abs

    def relu(self: _Self) -> _Self:
        """Negative values become 0."""
        return self._raised_to(False, True)

    def sigmoid(self: _Self) -> _Self:
        """`1 / (1 + exp(-self))`."""
        real = self if dtypes.is_float(self.dtype) else self.cast(dtypes.default_float)
        return (1 + (-real).exp()).reciprocal()

    def clamp(self: _Self, min_: Operand | None = None, max_: Operand | None = None) -> _Self:
        """Limits the values to a range, of which one end may be left open."""
        if min_ is None and max_ is None:
            raise RuntimeError("clamp() needs min_, max_ or both")
        raised = self if min_ is None else self.maximum(min_)
        return raised if max_ is None else raised.minimum(max_)

    clip = clamp

    def isnan(self: _Self) -> _Self:
        """True where the value is NaN."""
        return self.ne(self)

    def trunc(self: _Self) -> _Self:
        """Rounds toward zero."""
        if not dtypes.is_float(self.dtype):
            return self
        whole = self.cast(dtypes.int64 if self.dtype is dtypes.float64 else dtypes.int32).cast(
            self.dtype
        )
        has_fraction = self.abs() < 2.0 ** dtypes.finfo(self.dtype)[1]
        return has_fraction.where(whole.eq(0).where(self * 0, whole), self)

    def floor(self: _Self) -> _Self:
        """Rounds down."""
        whole = self.trunc()
        return (self < whole).where(whole - 1, whole) if dtypes.is_float(self.dtype) else self

    def ceil(self: _Self) -> _Self:
        """Rounds up."""
        return -(-self).floor() if dtypes.is_float(self.dtype) else self
