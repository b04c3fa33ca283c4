"""The workloads of libraries.py, each written as a user of each library would write it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as functional
from numpy.lib.stride_tricks import sliding_window_view
from workloads import softmax_of

Compute = Callable[..., Any]


class Case(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]
    uopc: Compute
    numpy: Compute
    torch: Compute
    jax: Compute


def sizes(*lengths: int) -> str:
    return " x ".join(map(str, lengths))


def everywhere(name: str, shapes: tuple[tuple[int, ...], ...], compute: Compute) -> Case:
    return Case(name, shapes, compute, compute, compute, compute)


def elementwise(size: int) -> Case:
    def on_tensors(a: Any, b: Any) -> Any:
        return ((a * b + a) * 0.5 - b).relu()

    def on_arrays(library: Any, a: Any, b: Any) -> Any:
        return library.maximum((a * b + a) * 0.5 - b, 0)

    shapes = (size,), (size,)
    return Case(
        sizes(size), shapes, on_tensors, partial(on_arrays, np), on_tensors, partial(on_arrays, jnp)
    )


def total(size: int) -> Case:
    return everywhere(sizes(size), ((size,),), lambda a: a.sum())


def axis_sum(axis: int, rows: int, columns: int) -> Case:
    return everywhere(sizes(rows, columns), ((rows, columns),), lambda a: a.sum(axis))


def transpose(rows: int, columns: int) -> Case:
    def on_tensors(a: Any) -> Any:
        return a.T.contiguous()

    shapes = ((rows, columns),)
    return Case(
        sizes(rows, columns), shapes, on_tensors, lambda a: a.T.copy(), on_tensors, jnp.transpose
    )


def softmax(rows: int, columns: int) -> Case:
    def on_tensors(a: Any) -> Any:
        return a.softmax(-1)

    shapes = ((rows, columns),)
    return Case(sizes(rows, columns), shapes, on_tensors, softmax_of, on_tensors, jax.nn.softmax)


def layer_norm(rows: int, columns: int) -> Case:
    def on_arrays(a: Any, weight: Any, bias: Any) -> Any:
        centred = a - a.mean(-1, keepdims=True)
        scale = ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** -0.5
        return centred * scale * weight + bias

    return Case(
        sizes(rows, columns),
        ((rows, columns), (columns,), (columns,)),
        lambda a, weight, bias: a.layernorm() * weight + bias,
        on_arrays,
        lambda a, weight, bias: functional.layer_norm(a, (columns,), weight, bias),
        on_arrays,
    )


def matmul(rows: int, inner: int, columns: int, batch: tuple[int, ...] = ()) -> Case:
    shapes = (*batch, rows, inner), (*batch, inner, columns)
    return everywhere(sizes(*batch, rows, inner, columns), shapes, lambda a, b: a @ b)


def transposed_matmul(side: str, rows: int, inner: int, columns: int) -> Case:
    name = f"{sizes(rows, inner, columns)}, {side}"
    if side == "left":
        return everywhere(name, ((inner, rows), (inner, columns)), lambda a, b: a.T @ b)
    return everywhere(name, ((rows, inner), (columns, inner)), lambda a, b: a @ b.T)


def matrix_vector(side: str, rows: int, columns: int) -> Case:
    shapes = ((rows,), (rows, columns)) if side == "left" else ((rows, columns), (columns,))
    return everywhere(f"{sizes(rows, columns)}, vector {side}", shapes, lambda a, b: a @ b)


def dense_layer(rows: int, inner: int, columns: int) -> Case:
    return Case(
        sizes(rows, inner, columns),
        ((rows, inner), (inner, columns), (columns,)),
        lambda a, b, bias: (a @ b + bias).relu(),
        lambda a, b, bias: np.maximum(a @ b + bias, 0),
        lambda a, b, bias: torch.addmm(bias, a, b).relu_(),
        lambda a, b, bias: jnp.maximum(a @ b + bias, 0),
    )


def convolution(
    batch: int, inputs: int, outputs: int, side: int, window: int, stride: int = 1, groups: int = 1
) -> Case:
    pad = window // 2

    def on_arrays(x: Any, w: Any) -> Any:
        padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
        if groups == 1:
            return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)
        return np.einsum("nchwij,cij->nchw", windows, w[:, 0])

    return Case(
        f"{sizes(batch, inputs, side, side)} to {outputs}, {sizes(window, window)}",
        ((batch, inputs, side, side), (outputs, inputs // groups, window, window)),
        lambda x, w: x.conv2d(w, stride=stride, padding=pad, groups=groups),
        on_arrays,
        lambda x, w: functional.conv2d(x, w, stride=stride, padding=pad, groups=groups),
        lambda x, w: jax.lax.conv_general_dilated(
            x, w, (stride, stride), [(pad, pad)] * 2, feature_group_count=groups
        ),
    )


def attention(batch: int, heads: int, length: int, width: int) -> Case:
    def on_arrays(normalise: Compute, q: Any, k: Any, v: Any) -> Any:
        return normalise(q @ k.swapaxes(-1, -2) * width**-0.5) @ v

    return Case(
        sizes(batch, heads, length, width),
        ((batch, heads, length, width),) * 3,
        lambda q, k, v: q.scaled_dot_product_attention(k, v),
        partial(on_arrays, softmax_of),
        functional.scaled_dot_product_attention,
        partial(on_arrays, jax.nn.softmax),
    )


LENGTHS = 100_003, 1_000_000, 10_000_019, 100_000_000
MATRICES = (1024, 1024), (1021, 2053), (100_003, 24), (24, 100_003), (10_240, 10_240)
ROWS = (128, 768), (1024, 1024), (1021, 2053), (100_003, 24), (16, 50_257), (10_240, 4096)
PRODUCTS = (1021, 1021, 1021), (127, 2053, 509), (4096, 64, 4096), (64, 8192, 64), (8, 1024, 4096)

# Each group has the least speed that is wanted, relative to the fastest peer.
GROUPS: dict[str, tuple[float, list[Case]]] = {
    "fused elementwise": (1.0, [elementwise(size) for size in LENGTHS]),
    "full sum": (1.0, [total(size) for size in LENGTHS]),
    "sum of rows": (1.0, [axis_sum(1, *shape) for shape in MATRICES]),
    "sum of columns": (1.0, [axis_sum(0, *shape) for shape in MATRICES]),
    "transpose": (1.0, [transpose(*shape) for shape in MATRICES]),
    "softmax": (1.0, [softmax(*shape) for shape in ROWS]),
    "layer norm": (1.0, [layer_norm(*shape) for shape in ROWS]),
    "square matmul": (0.9, [matmul(size, size, size) for size in (128, 512, 1024, 4096)]),
    "odd matmul": (0.9, [matmul(*shape) for shape in PRODUCTS]),
    "transposed matmul": (
        0.9,
        [
            transposed_matmul(side, *shape)
            for side in ("left", "right")
            for shape in ((1024, 1024, 1024), (509, 1021, 251), (16, 768, 3072), (3072, 3072, 3072))
        ],
    ),
    "batched matmul": (
        0.9,
        [
            matmul(*shape, batch=(batch,))
            for batch, *shape in (
                (32, 128, 64, 128),
                (13, 127, 131, 61),
                (4096, 16, 16, 16),
                (40, 512, 512, 512),
            )
        ],
    ),
    "matrix-vector": (
        0.9,
        [
            matrix_vector(side, *shape)
            for side in ("left", "right")
            for shape in ((768, 3072), (2053, 1021), (100_003, 24), (10_240, 10_240))
        ],
    ),
    "matmul, bias, relu": (
        0.9,
        [dense_layer(*shape) for shape in ((1024,) * 3, *PRODUCTS[1:3], (10_240, 1024, 1024))],
    ),
    "3 x 3 conv2d": (
        0.9,
        [
            convolution(*shape, 3)
            for shape in (
                (1, 64, 64, 56),
                (1, 512, 512, 7),
                (3, 37, 53, 29),
                (1, 3, 16, 224),
                (10, 128, 128, 28),
            )
        ],
    ),
    "1 x 1 conv2d": (
        0.9,
        [
            convolution(*shape, 1)
            for shape in ((1, 256, 64, 56), (1, 2048, 512, 7), (3, 37, 53, 29), (10, 128, 512, 28))
        ],
    ),
    "strided conv2d": (
        0.9,
        [
            convolution(*shape, stride=2)
            for shape in (
                (1, 3, 64, 224, 7),
                (1, 256, 512, 14, 3),
                (3, 37, 53, 29, 3),
                (10, 64, 128, 56, 3),
            )
        ],
    ),
    "depthwise conv2d": (
        0.9,
        [
            convolution(batch, channels, channels, side, window, groups=channels)
            for batch, channels, side, window in (
                (1, 32, 112, 3),
                (1, 960, 7, 3),
                (3, 37, 29, 5),
                (10, 144, 56, 3),
            )
        ],
    ),
    "attention": (
        0.9,
        [
            attention(*shape)
            for shape in ((8, 12, 128, 64), (1, 12, 1024, 64), (3, 5, 509, 37), (1, 2, 10_240, 64))
        ],
    ),
}
