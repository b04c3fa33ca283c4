"""Elementwise functions that are no ufuncs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    are_plain,
    as_data,
    common_dtype,
    dtype_of,
    promoted,
    require,
    require_rows,
    strong,
    tensor_of,
)
from uopc._numpy.handing import deferred_in, is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor

_MOST_TERMS = 64


@spells(np.clip)
def _clip(a: Any, *bounds: Any, **named: Any) -> Any:
    names = ("a_min", "a_max") if bounds or "a_min" in named else ("min", "max")
    require(len(bounds) <= 2 and named.keys() <= {*names[len(bounds) :]})
    require(names[0] == "min" or len(bounds) + len(named) == 2)
    low, high = bounds + tuple(map(named.get, names[len(bounds) :]))
    require(is_deferred(a) and are_plain(a, *(x for x in (low, high) if x is not None)))
    if a.dtype.kind in "iu":  # NumPy drops a bound that cannot bind
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    require(given := [x for x in (low, high) if x is not None])
    a = a.astype(np.result_type(a, *given), copy=False)
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@spells(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    require(is_deferred(a) and a.dtype.char in "efd", "it rounds what is not a float")
    require(type(decimals) is int and abs(decimals) <= 22)  # the scale is exact
    require_rows(a)
    scale = 10.0 ** abs(decimals)
    if not decimals:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


@computes(np.nan_to_num, is_elementwise=True)
def _nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    require(copy is True, "it works in place")
    if not x.is_floating_point():
        return x
    require(all(type(v) in (int, float, type(None)) for v in (nan, posinf, neginf)))
    special = np.array([np.nan, np.inf, -np.inf], dtype_of(x))
    none, high, low = map(tensor_of, np.nan_to_num(special, True, nan, posinf, neginf))
    return x.isnan().where(none, (x == np.inf).where(high, (x == -np.inf).where(low, x)))


@spells(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    require(are_plain(a, b) and {type(rtol), type(atol)} <= {int, float})
    require(np.isfinite([rtol, atol]).all())
    b = b.astype(np.result_type(b, 1.0), copy=False) if hasattr(b, "dtype") else float(b)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


@spells(np.allclose)
def _allclose(*args: Any, **options: Any) -> bool:
    return bool(np.all(_isclose(*args, **options)))


def _options(condlist: Any, choicelist: Any, default: Any = 0) -> tuple[Any, ...]:
    require(type(choicelist) in (list, tuple) and are_plain(*choicelist, default))
    dtype = common_dtype(*choicelist, default)
    return condlist, [as_data(x, dtype) for x in choicelist], as_data(default, dtype)


@computes(np.select, prepare=_options)
def _select(conditions: Any, choices: Any, default: Any) -> Tensor:
    require(type(conditions) in (list, tuple) and 0 < len(conditions) <= _MOST_TERMS)
    *choices, result = promoted(*choices, default)
    for condition, choice in zip(map(tensor_of, conditions[::-1]), choices[::-1], strict=True):
        require(dtype_of(condition).kind == "b")
        result = condition.where(choice, result)
    return result


def _polynomial(p: Any, x: Any) -> tuple[Any, ...]:
    return np.array(p) if type(p) in (list, tuple) and not deferred_in(p) else p, as_data(x)


@computes(np.polyval, prepare=_polynomial)
def _polyval(p: Any, x: Any) -> Tensor:
    require(isinstance(p, Tensor | list | tuple) and len(p) <= _MOST_TERMS)
    require(isinstance(x, Tensor) and all(tensor_of(term).ndim == 0 for term in p))
    result: Tensor = x.zeros_like()
    for term in p:
        result = operator.add(*strong(operator.mul(*strong(result, x)), term))
    return result


@computes(np.sinc, is_elementwise=True)
def _sinc(x: Tensor) -> Tensor:
    require(dtype_of(x).char in "fd")
    angle = (x == 0).where(1, x * np.pi)
    return (x == 0).where(1, angle.sin() / angle)
