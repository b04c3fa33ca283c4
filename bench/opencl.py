"""Seventy small kernels cold, cached and after release(), and a launch beside a bare one in C."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import best_times, check, duration, print_setting, print_table, seconds_of

from uopc import Device, Tensor, TinyJit, dtypes
from uopc.engine.realize import lower_schedule
from uopc.func import Func, Param, Var

KERNELS, BATCH = 70, 100


def many_kernels() -> None:
    x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])
    source, adders = Param(dtypes.int32, 2), [Func(f"add_{i}") for i in range(KERNELS)]
    for number, adder in enumerate(adders, 1):
        adder[y, x] = source[y, x] + number
        adder.gpu_tile(x, y, xi, yi, 16, 16)

    def run() -> None:
        image = Tensor(np.zeros((32, 32), np.int32))
        for adder in adders:
            source.set(image)
            image = adder.realize((32, 32))
        check("the sum", image.numpy(), np.full((32, 32), KERNELS * (KERNELS + 1) // 2), 0)

    def after_release() -> float:
        Device["CL"].release()
        return seconds_of(run)

    cold = seconds_of(run)
    cached = min(seconds_of(run) for _ in range(5))
    released = min(after_release() for _ in range(3))
    print_table(
        ["Kernels", "Cold", "Cached", "After release", "Cold / after release", "Target"],
        [[KERNELS, *map(duration, (cold, cached, released)), f"{cold / released:.1f}", ">= 10"]],
    )


def launches(folder: str) -> None:
    source, library = Path(__file__).with_name("bare_opencl.c"), f"{folder}/bare.so"
    subprocess.check_call(
        ["cc", "-O2", "-shared", "-fPIC", source, "-l:libOpenCL.so.1", "-o", library]
    )
    bare = ctypes.CDLL(library)
    if status := bare.prepare() or bare.launch_and_wait(1):
        raise RuntimeError(f"OpenCL error {status}")
    data = np.arange(1024, dtype=np.int32)
    result, device = Tensor(data) + 1, Device["CL"]
    (item,) = lower_schedule(result.schedule())
    item.run()
    check("the launch", result.numpy(), data + 1, 0)

    def ours(count: int) -> None:
        for _ in range(count):
            item.prg(item.bufs)
        device.synchronize()

    @TinyJit
    def chain(x: Tensor) -> Tensor:
        for _ in range(BATCH):
            x = (x + 1).contiguous()
        return x.realize()

    def replayed(_: int) -> None:
        chain(result)
        device.synchronize()

    for _ in range(3):
        check("the replay", chain(result).numpy(), data + 1 + BATCH, 0)
    rows = []
    for source_name, call, count in (
        ("Python", ours, 1),
        ("Python", ours, BATCH),
        ("TinyJit", replayed, BATCH),
    ):
        best = best_times(
            {"uopc": partial(call, count), "bare": partial(bare.launch_and_wait, count)}
        )
        each = [duration(seconds / count) for seconds in best.values()]
        rows.append([source_name, count, *each, f"{best['uopc'] / best['bare']:.2f}", "<= 1.5"])
    print_table(["From", "Launches for each wait", "uopc", "Bare", "Ratio", "Target"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as caches:
        os.environ.update(UOPC_CACHE_DIR=f"{caches}/uopc", POCL_CACHE_DIR=f"{caches}/pocl")
        Device.DEFAULT = "CL"
        print_setting()
        many_kernels()
        launches(caches)
