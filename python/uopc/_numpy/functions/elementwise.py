"""Elementwise functions that are no ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import require
from uopc._numpy.handing import is_deferred
from uopc._numpy.operations import TYPE_CODES, is_row_major
from uopc._numpy.table import spells


def are_plain(*values: Any) -> bool:
    """Whether each is a real number, or an array of them that NumPy treats in no special way."""
    return all(
        type(x) in (bool, int, float)
        or (
            (is_deferred(x) or type(x) is np.ndarray or isinstance(x, np.generic))
            and x.dtype.char in TYPE_CODES
        )
        for x in values
    )


@spells(np.clip)
def _clip(a: Any, *bounds: Any, **named: Any) -> Any:
    names = ("a_min", "a_max") if bounds or "a_min" in named else ("min", "max")
    require(len(bounds) <= 2 and named.keys() <= {*names[len(bounds) :]})
    require(names[0] == "min" or len(bounds) + len(named) == 2)
    low, high = *bounds, *map(named.get, names[len(bounds) :])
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
    # NumPy stores the result by rows, unless the array is just the reverse.
    require(a.ndim < 2 or not decimals or a._deferral.tape or is_row_major(a))
    scale = 10.0 ** abs(decimals)
    if not decimals:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
