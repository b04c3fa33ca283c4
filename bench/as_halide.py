"""The names of uopc.func over Halide, so that one text is the program and the schedule of both.

Halide has its axes in the other order, and functions where uopc has methods.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import halide as hl
import numpy as np

warnings.filterwarnings("ignore", ".* will be interpreted as a float32")  # as it is in uopc

Var, RDom = hl.Var, hl.RDom


def _type(dtype: Any) -> Any:
    return hl.Buffer(np.empty(1, dtype.fmt)).type()


def _reversed(indices: Any) -> Any:
    return indices[::-1] if isinstance(indices, tuple) else indices


class _InNumPyOrder:
    def __getitem__(self, indices: Any) -> Any:
        return super().__getitem__(_reversed(indices))

    @property
    def ndim(self) -> int:
        return self.dimensions()


class Func(_InNumPyOrder, hl.Func):
    def __setitem__(self, indices: Any, value: Any) -> None:
        super().__setitem__(_reversed(indices), value)


class Param(_InNumPyOrder, hl.ImageParam):
    def __init__(self, dtype: Any, rank: int, name: str = "input"):
        hl.ImageParam.__init__(self, _type(dtype), rank, name)
        for axis in range(rank):
            self.dim(axis).set_min(0)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.dim(axis).extent() for axis in reversed(range(self.ndim)))

    def set(self, array: Any) -> Param:
        super().set(hl.Buffer(array).copy())
        return self

    def clamped(self, *indices: Any) -> Any:
        return repeat_edge(self)[indices]


def _border(name: str) -> Callable[..., Func]:
    def border(source: Any, bounds: Any = None) -> Func:
        bounds = bounds or [(0, size) for size in source.shape]
        ranges = [hl.Range(*bound) if bound else hl.Range() for bound in reversed(bounds)]
        axes, whole, func = [Var() for _ in bounds], hl.Func(), Func()
        whole[axes] = source[tuple(axes[::-1])]
        func[tuple(axes[::-1])] = getattr(hl.BoundaryConditions, name)(whole, ranges)[axes]
        return func

    return border


repeat_edge, mirror_interior = _border("repeat_edge"), _border("mirror_interior")

METHODS = {
    "cast": lambda x, dtype: hl.cast(_type(dtype), x),
    "float": lambda x: hl.f32(x),
    "int": lambda x: hl.i32(x),
    "where": lambda x, a, b: hl.select(x, a, b),
    "clamp": lambda x, low, high: hl.clamp(x, low, high),
    "maximum": lambda x, y: hl.max(x, y),
    "minimum": lambda x, y: hl.min(x, y),
    "floor": lambda x: hl.floor(x),
}
for _kind in (hl.Expr, hl.Var, hl.RVar, hl.FuncRef):
    for _name, _method in METHODS.items():
        setattr(_kind, _name, _method)
