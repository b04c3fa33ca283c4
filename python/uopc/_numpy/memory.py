"""Which traced arrays would share memory in NumPy, where their tensors do not.

A tensor is always laid out in row-major order. NumPy lays a result out like its operands, and lets
the layout decide whether a reshape is a view.
"""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from uopc.tensor import Tensor

Shape = tuple[int, ...]


def row_major(shape: Shape, gap: int = 0) -> Shape:
    """Strides in elements. With a gap after each axis, no reshape can merge two of them."""
    return tuple(math.prod(n + gap for n in shape[axis + 1 :]) for axis in range(len(shape)))


def is_ordered(shape: Shape, strides: Shape) -> bool:
    """Whether what NumPy computes from such an array is in row-major order."""
    steps = [abs(stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    return len(steps) < 2 or (all(steps) and steps == sorted(set(steps), reverse=True))


def outline(shape: Shape, strides: Shape) -> np.ndarray[Any, Any]:
    """An array with this layout but not its memory: views can be taken of it, and nothing else."""
    return np.lib.stride_tricks.as_strided(np.empty(1, bool), shape, strides, writeable=False)


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """None if NumPy would copy."""
    try:
        return outline(shape, strides).reshape(new_shape, copy=False).strides
    except ValueError:
        return None


class Memory:
    """What an array and its views have in common."""

    def __init__(self, is_argument: bool = False):
        self.is_argument = is_argument
        self.spoiled_by = ""  # the view in doubt, once its other side has been written
        self._doubts: list[tuple[Memory, str]] = []
        self._source: tuple[Memory, Tensor, Any, Tensor] | None = None
        self._parts: weakref.WeakSet[Memory] | None = None

    def perhaps_shared(self, cause: str) -> Memory:
        """For a copy that may be a view in NumPy. After a write to one, the other is refused."""
        other = Memory(self.is_argument)
        self._doubts.append((other, cause))
        other._doubts.append((self, cause))
        return other

    def part(self, whole: Tensor, index: Any, copy: Tensor) -> Memory:
        """For a copy of `whole[index]` that is a view in NumPy. A write to one goes to both."""
        other = Memory(self.is_argument)
        other._source = self, whole, index, copy
        if self._parts is None:
            self._parts = weakref.WeakSet()
        self._parts.add(other)
        return other

    def written(self) -> None:
        pending: list[tuple[Memory, Memory | None]] = [(self, None)]
        while pending:
            memory, origin = pending.pop()
            for other, cause in memory._doubts:
                if other is not origin and not other.spoiled_by:
                    other.spoiled_by = cause
                    pending.append((other, memory))
            for other, link in memory._linked():
                if other is origin or other.spoiled_by:
                    continue
                _, whole, index, copy = link
                if memory.spoiled_by:
                    other.spoiled_by = memory.spoiled_by
                elif link is memory._source:
                    whole[index] = copy
                else:
                    copy.assign(whole[index])
                pending.append((other, memory))

    def _linked(self) -> list[tuple[Memory, Any]]:
        parts = [(part, part._source) for part in self._parts or ()]
        return [*parts, (self._source[0], self._source)] if self._source else parts
