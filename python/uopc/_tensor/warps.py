"""Reading images at places that are computed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from uopc._core import TensorBase, TensorError
from uopc._tensor.base import FLOATS, T, numbers
from uopc._tensor.taps import MODES, cubic_weights
from uopc.dtype import dtypes

_REACH = 3  # from further outside than this, no mode reads the image


def _folded(place: T, size: int, padding_mode: str, align_corners: bool) -> T:
    """Brought inside the image, unless that has zeros around it."""
    if padding_mode == "zeros":
        return place
    last = place._alike(size - 1)
    if padding_mode == "reflection":
        edge, span = (0.0, last.maximum(1)) if align_corners else (-0.5, last + 1)
        rest = (place - edge).abs() % (2 * span)
        place = (rest > span).where(2 * span - rest, rest) + edge
    return (place <= 0).where(0, (place >= last).where(last, place))


def sampled(
    x: T,
    places: Sequence[T],
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> T:
    """Images of (batch, channels, ...) read at places of (batch, 1, ...), one for each axis."""
    axes: list[list[tuple[T, T | None]]] = []
    for place, size in zip(places, x.shape[2:], strict=True):
        fold = functools.partial(
            _folded, size=size, padding_mode=padding_mode, align_corners=align_corners
        )
        place = place if mode == "cubic" else fold(place)
        if padding_mode != "reflection":
            place = place.maximum(-_REACH).minimum(place._alike(size + _REACH))
        place = place.contiguous()
        low = place.detach().round() if mode == "nearest" else place.detach().floor()
        part = place - low
        taps: list[tuple[T, T | None]] = [(low, None)]
        if mode == "linear":
            taps = [(low, 1 - part), (low + 1, part)]
        elif mode == "cubic":
            taps = [(fold(low + i), weight) for i, weight in enumerate(cubic_weights(part), -1)]
        axes.append([(at.cast(dtypes.int32), weight) for at, weight in taps])
    frame = x._full(x.device, dtypes.bool, True, (*x.shape[:2], *places[0].shape[2:]))
    return _blend(x, [frame._positions(0), frame._positions(1)], axes)


def _blend(x: T, chosen: list[T], axes: list[list[tuple[T, T | None]]]) -> T:
    if not axes:
        return x._gather(chosen)
    terms = ((_blend(x, [*chosen, at], axes[1:]), weight) for at, weight in axes[0])
    return functools.reduce(operator.add, (v if w is None else v * w for v, w in terms))


class Warps(TensorBase):
    def grid_sample(
        self: T,
        grid: T,
        mode: str = "bilinear",
        padding_mode: str = "zeros",
        align_corners: bool = False,
    ) -> T:
        """Reads images of (batch, channels, ...) at a `grid` of (batch, ..., coordinates).

        Coordinates run from -1 to 1, and start with that of the last axis. `mode` is "linear",
        "cubic" or "nearest", as in interpolate(). Outside are "zeros", the "border" or a
        "reflection".
        """
        grid = self._as_tensor(grid)
        if mode not in MODES or mode == "nearest-exact":
            raise TensorError(f"mode must be 'linear', 'cubic' or 'nearest', not {mode!r}")
        if padding_mode not in ("zeros", "border", "reflection"):
            raise TensorError(
                f"padding_mode must be 'zeros', 'border' or 'reflection', not {padding_mode!r}"
            )
        mode, count = MODES[mode], self.ndim - 2
        if (
            count < 1
            or grid.ndim != self.ndim
            or grid.shape[:: count + 1] != (self.shape[0], count)
        ):
            raise TensorError(f"a grid of shape {grid.shape} does not suit images of {self.shape}")
        places, grid = [], grid._widened().unsqueeze(1)
        for axis, size in enumerate(self.shape[2:]):
            shifted = grid[..., count - 1 - axis] + 1
            places.append(shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2)
        x = self if mode == "nearest" else self._widened()
        x = sampled(x, places, mode, padding_mode, align_corners)
        return (x.round() if x.dtype in FLOATS and self.dtype not in FLOATS else x)._cast(
            self.dtype
        )

    def affine_grid(self: T, size: Sequence[int], align_corners: bool = False) -> T:
        """The grid for grid_sample() that these matrices of (batch, axes, axes + 1) map to.

        `size` is the shape of the images that it is to give.
        """
        size = numbers(size)
        count = len(size) - 2
        if count < 1 or self.shape != (size[0], count, count + 1):
            raise TensorError(f"matrices of shape {self.shape} cannot map images of {size}")
        matrices = self._widened().reshape(size[0], *[1] * count, count, count + 1)
        frame = self._full(self.device, dtypes.bool, True, (size[0], *size[2:], count))
        grid = matrices[..., count]
        for column, length in enumerate(reversed(size[2:])):
            steps = (frame._positions(count - column) * 2 - (length - 1)).cast(grid.dtype)
            span = steps._alike(length - 1).maximum(1) if align_corners else length
            grid = grid + matrices[..., column] * (steps / span)
        return self._narrowed(grid)
