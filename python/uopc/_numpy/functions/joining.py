"""Arrays that are made of others, or of their parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from uopc._numpy.functions.common import along, axis_of, require, strong
from uopc._numpy.table import computes
from uopc.tensor import Tensor


def _pieces(arrays: Any) -> list[Tensor]:
    require(type(arrays) in (list, tuple), "it joins the rows of one array")
    return strong(*arrays)


@computes(np.concatenate)
def concatenated(arrays: Sequence[Any], /, axis: Any = 0) -> Tensor:
    pieces, axes = zip(*(along(x, axis) for x in _pieces(arrays)), strict=True)
    require(len({x.ndim for x in pieces}) == 1)
    return Tensor.cat(*pieces, dim=axes[0]).clone()


@computes(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    pieces = _pieces(arrays)
    require(len({x.shape for x in pieces}) == 1)
    return Tensor.stack(*pieces, dim=axis_of(axis, pieces[0].ndim + 1)).clone()


@computes(np.roll)
def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape)
    require(not isinstance(shift, Tensor) and np.ndim(shift) < 2 and np.ndim(axis) < 2)
    for step, dim in np.broadcast(shift, axis):
        a = a.roll(step.__index__(), axis_of(dim, a.ndim))
    return a.clone()
