"""The standard's extension for linear algebra, on the matrices in the last two axes."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from uopc._core import DType, TensorError
from uopc.array_api import _statistics
from uopc.array_api._array import Array, Axes, array, floating, indices_like, promoted
from uopc.array_api._creation import eye
from uopc.array_api._dtypes import finfo
from uopc.array_api._manipulation import moveaxis, stack
from uopc.array_api._products import matmul, matrix_transpose, tensordot, vecdot
from uopc.tensor import Tensor

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class _Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class _QR(NamedTuple):
    Q: Array
    R: Array


class _Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


class _SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: Tensor, /, *, upper: bool = False) -> Array:
    return array(floating(x).cholesky(upper))


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(x, axis, 0) for x in promoted(x1, x2))
    if a.shape[:1] != (3,) or b.shape[:1] != (3,):
        raise TensorError(f"axis {axis} of {x1.shape} and {x2.shape} must be of length 3")
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=axis)


def det(x: Tensor, /) -> Array:
    return array(floating(x).det())


def diagonal(x: Tensor, /, *, offset: int = 0) -> Array:
    return array(x).diagonal(offset, -2, -1)


def eigh(x: Tensor, /) -> _Eigh:
    return _Eigh(*map(array, floating(x).eigh()))


def eigvalsh(x: Tensor, /) -> Array:
    return eigh(x).eigenvalues


def _identity_like(x: Array) -> Array:
    return eye(x._side(), dtype=x.dtype, device=x.device).expand(x.shape)._alias()


def inv(x: Tensor, /) -> Array:
    x = floating(x)
    return solve(x, _identity_like(x))


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    x = floating(x)
    if ord == "fro":
        return x.norm(2, (-2, -1), keepdims)
    if ord in ("nuc", 2, -2):
        terms = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        terms = x.abs().sum(-2 if ord in (1, -1) else -1)
    else:
        raise TensorError(f"{ord!r} is not the order of a matrix norm")
    norm = terms.sum(-1) if isinstance(ord, str) else terms.max(-1) if ord > 0 else terms.min(-1)
    return norm[..., None, None] if keepdims else norm


def matrix_power(x: Tensor, n: int, /) -> Array:
    n = operator.index(n)
    x = inv(x) if n < 0 else array(x)
    result = _identity_like(x)
    for place, bit in enumerate(f"{abs(n):b}" if n else ""):
        result = x._alias() if not place else result.dot(result)
        result = result.dot(x) if place and bit == "1" else result
    return result


def _are_large(x: Array, values: Array, rtol: Any) -> Array:
    """Which of its singular values count."""
    if not values.shape[-1]:
        return values > 0
    rtol = max(x.shape[-2:]) * finfo(x).eps if rtol is None else rtol
    return values > array(values[..., 0] * rtol).unsqueeze(-1)


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Array:
    x = floating(x)
    return indices_like(_are_large(x, svdvals(x), rtol).sum(-1))


def outer(x1: Tensor, x2: Tensor, /) -> Array:
    a, b = promoted(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise TensorError(f"outer() takes vectors, not the shapes {a.shape} and {b.shape}")
    return a.unsqueeze(1) * b


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Array:
    x = floating(x)
    u, values, vh = svd(x, full_matrices=False)
    counts = _are_large(x, values, rtol)
    inverses = counts.where(counts.where(values, 1).reciprocal(), 0)
    return vh.mT.dot(inverses.unsqueeze(-1) * u.mT)


def qr(x: Tensor, /, *, mode: str = "reduced") -> _QR:
    return _QR(*map(array, floating(x).qr(mode)))


def slogdet(x: Tensor, /) -> _Slogdet:
    # The columns are scaled by powers of two, which is exact, until the determinant is near 1.
    x = floating(x)
    sizes, limit = diagonal(qr(x.detach()).R).abs().log2(), -math.log2(finfo(x).smallest_normal)
    totals = sizes.isfinite().where(sizes, 0).cumsum(-1).round()
    shifts = (totals - totals.pad((1, -1))).clip(-limit, limit)
    scaled = det(x * (-shifts).exp2().unsqueeze(-2))
    sign = scaled.isnan().where(scaled, scaled.sign())
    return _Slogdet(sign, scaled.abs().log() + shifts.sum(-1) * math.log(2))


def solve(x1: Tensor, x2: Tensor, /) -> Array:
    return array(Array.solve(*map(floating, promoted(x1, x2))))


def svd(x: Tensor, /, *, full_matrices: bool = True) -> _SVD:
    return _SVD(*map(array, floating(x).svd(full_matrices)))


def svdvals(x: Tensor, /) -> Array:
    return svd(x, full_matrices=False).S


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    return _statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    return floating(x).norm(ord, axis, keepdims)
