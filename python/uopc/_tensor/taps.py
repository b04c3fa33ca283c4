"""Resampling of one axis by weights that the core's resample() does not have."""

from __future__ import annotations

from uopc._tensor.base import T
from uopc.dtype import dtypes

# Element i is at (i * step + start) / unit in the source: the step, the start and the unit.
Grid = tuple[int, int, int]
_KEYS = -0.75  # the slope of Keys' cubic at a distance of 1, as in PyTorch and OpenCV


def cubic(x: T, axis: int, new: int, grid: Grid) -> T:
    """From four neighbours each. The ends are repeated."""
    step, start, unit = grid
    # One element further on, no place is negative.
    places = _numbers(x, axis, new) * step + (start + unit)
    after = places.idiv(unit)
    t = (places - after * unit).cast(x.dtype) / unit
    a, b, c, d = (_at(x, axis, after + offset) for offset in (-2, -1, 0, 1))
    return a * _outer(t) + b * _inner(t) + c * _inner(1 - t) + d * _outer(1 - t)


def _inner(t: T) -> T:
    """The weight at a distance of t."""
    return ((_KEYS + 2) * t - (_KEYS + 3)) * t * t + 1


def _outer(t: T) -> T:
    """The weight at a distance of 1 + t."""
    return _KEYS * t * (1 - t) * (1 - t)


def linear_bytes(x: T, axis: int, new: int, grid: Grid) -> T:
    """In fixed point, to PyTorch's bits: the weights are as fine as an int16 allows."""
    step, start, unit = grid
    last = x.shape[axis] - 1
    places = (_numbers(x, axis, new) * step + start).maximum(0)
    before = places.idiv(unit)
    rest = (before < last).where(places - before * unit, 0)

    def weight(share: T, bits: T | int) -> T:
        return ((share * 2 << bits) + unit).idiv(2 * unit).cast(dtypes.int32)

    bits = (weight(rest.maximum(unit - rest), 15) < 2**15).all().where(15, 14).cast(dtypes.int32)
    total = sum(
        (_at(x, axis, at).cast(dtypes.int32) * weight(share, bits).contiguous())
        for at, share in ((before, unit - rest), (before + 1, rest))
    )
    return (total + (1 << bits - 1) >> bits).cast(dtypes.uint8)


def _numbers(x: T, axis: int, new: int) -> T:
    """Those of the new elements, laid along the axis."""
    shape = [new if i == axis else 1 for i in range(x.ndim)]
    return x._full(x.device, dtypes.bool, True, shape)._positions(axis).cast(dtypes.int64)


def _at(x: T, axis: int, places: T) -> T:
    counter = x._positions(axis).dtype
    inside = places.maximum(0).minimum(x.shape[axis] - 1).cast(counter)
    return x._take(axis, inside.expand(x._frame(axis, places.shape[axis]).shape))
