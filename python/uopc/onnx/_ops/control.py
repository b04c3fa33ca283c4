"""Branches and loops.

They become nodes of the tensor graph, unless a shape differs between branches or trips, or they
carry a sequence, or a body must read a value. Python then runs them, and reads their conditions.
That also raises any error that is the model's own.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uopc import Tensor, cond, dtypes, scan, while_loop
from uopc.onnx._table import op
from uopc.onnx._values import Known, as_tensor

Body = Callable[..., list[Any]]
_TRUE = np.array(True)


def _attempt() -> contextlib.suppress:
    return contextlib.suppress(ValueError, TypeError, IndexError)


def _tensors(values: Sequence[Any], device: str) -> list[Tensor]:
    tensors = [as_tensor(value, device) for value in values]
    if not all(isinstance(each, Tensor) for each in tensors):
        raise TypeError("a sequence or an absent optional stands where a tensor must")
    return tensors


def _is_true(value: Any) -> bool:
    """Whether that is known without running anything."""
    return isinstance(value, np.ndarray) and value.item() is True


def _stacked(rows: list[list[Any]], device: str) -> list[Tensor]:
    return [Tensor.stack(*_tensors(column, device)) for column in zip(*rows, strict=True)]


@op("If")
def branch(
    condition: Any,
    *,
    then_branch: Body,
    else_branch: Body,
    device: str,
    read: Callable[[int], Known],
) -> tuple[Any, ...]:
    if isinstance(condition, Tensor):
        with _attempt():
            return tuple(
                cond(
                    condition.reshape(()),
                    lambda: _tensors(then_branch(), device),
                    lambda: _tensors(else_branch(), device),
                )
            )
    return tuple(then_branch() if read(0).item() else else_branch())


def _counted_loop(body: Body, trips: Any, states: list[Tensor], device: str) -> list[Tensor]:
    def step(carried: list[Tensor], _: None) -> tuple[list[Tensor], list[Tensor]]:
        goes_on, *results = body(carried[0], _TRUE, *carried[1:])
        if not _is_true(goes_on):
            raise ValueError("the loop may end early")
        results = _tensors(results, device)
        return [carried[0] + 1, *results[: len(states)]], results[len(states) :]

    length = max(trips, 0) if isinstance(trips, int) else trips.maximum(0)
    last, stacks = scan(step, [Tensor(0, device, dtypes.int64), *states], length=length)
    return [*last[1:], *stacks]


def _conditional_loop(body: Body, limit: Any, first: list[Tensor], device: str) -> list[Tensor]:
    def test(carried: list[Tensor]) -> Tensor:
        goes_on = carried[1].reshape(())
        return goes_on if limit is None else goes_on & (carried[0] < limit.reshape(()))

    def step(carried: list[Tensor]) -> list[Tensor]:
        goes_on, *states = _tensors(body(*carried), device)
        return [carried[0] + 1, goes_on.reshape(first[0].shape), *states]

    last: list[Tensor] = while_loop(test, step, [Tensor(0, device, dtypes.int64), *first])
    return last[2:]


def _unrolled_loop(
    body: Body, limit: int | None, goes_on: Any, states: list[Any], has_rows: bool, device: str
) -> list[Any]:
    count, rows = len(states), []
    for trip in itertools.count() if limit is None else range(limit):
        if not goes_on.item():
            break
        goes_on, *results = body(np.array(trip), np.ones(goes_on.shape, bool), *states)
        states = results[:count]
        rows.append(results[count:])
    if has_rows and not rows:  # only a trip can tell their shapes
        row = body(np.array(0), _TRUE, *states)[1 + count :]
        return states + [stack[:0] for stack in _stacked([row], device)]
    return states + _stacked(rows, device)


@op("Loop")
def loop(
    limit: Any = None,
    goes_on: Any = None,
    *states: Any,
    body: Body,
    outputs: int,
    device: str,
    read: Callable[[int], Known],
) -> tuple[Any, ...]:
    """As in ONNX Runtime, the body's condition ends it even if the node is given none."""
    goes_on, has_rows = _TRUE if goes_on is None else goes_on, outputs > len(states)
    if has_rows:  # their number is a shape
        limit = read(0) if isinstance(limit, Tensor) else limit
        goes_on = read(1) if isinstance(goes_on, Tensor) else goes_on
    if isinstance(limit, np.ndarray) and _is_true(goes_on):
        with _attempt():
            return tuple(_counted_loop(body, limit.item(), _tensors(states, device), device))
    if not has_rows:
        with _attempt():
            first = _tensors([goes_on, *states], device)
            return tuple(_conditional_loop(body, as_tensor(limit, device), first, device))
    limit = limit if limit is None else read(0).item()
    return tuple(_unrolled_loop(body, limit, goes_on, list(states), has_rows, device))


def _scanned(body: Body, states: list[Tensor], xs: list[Tensor]) -> list[Tensor]:
    count, device = len(states), xs[0].device

    def step(carried: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _tensors(body(*carried, *row), device)
        return results[:count], results[count:]

    if len({x.shape[:1] for x in xs}) > 1:
        raise ValueError(f"the inputs differ in length: {[x.shape[0] for x in xs]}")
    with _attempt():
        last, stacks = scan(step, states, xs)
        return [*last, *stacks]
    if not len(xs[0]):
        row = step(states, [x.sum(0).cast(x.dtype) for x in xs])[1]
        return states + [stack[:0] for stack in _stacked([row], device)]
    rows = []
    for trip in range(len(xs[0])):
        states, row = step(states, [x[trip] for x in xs])
        rows.append(row)
    return states + _stacked(rows, device)


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    destination = order[destination]
    order.insert(destination, order.pop(source))
    return x.permute(order)


@op("Scan", check=lambda a: "the batch axis of opset 8" if a["opset"] < 9 else None)
def scan_over(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    count = len(inputs) - num_scan_inputs
    xs = list(inputs[count:])
    for i, axis in enumerate(scan_input_axes):
        xs[i] = _moved(xs[i], axis, 0)
    for i, is_reversed in enumerate(scan_input_directions):
        xs[i] = xs[i].flip(0) if is_reversed else xs[i]
    results = _scanned(body, list(inputs[:count]), xs)
    for i, is_reversed in enumerate(scan_output_directions, count):
        results[i] = results[i].flip(0) if is_reversed else results[i]
    for i, axis in enumerate(scan_output_axes, count):
        results[i] = _moved(results[i], 0, axis)
    return tuple(results)
