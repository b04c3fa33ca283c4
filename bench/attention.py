"""Causal attention and a transformer's training step, in time and in memory, beside PyTorch.

Each library runs each workload in a process of its own, so that its peak memory is its alone.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from networks import network, random
from report import command_line, report
from timing import Array, Run, Timed, Workload, timed
from workloads import functional, sizes, torch

LAYERS, HEAD_WIDTH, VOCABULARY = 3, 32, 1000


def attention_in_uopc(with_gradients: bool, *arrays: Array) -> Run:
    from uopc import Tensor

    q, k, v = (Tensor(array, requires_grad=with_gradients).realize() for array in arrays[:3])
    slope = Tensor(arrays[3]).realize()

    def gradients() -> tuple[Tensor, ...]:
        found = q.scaled_dot_product_attention(k, v, is_causal=True).gradient(
            q, k, v, gradient=slope
        )
        Tensor.realize(*found)
        return tuple(found)

    if with_gradients:
        return partial(samples_of, gradients)
    return lambda: q.scaled_dot_product_attention(k, v, is_causal=True).realize()


def attention_in_pytorch(with_gradients: bool, *arrays: Array) -> Run:
    inputs = [torch.tensor(array, requires_grad=with_gradients) for array in arrays[:3]]
    attend = partial(functional.scaled_dot_product_attention, *inputs, is_causal=True)
    slope = torch.tensor(arrays[3])
    if with_gradients:
        return partial(samples_of, lambda: torch.autograd.grad(attend(), inputs, slope))
    return attend


def samples_of(gradients: Callable[[], Any]) -> Timed:
    """The last head of each gradient, which is copied out after the time is taken."""
    found, seconds = timed(gradients)
    return Timed(np.stack([gradient[-1, -1].numpy() for gradient in found]), seconds)


def attention(with_gradients: bool, *shape: int) -> Workload:
    sides = {
        "uopc": partial(attention_in_uopc, with_gradients),
        "PyTorch": partial(attention_in_pytorch, with_gradients),
    }
    name = f"causal attention{' and gradients' if with_gradients else ''}: {sizes(*shape)}"
    return Workload(name, sides, "PyTorch", [shape] * 4, how="apart")


def transformer_weights(length: int, width: int) -> dict[str, Array]:
    matrices = {"qkv": (3, 1), "out": (1, 1), "up": (4, 1), "down": (1, 4)}
    weights = {"tokens": random(VOCABULARY, width), "places": random(length, width)}
    weights["head"] = random(VOCABULARY + 1, width)[1:] / np.float32(width**0.5)
    for layer in range(LAYERS):
        for name, (outputs, inputs) in matrices.items():
            matrix = random(outputs * width + layer, inputs * width)[layer:]
            weights[f"{layer}.{name}"] = matrix / np.float32((inputs * width) ** 0.5)
            weights[f"{layer}.{name}.bias"] = np.zeros(outputs * width, np.float32)
    for name in ("last", *(f"{layer}.{part}" for layer in range(LAYERS) for part in "ab")):
        weights[name], weights[f"{name}.bias"] = np.ones(width, "f4"), np.zeros(width, "f4")
    return weights


def token_ids(batch: int, length: int) -> tuple[Array, Array]:
    ids = np.random.default_rng(0).integers(VOCABULARY, size=(batch, length + 1))
    return ids[:, :-1].copy(), ids[:, 1:].flatten()


def logits(x: Any, linear: Any, norm: Any, attend: Any, gelu: Any) -> Any:
    """Of pre-norm layers, for either library."""
    batch, length, width = x.shape
    for layer in range(LAYERS):
        packed = linear(norm(x, f"{layer}.a"), f"{layer}.qkv")
        q, k, v = (
            part.reshape(batch, length, -1, HEAD_WIDTH).transpose(1, 2)
            for part in packed.split(width, 2)
        )
        attended = attend(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, width)
        x = x + linear(attended, f"{layer}.out")
        x = x + linear(gelu(linear(norm(x, f"{layer}.b"), f"{layer}.up")), f"{layer}.down")
    return linear(norm(x, "last"), "head").reshape(batch * length, VOCABULARY)


def training_in_uopc(batch: int, length: int, width: int) -> Run:
    from uopc import Tensor, TinyJit, nn

    arrays = transformer_weights(length, width)
    weights = {name: Tensor(array, requires_grad=True) for name, array in arrays.items()}
    optimizer = nn.optim.AdamW(list(weights.values()), 1e-3, weight_decay=0.01)
    inputs = list(map(Tensor, token_ids(batch, length)))

    def linear(x: Tensor, name: str) -> Tensor:
        return x.linear(weights[name].T, weights.get(f"{name}.bias"))

    def norm(x: Tensor, name: str) -> Tensor:
        return x.layernorm() * weights[name] + weights[f"{name}.bias"]

    @TinyJit
    @Tensor.train()
    def step(ids: Tensor, labels: Tensor) -> Tensor:
        x = weights["tokens"][ids] + weights["places"]
        optimizer.zero_grad()
        scores = logits(x, linear, norm, Tensor.scaled_dot_product_attention, Tensor.gelu)
        loss = scores.cross_entropy(labels).backward()
        optimizer.step()
        return loss

    return lambda: step(*inputs).item()


def training_in_pytorch(batch: int, length: int, width: int) -> Run:
    arrays = transformer_weights(length, width)
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    optimizer = torch.optim.AdamW(weights.values(), 1e-3, weight_decay=0.01)
    ids, labels = map(torch.tensor, token_ids(batch, length))
    gelu = partial(functional.gelu, approximate="tanh")

    def linear(x: Any, name: str) -> Any:
        return functional.linear(x, weights[name], weights.get(f"{name}.bias"))

    def norm(x: Any, name: str) -> Any:
        return functional.layer_norm(x, (width,), weights[name], weights[f"{name}.bias"])

    def step() -> float:
        x = functional.embedding(ids, weights["tokens"]) + weights["places"]
        optimizer.zero_grad()
        scores = logits(x, linear, norm, functional.scaled_dot_product_attention, gelu)
        loss = functional.cross_entropy(scores, labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def training(batch: int, length: int, width: int) -> Workload:
    name = f"transformer's training step: {sizes(batch, length, width)}"
    return network(name, training_in_uopc, training_in_pytorch, batch, length, width)


SHAPES = (8, 4, 64, 32), (8, 6, 256, 64), (2, 8, 333, 64), (1, 8, 2048, 64), (1, 2, 4099, 128)
WORKLOADS = [
    *(attention(with_gradients, *shape) for with_gradients in (False, True) for shape in SHAPES),
    *(training(*each) for each in ((16, 64, 128), (5, 199, 192), (4, 256, 384), (2, 512, 256))),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args(), with_peaks=True)
