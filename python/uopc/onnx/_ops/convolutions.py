"""Convolutions, and the padding that they share with pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor
from uopc._tensor.base import smaller
from uopc._tensor.warps import sampled
from uopc._tensor.windows import _Windows
from uopc.onnx._table import Check, one_of, op
from uopc.onnx._values import Ints

Sizes = Sequence[int] | None
check_auto_pad: Check = one_of(auto_pad=("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _spans(kernel: Sequence[int], dilations: Sizes) -> list[int]:
    return [(n - 1) * gap + 1 for n, gap in zip(kernel, _or_ones(dilations, kernel), strict=True)]


def _or_ones(given: Sizes, kernel: Sequence[int]) -> Sequence[int]:
    if given and (len(given) != len(kernel) or min(given) < 1):
        raise ValueError(f"a kernel of {tuple(kernel)} cannot step by {tuple(given)}")
    return given or [1] * len(kernel)


def _halves(total: Any, auto_pad: str) -> tuple[Any, Any]:
    """Before and after. What is below zero goes after."""
    before = -smaller(0, -(total if auto_pad == "SAME_UPPER" else total + 1)) // 2
    return before, total - before


def _flat(pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    return [size for pair in reversed(pairs) for size in pair]


def padding_of(
    image: Sequence[Any],
    kernel: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
) -> list[Any]:
    """For the `padding` of Tensor's windows: before and after, starting from the last axis.

    `image` and `kernel` have the sizes of the spatial axes alone.
    """
    count = len(kernel)
    if len(image) != count or pads and len(pads) != 2 * count:
        raise ValueError(
            f"a kernel of {tuple(kernel)} with pads of {pads} does not suit an image of {image}"
        )
    if auto_pad.startswith("SAME"):
        axes = zip(image, _spans(kernel, dilations), _or_ones(strides, kernel), strict=True)
        totals = (
            span - 1 if step == 1 else -smaller(0, (size - 1) % step + 1 - span)
            for size, span, step in axes
        )
        return _flat([_halves(total, auto_pad) for total in totals])
    if not pads or auto_pad == "VALID":
        return [0] * (2 * count)
    return _flat([*zip(pads[:count], pads[count:], strict=True)])


def windows_of(x: Tensor, kernel: Sequence[int], strides: Sizes, dilations: Sizes) -> Tensor:
    """A padded image of (batch, *places, channels), as (batch, *places, channels, *kernel)."""
    steps = _spans(kernel, dilations), _or_ones(strides, kernel), _or_ones(dilations, kernel)
    for axis, (span, stride, gap) in enumerate(zip(*steps, strict=True), 1):
        x = x.unfold(axis, span, stride)[..., ::gap]
    return x


def _kernel_of(w: Tensor, kernel_shape: Sizes) -> Sequence[int]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ValueError(f"weights of shape {w.shape} do not have a kernel of {kernel_shape}")
    return w.shape[2:]


@op("Conv", check=check_auto_pad)
def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    kernel = _kernel_of(w, kernel_shape)
    padding = padding_of(x.shape[2:], kernel, auto_pad, pads, strides, dilations)
    return x.conv2d(w, b, group, strides or 1, dilations or 1, padding)


@op("ConvTranspose", check=check_auto_pad)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    image, kernel = x.shape[2:], _kernel_of(w, kernel_shape)
    steps, extras = _or_ones(strides, kernel), output_padding or [0] * len(kernel)
    if output_shape or auto_pad.startswith("SAME"):
        axes = zip(_spans(kernel, dilations), extras, steps, strict=True)
        totals = [span + extra - step for span, extra, step in axes]
        if output_shape:
            wanted = zip(totals, image, steps, output_shape[-len(kernel) :], strict=True)
            totals = [total + size * step - new for total, size, step, new in wanted]
        padding = _flat([_halves(total, auto_pad) for total in totals])
    else:
        padding = padding_of(image, kernel, auto_pad, pads)
    return x.conv_transpose2d(w, b, group, steps, dilations or 1, padding, extras)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    offset_group: int = 1,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """Gathers what each weight multiplies, which leaves a convolution with a kernel of 1."""
    (batch, channels, *image), kernel = x.shape, _kernel_of(w, kernel_shape)
    padding = padding_of(image, kernel, pads=pads)
    windows, count = _Windows.of(kernel, strides or 1, dilations or 1, padding), len(kernel)
    counts, stack = x._windows(windows).shape[2 : x.ndim], batch * offset_group
    if offset.shape != (batch, offset_group * math.prod(kernel) * count, *counts):
        raise ValueError(f"offsets of shape {offset.shape} do not suit an output of {counts}")
    offsets = offset._widened().reshape(stack, 1, *kernel, count, *counts)
    places = []
    for axis, (step, gap, before, _) in enumerate(windows.slides):
        moved = offsets[(slice(None),) * (2 + count) + (axis,)]
        tap, window = moved._positions(2 + axis), moved._positions(2 + count + axis)
        places.append(moved + (window * step + tap * gap - before))
    columns = sampled(x._widened().reshape(stack, channels // offset_group, *image), places)
    columns = columns if mask is None else columns * mask.reshape(places[0].shape)
    columns = columns.reshape(batch, channels * math.prod(kernel), *counts).contiguous()
    return x._narrowed(columns.conv2d(w.reshape(w.shape[0], -1, *[1] * count), b, group))


@op("Col2Im")
def col2im(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    padding = padding_of(image_shape, block_shape, pads=pads)
    return x.fold(image_shape, block_shape, dilations or 1, padding, strides or 1)
