"""Runs 70 small kernels: cold, again, and after the device's context is released."""

import numpy as np

from uopc import Device, Tensor, dtypes
from uopc.func import Func, Param, Var
from uopc.helpers import Timing

x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])


def adder(source: Param, amount: int, on_gpu: bool) -> Func:
    add = Func(f"add_{amount}")
    add[y, x] = source[y, x] + amount
    return add.gpu_tile(x, y, xi, yi, 16, 16) if on_gpu else add.vectorize(x, 16)


def run_all(source: Param, adders: list[Func]) -> np.ndarray:
    current, spare = (Tensor(np.zeros((32, 32), np.int32)) for _ in range(2))
    for add in adders:
        source.set(current)
        current, spare = add.realize(spare), current
    return current.numpy()


def main(kernels: int = 70) -> None:
    device, source = Device[Device.DEFAULT], Param(dtypes.int32, 2)
    adders = [adder(source, n + 1, device.renderer.has_local) for n in range(kernels)]
    for run in ("cold", "cached", "after release"):
        if run == "after release":
            device.release()
        with Timing(f"{run}: "):
            result = run_all(source, adders)
        assert (result == kernels * (kernels + 1) // 2).all()


if __name__ == "__main__":
    main()
