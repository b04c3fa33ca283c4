"""Products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    axes_of,
    axis_of,
    dtype_of,
    promoted,
    require,
    strong,
    tensor_of,
)
from uopc._numpy.table import computes, spells
from uopc.dtype import dtypes
from uopc.tensor import Tensor


@computes(np.matmul)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(a, b)
    return (a @ b).cast(a.dtype)


@computes(np.dot)
def _dot(a: Tensor, b: Tensor) -> Tensor:
    a, b = strong(a, b)
    if not (a.ndim and b.ndim):
        return (a * b + 0).cast(a.dtype)  # a sum, and so never -0.0
    return _matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@computes(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    a, b = strong(a, b)
    if type(axes) is int:
        require(axes >= 0)
        axes = range(-axes, 0), range(axes)
    left, right = (
        axes_of(side if type(side) is int else tuple(side), x.ndim)
        for side, x in zip(axes, (a, b), strict=True)
    )
    require([a.shape[i] for i in left] == [b.shape[i] for i in right])
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [i for i in range(b.ndim) if i not in right]
    length = math.prod(a.shape[i] for i in left)
    shape = [a.shape[i] for i in rows] + [b.shape[i] for i in columns]
    a, b = a.permute([*rows, *left]), b.permute([*right, *columns])
    return _matmul(a.reshape(-1, length), b.reshape(length, -1)).reshape(shape)


@spells(np.outer)
def _outer(a: Any, b: Any) -> Any:
    """As an elementwise op, it can be added to a matrix in place."""
    return np.ravel(a)[:, None] * np.ravel(b)


@computes(np.einsum)
def _einsum(formula: str, *operands: Any, optimize: Any = False) -> Tensor:
    require(isinstance(formula, str), "it has lists of axes in place of a formula")
    tensors = strong(*operands)
    samples = [np.zeros((1,) * x.ndim) for x in tensors]
    is_view = np.shares_memory(np.einsum(formula, *samples, optimize=optimize), samples[0])
    require(not is_view, "its result is a view")
    return Tensor.einsum(formula, *tensors).cast(tensors[0].dtype)


@computes(np.inner)
def _inner(a: Tensor, b: Tensor) -> Tensor:
    a, b = strong(a, b)
    return _tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@computes(np.vdot)
def _vdot(a: Tensor, b: Tensor) -> Tensor:
    return _tensordot(tensor_of(a).reshape(-1), tensor_of(b).reshape(-1), 1)


@computes(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Tensor, b: Tensor, /, *, axis: int = -1) -> Tensor:
    a, b = (_last(x, axis) for x in strong(a, b))
    require(a.shape[-1] == b.shape[-1])
    return _matmul(a.unsqueeze(-2), b.unsqueeze(-1))[..., 0, 0]


def _last(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return x.permute([*range(axis), *range(axis + 1, x.ndim), axis])


@computes(np.kron)
def _kron(a: Tensor, b: Tensor) -> Tensor:
    a, b = strong(a, b)
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([n for size in outer for n in (size, 1)])
    b = b.reshape([n for size in inner for n in (1, size)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner, strict=True)])


@computes(np.cross)
def _cross(a: Tensor, b: Tensor, *, axis: int = -1) -> Tensor:
    a, b = (_last(x, axis) for x in strong(a, b))
    require(a.shape[-1] == b.shape[-1] == 3 and dtype_of(a).kind != "b")
    terms = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return Tensor.stack(*terms, dim=axis)


def _slid(signal: Tensor, weights: Tensor, before: int, after: int) -> Tensor:
    """Products with each window, of which so many reach past each end of the signal."""
    size, width = len(signal), len(weights)
    require(dtype_of(signal).kind != "b")
    require(signal.ndim == weights.ndim == 1)

    def overhanging(x: Tensor, widths: tuple[int, int]) -> Tensor:
        inside = x.ones_like(dtype=dtypes.bool).pad(widths).unfold(0, width, 1)
        terms = x.pad(widths).unfold(0, width, 1) * (
            weights._widened() if x.is_floating_point() else weights
        )
        return inside.where(terms, 0).sum(1).cast(x.dtype)  # zero times a weight may be NaN

    pieces = [_matmul(signal.unfold(0, width, 1), weights)]
    if before:
        pieces.insert(0, overhanging(signal[: width - 1], (before, 0)))
    if after:
        pieces.append(overhanging(signal[size - width + 1 :], (0, after)))
    return Tensor.cat(*pieces)


def _overhangs(width: int, mode: str) -> tuple[int, int]:
    return {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1,) * 2}[mode]


@computes(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    a, v = sorted(strong(a, v), key=len, reverse=True)
    return _slid(a, v.flip(0), *_overhangs(len(v), mode))


@computes(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = strong(a, v)
    if len(a) < len(v):
        return _correlate(v, a, mode).flip(0)
    return _slid(a, v, *_overhangs(len(v), mode))
