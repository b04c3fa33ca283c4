"""Running a function with stand-ins for the modules and functions that it names.

So `np.zeros` gives deferred arrays, and other libraries get true ones, though nothing is patched
that other code can see.
"""

from __future__ import annotations

import builtins
import functools
import types
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from uopc._numpy.creation import CREATORS
from uopc._numpy.handing import Call, by_numpy, mapped
from uopc._numpy.origins import LIBRARY, NUMPY, USER, module_of, names_in, owner_of
from uopc._numpy.reach import ATOMS, contents_of

_SPECIAL = "__name__ __builtins__ __file__ __package__ __spec__ __loader__".split()


class _StandIn:
    """Equals its original, pickles as that, and has its attributes."""

    _original: Any
    _convert: Callable[..., Any]

    def __init__(self, original: Any, convert: Callable[..., Any]):
        vars(self).update(_original=original, _convert=convert)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __eq__(self, other: object) -> bool:
        return bool(self._original == original_of(other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return original_of, (self._original,)

    __class__ = property(lambda self: type(self._original))


class _Module(_StandIn):
    def __getattr__(self, name: str) -> Any:
        found = self._convert(getattr(self._original, name))
        if self._original is np:  # other modules' attributes may change
            vars(self)[name] = found
        return found


class _Function(_StandIn):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._convert(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._original[key]


class _UserFunction(_Function):
    """Its twin is called with no frame between, so it can recurse as deeply as its original."""

    __call__ = property(lambda self: self._convert(self._original))


def original_of(value: Any) -> Any:
    return value._original if issubclass(type(value), _StandIn) else value


class _Globals(dict[str, Any]):
    def __init__(self, true: dict[str, Any], rebinding: Rebinding):
        super().__init__({name: true[name] for name in _SPECIAL if name in true})
        self.true, self.rebinding = true, rebinding

    def __missing__(self, name: str) -> Any:
        value = self.true[name] if name in self.true else vars(builtins)[name]
        rebinding = self.rebinding
        if type(value) in ATOMS or name in rebinding.assigned or rebinding.call is None:
            return value
        if callable(value) or isinstance(value, types.ModuleType):
            value = self[name] = rebinding.stand_in(value)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.true


class Rebinding:
    """For one call."""

    def __init__(self, call: Call, home: str, assigned: Container[str]):
        self.call: Call | None = call
        self.assigned, self._home = assigned, home
        self._globals: dict[int, _Globals] = {}
        self._functions: dict[Any, Any] = {}

    def end(self) -> None:
        """Functions that were made during the call may outlive it."""
        self.call = None
        self._functions.clear()
        while self._globals:
            rebound = self._globals.popitem()[1]
            for name in rebound.keys() - _SPECIAL:
                del rebound[name]

    def rebound(self, function: Any) -> Any:
        if hasattr(type(function), "_is_jit"):
            function = function.__wrapped__
        if type(function) is not types.FunctionType or self.call is None:
            return function
        if function not in self._functions:
            can = (
                owner_of(function, self._home) is USER
                and names_in(function.__code__).can_be_rebound
            )
            self._functions[function] = self._twin(function) if can else function
        return self._functions[function]

    def _twin(self, function: types.FunctionType) -> Any:
        code, true = function.__code__, function.__globals__
        if id(true) not in self._globals:
            self._globals[id(true)] = _Globals(true, self)
        cells = function.__closure__ and tuple(
            map(self._cell, code.co_freevars, function.__closure__)
        )
        twin = types.FunctionType(code, self._globals[id(true)], None, function.__defaults__, cells)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _cell(self, name: str, cell: types.CellType) -> types.CellType:
        found = value = contents_of(cell)
        if name not in self.assigned:
            found = self.stand_in(value)
        return cell if found is value else types.CellType(found)

    def stand_in(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS or self.call is None or issubclass(kind, type):
            return value
        owner = owner_of(value, self._home)
        if issubclass(kind, types.ModuleType):
            return _Module(value, self.stand_in) if owner in (NUMPY, LIBRARY, USER) else value
        if not callable(value):
            return value
        if hasattr(kind, "_is_jit") or (owner is USER and kind is types.FunctionType):
            return _UserFunction(value, self.rebound)
        if id(value) in CREATORS:
            return _Function(value, functools.partial(self._created, value))
        if owner is LIBRARY or module_of(value).startswith("numpy.random"):
            return _Function(value, functools.partial(self._by_library, value))
        return value

    def _created(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.call is None:
            return function(*args, **kwargs)
        return CREATORS[id(function)](self.call, function, *args, **kwargs)

    def _by_library(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = mapped(original_of, (args, kwargs))
        if self.call is None:
            return function(*args, **kwargs)
        return by_numpy(
            self.call, function, args, kwargs, "it is another library's", is_numpys=False
        )
