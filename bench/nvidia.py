"""Tests an NVIDIA GPU, then times elementwise ops, reductions, softmax and matmul beside PyTorch.

It needs uopc and PyTorch. It always checks a sample of every kind of kernel and random programs,
and runs the whole device suite if pytest is installed. CUDA is tried as well as PTX if NVRTC can
be loaded.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import best_times, check, duration, print_setting, print_table

from uopc import Device, Tensor, TinyJit

TESTS = Path(__file__).parents[1] / "tests"
CALLS = 20  # for each wait, so that the GPU is never idle

# For each: the function, its dtype, and how many times the matrix passes to or from memory.
MEMORY_BOUND = {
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


def repeatedly(call: Callable[[], object], wait: Callable[[], object]) -> None:
    for _ in range(CALLS):
        call()
    wait()


def compare(name: str, function: Any, dtype: Any, size: int, peer: str) -> tuple[float, float]:
    """The seconds that uopc and PyTorch take."""
    arrays = np.random.default_rng(0).random((2, size, size), np.float32).astype(dtype)
    ours = partial(TinyJit(lambda x, y: function(x, y).realize()), *map(Tensor, arrays))
    theirs = partial(function, *(torch.from_numpy(x).to(peer) for x in arrays))
    for _ in range(3):
        check(name, ours().numpy(), theirs().cpu().numpy(), 1e-4 if dtype == np.float32 else 1e-2)
    best = best_times(
        {
            "uopc": partial(repeatedly, ours, Device[Device.DEFAULT].synchronize),
            "torch": partial(repeatedly, theirs, getattr(torch, peer).synchronize),
        }
    )
    return best["uopc"] / CALLS, best["torch"] / CALLS


def measure(size: int, peer: str) -> None:
    source, copy = torch.ones(2, size, size, device=peer)
    copying = partial(repeatedly, partial(copy.copy_, source), getattr(torch, peer).synchronize)
    bandwidth = 2 * 4 * size**2 * CALLS / best_times({"copy": copying})["copy"]
    print(f"PyTorch copies at {bandwidth / 1e9:.0f} GB/s\n")
    rows, times = [], []
    for name, (function, dtype, passes) in MEMORY_BOUND.items():
        ours, theirs = compare(name, function, dtype, size, peer)
        share = passes * np.dtype(dtype).itemsize * size**2 / ours / bandwidth
        rows.append([name, duration(ours), duration(theirs), f"{share:.0%} of a copy", ">= 90%"])
        times.append(ours)
    rows.append(["float16 x * y", "", "", f"{times[0] / times[1]:.2f} times float32", ">= 1.7"])
    for dtype in (np.float32, np.float16):
        name = f"matmul of {size // 2}, {dtype.__name__}"
        ours, theirs = compare(name, lambda x, y: x @ y, dtype, size // 2, peer)
        rows.append(
            [name, duration(ours), duration(theirs), f"{theirs / ours:.0%} of PyTorch", ">= 60%"]
        )
    print_table([f"{size} x {size}", "uopc", "PyTorch", "Speed", "Target"], rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="default: PTX, and CUDA if present")
    parser.add_argument("--peer", default="cuda", choices=["cuda", "cpu"], help="PyTorch's device")
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--skip-tests", action="store_true")
    options, is_right = parser.parse_args(), True
    for device in options.device or ["PTX", *([] if Device["CUDA"].why_absent else ["CUDA"])]:
        if absence := Device[device].why_absent:
            parser.error(f"{device} is absent: {absence}")
        Device.DEFAULT = device
        print_setting("torch")
        is_right &= options.skip_tests or test(Device.DEFAULT)
        measure(options.size, options.peer)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
