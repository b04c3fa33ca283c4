"""Compiling and running kernels."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from uopc import _core
from uopc._core import Buffer, UOp, run_schedule
from uopc.dtype import ConstType
from uopc.engine._kernel import get_kernel
from uopc.engine.schedule import ScheduleItem
from uopc.renderer import ProgramSpec

__all__ = [
    "CompiledRunner",
    "ExecItem",
    "Runner",
    "get_kernel",
    "lower_schedule",
    "lower_schedule_item",
    "run_schedule",
]

_Values = Mapping[UOp, ConstType]


class Runner:
    """Something that can be run on buffers. Subclasses define `__call__`."""

    def __init__(self, display_name: str, device: str):
        self.display_name, self.device = display_name, device

    def exec(self, rawbufs: Sequence[Buffer], var_vals: _Values | None = None) -> float | None:
        return self(rawbufs, var_vals or {})

    def __call__(
        self, rawbufs: Sequence[Buffer], var_vals: _Values | None = None, wait: bool = False
    ) -> float | None:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__()")


class CompiledRunner(Runner):
    """A compiled kernel. `precompiled` is the `lib` of an earlier one with the same source."""

    def __init__(self, p: ProgramSpec, precompiled: bytes | None = None):
        self._use(
            p, _core.Program(p.device, p.name, p.src, p.uops, precompiled, p._ast, p._operations)
        )

    def _use(self, p: ProgramSpec, program: _core.Program) -> None:
        super().__init__(p.name, p.device)
        self.p, self._program = p, program

    @property
    def lib(self) -> bytes:
        return self._program.image

    def __call__(
        self, rawbufs: Sequence[Buffer], var_vals: _Values | None = None, wait: bool = False
    ) -> float | None:
        """Runs on the buffers of `p.globals`, in order. With `wait`, returns the seconds taken."""
        seconds = self._program.run(rawbufs, var_vals, self.p.global_size, self.p.local_size, wait)
        return seconds if wait else None


class _Step(Runner):
    """An item that is no kernel: a copy, a loop or a routine."""

    def __init__(self, ast: UOp, device: str):
        super().__init__(ast.op.name.lower(), device)
        self._ast = ast

    def __call__(
        self, rawbufs: Sequence[Buffer], var_vals: _Values | None = None, wait: bool = False
    ) -> float | None:
        start = time.perf_counter()
        run_schedule([ScheduleItem(self._ast, tuple(rawbufs))], var_vals)
        return time.perf_counter() - start if wait else None


class ExecItem(NamedTuple):
    """A runner and its buffers, with values for any variables that run() is not given."""

    prg: Runner
    bufs: list[Buffer]
    var_vals: _Values = MappingProxyType({})

    def run(self, var_vals: _Values | None = None, wait: bool = False) -> float | None:
        buffers = [buffer.ensure_allocated() for buffer in self.bufs]
        return self.prg(buffers, {**self.var_vals, **(var_vals or {})}, wait)


def _exec_item(item: ScheduleItem, program: _core.Program | None) -> ExecItem:
    if program is None:
        return ExecItem(_Step(item.ast, item.bufs[0].device), list(item.bufs), item.var_vals)
    spec = ProgramSpec(program.name, program.source, item.bufs[0].device, program.uops)
    spec._ast, spec._operations = item.ast, program.operations
    runner = CompiledRunner.__new__(CompiledRunner)
    runner._use(spec, program)
    return ExecItem(runner, [item.bufs[number] for number in spec.globals], item.var_vals)


def lower_schedule(schedule: Iterable[ScheduleItem]) -> Iterator[ExecItem]:
    """Compiles all the items together."""
    items = list(schedule)
    return map(_exec_item, items, _core.compile_schedule(items))


def lower_schedule_item(si: ScheduleItem) -> ExecItem:
    return next(lower_schedule([si]))
