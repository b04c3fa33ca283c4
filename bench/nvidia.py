"""Tests an NVIDIA GPU, then times memory-bound kernels, products and attention beside PyTorch.

It needs uopc and PyTorch. It always checks a sample of every kind of kernel and random programs,
and runs the whole device suite if pytest is installed. CUDA is tried as well as PTX if NVRTC can
be loaded. The last table says which of the targets for an H100 are met.
"""

from __future__ import annotations

import importlib
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from report import Results, chosen, command_line, print_table, report, speed
from timing import Array, Run, Shapes, Workload
from workloads import Compute, sizes

from uopc import Device, Tensor, TinyJit

TESTS = Path(__file__).parents[1] / "tests"
CALLS = 20  # for each wait, so that the GPU is never idle

# Shares of the bandwidth of PyTorch's copy, and of the speed of its float16 products and attention.
MEMORY_TARGET, PRODUCT_TARGET, ATTENTION_TARGET = 0.9, 0.8, 0.6

# For each: the function, its dtype, and how many times the matrix passes to or from memory.
MEMORY_BOUND = {
    "copy": (lambda x, y: x.clone(), np.float32, 2),
    "x * y, float32": (lambda x, y: x * y, np.float32, 3),
    "x * y, float16": (lambda x, y: x * y, np.float16, 3),
    "sum": (lambda x, y: x.sum(), np.float32, 1),
    "sum of rows": (lambda x, y: x.sum(1), np.float32, 1),
    "sum of columns": (lambda x, y: x.sum(0), np.float32, 1),
    "softmax": (lambda x, y: x.softmax(-1), np.float32, 2),
}


class Job(NamedTuple):
    """`theirs` is None if the same function serves PyTorch. `traffic` is in bytes."""

    name: str
    shapes: Shapes
    ours: Compute
    theirs: Compute | None = None
    dtype: Any = np.float16
    target: float | None = None
    traffic: int = 0

    @property
    def title(self) -> str:
        return f"{self.name}: {sizes(*self.shapes[0])}"


def filter_gradient(x: Tensor, w: Tensor, given: Tensor) -> Tensor:
    w = w.detach()
    w.requires_grad = True
    return x.conv2d(w, padding=1).gradient(w, gradient=given)[0]


def memory_bound_jobs(size: int) -> Iterator[Job]:
    for name, (function, dtype, passes) in MEMORY_BOUND.items():
        traffic = passes * np.dtype(dtype).itemsize * size**2
        yield Job(name, [(size, size)] * 2, function, None, dtype, MEMORY_TARGET, traffic)


def product_jobs(size: int) -> Iterator[Job]:
    product = partial(Job, target=PRODUCT_TARGET)
    half, width = size // 2, max(size // 32, 1)
    squares = [(half, half)] * 2
    yield Job("matmul, float32", squares, lambda x, y: x @ y, dtype=np.float32)
    yield product("matmul, float16", squares, lambda x, y: x @ y)
    yield product("small matmul", [(size // 8, size // 8)] * 2, lambda x, y: x @ y)
    yield product("odd matmul", [(half + 1, half + 1)] * 2, lambda x, y: x @ y)
    yield product("linear layer", squares, lambda x, w: x @ w.T)
    yield product("its weights' gradient", [(8 * size, width)] * 2, lambda x, y: x.T @ y)
    for rows in (2, 8, 15):
        yield product("few rows", [(rows, size), (size, size)], lambda x, w: x @ w.T)
    images, filters = (max(size // 128, 1), width // 2, 56, 56), (width // 2, width // 2, 3, 3)
    yield Job(
        "convolution",
        [images, filters],
        lambda x, w: x.conv2d(w, padding=1),
        partial(torch.nn.functional.conv2d, padding=1),
    )
    yield Job(
        "its filters' gradient",
        [images, filters, images],
        filter_gradient,
        lambda x, w, given: torch.nn.grad.conv2d_weight(x, w.shape, given, padding=1),
    )
    for head in (64, 128):
        yield Job(
            "causal attention",
            [(2, 16, half, head)] * 3,
            lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True),
            partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True),
            target=ATTENTION_TARGET,
        )


def test(device: str) -> bool:
    sys.path[:0] = [str(TESTS), str(TESTS / "gpu")]
    importlib.import_module("samples").check_all(device)
    for seed in range(50):
        importlib.import_module("properties.programs").check_tensor_program(seed, device)
    print(f"{device}: the sample of kernels and the random programs are right", flush=True)
    if importlib.util.find_spec("pytest") is None:
        print("The rest of the suite needs: python -m pip install '.[test]'")
        return True
    # In a process that has loaded PyTorch, and with it the NVRTC that it comes with.
    script = "import sys, torch, pytest; sys.exit(pytest.main())"
    options = ["-q", "--device", device, "-k", f"{device} and not CLANG", str(TESTS)]
    return subprocess.run([sys.executable, "-c", script, *options]).returncode == 0


def repeatedly(function: Compute, *arguments: Any) -> Any:
    for _ in range(CALLS - 1):
        function(*arguments)
    return function(*arguments)


def workload_of(job: Job, peer: str) -> Workload:
    def draw(shapes: Shapes) -> list[Array]:
        random = np.random.default_rng(0)
        return [(random.random(shape, np.float32) - 0.25).astype(job.dtype) for shape in shapes]

    def ours(*arrays: Array) -> Run:
        jitted = TinyJit(lambda *tensors: job.ours(*tensors).realize())
        return partial(repeatedly, jitted, *map(Tensor, arrays))

    def theirs(*arrays: Array) -> Run:
        tensors = (torch.from_numpy(x).to(peer) for x in arrays)
        return partial(repeatedly, job.theirs or job.ours, *tensors)

    return Workload(
        job.title,
        {"uopc": ours, "PyTorch": theirs},
        "PyTorch",
        job.shapes,
        draw,
        tolerance=1e-4 if job.dtype == np.float32 else 1e-2,
        repeats=CALLS,
    )


def print_targets(jobs: list[Job], results: Results) -> None:
    """A kernel that waits for memory is judged by the copy, so only if that was timed too."""
    rates = {
        job.name: [job.traffic / side.seconds / 1e9 for side in results[job.title].values()]
        for job in jobs
        if job.traffic and job.title in results
    }
    print_table(
        ["GB/s", "uopc", "PyTorch"],
        [[name, *(f"{rate:.0f}" for rate in pair)] for name, pair in rates.items()],
    )
    rows = []
    for job in jobs:
        if job.target and job.title in results and (not job.traffic or "copy" in rates):
            share = (
                rates[job.name][0] / rates["copy"][1] if job.traffic else speed(results[job.title])
            )
            rows.append(
                [job.title, f"{share:.2f}", job.target, "yes" if share >= job.target else "no"]
            )
    print_table(["workload", "share", "target", "met"], rows)


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("--device", action="append", help="default: PTX, and CUDA if present")
    parser.add_argument("--peer", default="cuda", choices=["cuda", "cpu"], help="PyTorch's device")
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--skip-tests", action="store_true")
    options, is_right = parser.parse_args(), True
    jobs = [*memory_bound_jobs(options.size), *product_jobs(options.size)]
    workloads = [workload_of(job, options.peer) for job in jobs]
    chosen([workload.name for workload in workloads], options)  # before the tests, which are long
    for device in options.device or ["PTX", *([] if Device["CUDA"].why_absent else ["CUDA"])]:
        if absence := Device[device].why_absent:
            parser.error(f"{device} is absent: {absence}")
        Device.DEFAULT = device
        is_right &= options.skip_tests or test(Device.DEFAULT)
        print_targets(jobs, report(workloads, options))
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
