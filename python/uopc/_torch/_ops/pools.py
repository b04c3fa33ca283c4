"""Pools, padding that repeats elements, and windows as columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from uopc import Tensor
from uopc._tensor.windows import _Windows
from uopc._torch._ops.common import gradients, widened, zeros
from uopc._torch._ops.indexing import scatter
from uopc._torch._table import Like, op


def _linear(name: str, function: Callable[..., Tensor]) -> None:
    """Enters an op that is linear in its input, and its backward op."""

    def backward(like: Like, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
        forward = Like(gradient.shape, like.dtype, like.device)
        return gradients(lambda x: function(forward, x, *rest), [widened(x)], gradient)[0]

    op(name)(function)
    op(f"{name}_backward")(backward)


def _average(count: int) -> Callable[..., Tensor]:
    def average(like: Like, x: Tensor, kernel: list[int], stride: list[int], *rest: Any) -> Tensor:
        padding, ceil_mode, counts_padding, divisor = rest
        if not x.is_floating_point() or divisor == 0:
            raise NotImplementedError("PyTorch divides integers in its own way")
        kernel = kernel * (count // len(kernel))
        if divisor is None:
            return x.avg_pool2d(kernel, stride or kernel, 1, padding, ceil_mode, counts_padding)
        windows = _Windows.of(kernel, stride or kernel, 1, padding)
        windows = windows.rounded_up(x.shape) if ceil_mode else windows
        return widened(x)._windows(windows).sum(range(-count, 0)).div(divisor)

    return average


def _adaptive_average(count: int) -> Callable[..., Tensor]:
    return lambda like, x, *_: x.adaptive_avg_pool2d(like.shape[-count:])


def _padding(mode: str) -> Callable[..., Tensor]:
    return lambda like, x, amounts: x.pad(amounts, mode)


for _count in (2, 3):
    _linear(f"avg_pool{_count}d", _average(_count))
    _linear(f"_adaptive_avg_pool{_count}d", _adaptive_average(_count))
for _count in (1, 2, 3):
    _linear(f"reflection_pad{_count}d", _padding("reflect"))
    _linear(f"replication_pad{_count}d", _padding("replicate"))


@op("max_pool3d_with_indices")
def max_pool3d(like: Any, x: Tensor, kernel: list[int], stride: list[int], *rest: Any) -> Any:
    padding, dilation, ceil_mode = rest
    kernel = kernel * (3 // len(kernel))
    return x.max_pool2d(kernel, stride or kernel, dilation, padding, ceil_mode, True)


@op("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(like: Any, x: Tensor, sizes: list[int]) -> Any:
    pairs = [*zip(x.shape[-len(sizes) :], sizes, strict=True)]
    if any(old % new for old, new in pairs):
        raise NotImplementedError("its windows differ in size")
    return x.max_pool2d([old // new for old, new in pairs], return_indices=True)


def _unpooled(count: int) -> Callable[..., Tensor]:
    def unpooled(like: Like, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
        sums, places = widened(zeros(like)).flatten(-count), rest[-1].flatten(-count)
        return sums.scatter(-1, places, widened(gradient).flatten(-count), "add").reshape(
            like.shape
        )

    return unpooled


op("adaptive_max_pool2d_backward max_pool2d_with_indices_backward")(_unpooled(2))
op("adaptive_max_pool3d_backward max_pool3d_with_indices_backward")(_unpooled(3))


@op("max_unpool2d max_unpool3d")
def unpool(like: Like, x: Tensor, places: Tensor, sizes: list[int], *_: Any) -> Tensor:
    if places.shape != x.shape:
        raise NotImplementedError("the indices do not suit the values")
    flat = [part.flatten(-len(sizes)) for part in (zeros(like), places, x)]
    return scatter(like, flat[0], -1, flat[1], flat[2])


@op("im2col")
def columns(like: Like, x: Tensor, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    windows = x._windows(_Windows.of(kernel, stride, dilation, padding))
    return windows.permute(*range(x.ndim - 2), -2, -1, -4, -3).reshape(like.shape)


@op("col2im")
def images(like: Like, x: Tensor, *geometry: Any) -> Tensor:
    return x.fold(*geometry)
