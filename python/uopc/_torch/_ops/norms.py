"""Normalisations, and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor
from uopc._core import deviations, moments
from uopc._torch._ops.common import widened, zeros
from uopc._torch._table import Like, op
from uopc.dtype import dtypes


def _check(x: Tensor, *parameters: Tensor | None) -> None:
    kinds = {p.dtype for p in parameters if p is not None}
    if not x.is_floating_point() or len(kinds) > 1 or kinds - {x.dtype, widened(x).dtype}:
        raise NotImplementedError("PyTorch refuses these dtypes")
    if 0 in x.shape:
        raise NotImplementedError("PyTorch has its own statistics of nothing")


def _shaped(parameter: Tensor | None, shape: Sequence[Any]) -> Any:
    return None if parameter is None else widened(parameter).reshape(shape)


def _by_channel(x: Tensor) -> tuple[list[Any], tuple[int, ...]]:
    """The shape of a channel's statistic, and the axes that it is taken over."""
    return [1, x.shape[1], *[1] * (x.ndim - 2)], (0, *range(2, x.ndim))


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the inverse deviation."""
    mean, variance = moments(x, axes)
    return x.layernorm(axes, eps), mean, (variance + eps).rsqrt()


def _through_standard(
    gradient: Tensor, standard: Tensor, inverse: Tensor, axes: Sequence[int]
) -> Tensor:
    along = (gradient * standard).mean(axes, keepdim=True)
    return (gradient - gradient.mean(axes, keepdim=True) - standard * along) * inverse


@op("native_layer_norm")
def layer_norm(like: Any, x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    _check(x, weight, bias)
    standard, *statistics = _standardized(widened(x), range(x.ndim - len(shape), x.ndim), eps)
    return standard._scaled_and_shifted(_shaped(weight, shape), _shaped(bias, shape)), *statistics


@op("native_layer_norm_backward")
def layer_norm_backward(
    like: Any, gradient: Tensor, x: Tensor, shape: Any, mean: Tensor, inverse: Tensor, *rest: Any
) -> Any:
    weight, first = _shaped(rest[0], shape), x.ndim - len(shape)
    gradient, mean, inverse = widened(gradient), widened(mean), widened(inverse)
    standard = (widened(x) - mean) * inverse
    scaled = gradient if weight is None else gradient * weight
    of_x = _through_standard(scaled, standard, inverse, range(first, x.ndim))
    return of_x, (gradient * standard).sum(range(first)), gradient.sum(range(first))


@op("native_group_norm")
def group_norm(like: Any, x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Any:
    _check(x, weight, bias)
    batch, channels, area, groups, eps = sizes
    grouped, shape = widened(x).reshape(batch, groups, channels // groups, area), _by_channel(x)[0]
    standard, mean, inverse = _standardized(grouped, (2, 3), eps)
    y = standard.reshape(x.shape)._scaled_and_shifted(_shaped(weight, shape), _shaped(bias, shape))
    return y, mean.reshape(batch, groups), inverse.reshape(batch, groups)


@op("native_group_norm_backward")
def group_norm_backward(
    like: Any, gradient: Tensor, x: Tensor, mean: Any, inverse: Any, weight: Any, *sizes: Any
) -> Any:
    batch, channels, area, groups, _ = sizes
    shape = batch, groups, channels // groups, area
    gradient, inverse = _shaped(gradient, shape), _shaped(inverse, (batch, groups, 1, 1))
    standard = (_shaped(x, shape) - _shaped(mean, inverse.shape)) * inverse
    scaled = gradient if weight is None else gradient * _shaped(weight, (groups, -1, 1))
    of_x = _through_standard(scaled, standard, inverse, (2, 3)).reshape(x.shape)
    return of_x, (gradient * standard).sum((0, 3)).flatten(), gradient.sum((0, 3)).flatten()


@op("_native_batch_norm_legit_no_training")
def fixed_batch_norm(like: Any, x: Tensor, *rest: Any) -> Any:
    *parameters, _, eps = rest
    _check(x, *parameters)
    weight, bias, mean, variance = (_shaped(p, _by_channel(x)[0]) for p in parameters)
    scale = (variance + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    return (widened(x) - mean)._scaled_and_shifted(scale, bias), zeros(like[1]), zeros(like[2])


def _by_the_batch(x: Tensor, weight: Any, bias: Any, eps: float) -> list[Tensor]:
    """The result, the mean, the inverse deviation and the variance."""
    shape, axes = _by_channel(x)
    rest, _, mean, variance = deviations(widened(x), axes)
    inverse = (variance + eps).rsqrt()
    scale = inverse if weight is None else inverse * _shaped(weight, shape)
    y = rest._scaled_and_shifted(scale, _shaped(bias, shape))
    return [y, mean.flatten(), inverse.flatten(), variance.flatten()]


@op("_native_batch_norm_legit.no_stats")
def untracked_batch_norm(like: Any, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    is_training, _, eps = rest
    _check(x, weight, bias)
    if not is_training:
        raise NotImplementedError("it has no statistics")
    return _by_the_batch(x, weight, bias, eps)[:3]


@op("_native_batch_norm_legit_functional")
def batch_norm(like: Any, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    *running, is_training, share, eps = rest
    if not is_training:
        return *fixed_batch_norm(like, x, weight, bias, *running, share, eps), *running
    _check(x, weight, bias, *running)
    y, mean, inverse, variance = _by_the_batch(x, weight, bias, eps)
    count = math.prod((x.shape[0], *x.shape[2:]))
    pairs = zip(running, (mean, variance * count / (count - 1)), strict=True)
    return y, mean, inverse, *(widened(old) * (1 - share) + new * share for old, new in pairs)


@op("native_batch_norm_backward")
def batch_norm_backward(like: Any, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    weight, running_mean, running_variance, mean, inverse, is_training, eps, _ = rest
    if not is_training:
        mean, inverse = running_mean, (widened(running_variance) + eps).rsqrt()
    (shape, axes), gradient = _by_channel(x), widened(gradient)
    centred, inverse = widened(x) - _shaped(mean, shape), _shaped(inverse, shape)
    of_bias = gradient.sum(axes, keepdim=True)
    of_weight = (gradient * centred).sum(axes, keepdim=True) * inverse
    if is_training:
        count = math.prod(x.shape[axis] for axis in axes)
        gradient = gradient - of_bias / count - centred * (of_weight * inverse / count)
    scale = inverse if weight is None else inverse * _shaped(weight, shape)
    return gradient * scale, of_weight.flatten(), of_bias.flatten()


def _scores(x: Tensor, half_to_float: bool = False) -> Tensor:
    if not x.is_floating_point() or (half_to_float and x.dtype is not dtypes.float16):
        raise NotImplementedError("PyTorch refuses this dtype")
    return widened(x)


@op("_softmax")
def softmax(like: Like, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return _scores(x, half_to_float).softmax(axis)


@op("_log_softmax")
def log_softmax(like: Like, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return _scores(x, half_to_float).log_softmax(axis)


@op("_safe_softmax")
def safe_softmax(like: Like, x: Tensor, axis: int) -> Tensor:
    """A row that is wholly masked gives zeros."""
    x = _scores(x._cast(like.dtype))
    peak = x._peak(x._axes(axis))
    weights = (x - peak.ne(-math.inf).where(peak, 0)).exp()
    return weights * weights.sum(axis, keepdim=True)._raised_to(1, False).reciprocal()


@op("_softmax_backward_data")
def softmax_backward(like: Like, gradient: Tensor, y: Tensor, axis: int) -> Tensor:
    gradient, y = widened(gradient), widened(y)
    return y * (gradient - (gradient * y).sum(axis, keepdim=True))


@op("_log_softmax_backward_data")
def log_softmax_backward(like: Like, gradient: Tensor, y: Tensor, axis: int) -> Tensor:
    gradient = widened(gradient)
    return gradient - widened(y).exp() * gradient.sum(axis, keepdim=True)
