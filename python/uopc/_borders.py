"""The definitions of Funcs that continue a source past its edges. See docs/func.rst.

Each asks whether a coordinate is inside by comparing it with its own clamp. So where a loop drops
its clamps (csrc/codegen/nest/interior.c), the rest of the border folds away with them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from uopc import _core
from uopc._core import UOp
from uopc._domain import as_bound
from uopc._values import Values
from uopc.dtype import ConstType

if TYPE_CHECKING:
    from uopc.func import Func, Param
    from uopc.tensor import Tensor

    Source = Param | Func | Tensor

Bounds = Sequence[tuple[UOp | int, UOp | int] | None]
Fill = UOp | ConstType | tuple[UOp | ConstType, ...]
Definition = tuple[tuple[UOp, ...], UOp | Values]  # the axes and the value


class _Axis(NamedTuple):
    var: UOp
    start: UOp
    extent: UOp | None  # None if the axis has no border

    def nearest(self, index: UOp) -> UOp:
        if self.extent is None:
            return index
        return index.clamp(self.start, self.start + self.extent - 1)

    def is_inside(self) -> UOp:
        return (self.nearest(self.var) - self.var).eq(0)

    def folded(self, fold: Callable[[UOp, UOp], UOp]) -> UOp:
        if self.extent is None:
            return self.var
        outside = self.nearest(self.start + fold(self.var - self.start, self.extent.maximum(1)))
        return self.is_inside().where(self.nearest(self.var), outside)


def _axes(source: Source, bounds: Bounds | None) -> list[_Axis]:
    if not isinstance(source, _core.Source | _core.TensorBase):
        raise TypeError(f"expected a Param, a Tensor or a Func, not {type(source).__name__}")
    if bounds is None:
        if (shape := getattr(source, "shape", None)) is None:
            raise TypeError(f"{source!r} has no shape, so its border needs bounds")
        bounds = [(0, size) for size in shape]
    if len(bounds) != source.ndim:
        raise ValueError(f"{len(bounds)} bounds do not suit a source with {source.ndim} axes")
    axes = []
    for number, bound in enumerate(bounds):
        var = _core.make_var(f"_{number}", None)
        start, extent = map(as_bound, bound or (0, 1))
        if extent.vmax < 1:
            raise ValueError(f"axis {number} is empty, so it has no edge")
        if start.vmin + extent.vmin > 2**31:
            raise OverflowError(f"axis {number} goes past the range of int32")
        axes.append(_Axis(var, start, None if bound is None else extent))
    return axes


def _vars(axes: list[_Axis]) -> tuple[UOp, ...]:
    return tuple(axis.var for axis in axes)


def nearest(source: Source, bounds: Bounds | None) -> Definition:
    axes = _axes(source, bounds)
    return _vars(axes), source[tuple(axis.nearest(axis.var) for axis in axes)]


def surrounded(source: Source, bounds: Bounds | None, value: Fill) -> Definition:
    axes = _axes(source, bounds)
    element: UOp | Values = source[tuple(axis.nearest(axis.var) for axis in axes)]

    def filled(inside: UOp, fill: Any) -> UOp:
        for axis in axes:
            inside = inside if axis.extent is None else axis.is_inside().where(inside, fill)
        return inside

    if isinstance(element, Values):
        return _vars(axes), element._each(filled, value)
    return _vars(axes), filled(element, value)


def folded(source: Source, bounds: Bounds | None, fold: Callable[[UOp, UOp], UOp]) -> Definition:
    axes = _axes(source, bounds)
    return _vars(axes), source[tuple(axis.folded(fold) for axis in axes)]


def wrapped(index: UOp, extent: UOp) -> UOp:
    rest = index % extent
    return (rest < 0).where(rest + extent, rest)


def _to_and_fro(index: UOp, period: UOp, last: UOp) -> UOp:
    rest = abs(index % period)
    return (index // period & 1).eq(0).where(rest, last - rest)


def mirrored(index: UOp, extent: UOp) -> UOp:
    return _to_and_fro(index.maximum(-1 - index), extent, extent - 1)


def reflected(index: UOp, extent: UOp) -> UOp:
    """As mirrored(), but the edge is not repeated."""
    return _to_and_fro(index, (extent - 1).maximum(1), extent - 1)
