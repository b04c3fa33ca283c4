"""Arrays that are made of others, or of their parts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from uopc._numpy.functions.common import along, as_data, axis_of, require, step_of, strong
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor


def _pieces(arrays: Any) -> list[Tensor]:
    require(type(arrays) in (list, tuple), "it joins the rows of one array")
    return strong(*arrays)


@computes(np.concatenate)
def concatenated(arrays: Sequence[Any], /, axis: Any = 0) -> Tensor:
    pieces = [along(x, axis)[0] for x in _pieces(arrays)]
    require(len({x.ndim for x in pieces}) == 1)
    return Tensor.cat(*pieces, dim=axis or 0)


@computes(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    pieces = _pieces(arrays)
    require(len({x.shape for x in pieces}) == 1)
    return Tensor.stack(*pieces, dim=axis_of(axis, pieces[0].ndim + 1))


@spells(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    require(is_deferred(a))
    if axis is None and a.ndim != 1:  # in one kernel, each element's place would take divisions
        return _rolled(a.ravel(), shift, 0).reshape(a.shape)
    return _rolled(a, shift, 0 if axis is None else axis)


@step_of(np.roll, lambda *args: np.roll(*args))
def _rolled(a: Tensor, shift: Any, axis: Any) -> Tensor:
    require(not isinstance(shift, Tensor) and np.ndim(shift) < 2 and np.ndim(axis) < 2)
    for step, dim in np.broadcast(shift, axis):
        a = a.roll(step.__index__(), axis_of(dim, a.ndim))
    return a


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


@computes(np.hstack)
def _hstack(tup: Sequence[Any]) -> Tensor:
    pieces = [_with_rank(x, 1) for x in _pieces(tup)]
    return concatenated(pieces, int(pieces[0].ndim > 1))


@computes(np.vstack)
def _vstack(tup: Sequence[Any]) -> Tensor:
    return concatenated([_with_rank(x, 2) for x in _pieces(tup)])


@computes(np.dstack)
def _dstack(tup: Sequence[Any]) -> Tensor:
    pieces = [x if x.ndim > 2 else _with_rank(x, 2).unsqueeze(2) for x in _pieces(tup)]
    return concatenated(pieces, 2)


@computes(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Tensor:
    return concatenated([x if x.ndim > 1 else x.reshape(-1, 1) for x in _pieces(tup)], 1)


@computes(np.append, prepare=lambda arr, values, axis=None: (as_data(arr), as_data(values), axis))
def _append(arr: Any, values: Any, axis: Any) -> Tensor:
    return concatenated((arr, values), axis)


@computes(np.tile)
def _tile(a: Tensor, reps: Any) -> Tensor:
    counts = [*map(operator.index, reps if type(reps) in (list, tuple) else [reps])]
    require(min(counts) > 0)
    return a.repeat([1] * (a.ndim - len(counts)) + counts)


@step_of(np.repeat, lambda a, count, axis: np.repeat(a, count, axis))
def _repeated(a: Tensor, count: int, axis: Any) -> Tensor:
    x, axis = along(a, axis)
    return x.repeat_interleave(count, axis)


@spells(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    require(is_deferred(a))
    if isinstance(repeats, int | np.integer) and repeats > 0:
        return _repeated(a, int(repeats), axis)
    require(a._deferral.tape, "the shape of its result depends on values")
    length = a.size if axis is None else a.shape[axis_of(axis, a.ndim)]
    return np.take(a, np.repeat(np.arange(length), repeats), axis)
