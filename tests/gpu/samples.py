"""A sample of every kind of kernel that a GPU's default schedule makes. It needs no pytest.

Each case maps arrays to a result in the same way for NumPy and for Tensors, or has a form for each.
Values are small whole numbers, so that no order of summing changes a result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from uopc import Tensor, Variable

BOUND_LENGTH = 45


class Case(NamedTuple):
    shapes: list
    compute: Callable
    expect: Callable | None = None
    dtype: str = "float32"
    tolerance: float = 0


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def attention(shapes, dtype, tolerance):
    def expect(q, k, v):
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
        return softmax(np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)) @ v

    def compute(q, k, v):
        return q.scaled_dot_product_attention(k, v, is_causal=True)

    return Case(shapes, compute, expect, dtype, tolerance)


def convolved(x, w):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwyx,ocyx->nohw", windows, w)


def scattered(x, values, how=np.add):
    how.at(x, (np.abs(values).astype(int), np.arange(x.shape[1])), values)
    return x


def product(shapes, compute, dtype="float32"):
    return Case(shapes, compute, dtype=dtype)


def convolution(shapes, dtype):
    return Case(shapes, lambda x, w: x.conv2d(w, padding=1), convolved, dtype)


def of_bytes(shapes, compute, dtype):
    """Negative values wrap to the largest unsigned bytes."""
    return Case(
        shapes,
        lambda *x: compute(*(each.cast(t).cast("int32") for each, t in zip(x, dtype, strict=True))),
        lambda *x: compute(
            *(
                (each % 256 if t == "uint8" else each).astype(int)
                for each, t in zip(x, dtype, strict=True)
            )
        ),
        "int8",
    )


def symbolic(shapes, compute):
    def bound(*arrays):
        return compute(Variable("n", 1, 80).bind(BOUND_LENGTH), *arrays)

    return Case(shapes, bound, lambda *arrays: compute(BOUND_LENGTH, *arrays))


CASES = {
    "attention": attention([(2, 35, 8), (2, 35, 8), (2, 35, 6)], "float32", 1e-5),
    "attention_of_halves": attention([(100, 16), (90, 16), (90, 16)], "float16", 3e-3),
    "scalar": Case([(), ()], lambda x, y: x * y),
    "elementwise": Case([(8192,), (8192,)], lambda x, y: x * y + 1),
    "elementwise with a tail": Case([(9001,), (9001,)], lambda x, y: x - y, dtype="int16"),
    "packed halves": Case([(9000,), (9000,)], lambda x, y: x * y - x, dtype="float16"),
    "bytes": Case([(8200,)], lambda x: x * x, dtype="int8"),
    "misaligned": Case([(5001,)], lambda x: x[1:] + x[:-1], dtype="float64"),
    "broadcast": Case([(3, 1, 5, 1, 7), (2, 1, 90, 7)], lambda x, y: x + y),
    "padded": Case(
        [(70, 60)], lambda x: x.pad(((1, 1), (2, 2))), lambda x: np.pad(x, [(1,), (2,)])
    ),
    "transposed": Case([(132, 128)], lambda x: x.T + 1),
    "short sums": Case([(300, 5)], lambda x: x.sum(1)),
    "row sums": Case([(6, 1000)], lambda x: x.sum(1)),
    "many row maxima": Case([(515, 37)], lambda x: (x - 5).max(1), dtype="int32"),
    "column sums": Case([(100, 70)], lambda x: x.sum(0)),
    "channel sums": Case([(9, 3, 20)], lambda x: x.sum((0, 2)), dtype="int64"),
    "long sum": Case([(40003,)], lambda x: x.sum()),
    "two sums": Case([(4, 64), (4, 100)], lambda x, y: x.sum(1) * y.max(1)),
    "softmax": Case([(5, 260)], lambda x: x.softmax(), softmax, tolerance=1e-5),
    "layer norm": Case([(3, 2, 77)], lambda x: x.layernorm(), normalised, tolerance=1e-5),
    "scan": Case([(40, 9)], lambda x: x.cumsum(0)),
    "row scans": Case([(3, 1101)], lambda x: x.cumsum(1), dtype="int64"),
    "long scan": Case([(11001, 3)], lambda x: x.cumsum(0)),
    "long running maximum": Case(
        [(5000,)],
        lambda x: (x.cumsum() - 9999).cummax()[0],
        lambda x: np.maximum.accumulate(x.cumsum() - 9999),
        "int32",
    ),
    "gather": Case(
        [(5, 40), (33,)], lambda x, i: x[i.cast("int32")], lambda x, i: x[i.astype(int)]
    ),
    "scatter": Case(
        [(3, 40), (6, 40)],
        lambda x, v: x.scatter_reduce(0, v.abs().cast("int32"), v, "sum"),
        scattered,
    ),
    "atomic scatter": Case(
        [(3, 5), (301, 5)],
        lambda x, v: x.scatter_reduce(0, v.abs(), v, "sum"),
        scattered,
        "int64",
    ),
    "atomic maximum": Case(
        [(3, 5), (301, 5)],
        lambda x, v: x.scatter_reduce(0, v.abs().cast("int32"), v, "amax"),
        lambda x, v: scattered(x, v, np.maximum),
    ),
    "vector by matrix": product([(96,), (96, 80)], lambda x, w: x @ w),
    "matrix by vector": product([(20, 256), (256,)], lambda w, x: w @ x, "float16"),
    "product": product([(64, 48), (48, 32), (32,)], lambda x, w, b: x @ w + b),
    "ragged products": product([(2, 33, 19), (2, 19, 35)], lambda x, w: x @ w, "int32"),
    "byte product": of_bytes([(33, 68), (35, 68)], lambda x, w: x @ w.T, ("int8", "int8")),
    "unsigned byte product": of_bytes([(17, 36), (36, 21)], lambda x, w: x @ w, ("uint8", "uint8")),
    "bytes by a vector": of_bytes([(7, 264), (267,)], lambda w, x: w @ x[:264], ("uint8", "int8")),
    "half product": product([(32, 96), (96, 64)], lambda x, w: x @ w, "float16"),
    "bfloat product": product([(40, 33), (17, 40)], lambda x, w: x.T @ w.T, "bfloat16"),
    "convolution": convolution([(2, 3, 6, 8), (16, 3, 3, 3)], "float32"),
    "half convolution": convolution([(1, 4, 5, 7), (17, 4, 3, 3)], "float16"),
    "symbolic sum": symbolic([(6, 80)], lambda n, x: x[:, :n].sum(1)),
    "symbolic product": symbolic([(20, 80), (80, 24)], lambda n, x, w: x[:, :n] @ w[:n]),
}


def prepared(name, device):
    """The case's result, not yet computed, and the value that it should have."""
    case, random = CASES[name], np.random.default_rng(0)
    arrays = [np.array(random.integers(-2, 3, shape), np.float64) for shape in case.shapes]
    held = "float32" if case.dtype == "bfloat16" else case.dtype
    inputs = [Tensor(array.astype(held), device).cast(case.dtype) for array in arrays]
    result = case.compute(*(x.contiguous() if held != case.dtype else x for x in inputs))
    return (result if held == case.dtype else result.float()).contiguous(), (
        case.expect or case.compute
    )(*arrays)


def compare(name, result, expected):
    tolerance = CASES[name].tolerance
    np.testing.assert_allclose(result.numpy(), expected, tolerance, tolerance, err_msg=name)


def check_all(device):
    cases = {name: prepared(name, device) for name in CASES}
    Tensor.realize(*(result for result, _ in cases.values()))  # so they are compiled together
    for name, case in cases.items():
        compare(name, *case)
