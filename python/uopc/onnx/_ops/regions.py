"""Pools over regions of images, and choosing among boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor, dtypes, while_loop
from uopc.onnx._table import one_of, op

# A pool's axes are the regions, the channels, the rows and columns of bins, and those of samples.
_RANK = 6


def _along(values: Tensor, axis: int) -> Tensor:
    return values.reshape([values.shape[0] if i == axis else 1 for i in range(_RANK)])


def _count(size: int, axis: int, like: Tensor) -> Tensor:
    return _along(Tensor.arange(size, device=like.device).cast(like.dtype), axis)


def _most(counts: Tensor) -> int:
    """How many samples the largest bin has. It is read, since it is the size of an axis."""
    most = counts.detach().max().item() if counts.shape[0] else 1
    if not most < 2**31:
        raise ValueError(f"a region has bins of {most} elements")
    return int(max(most, 1))


def _reader(x: Tensor, rois: Tensor, width: int, images: Tensor) -> Any:
    """A function from rows and columns to the values there."""
    if x.ndim != 4 or rois.shape[1:] != (width,) or images.shape != rois.shape[:1]:
        raise ValueError(f"regions of shape {rois.shape} do not suit images of {x.shape}")
    images = images._within(0, x.shape[0], "a region is in image {} of {}")
    first = _along(images, 0), _count(x.shape[1], 1, images)
    return lambda *places: x._gather([*first, *(place.cast(dtypes.int32) for place in places)])


@op(
    "RoiAlign",
    check=one_of(
        mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel")
    ),
)
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int = 16,
) -> Tensor:
    read = _reader(x._widened(), rois, 4, batch_indices)
    is_centred = opset >= 16 and coordinate_transformation_mode != "output_half_pixel"
    corners = rois._widened() * spatial_scale - 0.5 * is_centred
    taps, counts, used = [], [], []
    for axis, bins in (2, output_height), (3, output_width):
        start, end = _along(corners[:, 3 - axis], 0), _along(corners[:, 5 - axis], 0)
        step, size = (end - start if is_centred else (end - start).maximum(1)) / bins, x.shape[axis]
        count = step.const_like(sampling_ratio) if sampling_ratio > 0 else step.detach().ceil()
        sample = _count(sampling_ratio if sampling_ratio > 0 else _most(count), axis + 2, step)
        counts.append(count.maximum(1))
        used.append(sample < count)
        place = start + _count(bins, axis, step) * step + (sample + 0.5) * step / counts[-1]
        is_read = used[-1] & (place >= -1) & (place <= size)
        place = place.maximum(0).minimum(size - 1)
        low = is_read.where(place.detach().floor(), -2).cast(dtypes.int32).contiguous()
        part = is_read.where(place - low, 0).contiguous()
        taps.append([(low, 1 - part), (low + 1, part)])
    terms = [read(row, column) * (a * b) for row, a in taps[0] for column, b in taps[1]]
    if mode == "avg":
        total = sum(terms[1:], terms[0]).sum((4, 5), keepdim=True)
        return x._narrowed((total / (counts[0] * counts[1])).squeeze(5).squeeze(4))
    # ONNX's tests take the largest of the weighted neighbours, not of their blends.
    peaks = terms[0].maximum(terms[1]).maximum(terms[2].maximum(terms[3]))
    is_used = used[0] & used[1]
    return x._narrowed(is_used.any((4, 5)).where(is_used.where(peaks, -math.inf).max((4, 5)), 0))


@op("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    read = _reader(x, rois, 5, rois[:, 0].cast(dtypes.int32))
    corners = rois.detach()._widened()[:, 1:] * spatial_scale
    corners = (corners.abs() + 0.5).floor().copysign(corners)
    places, used = [], []
    for axis, bins in zip((2, 3), pooled_shape, strict=True):
        start, end = _along(corners[:, 3 - axis], 0), _along(corners[:, 5 - axis], 0)
        step, at = (end - start + 1).maximum(1) / bins, _count(bins, axis, start)
        first = ((at * step).floor() + start).clip(0, x.shape[axis])
        past = (((at + 1) * step).ceil() + start).clip(0, x.shape[axis])
        places.append(first + _count(_most(past - first), axis + 2, first))
        used.append(places[-1] < past)
    is_used = used[0] & used[1]
    return is_used.any((4, 5)).where(is_used.where(read(*places), -math.inf).max((4, 5)), 0)


@op("NonMaxSuppression", check=one_of(center_point_box=(0, 1)))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: int = 0,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each trip takes the best box that is left in every class, and drops those that it covers."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not suit scores of {scores.shape}")
    most = min(max_output_boxes_per_class or 0, scores.shape[2])
    if most <= 0 or 0 in scores.shape:
        return Tensor.zeros(0, 3, dtype=dtypes.int64, device=boxes.device)
    scores, boxes = scores.detach(), boxes.detach().permute(2, 0, 1).unsqueeze(2)
    a, b = boxes[:2], boxes[2:]
    ends = (a - b / 2, a + b / 2) if center_point_box else (a.minimum(b), a.maximum(b))
    low, high = (end.contiguous() for end in ends)
    limit = 0.0 if iou_threshold is None else iou_threshold.reshape(())
    numbers, nowhere = scores._positions(2), scores.shape[2]

    def area(sides: Tensor) -> Tensor:
        return sides[0].relu() * sides[1].relu()

    def take_best(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        trip, is_left, taken = state
        peak = is_left.where(scores, -math.inf).max(2, keepdim=True)
        best = (is_left & scores.eq(peak)).where(numbers, nowhere).min(2, keepdim=True)
        at = best.expand(2, *best.shape)
        own_low, own_high = (
            end.expand(2, *scores.shape)._take(3, at).contiguous() for end in (low, high)
        )
        shared = area(high.minimum(own_high) - low.maximum(own_low))
        overlap = shared / (area(own_high - own_low) + area(high - low) - shared)
        taken[trip] = best.squeeze(2).cast(taken.dtype)
        return trip + 1, is_left & numbers.ne(best) & ~(overlap > limit), taken

    is_left = ~scores.isnan() if score_threshold is None else scores > score_threshold.reshape(())
    taken = Tensor.full((most, *scores.shape[:2]), nowhere, device=scores.device)
    first = Tensor(0, scores.device), is_left, taken
    taken = while_loop(lambda s: (s[0] < most) & s[1].any(), take_best, first)[2].permute(1, 2, 0)
    found: Tensor = (taken < nowhere).nonzero()
    image, kind, rank = (found[:, i] for i in range(3))
    return image.stack(kind, taken._gather([image, kind, rank]), dim=1).cast(dtypes.int64)
