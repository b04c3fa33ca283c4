"""Padding, joining and repeating. Each result is a new tensor, not a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from uopc._core import Ops, TensorBase, TensorError, UOp
from uopc._tensor.base import Axes, T, gathered, least, most, not_a_tensor, numbers
from uopc.dtype import ConstType, dtypes


class Joining(TensorBase):
    def _take(self: T, axis: int, index: T) -> T:
        """Reads at `index` along one axis, and at each element's own position along the others."""
        return self._gather(index._along(axis))

    def _along(self: T, axis: int) -> list[T]:
        return [self if i == axis else self._positions(i) for i in range(self.ndim)]

    def _frame(self: T, axis: int, length: int) -> T:
        """A constant that has this shape but for one axis."""
        shape = list(self.shape)
        shape[axis] = length
        return self._full(self.device, dtypes.bool, True, shape)

    def pad(
        self: T,
        padding: Sequence[Sequence[int] | None] | Sequence[int],
        mode: str = "constant",
        value: ConstType = 0.0,
    ) -> T:
        """Adds elements around the axes; a negative amount removes them.

        `padding` has (before, after) or None for each axis, or is flat and starts from the last
        axis, as in PyTorch. `mode` is "constant", which adds `value`, or "reflect", "replicate"
        or "circular".
        """
        pairs = self._padding_pairs(gathered(padding, ()))
        if mode == "constant":
            return self._padded(pairs, value)
        if mode not in ("reflect", "replicate", "circular"):
            raise TensorError(
                f"mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}"
            )
        result = self
        for axis, pair in enumerate(pairs):
            if pair != (0, 0):
                result = result._extended(axis, pair[0], pair[1], mode)
        return self._alias() if result is self else result

    def _padding_pairs(self: T, given: Sequence[Any]) -> list[tuple[Any, ...]]:
        if set(map(type, given)) != {int}:
            given = numbers(given)
            if any(item is None or isinstance(item, Sequence) for item in given):
                return [numbers(pair or (0, 0)) for pair in self._pairs(given, "pad")]
        rest = self.ndim - len(given) // 2
        if len(given) % 2 or rest < 0:
            raise TensorError(f"cannot pad the shape {self.shape} with {tuple(given)}")
        return [*[(0, 0)] * rest, *zip(given[-2::-2], given[::-2], strict=True)]

    def _padded(self: T, pairs: Sequence[Sequence[int]], value: ConstType = 0) -> T:
        added = [tuple(n if isinstance(n, UOp) or n > 0 else 0 for n in pair) for pair in pairs]
        padded = self._move(Ops.PAD, added)
        if value != 0 or math.copysign(1, value) < 0:
            inside = self._full(self.device, dtypes.bool, True, self.shape)._move(Ops.PAD, added)
            padded = inside.where(padded, self._full(self.device, self.dtype, value, ()))
        if added == pairs:
            return padded
        spans = zip(pairs, added, padded.shape, strict=True)
        return padded.shrink([(a[0] - p[0], size + p[1] - a[1]) for p, a, size in spans])

    def _extended(self: T, axis: int, before: int, after: int, mode: str) -> T:
        if isinstance(before, UOp) or isinstance(after, UOp):
            raise TensorError(f"the amounts to {mode} pad by must be plain integers")
        if mode == "circular" and min(before, after) < 0:
            kept = self._narrow(axis, max(-before, 0), self.shape[axis] + min(after, 0))
            return kept._extended(axis, max(before, 0), max(after, 0), mode)
        size = self.shape[axis]
        shortest = least(size)
        if mode == "replicate":
            limit = math.inf if shortest else 0
        else:
            limit = shortest - (mode == "reflect")
        if max(before, after) > limit:
            raise TensorError(
                f"axis {axis} of the shape {self.shape} is too short "
                f"to {mode} pad by {(before, after)}"
            )
        left, right = max(before, 0), max(after, 0)
        pieces = [self]
        if left:
            pieces.insert(0, self._margin(axis, left, mode, at_end=False))
        if right:
            pieces.append(self._margin(axis, right, mode, at_end=True))
        whole = self._cat(pieces, axis, False)
        if min(before, after) >= 0:
            return whole
        if most(before + size + after) < 0:
            raise TensorError(f"cannot pad axis {axis} of {self.shape} by {(before, after)}")
        return whole._narrow(axis, left - before, left + size + after)._alias()

    def _margin(self: T, axis: int, count: int, mode: str, at_end: bool) -> T:
        shape = self.shape
        if mode == "circular":
            start = 0 if at_end else shape[axis] - count
            return self._narrow(axis, start, start + count)
        if mode == "reflect":
            start = shape[axis] - 1 - count if at_end else 1
            steps = [1] * len(shape)
            steps[axis] = -1
            return self._narrow(axis, start, start + count)._move(Ops.STRIDE, steps)
        start = shape[axis] - 1 if at_end else 0
        spread = (*shape[:axis], count, *shape[axis + 1 :])
        return self._narrow(axis, start, start + 1)._move(Ops.EXPAND, spread)

    def pad_to(self: T, shape: Any, *args: int | None, value: ConstType = 0) -> T:
        """Pads the end of each axis up to these sizes. None leaves an axis as it is."""
        sizes = numbers(shape, args)
        extra = [
            0 if new is None else new - old for new, old in zip(sizes, self.shape, strict=False)
        ]
        if len(sizes) != self.ndim or any(most(n) < 0 for n in extra):
            raise TensorError(f"cannot pad the shape {self.shape} to {sizes}")
        return self._padded([(0, n) for n in extra], value)

    def cat(self: T, *args: T, dim: int = 0) -> T:
        """Joins tensors along an axis. `Tensor.cat([a, b])` and `Tensor.cat(a, b)` work too."""
        pieces: Sequence[T] = gathered(self, args)
        return _first_of(pieces)._cat(pieces, dim, False)

    def stack(self: T, *args: T, dim: int = 0) -> T:
        """Joins tensors of one shape along a new axis. It takes them as cat() does."""
        pieces: Sequence[T] = gathered(self, args)
        return _first_of(pieces)._cat(pieces, dim, True)

    def repeat(self: T, repeats: int | Sequence[int], *args: int) -> T:
        """Tiles the tensor so many times along each axis. Further counts add leading axes."""
        counts = numbers(repeats, args)
        counts = (1,) * (self.ndim - len(counts)) + counts
        if any(most(count) < 0 for count in counts):
            raise TensorError(f"cannot repeat the shape {self.shape} by {counts}")
        result = self
        if len(counts) > self.ndim:
            result = self.reshape((1,) * (len(counts) - self.ndim) + self.shape)
        for axis, count in enumerate(counts):
            if type(count) is not int or count != 1:
                result = result._repeated(axis, axis, count)
        return result._alias()

    def _repeated(self: T, axis: int, new_axis: int, count: int) -> T:
        shape = self.shape
        before, after = shape[:new_axis], shape[new_axis:]
        spread = self._move(Ops.RESHAPE, (*before, 1, *after))
        spread = spread._move(Ops.EXPAND, (*before, count, *after))
        return spread._move(Ops.RESHAPE, (*shape[:axis], shape[axis] * count, *shape[axis + 1 :]))

    def repeat_interleave(self: T, repeats: Any, dim: int | None = None) -> T:
        """Repeats each element along `dim`, or of the flattened tensor.

        `repeats` is a count, or one for each element, which is then read at once.
        """
        x = self.flatten() if dim is None or not self.ndim else self
        axis = x._axis(dim or 0)
        if isinstance(repeats, TensorBase | Sequence | np.ndarray):
            counts, length = np.asarray(repeats), x.shape[axis]
            if counts.shape not in ((), (1,), (length,)) or (counts < 0).any():
                raise TensorError(f"cannot repeat along axis {axis} of {x.shape} by {counts}")
            sources = np.arange(length, dtype=np.int32 if length < 2**31 else np.int64).repeat(
                counts
            )
            index = x._as_tensor(sources).reshape(len(sources), *[1] * (x.ndim - axis - 1))
            return x._take(axis, index.expand(x._frame(axis, len(sources)).shape))
        if most(repeats) < 0:
            raise TensorError(
                f"cannot repeat the elements of the shape {self.shape} {repeats} times"
            )
        return x._repeated(axis, axis + 1, repeats)._alias()

    def roll(self: T, shifts: int | Sequence[int], dims: Axes = None) -> T:
        """Rotates the elements along `dims`, or those of the flattened tensor."""
        if dims is None:
            return self.flatten().roll(shifts, 0).reshape(self.shape)
        amounts, axes = numbers(shifts), numbers(dims)
        if len(amounts) != len(axes):
            raise TensorError(f"the shifts {amounts} do not pair with the axes {axes}")
        result = self
        for amount, axis in zip(amounts, map(self._axis, axes), strict=True):
            if self.ndim and most(size := self.shape[axis]):
                cut = (size - amount % size) % size
                halves = result._narrow(axis, cut, size), result._narrow(axis, 0, cut)
                result = self._cat(halves, axis, False)
        return self._alias() if result is self else result

    def meshgrid(self: T, *args: T, indexing: str = "ij") -> tuple[T, ...]:
        """Each vector spread along the axes of the others. "xy" exchanges the first two axes."""
        vectors = tensors_in(self, args)
        if indexing not in ("ij", "xy"):
            raise TensorError(f"indexing must be 'ij' or 'xy', not {indexing!r}")
        if any(vector.ndim > 1 for vector in vectors):
            raise TensorError(f"meshgrid() takes vectors, not {[v.shape for v in vectors]}")
        shape = [math.prod(vector.shape) for vector in vectors]
        grids = [
            vector.reshape(shape[i], *[1] * (len(shape) - i - 1)).expand(shape)
            for i, vector in enumerate(vectors)
        ]
        return tuple((grid.T if indexing == "xy" else grid)._alias() for grid in grids)


_Tensor = TypeVar("_Tensor", bound=Joining)


def _first_of(tensors: Sequence[_Tensor]) -> _Tensor:
    if not tensors:
        raise TensorError("there must be at least one tensor")
    return _checked(tensors[0])


def _checked(item: _Tensor) -> _Tensor:
    if not isinstance(item, Joining):
        raise not_a_tensor(item)
    return item


def tensors_in(first: _Tensor, rest: tuple[_Tensor, ...]) -> list[_Tensor]:
    found = gathered(first, rest)
    return [_first_of(found), *map(_checked, found[1:])]
