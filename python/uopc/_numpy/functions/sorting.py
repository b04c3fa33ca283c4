"""Sorting, searching and order statistics."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    along,
    are_plain,
    axes_of,
    dtype_from,
    require,
    strong,
)
from uopc._numpy.functions.reductions import mean
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor

_MOST_QUANTILES = 32


@computes(np.sort, is_for_gradients=True)
def _sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    np.sort([0], kind=kind, stable=stable)
    return Tensor.sort(*along(a, axis))[0]


@computes(np.argsort)
def _argsort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    np.sort([0], kind=kind, stable=stable)
    require(stable or kind in ("stable", "mergesort"), "the order of its ties is NumPy's own")
    return Tensor.argsort(*along(a, axis)).cast(np.dtype(np.intp))


@computes(np.searchsorted)
def _searchsorted(a: Tensor, v: Tensor, side: str = "left") -> Tensor:
    require(isinstance(v, Tensor) and v.ndim, "it looks for few values")
    a, v = strong(a, v)
    require(a.ndim == 1 and side in ("left", "right"))
    return a.searchsorted(v, side).cast(np.dtype(np.intp))


@spells(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    require(are_plain(x))
    edges = np.asarray(bins._array if is_deferred(bins) else bins)
    require(edges.ndim == 1 and edges.dtype.kind in "iuf" and (edges[1:] >= edges[:-1]).all())
    return np.searchsorted(bins if is_deferred(bins) else edges, x, "left" if right else "right")


def _sorted_rows(a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """The axes become a last one, which is in order."""
    axes = axes_of(axis, a.ndim)
    others = [i for i in range(a.ndim) if i not in axes]
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i in others]
    return a.permute([*others, *axes]).reshape([*shape, -1]).sort()[0]


@computes(np.median)
def _median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    rows = _sorted_rows(a, axis, keepdims)
    middle = rows[..., (rows.shape[-1] - 1) // 2 : rows.shape[-1] // 2 + 1]
    return rows[..., -1].isnan().where(math.nan, mean(middle, -1))


def _between(rows: Tensor, place: float, dtype: Any) -> Tensor:
    """It is reached from the nearer neighbour."""
    index, weight = int(place), place % 1
    low, high = rows[..., index], rows[..., min(index + 1, rows.shape[-1] - 1)]
    gap = (high - low).cast(dtype)
    value = low + gap * weight if weight < 0.5 else high - gap * (1 - weight)
    return rows[..., -1].isnan().where(math.nan, value)


def _by_share(function: Any, whole: int) -> None:
    @computes(function)
    def share(
        a: Tensor, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        require(method == "linear" and type(q) in (int, float, list, tuple))
        fractions, dtype = np.divide(q, whole), dtype_from(function, a, q=q)
        # NumPy takes a quantile that is an integer without interpolating.
        require(a.is_floating_point() and (whole > 1 or np.asarray(q).dtype.kind == "f"))
        require(fractions.size <= _MOST_QUANTILES)
        rows = _sorted_rows(a, axis, keepdims)
        places = (fractions.ravel() * (rows.shape[-1] - 1)).tolist()
        found = Tensor.stack(*(_between(rows, place, dtype) for place in places))
        return found.reshape(fractions.shape + rows.shape[:-1]).cast(dtype)


_by_share(np.quantile, 1)
_by_share(np.percentile, 100)
