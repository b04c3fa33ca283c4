"""A small transformer with random weights, for any library with tinygrad's Tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from timing import Array, Shapes, normal
from workloads import Compute, computation, normalized, softmax_of

LAYERS, WIDTH, HEADS, TOKENS = 4, 64, 4, 16
MATRICES = dict.fromkeys(("q", "k", "v", "out"), (WIDTH, WIDTH))
MATRICES |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
WEIGHTS = {
    f"{layer}.{name}.{part}": size
    for layer in range(LAYERS)
    for name, shape in MATRICES.items()
    for part, size in (("weight", shape), ("bias", shape[1:]))
}


def forward(
    x: Any, values: Sequence[Any], norm: Compute, softmax: Compute, gelu: Compute, swapped: Compute
) -> Any:
    weights = dict(zip(WEIGHTS, values, strict=True))

    def linear(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    for layer in range(LAYERS):
        inputs = norm(x)
        q, k, v = (
            swapped(linear(f"{layer}.{name}", inputs).reshape(TOKENS, HEADS, -1), 0, 1)
            for name in "qkv"
        )
        attended = softmax(q @ swapped(k, 1, 2) * (WIDTH // HEADS) ** -0.5) @ v
        x = x + linear(f"{layer}.out", swapped(attended, 0, 1).reshape(TOKENS, WIDTH))
        x = x + linear(f"{layer}.down", gelu(linear(f"{layer}.up", norm(x))))
    return norm(x)


def on_tensors(x: Any, *weights: Any) -> Any:
    tensor = type(x)
    return forward(x, weights, tensor.layernorm, tensor.softmax, tensor.gelu, tensor.transpose)


def on_arrays(x: Array, *weights: Array) -> Any:
    def gelu(x: Any) -> Any:
        return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    return forward(x, weights, normalized, softmax_of, gelu, np.swapaxes)


def draw(shapes: Shapes) -> list[Array]:
    x, *weights = normal(shapes)
    return [x, *(weight / len(weight) ** 0.5 for weight in weights)]


TRANSFORMER = (
    computation(
        "four-layer transformer", [(TOKENS, WIDTH), *WEIGHTS.values()], on_tensors, NumPy=on_arrays
    )
    .beside("tinygrad")
    ._replace(draw=draw, tolerance=1e-3, peers_leeway=1)
)
