"""Diagonals, triangles and linear systems."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import axes_of, dtype_of, require, strong
from uopc._numpy.functions.reductions import total
from uopc._numpy.functions.views import view
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor


@computes(np.trace)
def _trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return total(a.diagonal(offset, *axes_of((axis1, axis2), a.ndim)), -1, dtype)


@computes(np.triu)
def _triu(m: Tensor, k: int = 0) -> Tensor:
    return m.triu(k.__index__())


@computes(np.tril)
def _tril(m: Tensor, k: int = 0) -> Tensor:
    return m.tril(k.__index__())


@computes(np.diagflat)
def _diagflat(v: Tensor, k: int = 0) -> Tensor:
    above, below = max(k.__index__(), 0), max(-k.__index__(), 0)
    return v.reshape(-1).diag().pad([(below, above), (above, below)])


@spells(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    require(is_deferred(v))
    return np.diagflat(v, k) if v.ndim == 1 else view(np.diag, v, k)


def _systems(*arrays: Any) -> list[Tensor]:
    require(all(dtype_of(x).char in "fd" for x in arrays))
    return strong(*arrays)


@computes(np.linalg.solve, is_for_gradients=True, is_checked=True)
def _solve(a: Tensor, b: Tensor) -> Tensor:
    return Tensor.solve(*_systems(a, b))


@computes(np.linalg.inv, is_for_gradients=True, is_checked=True)
def _inv(a: Tensor) -> Tensor:
    return _solve(a, Tensor.eye(a.shape[-1], dtype=a.dtype))


@computes(np.linalg.det, is_for_gradients=True)
def _det(a: Tensor) -> Tensor:
    return Tensor.det(*_systems(a))


@computes(np.linalg.cholesky, is_for_gradients=True, is_checked=True)
def _cholesky(a: Tensor, /, *, upper: bool = False) -> Tensor:
    return _systems(a)[0].cholesky(upper)
