"""Programs whose lengths, scalars or offsets keep changing: a first pass beside a warm one.

The first is of a new process, and includes all compiling. Nothing is declared to be a Variable.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from report import command_line, report
from timing import Array, Run, Workload, normal

from uopc import Tensor, TinyJit

Pass = Callable[[], Array]


def encoder(
    layers: int, width: int, heads: int, wrap: Callable[..., Callable[..., Tensor]]
) -> Pass:
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    table, *arrays = normal([(1000, width), *shapes * layers])
    embedding, weights = Tensor(table), [Tensor(a / len(a) ** 0.5) for a in arrays]
    random = np.random.default_rng(0)
    sentences = [random.integers(0, 1000, (1, n), np.int32) for n in random.permutation(200) + 8]

    @wrap
    def embed(tokens: Tensor) -> Tensor:
        x = embedding[tokens]
        for layer in range(layers):
            attend, out, up, down = weights[4 * layer : 4 * layer + 4]
            q, k, v = (x @ attend).reshape(1, -1, 3, heads, width // heads).permute(2, 0, 3, 1, 4)
            attended = q.scaled_dot_product_attention(k, v).transpose(1, 2).reshape(x.shape)
            x = (x + attended @ out).layernorm()
            x = (x + (x @ up).gelu() @ down).layernorm()
        return x.mean(1)

    return lambda: np.concatenate([embed(Tensor(tokens)).numpy() for tokens in sentences])


def scalars() -> Pass:
    x = Tensor(normal([(256,)])[0])
    return lambda: np.array([(x * (1 + i / 7)).max().item() for i in range(10_000)])


def offsets() -> Pass:
    x = Tensor(normal([(10_256,)])[0])
    return lambda: np.array([x[i : i + 256].max().item() for i in range(10_000)])


def after(untimed_passes: int, make: Callable[[], Pass]) -> Run:
    run = make()
    for _ in range(untimed_passes):
        run()
    return run


def workload(name: str, make: Callable[[], Pass]) -> Workload:
    sides = {"first": partial(after, 0, make), "warm": partial(after, 1, make)}
    return Workload(name, sides, "warm", how="cold", tolerance=1e-3, peers_leeway=1)


WORKLOADS = [
    workload("200 lengths: 6 layers of 384", partial(encoder, 6, 384, 12, lambda f: f)),
    workload("200 lengths: 6 layers of 384, TinyJit", partial(encoder, 6, 384, 12, TinyJit)),
    workload("200 lengths: 2 layers of 128", partial(encoder, 2, 128, 2, lambda f: f)),
    workload("10,000 scalars", scalars),
    workload("10,000 offsets", offsets),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
