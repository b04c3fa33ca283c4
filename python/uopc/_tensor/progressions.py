"""Evenly spaced values for a device that has no float64, counted in 64-bit fixed point."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from uopc.dtype import DType, dtypes


def progression(indices: Any, start: Any, step: Any, dtype: DType) -> Any:
    """`start + indices * step`, of a tensor that counts from 0 and two floats or two Fractions."""
    last = max(len(indices) - 1, 0)
    # Counting from the value nearest to zero keeps the error of each small beside that value.
    origin = round(min(max(-start / step, 0), last)) if step else 0
    nearest = Fraction(start + origin * step)
    shift = 61 - math.frexp(max(abs(start), abs(start + last * step)))[1]
    scale = Fraction(2) ** shift
    # A little too long, so that no whole number is truncated to the one before it.
    stride = math.ceil(abs(Fraction(step)) * scale) + 1 if step and last else 0
    distance = indices.cast(dtypes.int64) - origin
    fixed = distance * (stride if step > 0 else -stride) + round(nearest * scale)
    if dtypes.is_int(dtype):
        whole = fixed.idiv(1 << min(max(shift, 0), 62)).cast(dtype)
        return (distance == 0).where(int(nearest), whole << -shift if shift < 0 else whole)
    half = min(shift // 2, 126)  # the whole scale may be beyond float32
    values = fixed.cast(dtypes.float32) * 2.0**-half * 2.0 ** (half - shift)
    return (distance == 0).where(float(nearest), values).cast(dtype)
