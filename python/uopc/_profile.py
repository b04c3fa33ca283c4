"""What each kernel cost: collected by profiles, and printed as it happens under DEBUG."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from uopc import _core
from uopc._display.kernel import loop_nest
from uopc._display.text import html_table, text_table
from uopc._settings import DEBUG

_HEADING = "kernel", "device", "calls", "compile us", "run us", "GB/s", "GFLOP/s", "made at"
_WORDS = 0, 1, 7


class KernelCost(NamedTuple):
    """The totals of one kernel, for one line of Python.

    `compile_seconds` is 0 if it came from the cache. `nbytes` counts each of its buffers, whole,
    once for each call.
    """

    name: str
    device: str
    file: str
    line: int
    calls: int
    compile_seconds: float
    run_seconds: float
    nbytes: int
    operations: int

    @property
    def gb_per_second(self) -> float:
        """Billions of bytes in a second of running."""
        return self.nbytes / max(self.run_seconds, 1e-9) / 1e9

    @property
    def gflop_per_second(self) -> float:
        """Billions of arithmetic ops in a second of running."""
        return self.operations / max(self.run_seconds, 1e-9) / 1e9


class _Run(NamedTuple):
    program: _core.Program
    cost: KernelCost
    start: float
    compile_start: float
    thread: int


class _Mark(NamedTuple):
    name: str
    details: dict[str, str]
    start: float
    seconds: float | None  # None for an instant
    thread: int


def _cells(cost: KernelCost) -> list[str]:
    return [
        cost.name,
        cost.device,
        str(cost.calls),
        f"{cost.compile_seconds * 1e6:,.0f}" if cost.compile_seconds else "",
        f"{cost.run_seconds * 1e6:,.1f}",
        f"{cost.gb_per_second:.1f}",
        f"{cost.gflop_per_second:.1f}",
        f"{os.path.basename(cost.file)}:{cost.line}" if cost.file else "",
    ]


def _summed(costs: Sequence[KernelCost]) -> KernelCost:
    return KernelCost(*costs[0][:4], *map(sum, zip(*(cost[4:] for cost in costs), strict=True)))


_open: list[profile] = []
_lock = threading.Lock()


class profile:
    """Records every kernel that any thread runs inside a `with` block. Prints as a table.

    A kernel's line is the one that made the last op in it, or else the one that ran it, if that op
    is from before the block. A GPU is waited for after each kernel.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._marks: list[_Mark] = []
        self._start = time.monotonic()

    def __enter__(self) -> profile:
        with _lock:
            if self in _open:
                raise RuntimeError("this profile is already open")
            _open.append(self)
            _core.set_profiling(True)
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _open.remove(self)
            _core.set_profiling(bool(_open))

    @property
    def kernels(self) -> list[KernelCost]:
        """The rows of the table, with the longest time running first."""
        groups: dict[object, list[KernelCost]] = {}
        for run in self._runs:
            groups.setdefault((run.program, run.cost[:4]), []).append(run.cost)
        return sorted(map(_summed, groups.values()), key=lambda cost: -cost.run_seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a timeline in the Trace Event format, which Perfetto opens."""
        start = min([self._start, *(r.compile_start for r in self._runs if r.cost.compile_seconds)])
        events: list[dict[str, Any]] = []
        for _, cost, run_start, compile_start, thread in self._runs:
            shared = {"ph": "X", "pid": os.getpid(), "tid": thread}
            details = {"device": cost.device, "made at": f"{cost.file}:{cost.line}"}
            rates = {"GB/s": cost.gb_per_second, "GFLOP/s": cost.gflop_per_second}
            for kind, name, begin, seconds, args in (
                ("compile", f"compile {cost.name}", compile_start, cost.compile_seconds, details),
                ("run", cost.name, run_start, cost.run_seconds, details | rates),
            ):
                # In whole nanoseconds and rounded inward, so that neighbours never overlap.
                first, last = int((begin - start) * 1e9) + 1, int((begin + seconds - start) * 1e9)
                if seconds or kind == "run":
                    times = {"ts": first / 1e3, "dur": max(last - first - 1, 0) / 1e3}
                    events.append({"name": name, "cat": kind, **shared, **times, "args": args})
        for mark in self._marks:
            event: dict[str, Any] = {
                "name": mark.name,
                "cat": "mark",
                "ph": "i",
                "args": mark.details,
            }
            event |= {"pid": os.getpid(), "tid": mark.thread, "ts": (mark.start - start) * 1e6}
            if mark.seconds is not None:
                event |= {"ph": "X", "dur": mark.seconds * 1e6}
            events.append(event)
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "otherData": {"uopc_format_version": 1}}, file)

    def _tables(self) -> Iterator[tuple[list[Sequence[str]], Sequence[int]]]:
        kernels = self.kernels
        total = _summed([KernelCost("total", "", "", 0, 0, 0, 0, 0, 0), *kernels])
        yield [_HEADING, *map(_cells, [*kernels, total])], _WORDS
        groups: dict[str, list[_Mark]] = {}
        for mark in sorted(self._marks, key=lambda mark: mark.start):
            groups.setdefault(mark.name, []).append(mark)
        rows: list[Sequence[str]] = [("mark", "calls", "first at us", "took us")]
        for name, marks in groups.items():
            first, seconds = marks[0].start - self._start, sum(m.seconds or 0 for m in marks)
            took = f"{seconds * 1e6:,.1f}" if seconds else ""
            rows.append((name, str(len(marks)), f"{first * 1e6:,.0f}", took))
        if groups:
            yield rows, (0,)

    def __repr__(self) -> str:
        return "\n\n".join(text_table(*table) for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(html_table(*table) for table in self._tables())


def profile_marker(name: str, color: str = "gray") -> None:
    """Marks this instant in every open `uopc.profile`."""
    for each in tuple(_open):
        thread = threading.get_native_id()
        each._marks.append(_Mark(str(name), {"color": color}, time.monotonic(), None, thread))


@contextmanager
def cpu_profile(
    name: str, device: str = "TINY", display: bool = True, profile_key: object = None
) -> Iterator[None]:
    """Marks a `with` block in every open `uopc.profile`, if `display` is true."""
    watching = tuple(_open) if display else ()
    details = {"device": device} | ({} if profile_key is None else {"key": str(profile_key)})
    start = time.monotonic() if watching else 0
    try:
        yield
    finally:
        for each in watching:
            thread = threading.get_native_id()
            each._marks.append(_Mark(str(name), details, start, time.monotonic() - start, thread))


def _report(program: _core.Program, cost: KernelCost) -> None:
    if cost.compile_seconds and DEBUG >= 3 and program.uops:
        print(loop_nest(cost.name, program.uops))
    if cost.compile_seconds and DEBUG >= 4:
        print(program.source)
    if DEBUG >= (1 if cost.compile_seconds else 2):
        name, device, _, compiling, running, gb, gflop, place = _cells(cost)
        compiling = f"compile {compiling:>7} us" if compiling else ""
        rates = f"{gb:>7} GB/s {gflop:>7} GFLOP/s"
        print(f"{name:24} {device:6} {compiling:18}  run {running:>10} us {rates}  {place}")


def observe(
    program: _core.Program,
    device: str,
    place: tuple[str, int] | None,
    nbytes: float,
    start: float,
    seconds: float,
    compile_start: float,
    compile_seconds: float,
) -> None:
    """The core calls this after each kernel, while a profile is open or DEBUG is set."""
    totals = 1, compile_seconds, seconds, int(nbytes), program.operations
    file, line = place or ("", 0)
    cost = KernelCost(program.name, device, file, line, *totals)
    for each in tuple(_open):
        each._runs.append(_Run(program, cost, start, compile_start, threading.get_native_id()))
    _report(program, cost)
