"""Reading and writing by index.

Indices that are Python or NumPy data are checked at once. Those in a Tensor are checked when they
are computed, which is before a result is read or a tensor is updated.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from uopc._core import DType, Ops, Source, TensorBase, TensorError, UOp, is_func_expression, routine
from uopc._tensor.base import FLOATS, Operand, T, broadcast_shape, least, most, smaller
from uopc._tensor.func_inputs import input_for
from uopc.dtype import ConstType, dtypes, least_upper_dtype

NO_CLASS = "the label {} is out of range for {} classes"
_INTEGERS = frozenset(dtypes.ints)


def _counter_for(size: Any) -> DType:
    return dtypes.int32 if most(size) < 2**31 else dtypes.int64


def _bound(given: Any, size: Any, default: Any) -> Any:
    if given is None:
        return default
    if isinstance(given, UOp):
        return given + size if given.vmax < 0 else given
    given = operator.index(given)
    if not isinstance(size, UOp):
        return max(given + size, 0) if given < 0 else min(given, size)
    return (
        (size + max(given, -most(size))).maximum(0)
        if given < 0
        else size.minimum(min(given, most(size)))
    )


def _span(item: slice, size: Any) -> tuple[Any, Any, int]:
    """The interval that a slice covers, and its step."""
    ends = item.start, item.stop
    if any(isinstance(end, TensorBase) and not hasattr(end, "__index__") for end in ends):
        raise TypeError("a slice cannot end at a Tensor: index with `start + Tensor.arange(count)`")
    if not any(isinstance(part, UOp) for part in (size, item.start, item.stop)):
        chosen = range(size)[item]
        if len(chosen) < 2:
            return (chosen[0], chosen[0] + 1, 1) if chosen else (0, 0, 1)
        return min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1, chosen.step
    step = 1 if item.step is None else operator.index(item.step)
    if step == 0:
        raise TensorError("slice step cannot be zero")
    first, last = item.start, item.stop
    if step < 0:
        first, last = (
            None if end is None else most(size) if end == -1 else end + 1 for end in (last, first)
        )
    start, stop = _bound(first, size, 0), _bound(last, size, size)
    if not isinstance(first, UOp) and not isinstance(last, UOp) and isinstance(stop - start, UOp):
        # Counted from the start as it was given, x[1:] and x[:-1] have visibly the same length.
        given = start if first is None or first < 0 else min(first, most(size))
        stop = start - smaller(given - stop, 0)
    return start, stop, step


class Indexing(TensorBase):
    def _index_item(self: T, item: Any) -> Any:
        """An integer, a UOp, an array or a tensor, of integers or bools."""
        if isinstance(item, UOp):
            return item
        if isinstance(item, TensorBase):
            if item.dtype in FLOATS:
                raise IndexError(f"indices must be integers or bools, not {item.dtype}")
            return item
        # Before __index__, which PyTorch gives to any tensor of one element, even a mask.
        is_array = hasattr(item, "__array__") and not isinstance(item, np.generic)
        if is_array or isinstance(item, list | tuple | range | bool | np.bool_):
            array = np.asarray(item)
            if array.size and array.dtype.kind not in "biu":
                raise IndexError(f"indices must be integers or bools, not {array.dtype}")
            return array if array.dtype.kind in "biu" else array.astype(np.int32)
        if not hasattr(item, "__index__"):
            raise IndexError(f"a {type(item).__name__} cannot index a tensor")
        return operator.index(item)

    def _select(self: T, indices: Any) -> tuple[T, dict[int, Any], int]:
        """Applies the indices that make a view.

        Also gives the arrays and masks by the view's axis at which each starts, and the axis of
        the result at which their shape goes.
        """
        sizes = self.shape
        if isinstance(indices, TensorBase) and indices.dtype in _INTEGERS and sizes:
            return self, {0: indices}, 0
        items, used, has_ellipsis = [], 0, False
        for item in indices if isinstance(indices, tuple) else (indices,):
            if type(item) is int or type(item) is slice:
                used += 1
            elif item is Ellipsis:
                if has_ellipsis:
                    raise IndexError("an index can have only one Ellipsis")
                has_ellipsis = True
            elif item is not None:
                item = self._index_item(item)
                used += item.ndim if _is_mask(item) else 1
            items.append(item)
        if used > len(sizes):
            raise IndexError(f"too many indices for the shape {sizes}")
        spans = [(0, size) for size in sizes]
        steps = [1] * len(sizes)
        picked: list[int] = []
        axis, rank = 0, 0
        added, dropped, arrays, place = [], [], {}, 0
        for number, item in enumerate(items):
            if item is None:
                added.append(rank)
                rank += 1
            elif item is Ellipsis:
                axis, rank = axis + len(sizes) - used, rank + len(sizes) - used
            elif type(item) is slice:
                if item.start is not None or item.stop is not None or item.step is not None:
                    start, stop, steps[axis] = _span(item, sizes[axis])
                    spans[axis] = (start, stop)
                axis, rank = axis + 1, rank + 1
            else:
                place = place if picked else rank
                picked.append(number)
                if isinstance(item, int | UOp):
                    at = self._position(item, axis)
                    spans[axis] = (at, at + 1)
                    dropped.append(axis)
                    axis += 1
                    continue
                arrays[rank] = item
                covered = item.ndim if _is_mask(item) else 1
                if _is_mask(item) and item.shape != sizes[axis : axis + covered]:
                    raise IndexError(
                        f"a mask of shape {item.shape} does not suit axis {axis} of {sizes}"
                    )
                if not covered:
                    added.append(rank)
                axis, rank = axis + covered, rank + (covered or 1)
        view = self._move(Ops.SHRINK, spans)
        if steps.count(1) < len(steps):
            view = view._move(Ops.STRIDE, steps)
        if added or dropped:
            shape = [size for i, size in enumerate(view.shape) if i not in dropped]
            for axis in added:
                shape.insert(axis, 1)
            view = view._move(Ops.RESHAPE, shape)
        are_adjacent = picked and picked[-1] - picked[0] == len(picked) - 1
        return view, arrays, place if are_adjacent else 0

    def _position(self: T, index: Any, axis: int) -> Any:
        size = self.shape[axis]
        if isinstance(index, int) and not -most(size) <= index < most(size):
            raise IndexError(f"index {index} is out of range for axis {axis} of {self.shape}")
        return index + size if most(index) < 0 else index

    def _offender(self: T, is_bad: T) -> T:
        """One of the values that are bad, or 0 if none is."""
        bits = is_bad.where(self, 0).bitcast(f"uint{8 * self.dtype.itemsize}")
        if 0 in map(least, bits.shape):  # an axis that a Variable empties has no maximum
            bits = bits.pad([(0, int(not least(size))) for size in bits.shape])
        return bits.max().bitcast(self.dtype)

    def _within(
        self: T, low: Any, size: Any, message: str, known: tuple[int, int] | None = None
    ) -> T:
        """These integers, checked to be from `low` to below `size`.

        `message` has {} for one that is not, and then for the size. `known` is _known_range(), for
        a caller that has it.
        """
        x = self._settled()  # or another library could change them after the check
        lowest, greatest = known or x._known_range()
        if 0 in x.shape or lowest >= most(low) and most(greatest - size) < 0:
            return x
        if not most(size):
            raise IndexError(message.format("0 or any other", 0))
        offender = x._offender((x < low) | (x >= size))
        if not isinstance(size, UOp):
            return x._checked(offender, IndexError, message.format("{}", size))
        shown = offender.cast(dtypes.uint64 if dtypes.is_unsigned(x.dtype) else dtypes.int64)
        length = x.full((), size, device=x.device, dtype=shown.dtype)
        fails = shown.ne(0) | length.eq(0) & (x._as_tensor(math.prod(x.shape)) > 0)
        return x._checked(fails.stack(shown, length), IndexError, message)

    def _wrapped(self: T, index: Any, axis: int) -> T:
        """Indices along an axis as a tensor, with the negative ones counted from the end."""
        size = self.shape[axis]
        if isinstance(index, Indexing):
            if index.dtype not in _INTEGERS:
                raise IndexError(f"indices must be integers, not {index.dtype}")
            lowest, greatest = index._known_range()
            if type(size) is int and lowest >= 0 and greatest < size:
                return index._settled()  # type: ignore[return-value]
            message = f"index {{}} is out of range for axis {axis} of size {{}}"
            found: T = index._within(-size, size, message, (lowest, greatest))  # type: ignore[assignment]
        else:
            array = np.asarray(index)
            if array.size and array.dtype.kind not in "iu":
                raise IndexError(f"indices must be integers, not {array.dtype}")
            for extreme in (array.min(), array.max()) if array.size else ():
                at = self._position(int(extreme), axis)
                self._narrow(axis, at, at + 1)  # raises if a Variable makes the axis too short
            found = self._as_tensor(array.astype(f"i{_counter_for(size).itemsize}"))
            lowest = found._known_range()[0]
        if lowest >= 0:
            return found
        found = found._cast(least_upper_dtype(found.dtype, _counter_for(size)))
        return (found < 0).where(found + size, found)

    def _rows(self: T, ids: T) -> T:
        """The rows of this matrix that integers name. Negative ones do not count from the end."""
        count, width = self.shape
        ids = ids._within(0, count, "the id {} is out of range for a table of size {}")
        rows = ids.unsqueeze(-1).expand(*ids.shape, width)
        return self._gather([rows, rows._positions(ids.ndim)])

    def _coordinates(
        self: T, arrays: dict[int, Any], place: int
    ) -> tuple[list[T], tuple[int, ...]]:
        """For each axis, where each element of the result of indexing comes from, and the shape of
        that result, to which they broadcast."""
        chosen: dict[int, T] = {}
        for axis, item in arrays.items():
            if not _is_mask(item):
                chosen[axis] = self._wrapped(item, axis)
                continue
            mask = item if item.ndim else item.reshape(1)
            if isinstance(mask, np.ndarray):
                columns = [self._as_tensor(column) for column in mask.nonzero()]
            else:
                columns = mask._true_places(None)._unravelled(mask.shape)
            chosen.update(enumerate(columns, axis))
        sizes, (common, *shapes) = self.shape, {index.shape: 0 for index in chosen.values()}
        try:
            common = broadcast_shape(common, *shapes) if shapes else common
        except ValueError as error:
            raise IndexError(f"the indices do not suit one another: {error}") from None
        others = [axis for axis in range(len(sizes)) if axis not in chosen]
        shape = [sizes[axis] for axis in others]
        after = (1,) * (len(shape) - place)
        shape[place:place] = common
        if after:
            for axis, index in chosen.items():
                chosen[axis] = index._move(Ops.RESHAPE, index.shape + after)
        if others:
            frame = self._full(self.device, dtypes.bool, True, shape)
            for i, axis in enumerate(others):
                chosen[axis] = frame._positions(i if i < place else i + len(common))
        return [chosen[axis] for axis in range(len(sizes))], tuple(shape)

    def _with_flat_mask(self: T, arrays: dict[int, Any]) -> tuple[T, dict[int, Any]]:
        """The axes that a lone mask covers become one, so that an element needs one index."""
        (axis, mask), *others = arrays.items()
        if others or not _is_mask(mask) or mask.ndim < 2:
            return self, arrays
        return self.flatten(axis, axis + mask.ndim - 1), {axis: mask.flatten()}

    @overload
    def __getitem__(self: T, indices: UOp | tuple[UOp, ...]) -> Any: ...
    @overload
    def __getitem__(self: T, indices: Any) -> T: ...
    def __getitem__(self: T, indices: Any) -> Any:
        """Indexes as NumPy does. The result is a view unless there are arrays or masks.

        Indexed by expressions of a Func's Vars, it gives an expression that reads it.
        """
        if (view := self._picked(indices)) is not None:
            return view
        for item in indices if isinstance(indices, tuple) else (indices,):
            if isinstance(item, Source) or (type(item) is UOp and is_func_expression(item)):
                return input_for(self)._read(indices)
        view, arrays, place = self._select(indices)
        if not arrays:
            return view
        view, arrays = view._with_flat_mask(arrays)
        return view._gather(view._coordinates(arrays, place)[0])

    def __setitem__(self: T, indices: Any, value: Any) -> None:
        """Assigns as NumPy does. Of several values for one element, the last stays."""
        picked = self._picked(indices)
        view, arrays, place = self._select(indices) if picked is None else (picked, {}, 0)
        source = self._as_tensor(value, self.dtype)
        if not arrays:
            view._assign(source._fitted(view.shape) if source.ndim else source)
            return
        (axis, first), *others = arrays.items()
        is_lone_mask = not others and _is_mask(first)
        if is_lone_mask and all(size == 1 for size in source.shape):
            # One value needs no count of the mask, so nothing is read.
            mask = self._as_tensor(first).reshape(
                first.shape + (1,) * (view.ndim - axis - first.ndim)
            )
            view._assign(mask.where(source.reshape(()).cast(self.dtype), view))
            return
        flat, arrays = view._with_flat_mask(arrays)
        coordinates, shape = flat._coordinates(arrays, place)
        updated = flat._scatter(coordinates, source._fitted(shape), Ops.NOOP, is_lone_mask)
        view._assign(updated if flat is view else updated.reshape(view.shape))

    def _fitted(self: T, shape: tuple[int, ...]) -> T:
        """Broadcast to a shape, without any leading axes of length 1 that are too many."""
        own = self.shape
        while len(own) > len(shape) and own[0] == 1:
            own = own[1:]
        if own == self.shape == shape:
            return self
        if broadcast_shape(own, shape) != shape:
            raise TensorError(f"cannot assign a value of shape {self.shape} to one of {shape}")
        return self.reshape(own)._move(Ops.EXPAND, shape)

    def __iter__(self: T) -> Iterator[T]:
        if not self.ndim:
            raise TypeError("a 0-d tensor cannot be iterated over")
        return map(self.__getitem__, range(self.shape[0]))

    def _index_along(self: T, dim: int, index: Any) -> list[T]:
        axis = self._axis(dim)
        found = self._wrapped(index, axis)
        pairs = enumerate(zip(found.shape, self.shape, strict=False))
        if found.shape != self.shape and (
            found.ndim != self.ndim or any(most(a) > most(b) for i, (a, b) in pairs if i != axis)
        ):
            raise TensorError(
                f"an index of shape {found.shape} does not suit axis {dim} of {self.shape}"
            )
        coordinates = found._along(axis)
        for i, (a, b) in enumerate(zip(found.shape, self.shape, strict=True)):
            if i != axis and a is not b and most(a) > least(b):  # only a run can tell if it fits
                coordinates[i] = self._wrapped(coordinates[i], i)
        return coordinates

    def gather(self: T, dim: int, index: Any) -> T:
        """For `dim` 0, `result[i, j] = self[index[i, j], j]`, and likewise for other axes."""
        if not self.ndim:
            return (
                self.reshape(1)
                .gather(dim, self._as_tensor(index).flatten())
                .reshape(np.shape(index))
            )
        return self._gather(self._index_along(dim, index))

    def _scattered(self: T, dim: int, index: Any, src: Any, op: Ops) -> T:
        values = self._as_tensor(src, self.dtype)
        if not self.ndim:
            flat = self._as_tensor(index).flatten()
            return self.reshape(1)._scattered(dim, flat, values, op).reshape(())
        coordinates = self._index_along(dim, index)
        shape = coordinates[0].shape
        if values.shape not in (shape, ()):
            pairs = zip(shape, values.shape, strict=False)
            if values.ndim != self.ndim or any(most(a) > most(b) for a, b in pairs):
                raise TensorError(
                    f"values of shape {values.shape} do not cover an index of {shape}"
                )
            values = values.shrink_to(shape)
        return self._scatter(coordinates, values, op)

    def scatter(self: T, dim: int, index: Any, src: Operand, reduce: str | None = None) -> T:
        """A copy in which, for `dim` 0, `result[index[i, j], j] = src[i, j]`.

        `src` may be one number. `reduce` may be "add" or "multiply"; without it, the last of
        several values for an element stays.
        """
        if reduce not in (None, "add", "multiply"):
            raise TensorError(f"reduce must be None, 'add' or 'multiply', not {reduce!r}")
        if reduce is None:
            return self._scattered(dim, index, src, Ops.NOOP)
        return self.scatter_reduce(dim, index, src, "sum" if reduce == "add" else "prod")

    def scatter_reduce(
        self: T, dim: int, index: Any, src: Operand, reduce: str, include_self: bool = True
    ) -> T:
        """scatter() that combines by "sum", "prod", "mean", "amax" or "amin".

        Unless `include_self`, an element that gets values does not count its own.
        """
        values = self._as_tensor(src, self.dtype)._cast(self.dtype)
        if reduce == "amin":
            mirrored = self._mirrored()
            return mirrored.scatter_reduce(
                dim, index, values._mirrored(), "amax", include_self
            )._mirrored()
        if reduce not in ("sum", "prod", "mean", "amax"):
            raise TensorError(
                f"reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not {reduce!r}"
            )
        op = {"prod": Ops.MUL, "amax": Ops.MAX}.get(reduce, Ops.ADD)
        start = self._widened() if self.dtype in FLOATS else self
        if not include_self:
            identity = dtypes.min(self.dtype) if op is Ops.MAX else op is Ops.MUL
            start = start._scattered(dim, index, identity, Ops.NOOP)
        result = start._scattered(dim, index, values, op)
        if reduce == "mean":
            counts = self.full_like(include_self, dtype=dtypes.int32)
            counts = counts._scattered(dim, index, 1, Ops.ADD).maximum(1)
            result = (
                result / counts if self.dtype in FLOATS else result // counts.cast(dtypes.int64)
            )
        return result._cast(self.dtype)

    def _true_places(self: T, size: int | None) -> T:
        """The flat indices of the nonzero values: all, or else `size` of them, with -1 for none."""
        mask = (self if self.ndim == 1 else self.flatten())._cast(dtypes.bool).contiguous()
        places = mask._positions(0)
        count: Any = (
            mask._cast(places.dtype)._reduce(Ops.ADD, (0,)).item() if size is None else size
        )
        found = places._full(self.device, places.dtype, -1, (count,))
        is_never_empty = least(mask.shape[0]) and most(count)
        if is_never_empty and places.dtype is dtypes.int32 and mask._has_routines():
            return routine("true_places", [found], [mask])[0]
        ranks = mask.where(mask.cast(places.dtype).cumsum() - 1, -1)
        return found._scatter([ranks], places, Ops.NOOP, True)

    def _unravelled(self: T, shape: tuple[int, ...]) -> list[T]:
        """The index along each axis of a shape that these flat indices stand for."""
        rest, columns = self, []
        for length in shape[:0:-1]:
            outer = rest.idiv(length)
            columns.append(rest - outer * length)
            rest = outer
        return [rest, *columns[::-1]]

    def masked_select(self: T, mask: Any, size: int | None = None, fill_value: ConstType = 0) -> T:
        """The elements where `mask` is true, as a vector.

        Without `size`, the mask is counted at once. With it, the result is cut to that length or
        filled up with `fill_value`.
        """
        chosen = self._as_tensor(mask)
        if chosen.dtype is not dtypes.bool:
            raise TypeError(f"a mask must hold bools, not {chosen.dtype}")
        shape = broadcast_shape(self.shape, chosen.shape)
        places = chosen.expand(shape)._true_places(size)
        values = self.expand(shape).flatten()._gather([places])
        return values if size is None else values.masked_fill(places < 0, fill_value)

    def nonzero(self: T, size: int | None = None, fill_value: int = 0) -> T:
        """A row of indices for each value that is not zero. `size` is as in masked_select()."""
        places = self._true_places(size)
        first, *others = places._unravelled(self.shape)
        rows = first.stack(*others, dim=1) if others else first.unsqueeze(1)[:, : self.ndim]
        return rows if size is None else rows.masked_fill((places < 0).unsqueeze(1), fill_value)

    def one_hot(self: T, num_classes: int = -1) -> T:
        """Adds an axis that is 1 at each value and 0 elsewhere. -1 reads the largest at once."""
        if not dtypes.is_int(self.dtype):
            raise TypeError(f"classes must be integers, not {self.dtype}")
        count = int(self.max().numpy()) + 1 if num_classes == -1 else num_classes
        classes = self._full(self.device, dtypes.bool, True, (count,))._positions(0)
        own = self._within(0, count, NO_CLASS)
        return own._cast(classes.dtype).unsqueeze(-1).eq(classes).cast(dtypes.default_int)


def _is_mask(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return bool(item.dtype.kind == "b")
    return isinstance(item, TensorBase) and item.dtype is dtypes.bool
