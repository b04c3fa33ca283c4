"""Indexing that gives no plain view of stored memory."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from uopc._core import Ops
from uopc._numpy.calls import deferred
from uopc._numpy.handing import by_numpy, is_deferred
from uopc._numpy.operations import is_row_major
from uopc._numpy.table import Entry
from uopc.tensor import Tensor

_NUMBERS = bool, int, float, np.bool_, np.integer, np.floating


def _with_items(array: Any, key: Any, values: Any) -> Any:
    (result := array.copy())[key] = values
    return result


def _scattered(x: Tensor, key: Any, values: Tensor) -> Tensor:
    flat = x.reshape(-1)
    places = flat._positions(0).reshape(x.shape)[key]
    fitted = values.cast(x.dtype)._fitted(places.shape)
    return flat._scatter([places], fitted, Ops.NOOP).reshape(x.shape)


_VIEW = Entry(operator.getitem)
_GATHER = Entry(operator.getitem, is_checked=True)
_SCATTER = Entry(_scattered, is_checked=True)


def _is_basic(part: Any) -> bool:
    return type(part) in (int, slice) or part is None or part is ... or isinstance(part, np.integer)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool and part.ndim > 0


def _parts(key: Any) -> tuple[Any, ...]:
    """With plain integers, also in slices, and arrays for lists."""

    def plain(part: Any) -> Any:
        if type(part) is slice:
            ends = part.start, part.stop, part.step
            return slice(*(end if end is None else operator.index(end) for end in ends))
        if isinstance(part, np.integer):
            return int(part)
        return np.asarray(part) if type(part) is list and part else part

    return tuple(map(plain, key if type(key) is tuple else (key,)))


def _by_integers(parts: tuple[Any, ...], masks_too: bool) -> tuple[Any, ...] | None:
    """None unless each part is basic or an array of integers."""
    if masks_too:
        parts = tuple(x for part in parts for x in (np.nonzero(part) if _is_mask(part) else [part]))
    arrays = (part for part in parts if not _is_basic(part))
    return (
        parts if all(isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in arrays) else None
    )


def get_item(array: Any, key: Any) -> Any:
    call, parts = array._deferral, _parts(key)
    if all(map(_is_basic, parts)):
        if call.tape:
            view = by_numpy(
                call, operator.getitem, (array, (*parts, *[...] * (... not in parts))), {}, None
            )
            return view if view.ndim or ... in parts else call.tape.scalar(view.copy())
        is_one = sum(type(part) is int for part in parts) >= array.ndim
        if array._is_expanding and is_row_major(array) and not is_one:
            found = deferred(call, operator.getitem, _VIEW, (array, parts), {}, is_view=True)
            if type(found) is not str:
                return found
        return by_numpy(call, operator.getitem, (array, key), {}, None, writes=False)
    found = "the shape of its result depends on values"
    if integers := _by_integers(parts, bool(call.tape)):
        found = deferred(call, operator.getitem, _GATHER, (array, integers), {})
    if type(found) is not str:
        return found
    return by_numpy(call, operator.getitem, (array, key), {}, found, writes=False)


def _converted(array: Any, values: Any) -> Any:
    """As a deferred array, by the rules of assignment."""
    if is_deferred(values):
        return values
    converted = np.empty(np.shape(values), array.dtype)
    converted[...] = values
    return array._deferral.wrap(converted)


def _set_on_tape(array: Any, parts: tuple[Any, ...], values: Any) -> bool:
    values = np.stack(values) if type(values) in (list, tuple) and values else values
    if not is_deferred(values := _converted(array, values)):
        return False
    if all(map(_is_basic, parts)):
        if (view := array[(*parts, *[...] * (... not in parts))]).size:
            view[...] = values
    elif integers := _by_integers(parts, True):
        if all(_is_basic(part) or part.size for part in integers):
            result = deferred(array._deferral, _with_items, _SCATTER, (array, integers, values), {})
            if type(result) is str:
                raise TypeError(f"uopc.grad cannot differentiate this assignment: {result}")
            array[...] = result
    else:
        return False
    return True


def set_item(array: Any, key: Any, values: Any) -> None:
    if array._deferral.tape and _set_on_tape(array, _parts(key), values):
        return
    if _is_mask(key) and key.shape == array.shape and isinstance(values, _NUMBERS):
        array[...] = np.where(key, _converted(array, values), array)
        return
    is_view = all(map(_is_basic, key if type(key) is tuple else (key,)))
    why = None if is_view and not array._deferral.tape else "it writes at places that values choose"
    by_numpy(array._deferral, operator.setitem, (array, key, values), {}, why)
