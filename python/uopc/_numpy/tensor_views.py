"""NumPy's views of a Tensor. It makes them of memory that is never touched, whose strides tell
which view of the Tensor is the same."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from uopc._numpy.handing import mapped
from uopc.tensor import Tensor

_Array = np.ndarray[Any, Any]
_OF_SEVERAL = np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays


def _address(array: _Array) -> int:
    return int(array.__array_interface__["data"][0])


def _cut(x: Tensor, blank: _Array, start: int, runs: list[tuple[int, int]]) -> Tensor:
    """The elements from `start`. The runs, each a stride and a length, have falling strides."""
    lengths = dict(runs)
    if len(lengths) == len(runs) and lengths.keys() <= {*blank.strides}:
        # Not by flatten(), which copies a view that has gaps.
        corner = map(int, np.unravel_index(start, x.shape)) if x.ndim else ()
        axes = zip(corner, blank.strides, x.shape, strict=True)
        return x.shrink([(at, at + min(lengths.get(step, 1), size)) for at, step, size in axes])
    reach = 1 + sum((length - 1) * step for step, length in runs)
    x = x.flatten()[start : start + reach]
    for step, length in runs:
        reach -= (length - 1) * step
        x = x.unfold(-1, reach, step)
    return x


def _strided(x: Tensor, blank: _Array, found: _Array) -> Tensor:
    shape, strides, start = found.shape, found.strides, _address(found) - _address(blank)
    if found.size == blank.size and found.flags.c_contiguous:
        return x.reshape(shape)
    if not found.size:
        return x.flatten()[:0].reshape(shape)
    moving = [axis for axis in range(found.ndim) if shape[axis] > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -abs(strides[axis]))
    start += sum((shape[axis] - 1) * min(strides[axis], 0) for axis in moving)
    x = _cut(x, blank, start, [(abs(strides[axis]), shape[axis]) for axis in order])
    x = x.squeeze().permute([order.index(axis) for axis in moving])
    x = x.reshape([size if axis in moving else 1 for axis, size in enumerate(shape)])
    return x.flip([axis for axis in moving if strides[axis] < 0]).expand(shape)


def viewed(function: Any, args: Any, kwargs: Any) -> Any:
    """None if NumPy would copy."""
    if not args:  # the array is given by name, which is the first parameter's
        kwargs = dict(kwargs)
        args = [kwargs.pop(next(iter(inspect.signature(function).parameters)))]
    count = len(args) if function in _OF_SEVERAL else 1
    tensors = [x if isinstance(x, Tensor) else Tensor(np.asarray(x)) for x in args[:count]]
    blanks = [np.empty(x.shape, np.uint8) for x in tensors]
    rest, kwargs = mapped(
        lambda x: np.asarray(x) if isinstance(x, Tensor) else x, (args[count:], kwargs)
    )
    copies = []

    def same(found: Any) -> Any:
        for x, blank in zip(tensors, blanks, strict=True):
            owner = found
            while owner is not None and owner is not blank:
                owner = getattr(owner, "base", None)
            if owner is blank:
                return _strided(x, blank, found)
        copies.append(found)

    result = mapped(same, function(*blanks, *rest, **kwargs))
    return None if copies else result
