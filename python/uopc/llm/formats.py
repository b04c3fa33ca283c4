"""GGML's block formats, each as a few lines of Tensor code over the bytes of its blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from uopc.dtype import DType, dtypes
from uopc.tensor import Tensor

__all__ = ["FORMATS", "Blocks", "Format", "Weight", "fields", "half", "product"]


def product(factors: Iterable[Tensor]) -> Tensor:
    first, *rest = (factor.float() for factor in factors)
    return math.prod(rest, start=first)


class Blocks(NamedTuple):
    """The values `scale * (codes - zero) + offset`, with a scale for each group of codes.

    Scales and offsets are given as their factors, which are (..., blocks, 1 or groups).
    """

    planes: dict[int, Tensor]  # uint8 and (..., blocks, codes), by their bits, the lowest first
    group: int
    zero: int
    scale: tuple[Tensor, ...]
    offset: tuple[Tensor, ...] = ()

    def codes(self) -> Tensor:
        """(..., blocks, groups, codes)."""
        (low, codes), *higher = self.planes.items()
        for bits, plane in higher:
            codes, low = codes | plane << low, low + bits
        return codes.unflatten(-1, (-1, self.group))

    def values(self) -> Tensor:
        values = product(self.scale).unsqueeze(-1) * (self.codes().int() - self.zero).float()
        if self.offset:
            values = values + product(self.offset).unsqueeze(-1)
        return values.flatten(-3)


def fields(packed: Tensor, bits: int, run: int) -> Tensor:
    """Cuts bytes into fields: the lowest of each byte in a run, then the next, and so on."""
    shifts = Tensor.arange(0, 8, bits, dtype=dtypes.uint8, device=packed.device).unsqueeze(-1)
    return (packed.unflatten(-1, (-1, 1, run)) >> shifts & (1 << bits) - 1).flatten(-3)


def half(block: Tensor, start: int) -> Tensor:
    return block[..., start : start + 2].bitcast(dtypes.float16)


def _q8_0(b: Tensor) -> Blocks:
    return Blocks({8: b[..., 2:] ^ 128}, 32, 128, (half(b, 0),))


def _q4_0(b: Tensor) -> Blocks:
    return Blocks({4: fields(b[..., 2:], 4, 16)}, 32, 8, (half(b, 0),))


def _q4_1(b: Tensor) -> Blocks:
    return Blocks({4: fields(b[..., 4:], 4, 16)}, 32, 0, (half(b, 0),), (half(b, 2),))


def _five_bits(b: Tensor) -> dict[int, Tensor]:
    places = Tensor.arange(32, dtype=dtypes.uint32, device=b.device)
    tops = b[..., :4].bitcast(dtypes.uint32) >> places & 1
    return {4: fields(b[..., 4:], 4, 16), 1: tops.cast(dtypes.uint8)}


def _q5_0(b: Tensor) -> Blocks:
    return Blocks(_five_bits(b[..., 2:]), 32, 16, (half(b, 0),))


def _q5_1(b: Tensor) -> Blocks:
    return Blocks(_five_bits(b[..., 4:]), 32, 0, (half(b, 0),), (half(b, 2),))


def _with_six_bit_scales(b: Tensor, planes: dict[int, Tensor]) -> Blocks:
    # Four scales and four minimums have a byte each, and lend its top bits to the other four.
    first = b[..., 4:12].unflatten(-1, (2, 4))
    last = fields(b[..., 12:16], 4, 4).unflatten(-1, (2, 4)) | first >> 6 << 4
    both = (first & 63).cat(last, dim=-1)
    return Blocks(planes, 32, 0, (half(b, 0), both[..., 0, :]), (-half(b, 2), both[..., 1, :]))


def _q4_k(b: Tensor) -> Blocks:
    return _with_six_bit_scales(b, {4: fields(b[..., 16:], 4, 32)})


def _q5_k(b: Tensor) -> Blocks:
    return _with_six_bit_scales(b, {4: fields(b[..., 48:], 4, 32), 1: fields(b[..., 16:48], 1, 32)})


def _q6_k(b: Tensor) -> Blocks:
    planes = {4: fields(b[..., :128], 4, 64), 2: fields(b[..., 128:192], 2, 32)}
    return Blocks(planes, 16, 32, (half(b, 208), b[..., 192:208].bitcast(dtypes.int8)))


class Format(NamedTuple):
    """`decode` takes (..., blocks, `size` bytes), and each block has `length` values."""

    name: str
    length: int
    size: int
    decode: Callable[[Tensor], Blocks]


class Weight(NamedTuple):
    """A tensor as it is stored: plain values, or with a format, the bytes of each row."""

    data: Tensor
    format: Format | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        *outer, last = self.data.shape
        return *outer, last // self.format.size * self.format.length if self.format else last

    def blocks(self) -> Blocks:
        assert self.format
        return self.format.decode(self.data.unflatten(-1, (-1, self.format.size)))

    def values(self) -> Tensor:
        """Lazy, so a product that reads them unpacks them on the way."""
        return self.blocks().values() if self.format else self.data

    def copied(self) -> Tensor:
        """In float32, and in memory of its own."""
        return self.values().float().clone().realize()

    def rows(self, indices: Tensor) -> Tensor:
        return Weight(self.data[indices], self.format).values()


# By GGML's number for each.
FORMATS: dict[int, DType | Format] = {
    0: dtypes.float32,
    1: dtypes.float16,
    2: Format("Q4_0", 32, 18, _q4_0),
    3: Format("Q4_1", 32, 20, _q4_1),
    6: Format("Q5_0", 32, 22, _q5_0),
    7: Format("Q5_1", 32, 24, _q5_1),
    8: Format("Q8_0", 32, 34, _q8_0),
    12: Format("Q4_K", 256, 144, _q4_k),
    13: Format("Q5_K", 256, 176, _q5_k),
    14: Format("Q6_K", 256, 210, _q6_k),
    24: dtypes.int8,
    25: dtypes.int16,
    26: dtypes.int32,
    27: dtypes.int64,
    28: dtypes.float64,
    30: dtypes.bfloat16,
}
