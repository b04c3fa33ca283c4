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
def qr(shapes: _Shapes, a: _Array) -> tuple[Any, ...]:
    """Q, R, and -1 for each column that LAPACK did not reflect, as it was already reduced."""
    work = a.astype(np.float64, copy=False)  # NumPy has no float32 form of this
    scales = ufuncs.qr_r_raw(work)
    q = r = None
    if shapes[0] is not None:
        is_reduced = shapes[0][-1] == scales.shape[-1]
        q = (ufuncs.qr_reduced if is_reduced else ufuncs.qr_complete)(work, scales)
    if shapes[1] is not None:
        r = np.triu(work[..., : shapes[1][-2], :])
    return q, r, shapes[2] and np.where(scales == 0, -1, 1)
