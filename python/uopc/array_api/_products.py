"""The linear algebra of the main namespace."""

from __future__ import annotations

import math
from collections.abc import Sequence

from uopc._core import TensorError
from uopc.array_api._array import Array, array, promoted
from uopc.array_api._manipulation import moveaxis
from uopc.tensor import Tensor

__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]


def matmul(x1: Tensor, x2: Tensor, /) -> Array:
    a, b = promoted(x1, x2)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2:][0]:
        raise TensorError(f"cannot multiply matrices of the shapes {a.shape} and {b.shape}")
    return a.dot(b)


def matrix_transpose(x: Tensor, /) -> Array:
    return array(x).mT


def tensordot(
    x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    a, b = promoted(x1, x2)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    first, second = a._axes(first), b._axes(second)
    summed = [a.shape[i] for i in first]
    if summed != [b.shape[i] for i in second]:
        raise TensorError(f"the axes {axes} do not pair the shapes {a.shape} and {b.shape}")
    count = len(summed)
    a, b = moveaxis(a, first, tuple(range(-count, 0))), moveaxis(b, second, tuple(range(count)))
    rows, inner, columns = a.shape[: a.ndim - count], math.prod(summed), b.shape[count:]
    product = a.reshape(math.prod(rows), inner).dot(b.reshape(inner, math.prod(columns)))
    return product.reshape(rows + columns)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(x, axis, -1) for x in promoted(x1, x2))
    return matmul(a.unsqueeze(-2), b.unsqueeze(-1))[..., 0, 0]
