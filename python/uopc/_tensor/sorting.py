"""Sorting. It is stable, and puts NaN above every number."""

from __future__ import annotations

import numpy as np

from uopc._core import TensorBase
from uopc._tensor.base import FLOATS, T, accumulator, most
from uopc.dtype import dtypes


class Sorting(TensorBase):
    def _sort_key(self: T) -> T:
        """Unsigned integers of 32 or 64 bits that are in the same order as the values."""
        x = self.detach().cast(accumulator(self.dtype))
        if dtypes.is_unsigned(x.dtype):
            return x
        width = 8 * x.dtype.itemsize
        bits, top = x.bitcast(f"uint{width}"), 1 << width - 1
        if x.dtype not in FLOATS:
            return bits ^ top
        return x.isnan().where(2 * top - 1, (x < 0).where(~bits, bits | top))

    def _numbered(self: T, axis: int) -> T:
        """uint32 keys above their indices, so that no two are equal and ties keep their order."""
        if most(self.shape[axis]) > 2**31:
            raise ValueError(f"cannot sort more than 2**31 elements, as in the shape {self.shape}")
        places = self._positions(axis).cast(dtypes.uint32)
        return (self.cast(dtypes.uint64) << 32 | ~places).contiguous()

    def _numbers(self: T) -> T:
        return (~self.cast(dtypes.uint32)).cast(dtypes.int32)

    def _highest(self: T, count: int, axis: int) -> T:
        """The start of _falling_order(), by one pass over the keys for each index."""
        items = self._numbered(axis)
        found = [items.max(axis, keepdim=True).contiguous()]
        while len(found) < count:
            found.append((items < found[-1]).where(items, 0).max(axis, keepdim=True).contiguous())
        return found[0].cat(*found[1:], dim=axis)._numbers()

    def _falling_order(self: T, axis: int) -> T:
        """The indices that sort uint32 keys from the largest down, by a bitonic network."""
        items, places = self._numbered(axis), self._positions(axis)
        for level in range(1, (most(self.shape[axis]) - 1).bit_length() + 1):
            for flip in ((1 << level) - 1, *(1 << bit for bit in range(level - 2, -1, -1))):
                # As data, the flip leaves one kernel for all steps. A partner past the end reads
                # as 0 and so never moves in, and the length need not be a power of two.
                partners = places ^ self._from_array(np.array(flip, np.int32), self.device)
                other = items._take(axis, partners)
                items = ((places < partners) ^ (items < other)).where(items, other).contiguous()
        return items._numbers()

    def argsort(self: T, dim: int = -1, descending: bool = False) -> T:
        """The indices that sort along an axis."""
        axis = self._axis(dim)
        if not self.ndim:
            return self.zeros_like(dtype=dtypes.int32)
        key = self._sort_key() if descending else ~self._sort_key()
        order = key.cast(dtypes.uint32)._falling_order(axis)
        if key.dtype is dtypes.uint32:
            return order
        high = (key >> 32).cast(dtypes.uint32)._take(axis, order)
        return order._take(axis, high._falling_order(axis))

    def sort(self: T, dim: int = -1, descending: bool = False) -> tuple[T, T]:
        """The values in order along an axis, and the indices that they had."""
        order = self.argsort(dim, descending)
        return self._take(self._axis(dim), order), order

    def topk(
        self: T, k: int, dim: int = -1, largest: bool = True, sorted_: bool = True
    ) -> tuple[T, T]:
        """The `k` largest or smallest values, and their indices. They are always in order."""
        axis = self._axis(dim)
        length = most(self.shape[axis]) if self.ndim else 1
        if not 0 <= k <= length:
            raise ValueError(f"cannot take {k} values along axis {dim} of the shape {self.shape}")
        if not self.ndim:
            return self.sort()
        # This also checks `k` against the value of a size that is a Variable.
        self._narrow(axis, 0, k)
        if 0 < k <= length.bit_length() ** 2 // 2 and self.dtype.itemsize <= 4:
            key = self._sort_key()
            order = (key if largest else ~key)._highest(k, axis)
        else:
            order = self.argsort(dim, largest)._narrow(axis, 0, k)
        return self._take(axis, order), order
