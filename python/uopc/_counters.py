"""The core's running totals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from uopc import _core

_T = TypeVar("_T")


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

    @property
    def mem_used_per_device(cls) -> defaultdict[str, int]:
        return defaultdict(int, _core.memory_by_device())


class GlobalCounters(metaclass=_Counters):
    """Totals over the kernels that have run: `kernel_count`, `global_ops`, `global_mem` (the bytes
    of their buffers) and `time_sum_s`. `mem_used` is the bytes of all buffers now allocated, and
    `mem_used_per_device` has them by the name of the device."""

    @classmethod
    def reset(cls) -> None:
        """Zeroes the totals over kernels."""
        for index in range(4):
            _core.counter(index, 0)
