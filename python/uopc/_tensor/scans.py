"""How running reductions are computed. Their public methods are in Reductions, where stored
pickles look for them."""

from __future__ import annotations

import math

from uopc._core import Ops, TensorBase
from uopc._tensor.base import T, accumulator, most
from uopc.dtype import DTypeLike, dtypes, to_dtype

_FEW_TERMS = 1 << 16  # exponentials, which take about as long as building a level of pairs


class Scans(TensorBase):
    def _scanned(self: T, op: Ops, axis: int, dtype: DTypeLike | None) -> T:
        axis = self._axis(axis)
        wanted = self._total_type(op, axis) if dtype is None else to_dtype(dtype)
        total = self._cast(wanted)._cast(accumulator(wanted))
        return (total._scan(op, axis) if self.ndim else total._alias())._cast(wanted)

    def _running_max(self: T, axis: int) -> tuple[T, T]:
        if not self.ndim:
            return self._alias(), self.zeros_like(dtype=dtypes.int32)
        values = self._scan(Ops.MAX, axis)
        places = (self.eq(values) | self.isnan()).where(self._positions(axis), 0)
        return values, places._scan(Ops.MAX, axis)

    def _running_logsumexp(self: T, axis: int) -> T:
        # No one shift suits every prefix, so logaddexp() joins pairs, and then pairs of those.
        if not self.ndim:
            return self._alias()
        levels = [self._alias()]
        while (x := levels[-1])._repays_pairing(axis):
            firsts = x._frame(axis, x.shape[axis] // 2)._positions(axis) * 2
            levels.append(x._take(axis, firsts).logaddexp(x._take(axis, firsts + 1)).contiguous())
        totals = levels.pop()._logsumexp_of_each_prefix(axis)
        for x in reversed(levels):
            places = x._positions(axis)
            paired = totals._take(axis, (places + 1).idiv(2) - 1)
            unpaired = places.eq(0).where(x, paired.logaddexp(x))
            totals = (places & 1).eq(0).where(unpaired, paired).contiguous()
        return totals

    def _repays_pairing(self: T, axis: int) -> bool:
        length = most(self.shape[axis])
        return length > 1 and length * math.prod(map(most, self.shape)) > _FEW_TERMS

    def _logsumexp_of_each_prefix(self: T, axis: int) -> T:
        """Its largest term is left out of each sum, so that log1p() keeps the others' digits."""
        if most(self.shape[axis]) <= 1:
            return self
        peaks, winners = self._running_max(axis)
        terms, tops = self.unsqueeze(axis + 1), peaks.unsqueeze(axis)
        gaps = (terms.eq(tops) & tops.isinf()).where(0, terms - tops)
        places = gaps._positions(axis)
        counts = (places <= gaps._positions(axis + 1)) & (places != winners.unsqueeze(axis))
        rest = counts.where(counts.where(gaps, 0).exp(), 0).sum(axis)
        return (peaks + rest.log1p()).contiguous()
