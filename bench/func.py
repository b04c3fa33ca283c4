"""Hand-scheduled kernels on the CPU, beside Halide with the same schedules."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
from report import command_line, report
from timing import Array, Program, Run, Workload, timed
from workloads import Lazy

import uopc
from uopc import Device, Tensor, dtypes
from uopc.func import Func, Param, Var

hl, as_halide = Lazy("halide"), Lazy("as_halide")

KERNELS, PRODUCT_SIZE, STEP, IMAGE = 70, 10 * 2**20, 1024, (1920, 2560)
LEVEL = Device["CPU"].description
LANES = 16 if "avx512" in LEVEL else 8 if "avx2" in LEVEL else 4  # of 32 bits


def our_adders() -> Run:
    x, y, source, adders = Var("x"), Var("y"), Param(dtypes.int32, 2), []
    for amount in range(1, KERNELS + 1):
        add = Func()
        add[y, x] = source[y, x] + amount
        adders.append(add.vectorize(x, LANES))
    spare = Tensor(np.zeros((32, 32), np.int32))

    def run() -> Any:
        current, other = Tensor(np.zeros((32, 32), np.int32)), spare
        for add in adders:
            source.set(current)
            add.realize(other)
            current, other = other, current
        return current.numpy()

    return run


def their_adders() -> Run:
    x, y, source, adders = hl.Var("x"), hl.Var("y"), hl.ImageParam(hl.Int(32), 2), []
    for amount in range(1, KERNELS + 1):
        add = hl.Func()
        add[x, y] = source[x, y] + amount
        adders.append(add.vectorize(x, LANES))
    buffers = [hl.Buffer(hl.Int(32), [32, 32]) for _ in range(2)]

    def run() -> Any:
        current, other = buffers
        current.fill(0)
        for add in adders:
            source.set(current)
            add.realize(other)
            current, other = other, current
        return np.array(current)

    return run


def all_added() -> Run:
    return lambda: np.full((32, 32), KERNELS * (KERNELS + 1) // 2)


def defined_anew(program: Program) -> Run:
    def run() -> Any:
        uopc._core.clear_programs()
        return timed(program())

    return run


def into_our_output(func: Func, shape: tuple[int, ...]) -> Run:
    out = func.realize(shape)
    return lambda: func.realize(out).realize()


def into_their_output(func: Any, shape: tuple[int, ...], dtype: Any) -> Run:
    out = hl.Buffer(np.empty(shape, dtype)).copy()

    def run() -> Any:
        func.realize(out)
        return out

    return run


def exact(name: str, ours: Program, theirs: Program, reference: Program) -> Workload:
    return Workload(name, {"uopc": ours, "Halide": theirs}, reference, tolerance=0)


def product(dtype: str) -> Workload:
    def define(f: Any, x: Any, source: Any) -> Any:
        f[x] = source[x] * source[x + STEP]
        return f.bound(x, 0, PRODUCT_SIZE).vectorize(x, LANES).parallel(x, 4096)

    def ours(values: Array) -> Run:
        return into_our_output(define(Func(), Var("x"), Tensor(values)), (PRODUCT_SIZE,))

    def theirs(values: Array) -> Run:
        func = define(hl.Func(), hl.Var("x"), hl.Buffer(values).copy())
        return into_their_output(func, (PRODUCT_SIZE,), dtype)

    def reference(values: Array) -> Run:
        return lambda: values[:PRODUCT_SIZE] * values[STEP:]

    return exact(f"product: {dtype}", ours, theirs, reference)._replace(
        draw=lambda _: [(np.arange(PRODUCT_SIZE + STEP) % 37).astype(dtype)]
    )


def blur(dtype: str, is_clamped: bool, is_tiled: bool) -> Workload:
    """Rows and then columns of three, in two kernels or else in one that is tiled."""
    lanes, shape = LANES * 4 // np.dtype(dtype).itemsize, np.add(IMAGE, 0 if is_clamped else 2)

    def mean(a: Any, b: Any, c: Any) -> Any:
        return (a + b + c) // 3 if dtype == "uint16" else (a + b + c) * 0.25

    def define(library: Any, image: Array) -> Any:
        x, y, xi, yi = map(library.Var, ["x", "y", "xi", "yi"])
        param = library.Param(getattr(dtypes, dtype), 2).set(image)
        source, margin = (library.repeat_edge(param), 1) if is_clamped else (param, 0)
        rows, both = library.Func("rows"), library.Func("both")
        rows[y, x] = mean(*(source[y - margin, x + d - margin] for d in range(3)))
        both[y, x] = mean(*(rows[y + d, x] for d in range(3)))
        if is_tiled:
            return both.tile(x, y, xi, yi, 256, 32).vectorize(xi, lanes).parallel(y)
        rows.compute_root().vectorize(x, lanes).parallel(y, 16)
        return both.vectorize(x, lanes).parallel(y, 16)

    def ours(image: Array) -> Run:
        return into_our_output(define(uopc.func, image), IMAGE)

    def theirs(image: Array) -> Run:
        return into_their_output(define(as_halide, image), IMAGE, dtype)

    def reference(image: Array) -> Run:
        padded = np.pad(image, 1, "edge") if is_clamped else image
        across = mean(padded[:, :-2], padded[:, 1:-1], padded[:, 2:])
        return lambda: mean(across[:-2], across[1:-1], across[2:])

    name = f"blur: {dtype}, {'clamped, ' * is_clamped}{'tiled' if is_tiled else 'two kernels'}"
    return exact(name, ours, theirs, reference)._replace(
        draw=lambda _: [np.random.default_rng(0).integers(0, 4096, shape).astype(dtype)]
    )


WORKLOADS = [
    exact(
        f"{KERNELS} kernels: cold",
        partial(defined_anew, our_adders),
        partial(defined_anew, their_adders),
        all_added,
    ),
    exact(f"{KERNELS} kernels: cached", our_adders, their_adders, all_added),
    *(
        blur(dtype, is_clamped, is_tiled)
        for dtype, is_clamped in (("uint16", False), ("float32", False), ("float32", True))
        for is_tiled in (False, True)
    ),
    product("float32"),
    product("float16"),
]

if __name__ == "__main__":
    os.environ.setdefault("HL_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    report(WORKLOADS, command_line(__doc__).parse_args())
