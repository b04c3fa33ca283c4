"""Random ops. They draw from the stream of Tensor.manual_seed, whatever `seed` a node has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uopc import Tensor, dtypes
from uopc.dtype import DType
from uopc.onnx._table import op
from uopc.onnx._values import as_tensor, dtype_of


def _chosen(dtype: int | None, like: Tensor) -> DType:
    return like.dtype if dtype is None else dtype_of(dtype)


@op("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    device: str,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
) -> Tensor:
    return Tensor.normal(shape, mean=mean, std=scale, device=device, dtype=dtype_of(dtype))


@op("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Tensor:
    return Tensor.normal(x.shape, mean=mean, std=scale, device=x.device, dtype=_chosen(dtype, x))


@op("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    device: str,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float = 0.0,
) -> Tensor:
    return Tensor.uniform(shape, low=low, high=high, device=device, dtype=dtype_of(dtype))


@op("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0, seed: float = 0.0
) -> Tensor:
    return Tensor.uniform(x.shape, low=low, high=high, device=x.device, dtype=_chosen(dtype, x))


@op("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int | None = None, seed: float = 0.0) -> Tensor:
    wide = chances._widened()
    return (wide.rand_like() < wide).cast(_chosen(dtype, chances))


@op("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0
) -> Tensor:
    drawn = logits._widened().softmax().multinomial(sample_size, replacement=True)
    return drawn.cast(dtype_of(dtype))


@op("Dropout")
def dropout(
    x: Tensor, ratio: Any = None, training_mode: Any = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if not isinstance(training_mode, Tensor) and not training_mode:
        return x, x.const_like(True, dtypes.bool)
    chance = 0.5 if ratio is None else as_tensor(ratio, x.device).reshape(())._widened()
    chance = as_tensor(training_mode, x.device).reshape(()).where(chance, 0.0)
    is_kept = x.rand_like(dtype=dtypes.float32) >= chance
    return x._narrowed(is_kept.where(x._widened() / (1 - chance), 0)), is_kept
