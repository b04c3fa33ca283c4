"""Hand-scheduled kernels on the CPU, beside Halide with the same schedules."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np
from timing import best_times, check, duration, print_setting, print_table, seconds_of

import uopc
from uopc import Tensor, dtypes
from uopc.func import Func, Param, Var

KERNELS, PRODUCT_SIZE, STEP, IMAGE = 70, 10 * 2**20, 1024, (1920, 2560)
LANES = hl.get_jit_target_from_environment().natural_vector_size(hl.Int(32))
Call = Callable[[], Any]


def our_adders() -> Call:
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


def their_adders() -> Call:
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


def cold_seconds(define: Callable[[], Call]) -> float:
    uopc._core.clear_programs()
    run, results = define(), []
    seconds = seconds_of(lambda: results.append(run()))
    check("70 kernels", results[0], np.full((32, 32), KERNELS * (KERNELS + 1) // 2), 0)
    return seconds


def runs(ours: Func, theirs: Any, name: str, expected: Any) -> dict[str, Call]:
    """Each writes to an output that is already there."""
    out, buffer = ours.realize(expected.shape), hl.Buffer(np.empty_like(expected)).copy()
    theirs.realize(buffer)
    check(name, out.numpy(), expected, 0)
    check(name, np.array(buffer), expected, 0)
    return {"uopc": lambda: ours.realize(out), "Halide": lambda: theirs.realize(buffer)}


def product(dtype: str) -> dict[str, Call]:
    values = (np.arange(PRODUCT_SIZE + STEP) % 37).astype(dtype)
    funcs = []
    for f, x, source in (
        (Func(), Var("x"), Tensor(values)),
        (hl.Func(), hl.Var("x"), hl.Buffer(values).copy()),
    ):
        f[x] = source[x] * source[x + STEP]
        funcs.append(f.bound(x, 0, PRODUCT_SIZE).vectorize(x, LANES).parallel(x, 4096))
    return runs(*funcs, "product", values[:PRODUCT_SIZE] * values[STEP:])


def blur(dtype: str, is_tiled: bool, is_clamped: bool = False) -> dict[str, Call]:
    """Rows and then columns of three, in two kernels or else in one that is tiled."""
    edge = 0 if is_clamped else 2
    image = np.random.default_rng(0).integers(0, 4096, np.add(IMAGE, edge)).astype(dtype)
    lanes, funcs = LANES * 4 // image.itemsize, []

    def mean(a: Any, b: Any, c: Any) -> Any:
        return (a + b + c) // 3 if dtype == "uint16" else (a + b + c) * 0.25

    param, their_param = Param(Tensor(image).dtype, 2), hl.ImageParam(hl.Buffer(image).type(), 2)
    param.set(image)
    their_param.set(hl.Buffer(image).copy())
    clamped = hl.BoundaryConditions.repeat_edge(their_param)
    for new_func, new_var, at, read in (
        (
            Func,
            Var,
            lambda y, x: (y, x),
            (lambda y, x: param.clamped(y - 1, x - 1)) if is_clamped else lambda y, x: param[y, x],
        ),
        (
            hl.Func,
            hl.Var,
            lambda y, x: (x, y),
            (lambda y, x: clamped[x - 1, y - 1]) if is_clamped else lambda y, x: their_param[x, y],
        ),
    ):
        x, y, xi, yi = map(new_var, ["x", "y", "xi", "yi"])
        rows, both = new_func("rows"), new_func("both")
        rows[at(y, x)] = mean(*(read(y, x + d) for d in range(3)))
        both[at(y, x)] = mean(*(rows[at(y + d, x)] for d in range(3)))
        if is_tiled:
            both.tile(x, y, xi, yi, 256, 32).vectorize(xi, lanes).parallel(y)
        else:
            rows.compute_root().vectorize(x, lanes).parallel(y, 16)
            both.vectorize(x, lanes).parallel(y, 16)
        funcs.append(both)
    padded = np.pad(image, 1, "edge") if is_clamped else image
    across = mean(padded[:, :-2], padded[:, 1:-1], padded[:, 2:])
    return runs(*funcs, "blur", mean(across[:-2], across[1:-1], across[2:]))


def main() -> None:
    uopc.Device.DEFAULT = "CPU"
    os.environ.setdefault("HL_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    print_setting("halide")
    colds = {"uopc": our_adders, "Halide": their_adders}
    results = {
        "70 kernels, cold": {
            name: min(cold_seconds(define) for _ in range(3)) for name, define in colds.items()
        }
    }
    for name, make in {
        "70 kernels, cached": lambda: {side: define() for side, define in colds.items()},
        "blur, uint16, two kernels": lambda: blur("uint16", False),
        "blur, uint16, tiled": lambda: blur("uint16", True),
        "blur, float32, two kernels": lambda: blur("float32", False),
        "blur, float32, tiled": lambda: blur("float32", True),
        "blur, float32, clamped, two kernels": lambda: blur("float32", False, True),
        "blur, float32, clamped, tiled": lambda: blur("float32", True, True),
        "product, float32": lambda: product("float32"),
        "product, float16": lambda: product("float16"),
    }.items():
        results[name] = best_times(make())
    print_table(
        ["work", "uopc", "Halide", "ratio"],
        [
            [name, *map(duration, times.values()), f"{times['Halide'] / times['uopc']:.2f}"]
            for name, times in results.items()
        ],
    )
    gain = results["product, float32"]["uopc"] / results["product, float16"]["uopc"]
    print(f"In uopc the product is {gain:.2f} times as fast in float16 as in float32.")


if __name__ == "__main__":
    main()
