"""The CPU's own machine code, beside the same linear programs through the C compiler.

Each time is that of the kernels alone, in float32.
"""

from __future__ import annotations

import math
from functools import partial

import libraries
import workloads as work
from report import command_line, report
from timing import Array, Run, Timed, Workload
from transformer import TRANSFORMER

from uopc import Device, Tensor
from uopc.engine.realize import CompiledRunner, ExecItem, lower_schedule
from uopc.renderer import ProgramSpec

# Small sizes stay in the cache, where the code is all that counts.
COMPUTATIONS = [
    *map(work.elementwise, (10_007, 10_000_000)),
    *map(work.sum_of_squares, (30_011, 10_000_000)),
    *(work.axis_sum(axis, *shape) for shape in ((200, 301), (2048, 2048)) for axis in (0, 1)),
    *(work.matmul(*lengths) for lengths in ((128,) * 3, (1024,) * 3, (1031, 1009, 1025))),
    work.matmul(1, 512, 512),
    work.transpose(200, 301),
    work.transpose(2048, 2048),
    work.softmax(64, 301),
    work.softmax(256, 1024),
    work.convolution(1, 32, 32, 32, 3),
    work.convolution(1, 64, 64, 57, 3),
    TRANSFORMER,
]


def through_c(item: ExecItem) -> ExecItem:
    spec = item.prg.p
    source = Device["CLANG"].renderer.render(spec.name, spec.uops)
    return ExecItem(CompiledRunner(ProgramSpec(spec.name, source, "CLANG", spec.uops)), item.bufs)


def kernels_alone(workload: Workload) -> Workload:
    def program(device: str, *arrays: Array) -> Run:
        result = workload.sides["uopc"].function(*(Tensor(x, "CPU").realize() for x in arrays))
        items = list(lower_schedule(result.schedule()))
        if device == "CLANG":
            items = [*map(through_c, items)]
        for item in items:  # reused memory may hold the other side's result
            output = item.bufs[0].ensure_allocated()
            output.copyin(memoryview(b"\xff" * output.nbytes))
        return lambda: Timed(result, sum(item.run(wait=True) for item in items))

    sides = {device: partial(program, device) for device in ("CPU", "CLANG")}
    return workload._replace(sides=sides, tolerance=1e-3, peers_leeway=1)


WORKLOADS = [*map(kernels_alone, COMPUTATIONS)]

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--libraries", action="store_true", help="those of libraries.py instead")
    parser.add_argument("--largest", type=float, default=math.inf, help="input, in elements")
    options = parser.parse_args()
    workloads = map(kernels_alone, libraries.WORKLOADS) if options.libraries else WORKLOADS
    fitting = [each for each in workloads if max(map(math.prod, each.shapes)) <= options.largest]
    report(fitting, options)
    print(f"CLANG: {Device['CLANG'].description}")
