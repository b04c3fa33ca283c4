"""Functions of NumPy arrays under uopc.jit, beside plain NumPy, numexpr and Numba.

uopc and Numba compile the very function that NumPy runs, where Numba supports it. Numba's time is
the better of its serial and parallel builds. No time includes compiling.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numexpr
import numpy as np
from timing import best_times, check, duration, print_setting, print_table

import uopc


def arithmetic(a, b):
    return (a * b + a) * (a - b) + a * a


def waves(a, b):
    return np.sin(a) * np.cos(b) + np.exp(-a * a)


def select(a, b):
    return np.where(a > b, np.sqrt(a * a + b * b), a - b)


def distances(a, b):
    return ((a - b) ** 2).sum(1)


FORMULAS: dict[Callable[..., Any], str] = {
    arithmetic: "(a * b + a) * (a - b) + a * a",
    waves: "sin(a) * cos(b) + exp(-a * a)",
    select: "where(a > b, sqrt(a * a + b * b), a - b)",
    distances: "sum((a - b) ** 2, 1)",
}
INPUTS = (np.float32, (4096, 1024)), (np.float64, (4096, 1024)), (np.float32, (4, 256))


def main() -> None:
    print_setting("numexpr", "numba")
    rows = []
    for function, formula in FORMULAS.items():
        versions = {
            "uopc": uopc.jit(function),
            "NumPy": function,
            "numexpr": lambda a, b, formula=formula: numexpr.evaluate(formula, {"a": a, "b": b}),
            "Numba": numba.njit(function),
            "parallel": numba.njit(function, parallel=True),
        }
        for dtype, shape in INPUTS:
            a, b = np.random.default_rng(0).standard_normal((2, *shape), dtype)
            for name, version in [*versions.items()] * 3:
                check(name, version(a, b), function(np.float64(a), np.float64(b)))
            times = best_times({name: partial(f, a, b) for name, f in versions.items()}, rounds=2)
            times["Numba"] = min(times["Numba"], times.pop("parallel"))
            ratio = min(times[name] for name in times if name != "uopc") / times["uopc"]
            label = f"{function.__name__}, {a.size:,} {a.dtype}"
            rows.append([label, *map(duration, times.values()), f"{ratio:.2f}"])
    print_table(["function", "uopc", "NumPy", "numexpr", "Numba", "vs the best"], rows)


if __name__ == "__main__":
    main()
