"""Tests an NVIDIA GPU, then times elementwise ops, reductions, softmax and matmul beside PyTorch.

It needs uopc and PyTorch. It always checks a sample of every kind of kernel and random programs,
and runs the whole device suite if pytest is installed. CUDA is tried as well as PTX if NVRTC can
be loaded.
"""

from __future__ import annotations

import importlib
import importlib.util
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from report import chosen, command_line, print_table, report
from timing import Array, Run, Shapes, Workload
from workloads import Compute, sizes

from uopc import Device, Tensor, TinyJit

TESTS = Path(__file__).parents[1] / "tests"
CALLS = 20  # for each wait, so that the GPU is never idle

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


def on_matrices(name: str, function: Compute, dtype: Any, size: int, peer: str) -> Workload:
    def draw(shapes: Shapes) -> list[Array]:
        random = np.random.default_rng(0)
        return [random.random(shape, np.float32).astype(dtype) for shape in shapes]

    def ours(*arrays: Array) -> Run:
        jitted = TinyJit(lambda x, y: function(x, y).realize())
        return partial(repeatedly, jitted, *map(Tensor, arrays))

    def theirs(*arrays: Array) -> Run:
        return partial(repeatedly, function, *(torch.from_numpy(x).to(peer) for x in arrays))

    return Workload(
        f"{name}: {sizes(size, size)}",
        {"uopc": ours, "PyTorch": theirs},
        "PyTorch",
        [(size, size)] * 2,
        draw,
        tolerance=1e-4 if dtype == np.float32 else 1e-2,
        repeats=CALLS,
    )


def main() -> int:
    parser = command_line(__doc__)
    parser.add_argument("--device", action="append", help="default: PTX, and CUDA if present")
    parser.add_argument("--peer", default="cuda", choices=["cuda", "cpu"], help="PyTorch's device")
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--skip-tests", action="store_true")
    options, is_right = parser.parse_args(), True
    workloads, traffic = [], {}
    for name, (function, dtype, passes) in MEMORY_BOUND.items():
        workloads.append(on_matrices(name, function, dtype, options.size, options.peer))
        traffic[workloads[-1].name] = passes * np.dtype(dtype).itemsize * options.size**2
    for dtype in (np.float32, np.float16):
        name, size = f"matmul, {dtype.__name__}", options.size // 2
        workloads.append(on_matrices(name, lambda x, y: x @ y, dtype, size, options.peer))
    chosen([workload.name for workload in workloads], options)  # before the tests, which are long
    for device in options.device or ["PTX", *([] if Device["CUDA"].why_absent else ["CUDA"])]:
        if absence := Device[device].why_absent:
            parser.error(f"{device} is absent: {absence}")
        Device.DEFAULT = device
        is_right &= options.skip_tests or test(Device.DEFAULT)
        rates = [
            [name, *(f"{traffic[name] / side.seconds / 1e9:.0f}" for side in sides.values())]
            for name, sides in report(workloads, options).items()
            if name in traffic
        ]
        print_table(["GB/s", "uopc", "PyTorch"], rates)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
