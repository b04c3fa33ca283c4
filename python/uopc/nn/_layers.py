"""Layers that multiply by their weights, or look them up."""

from __future__ import annotations

import math
from collections.abc import Sequence

from uopc._tensor.base import in_standard_mode
from uopc.dtype import dtypes
from uopc.tensor import Tensor

_Sizes = int | Sequence[int]


@in_standard_mode
def _initial(shape: Sequence[int], fan_in: int) -> Tensor:
    bound = fan_in**-0.5 if fan_in > 0 else 0.0
    # Otherwise each use would scale the random numbers again.
    return Tensor.uniform(*shape, low=-bound, high=bound).contiguous()


def _per_axis(value: _Sizes, count: int) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value,) * count


def _one_axis(kernel_size: _Sizes) -> tuple[int, ...]:
    if len(sizes := _per_axis(kernel_size, 1)) != 1:
        raise ValueError(f"a 1-d convolution needs one kernel size, not {kernel_size}")
    return sizes


class Linear:
    """`x @ weight.T + bias`, with `weight` of shape (out_features, in_features)."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True):
        self.weight = _initial((out_features, in_features), in_features)
        self.bias = _initial((out_features,), in_features) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.transpose(), self.bias)


class Conv2d:
    """A convolution of (batch, channels, height, width), or of as many axes as `kernel_size` has.

    `weight` has the shape `(out_channels, in_channels // groups, *kernel_size)`. `padding` is as in
    Tensor.conv2d(), or "valid" for none, or "same" to keep the size.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} and {out_channels} channels do not both divide into {groups} groups"
            )
        self.kernel_size = _per_axis(kernel_size, 2)
        self.stride, self.dilation, self.groups = stride, dilation, groups
        self.padding = self._padding_named(padding) if isinstance(padding, str) else padding
        shape = (*self._channel_axes(in_channels, out_channels), *self.kernel_size)
        self.weight = _initial(shape, math.prod(shape[1:]))
        self.bias = _initial((out_channels,), math.prod(shape[1:])) if bias else None

    def _channel_axes(self, in_channels: int, out_channels: int) -> tuple[int, int]:
        return out_channels, in_channels // self.groups

    def _padding_named(self, name: str) -> _Sizes:
        if name.lower() == "valid":
            return 0
        if name.lower() != "same":
            raise ValueError(f"padding must be 'same', 'valid' or numbers, not {name!r}")
        if set(_per_axis(self.stride, 1)) != {1}:
            raise ValueError(f"padding='same' needs a stride of 1, not {self.stride}")
        dilations = _per_axis(self.dilation, len(self.kernel_size))
        totals = [step * (size - 1) for step, size in zip(dilations, self.kernel_size, strict=True)]
        return tuple(side for total in totals[::-1] for side in (total // 2, total - total // 2))

    def __call__(self, x: Tensor) -> Tensor:
        return x.conv2d(
            self.weight, self.bias, self.groups, self.stride, self.dilation, self.padding
        )


class Conv1d(Conv2d):
    """Conv2d for (batch, channels, length)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes | str = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        sizes = _one_axis(kernel_size)
        super().__init__(in_channels, out_channels, sizes, stride, padding, dilation, groups, bias)


class ConvTranspose2d(Conv2d):
    """The transpose of Conv2d. `weight`: `(in_channels, out_channels // groups, *kernel_size)`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        )
        self.output_padding = output_padding

    def _channel_axes(self, in_channels: int, out_channels: int) -> tuple[int, int]:
        return in_channels, out_channels // self.groups

    def __call__(self, x: Tensor) -> Tensor:
        layout = self.groups, self.stride, self.dilation, self.padding, self.output_padding
        return x.conv_transpose2d(self.weight, self.bias, *layout)


class ConvTranspose1d(ConvTranspose2d):
    """ConvTranspose2d for (batch, channels, length)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes,
        stride: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ):
        layout = _one_axis(kernel_size), stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *layout, bias)


class Embedding:
    """The rows of `weight`, of shape (vocab_size, embed_size), that integers name."""

    def __init__(self, vocab_size: int, embed_size: int):
        self.weight = Tensor.glorot_uniform(vocab_size, embed_size).contiguous()

    def __call__(self, idx: Tensor) -> Tensor:
        if not dtypes.is_int(idx.dtype):
            raise TypeError(f"an Embedding takes integers, not {idx.dtype}")
        return self.weight._rows(idx)


class LSTMCell:
    """One step of a long short-term memory: from an input and (h, c), zeros at first, to (h, c).

    The weights and biases stack the input, forget, cell and output gates, in that order.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True):
        self.weight_ih = _initial((4 * hidden_size, input_size), hidden_size)
        self.weight_hh = _initial((4 * hidden_size, hidden_size), hidden_size)
        self.bias_ih = _initial((4 * hidden_size,), hidden_size) if bias else None
        self.bias_hh = _initial((4 * hidden_size,), hidden_size) if bias else None

    def __call__(self, x: Tensor, hc: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        shape = (*x.shape[:-1], self.weight_hh.shape[1])
        h, c = (Tensor.zeros(shape, dtype=x.dtype, device=x.device),) * 2 if hc is None else hc
        if not h.shape == c.shape == shape:
            raise ValueError(f"h and c must have the shape {shape}, not {h.shape} and {c.shape}")
        gates = x.linear(self.weight_ih.T, self.bias_ih) + h.linear(self.weight_hh.T, self.bias_hh)
        admit, forget, candidate, emit = gates.chunk(4, dim=-1)
        c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        return emit.sigmoid() * c.tanh(), c
