"""Settings: read from the environment, and overridden in one thread by Context."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar, overload

from uopc import _core

_T = TypeVar("_T")


@overload
def getenv(key: str) -> int: ...
@overload
def getenv(key: str, default: None) -> str | None: ...
@overload
def getenv(key: str, default: _T) -> _T: ...
def getenv(key: str, default: Any = 0) -> Any:
    """An environment variable as the type of `default`, which stands in if it is unset or empty."""
    text = os.environ.get(key)
    if not text:
        return default
    try:
        if isinstance(default, bool):
            return text.lower() == "true" or (text.lower() != "false" and int(text) != 0)
        return text if default is None else type(default)(text)
    except ValueError:
        raise ValueError(f"{key} must be of type {type(default).__name__}, not {text!r}") from None


CI = os.environ.get("CI", "").lower() not in ("", "0", "false")

# The values of the open Contexts, with the state before the innermost. Threads have their own.
_Overrides = tuple[dict[str, Any], Any]
_overrides: contextvars.ContextVar[_Overrides] = contextvars.ContextVar("uopc", default=({}, None))
_defaults: dict[str, Any] = {}
_checks: dict[str, Callable[[Any], Any]] = {}


def _checked(slot: str, value: Any) -> Any:
    return _checks[slot](value) if slot in _checks else value


def _entry(key: str, value: Any) -> tuple[str, Any]:
    slot = key if key in _defaults else f"uopc.{key}"
    if slot not in _defaults:
        known = sorted({name.removeprefix("uopc.") for name in _defaults})
        raise KeyError(f"unknown setting {key!r}: there are {', '.join(known)}")
    return slot, _checked(slot, value)


class ContextVar:
    """A setting that starts from the environment, and that Context can override."""

    def __init__(self, key: str, default_value: Any):
        if key in _defaults:
            raise RuntimeError(f"there is already a setting named {key}")
        self.key = self._slot = key
        _defaults[key] = getenv(key, default_value)

    @property
    def value(self) -> Any:
        return self._read()

    @value.setter
    def value(self, value: Any) -> None:
        values, outer = _overrides.get()
        value = _checked(self._slot, value)
        if self._slot in values:
            _overrides.set(({**values, self._slot: value}, outer))
        else:
            _defaults[self._slot] = value

    def _read(self) -> Any:
        return _overrides.get()[0].get(self._slot, _defaults[self._slot])

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return bool(self.value == other)

    __hash__ = object.__hash__

    def __lt__(self, other: Any) -> bool:
        return bool(self.value < other)

    def __le__(self, other: Any) -> bool:
        return bool(self.value <= other)

    def __gt__(self, other: Any) -> bool:
        return bool(self.value > other)

    def __ge__(self, other: Any) -> bool:
        return bool(self.value >= other)

    def __repr__(self) -> str:
        return f"ContextVar({self.key!r}, {self.value!r})"


class SharedName(ContextVar):
    """A setting whose name a program may give to one of its own, which Context then means.

    `check` turns each value into the one to keep, or raises.
    """

    def __init__(self, key: str, value: Any, check: Callable[[Any], Any] | None = None):
        self.key, self._slot = key, f"uopc.{key}"
        if check:
            _checks[self._slot] = check
        _defaults[self._slot] = _checked(self._slot, value)


def lenient_setting(key: str, default: Any) -> ContextVar:
    """Other programs use these names too, so a value of another type is taken to be theirs."""
    try:
        return SharedName(key, getenv(key, default))
    except ValueError:
        return SharedName(key, default)


class Context(ContextDecorator):
    """Overrides settings in this thread, for a `with` block or a decorated function."""

    def __init__(self, **values: Any):
        self._values = dict(map(_entry, values, values.values()))

    def __enter__(self) -> Context:
        outer = _overrides.get()
        _overrides.set(({**outer[0], **self._values}, outer))
        return self

    def __exit__(self, *exception: object) -> None:
        _overrides.set(_overrides.get()[1])


DEBUG = ContextVar("DEBUG", 0)
NOOPT = ContextVar("NOOPT", 0)
BEAM = ContextVar("BEAM", 0)
JIT = ContextVar("JIT", 1)
TRAINING = ContextVar("TRAINING", 0)
NO_GRAD = ContextVar("NO_GRAD", 0)
NO_COLOR = SharedName("NO_COLOR", int(getenv("NO_COLOR", "0") != "0"))
CACHELEVEL = lenient_setting("CACHELEVEL", 2)

_core.use_settings(_overrides, _defaults)
_core.set_package_folder(os.path.dirname(__file__) + os.sep)
