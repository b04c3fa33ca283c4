"""The wait for a first result, and the cost of a call, beside tinygrad, JAX and Numba.

Each library runs in a new process with empty caches. Every time is from the Python expression to
a NumPy result, and is the median of several.
"""

from __future__ import annotations

import argparse
import compileall
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from timing import best_times, check, duration, print_setting, print_table
from transformer import Transformer

import uopc

LIBRARIES = "uopc", "tinygrad", "jax", "numba"
PROCESSES = 3


def expression(number: int) -> Callable[[Any, Any], Any]:
    """Each number gives other constants, and so a kernel that has not been seen."""
    scale, shift = np.float32(number + 2.5).item(), np.float32(number + 0.25).item()
    return lambda a, b: (a * b + shift) * scale - a


def evaluator(name: str) -> Callable[[Callable[..., Any], Any, Any], Any]:
    library = importlib.import_module(name)
    if name == "jax":
        return lambda function, a, b: np.asarray(library.jit(function)(a, b))
    if name == "numba":
        return lambda function, a, b: library.njit(function)(a, b)
    return lambda function, a, b: function(library.Tensor(a), library.Tensor(b)).numpy()


def small_kernels(name: str) -> dict[str, float]:
    evaluate, times = evaluator(name), []
    a, b = np.random.default_rng(0).standard_normal((2, 1024), np.float32)
    for function in map(expression, range(12)):
        start = time.perf_counter()
        result = evaluate(function, a, b)
        times.append(time.perf_counter() - start)
        check(name, result, function(a, b))
    return {"first result in a process": times[0], "never-seen small kernel": median(times[1:])}


def first_pass(name: str) -> dict[str, float]:
    tensor = importlib.import_module(name).Tensor
    model = Transformer()
    weights = {key: tensor(value).realize() for key, value in model.weights.items()}
    start = time.perf_counter()
    result = model.on_tensors(weights, tensor(model.input)).numpy()
    seconds = time.perf_counter() - start
    check(name, result, model.expected(), 1e-3)
    return {"four-layer transformer, first pass": seconds}


def cached_add(name: str) -> dict[str, float]:
    arrays = np.random.default_rng(0).standard_normal((2, 64), np.float32)
    a, b = (importlib.import_module(name).Tensor(array).realize() for array in arrays)
    check(name, (a + b).numpy(), arrays.sum(0))
    return best_times({"cached (a + b).realize(), 64 elements": lambda: (a + b).realize()}, 1)


MEASUREMENTS = {
    "small_kernels": (small_kernels, LIBRARIES),
    "first_pass": (first_pass, LIBRARIES[:2]),
    "cached_add": (cached_add, LIBRARIES[:2]),
}


def in_new_process(*arguments: str) -> Any:
    with tempfile.TemporaryDirectory() as cache:
        caches = dict.fromkeys(("UOPC_CACHE_DIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), cache)
        output = subprocess.check_output([sys.executable, *arguments], env=os.environ | caches)
    return json.loads(output)


def import_time(name: str) -> dict[str, float]:
    timed = f"t = time.perf_counter(); import {name}; print(time.perf_counter() - t)"
    return {"import, after NumPy": in_new_process("-c", f"import time, numpy; {timed}")}


def main() -> None:
    print_setting(*LIBRARIES[1:])
    # Installing makes bytecode, which the other libraries have and a source tree may lack.
    compileall.compile_dir(os.path.dirname(uopc.__file__), quiet=1)
    samples: dict[str, dict[str, list[float]]] = {}
    for _ in range(PROCESSES):
        results = [
            (name, in_new_process(__file__, "--only", measurement, name))
            for measurement, (_, names) in MEASUREMENTS.items()
            for name in names
        ]
        for name, times in results + [(name, import_time(name)) for name in LIBRARIES]:
            for label, seconds in times.items():
                samples.setdefault(label, {}).setdefault(name, []).append(seconds)
    rows = []
    for label, by_library in samples.items():
        times = {name: median(values) for name, values in by_library.items()}
        cells = [duration(times[name]) if name in times else "" for name in LIBRARIES]
        rows.append([label, *cells, f"{times['tinygrad'] / times['uopc']:.0f}"])
    print_table(["latency", "uopc", "tinygrad", "JAX", "Numba", "vs tinygrad"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, metavar=("MEASUREMENT", "LIBRARY"))
    if only := parser.parse_args().only:
        print(json.dumps(MEASUREMENTS[only[0]][0](only[1])))
    else:
        main()
