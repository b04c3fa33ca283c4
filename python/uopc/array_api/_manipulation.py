"""Views, joins and gathers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from uopc._core import TensorError
from uopc._tensor.base import broadcast_shape, gathered
from uopc.array_api._array import Array, Axes, array, promoted
from uopc.tensor import Tensor

__all__ = """
    broadcast_arrays broadcast_shapes broadcast_to concat expand_dims flip moveaxis permute_dims
    repeat reshape roll squeeze stack take take_along_axis tile unstack
""".split()


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return broadcast_shape((), *shapes)


def broadcast_to(x: Tensor, /, shape: tuple[int, ...]) -> Array:
    return array(x).expand(shape)


def broadcast_arrays(*arrays: Tensor) -> tuple[Array, ...]:
    given = [array(x) for x in arrays]
    shape = broadcast_shapes(*(x.shape for x in given))
    return tuple(x.expand(shape) for x in given)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Array:
    pieces = [x.flatten() if axis is None else x for x in promoted(*arrays)]
    return Array.cat(pieces, dim=axis or 0)  # type: ignore[type-var, return-value]


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Array:
    return Array.stack(promoted(*arrays), dim=axis)  # type: ignore[type-var, return-value]


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


def expand_dims(x: Tensor, /, axis: int | tuple[int, ...] = 0) -> Array:
    x, axes = array(x), gathered(axis, ())
    places = {x._axis(one, len(axes)) for one in axes}
    if len(places) < len(axes):
        raise TensorError(f"the axes {axis} name one twice")
    sizes = iter(x.shape)
    return x.reshape([1 if i in places else next(sizes) for i in range(x.ndim + len(axes))])


def squeeze(x: Tensor, /, axis: int | tuple[int, ...]) -> Array:
    x = array(x)
    axes = x._axes(axis)
    if any(x.shape[i] != 1 for i in axes):
        raise TensorError(f"axis {axis} of the shape {x.shape} is not of length 1")
    return x._without(axes)


def flip(x: Tensor, /, *, axis: Axes = None) -> Array:
    x = array(x)
    return x.flip(x._axes(axis))


def moveaxis(
    x: Tensor, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    x = array(x)
    moved = dict(zip(x._axes(destination), x._axes(source), strict=True))
    rest = (i for i in range(x.ndim) if i not in moved.values())
    return x.permute([moved[i] if i in moved else next(rest) for i in range(x.ndim)])


def permute_dims(x: Tensor, /, axes: tuple[int, ...]) -> Array:
    return array(x).permute(axes)


def reshape(x: Tensor, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    view = array(x).reshape(shape)
    return view._alias() if copy else view


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Array:
    return array(x).repeat_interleave(repeats, axis)


def tile(x: Tensor, repetitions: tuple[int, ...], /) -> Array:
    return array(x).repeat(repetitions)


def roll(x: Tensor, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    shifts = [operator.index(one) for one in gathered(shift, ())]
    if axis is not None and len(shifts) == 1:
        shifts *= len(gathered(axis, ()))
    return array(x).roll(shifts, axis)


def take(x: Tensor, indices: Any, /, *, axis: int | None = None) -> Array:
    x = array(x)
    if axis is None and x.ndim > 1:
        raise TensorError(f"take() needs an axis for the shape {x.shape}")
    axis = x._axis(axis or 0)
    return x[(*[slice(None)] * axis, x._wrapped(indices, axis))]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Array:
    x, indices = array(x), array(indices, x.device)
    if indices.ndim != x.ndim:
        raise TensorError(f"indices of shape {indices.shape} do not suit the shape {x.shape}")
    axis = x._axis(axis)
    shape = list(broadcast_shape(x._frame(axis, 1).shape, indices.shape))
    spread = indices.expand(shape)
    shape[axis] = x.shape[axis]
    return x.expand(shape).gather(axis, spread)
