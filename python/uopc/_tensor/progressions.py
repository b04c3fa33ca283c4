"""Evenly spaced values for a device that has no float64, counted in 64-bit fixed point."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from uopc.dtype import DType, dtypes


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _truncated(indices: Any, start: Fraction, step: Fraction, dtype: DType) -> Any:
    """Whole parts and remainders are counted apart, which is exact if their unit is not tiny."""
    unit = min(math.lcm(start.denominator, step.denominator), 2**62 // max(len(indices), 1))
    (first, first_rest), (stride, stride_rest) = (
        divmod(math.ceil(x * unit), unit) for x in (start, step)
    )
    rests = indices * stride_rest + first_rest
    floors = indices * _wrapped(stride) + _wrapped(first) + rests.idiv(unit)
    is_negative = floors == -1 if dtypes.is_unsigned(dtype) else floors < 0
    return (floors + (is_negative & (rests % unit).ne(0))).cast(dtype)


def progression(indices: Any, start: Any, step: Any, dtype: DType) -> Any:
    """`start + indices * step`, of a tensor that counts from 0 and two floats or two Fractions."""
    indices = indices.cast(dtypes.int64)
    if dtypes.is_int(dtype):
        return _truncated(indices, Fraction(start), Fraction(step), dtype)
    last = max(len(indices) - 1, 0)
    # Counting from the value nearest to zero keeps the error of each small beside that value.
    origin = round(min(max(-start / step, 0), last)) if step else 0
    nearest = Fraction(start + origin * step)
    shift = 61 - math.frexp(max(abs(start), abs(start + last * step)))[1]
    scale = Fraction(2) ** shift
    distance = indices - origin
    fixed = distance * (round(Fraction(step) * scale) if last else 0) + round(nearest * scale)
    half = min(shift // 2, 126)  # the whole scale may be beyond float32
    values = fixed.cast(dtypes.float32) * 2.0**-half * 2.0 ** (half - shift)
    return (distance == 0).where(float(nearest), values).cast(dtype)
