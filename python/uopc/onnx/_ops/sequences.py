"""Sequences, which are lists, and optionals, which are a value or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from uopc import Tensor
from uopc.onnx._table import op
from uopc.onnx._values import Known, as_tensor


def _check_position(position: int, sequence: list[Any], last: int) -> None:
    if not -len(sequence) <= position <= last:
        raise IndexError(f"position {position} is out of range for {len(sequence)} tensors")


@op("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Any]:
    return []


@op("SequenceConstruct")
def construct(*items: Any) -> list[Any]:
    return list(items)


@op("SequenceLength")
def length(sequence: Any) -> Known:
    return np.array(len(sequence), np.int64)


@op("SequenceAt")
def at(sequence: Any, position: int) -> Any:
    _check_position(position, sequence, len(sequence) - 1)
    return sequence[position]


@op("SequenceInsert")
def insert(sequence: Any, item: Any, position: int | None = None) -> list[Any]:
    position = len(sequence) if position is None else position
    _check_position(position, sequence, len(sequence))
    return [*sequence[:position], item, *sequence[position:]]


@op("SequenceErase")
def erase(sequence: Any, position: int = -1) -> list[Any]:
    _check_position(position, sequence, len(sequence) - 1)
    rest = list(sequence)
    del rest[position]
    return rest


@op("ConcatFromSequence")
def concat(sequence: Any, *, axis: int, new_axis: int = 0, device: str) -> Tensor:
    if not sequence:
        raise ValueError("the sequence is empty")
    first, *rest = (as_tensor(item, device) for item in sequence)
    joined: Tensor = first.stack(*rest, dim=axis) if new_axis else first.cat(*rest, dim=axis)
    return joined


@op("SplitToSequence")
def split(
    x: Tensor, lengths: Known | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if lengths is not None and lengths.ndim:
        return list(x.split(lengths.tolist(), axis))
    parts = x.split(1 if lengths is None else lengths.item(), axis) if x.shape[axis] != 0 else ()
    return [part if keepdims or lengths is not None else part.squeeze(axis) for part in parts]


@op("SequenceMap")
def map_over(
    sequence: Any, *others: Any, body: Callable[..., list[Any]], outputs: int
) -> tuple[list[Any], ...]:
    columns = (x if isinstance(x, list) else [x] * len(sequence) for x in others)
    results = [body(*items) for items in zip(sequence, *columns, strict=True)]
    return tuple([result[i] for result in results] for i in range(outputs))


@op("Optional")
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@op("OptionalHasElement")
def has_element(value: Any = None) -> Known:
    return np.array(value is not None)


@op("OptionalGetElement")
def element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
