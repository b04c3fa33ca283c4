"""A small transformer with random weights, for any library with tinygrad's Tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from workloads import softmax_of

LAYERS, WIDTH, HEADS, TOKENS = 4, 64, 4, 16


def _normalized(x: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _forward(
    weights: Mapping[str, Any],
    x: Any,
    normalized: Callable[[Any], Any],
    softmax: Callable[[Any], Any],
    gelu: Callable[[Any], Any],
    swapped: Callable[[Any, int, int], Any],
) -> Any:
    def linear(name: str, x: Any) -> Any:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    for layer in range(LAYERS):
        inputs = normalized(x)
        q, k, v = (
            swapped(linear(f"{layer}.{name}", inputs).reshape(TOKENS, HEADS, -1), 0, 1)
            for name in "qkv"
        )
        attended = softmax(q @ swapped(k, 1, 2) * (WIDTH // HEADS) ** -0.5) @ v
        x = x + linear(f"{layer}.out", swapped(attended, 0, 1).reshape(TOKENS, WIDTH))
        x = x + linear(f"{layer}.down", gelu(linear(f"{layer}.up", normalized(x))))
    return normalized(x)


class Transformer:
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        shapes = dict.fromkeys(("q", "k", "v", "out"), (WIDTH, WIDTH))
        shapes |= {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
        self.input = random.standard_normal((TOKENS, WIDTH), np.float32)
        self.weights = {
            f"{layer}.{name}.{part}": random.standard_normal(size, np.float32) / shape[0] ** 0.5
            for layer in range(LAYERS)
            for name, shape in shapes.items()
            for part, size in (("weight", shape), ("bias", shape[1:]))
        }

    def on_tensors(self, weights: Mapping[str, Any], x: Any) -> Any:
        tensor = type(x)
        return _forward(weights, x, tensor.layernorm, tensor.softmax, tensor.gelu, tensor.transpose)

    def expected(self) -> Any:
        x = self.input.astype(np.float64)
        return _forward(self.weights, x, _normalized, softmax_of, _gelu, np.swapaxes)
