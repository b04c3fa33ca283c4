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
IN_NUMBA = "jacobi", "wave_3d", "maxwell"


def heat_in_loops(_: Any) -> Any:
    """Numba at its best: it swaps two arrays, and so needs no copy."""
    rows = numba.prange

    @numba.njit(parallel=True)
    def heat(u, steps):
        v = u.copy()
        for _ in range(steps):
            for i in rows(1, len(u) - 1):
                for j in range(1, u.shape[1] - 1):
                    around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                    v[i, j] = u[i, j] + 0.1 * (around - 4 * u[i, j])
            u, v = v, u
        return u

    return heat


def program(compiler: Callable[[Any], Any], name: str) -> Run:
    function, given = compiler(science.PROGRAMS[name][0]), science.arguments(name)

    def run() -> Timed:
        arguments = copy.deepcopy(given)
        start = time.perf_counter()
        return Timed(function(*arguments), time.perf_counter() - start)

    return run


def workload(name: str) -> Workload:
    compilers: dict[str, Any] = {"uopc": uopc.jit, "NumPy": lambda function: function}
    if name == "heat":
        compilers["parallel Numba"] = heat_in_loops
    if name in IN_NUMBA:
        compilers["parallel Numba"] = lambda function: numba.njit(function, parallel=True)
    sides = {side: partial(program, compiler, name) for side, compiler in compilers.items()}
    return Workload(name, sides, "NumPy", how="apart", checked_runs=2, tolerance=1e-9)


WORKLOADS = [*map(workload, science.PROGRAMS)]

if __name__ == "__main__":
    results = report(WORKLOADS, command_line(__doc__).parse_args())
    gains = [sides["NumPy"].seconds / sides["uopc"].seconds for sides in results.values()]
    print(f"beside NumPy: geometric mean {geometric_mean(gains):.2f}, least {min(gains):.2f}")
