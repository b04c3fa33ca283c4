"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor, dtypes
from uopc._tensor.windows import _Windows
from uopc.onnx._ops.convolutions import Sizes, check_auto_pad, padding_of
from uopc.onnx._table import op
from uopc.onnx._values import Ints


def _spatial(x: Tensor) -> range:
    return range(2, x.ndim)


@op("MaxPool", check=check_auto_pad)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    storage_order: int = 0,
    strides: Sizes = None,
    outputs: int = 1,
) -> Any:
    image = x.shape[2:]
    padding = padding_of(image, kernel_shape, auto_pad, pads, strides, dilations)
    window = kernel_shape, strides or 1, dilations or 1, padding, bool(ceil_mode)
    if outputs == 1:
        return x.max_pool2d(*window)
    values, places = x.max_pool2d(*window, return_indices=True)
    places = places.cast(dtypes.int64)
    if storage_order:
        columns = enumerate(places._unravelled(image))
        places = sum(column * math.prod(image[:axis]) for axis, column in columns)
    planes = Tensor.arange(x.shape[0] * x.shape[1], dtype=dtypes.int64, device=x.device)
    return values, places + planes.reshape(*x.shape[:2], *[1] * len(image)) * math.prod(image)


@op("AveragePool", check=check_auto_pad)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    padding = padding_of(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    counts_all = bool(count_include_pad) or padding == [0] * len(padding)
    window = kernel_shape, strides or 1, dilations or 1, padding, bool(ceil_mode)
    return x.avg_pool2d(*window, counts_all)


@op("LpPool", check=check_auto_pad)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = None,
    p: int = 2,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    padding = padding_of(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    windows = _Windows.of(kernel_shape, strides or 1, dilations or 1, padding)
    windows = windows.rounded_up(x.shape) if ceil_mode else windows
    return x._windows(windows).norm(p, range(-len(kernel_shape), 0))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial(x), keepdim=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial(x), keepdim=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return x.norm(p, _spatial(x), keepdim=True)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """The indices count through the whole output, not through each plane."""
    if output_shape is None:
        padding = padding_of(x.shape[2:], kernel_shape, pads=pads)
        windows = _Windows.of(kernel_shape, strides or 1, 1, padding)
        output_shape = [*x.shape[:2], *windows.covered(x.shape)]
    flat = x.flatten().max_unpool2d(indices.flatten(), (1,), output_size=[math.prod(output_shape)])
    return flat.reshape(output_shape)
