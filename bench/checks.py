"""What it costs to check indices, beside the same replay with the checks taken out."""

from __future__ import annotations

from functools import partial
from unittest import mock

import numpy as np
from networks import training
from report import command_line, report
from timing import Array, Program, Run, Shapes, Workload

from uopc import Tensor, TinyJit


def with_and_without(program: Program) -> dict[str, Program]:
    """The second changes Tensor for good, so each needs a process of its own."""

    def unchecked(*arrays: Array) -> Run:
        mock.patch.object(Tensor, "_within", lambda indices, *_: indices).start()
        return program(*arrays)

    return {"checked": program, "unchecked": unchecked}


def lookup(name: str, table: tuple[int, ...], count: int) -> Workload:
    def draw(_: Shapes) -> list[Array]:
        random = np.random.default_rng(0)
        return [random.random(table, np.float32), random.integers(0, table[0], count, np.int32)]

    def program(values: Array, ids: Array) -> Run:
        return partial(TinyJit(Tensor.__getitem__), Tensor(values), Tensor(ids))

    def reference(values: Array, ids: Array) -> Run:
        return lambda: values[ids]

    sides = with_and_without(program)
    return Workload(name, sides, reference, draw=draw, how="apart", checked_runs=4, tolerance=0)


STEP = training(32, 1, 8)
WORKLOADS = [
    lookup("128 rows of 50257 x 768", (50257, 768), 128),
    lookup("4096 rows of 50257 x 768", (50257, 768), 4096),
    lookup("100,000 rows of 10,000 x 32", (10_000, 32), 100_000),
    lookup("100,000 of 1,000 numbers", (1000,), 100_000),
    lookup("1,000,000 of 1,000,000 numbers", (1_000_000,), 1_000_000),
    STEP._replace(sides=with_and_without(STEP.sides["uopc"]), reference="unchecked"),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
