"""Funcs that continue a source past its edges. See docs/func.rst.

Each asks whether a coordinate is inside by comparing it with its own clamp. So where a loop drops
its clamps (csrc/codegen/nest/interior.c), the rest of the border folds away with them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from uopc import _core
from uopc._core import UOp
from uopc._domain import as_bound
from uopc.dtype import ConstType

if TYPE_CHECKING:
    from uopc.func import Func, Param
    from uopc.tensor import Tensor

    Source = Param | Func | Tensor

Bounds = Sequence[tuple[UOp | int, UOp | int] | None]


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


def _defined(name: str, axes: list[_Axis], value: UOp) -> Func:
    from uopc.func import Func

    func = Func(name)
    func[tuple(axis.var for axis in axes)] = value
    return func


def _folded(
    name: str, source: Source, bounds: Bounds | None, fold: Callable[[UOp, UOp], UOp]
) -> Func:
    axes = _axes(source, bounds)
    return _defined(name, axes, source[tuple(axis.folded(fold) for axis in axes)])


def repeat_edge(source: Source, bounds: Bounds | None = None) -> Func:
    """`a a | a b c | c c`. The bounds are a `(start, extent)` or None for each axis."""
    axes = _axes(source, bounds)
    return _defined("repeat_edge", axes, source[tuple(axis.nearest(axis.var) for axis in axes)])


def constant_exterior(source: Source, value: UOp | ConstType, bounds: Bounds | None = None) -> Func:
    """`v v | a b c | v v`, with the dtype that the value and the source promote to."""
    axes = _axes(source, bounds)
    element = source[tuple(axis.nearest(axis.var) for axis in axes)]
    for axis in axes:
        element = element if axis.extent is None else axis.is_inside().where(element, value)
    return _defined("constant_exterior", axes, element)


def repeat_image(source: Source, bounds: Bounds | None = None) -> Func:
    """`b c | a b c | a b`."""
    return _folded("repeat_image", source, bounds, lambda i, n: (i % n < 0).where(i % n + n, i % n))


def _to_and_fro(index: UOp, period: UOp, last: UOp) -> UOp:
    rest = abs(index % period)
    return (index // period & 1).eq(0).where(rest, last - rest)


def mirror_image(source: Source, bounds: Bounds | None = None) -> Func:
    """`b a | a b c | c b`."""
    return _folded(
        "mirror_image", source, bounds, lambda i, n: _to_and_fro(i.maximum(-1 - i), n, n - 1)
    )


def mirror_interior(source: Source, bounds: Bounds | None = None) -> Func:
    """`c b | a b c | b a`."""
    return _folded(
        "mirror_interior", source, bounds, lambda i, n: _to_and_fro(i, (n - 1).maximum(1), n - 1)
    )
