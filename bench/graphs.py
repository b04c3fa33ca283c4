"""Building and rewriting graphs from Python, beside tinygrad.

Both libraries intern nodes and remember what they have simplified, so every round uses variables
with names that no earlier round had.
"""

from __future__ import annotations

import itertools
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from timing import best_times, duration, print_setting, print_table

import uopc
from uopc.ops import graph_rewrite, symbolic

CHAIN_STEPS = 500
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


def check_index(library: Any, index: Callable[..., Any]) -> None:
    given = variables(library)
    formula = compile(index(*given).simplify().render(), "formula", "eval")
    for values in itertools.product(*map(range, SIZES)):
        names = {variable.render(): value for variable, value in zip(given, values, strict=True)}
        if eval(formula, names) != index(*values):
            raise AssertionError(f"{library.__name__} gets {index.__name__} wrong at {values}")


def compare() -> None:
    import tinygrad

    def row(name: str, work: Callable[[Any], object], count: int = 1) -> list[str]:
        times = best_times({"uopc": lambda: work(uopc), "tinygrad": lambda: work(tinygrad)})
        ratio = times["tinygrad"] / times["uopc"]
        return [name, *(duration(seconds / count) for seconds in times.values()), f"{ratio:.0f}x"]

    nodes = len(chain(*variables(uopc, 2)).toposort)
    if not nodes == 4 * CHAIN_STEPS + 2 <= len(chain(*variables(tinygrad, 2)).toposort()):
        raise AssertionError("the chains do not have the nodes that were asked for")
    rows = [row("build and free a node", lambda library: chain(*variables(library, 2)), nodes)]
    for index in INDICES:
        check_index(uopc, index)
        check_index(tinygrad, index)
        rows.append(
            row(
                f"build and simplify: {index.__name__}",
                lambda library, index=index: index(*variables(library)).simplify(),
            )
        )
    print_table(["work", "uopc", "tinygrad", "ratio"], rows)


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


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure_rewrite(shape: str, nodes: int) -> None:
    """Prints the seconds, and the growth of peak memory: input, result and scratch together."""
    graph_rewrite(long_graph(4, False, True), symbolic)
    before = peak_bytes()
    graph = long_graph(nodes, shape == "shared", True)
    start = time.process_time()
    result = graph_rewrite(graph, symbolic)
    seconds, grown = time.process_time() - start, peak_bytes() - before
    if result is not long_graph(nodes, shape == "shared", False):
        raise AssertionError("the rewrite is wrong")
    print(seconds, grown)


def scale() -> None:
    cases = list(itertools.product(("chain", "shared"), (100_000, 1_000_000)))
    seconds, peaks = dict.fromkeys(cases, float("inf")), dict.fromkeys(cases, 0.0)
    for case in cases * 5:
        output = subprocess.check_output([sys.executable, __file__, *map(str, case)])
        taken, grown = map(float, output.split())
        seconds[case], peaks[case] = min(seconds[case], taken), max(peaks[case], grown)
    rows = [
        [
            f"{shape}, {nodes:,} nodes",
            duration(seconds[shape, nodes]),
            f"{seconds[shape, nodes] / seconds[shape, 100_000]:.1f}x",
            f"{peaks[shape, nodes] / nodes:.0f}",
        ]
        for shape, nodes in cases
    ]
    print_table(["graph rewritten", "time", "ratio", "peak bytes a node"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_rewrite(sys.argv[1], int(sys.argv[2]))
    else:
        print_setting("tinygrad")
        scale()  # first, because a child starts with its parent's peak memory
        compare()
