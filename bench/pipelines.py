"""The pipelines of docs/examples on the CPU, beside Halide.

Each is timed with its hand schedule on both sides, with none beside Halide's hand one, and for how
long it takes to define and compile.
"""

from __future__ import annotations

import importlib
import os
import runpy
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from func import into_our_output, into_their_output
from report import command_line, report
from timing import Array, Run, Workload

import uopc.func

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples" / "pipelines"
NAMES = sorted(file.stem for file in EXAMPLES.glob("*.py") if file.stem != "pictures")
PLANES, SMALL_PLANES = (3, 1536, 2560), (3, 64, 64)
sys.path.append(str(EXAMPLES))


@cache
def example(name: str, library: str) -> dict[str, Any]:
    """Its names, with the library in place of uopc.func."""
    importlib.import_module("pictures")
    with mock.patch.dict(sys.modules, {"uopc.func": importlib.import_module(library)}):
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def defined(name: str, library: str, by_hand: bool, planes: Array) -> tuple[Any, tuple[int, ...]]:
    names = example(name, library)
    func = names["pipeline"](names["Param"](names["DTYPE"], 3).set(planes), by_hand)
    return func, planes.shape[-func.ndim :]


def ours(name: str, by_hand: bool, planes: Array) -> Run:
    return into_our_output(*defined(name, "uopc.func", by_hand, planes))


def theirs(name: str, planes: Array) -> Run:
    func, shape = defined(name, "as_halide", True, planes)
    return into_their_output(func, shape, np.array(func.realize(shape[::-1])).dtype)


def our_first_result(name: str, planes: Array) -> Run:
    def run() -> Any:
        uopc._core.clear_programs()
        func, shape = defined(name, "uopc.func", True, planes)
        return func.realize(shape)

    return run


def their_first_result(name: str, planes: Array) -> Run:
    def run() -> Any:
        func, shape = defined(name, "as_halide", True, planes)
        return func.realize(shape[::-1])

    return run


def picture(name: str, shapes: Any) -> list[Array]:
    """Waves with noise on them."""
    dtype, (c, y, x) = (
        np.dtype(example(name, "uopc.func")["DTYPE"].fmt),
        np.indices(shapes[0], sparse=True),
    )
    planes = 0.45 + 0.35 * np.sin(x / 37 + c) * np.cos(y / 23)
    planes += 0.1 * np.random.default_rng(0).random(shapes[0])
    return [(planes if dtype.kind == "f" else planes * 255).astype(dtype)]


def workloads(name: str) -> list[Workload]:
    def workload(kind: str, shape: Any, our_side: Any, their_side: Any) -> Workload:
        sides = {"uopc": our_side, "Halide": partial(their_side, name)}
        title = f"{name.replace('_', ' ')}: {kind}"
        return Workload(title, sides, "Halide", [shape], partial(picture, name), tolerance=1e-3)

    return [
        workload("same schedule", PLANES, partial(ours, name, True), theirs),
        workload("no schedule", PLANES, partial(ours, name, False), theirs),
        workload("compiling", SMALL_PLANES, partial(our_first_result, name), their_first_result),
    ]


WORKLOADS = [workload for name in NAMES for workload in workloads(name)]

if __name__ == "__main__":
    os.environ.setdefault("HL_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    report(WORKLOADS, command_line(__doc__).parse_args())
