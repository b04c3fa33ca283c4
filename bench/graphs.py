"""Building and rewriting graphs from Python, beside tinygrad.

Both libraries intern nodes and remember what they have simplified, so every round uses variables
with names that no earlier round had.
"""

from __future__ import annotations

import importlib
import itertools
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from report import command_line, report
from timing import Run, Timed, Workload

import uopc
from uopc.ops import graph_rewrite, symbolic

CHAIN_STEPS = 500
CHAIN_NODES = 4 * CHAIN_STEPS + 2
serials = itertools.count()


def chain(a: Any, b: Any) -> Any:
    """Makes four nodes a step, of which one is a new constant."""
    x = a
    for step in range(CHAIN_STEPS):
        x = (x + b) * (step + 2) + a
    return x


def reshaped(a: Any, b: Any, c: Any, d: Any) -> Any:
    flat = a * 24 + b * 6 + c * 2 + d
    return flat // 48 * 48 + flat // 4 % 12 * 4 + flat % 4


def transposed(a: Any, b: Any, c: Any, d: Any) -> Any:
    flat = ((a * 4 + b) * 3 + c) * 2 + d
    return flat % 6 * 32 + flat // 6 % 4 * 8 + flat // 24


def window(a: Any, b: Any, c: Any, d: Any) -> Any:
    flat = d * 144 + c * 13 + a
    return flat // 144 * 48 + flat % 12 + b * 12


def uneven(a: Any, b: Any, c: Any, d: Any) -> Any:
    flat = a * 35 + b * 7 + c * 2 + d + 3
    return flat // 10 % 5 * 3 + flat % 10 * 16 + flat // 50 * 200


INDICES, SIZES = (reshaped, transposed, window, uneven), (8, 4, 3, 2)


def variables(library: Any, count: int = 4) -> list[Any]:
    serial = next(serials)
    return [library.UOp.variable(f"{'abcd'[i]}{serial}", 0, SIZES[i] - 1) for i in range(count)]


def building(name: str) -> Run:
    library = importlib.import_module(name)
    last = chain(*variables(library, 2))
    nodes = len(last.toposort if library is uopc else last.toposort())
    if nodes < CHAIN_NODES or (library is uopc and nodes > CHAIN_NODES):
        raise AssertionError(f"{name}'s chain has {nodes} nodes, not {CHAIN_NODES}")
    return lambda: chain(*variables(library, 2))


def simplifying(index: Callable[..., Any], name: str) -> Run:
    library = importlib.import_module(name)
    given = variables(library)
    formula = compile(index(*given).simplify().render(), "formula", "eval")
    for values in itertools.product(*map(range, SIZES)):
        names = {variable.render(): value for variable, value in zip(given, values, strict=True)}
        if eval(formula, names) != index(*values):
            raise AssertionError(f"{name} gets {index.__name__} wrong at {values}")
    return lambda: index(*variables(library)).simplify()


def long_graph(nodes: int, is_shared: bool, is_padded: bool) -> uopc.UOp:
    """Two nodes of each four are identities if it is padded, so a rewrite must rebuild them all."""
    rng = random.Random(0)
    operands = [uopc.UOp.variable(name, -1e9, 1e9, uopc.dtypes.float) for name in "abcd"]
    x = operands[0]
    for step in range(nodes // 4):
        x = (x * 1 if is_padded else x) / rng.choice(operands)
        x = (x + -0.0 if is_padded else x).sqrt()
        if is_shared:
            operands[step % 4] = x
    return x


def rewriting(nodes: int, is_shared: bool) -> Run:
    graph_rewrite(long_graph(4, False, True), symbolic)

    def run() -> Timed:
        graph, start = long_graph(nodes, is_shared, True), time.process_time()
        result = graph_rewrite(graph, symbolic)
        seconds = time.process_time() - start
        if result is not long_graph(nodes, is_shared, False):
            raise AssertionError("the rewrite is wrong")
        return Timed(result, seconds)

    return run


def in_both(name: str, program: Callable[[str], Run], repeats: int = 1) -> Workload:
    sides = {library: partial(program, library) for library in ("uopc", "tinygrad")}
    return Workload(name, sides, reference=None, repeats=repeats)


REWRITES = {
    f"rewrite: {shape}, {nodes} nodes": (nodes, shape == "shared")
    for shape in ("chain", "shared")
    for nodes in (100_000, 1_000_000)
}
WORKLOADS = [
    in_both("build and free a node", building, CHAIN_NODES),
    *(in_both(f"build and simplify: {f.__name__}", partial(simplifying, f)) for f in INDICES),
    *(
        Workload(name, {"uopc": partial(rewriting, *graph)}, reference=None, how="cold")
        for name, graph in REWRITES.items()
    ),
]

if __name__ == "__main__":
    for name, sides in report(WORKLOADS, command_line(__doc__).parse_args()).items():
        if name in REWRITES:
            each = sides["uopc"].grown_bytes / REWRITES[name][0]
            print(f"{name}: input, result and scratch peak at {each:.0f} bytes a node.")
