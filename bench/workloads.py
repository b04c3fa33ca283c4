"""Computations to time, written once for uopc and tinygrad and once more for NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray[Any, Any]


class Workload(NamedTuple):
    name: str
    shapes: tuple[tuple[int, ...], ...]
    on_tensors: Callable[..., Any]
    on_arrays: Callable[..., Any]
    units: int  # of work, by which different sizes can be compared

    def inputs(self) -> list[Array]:
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, np.float32) for shape in self.shapes]

    def expected(self, inputs: list[Array]) -> Any:
        return self.on_arrays(*(array.astype(np.float64) for array in inputs))


def elementwise(size: int) -> Workload:
    return Workload(
        f"five elementwise ops, {size:,}",
        ((size,), (size,)),
        lambda a, b: ((a * b + a) * 0.5 - b).relu(),
        lambda a, b: np.maximum((a * b + a) * 0.5 - b, 0),
        size,
    )


def sum_of_squares(size: int) -> Workload:
    def compute(a: Any) -> Any:
        return (a * a).sum()

    return Workload(f"sum of squares, {size:,}", ((size,),), compute, compute, size)


def axis_sum(rows: int, columns: int, axis: int) -> Workload:
    def compute(a: Any) -> Any:
        return a.sum(axis)

    name = f"sum over axis {axis}, {rows} x {columns}"
    return Workload(name, ((rows, columns),), compute, compute, rows * columns)


def matmul(rows: int, inner: int, columns: int) -> Workload:
    def compute(a: Any, b: Any) -> Any:
        return a @ b

    name = f"matmul, {rows} x {inner} x {columns}"
    shapes = (rows, inner), (inner, columns)
    return Workload(name, shapes, compute, compute, rows * inner * columns)


def transpose(rows: int, columns: int) -> Workload:
    return Workload(
        f"transpose, {rows} x {columns}",
        ((rows, columns),),
        lambda a: a.transpose().contiguous(),
        lambda a: np.ascontiguousarray(a.T),
        rows * columns,
    )


def softmax_of(a: Array) -> Any:
    weights = np.exp(a - a.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def softmax(rows: int, columns: int) -> Workload:
    name = f"softmax, {rows} x {columns}"
    return Workload(name, ((rows, columns),), lambda a: a.softmax(), softmax_of, rows * columns)


def convolution(channels: int, side: int) -> Workload:
    def on_arrays(x: Array, w: Array) -> Any:
        padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
        windows = sliding_window_view(padded, (3, 3), (2, 3))
        return np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)

    return Workload(
        f"3 x 3 convolution, {channels} x {side} x {side}",
        ((1, channels, side, side), (channels, channels, 3, 3)),
        lambda x, w: x.conv2d(w, padding=1),
        on_arrays,
        9 * (channels * side) ** 2,
    )
