"""Images read at other places."""

from __future__ import annotations

from typing import Any

from uopc import Tensor, dtypes
from uopc._tensor.taps import KEYS, filtered, picked
from uopc._torch._ops.common import gradients, widened, working_type, zeros
from uopc._torch._table import Like, op

_MODES, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
_RESIZES = {
    **{f"upsample_nearest{count}d": "nearest" for count in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear"),
    "upsample_bicubic2d": "cubic",
}


def _nearest(x: Tensor, first: int, sizes: Any, *scales: float | None) -> Tensor:
    for axis, (new, scale) in enumerate(zip(sizes, scales, strict=True), first):
        old = x.shape[axis]
        factor = next((n for n in (1, 2, 4, 8, 16) if scale == n or old * n == new), None)
        if factor and scale in (None, factor):
            x = x.repeat_interleave(factor, axis)
        elif factor in (1, 2) or x.dtype is dtypes.float64:
            raise NotImplementedError("PyTorch's kernels differ in the elements that they pick")
        else:  # rounded as PyTorch does, whose picks are not always those of exact arithmetic
            places = Tensor.arange(new, device=x.device, dtype=dtypes.float32)
            x = picked(x, axis, places * (1 / scale if scale else int(old) / int(new)))
    return x


def _resized(mode: str, x: Tensor, first: int, sizes: Any, *options: Any) -> Tensor:
    if not (x.is_floating_point() or (mode == "nearest" and x.dtype is dtypes.uint8)):
        raise NotImplementedError("PyTorch refuses integers, or rounds them in several ways")
    if mode == "nearest":
        return _nearest(x, first, sizes, *options)
    align_corners, *scales = options
    axes = [*zip(x.shape[first : first + len(sizes)], sizes, scales, strict=True)]
    if align_corners or all(scale is None or _fits(old, new, scale) for old, new, scale in axes):
        return x.interpolate((*sizes, *x.shape[first + len(sizes) :]), mode, align_corners)
    x = widened(x)
    for axis, (old, new, scale) in enumerate(axes, first):
        if old == new and scale not in (None, 1):
            raise NotImplementedError("PyTorch's kernels differ in whether they copy this axis")
        centres = Tensor.arange(new, device=x.device, dtype=x.dtype) + 0.5
        places = centres * (1 / scale if scale else int(old) / int(new)) - 0.5
        x = filtered(x, axis, places, KEYS if mode == "cubic" else None, 1, False)
    return x


def _fits(old: Any, new: Any, scale: float) -> bool:
    return scale.is_integer() or int(old) * scale == int(new)


def _enter(name: str, mode: str) -> None:
    def forward(like: Like, x: Tensor, _: Any, *options: Any) -> Tensor:
        if not like.has_channels_last:
            return _resized(mode, x, 2, like.shape[2:], *options)
        x = _resized(mode, x.permute(0, *range(2, x.ndim), 1), 1, like.shape[2:], *options)
        return x.permute(0, -1, *range(1, x.ndim - 1))

    def backward(like: Like, gradient: Tensor, sizes: Any, shape: Any, *options: Any) -> Tensor:
        x = zeros(like._replace(dtype=working_type(like.dtype)))
        result = like._replace(shape=gradient.shape)
        return gradients(lambda x: forward(result, x, sizes, *options), [x], gradient)[0]

    op(name)(forward)
    op(f"{name}_backward")(backward)


for _name, _mode in _RESIZES.items():
    _enter(_name, _mode)


@op("grid_sampler_2d grid_sampler_3d")
def sampled(like: Any, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    if x.dtype is not grid.dtype or x.dtype.itemsize < 4:
        raise NotImplementedError("PyTorch rounds the places to 16 bits, or refuses these dtypes")
    grid = grid._checked((~grid.isfinite()).any(), ValueError, "a place is not finite")
    return x.grid_sample(grid, _MODES[mode], _PADDINGS[padding], aligns)


@op("grid_sampler_2d_backward grid_sampler_3d_backward")
def sampled_backward(like: Any, gradient: Tensor, x: Tensor, grid: Tensor, *options: Any) -> Any:
    return gradients(lambda *both: sampled(like, *both, *options[:3]), [x, grid], gradient)
