"""Other views of the same elements. None of these copies anything."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from uopc._core import Ops, TensorBase, TensorError, UOp
from uopc._tensor.base import T, gathered, most, numbers, plain
from uopc.dtype import dtypes

_Shape = int | Sequence[int]
_NewShape = int | None | Sequence[int | None]
_Pairs = Sequence[Sequence[int] | None]


class _Size(int):
    """The number of elements, as in NumPy, which is also called as PyTorch's size() is."""

    _shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> Any:
        if dim is not None and not -len(self._shape) <= dim < len(self._shape):
            raise IndexError(f"axis {dim} is out of range for the shape {self._shape}")
        return self._shape if dim is None else self._shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _SizeMethod:
    def __init__(self, method: Callable[..., Any]):
        self._method = method

    def __get__(self, tensor: TensorBase | None, owner: type) -> Any:
        if tensor is None or UOp in map(type, shape := tensor.shape):  # no int is its count
            return self._method.__get__(tensor, owner)
        size = _Size(math.prod(shape))
        size._shape = shape
        return size


class Movement(TensorBase):
    def reshape(self: T, shape: _NewShape, *args: int | None) -> T:
        """The same elements in another shape. One size may be -1, and None keeps that axis's."""
        sizes = gathered(shape, args)
        if None in sizes:
            if None in sizes[self.ndim :]:
                raise TensorError(f"the shape {self.shape} has no size for a None of {sizes}")
            sizes = tuple([self.shape[i] if n is None else n for i, n in enumerate(sizes)])
        if -1 in sizes:
            sizes = self._inferred(sizes)
        return self._move(Ops.RESHAPE, sizes)

    def _inferred(self: T, sizes: tuple[Any, ...]) -> tuple[int, ...]:
        old: list[Any] = list(self.shape)
        sizes = numbers(sizes)
        given = list(sizes)
        given.remove(-1)
        for size in sizes:
            if isinstance(size, UOp) and (simple := size.ssimplify()) in old:
                old.remove(simple)
                given.remove(size)
        total, known = math.prod(old), math.prod(given)
        is_plain = not isinstance(total + known, UOp)
        if -1 in given or (is_plain and (known <= 0 or total % known)):
            raise TensorError(f"cannot reshape {self.shape} to {sizes}")
        return tuple([total // known if size == -1 else size for size in sizes])

    def view(self: T, shape: _NewShape = (), *args: int | None) -> T:
        """The same as reshape()."""
        return self.reshape(shape, *args)

    def expand(self: T, shape: _NewShape, *args: int | None) -> T:
        """Repeats axes of length 1, and adds leading ones. -1 or None keeps an axis as it is."""
        sizes = gathered(shape, args)
        old = (-1,) * (len(sizes) - self.ndim) + self.shape
        return self._move(
            Ops.EXPAND, [old[i] if n is None or n == -1 else n for i, n in enumerate(sizes)]
        )

    def permute(self: T, order: _Shape, *args: int) -> T:
        """The axes in the given order."""
        return self._move(Ops.PERMUTE, [self._axis(axis) for axis in gathered(order, args)])

    def transpose(self: T, dim0: int = 1, dim1: int = 0) -> T:
        """Exchanges two axes."""
        first, second, order = self._axis(dim0), self._axis(dim1), list(range(self.ndim))
        if order:
            order[first], order[second] = second, first
        return self._move(Ops.PERMUTE, order)

    def flip(self: T, axis: _Shape, *args: int) -> T:
        """Reverses the given axes."""
        axes = self._axes(gathered(axis, args))
        return self._move(Ops.STRIDE, [-1 if i in axes else 1 for i in range(self.ndim)])

    def _pairs(self: T, pairs: _Pairs, verb: str) -> _Pairs:
        if len(pairs) != self.ndim:
            raise TensorError(f"cannot {verb} the shape {self.shape} with {tuple(pairs)}")
        return pairs

    def shrink(self: T, arg: _Pairs) -> T:
        """Keeps the half-open interval (start, end) of each axis, or all of it for None."""
        spans = zip(self._pairs(arg, "shrink"), self.shape, strict=True)
        return self._move(Ops.SHRINK, [(0, size) if span is None else span for span, size in spans])

    def shrink_to(self: T, shape: Any, *args: int | None) -> T:
        """Keeps the start of each axis, up to these sizes. None keeps the whole axis."""
        return self.shrink([None if size is None else (0, size) for size in gathered(shape, args)])

    @_SizeMethod
    def size(self: T, dim: int | None = None) -> Any:
        """The shape, or the length of one axis. Not called, it is the number of elements."""
        return self.shape if dim is None else self._length(dim)

    @property
    def max_shape(self: T) -> tuple[int, ...]:
        """The shape with each Variable at its upper bound."""
        return tuple(map(most, self.shape))

    def max_numel(self: T) -> int:
        """The number of elements in `max_shape`."""
        return math.prod(self.max_shape)

    def split(self: T, sizes: _Shape, dim: int = 0) -> tuple[T, ...]:
        """Views of consecutive pieces, of the given lengths or all but the last of one length."""
        axis, length, sizes = self._axis(dim), self._length(dim), plain(sizes)
        if not isinstance(sizes, Sequence):
            if sizes < 0 or (sizes == 0 and length):
                raise TensorError(f"cannot split the shape {self.shape} into pieces of {sizes}")
            sizes = [min(sizes, length - at) for at in range(0, length or 1, sizes or 1)]
        ends = list(itertools.accumulate(map(plain, sizes), initial=0))
        if isinstance(rest := length - ends[-1], UOp):
            rest = rest.ssimplify()
        if not rest == 0:
            raise TensorError(f"the sizes {sizes} do not add up to axis {dim} of {self.shape}")
        return tuple([self._narrow(axis, *span) for span in itertools.pairwise(ends)])

    def chunk(self: T, chunks: int, dim: int = 0) -> tuple[T, ...]:
        """split() into at most `chunks` pieces."""
        if chunks <= 0:
            raise TensorError(f"cannot split the shape {self.shape} into {chunks} chunks")
        length, chunks = self._length(dim), operator.index(chunks)
        return self.split(-(-length // chunks) if length else [0] * chunks, dim)

    def unfold(self: T, dim: int, size: int, step: int) -> T:
        """Windows of `size` elements, `step` apart along `dim`. A new last axis runs over each."""
        if not self.ndim:
            return self.reshape(1).unfold(dim, size, step)._narrow(0, 0, 1).squeeze(0)
        return self._move(Ops.UNFOLD, (self._axis(dim), size, step, 1))

    def unflatten(self: T, dim: int, sizes: Sequence[int]) -> T:
        """Splits one axis into several, of which one size may be -1."""
        axis, shape = self._axis(dim), self.shape
        if -1 in sizes:
            sizes = self._full(self.device, dtypes.bool, True, shape[axis : axis + 1])._inferred(
                tuple(sizes)
            )
        return self._move(Ops.RESHAPE, (*shape[:axis], *sizes, *shape[axis + 1 :]))

    def squeeze(self: T, dim: int | None = None) -> T:
        """Drops every axis of length 1, or only `dim` if it is one."""
        axes = self._axes(dim)
        kept = [size for i, size in enumerate(self.shape) if not (size == 1 and i in axes)]
        return self._move(Ops.RESHAPE, kept)

    def unsqueeze(self: T, dim: int) -> T:
        """Inserts an axis of length 1."""
        shape = list(self.shape)
        shape.insert(self._axis(dim, 1), 1)
        return self._move(Ops.RESHAPE, shape)

    def flatten(self: T, start_dim: int = 0, end_dim: int = -1) -> T:
        """Joins the axes from `start_dim` to `end_dim` inclusive."""
        start, end = self._axis(start_dim), self._axis(end_dim) + 1
        if start >= end:
            raise TensorError(f"cannot flatten from axis {start_dim} back to {end_dim}")
        shape = self.shape
        return self._move(Ops.RESHAPE, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))

    @property
    def mT(self: T) -> T:
        """The last two axes exchanged."""
        if self.ndim < 2:
            raise TensorError(f"the shape {self.shape} is not that of a matrix")
        return self.transpose(-1, -2)

    @property
    def T(self: T) -> T:
        """The first two axes exchanged; a tensor with fewer is unchanged."""
        return self.transpose() if self.ndim > 1 else self
