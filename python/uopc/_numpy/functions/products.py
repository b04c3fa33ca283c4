"""Products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uopc._numpy.functions.common import axes_of, promoted, require, strong
from uopc._numpy.table import computes
from uopc.tensor import Tensor


@computes(np.matmul)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(a, b)
    return (a @ b).cast(a.dtype)


@computes(np.dot)
def _dot(a: Any, b: Any) -> Tensor:
    a, b = strong(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    return _matmul(a, b) if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@computes(np.tensordot, np.linalg.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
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


@computes(np.outer)
def _outer(a: Any, b: Any) -> Tensor:
    a, b = strong(a, b)
    return a.reshape(-1, 1) * b.reshape(1, -1)


@computes(np.einsum)
def _einsum(formula: str, *operands: Any, optimize: Any = False) -> Tensor:
    require(isinstance(formula, str), "it has lists of axes in place of a formula")
    tensors = strong(*operands)
    samples = [np.zeros((1,) * x.ndim) for x in tensors]
    is_view = np.shares_memory(np.einsum(formula, *samples, optimize=optimize), samples[0])
    require(not is_view, "its result is a view")
    return Tensor.einsum(formula, *tensors).cast(tensors[0].dtype)
