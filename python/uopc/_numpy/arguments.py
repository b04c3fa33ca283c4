"""Deferred arrays for a call's arguments, and true ones for all that it leaves behind."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Container
from typing import Any

import numpy as np

from uopc._numpy.array import Scalar
from uopc._numpy.handing import Call, is_deferred
from uopc._numpy.origins import USER, names_in, owner_of
from uopc._numpy.reach import ATOMS, Reach, contents_of
from uopc._numpy.rebinding import original_of

_LONGEST = 1000  # list or dict whose arrays are deferred
_DEEPEST = 50


def _is_tuple(kind: type) -> bool:
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _items(container: Any) -> list[Any]:
    return [*container.values()] if isinstance(container, dict) else [*container]


def _rebuilt(container: Any, items: list[Any]) -> Any:
    if all(map(operator.is_, items, _items(container))):
        return container
    if (kind := type(container)) is dict:
        return dict(zip(container, items, strict=True))
    return getattr(kind, "_make", kind)(items)


class Arguments:
    """A list or a dict that holds arrays is copied, and any change to it is copied back."""

    def __init__(self, call: Call, kept: Container[int] = ()):
        self._call, self._kept = call, kept
        self._given: dict[int, Any] = {}  # what the function gets, by the id of the original
        self._copies: list[tuple[Any, Any, list[Any]]] = []
        self.originals: dict[int, Any] = {}  # of the containers, by the id of the copy
        self.arrays: list[Any] = []
        self.others: list[Any] = []  # through which the function can reach more

    def given(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        if id(value) not in self._given:
            self._given[id(value)] = value  # for one that holds itself
            self._given[id(value)] = found = self._converted(value, kind, depth)
            if found is value and not is_deferred(value):
                self.others.append(value)
        return self._given[id(value)]

    def _converted(self, value: Any, kind: type, depth: int) -> Any:
        if kind is np.ndarray:
            if (found := self._call.wrap(value)) is not value:
                self.arrays.append(value)
            return found
        is_container = kind is list or kind is dict or _is_tuple(kind)
        if not is_container or len(value) > _LONGEST or depth > _DEEPEST or id(value) in self._kept:
            return value
        found = _rebuilt(value, [self.given(item, depth + 1) for item in _items(value)])
        if found is not value:
            self.originals[id(found)] = value
            if kind is list or kind is dict:
                self._copies.append((value, found, [*found, *_items(found)]))
        return found

    def copy_back(self) -> None:
        for original, copy, before in self._copies:
            if [*map(id, [*copy, *_items(copy)])] != [*map(id, before)]:
                original.clear()
                (original.update if type(original) is dict else original.extend)(copy)

    def changed(self) -> list[Any]:
        return [original for original, _, _ in self._copies]


class Settling:
    """Replaces deferred arrays wherever they are found, in place where a holder can be changed."""

    def __init__(self, home: str, originals: dict[int, Any]):
        self._home, self._done = home, dict(originals)
        self._visited: list[Any] = []  # so that no id is used again

    def settled(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in ATOMS or kind is np.ndarray and value.dtype != object:
            return value
        if is_deferred(value):
            return value._array[()] if kind is Scalar else value._array
        if id(value) not in self._done and depth < _DEEPEST:
            self._visited.append(value)
            self._done[id(value)] = original_of(value)
            if _is_tuple(kind):
                self._done[id(value)] = _rebuilt(value, [self.settled(x, depth + 1) for x in value])
            elif self._done[id(value)] is value:
                self._settle_inside(value, kind, depth + 1)
        return self._done.get(id(value), value)

    def _settle_items(self, holder: Any, keys: Any, depth: int) -> None:
        for key in keys:
            if (found := self.settled(item := holder[key], depth)) is not item:
                holder[key] = found

    def _settle_inside(self, value: Any, kind: type, depth: int) -> None:
        if issubclass(kind, dict):
            self._settle_items(value, [*value], depth)
        elif issubclass(kind, list | collections.deque):
            if not ATOMS.issuperset(map(type, value)):
                self._settle_items(value, range(len(value)), depth)
        elif kind is np.ndarray:
            self._settle_items(value, np.ndindex(value.shape), depth)
        elif kind is types.CellType:
            if (found := self.settled(item := contents_of(value), depth)) is not item:
                value.cell_contents = found
        elif kind is types.MethodType:
            self.settled(value.__self__, depth)
        elif kind is types.SimpleNamespace or owner_of(value, self._home) is USER:
            self._settle_attributes(value, kind, depth)

    def _settle_attributes(self, value: Any, kind: type, depth: int) -> None:
        if kind is types.FunctionType:
            names = names_in(value.__code__)
            outer = getattr(value.__globals__, "true", value.__globals__)
            self._settle_items(outer, outer.keys() & (names.globals | names.assigned), depth)
            self.settled(value.__closure__, depth)
            self.settled(value.__defaults__, depth)
        if issubclass(kind, type):
            for name, item in [*vars(value).items()]:
                if (found := self.settled(item, depth)) is not item:
                    setattr(value, name, found)
            return
        self.settled(getattr(value, "__dict__", None), depth)
        for slot in (x for base in kind.__mro__[:-1] for x in vars(base).values()):
            if type(slot) is types.MemberDescriptorType and hasattr(value, slot.__name__):
                if is_deferred(item := slot.__get__(value)) or _is_tuple(type(item)):
                    if (found := self.settled(item, depth)) is not item:
                        slot.__set__(value, found)
                elif kind is not types.FunctionType:
                    self.settled(item, depth)


def expose_shared(call: Call, arguments: Arguments, reach: Reach) -> None:
    for array in arguments.arrays if reach.arrays or reach.is_cut_short else ():
        if reach.is_cut_short or any(np.may_share_memory(array, x) for x in reach.arrays):
            call.loans.append(call.lend(array))
