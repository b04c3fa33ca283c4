"""Normalisations. Their statistics are in float32 at the least."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uopc import Tensor, dtypes
from uopc.onnx._table import one_of, op
from uopc.onnx._values import dtype_of

_check_stash = one_of(stash_type=(1, 10, 11, 16))


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    return x._cast(dtypes.float64) if stash_type == 11 else x._widened()


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values._cast(x.dtype).reshape(x.shape[1], *[1] * (x.ndim - 2))


def _check_batch_norm(given: dict[str, Any]) -> str | None:
    if given["outputs"] > 1 and not given.get("training_mode"):
        return "several outputs but no training_mode"
    return one_of(spatial=(1,))(given)


@op("BatchNormalization", check=_check_batch_norm)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    wide, running = (x.unsqueeze(1) if x.ndim == 1 else x)._widened(), []
    if training_mode:
        found = wide.var_mean([0, *range(2, x.ndim)], correction=0)[::-1]
        for old, new in zip((mean, variance), found, strict=True):
            running.append((old * momentum + new * (1 - momentum))._cast(old.dtype))
        mean, variance = found
    scale, bias, mean, variance = (v._cast(wide.dtype) for v in (scale, bias, mean, variance))
    y = wide.batchnorm(scale, bias, mean, (variance + epsilon).rsqrt())
    return y._cast(x.dtype).reshape(x.shape), *running


@op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = x._widened().layernorm(range(2, x.ndim), epsilon)
    return y._scaled_and_shifted(_by_channel(scale, y), _by_channel(bias, y))._cast(x.dtype)


@op("LayerNormalization", check=_check_stash)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> Any:
    wide, axes = _stashed(x, stash_type), range(x._axis(axis), x.ndim)
    y = wide.layernorm(axes, epsilon)._scaled_and_shifted(scale, bias)._cast(x.dtype)
    if outputs == 1:
        return y
    variance, mean = wide.var_mean(axes, keepdim=True, correction=0)
    dtype = dtype_of(stash_type)
    return y, mean._cast(dtype), (variance + epsilon).rsqrt()._cast(dtype)


@op("GroupNormalization", check=_check_stash)
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int = 21,
) -> Tensor:
    groups = _stashed(x, stash_type).unflatten(1, (num_groups, -1))
    y = groups.layernorm(range(2, groups.ndim), epsilon)
    y = y if opset < 21 else y.reshape(x.shape)  # the first form scales by group
    y = y._scaled_and_shifted(_by_channel(scale, y), _by_channel(bias, y))
    return y.reshape(x.shape)._cast(x.dtype)


@op("RMSNormalization", "SimplifiedLayerNormalization", check=_check_stash)
def rms_norm(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int = 1,
) -> Any:
    wide, axes = _stashed(x, stash_type), range(x._axis(axis), x.ndim)
    inverse = (wide.square().mean(axes, keepdim=True) + epsilon).rsqrt()
    y = (wide * inverse * scale)._cast(scale.dtype)
    return y if outputs == 1 else (y, inverse._cast(dtype_of(stash_type)))


@op("LpNormalization", check=one_of(p=(1, 2)))
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = x._widened()
    norm = wide.norm(p, axis, keepdim=True)
    return x._narrowed(wide / norm.eq(0).where(float("inf"), norm))


@op("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide, margins = x._widened(), [None, ((size - 1) // 2, size // 2), *[None] * (x.ndim - 2)]
    sums = wide.square().pad(margins).unfold(1, size, 1).sum(-1)
    return x._narrowed(wide * (sums * (alpha / size) + bias) ** -beta)


@op("MeanVarianceNormalization")
def mean_variance_norm(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    wide = x._widened()
    deviation, mean = wide.std_mean(axes or None, keepdim=True, correction=0)
    return x._narrowed((wide - mean) / (deviation + epsilon))
