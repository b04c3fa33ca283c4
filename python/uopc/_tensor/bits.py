"""The same bits as another type. Every device is little-endian."""

from __future__ import annotations

import functools
import operator

from uopc._core import DType, Ops, TensorBase, TensorError, resolve
from uopc._tensor.base import UNSIGNED, T
from uopc._tensor.files import FileDevice
from uopc.dtype import DTypeLike, dtypes, to_dtype


class Bits(TensorBase):
    def _bits_as(self: T, dtype: DType) -> T:
        return self._convert(Ops.BITCAST, dtype)

    def _cut_into(self: T, piece: DType) -> T:
        """Of unsigned integers, along a new last axis."""
        spread = self.unsqueeze(-1).expand(*self.shape, self.dtype.itemsize // piece.itemsize)
        shifts = spread._positions(self.ndim).cast(self.dtype) * (8 * piece.itemsize)
        return (spread >> shifts).cast(piece)

    def _joined_into(self: T, whole: DType) -> T:
        """The reverse."""
        width, count = 8 * self.dtype.itemsize, self.shape[-1]
        pieces = [self[..., i].cast(whole) << i * width for i in range(count)]
        return functools.reduce(operator.or_, pieces)

    def bitcast(self: T, dtype: DTypeLike) -> T:
        """The same bits as another type. If its size differs, so does the length of the last axis.

        A bool is a byte of 0 or 1, and any byte but 0 is true.
        """
        wanted = to_dtype(dtype)
        if wanted is not self.dtype and dtypes.bool in (wanted, self.dtype):
            if wanted is dtypes.bool:
                return self.bitcast(dtypes.uint8).cast(wanted)
            return self.cast(dtypes.uint8).bitcast(wanted)
        if type(self.device) is FileDevice and (on_disk := self._file_bitcast(wanted)) is not None:
            return on_disk
        old, new = self.dtype.itemsize, wanted.itemsize
        if old == new:
            return self._bits_as(wanted)
        if not self.ndim or not new or not resolve(self.shape[-1] * old % new < 1, False):
            raise TensorError(
                f"the last axis of the shape {self.shape} of {self.dtype} "
                f"is no whole number of {wanted}"
            )
        *outer, length = self.shape
        length = length * (old // new) if old > new else length // (new // old)
        if (in_place := self._reinterpreted(wanted, (*outer, length))) is not None:
            return in_place
        bits = self._bits_as(UNSIGNED[old])
        if old > new:
            return bits._cut_into(UNSIGNED[new]).reshape(*outer, length)._bits_as(wanted)
        return bits.reshape(*outer, length, new // old)._joined_into(UNSIGNED[new])._bits_as(wanted)
