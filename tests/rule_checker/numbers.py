"""The values of each dtype as NumPy holds them, and which of them are worth trying."""

from functools import cache

import numpy as np

from uopc import dtypes

# A bfloat16 is kept as the float32 that it is the upper half of.
STORAGE = {
    dtypes.bool: np.bool_,
    dtypes.int8: np.int8,
    dtypes.uint8: np.uint8,
    dtypes.int16: np.int16,
    dtypes.uint16: np.uint16,
    dtypes.int32: np.int32,
    dtypes.uint32: np.uint32,
    dtypes.int64: np.int64,
    dtypes.uint64: np.uint64,
    dtypes.float16: np.float16,
    dtypes.bfloat16: np.float32,
    dtypes.float32: np.float32,
    dtypes.float64: np.float64,
}
SCALARS = tuple(STORAGE)


@cache
def storage(dtype):
    return np.dtype(STORAGE[dtype.scalar()])


@cache
def limits(dtype):
    if storage(dtype).kind == "b":
        return 0, 1
    return int(np.iinfo(storage(dtype)).min), int(np.iinfo(storage(dtype)).max)


def is_real(dtype):
    return storage(dtype).kind == "f"


def wrapped(value, dtype):
    if storage(dtype).kind == "b":
        return int(value != 0)
    low, high = limits(dtype)
    return (value - low) % (high - low + 1) + low


def rounded(reals, dtype):
    """From float64, to nearest even."""
    if dtype.scalar() is dtypes.bfloat16:
        last_place = np.maximum(np.frexp(reals)[1], -125) - 8
        reals = np.ldexp(np.rint(np.ldexp(reals, -last_place)), last_place)
    return reals.astype(storage(dtype))


def _sticky(integers):
    """As float64, rounded so that rounding once more gives what rounding at once would."""
    wide = integers.astype(np.uint64 if integers.dtype.kind == "u" else np.int64)
    odd = np.where(wide & 0x7FF, wide >> 11 << 11 | 0x800, wide)
    return np.where(np.abs(wide.astype(np.float64)) < 2.0**53, wide, odd).astype(np.float64)


def cast(values, dtype):
    target = storage(dtype)
    if target.kind == "b":
        return values != 0
    if target.kind == "f":
        is_exact = values.dtype.kind == "f" or target.itemsize == 8
        return rounded(values.astype(np.float64) if is_exact else _sticky(values), dtype)
    if values.dtype.kind != "f":
        return values.astype(target)
    low, high = limits(dtype)
    reals = values.astype(np.float64)
    inside = np.where((reals > low) & (reals < float(high)), reals, 0).astype(target)
    inside = np.where(reals <= low, target.type(low), inside)
    return np.where(reals >= float(high), target.type(high), inside)


def to_bits(values, dtype):
    bits = values.view(f"u{values.itemsize}")
    return (bits >> 16).astype(np.uint16) if dtype.scalar() is dtypes.bfloat16 else bits


def from_bits(bits, dtype):
    if dtype.scalar() is dtypes.bfloat16:
        bits = bits.astype(np.uint32) << 16
    return bits.view(storage(dtype))


def array_of(numbers, dtype):
    """Python numbers, wrapped or rounded."""
    if is_real(dtype):
        return rounded(np.array(numbers, np.float64), dtype)
    try:
        return np.fromiter(numbers, storage(dtype), len(numbers))
    except OverflowError:
        return np.array([wrapped(number, dtype) for number in numbers], storage(dtype))


def _telling_reals(dtype):
    exponent_bits, mantissa_bits = dtypes.finfo(dtype)
    top = 2 ** (exponent_bits - 1) - 1
    epsilon, least_normal, highest_power = 2.0**-mantissa_bits, 2.0 ** (1 - top), 2.0**top
    subnormals = [least_normal * epsilon, least_normal / 2, least_normal * (1 - epsilon)]
    large = [highest_power, highest_power * (2 - epsilon), 1 / epsilon, 2.0**31, 2.0**63, np.inf]
    plain = [0, 0.1, 0.5, 1, 1 + epsilon, 2, 3, 128, 255.5, least_normal]
    # Just past a tie of a narrower type, where rounding in two steps goes wrong.
    past_ties = [1 + 2.0**-bits + epsilon for bits in (8, 11, 24) if bits < mantissa_bits]
    magnitudes = np.array(subnormals + large + plain + past_ties)
    rng = np.random.default_rng(0)
    drawn = rng.normal(size=12) * 2.0 ** rng.integers(-top, top, 12) ** (np.arange(12) % 2)
    with np.errstate(over="ignore"):
        return rounded(np.concatenate([magnitudes, -magnitudes, [np.nan], drawn]), dtype)


@cache
def telling_values(dtype):
    """All of a type of 8 bits, the boundaries of a wider one, a float's special values and more."""
    if is_real(dtype):
        return _telling_reals(dtype)
    low, high = limits(dtype)
    if high - low < 256:
        return np.arange(low, high + 1).astype(storage(dtype))
    near = [centre + step for centre in (low, high // 2, high) for step in (-2, -1, 0, 1, 2)]
    near += [(1 << bits) + step for bits in (3, 7, 8, 15, 16, 31, 32) for step in (-1, 0, 1)]
    near += [(1 << 24) + 1, (1 << 53) + 1, (1 << 60) + (1 << 36) + 1]  # that floats must round
    near += [0, 1, 2, 3, 4, 6, 10, 16, 32, 63, 64, high // 3]
    near += [-1, -2, -3, -4, -7, -8, -128, -129, low // 2, -(1 << 31)]
    return array_of(sorted({value for value in near if low <= value <= high}), dtype)


def values_between(low, high, dtype, rng):
    """Every value if there are at most 256, otherwise the telling ones and some at random."""
    telling = telling_values(dtype.scalar())
    if is_real(dtype):
        ends = array_of((low, high), dtype)
        if ends[0] == -np.inf and ends[1] == np.inf:
            return telling
        return np.concatenate([telling[(telling >= ends[0]) & (telling <= ends[1])], ends])
    if high - low < 256:
        return array_of(range(low, high + 1), dtype)
    ends = array_of((low, low + 1, high - 1, high), dtype)
    drawn = rng.integers(low, high, 24, storage(dtype))
    return np.concatenate([telling[(telling >= low) & (telling <= high)], ends, drawn])
