"""Seventy small kernels cold, cached and after release(), and a launch beside a bare one in C."""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from func import KERNELS, all_added
from report import command_line, report
from timing import Array, Program, Run, Timed, Workload, check, timed

from uopc import Device, Tensor, TinyJit, dtypes
from uopc.engine.realize import lower_schedule
from uopc.func import Func, Param, Var

BATCH = 100
DATA = np.arange(1024, dtype=np.int32)


def many_kernels() -> Run:
    x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])
    source, adders = Param(dtypes.int32, 2), [Func(f"add_{i}") for i in range(KERNELS)]
    for number, adder in enumerate(adders, 1):
        adder[y, x] = source[y, x] + number
        adder.gpu_tile(x, y, xi, yi, 16, 16)

    def run() -> Array:
        image = Tensor(np.zeros((32, 32), np.int32))
        for adder in adders:
            source.set(image)
            image = adder.realize((32, 32))
        return image.numpy()

    return run


def after_release() -> Run:
    kernels = many_kernels()

    def run() -> Timed:
        Device["CL"].release()
        return timed(kernels)

    return run


def from_python(count: int) -> Run:
    result = Tensor(DATA) + count
    (item,) = lower_schedule(result.schedule())
    item.run()

    def run() -> Tensor:
        for _ in range(count):
            item.prg(item.bufs)
        return result

    return run


def replayed(count: int) -> Run:
    @TinyJit
    def chain(x: Tensor) -> Tensor:
        for _ in range(count):
            x = (x + 1).contiguous()
        return x.realize()

    return partial(chain, Tensor(DATA).realize())


@cache
def bare_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_name("bare_opencl.c"), f"{folder}/bare.so"
        flags = "-O2", "-shared", "-fPIC"
        subprocess.check_call(["cc", *flags, source, "-l:libOpenCL.so.1", "-o", path])
        library = ctypes.CDLL(path)
    if status := library.prepare() or library.launch_and_wait(1):
        raise RuntimeError(f"OpenCL error {status}")
    return library


def launches(source: str, program: Program, count: int) -> Workload:
    """The bare launches have no result, so ours are checked here."""

    def ours() -> Run:
        run = program(count)
        for _ in range(4):
            check(source, run().numpy(), DATA + count, 0)
        return run

    sides = {"uopc": ours, "bare": lambda: partial(bare_library().launch_and_wait, count)}
    return Workload(f"launch: from {source}, {count} a wait", sides, reference=None, repeats=count)


def kernels(state: str, program: Program) -> Workload:
    return Workload(f"{KERNELS} kernels: {state}", {"uopc": program}, all_added, tolerance=0)


WORKLOADS = [
    kernels("cold", many_kernels)._replace(how="cold"),
    kernels("cached", many_kernels),
    kernels("after release()", after_release),
    launches("Python", from_python, 1),
    launches("Python", from_python, BATCH),
    launches("TinyJit", replayed, BATCH),
]

if __name__ == "__main__":
    os.environ["DEV"] = "CL"
    report(WORKLOADS, command_line(__doc__).parse_args())
