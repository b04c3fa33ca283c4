"""What the benchmarks share: timing on a noisy machine, checking, and printing tables."""

from __future__ import annotations

import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from uopc import Device

# tinygrad reads this too, and would otherwise take any OpenCL driver that it finds.
os.environ.setdefault("DEV", "CPU")

# A library's threads spin for a while after its call, and would slow whichever is timed next.
SETTLE_SECONDS = 0.25


def seconds_of(call: Callable[[], object], repeats: int = 1) -> float:
    """The mean of so many calls in a row."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def best_times(
    calls: Mapping[str, Callable[[], object]], rounds: int = 3, turn_seconds: float = 0.3
) -> dict[str, float]:
    """The least time that each call takes. They take turns, so that noise falls on all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            deadline = time.perf_counter() + turn_seconds
            first = seconds_of(call)
            best[name] = min(best[name], first)
            while time.perf_counter() < deadline:
                best[name] = min(best[name], seconds_of(call, max(int(1e-3 / best[name]), 1)))
    return best


def check(name: str, got: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Raises unless the error is small beside the largest expected value."""
    expected = np.asarray(expected, np.float64)
    if np.shape(got) != expected.shape:
        raise AssertionError(f"{name}: the shape is {np.shape(got)}, not {expected.shape}")
    error = np.abs(got - expected).max()
    if not error <= tolerance * np.abs(expected).max():
        raise AssertionError(f"{name}: the result is wrong, by up to {error:.3g}")


def duration(seconds: float) -> str:
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)) if seconds * pair[1] >= 1
    )
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999.5 else f"1000 {unit}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As reStructuredText, so that it can go straight into the docs."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["=" * width for width in widths]
    for row in (rule, cells[0], rule, *cells[1:], rule):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(flush=True)


def print_setting(*packages: str) -> None:
    """Says what the figures that follow were measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", *packages))
    print(f"{models[0] if models else platform.machine()}; Python {platform.python_version()}")
    print(f"{Device.DEFAULT}: {Device[Device.DEFAULT].description}\n{versions}\n", flush=True)
