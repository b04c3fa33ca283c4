"""Counts leading zeros with one GPU thread for each element. DEV chooses the device."""

import numpy as np

from uopc import Tensor
from uopc.func import Func, Var

COUNT = 128


def leading_zeros(numbers: Tensor) -> Func:
    i, counts = Var("i", COUNT), Func("leading_zeros")
    counts[i] = numbers[i].clz()
    return counts.bind(i, "threadIdx.x")


def main() -> None:
    rng = np.random.default_rng(0)
    for dtype in ("int32", "uint32", "int64", "uint64"):
        limits = np.iinfo(dtype)
        numbers = rng.integers(limits.min, limits.max, COUNT, dtype)
        numbers >>= rng.integers(0, limits.bits, COUNT, dtype)
        numbers[:4] = 0, 1, limits.min, limits.max
        expected = [limits.bits - (n % 2**limits.bits).bit_length() for n in numbers.tolist()]
        assert leading_zeros(Tensor(numbers)).realize().tolist() == expected
        print(f"{dtype}: {COUNT} counts are right")


if __name__ == "__main__":
    main()
