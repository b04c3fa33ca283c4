"""Linear layers whose weights stay in the bits that they were stored in.

They are tuples, so that they can be arguments of a TinyJit.
"""

from __future__ import annotations

from typing import NamedTuple

from uopc import Tensor, dtypes
from uopc.llm.formats import Weight, fields, product

ROWS = 16  # whose codes lie side by side, four of each, so that every lane of a vector has a row


class Linear(NamedTuple):
    """`x @ weight.T + bias`, in float32."""

    weight: Tensor
    bias: Tensor | None

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.float().T, self.bias)


def interleaved(rows: Tensor, run: int = 1) -> Tensor:
    """(rows, ...) as (rows / ROWS, runs, ROWS, run)."""
    rows = rows.flatten(1).pad(((0, -len(rows) % ROWS), None))
    return rows.reshape(len(rows) // ROWS, ROWS, -1, run).transpose(1, 2).contiguous()


def packed(codes: Tensor, bits: int) -> Tensor:
    """The low bits of each group's codes, as one run for fields()."""
    whole, *parts = (codes & (1 << bits) - 1).chunk(8 // bits, -1)
    for number, part in enumerate(parts, 1):
        whole = whole | part << number * bits
    return whole


def quantized(groups: Tensor) -> tuple[Tensor, Tensor]:
    """int8 codes, and a scale for each run of them along the last axis."""
    scale = groups.abs().max(-1, keepdim=True) / 127
    return (groups / scale).round().cast(dtypes.int8).contiguous(), scale.squeeze(-1)


class QuantizedLinear(NamedTuple):
    """The same for weights in blocks, which multiply int8 codes of `x`."""

    outputs: int
    grouping: tuple[int, ...]  # blocks, groups and codes
    zero: int
    planes: dict[int, Tensor]  # by how many bits of each code they have, lowest first
    scale: tuple[Tensor, ...]
    offset: tuple[Tensor, ...]
    bias: Tensor | None

    @classmethod
    def of(cls, weight: Weight, bias: Tensor | None = None) -> QuantizedLinear:
        blocks, planes = weight.blocks(), {}
        for bits in 8, 4, 2, 1:
            if blocks.bits & bits:
                planes[bits] = interleaved(packed(blocks.codes >> sum(planes), bits), 4)
        scale, offset = (tuple(map(interleaved, each)) for each in (blocks.scale, blocks.offset))
        Tensor.realize(*planes.values(), *scale, *offset)
        return cls(
            len(blocks.codes), blocks.codes.shape[1:], blocks.zero, planes, scale, offset, bias
        )

    def _by_rows(self, stored: Tensor, *shape: int) -> Tensor:
        return stored.transpose(1, 2).reshape(len(stored) * ROWS, self.grouping[0], *shape, -1)

    def _codes(self) -> Tensor:
        parts, low = [], 0
        for bits, stored in self.planes.items():
            run = self._by_rows(stored, self.grouping[1])
            parts.append(fields(run, bits, run.shape[-1]) << low)
            low += bits
        return parts[0] if len(parts) == 1 else parts[0] | parts[1]

    def __call__(self, x: Tensor) -> Tensor:
        codes, step = quantized(x.reshape(x.shape[0], 1, *self.grouping))
        total = codes.sum(-1, dtype=dtypes.int32)
        dots = (self._codes().int() * codes.int()).sum(-1, dtype=dtypes.int32)
        if self.zero:
            dots = dots + (total * -self.zero).contiguous()
        scale = product(tuple(map(self._by_rows, self.scale)))
        y = (dots.float() * (scale * step.contiguous())).sum((-2, -1))
        if self.offset:
            offset = product(tuple(map(self._by_rows, self.offset)))
            y = y + (offset * (total * step).contiguous()).sum((-2, -1))
        y = y[:, : self.outputs]
        return y if self.bias is None else y + self.bias


Layer = Linear | QuantizedLinear


def layer_of(weight: Weight, bias: Weight | None = None) -> Layer:
    added = None if bias is None else bias.copied()
    return QuantizedLinear.of(weight, added) if weight.format else Linear(weight.data, added)
