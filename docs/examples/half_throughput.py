"""Multiplies ten million floats, then as many halves, which move half as many bytes."""

import timeit

import numpy as np

from uopc import Device, Tensor
from uopc.func import Func, Var

STEP = 1024


def product(values: Tensor, on_gpu: bool) -> Func:
    x, xi, f = Var("x"), Var("xi"), Func("product")
    f[x] = values[x] * values[x + STEP]
    f.bound(x, 0, len(values) - STEP)
    if on_gpu:
        return f.vectorize(x, 8 // values.dtype.itemsize).gpu_tile(x, xi, 32)
    return f.vectorize(x, 16).parallel(x, 4096)


def seconds_for(dtype: str, size: int) -> float:
    device = Device[Device.DEFAULT]
    values = (np.arange(size + STEP) % 37).astype(dtype)
    f = product(Tensor(values), device.renderer.has_local)
    out = f.realize()
    assert np.array_equal(out.numpy(), values[:size] * values[STEP:])
    return min(timeit.repeat(lambda: (f.realize(out), device.synchronize()), number=1))


def main(size: int = 10 * 2**20) -> None:
    single, half = seconds_for("float32", size), seconds_for("float16", size)
    print(f"float32: {single * 1e3:.2f} ms, float16: {half * 1e3:.2f} ms")
    print(f"float16 is {single / half:.2f} times as fast")


if __name__ == "__main__":
    main()
