"""A size that is a Variable, beside the same size as a constant.

Each side goes through neighbouring lengths in turn, under TinyJit. There are too many of them for
the Variable to get kernels for single values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from report import command_line, report
from timing import Run, Workload

from uopc import Tensor, TinyJit, Variable

N = -1  # in a shape, the size that changes
NEIGHBOURS = 12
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


def side(case: Case, first: int, is_variable: bool) -> Run:
    calls = []
    jitted = TinyJit(lambda *arguments: case.compute(*arguments).realize())
    for length in range(first, first + NEIGHBOURS):
        n = Variable("n", 1, 2**31 - 1).bind(length) if is_variable else length
        calls.append((n, *inputs_of(case, n, length)))
    return lambda: [jitted(*arguments) for arguments in calls][-1]


def workload(name: str, case: Case, first: int) -> Workload:
    sides = {
        "Variable": partial(side, case, first, True),
        "constant": partial(side, case, first, False),
    }
    return Workload(
        f"{name}: {first}", sides, "constant", checked_runs=3, tolerance=1e-3, repeats=NEIGHBOURS
    )


WORKLOADS = [workload(name, case, first) for name, case in CASES.items() for first in case.lengths]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
