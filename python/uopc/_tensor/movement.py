"""Other views of the same elements. None of these copies anything."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from uopc._core import Ops
from uopc._tensor.base import Base, gathered
from uopc.dtype import ConstType, dtypes

_Self = TypeVar("_Self", bound="Movement")
_Shape = int | Sequence[int]
_Pairs = Sequence[Sequence[int] | None]


class Movement(Base):
    def reshape(self: _Self, shape: _Shape, *args: int) -> _Self:
        """The same elements in another shape, in which one size may be -1."""
        sizes = gathered(shape, args)
        if -1 in sizes:
            known = -math.prod(sizes)
            if sizes.count(-1) > 1 or known <= 0 or math.prod(self.shape) % known:
                raise ValueError(f"cannot reshape {self.shape} to {sizes}")
            sizes = tuple(math.prod(self.shape) // known if size == -1 else size for size in sizes)
        return self._move(Ops.RESHAPE, sizes)

    def view(self: _Self, *shape: Any) -> _Self:
        """The same as reshape()."""
        return self.reshape(*shape or ((),))

    def expand(self: _Self, shape: _Shape, *args: int) -> _Self:
        """Repeats axes of length 1, and adds leading ones. A size of -1 keeps the axis as it is."""
        sizes = gathered(shape, args)
        old = (-1,) * (len(sizes) - self.ndim) + self.shape
        return self._move(
            Ops.EXPAND, [old[i] if size == -1 else size for i, size in enumerate(sizes)]
        )

    def permute(self: _Self, order: _Shape, *args: int) -> _Self:
        """The axes in the given order."""
        return self._move(Ops.PERMUTE, [self._axis(axis) for axis in gathered(order, args)])

    def transpose(self: _Self, dim0: int = 1, dim1: int = 0) -> _Self:
        """Exchanges two axes."""
        first, second = self._axis(dim0), self._axis(dim1)
        return self.permute([{first: second, second: first}.get(i, i) for i in range(self.ndim)])

    def flip(self: _Self, axis: _Shape, *args: int) -> _Self:
        """Reverses the given axes."""
        axes = self._axes(gathered(axis, args))
        return self._move(Ops.STRIDE, [-1 if i in axes else 1 for i in range(self.ndim)])

    def _pairs(self, pairs: _Pairs, verb: str) -> _Pairs:
        if len(pairs) != self.ndim:
            raise ValueError(f"cannot {verb} the shape {self.shape} with {tuple(pairs)}")
        return pairs

    def shrink(self: _Self, arg: _Pairs) -> _Self:
        """Keeps the half-open interval (start, end) of each axis, or all of it for None."""
        spans = zip(self._pairs(arg, "shrink"), self.shape, strict=True)
        return self._move(Ops.SHRINK, [(0, size) if span is None else span for span, size in spans])

    def pad(
        self: _Self, padding: _Pairs | Sequence[int], mode: str = "constant", value: ConstType = 0.0
    ) -> _Self:
        """Adds `value` around the axes; a negative amount removes elements.

        `padding` has (before, after) or None for each axis, or is flat and starts from the last
        axis, as in PyTorch.
        """
        if mode != "constant":
            raise ValueError(f"the padding mode must be 'constant', not {mode!r}")
        given: Sequence[Any] = padding
        if not any(item is None or isinstance(item, Sequence) for item in given):
            if len(given) % 2 or len(given) > 2 * self.ndim:
                raise ValueError(f"cannot pad the shape {self.shape} with {tuple(given)}")
            flat = [*given, *[0] * (2 * self.ndim - len(given))]
            given = [flat[i : i + 2] for i in range(0, len(flat), 2)][::-1]
        pairs = [pair or (0, 0) for pair in self._pairs(given, "pad")]
        added = [(max(before, 0), max(after, 0)) for before, after in pairs]
        padded = self._move(Ops.PAD, added)
        if value != 0 or math.copysign(1, value) < 0:
            inside = self._full(self.device, dtypes.bool, True, self.shape)._move(Ops.PAD, added)
            padded = inside.where(padded, self._full(self.device, self.dtype, value, ()))
        spans = zip(pairs, padded.shape, strict=True)
        return padded.shrink(
            [(-min(before, 0), size + min(after, 0)) for (before, after), size in spans]
        )

    def squeeze(self: _Self, dim: int | None = None) -> _Self:
        """Drops every axis of length 1, or only `dim` if it is one."""
        axes = self._axes(dim)
        return self.reshape(
            [size for i, size in enumerate(self.shape) if size != 1 or i not in axes]
        )

    def unsqueeze(self: _Self, dim: int) -> _Self:
        """Inserts an axis of length 1."""
        axis = self._axis(dim, extra=1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def flatten(self: _Self, start_dim: int = 0, end_dim: int = -1) -> _Self:
        """Joins the axes from `start_dim` to `end_dim` inclusive."""
        start, end = self._axis(start_dim), self._axis(end_dim) + 1
        if start >= end:
            raise ValueError(f"cannot flatten from axis {start_dim} back to {end_dim}")
        return self.reshape(
            (*self.shape[:start], math.prod(self.shape[start:end]), *self.shape[end:])
        )

    def __getitem__(self: _Self, indices: Any) -> _Self:
        """Indexes with integers, slices, None and Ellipsis, as NumPy does."""
        items = indices if isinstance(indices, tuple) else (indices,)
        ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
        missing = self.ndim - sum(item is not None for item in items) + len(ellipses)
        if missing < 0 or len(ellipses) > 1:
            raise IndexError(f"too many indices for the shape {self.shape}")
        at = ellipses[0] if ellipses else len(items)
        sizes = iter(self.shape)
        spans, steps, shape = [], [], []
        for item in (*items[:at], *[slice(None)] * missing, *items[at + 1 :]):
            if item is None:
                shape.append(1)
                continue
            chosen = _chosen(item, next(sizes))
            spans.append(
                (min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1) if chosen else (0, 0)
            )
            steps.append(chosen.step if len(chosen) > 1 else 1)
            if isinstance(item, slice):
                shape.append(len(chosen))
        return self.shrink(spans)._move(Ops.STRIDE, steps).reshape(shape)

    @property
    def T(self: _Self) -> _Self:
        """The first two axes exchanged; a tensor with fewer is unchanged."""
        return self.transpose() if self.ndim > 1 else self


def _chosen(item: Any, size: int) -> range:
    if isinstance(item, slice):
        return range(size)[item]
    if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0) > 0:
        raise IndexError(f"a {type(item).__name__} cannot index a tensor")
    index = operator.index(item)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of length {size}")
    return range(index % size, index % size + 1)
