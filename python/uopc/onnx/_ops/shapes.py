"""Shapes, views, joining and padding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor, UOp
from uopc._tensor.base import broadcast_shape, least, most
from uopc.onnx._table import one_of, op
from uopc.onnx._values import Ints, Known, as_tensor, number_in, sizes
from uopc.ops import smax, smin

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axes_in(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_in(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {axes} name one twice")
    return found


def _undecided(question: str, size: UOp) -> ValueError:
    return ValueError(f"whether {size.render()} {question} is only known at run time")


@op("Identity")
def identity(value: Any) -> Any:
    return value


@op("Shape")
def shape(data: Any, *, start: int = 0, end: int | None = None) -> Known:
    return sizes(list(data.shape[start:end]))


@op("Size")
def size(data: Any) -> Known:
    return sizes(math.prod(data.shape))


@op("Reshape")
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    wanted = list(shape)
    for axis, size in enumerate(shape):
        if isinstance(size, UOp):
            if least(size) < (not allowzero) and size not in data.shape[axis : axis + 1]:
                raise _undecided("is positive", size)
        elif size < -1 or (size == 0 and not allowzero and axis >= data.ndim):
            raise ValueError(f"cannot reshape {data.shape} to {shape}")
        elif size == 0 and not allowzero:
            wanted[axis] = data.shape[axis]
    return data.reshape(wanted)


@op("Flatten")
def flatten(data: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == data.ndim else axis_in(axis, data.ndim)
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@op("Squeeze")
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    if axes:
        dropped = {axis_in(axis, data.ndim) for axis in axes}
        if not all(data.shape[axis] == 1 for axis in dropped):
            raise ValueError(f"the axes {axes} of the shape {data.shape} are not all of length 1")
        return data.reshape([size for axis, size in enumerate(data.shape) if axis not in dropped])
    for size in data.shape:
        if isinstance(size, UOp) and least(size) <= 1:
            raise _undecided("is 1", size)
    return data.reshape([size for size in data.shape if not size == 1])


@op("Unsqueeze")
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    shape = list(data.shape)
    for axis in sorted(axes_in(axes, data.ndim + len(axes))):
        shape.insert(axis, 1)
    return data.reshape(shape)


@op("Transpose")
def transpose(data: Tensor, *, perm: Ints | None = None) -> Tensor:
    return data.permute(perm or range(data.ndim)[::-1])


@op("Expand")
def expand(data: Tensor, shape: Ints) -> Tensor:
    if any(most(size) < 0 for size in shape):
        raise ValueError(f"cannot expand {data.shape} to {shape}")
    return data.expand(broadcast_shape(data.shape, shape))


@op("Tile")
def tile(data: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != data.ndim:
        raise ValueError(f"cannot tile the shape {data.shape} by {repeats}")
    return data.repeat(repeats)


@op("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return Tensor.cat(*inputs, dim=axis)


@op("Split")
def split(
    data: Tensor,
    split: Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> tuple[Tensor, ...]:
    axis = axis_in(axis, data.ndim)
    length = data.shape[axis]
    if not split:
        piece = (length + outputs - 1) // outputs if num_outputs else length // outputs
        split = [*[piece] * (outputs - 1), length - piece * (outputs - 1) if num_outputs else piece]
    ends = [*map(_simple, itertools.accumulate(split, initial=0))]
    if len(split) != outputs or min(map(most, split)) < 0 or not _simple(length - ends[-1]) == 0:
        raise ValueError(f"{split} are not {outputs} pieces of axis {axis} of {data.shape}")
    return tuple(data[(*[slice(None)] * axis, slice(*span))] for span in itertools.pairwise(ends))


def _simple(size: Any) -> Any:
    return size.ssimplify() if isinstance(size, UOp) else size


def _clamped(index: Any, size: Any, low: int, high: Any) -> Any:
    if isinstance(index, UOp):
        if least(index) >= 0:
            # Unclamped, table[:n] has visibly the length n. The view raises if n is too large.
            return index
        index = _simple((index < 0).where(index + size, index))
    else:
        limit = most(size) + 1  # since an expression has only 32 bits
        index = max(index, -limit) + size if index < 0 else min(index, limit)
    return smin(smax(index, low), high)


@op("Slice")
def slice_(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    chosen = axes_in(range(len(starts)) if axes is None else axes, data.ndim)
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(chosen) == len(steps) or 0 in steps:
        raise ValueError(f"cannot slice the axes {chosen} from {starts} to {ends} by {steps}")
    spans, strides = [slice(None)] * data.ndim, [slice(None)] * data.ndim
    for axis, start, end, step in zip(chosen, starts, ends, map(int, steps), strict=True):
        size = data.shape[axis]
        if step > 0:
            low, high = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
        else:
            low, high = (
                _clamped(end, size, -1, size - 1) + 1,
                _clamped(start, size, 0, size - 1) + 1,
            )
        spans[axis] = slice(_simple(low), _simple(low + smax(_simple(high - low), 0)))
        if step != 1:
            limit = most(size) + 1
            strides[axis] = slice(None, None, max(-limit, min(step, limit)))
    view = data[tuple(spans)]
    return view if steps.count(1) == len(steps) else view[tuple(strides)]


def _extended(data: Tensor, axis: int, before: Any, after: Any, mode: str) -> Tensor:
    length = data.shape[axis]
    is_plain = not isinstance(before, UOp) and not isinstance(after, UOp)
    if is_plain and (mode == "edge" or max(before, after) < least(length)):
        pairs = [(before, after) if i == axis else None for i in range(data.ndim)]
        return data.pad(pairs, _PAD_MODES[mode])
    # The margins vary, or go round the axis more than once.
    places = Tensor.arange(-before, length + after, device=data.device)
    if mode == "edge":
        places = places.minimum(length - 1).maximum(0)
    elif mode == "wrap":
        places = places % length
    else:
        places = ((places + (length - 1)) % smax(2 * length - 2, 1) - (length - 1)).abs()
    return data[(*[slice(None)] * axis, places)]


@op("Pad", check=one_of(mode=(*_PAD_MODES,)))
def pad(
    data: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    chosen = axes_in(range(data.ndim) if axes is None else axes, data.ndim)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"cannot pad the axes {chosen} of {data.shape} with {pads}")
    pairs: list[Any] = [(0, 0)] * data.ndim
    for axis, before, after in zip(chosen, pads, pads[len(chosen) :], strict=False):
        pairs[axis] = before, after
    if mode != "constant":
        data = data.pad([(smin(before, 0), smin(after, 0)) for before, after in pairs])
        for axis, (before, after) in enumerate(pairs):
            if most(before) > 0 or most(after) > 0:
                data = _extended(data, axis, smax(before, 0), smax(after, 0), mode)
        return data
    number = value if isinstance(value, float) else 0 if value is None else number_in(value)
    if number is not None:
        return data.pad(pairs, value=number)
    is_inside = data.const_like(True, "bool").pad(pairs)
    return is_inside.where(data.pad(pairs), as_tensor(value, data.device).reshape(()))


@op("CenterCropPad")
def center_crop_pad(data: Tensor, shape: Ints, *, axes: Ints | None = None) -> Tensor:
    pairs: list[Any] = [None] * data.ndim
    for axis, size in zip(axes_in(axes or range(data.ndim), data.ndim), shape, strict=True):
        extra = size - data.shape[axis]
        before = extra // 2 if extra >= 0 else -(-extra // 2)
        pairs[axis] = before, extra - before
    return data.pad(pairs)


_CHANNELS = {"DCR": "(y x c)", "CRD": "(c y x)"}


@op("DepthToSpace", check=one_of(mode=("DCR", "CRD")))
def depth_to_space(data: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    formula = f"n {_CHANNELS[mode]} h w -> n c (h y) (w x)"
    return data.rearrange(formula, y=blocksize, x=blocksize)


@op("SpaceToDepth", check=one_of(mode=("DCR", "CRD")))
def space_to_depth(data: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    formula = f"n c (h y) (w x) -> n {_CHANNELS[mode]} h w"
    return data.rearrange(formula, y=blocksize, x=blocksize)


@op("Trilu")
def trilu(data: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonals = data._diagonal_numbers()
    offset = 0 if k is None else k.reshape(())
    return (diagonals < offset if upper else diagonals > offset).where(False, data)
