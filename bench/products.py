"""Matrix products and convolutions, and each one's gradients, beside PyTorch and the cores' peak.

The peak is measured by peak.c, with uopc's instruction set and number of threads. A share of it
counts the multiply-adds of the definition, those with padding too.
"""

from __future__ import annotations

import math
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from report import chosen, command_line, duration, print_setting, print_table, speed
from timing import Array, Pace, Run, Workload, measure
from workloads import Call, Compute, sizes, tensors_of, torch

OPERATIONS: dict[str, int] = {}  # by workload
INSTRUCTION_SETS = {
    "avx512": ["-DVECTOR_BYTES=64", "-mavx512f"],
    "avx2": ["-DVECTOR_BYTES=32", "-mavx2", "-mfma"],
}


@contextmanager
def peak_meter() -> Iterator[Callable[[], float]]:
    """What measures it, in operations a second."""
    from uopc import Device

    description = Device["CPU"].description
    threads = re.search(r"(\d+) thread", description)[1]
    named = (flags for name, flags in INSTRUCTION_SETS.items() if name in description)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder) / "peak"
        flags = ["-O2", "-ffp-contract=fast", "-pthread", *next(named, ["-DVECTOR_BYTES=16"])]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", program], check=True)
        yield lambda: float(subprocess.check_output([program, threads]))


def gradient_in_uopc(function: Compute, operand: int, *arrays: Array) -> Run:
    *operands, slope = tensors_of("uopc", *arrays)
    operands[operand].requires_grad = True
    return lambda: function(*operands).gradient(operands[operand], gradient=slope)[0].realize()


def gradient_in_pytorch(function: Compute, operand: int, *arrays: Array) -> Run:
    *operands, slope = map(torch.tensor, arrays)
    target = operands[operand].requires_grad_()
    result = function(*operands)
    return lambda: torch.autograd.grad(result, target, slope, retain_graph=True)[0]


def passes(
    name: str, shapes: list[tuple[int, ...]], terms: int, ours: Compute, theirs: Compute
) -> Iterator[Workload]:
    """`shapes` are those of the input, the weights and the result, whose sums have `terms`."""
    forward = {"uopc": Call("uopc", ours), "PyTorch": Call("PyTorch", theirs)}
    found = [Workload(name, forward, "PyTorch", shapes[:2])]
    for operand, part in enumerate(("input", "weights")):
        sides = {
            "uopc": partial(gradient_in_uopc, ours, operand),
            "PyTorch": partial(gradient_in_pytorch, theirs, operand),
        }
        found.append(Workload(f"{name}, gradient of {part}", sides, "PyTorch", shapes))
    for workload in found:
        OPERATIONS[workload.name] = 2 * terms * math.prod(shapes[2])
        yield workload


def matmul(rows: int, inner: int, columns: int) -> Iterator[Workload]:
    shapes = [(rows, inner), (inner, columns), (rows, columns)]
    name = f"matmul: {sizes(rows, inner, columns)}"
    return passes(name, shapes, inner, lambda a, b: a @ b, lambda a, b: a @ b)


def convolution(
    images: tuple[int, ...], outputs: int, window: int, **options: int
) -> Iterator[Workload]:
    batch, inputs, *sides = images
    filters = outputs, inputs // options.get("groups", 1), *[window] * len(sides)
    places = [-(-side // options.get("stride", 1)) for side in sides]
    settings: dict[str, Any] = {"padding": window // 2 * options.get("dilation", 1), **options}
    name = f"convolution: {sizes(*images)} to {outputs}, window {window}"
    return passes(
        ", ".join([name, *(f"{key} {value}" for key, value in options.items())]),
        [images, filters, (batch, outputs, *places)],
        math.prod(filters[1:]),
        lambda x, w: x.conv2d(w, **settings),
        lambda x, w: getattr(torch, f"conv{len(sides)}d")(x, w, **settings),
    )


JOBS = (
    matmul(1024, 1024, 1024),
    matmul(4096, 256, 1024),
    matmul(127, 2053, 509),
    matmul(16, 768, 3072),
    convolution((8, 64, 56, 56), 64, 3),
    convolution((8, 256, 14, 14), 256, 3),
    convolution((8, 512, 7, 7), 512, 3),
    convolution((32, 128, 4, 4), 128, 3),
    convolution((3, 37, 29, 29), 53, 3),
    convolution((1, 16, 256, 256), 16, 3),
    convolution((8, 128, 28, 28), 256, 1),
    convolution((8, 3, 224, 224), 64, 7, stride=2),
    convolution((8, 64, 56, 56), 128, 3, stride=2),
    convolution((4, 64, 32, 32), 64, 3, dilation=2),
    convolution((8, 128, 28, 28), 128, 3, groups=32),
    convolution((8, 144, 56, 56), 144, 3, groups=144),
    convolution((8, 64, 1000), 128, 5),
    convolution((2, 16, 16, 32, 32), 32, 3),
)
WORKLOADS = [workload for job in JOBS for workload in job]


def main() -> None:
    """The peak is the most that is seen between workloads, as a shared machine drifts."""
    options = command_line(__doc__).parse_args()
    names, rows, rates = chosen([each.name for each in WORKLOADS], options), [], []
    print_setting()
    with peak_meter() as peak:
        peaks = [peak()]
        for workload in (each for each in WORKLOADS if each.name in names):
            sides = measure(workload, {}, Pace(options.rounds, 0.1, settle_seconds=0.1))
            time.sleep(0.1)  # for threads that still spin
            peaks.append(peak())
            rates.append(OPERATIONS[workload.name] / sides["uopc"].seconds)
            times = (duration(side.seconds) for side in sides.values())
            rows.append([workload.name, *times, f"{speed(sides):.2f}"])
    rows = [[*row, f"{rate / max(peaks):.0%}"] for row, rate in zip(rows, rates, strict=True)]
    print_table(["workload", "uopc", "PyTorch", "ratio", "of the peak"], rows)
    print(f"The peak is {max(peaks) / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
