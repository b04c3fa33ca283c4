"""What the layers of networks compute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from uopc._core import TensorBase, TensorError, standardized
from uopc._tensor.attention import Attention
from uopc._tensor.base import Axes, T, in_standard_mode
from uopc.dtype import DTypeLike, dtypes
from uopc.helpers import TRAINING


class Layers(TensorBase):
    def linear(self: T, weight: T, bias: T | None = None, dtype: DTypeLike | None = None) -> T:
        """`self @ weight + bias`. A weight that is a vector multiplies element by element."""
        x = self
        if dtype is not None:
            x, weight, bias = (
                x.cast(dtype),
                weight.cast(dtype),
                None if bias is None else bias.cast(dtype),
            )
        x = x * weight if weight.ndim == 1 else x.dot(weight)
        return x if bias is None else x + bias

    def sequential(self: T, ll: Sequence[Callable[[Any], Any]]) -> Any:
        """Applies the functions one after another."""
        return functools.reduce(lambda x, layer: layer(x), ll, self)

    def layernorm(self: T, axis: Axes = -1, eps: float = 1e-05) -> T:
        """Shifts and scales to a mean of 0 and a variance of 1 along the axes."""
        return self._narrowed(standardized(self._widened(), self._axes(axis), eps))

    def _scaled_and_shifted(self: T, scale: T | None, shift: T | None) -> T:
        if scale is not None and shift is not None and self.dtype is scale.dtype is shift.dtype:
            return self._multiply_add(scale, shift)
        x = self if scale is None else self * scale
        return x if shift is None else x + shift

    def batchnorm(
        self: T, weight: T | None, bias: T | None, mean: T, invstd: T, axis: Axes = 1
    ) -> T:
        """`(self - mean) * invstd * weight + bias`, with the others laid along `axis`."""
        axes = self._axes(axis)
        shape = [size if i in axes else 1 for i, size in enumerate(self.shape)]
        scale = invstd if invstd.ndim == self.ndim else invstd.reshape(shape)
        if weight is not None:
            scale = scale * weight.reshape(shape)
        shift = None if bias is None else bias.reshape(shape)
        return (self - mean.reshape(shape))._scaled_and_shifted(scale, shift)

    @in_standard_mode
    def dropout(self: T, p: float = 0.5) -> T:
        """In training, zeroes each value with the chance `p` and scales the rest to make up."""
        _check_chance(p)
        if not TRAINING or p == 0:
            return self._alias()
        is_kept = (self.rand_like(dtype=dtypes.float32, contiguous=False) >= p).contiguous()
        return is_kept.where(self / (1 - p or 1), 0)

    @in_standard_mode
    def scaled_dot_product_attention(
        self: T,
        key: T,
        value: T,
        attn_mask: T | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        enable_gqa: bool = False,
        *,
        scale: float | None = None,
    ) -> T:
        """`softmax(self @ key.T * scale + attn_mask) @ value` over the last two axes.

        `scale` is by default 1 / sqrt(width).

        A mask of bools is true where a query may attend; a query that may attend nowhere gives
        zeros. `is_causal` lets query i see the keys up to i: later values have no effect, but for
        a GPU's multiplying them by 0 if gradients are needed or heads are wider than 256. With
        `enable_gqa`, each head of the keys and values, along axis -3, serves a group of the
        queries' heads. The weights of 16-bit inputs are rounded to their type, as in PyTorch.
        """
        if is_causal and attn_mask is not None:
            raise TensorError("give either attn_mask or is_causal, not both")
        if attn_mask is not None and dtypes.is_int(attn_mask.dtype):
            raise TypeError(
                f"attn_mask must hold bools, or floats to add to the scores, not {attn_mask.dtype}"
            )
        if enable_gqa:
            key, value = self._for_each_head(key), self._for_each_head(value)
        _check_chance(dropout_p)
        dropped = dropout_p if TRAINING else 0
        attention = Attention(self, key, value, attn_mask, is_causal, dropped, scale)
        return self._narrowed(attention.result())

    def _for_each_head(self: T, shared: T) -> T:
        if min(self.ndim, shared.ndim) < 3 or self.shape[-3] % shared.shape[-3]:
            raise TensorError(f"the heads of {self.shape} cannot share those of {shared.shape}")
        return shared.repeat_interleave(self.shape[-3] // shared.shape[-3], -3)


def _check_chance(p: float) -> None:
    if not 0 <= p <= 1:
        raise TensorError(f"the chance of dropping must be from 0 to 1, not {p}")
