"""The CPU's own machine code, beside the same linear programs through the C compiler.

Each time is that of the kernels alone, on the same buffers.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable

import numpy as np
import workloads
from timing import check, duration, print_setting, print_table
from transformer import Transformer

from uopc import Device, Tensor
from uopc.engine.realize import CompiledRunner, ExecItem, lower_schedule
from uopc.renderer import ProgramSpec

SECONDS_EACH = 1.5

# Small sizes stay in the cache, where the code is all that counts.
WORKLOADS = [
    *map(workloads.elementwise, (10_007, 10_000_000)),
    *map(workloads.sum_of_squares, (30_011, 10_000_000)),
    *(workloads.axis_sum(*shape, axis) for shape in ((200, 301), (2048,) * 2) for axis in (0, 1)),
    *(workloads.matmul(*sizes) for sizes in ((128,) * 3, (1024,) * 3, (1031, 1009, 1025))),
    workloads.matmul(1, 512, 512),
    workloads.transpose(200, 301),
    workloads.transpose(2048, 2048),
    workloads.softmax(64, 301),
    workloads.softmax(256, 1024),
    workloads.convolution(32, 32),
    workloads.convolution(64, 57),
]


def transformer() -> workloads.Workload:
    model = Transformer()

    def on_tensors() -> object:
        weights = {key: Tensor(value, "CPU").realize() for key, value in model.weights.items()}
        return model.on_tensors(weights, Tensor(model.input, "CPU").realize())

    return workloads.Workload("four-layer transformer", (), on_tensors, model.expected, 1)


def of_libraries() -> list[workloads.Workload]:
    from library_workloads import GROUPS  # imports PyTorch and JAX

    return [
        workloads.Workload(f"{group}, {case.name}", case.shapes, case.uopc, case.numpy, 1)
        for group, (_, cases) in GROUPS.items()
        for case in cases
    ]


def through_c(item: ExecItem) -> ExecItem:
    spec = item.prg.p
    source = Device["CLANG"].renderer.render(spec.name, spec.uops)
    return ExecItem(CompiledRunner(ProgramSpec(spec.name, source, "CLANG", spec.uops)), item.bufs)


def checked_call(
    workload: workloads.Workload, result: Tensor, expected: object, items: list[ExecItem]
) -> Callable[[], float]:
    def run() -> float:
        return sum(item.run(wait=True) for item in items)

    for item in items:
        output = item.bufs[0].ensure_allocated()
        output.copyin(np.full(output.nbytes, 0xFF, np.uint8).data)
    run()
    check(workload.name, result.numpy(), expected, 1e-3)
    return run


def measure(workload: workloads.Workload) -> dict[str, float]:
    inputs = workload.inputs()
    result = workload.on_tensors(*(Tensor(array, "CPU").realize() for array in inputs))
    emitted, expected = list(lower_schedule(result.schedule())), workload.expected(inputs)
    calls = {
        "emitted": checked_call(workload, result, expected, emitted),
        "compiled": checked_call(workload, result, expected, [*map(through_c, emitted)]),
    }
    best = dict.fromkeys(calls, float("inf"))
    deadline = time.perf_counter() + SECONDS_EACH
    while time.perf_counter() < deadline:  # by turns, so that noise falls on both alike
        for name, call in calls.items():
            best[name] = min(best[name], call(), call(), call())
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the workloads with all in their name")
    parser.add_argument("--libraries", action="store_true", help="those of libraries.py instead")
    parser.add_argument("--largest", type=float, default=math.inf, help="input, in elements")
    options = parser.parse_args()
    print_setting()
    print(f"CLANG: {Device['CLANG'].description}\n")
    rows = []
    for workload in of_libraries() if options.libraries else [*WORKLOADS, transformer()]:
        is_named = all(word in workload.name for word in options.words)
        if is_named and all(math.prod(shape) <= options.largest for shape in workload.shapes):
            times = measure(workload)
            ratio = f"{times['compiled'] / times['emitted']:.2f}"
            rows.append([workload.name, *map(duration, times.values()), ratio])
    print_table(["float32", "CPU", "CLANG", "speed of CPU"], rows)


if __name__ == "__main__":
    main()
