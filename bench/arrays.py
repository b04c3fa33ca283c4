"""How fast compiled kernels run, beside NumPy and tinygrad.

Each time is from the Python expression to its result in memory, with warm caches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tinygrad
import workloads
from timing import best_times, check, duration, print_setting, print_table

import uopc

# The first of each group is a round size, and no vector width divides the others.
GROUPS = [
    [workloads.elementwise(size) for size in (10_000_000, 9_999_991, 10_000_019)],
    [workloads.sum_of_squares(size) for size in (10_000_000, 9_999_991, 10_000_019)],
    [workloads.matmul(*sizes) for sizes in ((1024,) * 3, (1021,) * 3, (1031, 1009, 1025))],
]


def checked_call(library: Any, workload: workloads.Workload) -> Callable[[], object]:
    inputs = workload.inputs()
    tensors = [library.Tensor(array).realize() for array in inputs]
    result = workload.on_tensors(*tensors).numpy()
    # tinygrad's sums of a prime number of terms are off by more than a thousandth.
    tolerance = 1e-4 if library is uopc else 0.05
    check(f"{workload.name} in {library.__name__}", result, workload.expected(inputs), tolerance)
    device = library.Device[library.Device.DEFAULT]
    # tinygrad's realize() returns before its kernel has run.
    return lambda: (workload.on_tensors(*tensors).realize(), device.synchronize())


def measure(workload: workloads.Workload) -> dict[str, float]:
    inputs = workload.inputs()
    return best_times(
        {
            "uopc": checked_call(uopc, workload),
            "NumPy": lambda: workload.on_arrays(*inputs),
            "tinygrad": checked_call(tinygrad, workload),
        }
    )


def main() -> None:
    print_setting("tinygrad")
    rows = []
    for group in GROUPS:
        times = [measure(workload) for workload in group]
        rates = [work.units / each["uopc"] for work, each in zip(group, times, strict=True)]
        for workload, each, rate in zip(group, times, rates, strict=True):
            ratios = f"{each['NumPy'] / each['uopc']:.2f}", f"{rate / rates[0]:.2f}"
            rows.append([workload.name, *map(duration, each.values()), *ratios])
    print_table(["float32", "uopc", "NumPy", "tinygrad", "vs NumPy", "vs round size"], rows)


if __name__ == "__main__":
    main()
