"""How running reductions are computed. Their public methods are in Reductions, where stored
pickles look for them."""

from __future__ import annotations

from uopc._core import Ops, TensorBase
from uopc._tensor.base import T, accumulator, most
from uopc.dtype import DTypeLike, dtypes, to_dtype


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
        levels = [self._alias()]
        while self.ndim and most((x := levels[-1]).shape[axis]) > 1:
            firsts = x._frame(axis, x.shape[axis] // 2)._positions(axis) * 2
            levels.append(x._take(axis, firsts).logaddexp(x._take(axis, firsts + 1)).contiguous())
        totals = levels.pop()
        for x in reversed(levels):
            places = x._positions(axis)
            paired = totals._take(axis, (places + 1).idiv(2) - 1)
            unpaired = places.eq(0).where(x, paired.logaddexp(x))
            totals = (places & 1).eq(0).where(unpaired, paired).contiguous()
        return totals
