"""Sorting. It is stable, and puts NaN above every number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uopc._core import TensorBase, TensorError, formula, routine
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

    def _order_by_kernels(self: T, axis: int, descending: bool, count: int | None) -> T:
        key = self._sort_key() if descending else ~self._sort_key()
        is_narrow = key.dtype is dtypes.uint32
        if is_narrow and count and count <= most(self.shape[axis]).bit_length() ** 2 // 2:
            return key._highest(count, axis)
        order = key.cast(dtypes.uint32)._falling_order(axis)
        if not is_narrow:
            high = (key >> 32).cast(dtypes.uint32)._take(axis, order)
            order = order._take(axis, high._falling_order(axis))
        return order if count is None else order._narrow(axis, 0, count)

    def _sorted(self: T, axis: int, descending: bool, count: int | None) -> tuple[T | None, T]:
        """The first `count` values along an axis once it is sorted, or all, and their indices.

        The values carry no gradient, have at least 32 bits, and are None unless they come free.
        """
        if not self.ndim:
            return None, self.zeros_like(dtype=dtypes.int32)
        if most(self.shape[axis]) >= 2**31:
            raise TensorError(f"cannot sort 2**31 elements or more, as in the shape {self.shape}")
        if count == 0 or not self._has_routines():
            return None, self._order_by_kernels(axis, descending, count)
        rows, is_last = self.detach()._cast(accumulator(self.dtype)), axis == self.ndim - 1
        rows = rows if is_last else rows.transpose(axis, -1)
        shape = rows.shape if count is None else (*rows.shape[:-1], count)
        outputs = [self._full(self.device, dtype, 0, shape) for dtype in (rows.dtype, dtypes.int32)]
        values, order = routine("sort", outputs, [rows], [1 if descending else 0])
        return (
            (values, order) if is_last else (values.transpose(axis, -1), order.transpose(axis, -1))
        )

    def _first_in_order(self: T, axis: int, descending: bool, count: int | None) -> tuple[T, T]:
        values, order = self._sorted(axis, descending, count)
        if values is None or self.requires_grad:
            return self._take(axis, order), order
        if self.dtype in FLOATS:
            # A gradient may yet be asked for. It passes through a gather that is never computed.
            values = formula("overwritten", self._cast(values.dtype)._take(axis, order), values)
        return values._cast(self.dtype), order

    def argsort(self: T, dim: int = -1, descending: bool = False) -> T:
        """The indices that sort along an axis."""
        return self._sorted(self._axis(dim), descending, None)[1]

    def sort(self: T, dim: int = -1, descending: bool = False) -> tuple[T, T]:
        """The values in order along an axis, and the indices that they had."""
        return self._first_in_order(self._axis(dim), descending, None)

    def topk(
        self: T, k: int, dim: int = -1, largest: bool = True, sorted_: bool = True
    ) -> tuple[T, T]:
        """The `k` largest or smallest values, and their indices. They are always in order."""
        axis = self._axis(dim)
        length = most(self.shape[axis]) if self.ndim else 1
        if not 0 <= k <= length:
            raise TensorError(f"cannot take {k} values along axis {dim} of the shape {self.shape}")
        if self.ndim:
            self._narrow(axis, 0, k)  # raises if a Variable makes the axis too short
        return self._first_in_order(axis, largest, k)

    def _ranks(self: T) -> T:
        """Of each value along the last axis, how many distinct values are below it."""
        values, order = self.sort()
        rises = values[..., :-1]._precedes(values[..., 1:]).pad((1, 0))
        return order.zeros_like().scatter(-1, order, rises.cumsum(-1))

    def _first_places(self: T, count: int) -> T:
        """Where each number below `count` first is in this vector."""
        start = self._full(self.device, self.dtype, len(self), (count,))
        return start.scatter_reduce(0, self, self._positions(0), "amin")

    def unique(
        self: T,
        sorted: bool = True,
        return_inverse: bool = False,
        return_counts: bool = False,
        dim: int | None = None,
    ) -> Any:
        """The distinct values, or slices along `dim`, always in order. All NaNs count as one.

        They are counted at once. If asked for, where each of the input is among them, and how often
        each occurs, follow in a tuple.
        """
        x, axis = (self.flatten(), 0) if dim is None else (self, self._axis(dim))
        length, others = x._length(axis), [i for i in range(x.ndim) if i != axis]
        inverse = self._full(self.device, dtypes.int32, 0, (length,))
        if width := length and math.prod(x.shape[i] for i in others):
            ranks = x.detach().permute(*others, axis).reshape(width, length)._ranks()
            while len(ranks) > 1:  # the ranks of pairs, then of pairs of those
                ranks = ranks.pad((0, 0, 0, len(ranks) % 2)).cast(dtypes.int64)
                ranks = (ranks[::2] * length + ranks[1::2])._ranks()
            inverse = ranks[0].contiguous()
        count = int(inverse.max().item()) + 1 if length else 0
        results = [x[(*[slice(None)] * axis, inverse._first_places(count))]]
        if return_inverse:
            results.append(inverse.reshape(self.shape) if dim is None else inverse)
        if return_counts:
            zeros = self._full(self.device, dtypes.int32, 0, (count,))
            results.append(zeros.scatter(0, inverse, 1, "add"))
        return tuple(results) if results[1:] else results[0]

    def searchsorted(self: T, values: Any, side: str | None = None, *, right: bool = False) -> T:
        """Where in this rising last axis each value would go: before its equals, or to the right.

        A vector serves values of any shape. Otherwise all axes but the last are those of `values`.
        """
        if side not in (None, "left", "right") or (right and side == "left"):
            raise TensorError(f"side must be 'left' or 'right' and suit {right=}, not {side!r}")
        is_plain = self.dtype in FLOATS and isinstance(values, int | float | list | tuple)
        wanted = self._as_tensor(values, accumulator(self.dtype) if is_plain else None).detach()
        rows, is_batch = self.detach(), self.ndim > 1
        if not self.ndim or (is_batch and self.shape[:-1] != wanted.shape[:-1]):
            raise TensorError(f"cannot search the shape {self.shape} for values of {wanted.shape}")
        length, last = self.shape[-1], self.ndim - 1
        count = wanted.const_like(0, rows._positions(last).dtype)
        for bit in reversed(range(most(length).bit_length())):
            probe = count + ((1 << bit) - 1)
            met = rows._take(last, probe) if is_batch else rows._gather([probe])
            passed = ~wanted._precedes(met) if right or side == "right" else met._precedes(wanted)
            count = (passed & (probe < length)).where(probe + 1, count)
        return count

    def _precedes(self: T, other: T) -> T:
        return (self < other) | other.isnan() & ~self.isnan()
