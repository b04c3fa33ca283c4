"""Integer arithmetic that does not wrap. Operands promote as usual, and must come out integers.

Those of 8 and 16 bits are spelled in a wider dtype, which instruction selection sees through.
"""

from __future__ import annotations

import operator

from uopc._core import DType, TensorBase, TensorError
from uopc._tensor.base import RANGES, UNSIGNED, Operand, T
from uopc.dtype import DTypeLike, dtypes, to_dtype


def _doubled(dtype: DType, is_signed: bool = False) -> DType:
    family = dtypes.sints if is_signed or dtype in dtypes.sints else dtypes.uints
    for wide in family:
        if wide.itemsize == 2 * dtype.itemsize:
            return wide
    raise TensorError(f"no integer is twice as wide as {dtype}")


def _bits_to_drop(count: int, width: int) -> int:
    if not 0 <= (count := operator.index(count)) < width:
        raise TensorError(f"the shift must be from 0 to {width - 1}, not {count}")
    return count


class FixedPoint(TensorBase):
    def _integers(self: T, x: Operand) -> tuple[T, T]:
        dtype = self._promoted_type(x)
        if dtype not in RANGES:
            raise TensorError(f"fixed-point arithmetic needs integers, not {dtype}")
        own = self._cast(dtype)
        return own, own._alike(x)

    def _widened_with(self: T, x: Operand, is_signed: bool = False) -> tuple[T, T]:
        a, b = self._integers(x)
        wide = _doubled(a.dtype, is_signed)
        return a._cast(wide), b._cast(wide)

    def widening_add(self: T, x: Operand) -> T:
        """The sum, in integers of twice the width."""
        a, b = self._widened_with(x)
        return a + b

    def widening_sub(self: T, x: Operand) -> T:
        """The difference, in signed integers of twice the width."""
        a, b = self._widened_with(x, is_signed=True)
        return a - b

    def widening_mul(self: T, x: Operand) -> T:
        """The product, in integers of twice the width."""
        a, b = self._widened_with(x)
        return a * b

    def saturating_cast(self: T, dtype: DTypeLike) -> T:
        """As an integer dtype, with its nearest end for a value that it cannot hold."""
        if (values := RANGES.get(dtype := to_dtype(dtype))) is None:
            raise TensorError(f"saturating_cast() needs an integer dtype, not {dtype}")
        # A cast from floats saturates already.
        return (self.clip(values[0], values[-1]) if self.dtype in RANGES else self).cast(dtype)

    def saturating_add(self: T, x: Operand) -> T:
        """The sum, or the nearest end of the dtype."""
        a, b = self._integers(x)
        if a.dtype.itemsize < 4:
            return a.widening_add(b).saturating_cast(a.dtype)
        values = RANGES[a.dtype]
        return a + b.clip(values[0] - a.minimum(0), values[-1] - a.maximum(0))

    def saturating_sub(self: T, x: Operand) -> T:
        """The difference, or the nearest end of the dtype."""
        a, b = self._integers(x)
        if a.dtype.itemsize < 4:
            return a.widening_sub(b).saturating_cast(a.dtype)
        return ~(~a).saturating_add(b)

    def halving_add(self: T, x: Operand) -> T:
        """The mean of the two, rounded down."""
        a, b = self._integers(x)
        return (a & b) + ((a ^ b) >> 1)

    def rounding_halving_add(self: T, x: Operand) -> T:
        """The mean of the two, rounded up."""
        a, b = self._integers(x)
        if a.dtype in (dtypes.uint8, dtypes.uint16):
            return (a.widening_add(b) + 1 >> 1)._cast(a.dtype)
        return (a | b) - ((a ^ b) >> 1)

    def absd(self: T, x: Operand) -> T:
        """The distance between the two, in unsigned integers of the same width."""
        a, b = self._integers(x)
        return (a.maximum(b) - a.minimum(b))._cast(UNSIGNED[a.dtype.itemsize])

    def mul_shift_right(self: T, x: Operand, shift: int) -> T:
        """`self * x >> shift` with no bit lost, then saturated. The width gives the high half."""
        a, b = self._integers(x)
        product = a.widening_mul(b) >> _bits_to_drop(shift, 16 * a.dtype.itemsize)
        return product.saturating_cast(a.dtype)

    def rounding_shift_right(self: T, shift: int) -> T:
        """`self / 2 ** shift`, rounded to the nearest integer, and halves up."""
        a, _ = self._integers(self)
        shift = _bits_to_drop(shift, 8 * a.dtype.itemsize)
        return (a >> shift) + (a >> shift - 1 & 1) if shift else a._alias()
