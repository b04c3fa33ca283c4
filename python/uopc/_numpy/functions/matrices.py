"""Diagonals, triangles and linear systems."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._numpy.functions.common import axes_of, dtype_of, require, step_of, strong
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


def _factorises(function: Any) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """For one that fails for some matrices, which NumPy is then to report in its own way."""

    def register(compute: Callable[..., Tensor]) -> Callable[..., Tensor]:
        step = step_of(function, lambda *args: function(*args), is_checked=True)(compute)

        @spells(function, is_for_gradients=True)
        def spelled(*args: Any) -> Any:
            try:
                return step(*args)
            except ValueError as error:
                raise NotImplementedError(str(error)) from None

        return compute

    return register


@_factorises(np.linalg.solve)
def _solve(a: Tensor, b: Tensor) -> Tensor:
    return Tensor.solve(*_systems(a, b))


@_factorises(np.linalg.inv)
def _inv(a: Tensor) -> Tensor:
    return _solve(a, Tensor.eye(a.shape[-1], dtype=a.dtype))


@computes(np.linalg.det, is_for_gradients=True)
def _det(a: Tensor) -> Tensor:
    return Tensor.det(*_systems(a))


@_factorises(np.linalg.cholesky)
def _cholesky(a: Tensor) -> Tensor:
    return _systems(a)[0].cholesky()
