"""One program, run again and again with other sizes, offsets and scalars, beside NumPy."""

import random

import numpy as np
from numpy.testing import assert_array_equal

from uopc import Tensor

# Each takes a matrix of int32, whose arithmetic is exact, a number from 1 up, and the library.
STEPS = [
    lambda x, k, lib: x * k + 3,
    lambda x, k, lib: x // k - x % (k + 1),
    lambda x, k, lib: (x.astype(np.int8) if lib is np else x.cast("int8")) + k % 100 + x,
    lambda x, k, lib: x.T,
    lambda x, k, lib: x[::-1],
    lambda x, k, lib: x[k % x.shape[0] :],
    lambda x, k, lib: x[:, : k % x.shape[1] + 1],
    lambda x, k, lib: x[:, k % x.shape[1] :][:, :3],
    lambda x, k, lib: x[:, :: k % 3 + 1],
    lambda x, k, lib: np.pad(x, (1, k % 4)) if lib is np else x.pad(((1, k % 4),) * 2),
    lambda x, k, lib: x.reshape(x.shape[1], x.shape[0]),
    lambda x, k, lib: x.T.reshape(-1)[1:].reshape(1, -1) if x.shape[0] > 1 else x,
    lambda x, k, lib: x - total(x, 0)[None],
    lambda x, k, lib: x - x.max(1)[:, None],
    lambda x, k, lib: x + total(x, None),
    lambda x, k, lib: x.cumsum(1, dtype=x.dtype),
    lambda x, k, lib: (x % 7) @ (x.T % 5) if x.shape[0] < 300 else x,
    lambda x, k, lib: x + count(x, 1) * k,
    lambda x, k, lib: x[count(x, 0) * k % x.shape[0]],
    lambda x, k, lib: np.tril(x) if lib is np else x.tril(),
    lambda x, k, lib: np.concatenate([x, x[:2] * 2]) if lib is np else x.cat(x[:2] * 2),
    lambda x, k, lib: x if lib is np else x.contiguous(),
    lambda x, k, lib: overwritten(x.copy() if lib is np else x.clone(), k),
]


def total(x, axis):
    return x.sum(axis, dtype=x.dtype)


def count(x, axis):
    numbers = np if isinstance(x, np.ndarray) else Tensor
    return numbers.arange(x.shape[axis], dtype=x.dtype, device=x.device)


def overwritten(x, k):
    x[k % x.shape[0]] = k
    return x


def check_families(seed, device):
    rng = random.Random(seed)
    steps = rng.choices(STEPS, k=rng.randint(1, 4))
    most = rng.choice((12, 40) if device == "INTERP" else (12, 40, 150, 400))
    usual = [rng.randint(1, most), rng.randint(1, most), rng.randint(1, 50)]
    varies = [rng.random() < 0.6 for _ in usual]
    for run in range(10):
        rows, columns, k = (
            rng.randint(max(value * 2 // 3, 1), value + 3) if is_varying else value
            for value, is_varying in zip(usual, varies, strict=True)
        )
        expected = np.random.default_rng(run).integers(-99, 100, (rows, columns), np.int32)
        result = Tensor(expected, device=device)
        for step in steps:
            expected, result = step(expected, k, np), step(result, k, Tensor)
        names = [STEPS.index(step) for step in steps]
        assert_array_equal(result.numpy(), expected, f"seed {seed}: {names}, {rows, columns, k}")
