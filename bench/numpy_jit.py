"""Functions of NumPy arrays under uopc.jit, beside plain NumPy, numexpr and Numba.

uopc and Numba compile the very function that NumPy runs, where Numba supports it. No time includes
compiling.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from report import command_line, report
from timing import Workload, normal
from workloads import Compute, Lazy, in_doubles

import uopc

numba, numexpr = Lazy("numba"), Lazy("numexpr")


def arithmetic(a, b):
    return (a * b + a) * (a - b) + a * a


def waves(a, b):
    return np.sin(a) * np.cos(b) + np.exp(-a * a)


def select(a, b):
    return np.where(a > b, np.sqrt(a * a + b * b), a - b)


def distances(a, b):
    return ((a - b) ** 2).sum(1)


FORMULAS: dict[Compute, str] = {
    arithmetic: "(a * b + a) * (a - b) + a * a",
    waves: "sin(a) * cos(b) + exp(-a * a)",
    select: "where(a > b, sqrt(a * a + b * b), a - b)",
    distances: "sum((a - b) ** 2, 1)",
}
INPUTS = (np.float32, (4096, 1024)), (np.float64, (4096, 1024)), (np.float32, (4, 256))


def on_arrays(function: Compute, dtype: Any, shape: tuple[int, int]) -> Workload:
    formula = FORMULAS[function]
    sides = {
        "uopc": lambda a, b: partial(uopc.jit(function), a, b),
        "NumPy": lambda a, b: partial(function, a, b),
        "numexpr": lambda a, b: partial(numexpr.evaluate, formula, {"a": a, "b": b}),
        "Numba": lambda a, b: partial(numba.njit(function), a, b),
        "parallel Numba": lambda a, b: partial(numba.njit(function, parallel=True), a, b),
    }
    name = f"{function.__name__}: {shape[0] * shape[1]} {dtype.__name__}"
    draw = partial(normal, dtype=dtype)
    return Workload(name, sides, in_doubles(function), [shape] * 2, draw, checked_runs=4)


WORKLOADS = [on_arrays(function, *inputs) for function in FORMULAS for inputs in INPUTS]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
