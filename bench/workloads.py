"""Computations on arrays, each written as a user of each library would write it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from timing import Array, Run, Shapes, Workload

Compute = Callable[..., Any]


class Lazy:
    """A module that is imported on first use, so that a process has only those that it times."""

    def __init__(self, name: str):
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        return vars(self).setdefault(attribute, value)


jax, jnp, torch, functional = map(Lazy, ["jax", "jax.numpy", "torch", "torch.nn.functional"])


def tensors_of(library: str, *arrays: Array) -> list[Any]:
    """For uopc or tinygrad. No copy is still under way when they are returned."""
    module = importlib.import_module(library)
    tensors = [module.Tensor(array).realize() for array in arrays]
    module.Device[module.Device.DEFAULT].synchronize()
    return tensors


class Call(NamedTuple):
    """The program that calls a function on a library's own copies of the inputs."""

    library: str
    function: Compute

    def __call__(self, *arrays: Array) -> Run:
        function = self.function
        if self.library == "NumPy":
            return partial(function, *arrays)
        if self.library == "PyTorch":
            return partial(function, *map(torch.tensor, arrays))
        if self.library == "JAX":
            return partial(jax.jit(function), *map(jax.device_put, arrays))
        tensors = tensors_of(self.library, *arrays)
        return lambda: function(*tensors).realize()


def in_doubles(function: Compute) -> Callable[..., Run]:
    return lambda *arrays: lambda: function(*(array.astype(np.float64) for array in arrays))


def computation(name: str, shapes: Shapes, function: Compute, **others: Compute) -> Workload:
    """`others` has the function of each library in which it is spelt differently."""
    libraries = "uopc", "NumPy", "PyTorch", "JAX", "tinygrad"
    functions = dict.fromkeys(libraries, function) | others
    sides = {library: Call(library, each) for library, each in functions.items()}
    return Workload(name, sides, in_doubles(functions["NumPy"]), shapes)


def sizes(*lengths: int) -> str:
    return " x ".join(map(str, lengths))


def elementwise(size: int) -> Workload:
    def on_arrays(library: Any, a: Any, b: Any) -> Any:
        return library.maximum((a * b + a) * 0.5 - b, 0)

    return computation(
        f"five elementwise ops: {size}",
        [(size,), (size,)],
        lambda a, b: ((a * b + a) * 0.5 - b).relu(),
        NumPy=partial(on_arrays, np),
        JAX=partial(on_arrays, jnp),
    )


def total(size: int) -> Workload:
    return computation(f"full sum: {size}", [(size,)], lambda a: a.sum())


def sum_of_squares(size: int) -> Workload:
    return computation(f"sum of squares: {size}", [(size,)], lambda a: (a * a).sum())


def axis_sum(axis: int, *shape: int) -> Workload:
    name = f"sum of {'rows' if axis else 'columns'}: {sizes(*shape)}"
    return computation(name, [shape], lambda a: a.sum(axis))


def transpose(*shape: int) -> Workload:
    return computation(
        f"transpose: {sizes(*shape)}",
        [shape],
        lambda a: a.T.contiguous(),
        NumPy=lambda a: a.T.copy(),
        JAX=lambda a: a.T,
    )


def softmax_of(a: Array) -> Any:
    weights = np.exp(a - a.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def softmax(*shape: int) -> Workload:
    return computation(
        f"softmax: {sizes(*shape)}",
        [shape],
        lambda a: a.softmax(-1),
        NumPy=softmax_of,
        JAX=lambda a: jax.nn.softmax(a),
    )


def normalized(a: Any) -> Any:
    centred = a - a.mean(-1, keepdims=True)
    return centred * ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** -0.5


def layer_norm(rows: int, columns: int) -> Workload:
    def on_arrays(a: Any, weight: Any, bias: Any) -> Any:
        return normalized(a) * weight + bias

    return computation(
        f"layer norm: {sizes(rows, columns)}",
        [(rows, columns), (columns,), (columns,)],
        lambda a, weight, bias: a.layernorm() * weight + bias,
        NumPy=on_arrays,
        PyTorch=lambda a, weight, bias: functional.layer_norm(a, (columns,), weight, bias),
        JAX=on_arrays,
    )


def matmul(*lengths: int, kind: str = "matmul") -> Workload:
    *batch, rows, inner, columns = lengths
    shapes = (*batch, rows, inner), (*batch, inner, columns)
    return computation(f"{kind}: {sizes(*lengths)}", shapes, lambda a, b: a @ b)


def transposed_matmul(side: str, rows: int, inner: int, columns: int) -> Workload:
    name = f"transposed matmul: {sizes(rows, inner, columns)}, {side}"
    if side == "left":
        return computation(name, [(inner, rows), (inner, columns)], lambda a, b: a.T @ b)
    return computation(name, [(rows, inner), (columns, inner)], lambda a, b: a @ b.T)


def matrix_vector(side: str, rows: int, columns: int) -> Workload:
    name = f"matrix-vector: {sizes(rows, columns)}, vector {side}"
    shapes = [(rows,), (rows, columns)] if side == "left" else [(rows, columns), (columns,)]
    return computation(name, shapes, lambda a, b: a @ b)


def dense_layer(rows: int, inner: int, columns: int) -> Workload:
    return computation(
        f"matmul, bias, relu: {sizes(rows, inner, columns)}",
        [(rows, inner), (inner, columns), (columns,)],
        lambda a, b, bias: (a @ b + bias).relu(),
        NumPy=lambda a, b, bias: np.maximum(a @ b + bias, 0),
        PyTorch=lambda a, b, bias: torch.addmm(bias, a, b).relu_(),
        JAX=lambda a, b, bias: jnp.maximum(a @ b + bias, 0),
    )


def convolution(
    batch: int, inputs: int, outputs: int, side: int, window: int, stride: int = 1, groups: int = 1
) -> Workload:
    pad = window // 2

    def on_arrays(x: Any, w: Any) -> Any:
        padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
        if groups == 1:
            return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)
        return np.einsum("nchwij,cij->nchw", windows, w[:, 0])

    kind = "depthwise" if groups > 1 else "strided" if stride > 1 else sizes(window, window)
    return computation(
        f"{kind} conv2d: {sizes(batch, inputs, side, side)} to {outputs}, {sizes(window, window)}",
        [(batch, inputs, side, side), (outputs, inputs // groups, window, window)],
        lambda x, w: x.conv2d(w, stride=stride, padding=pad, groups=groups),
        NumPy=on_arrays,
        PyTorch=lambda x, w: functional.conv2d(x, w, stride=stride, padding=pad, groups=groups),
        JAX=lambda x, w: jax.lax.conv_general_dilated(
            x, w, (stride, stride), [(pad, pad)] * 2, feature_group_count=groups
        ),
    )


def attention(*shape: int) -> Workload:
    def on_arrays(normalise: Compute, q: Any, k: Any, v: Any) -> Any:
        return normalise(q @ k.swapaxes(-1, -2) * shape[-1] ** -0.5) @ v

    return computation(
        f"attention: {sizes(*shape)}",
        [shape] * 3,
        lambda q, k, v: q.scaled_dot_product_attention(k, v),
        NumPy=partial(on_arrays, softmax_of),
        PyTorch=lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        JAX=lambda q, k, v: on_arrays(jax.nn.softmax, q, k, v),
    )
