"""np.pad()."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import dtype_of, part, require, tensor_of
from uopc._numpy.table import computes
from uopc.tensor import Tensor

_STATISTICS = {"maximum": Tensor.max, "minimum": Tensor.min, "mean": Tensor.mean}


def _margins(x: Tensor, axis: int, widths: Any, mode: str, values: Any) -> list[Tensor]:
    """What np.pad() puts before and after one axis."""
    size, (before, after) = x.shape[axis], widths
    if mode in ("reflect", "symmetric", "wrap"):
        skip = int(mode == "reflect")
        if max(widths) > size - skip:
            places = np.pad(np.arange(size), widths, mode)  # type: ignore[call-overload]
            sides = places[:before], places[before + size :]
            return [x[(slice(None),) * axis + (Tensor(side),)] for side in sides]
        if mode == "wrap":
            return [part(x, axis, size - before, size), part(x, axis, after)]
        ends = (skip, skip + before), (size - skip - after, size - skip)
        return [part(x, axis, *span).flip(axis) for span in ends]
    if mode == "edge":
        values = part(x, axis, 1), part(x, axis, -1, None)
    elif mode != "constant":
        require(mode in _STATISTICS and (mode != "mean" or x.is_floating_point()))
        values = [_STATISTICS[mode](x, axis, True)] * 2
    shapes = ((*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths)
    return [value.expand(shape) for value, shape in zip(values, shapes, strict=True)]


@computes(np.pad)
def _pad(a: Tensor, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    require(options.keys() <= ({"constant_values"} if mode == "constant" else set()))
    constant_values = options.get("constant_values", 0)
    pairs = np.broadcast_to(pad_width, (a.ndim, 2))
    require(a.ndim and pairs.dtype.kind == "i" and pairs.min() >= 0)
    if isinstance(constant_values, Tensor):
        require(constant_values.dtype == a.dtype or a.is_floating_point())
        values = constant_values.cast(a.dtype).expand(a.ndim, 2)
    else:
        given = np.broadcast_to(constant_values, (a.ndim, 2))
        exact = given.astype(dtype_of(a))
        require(given.dtype.kind in "bif" and (a.is_floating_point() or (exact == given).all()))
        if mode == "constant" and not any(exact.tobytes()):
            return a.pad(pairs.tolist())
        values = [[*map(tensor_of, pair)] for pair in exact]  # type: ignore[assignment]
    for axis, pair in enumerate(pairs.tolist()):
        before, after = _margins(a, axis, pair, mode, values[axis])
        a = Tensor.cat(*(x for x in (before, a, after) if x.numel()), dim=axis)
    return a
