"""Differences, integrals and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    are_plain,
    as_data,
    axes_of,
    axis_of,
    part,
    require,
    require_rows,
    step_of,
    tensor_of,
)
from uopc._numpy.handing import deferred_in, is_deferred
from uopc._numpy.table import spells
from uopc.tensor import Tensor

_PROBED = 16


@spells(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    require(ends.keys() <= {"prepend", "append"})
    require(is_deferred(a) and a.ndim and n > 0)
    axis = axis_of(axis, a.ndim)
    slab = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    if ends:
        ends["a"] = a
        given = [ends[name] for name in ("prepend", "a", "append") if name in ends]
        a = np.concatenate([x if np.ndim(x) else np.broadcast_to(x, slab) for x in given], axis)
    for _ in range(n):
        later, earlier = part(a, axis, 1, None), part(a, axis, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _slopes(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    def at(*ends: int | None) -> Any:
        return part(f, axis, *ends)

    if np.ndim(spacing):
        require(spacing.shape == (f.shape[axis],) and spacing.dtype.kind == "f" and edge_order == 1)
        steps = np.diff(spacing).reshape(-1, *[1] * (f.ndim - axis - 1))
        back, ahead, first, last = steps[:-1], steps[1:], steps[:1], steps[-1:]
        if (steps == first).all():  # a value then has no weight in its own slope, even if NaN
            inner = (at(2, None) - at(-2)) / (back + ahead)
        else:
            inner = (
                -ahead / (back * (back + ahead)) * at(-2)
                + (ahead - back) / (back * ahead) * at(1, -1)
                + back / (ahead * (back + ahead)) * at(2, None)
            )
    else:
        inner, first, last = (at(2, None) - at(-2)) / (2.0 * spacing), spacing, spacing
    if edge_order == 1:
        start, end = (at(1, 2) - at(1)) / first, (at(-1, None) - at(-2, -1)) / last
    else:
        start = -1.5 / first * at(1) + 2.0 / first * at(1, 2) - 0.5 / first * at(2, 3)
        end = 0.5 / last * at(-3, -2) - 2.0 / last * at(-2, -1) + 1.5 / last * at(-1, None)
    return np.concatenate([x.astype(f.dtype, copy=False) for x in (start, inner, end)], axis)


@spells(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require_rows(f)
    axes = axes_of(axis, f.ndim)
    require(are_plain(*spacings) and all(np.ndim(x) or x for x in spacings) and f.dtype != bool)
    if not spacings or (len(spacings) == 1 and not np.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    require(len(spacings) == len(axes) > 0 and edge_order in (1, 2))
    require(all(f.shape[i] > 2 for i in axes))
    f = f if f.dtype.kind == "f" else f.astype(np.float64)
    found = tuple(_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True))
    return found if len(found) > 1 else found[0]


@spells(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    require(are_plain(y, dx if x is None else x) and np.ndim(y))
    axis = axis_of(axis, y.ndim)
    if np.ndim(x) == 1:
        dx = np.diff(x).reshape(-1, *[1] * (y.ndim - axis - 1))
    elif x is not None:
        require(np.ndim(x) == y.ndim)
        dx = np.diff(x, axis=axis)
    require(np.ndim(dx) <= y.ndim)
    return (dx * (part(y, axis, 1, None) + part(y, axis, -1)) / 2.0).sum(axis)


@step_of(np.interp, lambda *args: np.interp(*args))
def _interpolated(x: Tensor, xp: Tensor, fp: Tensor, left: Any, right: Any) -> Tensor:
    x, xp, fp = (tensor_of(value, np.float64) for value in (x, xp, fp))
    require(xp.ndim == 1 and xp.shape == fp.shape and len(xp) > 1)
    left = fp[0] if left is None else tensor_of(left, np.float64)
    right = fp[-1] if right is None else tensor_of(right, np.float64)
    require(left.shape == right.shape == ())
    place = (xp.searchsorted(x, "right") - 1).clip(0, len(xp) - 2)
    x0, x1, y0, y1 = xp[place], xp[place + 1], fp[place], fp[place + 1]
    slope = (y1 - y0) / (x1 - x0)
    value = slope * (x - x0) + y0
    # Where a sample is infinite, the line is tried from its other end.
    value = value.isnan().where(slope * (x - x1) + y1, value)
    value = (value.isnan() & (y0 == y1) & ~x.isnan()).where(y0, value)
    value = (x == x1).where(y1, (x == x0).where(y0, value))
    return (x < xp[0]).where(left, (x > xp[-1]).where(right, value))


@spells(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if not deferred_in((x, xp, fp, left, right))[0]._deferral.tape:
        require(are_plain(x) and np.ndim(x))
        # NumPy starts each search where the last one ended.
        first = (x._array if is_deferred(x) else x).flat[:_PROBED]
        is_ordered = (first[1:] >= first[:-1]).all() or (first[1:] <= first[:-1]).all()
        require(not is_ordered, "NumPy is quicker for points that are in order")
    return _interpolated(*(as_data(value, np.float64) for value in (x, xp, fp, left, right)))
