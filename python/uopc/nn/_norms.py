"""Layers that normalize. Statistics are taken in at least 32 bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

from uopc._core import DType, deviations
from uopc._tensor.base import gathered
from uopc.device import is_dtype_supported
from uopc.dtype import dtypes, least_upper_dtype
from uopc.tensor import Tensor


def _filled(shape: int | Sequence[int], value: float, dtype: DType | None = None) -> Tensor:
    # A constant would be compiled into its readers, which would change with the first update.
    return Tensor.full(shape, value, dtype=dtype).contiguous()


def _widened(x: Tensor) -> Tensor:
    return x.cast(least_upper_dtype(x.dtype, dtypes.float32))


def _narrowed(result: Tensor, like: Tensor) -> Tensor:
    return result.cast(like.dtype) if like.is_floating_point() else result


class _Affine:
    """A scale and a shift, which start as the identity."""

    def __init__(self, shape: int | Sequence[int], eps: float, affine: bool):
        self.eps = eps
        self.weight = _filled(shape, 1.0) if affine else None
        self.bias = _filled(shape, 0.0) if affine else None

    def _scaled(self, x: Tensor, trailing_axes: int = 0) -> Tensor:
        def aligned(parameter: Tensor | None) -> Tensor | None:
            if parameter is None or not trailing_axes:
                return parameter
            return parameter.reshape(-1, *[1] * trailing_axes)

        return x._scaled_and_shifted(aligned(self.weight), aligned(self.bias))

    def _check_channels(self, x: Tensor, channels: int, least_rank: int = 2) -> None:
        if x.ndim < least_rank or x.shape[1] != channels:
            raise ValueError(
                f"{type(self).__name__} needs at least {least_rank} axes, with {channels} channels "
                f"in the second, and not the shape {x.shape}"
            )


def _check_last_axes(layer: object, x: Tensor, shape: tuple[int, ...]) -> None:
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{type(layer).__name__} needs a shape ending in {shape}, not {x.shape}")


def _count_in_channel(x: Tensor) -> int:
    count = math.prod((x.shape[0], *x.shape[2:]))
    if isinstance(count, int) and count < 2:
        raise ValueError(f"the shape {x.shape} has too few values in a channel for a variance")
    return count


class BatchNorm(_Affine):
    """Normalizes each of the `sz` channels of (batch, channels, ...) over all the other axes.

    In training it uses the batch's statistics, and moves `running_mean` and `running_var` toward
    them by `momentum`; None keeps a plain average. Otherwise it uses those, if it tracks them.
    """

    def __init__(
        self,
        sz: int,
        eps: float = 1e-5,
        affine: bool = True,
        track_running_stats: bool = True,
        momentum: float | None = 0.1,
    ):
        super().__init__(sz, eps, affine)
        self.num_features, self.momentum = sz, momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean, self.running_var = _filled(sz, 0.0), _filled(sz, 1.0)
            counter = dtypes.int64 if is_dtype_supported(dtypes.int64) else dtypes.int32
            self.num_batches_tracked = _filled((), 0, counter)
            for statistic in self.running_mean, self.running_var, self.num_batches_tracked:
                statistic.requires_grad = False

    def calc_stats(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance by which to normalize each channel. A subclass may differ."""
        if self.track_running_stats and not Tensor.training:
            return self.running_mean, self.running_var.reshape(1, -1, *[1] * (x.ndim - 2))
        mean, variance = deviations(_widened(x), (0, *range(2, x.ndim)))[2:]
        return mean.flatten(), variance.flatten()

    _usual_stats = calc_stats

    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        # This update waits to be computed with the rest of the step, but earlier ones do not.
        self.running_mean.realize(self.running_var, self.num_batches_tracked)
        self.num_batches_tracked += 1
        share = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        unbiased = variance.flatten() * count / (count - 1)
        for running, new in (self.running_mean, mean.flatten()), (self.running_var, unbiased):
            running.assign(running * (1 - share) + new.detach() * share)

    def _by_the_batch(self, x: Tensor) -> Tensor:
        axes, count = (0, *range(2, x.ndim)), _count_in_channel(x)
        # Several kernels read it, and what they make of it is then cheap enough not to store.
        rest, drift, mean, variance = deviations(x.contiguous(), axes)
        if self.track_running_stats:
            self._track(mean, variance, count)
        scale = (variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight.reshape(scale.shape)
        shift = -drift * scale
        shift = shift if self.bias is None else shift + self.bias.reshape(shift.shape)
        return rest._scaled_and_shifted(scale, shift)

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.num_features)
        wide = _widened(x)
        # This way keeps the digits that rounding the mean would lose.
        if self.calc_stats == self._usual_stats and (
            Tensor.training or not self.track_running_stats
        ):
            return _narrowed(self._by_the_batch(wide), x)
        mean, variance = self.calc_stats(x)
        if Tensor.training and self.track_running_stats:
            self._track(mean, variance, _count_in_channel(x))
        invstd = (_widened(variance) + self.eps).rsqrt()
        return _narrowed(wide.batchnorm(self.weight, self.bias, mean, invstd), x)


BatchNorm2d = BatchNorm3d = BatchNorm


class GroupNorm(_Affine):
    """Normalizes each sample of (batch, channels, ...) over each group of adjacent channels."""

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True):
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not divide into {num_groups} groups")
        super().__init__(num_channels, eps, affine)
        self.num_groups, self.num_channels = num_groups, num_channels

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.num_channels)
        split = self.num_groups, self.num_channels // self.num_groups
        groups = _widened(x).reshape(x.shape[0], *split, *x.shape[2:])
        normal = groups.layernorm(tuple(range(2, groups.ndim)), self.eps).reshape(x.shape)
        return _narrowed(self._scaled(normal, x.ndim - 2), x)


class InstanceNorm(_Affine):
    """Normalizes each channel of each sample of (batch, channels, ...)."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = True):
        super().__init__(num_features, eps, affine)
        self.num_features = num_features

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.num_features, least_rank=3)
        normal = _widened(x).layernorm(tuple(range(2, x.ndim)), self.eps)
        return _narrowed(self._scaled(normal, x.ndim - 2), x)


class LayerNorm(_Affine):
    """Normalizes over the last axes, which must have the given shape."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
    ):
        self.normalized_shape = gathered(normalized_shape, ())
        super().__init__(self.normalized_shape, eps, elementwise_affine)
        self.axis = tuple(range(-1, -1 - len(self.normalized_shape), -1))

    def __call__(self, x: Tensor) -> Tensor:
        _check_last_axes(self, x, self.normalized_shape)
        # A pickle may lack `axis`.
        axes = getattr(self, "axis", None) or range(-len(self.normalized_shape), 0)
        return _narrowed(self._scaled(_widened(x).layernorm(axes, self.eps)), x)


class LayerNorm2d(LayerNorm):
    """LayerNorm over the channels of (batch, channels, height, width)."""

    def __call__(self, x: Tensor) -> Tensor:
        self._check_channels(x, self.normalized_shape[-1], least_rank=4)
        return super().__call__(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class RMSNorm:
    """Divides by the root mean square of the last axis, of length `dim`, and scales by `weight`."""

    def __init__(self, dim: int, eps: float = 1e-6, elementwise_affine: bool = True):
        self.dim, self.eps = dim, eps
        self.weight = _filled(dim, 1.0) if elementwise_affine else None

    def _norm(self, x: Tensor) -> Tensor:
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt()

    def __call__(self, x: Tensor) -> Tensor:
        _check_last_axes(self, x, (self.dim,))
        normal = self._norm(_widened(x))
        return _narrowed(normal if self.weight is None else normal * self.weight, x)
