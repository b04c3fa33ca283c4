"""A size that is a Variable, beside the same size as a constant.

Each side goes through neighbouring lengths in turn, under TinyJit. The figure is the speed
with the Variable, as a share of that with constants. Arguments choose workloads by part of a name.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from uopc import Tensor, TinyJit, Variable

N = -1  # in a shape, the size that changes
NEIGHBOURS, ROUNDS, TURN_SECONDS = 12, 5, 0.004
HEADS, CONTEXT = 4, 4096


class Case(NamedTuple):
    compute: Callable[..., Tensor]  # of the length and the inputs
    shapes: Sequence[tuple[int, ...]]
    lengths: tuple[int, ...] = (21, 180, 900)


def decode(n: Any, q: Tensor, *caches: Tensor) -> Tensor:
    k, v = (cache[:, :, :n].repeat_interleave(4, 1) for cache in caches)
    return q.scaled_dot_product_attention(k, v)


def encode(n: Any, x: Tensor, *weights: Tensor) -> Tensor:
    *projections, out, up, down = weights
    batch, _, width = x.shape
    inputs = x.layernorm()
    q, k, v = ((inputs @ w).reshape(batch, n, HEADS, -1).transpose(1, 2) for w in projections)
    attended = q.scaled_dot_product_attention(k, v).transpose(1, 2)
    x = x + (attended.reshape(batch * n, width) @ out).reshape(batch, n, width)
    return (x + (x.layernorm() @ up).gelu() @ down).mean(1)


def encoder_gradient(n: Any, x: Tensor, *weights: Tensor) -> Tensor:
    return encode(n, x, *weights).square().sum().gradient(weights[0])[0]


def product(_: Any, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def convolve(_: Any, x: Tensor, w: Tensor) -> Tensor:
    return x.conv2d(w, padding=1)


ENCODER = [(2, N, 128), *[(128, 128)] * 4, (128, 512), (512, 128)]
CASES = {
    "elementwise": Case(lambda _, x, y: (x * y + 1).relu(), [(256, N)] * 2),
    "transpose": Case(lambda _, x: x.T.contiguous(), [(256, N)]),
    "sum of all": Case(lambda _, x: x.sum(), [(N,)], (3000, 180_000, 3_000_000)),
    "sums of rows": Case(lambda _, x: x.sum(1), [(512, N)]),
    "sums of columns": Case(lambda _, x: x.sum(0), [(N, 1024)]),
    "softmax": Case(lambda _, x: x.softmax(), [(512, N)]),
    "layer norm": Case(lambda _, x: x.layernorm(), [(N, 512)]),
    "matmul, m": Case(product, [(N, 256), (256, 256)]),
    "matmul, n": Case(product, [(256, 256), (256, N)]),
    "matmul, k": Case(product, [(256, N), (N, 256)]),
    "convolution, batch": Case(convolve, [(N, 16, 14, 14), (32, 16, 3, 3)], (17, 40, 90)),
    "convolution, side": Case(convolve, [(1, 16, N, N), (32, 16, 3, 3)], (21, 50, 180)),
    "attention, prefill": Case(
        lambda _, q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True),
        [(1, HEADS, N, 64)] * 3,
    ),
    "attention, decoding": Case(
        decode, [(1, 4 * HEADS, 1, 64), *[(1, HEADS, CONTEXT, 64)] * 2], (21, 360, 3000)
    ),
    "encoder": Case(encode, ENCODER, (21, 90, 360)),
    "encoder's gradient": Case(encoder_gradient, ENCODER, (21, 90, 360)),
}


def inputs_of(case: Case, n: Any, length: int) -> list[Tensor]:
    random, tensors = np.random.default_rng(0), []
    for shape in case.shapes:
        sizes = [length if size == N else size for size in shape]
        data = Tensor(random.standard_normal(sizes, np.float32) / 8)
        tensors.append(data.reshape([n if size == N else size for size in shape]).realize())
    return tensors


def side(case: Case, lengths: range, is_variable: bool) -> Callable[[], list[Tensor]]:
    calls = []
    jitted = TinyJit(lambda *arguments: case.compute(*arguments).realize())
    for length in lengths:
        n = Variable("n", 1, 2**31 - 1).bind(length) if is_variable else length
        calls.append((n, *inputs_of(case, n, length)))
    return lambda: [jitted(*arguments) for arguments in calls]


def seconds_of(run: Callable[[], object]) -> float:
    best, end = math.inf, time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end:
        run()
        best = min(best, time.perf_counter() - start)
    return best / NEIGHBOURS


def compare(case: Case, first: int) -> tuple[float, float]:
    sides = [side(case, range(first, first + NEIGHBOURS), varies) for varies in (False, True)]
    for _ in range(3):
        for constant, variable in zip(*(run() for run in sides), strict=True):
            wanted, found = constant.numpy(), variable.reshape(constant.shape).numpy()
            np.testing.assert_allclose(found, wanted, atol=1e-3 * abs(wanted).max())
    rounds = [[seconds_of(run) for run in sides] for _ in range(ROUNDS)]
    with_constants, with_variable = map(min, zip(*rounds, strict=True))
    return with_constants, with_variable


if __name__ == "__main__":
    for name, case in CASES.items():
        if any(part in name for part in sys.argv[1:] or [""]):
            print(f"{name:20}", end="")
            for length in case.lengths:
                constant, variable = compare(case, length)
                print(f"{length:9}: {variable * 1e6:6.0f} us {constant / variable:4.2f}", end="")
            print(flush=True)
