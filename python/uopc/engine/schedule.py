"""Cutting tensor graphs into kernels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from uopc import _core
from uopc._core import Buffer, UOp
from uopc._patterns import builtin as _builtin

__all__ = ["ScheduleItem", "create_schedule", "to_si"]

to_si = _builtin("to_si")


class ScheduleItem(NamedTuple):
    """One kernel: a SINK of STOREs, and the buffer for each parameter number."""

    ast: UOp
    bufs: tuple[Buffer, ...]

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(self.bufs[store.src[0].arg] for store in self.ast.src)

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        outputs = self.outputs
        return tuple(buffer for buffer in self.bufs if buffer not in outputs)


def create_schedule(outs: Iterable[UOp]) -> list[ScheduleItem]:
    """The kernels that compute these tensors' `lazydata`, in an order that they can run in.

    Once they have run the tensors are realized. If they never do, the tensors stay lazy.
    """
    return list(map(ScheduleItem._make, _core.create_schedule(outs)))
