"""Linear layers whose weights stay in the bits that they were stored in."""

from __future__ import annotations

from uopc.dtype import dtypes
from uopc.llm.formats import Weight, fields, product
from uopc.tensor import Tensor

ROWS = 16  # whose codes lie side by side, four of each, so that every lane of a vector has a row


def interleaved(rows: Tensor) -> Tensor:
    """Stores (rows, ...) as (rows / ROWS, elements, ROWS)."""
    rows = rows.flatten(1).contiguous().realize().pad(((0, -len(rows) % ROWS), None))
    return rows.unflatten(0, (-1, ROWS)).transpose(1, 2).contiguous().realize()


def plane(codes: Tensor, bits: int) -> Tensor:
    """Packs the low bits of each group's codes into one run for fields(), and interleaves that."""
    parts = (codes & (1 << bits) - 1).chunk(8 // bits, -1)
    packed = parts[0]
    for number, part in enumerate(parts[1:], 1):
        packed = packed | part << number * bits
    words = packed.flatten(1).contiguous().realize().bitcast(dtypes.int32)
    return interleaved(words).unsqueeze(-1).bitcast(dtypes.uint8).realize()


def quantized(groups: Tensor) -> tuple[Tensor, Tensor]:
    """int8 codes, and a scale for each run of them along the last axis."""
    scale = groups.abs().max(-1, keepdim=True) / 127
    return (groups / scale).round().cast(dtypes.int8).contiguous(), scale.squeeze(-1)


class Linear:
    """`x @ weight.T + bias` in float32."""

    def __init__(self, weight: Weight, bias: Tensor | None = None):
        self.weight, self.bias = weight.values(), bias

    def __call__(self, x: Tensor) -> Tensor:
        return x.linear(self.weight.float().T, self.bias)


class QuantizedLinear:
    """The same for weights in blocks, which multiply int8 codes of `x`."""

    def __init__(self, weight: Weight, bias: Tensor | None = None):
        blocks = weight.blocks()
        self.outputs, *self.grouping = blocks.codes.shape
        self.bias, self.zero = bias, blocks.zero
        self.planes, low = [], 0
        for bits in 8, 4, 2, 1:
            if blocks.bits & bits:
                self.planes.append((plane(blocks.codes >> low, bits), bits, low))
                low += bits
        self.scale = [interleaved(factor) for factor in blocks.scale]
        self.offset = [interleaved(factor) for factor in blocks.offset]

    def _codes(self) -> Tensor:
        codes = None
        for stored, bits, low in self.planes:
            packed = stored.transpose(1, 2).reshape(len(stored) * ROWS, *self.grouping[:2], -1)
            part = fields(packed, bits, packed.shape[-1]) << low
            codes = part if codes is None else codes | part
        return codes

    def _product_of(self, factors: list[Tensor]) -> Tensor:
        by_rows = (f.transpose(1, 2).reshape(len(f) * ROWS, self.grouping[0], -1) for f in factors)
        return product(tuple(by_rows))

    def __call__(self, x: Tensor) -> Tensor:
        codes, scale = quantized(x.reshape(x.shape[0], 1, *self.grouping))
        total = codes.sum(-1, dtype=dtypes.int32)
        dots = (self._codes().int() * codes.int()).sum(-1, dtype=dtypes.int32)
        if self.zero:
            dots = dots + (total * -self.zero).contiguous()
        y = (dots.float() * (self._product_of(self.scale) * scale.contiguous())).sum((-2, -1))
        if self.offset:
            y = y + (self._product_of(self.offset) * (total * scale).contiguous()).sum((-2, -1))
        y = y[:, : self.outputs]
        return y if self.bias is None else y + self.bias
