"""Statistics that are made of reductions, and those that leave out NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._numpy.functions import reductions
from uopc._numpy.functions.common import are_plain, axis_of, require
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor


@spells(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    require(is_deferred(a))
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@spells(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    require(is_deferred(a) and are_plain(a))
    counts = (a if a.dtype == bool else a != 0).sum(axis, np.intp, keepdims=keepdims)
    return type(np.count_nonzero([]))(int(counts)) if axis is None and not keepdims else counts


@spells(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    require(are_plain(a) and np.ndim(a) and a.size)
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    weights = np.array(weights) if type(weights) in (list, tuple) else weights
    require(are_plain(weights) and np.ndim(weights))
    if weights.shape != a.shape:
        dim = axis_of(axis, a.ndim)
        require(weights.shape == (a.shape[dim],))
        weights = weights.reshape([-1 if i == dim else 1 for i in range(a.ndim)])
    dtype = np.result_type(a, weights, *[np.float64] * (a.dtype.kind != "f"))
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    require(np.all(scale != 0))
    terms = a.astype(dtype, copy=False) * weights.astype(dtype, copy=False)
    return terms.sum(axis, keepdims=keepdims) / scale


@spells(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = [m] if y is None else [m, y]
    require(are_plain(*given) and all(np.ndim(x) in (1, 2) for x in given))
    require(rowvar or all(x.ndim == 1 or min(x.shape) > 1 for x in given))
    given = [np.atleast_2d(x if rowvar else x.T).astype(np.float64, copy=False) for x in given]
    rows = given[0] if y is None else np.concatenate(given)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    require(type(freedom) is int and freedom > 0)
    rows = rows - rows.mean(1, keepdims=True)
    return (rows @ rows.T / freedom).squeeze()


@spells(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariances = _cov(x, y, rowvar)
    require(covariances.ndim)
    deviations = np.sqrt(covariances.diagonal())
    return (covariances / deviations[:, None] / deviations).clip(-1, 1)


def _filled(a: Tensor, value: float) -> Tensor:
    return a.isnan().where(value, a) if a.is_floating_point() else a


def _with_neutral(function: Callable[..., Tensor], value: float) -> Callable[..., Tensor]:
    return lambda a, *args, **options: function(_filled(a, value), *args, **options)


computes(np.nansum)(_with_neutral(reductions.total, 0))
computes(np.nanprod)(_with_neutral(reductions.product, 1))
computes(np.nancumsum)(_with_neutral(reductions.running_sum, 0))
computes(np.nancumprod)(_with_neutral(reductions.running_product, 1))


def _extreme(function: Callable[..., Tensor], value: float) -> Callable[..., Tensor]:
    def extreme(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        found = function(_filled(a, value), axis, keepdims=keepdims)
        if not a.is_floating_point():
            return found
        return reductions.every(a.isnan(), axis, keepdims=keepdims).where(math.nan, found)

    return extreme


def _place(function: Callable[..., Tensor], value: float) -> Callable[..., Tensor]:
    def place(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        found = function(_filled(a, value), axis, keepdims=keepdims)
        is_lost = reductions.every(a.isnan(), axis).any()
        return found._checked(is_lost.int(), ValueError, "All-NaN slice encountered")

    return place


computes(np.nanmax)(_extreme(reductions.largest, -math.inf))
computes(np.nanmin)(_extreme(reductions.smallest, math.inf))
computes(np.nanargmax, is_checked=True)(_place(reductions.place_of_largest, -math.inf))
computes(np.nanargmin, is_checked=True)(_place(reductions.place_of_smallest, math.inf))


@computes(np.nanmean)
def _nanmean(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.mean(a, axis, dtype, keepdims=keepdims, where=~a.isnan())


@computes(np.nanvar)
def _nanvar(a: Tensor, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    if not a.is_floating_point():
        return reductions.variance(a, axis, ddof=ddof, keepdims=keepdims)
    found = reductions.variance(a, axis, ddof=ddof, keepdims=keepdims, where=~a.isnan())
    return (reductions.total(~a.isnan(), axis, keepdims=keepdims) > ddof).where(found, math.nan)


@computes(np.nanstd)
def _nanstd(*args: Any, **options: Any) -> Tensor:
    return _nanvar(*args, **options).sqrt()
