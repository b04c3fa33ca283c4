"""The wait for a first result, and the cost of a call, beside tinygrad, JAX and Numba.

All but the cached call are timed in new processes with empty caches, from the Python expression to
a NumPy result.
"""

from __future__ import annotations

import importlib
import itertools
import operator
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
from report import command_line, report
from timing import Array, Run, Timed, Workload
from transformer import TRANSFORMER, on_tensors
from workloads import Compute, computation, tensors_of

LIBRARIES = {"uopc": "uopc", "tinygrad": "tinygrad", "JAX": "jax", "Numba": "numba"}


OPERATORS = list(itertools.product((operator.add, operator.mul, operator.sub), repeat=3))


def expression(number: int) -> Compute:
    """Each of 27 numbers gives other ops, and so a kernel that has not been seen."""
    first, second, third = OPERATORS[number % len(OPERATORS)]
    return lambda a, b: third(second(first(a * b, 0.25), 2.5), a)


def evaluator(name: str) -> Callable[[Compute, Array, Array], Array]:
    library = importlib.import_module(name)
    if name == "numpy":
        return lambda function, a, b: function(a, b)
    if name == "jax":
        return lambda function, a, b: np.asarray(library.jit(function)(a, b))
    if name == "numba":
        return lambda function, a, b: library.njit(function)(a, b)
    return lambda function, a, b: function(library.Tensor(a), library.Tensor(b)).numpy()


def small_kernels(name: str, untimed: int, runs: int) -> Workload:
    def program(library: str, a: Array, b: Array) -> Run:
        evaluate, functions = evaluator(library), map(expression, itertools.count())
        for _ in range(untimed):
            evaluate(next(functions), a, b)
        return lambda: evaluate(next(functions), a, b)

    sides = {side: partial(program, library) for side, library in LIBRARIES.items()}
    reference = partial(program, "numpy")
    return Workload(name, sides, reference, [(1024,)] * 2, how="cold", checked_runs=runs)


def first_pass(library: str, x: Array, *arrays: Array) -> Run:
    tensor, weights = importlib.import_module(library).Tensor, tensors_of(library, *arrays)
    return lambda: on_tensors(tensor(x), *weights).numpy()


def importing(library: str) -> Run:
    timed = f"t = time.perf_counter(); import {library}; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", f"import time, numpy; {timed}"]
    return lambda: Timed(None, float(subprocess.check_output(command)))


WORKLOADS = [
    small_kernels("first result in a process", untimed=0, runs=1),
    small_kernels("never-seen small kernel", untimed=1, runs=11),
    TRANSFORMER._replace(
        name="four-layer transformer, first pass",
        sides={library: partial(first_pass, library) for library in TRANSFORMER.sides},
        how="cold",
    ),
    computation("cached (a + b).realize(), 64 elements", [(64,)] * 2, operator.add).beside(
        "tinygrad"
    ),
    Workload(
        "import, after NumPy",
        {side: partial(importing, library) for side, library in LIBRARIES.items()},
        reference=None,
        how="cold",
    ),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
