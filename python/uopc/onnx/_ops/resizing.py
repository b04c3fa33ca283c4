"""Resize, and sampling on grids."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uopc import Tensor, UOp, dtypes
from uopc._core import resample
from uopc._tensor import taps
from uopc._tensor.base import FLOATS, least, most
from uopc.onnx._table import one_of, op
from uopc.onnx._values import Ints, Known, as_tensor

_CENTRED = "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"
_CROP = "tf_crop_and_resize"
_TIE = 1e-6  # a place this near to a half is one, but for rounding


class _Axis(NamedTuple):
    """Places are in float32, so that the nearest element is the one that ONNX Runtime takes."""

    number: int
    old: Any
    new: Any
    scale: float | None  # unless it is new / old

    def whole_factor(self) -> int | None:
        if self.scale is not None:
            return int(self.scale) if self.scale.is_integer() else None
        factor = most(self.new) // max(most(self.old), 1)
        rest: Any = self.new - self.old * factor
        rest = rest.ssimplify() if isinstance(rest, UOp) else rest
        return factor if factor and least(rest) == most(rest) == 0 else None

    def grid(self, mode: str, transform: str, rounding: str) -> taps.Grid | None:
        """For the core's resample(), where that does the job."""
        factor = self.whole_factor()
        if mode == "nearest":
            floors = transform in ("asymmetric", "tf_half_pixel_for_nn") and rounding == "floor"
            repeats = floors or transform in _CENTRED and rounding.startswith("round")
            return (1, 0, factor) if factor and repeats else None
        if mode == "cubic" or not (isinstance(self.new, int) and self.new > 1 or factor):
            return None
        if transform == "align_corners":
            return (self.old - 1, 0, self.new - 1) if isinstance(self.new, int) else None
        if not factor and self.scale is not None and self.scale * self.old != self.new:
            return None
        old, new = (1, factor) if factor else (self.old, self.new)
        if transform in _CENTRED:
            return 2 * old, old - new, 2 * new
        return (old, 0, new) if transform == "asymmetric" else None

    def places(self, transform: str, ends: tuple[Tensor, Tensor] | None, like: Tensor) -> Tensor:
        real = dtypes.float64 if like.dtype is dtypes.float64 else dtypes.float32
        at = Tensor.arange(self.new, device=like.device).cast(real)
        old, new = at._alike(self.old), at._alike(self.new)
        scale = new / old if self.scale is None else at._alike(self.scale)
        if ends:
            start, end = (each.cast(real) for each in ends)
            spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1).maximum(1)
            return (new > 1).where(spread, 0.5 * (start + end) * (old - 1))
        if transform == "align_corners":
            return at * (old - 1) / (new - 1).maximum(1)
        if transform not in _CENTRED:
            return (at if transform == "asymmetric" else at + 0.5) / scale
        stretched = (at + 0.5) / scale
        if transform == "half_pixel_symmetric":
            stretched = old / 2 * (1 - new / (scale * old)) + stretched
        places = stretched - 0.5
        return (new > 1).where(places, 0) if transform == "pytorch_half_pixel" else places


def _axes(
    shape: Sequence[Any], numbers: Sequence[int], scales: Known | None, sizes: Ints | None, fit: str
) -> list[_Axis]:
    olds, factors = [shape[i] for i in numbers], [] if scales is None else scales.ravel().tolist()
    if bool(sizes) == bool(factors) or len(sizes or factors) != len(olds):
        raise ValueError(f"expected {len(olds)} scales or sizes, not {factors} and {sizes}")
    if not all(0 < factor < math.inf for factor in factors):
        raise ValueError(f"scales must be above 0 and finite, not {factors}")
    # int() refuses an expression, beside which a float would be cut to an integer.
    if not sizes:
        sizes = [
            old * int(factor) if factor.is_integer() else int(np.float32(factor * int(old)))
            for old, factor in zip(olds, factors, strict=True)
        ]
    elif fit == "stretch":
        factors = [None] * len(olds)
    else:
        ratios = (int(new) / int(old) for old, new in zip(olds, sizes, strict=True) if old)
        factors = [(min if fit == "not_larger" else max)(ratios, default=1.0)] * len(olds)
        sizes = [int(factors[0] * old + 0.5) for old in olds]
    return [*map(_Axis, numbers, olds, sizes, factors)]


