"""What each op should give, from Python's exact integers and fractions and NumPy's doubles."""

import functools
import math
import operator
from fractions import Fraction

import numpy as np

from uopc import dtypes
from uopc.ops import Ops

# Those that back ends know. The 8-bit floats reach them as bytes: see tensor/test_fp8.py.
FLOATS = tuple(t for t in dtypes.floats if t not in dtypes.fp8s)
ALL_TYPES = (dtypes.bool, *dtypes.ints, *FLOATS)


def width(dtype):
    return 8 * dtype.itemsize


def fit(dtype, value):
    """An exact value wrapped to an integer type, or rounded to nearest even."""
    if dtype == dtypes.bool:
        return bool(value)
    if dtypes.is_int(dtype):
        return (value - dtypes.min(dtype)) % 2 ** width(dtype) + dtypes.min(dtype)
    if value == 0 or isinstance(value, float) and not math.isfinite(value):
        return float(value)
    exponent_bits, fraction_bits = dtypes.finfo(dtype)
    top, exact = 2 ** (exponent_bits - 1), abs(Fraction(value))
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()  # dyadic values only
    step = Fraction(2) ** (max(exponent, 2 - top) - fraction_bits)
    rounded = round(exact / step) * step
    return (float(rounded) if rounded < 2**top else math.inf) * (-1 if value < 0 else 1)


def cast(dtype, value):
    if not (dtypes.is_int(dtype) and isinstance(value, float)):
        return fit(dtype, value)
    return 0 if math.isnan(value) else int(min(max(value, dtypes.min(dtype)), dtypes.max(dtype)))


def quotient(a, b):
    return int(Fraction(a, b)) if b else 0


def fused(dtype, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return fit(dtypes.float32 if dtype.itemsize == 2 else dtype, exact or a * b + c)


def dot(is_first_signed, a, b, total):
    lefts, rights = (np.array([x], np.int32).view(np.int8).tolist() for x in (a, b))
    return total + sum(
        (x if is_first_signed else x % 256) * y for x, y in zip(lefts, rights, strict=True)
    )


def largest(a, b):
    if math.isnan(a) or math.isnan(b):
        return math.nan
    return max(a, b, key=lambda x: (x, math.copysign(1, x)))


def in_doubles(function):
    """Rounding these results again to a narrower float is the same as rounding once."""
    return np.errstate(all="ignore")(lambda *operands: float(function(*operands)))


@functools.cache
def meanings(dtype):
    """For each exactly specified op of `dtype`, its arity and its result before `fit`."""
    ops = {
        Ops.NEG: (1, operator.not_ if dtype == dtypes.bool else operator.neg),
        Ops.ADD: (2, operator.add),
        Ops.MUL: (2, operator.mul),
        Ops.MAX: (2, largest),
        Ops.CMPLT: (2, operator.lt),
        Ops.CMPNE: (2, operator.ne),
    }
    if dtypes.is_float(dtype):
        return ops | {
            Ops.SQRT: (1, in_doubles(np.sqrt)),
            Ops.RECIP: (1, in_doubles(np.reciprocal)),
            Ops.SUB: (2, operator.sub),
            Ops.FDIV: (2, in_doubles(np.divide)),
            Ops.MOD: (2, in_doubles(np.fmod)),
            Ops.MULACC: (3, functools.partial(fused, dtype)),
        }
    ops |= {Ops.AND: (2, operator.and_), Ops.OR: (2, operator.or_), Ops.XOR: (2, operator.xor)}
    if dtype == dtypes.bool:
        return ops
    if dtype == dtypes.int32:
        ops[Ops.SDOT] = 3, functools.partial(dot, True)
        ops[Ops.USDOT] = 3, functools.partial(dot, False)
    bits = width(dtype)
    return ops | {
        Ops.SUB: (2, operator.sub),
        Ops.IDIV: (2, quotient),
        Ops.MOD: (2, lambda a, b: a - b * quotient(a, b) if b else 0),
        Ops.SHL: (2, lambda a, b: a << b if 0 <= b < bits else 0),
        Ops.SHR: (2, lambda a, b: a >> b if 0 <= b < bits else -(a < 0)),
        Ops.MULACC: (3, lambda a, b, c: a * b + c),
    }


def result_type(op, dtype):
    return dtypes.bool if op in (Ops.CMPLT, Ops.CMPNE) else dtype


def compute(op, dtype, *operands):
    """Ignores operands beyond the op's arity."""
    arity, function = meanings(dtype)[op]
    return fit(result_type(op, dtype), function(*operands[:arity]))


def distinct(values):
    return list({repr(value): value for value in values}.values())


@functools.cache
def boundary_values(dtype):
    if dtypes.is_float(dtype):
        exponent_bits, fraction_bits = dtypes.finfo(dtype)
        top, ulp = 2 ** (exponent_bits - 1), 2.0**-fraction_bits
        tiny = 2.0 ** (2 - top)
        values = [0.0, 1.0, 0.1, 3.0, 1 + ulp, ulp / 2, tiny, tiny * ulp, tiny * (1 - ulp)]
        values += [(2 - ulp) * 2.0 ** (top - 1), math.inf, math.nan]
    else:
        bits, half = width(dtype), 2 ** (width(dtype) - 1)
        values = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 2 ** (bits // 2), half // 3]
        values += [half - 1, half]
    return distinct(fit(dtype, signed) for value in values for signed in (value, -value))


@functools.cache
def cast_values(dtype):
    """Adds values around every integer type's limits, and around ties of every float type."""
    powers = (0, 7, 8, 15, 16, 24, 31, 32, 53, 62, 63, 64)
    values = [2**power + step for power in powers for step in (-1, 0, 1)] + [65519, 65520]
    for tie in (8, 11, 24, 53):
        for power in (tie, 30, 62, 63):
            ties = (2**power + (odd << max(power - tie, 0)) for odd in (1, 3))
            values += [value + step for value in ties for step in (-1, 0, 1)]
    if dtypes.is_float(dtype):
        values += [0.5, 1.5, 127.5, 128.5, 255.5, 2**31 - 0.5, 2**31 + 0.5, 2**32 - 0.5]
        edges = [2.0**power for power in (-25, -134, -150, 31, 32, 63, 64)]
        edges += [3 * 2.0**-25, 1 + 2**-8, 1 + 2**-11, 65520, 2**128 - 2**119, 2**128 - 2**103]
        nudges = (0, 2**-52, -(2**-53), 2**-23, -(2**-24))
        values += [edge * (1.0 + nudge) for edge in edges for nudge in nudges]
    signed = (fit(dtype, sign * value) for value in values for sign in (1, -1))
    return distinct([*boundary_values(dtype), *signed])
