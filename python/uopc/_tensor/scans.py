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
        x = self._alias()
        # No one shift suits every prefix, so spans of doubling length are joined by logaddexp().
        for level in range((most(self.shape[axis]) - 1).bit_length() if self.ndim else 0):
            earlier = x._positions(axis) - (1 << level)
            x = (earlier < 0).where(x, x.logaddexp(x._take(axis, earlier))).contiguous()
        return x
