"""What it costs to check indices, beside the same replay with the checks taken out."""

from __future__ import annotations

import math
from collections.abc import Callable
from unittest import mock

import numpy as np
from networks import training_in_uopc
from timing import best_times, check, duration, print_setting, print_table

from uopc import Tensor, TinyJit

Run = Callable[[], object]
ROUNDS = 5


def lookup(table: tuple[int, ...], count: int) -> Run:
    random = np.random.default_rng(0)
    values, ids = random.random(table, np.float32), random.integers(0, table[0], count, np.int32)
    pick, arguments = TinyJit(Tensor.__getitem__), (Tensor(values), Tensor(ids))
    check("lookup", pick(*arguments).numpy(), values[ids], 0)
    return lambda: pick(*arguments)


CASES: dict[str, Callable[[], Run]] = {
    "128 rows of 50257 x 768": lambda: lookup((50257, 768), 128),
    "4096 rows of 50257 x 768": lambda: lookup((50257, 768), 4096),
    "100,000 rows of 10,000 x 32": lambda: lookup((10_000, 32), 100_000),
    "100,000 of 1,000 numbers": lambda: lookup((1000,), 100_000),
    "1,000,000 of 1,000,000 numbers": lambda: lookup((1_000_000,), 1_000_000),
    "training step, 32 x 1 x 8 x 8": lambda: training_in_uopc(32, 1, 8),
}


def least_time(make: Callable[[], Run]) -> float:
    run = make()
    for _ in range(4):
        run()
    return best_times({"": run}, rounds=1)[""]


def main() -> None:
    print_setting()
    rows = []
    for name, make in CASES.items():
        checked, unchecked = math.inf, math.inf
        for _ in range(ROUNDS):  # a replay would notice the patch, so they cannot simply take turns
            checked = min(checked, least_time(make))
            with mock.patch("uopc.Tensor._within", lambda indices, *_: indices):
                unchecked = min(unchecked, least_time(make))
        rows.append(
            [name, duration(checked), duration(unchecked), f"{checked / unchecked - 1:.1%}"]
        )
    print_table(["under TinyJit", "checked", "unchecked", "cost"], rows)


if __name__ == "__main__":
    main()
