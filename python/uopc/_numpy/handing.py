"""Handing work to NumPy and other libraries, on the same memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from uopc._core import Deferral, DeferredArray
from uopc._numpy.table import name_of

# These cannot keep an array, nor write to one later.
_INERT = np.generic, int, float, complex, str, bytes, slice, range, type, np.dtype, np.ufunc
_INERT += type(None), type(...), type(NotImplemented), type(np.empty(0).flags)  # type: ignore[assignment]
_PACKAGE = __file__.rpartition("_numpy")[0]


class Call(Deferral):
    """One call of a function."""

    def __init__(self, *_: Any):
        self.loans: list[Any] = []  # that last until it returns
        self.handed: dict[tuple[str, str], list[Any]] = {}  # how often, and the first line
        self.rebound: Callable[[Any], Any] | None = None

    def wrap(self, array: Any) -> Any:
        found = super().wrap(array)
        if self.tape and found is not array and array.base is None:
            self.tape.own(array)
        return found

    def lend(self, array: Any) -> Any:
        if self.tape:
            self.tape.lend(array._array if is_deferred(array) else array)
        return super().lend(array)

    def note(self, name: str, why: str) -> None:
        if (name, why) not in self.handed:
            frame: Any = sys._getframe()
            while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
                frame = frame.f_back
            self.handed[name, why] = [0, frame.f_lineno]
        self.handed[name, why][0] += 1


class StandIn:
    """What a spelling takes for a deferred array, although it is not one."""


def is_deferred(value: object) -> bool:
    return issubclass(type(value), (DeferredArray, StandIn))


def mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    """Of all that is inside tuples, lists and dicts. One in which nothing changes is kept."""
    kind = type(value)
    if kind is not list and kind is not dict and kind is not tuple:
        if not (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return convert(value)
    given = value.values() if kind is dict else value
    items = [mapped(convert, item) for item in given]
    if all(a is b for a, b in zip(items, given, strict=True)):
        return value
    if kind is dict:
        return dict(zip(value, items, strict=True))
    return kind(items) if kind is list or kind is tuple else kind._make(items)


def deferred_in(value: Any) -> list[Any]:
    found = []

    def note(leaf: Any) -> Any:
        if is_deferred(leaf):
            found.append(leaf)
        return leaf

    mapped(note, value)
    return found


def by_numpy(
    call: Any,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    why: str | None = "uopc has no kernel for it",
    writes: bool = True,
    is_numpys: bool = True,
) -> Any:
    """Calls it on real arrays. `why` is None for a view or the like, which is no work."""
    ours, foreign, strangers = list[Any](), list[Any](), list[Any]()

    def sort(value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, DeferredArray):
            ours.append(value)
        elif not issubclass(kind, _INERT):
            (foreign if kind is np.ndarray else strangers).append(value)
        return value

    given = mapped(sort, (args, kwargs))
    if len(ours) > 1:
        call.store(*ours)
    # What is not NumPy's may keep an array, and write to it at any time.
    is_lent = bool(strangers) or not is_numpys
    real = {
        id(x): x._deferral.lend(x) if is_lent else x._deferral.writable(x) if writes else x._array
        for x in ours
    }
    args, kwargs = mapped(lambda x: real.get(id(x), x), given)
    if why and ours:
        call.note(name_of(function), why)
    if call.tape and ours:
        result = call.tape.watched(function, args, kwargs, [x._array for x in ours], bool(why))
    else:
        result = function(*args, **kwargs)
    originals = {id(real[id(x)]): x for x in ours}

    def taken(value: Any) -> Any:
        kind = type(value)
        if id(value) in originals or issubclass(kind, _INERT):
            return originals.get(id(value), value)
        if is_lent:
            return value
        if kind is not np.ndarray or value.dtype.hasobject:
            # It may read and write them from now on, as `flat` does. After the call, nothing would
            # end the loan.
            call.loans += [x._deferral.lend(x) for x in ours if not call.is_finished]
            return value
        if any(value is x or np.may_share_memory(value, x) for x in foreign):
            return value
        owners = (x for x in ours if np.may_share_memory(value, real[id(x)]))
        owner = None if value.base is None else next(owners, None)
        if owner is None:
            return call.wrap(value)
        wrapped = owner._deferral.wrap(value)
        return owner._deferral.lend(value) if wrapped is value else wrapped

    return mapped(taken, result)
