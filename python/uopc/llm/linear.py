"""Linear layers whose weights stay in the bits that they were stored in.

They are tuples, so that they can be arguments of a TinyJit.
"""

from __future__ import annotations

from typing import NamedTuple

from uopc import Tensor, TinyJit, dtypes
from uopc.llm.formats import Blocks, Weight, fields, product

__all__ = ["FEW_TOKENS", "Layer", "Linear", "QuantizedLinear", "layer_of", "quantized"]

_ROWS = 16  # whose codes lie side by side, four of each, so that every lane of a vector has a row
FEW_TOKENS = 16  # that wait for the weights anyway, and so get 16 bits for the price of 8


class Linear(NamedTuple):
    """`x @ weight.T + bias`, in float32."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.float().T, self.bias)


def _interleaved(rows: Tensor, run: int = 1) -> Tensor:
    """(rows, blocks, ...) as (rows / _ROWS, blocks, runs, _ROWS, run)."""
    rows = rows.flatten(2).pad(((0, -len(rows) % _ROWS), None, None))
    rows = rows.reshape(len(rows) // _ROWS, _ROWS, rows.shape[1], -1, run)
    return rows.permute(0, 2, 3, 1, 4).contiguous()


def _by_rows(stored: Tensor) -> Tensor:
    """A view that undoes _interleaved()."""
    return stored.permute(0, 3, 1, 2, 4).reshape(len(stored) * _ROWS, stored.shape[1], -1)


def _packed(plane: Tensor, bits: int, group: int) -> Tensor:
    """Each group of the plane as one run for fields()."""
    whole, *parts = plane.unflatten(-1, (-1, group)).chunk(8 // bits, -1)
    for number, part in enumerate(parts, 1):
        whole = whole | part << number * bits
    return whole


@TinyJit
def _rearranged(weight: Weight) -> Blocks:
    """The same bits, with each of their tensors interleaved."""
    planes, group, zero, scale, offset = weight.blocks()
    planes = {n: _interleaved(_packed(plane, n, group), 4) for n, plane in planes.items()}
    return Blocks(planes, group, zero, (*map(_interleaved, scale),), (*map(_interleaved, offset),))


def quantized(x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Integers from -most to most, and the step between them in each run along the last axis."""
    step = (x.abs().max(-1) / most).contiguous()
    return (x / step.unsqueeze(-1)).round().cast(dtypes.int16).contiguous(), step


class QuantizedLinear(NamedTuple):
    """The same for weights in blocks, which multiply integer codes of `x`."""

    stored: Blocks  # from _rearranged()
    outputs: int
    bias: Tensor | None

    def blocks(self) -> Blocks:
        planes, group, zero, scale, offset = self.stored
        planes = {n: fields(_by_rows(plane), n, group * n // 8) for n, plane in planes.items()}
        return Blocks(planes, group, zero, (*map(_by_rows, scale),), (*map(_by_rows, offset),))

    def rows(self, indices: Tensor) -> Tensor:
        return self.blocks().values()[indices]

    def __call__(self, x: Tensor) -> Tensor:
        blocks = self.blocks()
        weights = blocks.codes()
        is_fine = x.shape[0] <= FEW_TOKENS
        codes, step = quantized(x.reshape(x.shape[0], 1, *weights.shape[1:]), 127 << 8 * is_fine)

        def dot(digits: Tensor) -> Tensor:
            digits = digits.cast(dtypes.int8).contiguous()
            return (weights.int() * digits.int()).sum(-1, dtype=dtypes.int32)

        # A code's low byte counts as signed, so its high byte is rounded.
        dots = dot(codes) + (dot(codes + 128 >> 8) << 8) if is_fine else dot(codes)
        total = codes.sum(-1, dtype=dtypes.int32)
        if blocks.zero:
            dots = dots + (total * -blocks.zero).contiguous()
        y = (dots.float() * (product(blocks.scale) * step)).sum((-2, -1))
        if blocks.offset:
            y = y + (product(blocks.offset) * (total * step).contiguous()).sum((-2, -1))
        if y.shape[1] > self.outputs:  # cut afterwards, so that the product keeps whole vectors
            y = y.contiguous()[:, : self.outputs]
        return y if self.bias is None else y + self.bias


Layer = Linear | QuantizedLinear


def layer_of(weight: Weight, bias: Weight | None = None) -> Layer:
    """A plain weight is read where it is. A quantised one is copied, at its own size."""
    added = None if bias is None else bias.copied()
    if weight.format:
        return QuantizedLinear(_rearranged(weight), weight.shape[0], added)
    return Linear(weight.data, added)
