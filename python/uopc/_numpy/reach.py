"""What a function can reach other than through its arrays.

An array that it reaches so can be written unseen. And C code of other libraries may insist on true
ndarrays, which only a call through a rebound name is sure to get.
"""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from uopc._core import DeferredArray
from uopc._numpy.origins import LIBRARY, NUMPY, USER, module_of, names_in, owner_of

ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), np.ufunc, np.float64})
_MOST_OBJECTS = 5000


def contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class Reach:
    def __init__(self, function: Any, others: Iterable[Any]):
        self.home = module_of(function).partition(".")[0]
        self.arrays: list[Any] = []
        self.assigned: set[str] = set()  # names whose values may change during the call
        self.functions: list[Any] = []
        self.obstacle: str | None = None
        self.seen: dict[int, Any] = {}
        self._rebound: set[int] = set()
        self._pending = [*others]
        self._visit_named(function, frozenset())
        while self._pending and not self.is_cut_short:
            if type(value := self._pending.pop()) not in ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value)

    @property
    def is_cut_short(self) -> bool:
        return len(self.seen) + len(self._pending) > _MOST_OBJECTS

    def _visit_named(self, value: Any, attributes: frozenset[str], is_rebound: bool = True) -> None:
        """The value of a global or of a module's attribute, for which a call may get a stand-in."""
        if type(value) in ATOMS or value is np:
            return
        owner = owner_of(value, self.home)
        if issubclass(type(value), types.ModuleType):
            if (
                owner in (USER, LIBRARY)
                and (key := hash((id(value), attributes))) not in self._rebound
            ):
                self._rebound.add(key)
                for name in attributes:
                    self._visit_named(vars(value).get(name), attributes, is_rebound)
        elif not is_rebound:
            self._pending.append(value)
        elif hasattr(type(value), "_is_jit"):
            self._visit_named(value.__wrapped__, attributes)
        elif owner is USER and type(value) is types.FunctionType:
            if id(value) not in self._rebound:
                self._rebound.add(id(value))
                self._visit_function(value, is_rebound=True)
        elif not (owner is LIBRARY and callable(value)) or isinstance(value, type):
            self._pending.append(value)

    def _visit_function(self, function: types.FunctionType, is_rebound: bool) -> None:
        names, outer = names_in(function.__code__), function.__globals__
        self.obstacle = self.obstacle or names.obstacle
        self.assigned |= names.assigned
        self.functions.append(function)
        values = [*map(outer.get, names.globals), *map(contents_of, function.__closure__ or ())]
        for value in values:
            self._visit_named(value, names.attributes, is_rebound and names.can_be_rebound)
        for name in names.imports:
            self._visit_import(name, names.attributes)
        self._pending += function.__defaults__, function.__kwdefaults__, vars(function) or None

    def _visit_import(self, name: str, attributes: frozenset[str]) -> None:
        if name not in sys.modules:
            self.obstacle = self.obstacle or f"it has yet to import {name}"
        self._visit_named(sys.modules.get(name), attributes, is_rebound=False)

    def _visit(self, value: Any) -> None:
        kind, owner = type(value), owner_of(value, self.home)
        if issubclass(kind, np.ndarray | memoryview):
            self.arrays.append(array := np.asarray(value))
            if array.dtype == object:
                self._pending += array.flat[: _MOST_OBJECTS + 1].tolist()
        elif owner is LIBRARY and not (
            isinstance(value, type) and issubclass(value, BaseException)
        ):
            self.obstacle = self.obstacle or f"it uses an object of {module_of(value)}"
        elif kind is types.FunctionType:
            if owner is USER:
                self._visit_function(value, is_rebound=False)
            elif owner is not NUMPY:  # a decorator's wrapper, perhaps
                self._pending += map(contents_of, value.__closure__ or ())
        elif issubclass(kind, type | types.ModuleType):
            if owner is USER:
                self._pending += *vars(value).values(), *getattr(value, "__bases__", ())
        elif hasattr(kind, "_is_jit"):
            self._pending.append(value.__wrapped__)
        elif issubclass(kind, DeferredArray):
            self.arrays.append(value._array)
        elif kind is np.flatiter:
            self._pending.append(value.base)
        elif not (owner is NUMPY and callable(value)):
            self._pending += gc.get_referents(value)
