"""The routines that call LAPACK. A plan runs them, and imports this when it first does.

Each gets the shape of each output, or None for one that is not wanted, and then arrays of its own.
A matrix that LAPACK cannot factorise gives NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

# What numpy.linalg is made of. Its public functions would compute float32 in float64, at half the
# speed, and refuse a whole stack for one matrix.
from numpy.linalg import _umath_linalg as ufuncs

_Array = np.ndarray[Any, Any]
_Shapes = Sequence[tuple[int, ...] | None]
_BLOCK = 32  # of columns, which LAPACK takes at once where products do the rest


def _is_finite(matrices: _Array) -> Any:
    return np.isfinite(matrices).all((-2, -1))


def _where_finite(function: Any, matrices: _Array) -> Any:
    """LAPACK's iterations may never end on NaN or infinity, so they get zeros instead."""
    is_unusable = ~_is_finite(matrices)
    if not is_unusable.any():
        return function(matrices)
    matrices[is_unusable] = 0
    results = function(matrices)
    for result in results if isinstance(results, tuple) else [results]:
        result[is_unusable] = np.nan
    return results


@np.errstate(all="ignore")
def cholesky(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    """The factor, and which matrices are not positive definite."""
    lower = ufuncs.cholesky_lo(a)
    has_failed = np.isnan(lower[..., -1, -1])
    return lower, has_failed & _is_finite(np.tril(a)) if has_failed.any() else has_failed


@np.errstate(all="ignore")
def solve(shapes: _Shapes, a: _Array, b: _Array) -> tuple[Any, ...]:
    """The solution, and which matrices are singular."""
    x = ufuncs.solve(a, b)
    has_failed = np.isnan(x[..., 0, 0])
    if shapes[1] is not None and has_failed.any():
        has_failed &= _is_finite(a) & (ufuncs.slogdet(a)[0] == 0)
    return x, has_failed


@np.errstate(all="ignore")
def det(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    return (np.asarray(ufuncs.det(a.astype(np.float64, copy=False)), a.dtype),)


@np.errstate(all="ignore")
def eigh(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    a = a if np.isfinite(a).all() else np.tril(a)
    if shapes[1] is None:
        return _where_finite(ufuncs.eigvalsh_lo, a), None
    return tuple(_where_finite(ufuncs.eigh_lo, a))


@np.errstate(all="ignore")
def svd(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    if shapes[0] is None and shapes[2] is None:
        return None, _where_finite(ufuncs.svd, a), None
    return tuple(_where_finite(ufuncs.svd_s, a))


@np.errstate(all="ignore")
def upper_inverse(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    """By halves, which is a quarter of the work of a general inverse, and nearly all products."""
    half = a.shape[-1] // 2
    if half < _BLOCK:
        return (ufuncs.inv(a),)
    inverse = np.zeros_like(a)
    (first,) = (inverse[..., :half, :half],) = upper_inverse(shapes, a[..., :half, :half])
    (second,) = (inverse[..., half:, half:],) = upper_inverse(shapes, a[..., half:, half:])
    inverse[..., :half, half:] = -(first @ a[..., :half, half:]) @ second
    return (inverse,)


def _qr_at_once(a: _Array, q_shape: tuple[int, ...] | None) -> tuple[Any, _Array, _Array]:
    """Q, a matrix that has R above its diagonal, and the scale of each reflection."""
    work = a.mT.astype(np.float64, "C").mT  # by columns, as LAPACK has it
    scales = ufuncs.qr_r_raw(work)
    if q_shape is None:
        return None, work, scales
    is_reduced = q_shape[-1] == scales.shape[-1]
    return (ufuncs.qr_reduced if is_reduced else ufuncs.qr_complete)(work, scales), work, scales


def _qr_in_blocks(a: _Array, q_shape: tuple[int, ...] | None) -> tuple[Any, _Array, _Array]:
    """The same. A block's reflections together are `I - normals @ mixing @ normals.T`."""
    blocks, all_scales, count = [], [], min(a.shape[-2:])
    for start in range(0, count, _BLOCK):
        end = min(start + _BLOCK, count)
        _, panel, scales = _qr_at_once(a[..., start:, start:end], None)
        top, identity = panel[..., : end - start, :], np.eye(end - start)
        a[..., start:end, start:end] = top
        top[...] = np.tril(top, -1) + identity
        overlaps = identity + np.triu(panel.mT @ panel, 1) * scales[..., None]
        normals = panel.astype(a.dtype)
        mixing = (ufuncs.inv(overlaps) * scales[..., None, :]).astype(a.dtype)
        a[..., start:, end:] -= normals @ (mixing.mT @ (normals.mT @ a[..., start:, end:]))
        blocks.append((start, normals, mixing))
        all_scales.append(scales)
    q = None if q_shape is None else np.zeros(q_shape, a.dtype)
    if q is not None:
        np.einsum("...ii->...i", q[..., : q.shape[-1], :])[...] = 1
        for start, normals, mixing in reversed(blocks):
            rest = q[..., start:, start:]
            is_identity = start == blocks[-1][0]
            overlaps = normals[..., : rest.shape[-1], :].mT if is_identity else normals.mT @ rest
            rest -= normals @ (mixing @ overlaps)
    return q, a, np.concatenate(all_scales, -1)


@np.errstate(all="ignore")
def qr(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    """Q, R, and -1 for each column that LAPACK did not reflect, as it was already reduced."""
    is_large = a.shape[-2] * min(a.shape[-2:]) > (3 * _BLOCK) ** 2
    # NumPy has only the float64 form, so most of a large float32 one is left to products.
    factorise = _qr_in_blocks if is_large and a.dtype == np.float32 else _qr_at_once
    q, work, scales = factorise(a, shapes[0])
    r = None if shapes[1] is None else np.triu(work[..., : shapes[1][-2], :])
    return q, r, None if shapes[2] is None else np.where(scales == 0, -1, 1)
