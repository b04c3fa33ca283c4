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
    dtype_of,
    require,
    strong,
)
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor


@computes(np.sort, is_for_gradients=True)
def _sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    np.sort([0], kind=kind, stable=stable)
    return Tensor.sort(*along(a, axis))[0].clone()


@computes(np.argsort)
def _argsort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    np.sort([0], kind=kind, stable=stable)
    require(stable or kind in ("stable", "mergesort"), "the order of its ties is NumPy's own")
    return Tensor.argsort(*along(a, axis)).cast(np.dtype(np.intp))


@computes(np.searchsorted)
def _searchsorted(a: Any, v: Tensor, side: str = "left") -> Tensor:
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


def _quantiles(a: Tensor, fractions: Any, axis: Any, keepdims: bool, dtype: Any) -> Tensor:
    require(a.is_floating_point() and ((fractions >= 0) & (fractions <= 1)).all())
    axes = axes_of(axis, a.ndim)
    others = [i for i in range(a.ndim) if i not in axes]
    rows = a.permute([*others, *axes]).reshape([a.shape[i] for i in others] + [-1])
    rows = rows.sort()[0].cast(dtype)._widened()

    def at(place: float) -> Tensor:
        low, high, weight = rows[..., math.floor(place)], rows[..., math.ceil(place)], place % 1
        value = low * (1 - weight) + high * weight if weight else low
        return rows[..., -1].isnan().where(math.nan, value)

    found = Tensor.stack(*map(at, (fractions.ravel() * (rows.shape[-1] - 1)).tolist()))
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i in others]
    return found.reshape([*fractions.shape, *shape]).cast(dtype)


@computes(np.median, is_for_gradients=True)
def _median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return _quantiles(a, np.array(0.5), axis, keepdims, dtype_of(a))


def _by_share(function: Any, whole: int) -> None:
    @computes(function, is_for_gradients=True)
    def share(
        a: Tensor, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        require(method == "linear" and type(q) in (int, float, list, tuple))
        return _quantiles(a, np.divide(q, whole), axis, keepdims, dtype_from(function, a, q=q))


_by_share(np.quantile, 1)
_by_share(np.percentile, 100)
