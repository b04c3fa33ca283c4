"""Convolutions, and the pool that goes with them."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import gradients, widened
from uopc._torch._table import op


@op("convolution")
def convolution(
    like: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    if any(other is not None and other.dtype is not x.dtype for other in (weight, bias)):
        raise NotImplementedError("PyTorch refuses mixed dtypes")
    if min(padding) < 0 or 0 in x.shape[1:] + weight.shape:
        raise NotImplementedError("PyTorch has its own rules for these sizes")
    if not is_transposed:
        return x.conv2d(weight, bias, groups, stride, dilation, padding)
    if max(output_padding) >= max(min(stride), min(dilation)):
        raise NotImplementedError("PyTorch may refuse this output padding")
    return x.conv_transpose2d(weight, bias, groups, stride, dilation, padding, output_padding)


@op("convolution_backward")
def convolution_backward(
    like: Any, gradient: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *geometry: Any
) -> list[Tensor]:
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return convolution(None, x, weight, None, *geometry[:-1])

    of_bias = widened(gradient).sum((0, *range(2, gradient.ndim)))
    return [*gradients(forward, [x, weight], gradient), of_bias]


def _pooled(x: Tensor, kernel: list[int], stride: list[int], padding: Any, *rest: Any) -> Any:
    dilation, ceil_mode, *wants_places = rest
    kernel = kernel * (2 // len(kernel))
    return x.max_pool2d(kernel, stride or kernel, dilation, padding, ceil_mode, *wants_places)


@op("max_pool2d_with_indices")
def max_pool(like: Any, x: Tensor, *geometry: Any) -> Any:
    values, places = _pooled(x, *geometry, True)
    return values, places
