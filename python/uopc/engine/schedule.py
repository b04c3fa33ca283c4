"""Cutting tensor graphs into kernels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from uopc import _core
from uopc._core import Buffer, Ops, UOp
from uopc._patterns import builtin as _builtin
from uopc.dtype import ConstType

__all__ = ["ScheduleItem", "create_schedule", "to_si"]

to_si = _builtin("to_si")


class ScheduleItem(NamedTuple):
    """A SINK of STOREs, a call's KERNEL, LOOP or ROUTINE, or a COPY to the first buffer.

    `bufs` has the buffer for each parameter number, and `var_vals` the values that the tensors'
    variables were bound to.
    """

    ast: UOp
    bufs: tuple[Buffer, ...]
    var_vals: Mapping[UOp, ConstType] = MappingProxyType({})

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        if self.ast.op is Ops.COPY:
            return self.bufs[:1]
        if self.ast.op is Ops.LOOP:
            return self.bufs[: len(self.ast.src[0].src)]
        if self.ast.op is Ops.ROUTINE:
            return self.bufs[: len(self.ast.arg[2])]
        if self.ast.op is Ops.KERNEL:
            targets = {node.src[0].src[0] for node in self.ast.toposort if node.op is Ops.STORE}
            written = {target.arg for target in targets if target.op is Ops.DEFINE_GLOBAL}
            return tuple(buffer for number, buffer in enumerate(self.bufs) if number in written)
        return tuple(self.bufs[store.src[0].arg] for store in self.ast.src)

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        outputs = self.outputs
        return tuple(buffer for buffer in self.bufs if buffer not in outputs)

    def _repr_html_(self) -> str | None:
        from uopc.device import Device
        from uopc.engine._kernel import get_kernel

        if self.ast.op is not Ops.SINK:
            return None
        return get_kernel(Device[self.bufs[0].device].renderer, self.ast)._repr_html_()


def create_schedule(outs: Iterable[UOp]) -> list[ScheduleItem]:
    """The kernels that compute these tensors' `lazydata`, in an order that they can run in.

    Once they have run the tensors are realized. If they never do, the tensors stay lazy.
    """
    return list(map(ScheduleItem._make, _core.create_schedule(outs)))
