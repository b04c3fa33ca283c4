"""The programs of science.py under uopc.jit, beside NumPy, and Numba where it takes them.

uopc's time is that of its third call or a later one. Each call gets new copies of the arguments.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import science
from report import command_line, report
from timing import Run, Timed, Workload
from workloads import Lazy

import uopc

numba = Lazy("numba")
IN_NUMBA = "heat", "jacobi", "wave_3d", "maxwell"


def program(compiler: Callable[[Any], Any], name: str) -> Run:
    function, given = compiler(science.PROGRAMS[name][0]), science.arguments(name)

    def run() -> Timed:
        arguments = copy.deepcopy(given)
        start = time.perf_counter()
        return Timed(function(*arguments), time.perf_counter() - start)

    return run


def workload(name: str) -> Workload:
    compilers: dict[str, Any] = {"uopc": uopc.jit, "NumPy": lambda function: function}
    if name in IN_NUMBA:
        compilers["parallel Numba"] = lambda function: numba.njit(function, parallel=True)
    sides = {side: partial(program, compiler, name) for side, compiler in compilers.items()}
    return Workload(name, sides, "NumPy", how="apart", checked_runs=2, tolerance=1e-9)


WORKLOADS = [*map(workload, science.PROGRAMS)]

if __name__ == "__main__":
    results = report(WORKLOADS, command_line(__doc__).parse_args())
    gains = [sides["NumPy"].seconds / sides["uopc"].seconds for sides in results.values()]
    print(f"beside NumPy: geometric mean {geometric_mean(gains):.2f}, least {min(gains):.2f}")
