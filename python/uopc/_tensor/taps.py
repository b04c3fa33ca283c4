"""Resampling of one axis by weights that the core's resample() does not have."""

from __future__ import annotations

import math

from uopc._tensor.base import T, most
from uopc.dtype import dtypes

# Element i is at (i * step + start) / unit in the source: the step, the start and the unit.
Grid = tuple[int, int, int]
NEAREST = ("nearest", "nearest-exact")
MODES = {
    **dict.fromkeys(("linear", "bilinear", "trilinear"), "linear"),
    **dict.fromkeys(("cubic", "bicubic"), "cubic"),
    **{mode: mode for mode in NEAREST},
}
KEYS = -0.75  # the slope of Keys' cubic at a distance of 1, as in PyTorch and OpenCV
_MOST_UNROLLED = 4  # neighbours on each side


def turn_of(x: T, axis: int, new: int) -> int:
    """Only the last axis needs gathers, so it goes when the others are at their shortest."""
    return (most(new) > most(x.shape[axis])) * (x.ndim - 1 - axis)


def cubic(x: T, axis: int, new: int, grid: Grid) -> T:
    """From four neighbours each. The ends are repeated."""
    step, start, unit = grid
    # One element further on, no place is negative.
    places = _numbers(x, axis, new) * step + (start + unit)
    after = places.idiv(unit)
    t = (places - after * unit).cast(x.dtype) / unit
    a, b, c, d = (_at(x, axis, after + i) * weight for i, weight in enumerate(cubic_weights(t), -2))
    return a + b + c + d


def cubic_weights(t: T) -> list[T]:
    """Of the four neighbours of a place that is t past the second."""
    return [_outer(t), _inner(t), _inner(1 - t), _outer(1 - t)]


def _inner(t: T, slope: float = KEYS) -> T:
    """The weight at a distance of t."""
    return ((slope + 2) * t - (slope + 3)) * t * t + 1


def _outer(t: T, slope: float = KEYS) -> T:
    """The weight at a distance of 1 + t."""
    return slope * t * (1 - t) * (1 - t)


def filtered(
    x: T, axis: int, places: T, slope: float | None, stretch: float, skips_outside: bool
) -> T:
    """At a vector of places, by a triangle or the cubic of that slope, made `stretch` times wider.

    The ends are repeated, unless what is outside is skipped.
    """
    reach = math.ceil(stretch if slope is None else 2 * stretch)
    offsets = x.arange(1 - reach, reach + 1, device=x.device).unsqueeze(1)
    taps = places.detach().floor() + offsets
    gaps = (taps - places).abs() / stretch
    weights = (1 - gaps).relu()
    if slope is not None:
        weights = (gaps < 1).where(_inner(gaps, slope), _outer((gaps - 1).minimum(1), slope))
    if skips_outside:
        weights = ((taps >= 0) & (taps < x.shape[axis])).where(weights, 0)
    weights = (weights / weights.sum(0)).cast(x.dtype).contiguous()
    if reach <= _MOST_UNROLLED:
        terms = [
            picked(x, axis, taps[i]) * laid_along(weights[i], x, axis) for i in range(2 * reach)
        ]
        return sum(terms[1:], terms[0])
    shape = (*weights.shape, *[1] * (x.ndim - 1 - axis))
    read = picked(x, axis, taps.flatten()).unflatten(axis, weights.shape)
    return (read * weights.reshape(shape)).sum(axis)


def picked(x: T, axis: int, places: T) -> T:
    """At a vector of whole places. The ends are repeated."""
    return _at(x, axis, laid_along(places.cast(x._positions(axis).dtype).contiguous(), x, axis))


def laid_along(vector: T, x: T, axis: int) -> T:
    return vector.reshape([vector.shape[0] if i == axis else 1 for i in range(x.ndim)])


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