def _rounded(places: Tensor, rounding: str) -> Tensor:
    if rounding.startswith("round"):
        low = places.floor()
        return low + (places - low - 0.5 > (_TIE if rounding.endswith("floor") else -_TIE))
    return places.floor() if rounding == "floor" else places.ceil()


@op(
    "Resize",
    check=one_of(
        mode=("nearest", "linear", "cubic"),
        coordinate_transformation_mode=(
            *_CENTRED,
            _CROP,
            "align_corners",
            "asymmetric",
            "tf_half_pixel_for_nn",
        ),
        nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    ),
)
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Known | None = None,
    sizes: Ints | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int = 19,
) -> Tensor:
    transform, numbers = coordinate_transformation_mode, x._axes(axes or None)
    if opset < 11:
        roi, scales, transform, nearest_mode = None, np.asarray(roi), "asymmetric", "floor"
    jobs = _axes(x.shape, numbers, scales, sizes, keep_aspect_ratio_policy)
    if any(job.old == 0 or job.new == 0 for job in jobs):
        shape = dict(enumerate(x.shape)) | {job.number: job.new for job in jobs}
        if 0 not in shape.values():
            raise ValueError(f"cannot resize the shape {x.shape} to {(*shape.values(),)}")
        return Tensor.zeros(*shape.values(), dtype=x.dtype, device=x.device)
    if transform == _CROP:
        if roi is None or roi.shape != (2 * len(jobs),):
            raise ValueError(f"{_CROP} needs a roi of {2 * len(jobs)} numbers")
        roi = as_tensor(roi, x.device)
    else:
        jobs = [job for job in jobs if job.whole_factor() != 1]
    y, stores, outside = x if mode == "nearest" else x._widened(), False, []
    for job in sorted(jobs, key=lambda job: taps.turn_of(x, job.number, job.new)):
        y, shrinks = y.contiguous() if stores else y, most(job.new) < most(job.old)
        stores = mode != "nearest" or not shrinks
        stretch = max(1 / (job.scale or int(job.new) / int(job.old)), 1) if antialias else 1
        rounding = "ceil" if opset < 11 and (job.scale or 1) < 1 else nearest_mode
        if stretch == 1 and (grid := job.grid(mode, transform, rounding)):
            y = resample(y, job.number, job.new, grid, mode == "linear")
            continue
        own = numbers.index(job.number)
        ends = (roi[own], roi[own + len(numbers)]) if transform == _CROP else None
        places = job.places(transform, ends, y if mode != "nearest" else y.cast(dtypes.float32))
        if ends:
            is_outside = (places < 0) | (places > job.old - 1)
            outside.append(taps.laid_along(is_outside, y, job.number))
        if mode == "nearest":
            y = taps.picked(y, job.number, _rounded(places, rounding))
        else:
            slope = cubic_coeff_a if mode == "cubic" else None
            y = taps.filtered(y, job.number, places, slope, stretch, bool(exclude_outside))
    for is_outside in outside:
        y = is_outside.where(Tensor(extrapolation_value, y.device).cast(y.dtype), y)
    # As in ONNX Runtime, a plain linear blend of integers is cut toward zero.
    rounds = x.dtype not in FLOATS and (mode == "cubic" or mode == "linear" and antialias)
    return (y.round() if rounds else y)._cast(x.dtype)


@op("Upsample", check=one_of(mode=("nearest", "linear")))
def upsample(x: Tensor, scales: Known, *, mode: str = "nearest") -> Tensor:
    return resize(x, scales, mode=mode, opset=10)


@op(
    "GridSample",
    "com.microsoft.GridSample",
    check=one_of(
        mode=("linear", "bilinear", "cubic", "bicubic", "nearest"),
        padding_mode=("zeros", "border", "reflection"),
    ),
)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    return x.grid_sample(grid, mode, padding_mode, bool(align_corners))


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int = 0) -> Tensor:
    return theta.affine_grid(size, bool(align_corners))
