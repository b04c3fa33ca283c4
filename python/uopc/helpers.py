"""Settings, counters and small utilities."""

from __future__ import annotations

import contextvars
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ContextDecorator
from typing import Any, Generic, TypeVar, overload

from uopc import _core

__all__ = [
    "BEAM",
    "CI",
    "DEBUG",
    "JIT",
    "NOOPT",
    "NO_GRAD",
    "TRAINING",
    "Context",
    "ContextVar",
    "GlobalCounters",
    "Timing",
    "all_same",
    "flatten",
    "getenv",
    "prod",
]

_T = TypeVar("_T")


def prod(values: Iterable[Any]) -> Any:
    """The product, which is 1 for no values. They may be symbolic."""
    return math.prod(values)


def all_same(items: Sequence[object]) -> bool:
    return all(item == items[0] for item in items)


def flatten(groups: Iterable[Iterable[_T]]) -> list[_T]:
    return [item for group in groups for item in group]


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


class ContextVar:
    """A setting that starts from the environment, and that Context can override."""

    def __init__(self, key: str, default_value: Any):
        if key in _defaults:
            raise RuntimeError(f"there is already a setting named {key}")
        self.key = key
        _defaults[key] = getenv(key, default_value)

    @property
    def value(self) -> Any:
        return _overrides.get()[0].get(self.key, _defaults[self.key])

    @value.setter
    def value(self, value: Any) -> None:
        values, outer = _overrides.get()
        if self.key in values:
            _overrides.set(({**values, self.key: value}, outer))
        else:
            _defaults[self.key] = value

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


class Context(ContextDecorator):
    """Overrides settings in this thread, for a `with` block or a decorated function."""

    def __init__(self, **values: Any):
        if unknown := values.keys() - _defaults.keys():
            raise KeyError(f"unknown settings {sorted(unknown)}: there are {sorted(_defaults)}")
        self._values = values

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

_core.use_settings(_overrides, _defaults)
_core.set_package_folder(os.path.dirname(__file__) + os.sep)


class _Counter(Generic[_T]):
    def __init__(self, index: int, convert: Callable[[float], _T]):
        self._index, self._convert = index, convert

    def __get__(self, instance: object, owner: object) -> _T:
        return self._convert(_core.counter(self._index))

    def __set__(self, instance: object, value: float) -> None:
        _core.counter(self._index, value)


class _Counters(type):
    kernel_count = _Counter(0, int)
    global_ops = _Counter(1, int)
    global_mem = _Counter(2, int)
    time_sum_s = _Counter(3, float)
    mem_used = _Counter(4, int)


class GlobalCounters(metaclass=_Counters):
    """Totals over the kernels that have run: `kernel_count`, `global_ops`, `global_mem` (the bytes
    of their buffers) and `time_sum_s`. `mem_used` is the bytes of all buffers now allocated."""

    @classmethod
    def reset(cls) -> None:
        """Zeroes all but `mem_used`."""
        for index in range(4):
            _core.counter(index, 0)


class Timing(ContextDecorator):
    """Prints how long a block took. `on_exit` gets the nanoseconds, and returns more to print."""

    def __init__(
        self, prefix: str = "", on_exit: Callable[[int], str] | None = None, enabled: bool = True
    ):
        self.prefix, self.on_exit, self.enabled = prefix, on_exit, enabled

    def __enter__(self) -> Timing:
        self.st = time.perf_counter_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        self.et = time.perf_counter_ns() - self.st
        if self.enabled:
            more = self.on_exit(self.et) if self.on_exit else ""
            print(f"{self.prefix}{self.et * 1e-6:6.2f} ms{more}")
