"""How eager PyTorch would store a value, from the example that it traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from uopc._torch._sizes import Sizes


def _hints(numbers: Sequence[Any]) -> list[int]:
    """A number that depends on data has none, and gets -1."""
    hints = (n if type(n) is int else n.node.hint for n in numbers)
    return [-1 if hint is None else hint for hint in hints]


def storage_order(example: Any) -> list[int]:
    """Its axes from the longest stride to the shortest."""
    lengths = list(zip(_hints(example.stride()), _hints(example.shape), strict=True))
    return sorted(range(example.ndim), key=lengths.__getitem__, reverse=True)


def is_dense(example: Any) -> bool:
    """Whether it fills its memory."""
    shape, strides, filled = _hints(example.shape), _hints(example.stride()), 1
    if 0 in shape:
        return True
    for axis in reversed(storage_order(example)):
        if shape[axis] < 0 or (shape[axis] > 1 and strides[axis] != filled):
            return False
        filled *= shape[axis]
    return _hints([example.storage_offset()]) == [0]


def lowered_layout(example: Any, sizes: Sizes) -> tuple[list[Any], list[Any]]:
    """The shape and strides of a dense one. The strides agree with its order whatever the sizes."""
    shape, order = [*map(sizes.lowered, example.shape)], storage_order(example)
    strides = [
        sizes.lowered(stride)
        if shape[axis] == 1 or 0 in shape
        else sizes.product([example.shape[inner] for inner in order[order.index(axis) + 1 :]])
        for axis, stride in enumerate(example.stride())
    ]
    return shape, strides
