"""Taking tensors apart, and putting them together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uopc import Tensor
from uopc._core import Ops, UOp
from uopc._torch._ops.common import zeros
from uopc._torch._ops.operands import held
from uopc._torch._table import Like, op
from uopc.dtype import dtypes


def _start(given: Any, size: Any) -> Any:
    """Counted from the front. It may be past the end, where a slice is empty."""
    if isinstance(given, UOp):
        return given if given.vmin >= 0 else (given < 0).where((given + size).maximum(0), given)
    if given is None or given >= 0:
        return given or 0
    return (given + size).maximum(0) if isinstance(size, UOp) else max(given + size, 0)


def _index(given: Any, size: Any) -> Any:
    if isinstance(given, UOp):
        return given if given.vmin >= 0 else (given < 0).where(given + size, given)
    return given + size if given < 0 else given


@op("slice.Tensor")
def sliced(like: Like, x: Tensor, axis: int, start: Any, end: Any, step: Any) -> Tensor:
    axis = x._axis(axis)
    length, size = like.shape[axis], x.shape[axis]
    if type(length) is int and not length:
        return zeros(like)
    start = _start(start, size)
    x = x._narrow(axis, start, start + (length - 1) * step + 1)
    if type(step) is int and step == 1:
        return x
    return x._move(Ops.STRIDE, [step if i == axis else 1 for i in range(x.ndim)])


@op("select.int")
def select(like: Like, x: Tensor, axis: int, index: Any) -> Tensor:
    axis = x._axis(axis)
    index = _index(index, x.shape[axis])
    return x._narrow(axis, index, index + 1).reshape(like.shape)


@op("split.Tensor split_with_sizes unsafe_split.Tensor")
def split(likes: Sequence[Like], x: Tensor, sizes: Any, axis: int) -> list[Tensor]:
    axis, start, pieces = x._axis(axis), 0, []
    for like in likes:
        pieces.append(x._narrow(axis, start, end := start + like.shape[axis]))
        start = end
    return pieces


@op("unbind.int")
def unbind(likes: Sequence[Like], x: Tensor, axis: int) -> list[Tensor]:
    return [select(like, x, axis, index) for index, like in enumerate(likes)]


def _placed(x: Tensor, axis: int, start: Any, step: Any, size: Any) -> Tensor:
    """Among zeros, as the slice of an axis of that size."""
    shape, pairs = x.shape, [(0, 0)] * x.ndim
    if type(step) is not int or step != 1:
        gaps = [*pairs[: axis + 1], (0, step - 1), *pairs[axis + 1 :]]
        x = x.unsqueeze(axis + 1)._move(Ops.PAD, gaps)
        x = x.flatten(axis, axis + 1)._narrow(axis, 0, (shape[axis] - 1) * step + 1)
    pairs[axis] = start, size - start - x.shape[axis]
    return x._move(Ops.PAD, pairs)


@op("slice_backward")
def slice_backward(
    like: Like, x: Tensor, sizes: Any, axis: int, start: Any, end: Any, step: Any
) -> Tensor:
    if 0 in x.shape:
        return zeros(like)
    size = like.shape[axis]
    return _placed(x, x._axis(axis), _start(start, size), step, size).reshape(like.shape)


@op("select_backward")
def select_backward(like: Like, x: Tensor, sizes: Any, axis: int, index: Any) -> Tensor:
    axis, size = x._axis(axis, 1), like.shape[axis]
    return _placed(x.unsqueeze(axis), axis, _index(index, size), 1, size).reshape(like.shape)


def _everywhere(x: Tensor) -> Tensor:
    return Tensor._full(x.device, dtypes.bool, True, x.shape)


@op("slice_scatter")
def slice_scatter(like: Like, x: Tensor, new: Tensor, *where: Any) -> Tensor:
    inside = slice_backward(like, _everywhere(new), None, *where)
    return inside.where(slice_backward(like, held(like, new), None, *where), x)


@op("select_scatter")
def select_scatter(like: Like, x: Tensor, new: Tensor, axis: int, index: Any) -> Tensor:
    inside = x._positions(x._axis(axis)).eq(_index(index, x.shape[axis]))
    return inside.where(held(like, new).unsqueeze(axis), x)


@op("diagonal_scatter")
def diagonal_scatter(
    like: Like, x: Tensor, new: Tensor, offset: int, first: int, second: int
) -> Tensor:
    if new.shape != x.diagonal(offset, first, second).shape:
        raise NotImplementedError("PyTorch does not broadcast the new values")
    if 0 in new.shape:
        return x
    rows, columns = x._positions(x._axis(first)), x._positions(x._axis(second))
    others = [x._positions(i) for i in range(x.ndim) if i not in x._axes((first, second))]
    values = held(like, new)._gather([*others, columns if offset < 0 else rows])
    return (columns - rows).eq(offset).where(values, x)


@op("cat")
def cat(like: Like, pieces: list[Tensor], axis: int) -> Tensor:
    """An empty vector may be joined with any shape."""
    pieces = [held(like, x) for x in pieces if 0 not in x.shape]
    return Tensor.cat(*pieces, dim=axis) if pieces else zeros(like)


@op("stack")
def stack(like: Like, pieces: list[Tensor], axis: int) -> Tensor:
    return Tensor.stack(*[held(like, x) for x in pieces], dim=axis)


@op("constant_pad_nd")
def pad(like: Like, x: Tensor, amounts: list[Any], value: Any) -> Tensor:
    return x.pad(amounts, value=value)


@op("repeat")
def repeat(like: Like, x: Tensor, counts: list[Any]) -> Tensor:
    return x.repeat(counts)


@op("roll")
def roll(like: Like, x: Tensor, shifts: list[Any], axes: list[int]) -> Tensor:
    return x.roll(shifts, axes or None)
