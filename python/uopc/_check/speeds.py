"""A few speeds of a device, by the wall clock, with the wait for the device included."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from uopc import Device, Tensor, dtypes
from uopc.device import Buffer
from uopc.dtype import DType
from uopc.engine.realize import lower_schedule


def _least_seconds(device: str, action: Callable[[], object], count: int = 1) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(count):
            action()
        Device[device].synchronize()
        times.append(time.perf_counter() - start)
    return min(times) / count


def _kernel_seconds(device: str, result: Tensor, count: int = 1) -> float:
    kernels = list(lower_schedule(result.schedule()))
    return _least_seconds(device, lambda: [kernel.run() for kernel in kernels], count)


def _ones(device: str, *shape: int, dtype: DType = dtypes.float32) -> Tensor:
    return Tensor(np.ones(shape, np.float32), device, dtype).realize()


def _grown(measure: Callable[[int], float], sizes: list[int], limit: float) -> tuple[int, float]:
    """The first size that takes a while, or the last that fits in memory, and its seconds."""
    size, seconds = sizes[0], measure(sizes[0])
    for larger in sizes[1:]:
        if seconds > limit:
            break
        try:
            size, seconds = larger, measure(larger)
        except MemoryError:
            break
    return size, seconds


def _copy(device: str, limit: float) -> str:
    def measure(count: int) -> float:
        return _kernel_seconds(device, _ones(device, count) + 1, 4)

    count, seconds = _grown(measure, [1 << 13, 1 << 17, 1 << 21, 1 << 25], limit / 8)
    return f"{8 * count / seconds / 1e9:.3g} GB/s read and written (x + 1, {count // 256} KiB)"


def _transfer(device: str, _limit: float) -> str:
    data = np.ones(16 << 20, np.uint8).data
    buffer = Buffer(device, len(data), dtypes.uint8).allocate()
    up = len(data) / _least_seconds(device, lambda: buffer.copyin(data)) / 1e9
    down = len(data) / _least_seconds(device, lambda: buffer.copyout(data)) / 1e9
    return f"{up:.3g} GB/s to the device, {down:.3g} GB/s from it (16 MiB)"


def _matmul(dtype: DType, device: str, limit: float) -> str:
    if dtype not in Device[device].renderer.supported_dtypes():
        return "unsupported"

    def measure(n: int) -> float:
        # Few enough ones that every sum is exact, in any order.
        ones = np.random.default_rng(0).integers(0, 4, (2, n, n), np.uint8) == 0
        x, y = (Tensor(half, device, dtype).realize() for half in ones)
        rows = np.arange(0, n, n // 64 | 1)
        if not np.array_equal((x @ y).numpy()[rows], np.matmul(ones[0, rows], ones[1], dtype="f4")):
            raise ArithmeticError(f"the product of two {n} x {n} matrices is wrong")
        return _kernel_seconds(device, x @ y)

    n, seconds = _grown(measure, [64, 256, 1024, 4096], limit / 32)
    return f"{2 * n**3 / seconds / 1e9:.1f} GFLOP/s ({n} x {n})"


def _launch(device: str, _limit: float) -> str:
    return f"{_kernel_seconds(device, _ones(device, 4) + 1, 100) * 1e6:.1f} us a kernel"


def _compile(device: str, _limit: float) -> str:
    x, times = _ones(device, 64, 64), []
    for scale in np.random.default_rng().uniform(1, 2, 2):  # new to every cache
        schedule = (x * float(scale) + x.T).relu().schedule()
        start = time.perf_counter()
        for kernel in lower_schedule(schedule):
            kernel.run(wait=True)
        times.append(time.perf_counter() - start)
    return f"{min(times) * 1e3:.2f} ms for a small kernel, with its first run"


# Each takes a device, and about how many seconds one run may take.
SPEEDS: dict[str, Callable[[str, float], str]] = {
    "launch": _launch,
    "compile": _compile,
    "copy": _copy,
    "transfer": _transfer,
    "float32 matmul": partial(_matmul, dtypes.float32),
    "float16 matmul": partial(_matmul, dtypes.float16),
}
