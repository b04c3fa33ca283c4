"""Variables for the numbers that differ between a stage's calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from uopc import Variable

_BOUNDS = 1 << 14, (1 << 31) - 1  # with the first, a product of four cannot overflow


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [_variable(i, value, 2, 1) if _varies(value) else value for i, value in enumerate(atoms)]


class Pattern:
    """What all calls so far had in common: constants, equal sizes, factors, and least values.

    An op may need more than a graph's shapes say: that keys and values have one length, that a
    side is even, or that a window fits. A call that breaks the pattern widens it, and so gets
    another recording.
    """

    def __init__(self, atoms: Sequence[Any]):
        self._known = [(0, _BOUNDS[-1], 0)] * len(atoms)  # a twin, the least value, and a factor
        self._constants = dict(enumerate(atoms))
        self.variables(atoms)

    def variables(self, atoms: Sequence[Any]) -> list[Any]:
        found, twins = list(atoms), dict[Any, int]()
        for i, value in enumerate(atoms):
            if _varies(value):
                twin, least, factor = self._known[i]
                least, factor = min(least, 1 << value.bit_length() - 1), math.gcd(factor, value)
                twin = twins.setdefault((twin, least, factor, value), i)
                self._known[i] = twin, least, factor
                if self._constants.get(i) != value:
                    self._constants.pop(i, None)
                    found[i] = _variable(i, value, least, factor) if twin == i else found[twin]
        return found


def _varies(value: Any) -> bool:
    """PyTorch has other graphs for sizes of 0 and 1, so the rest are in no shape."""
    return type(value) is int and 2 <= value <= _BOUNDS[-1]


def _variable(position: int, value: int, least: int, factor: int) -> Any:
    most = next(bound for bound in _BOUNDS if value <= bound)
    count = Variable(f"size{position}", -(-least // factor), most // factor).bind(value // factor)
    return count if factor == 1 else count * factor
