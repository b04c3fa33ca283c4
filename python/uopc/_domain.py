"""The reduction domains of uopc.func."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from uopc import _core
from uopc._core import Ops, UOp
from uopc.dtype import dtypes

if TYPE_CHECKING:
    from typing_extensions import Self


class _Measure(_core.Source):
    """An input whose first size less its second is the value of a scalar Param."""


_measures: weakref.WeakValueDictionary[int, _Measure] = weakref.WeakValueDictionary()


def _as_sizes(scalar: _core.Source) -> UOp:
    measure = _measures.get(scalar._serial)
    if measure is None:
        measure = _Measure()
        measure._set_name(scalar.name)
        measure._measure(scalar)
        _measures[scalar._serial] = measure
    return measure._size(0) - measure._size(1)


def of_sizes(bound: Any) -> Any:
    """The bound with sizes in the place of its scalar Params, which bounds inference can follow."""
    if not isinstance(bound, UOp):
        return bound
    reads = (node for node in bound.toposort if node.op is Ops.READ and node.arg[1] is None)
    return bound.substitute(
        {
            read: _as_sizes(read.arg[0])
            for read in reads
            if not read.src and read.dtype is dtypes.int32 and hasattr(read.arg[0], "set")
        }
    )


def as_bound(value: UOp | int) -> UOp:
    """A start or an extent, as an int32 expression."""
    if isinstance(value, UOp):
        if value.dtype is not dtypes.int32:
            raise TypeError(f"bounds must be integers or int32 expressions, not {value.dtype}")
        return value
    if not -(2**31) <= operator.index(value) < 2**31:
        raise OverflowError(f"the bound {value} is outside the range of int32")
    return UOp.const(dtypes.int32, operator.index(value))


class RDom(_core.Source):
    """A box of points for an update to run over in order, or for a reduction.

    `ranges` has a (start, extent) for each axis, from the innermost loop outward. The coordinates
    are `r.x`, `r.y`, `r.z`, `r.w` or `r[i]`, and a domain with one axis stands for its coordinate.
    """

    def __init__(self, ranges: Sequence[tuple[UOp | int, UOp | int]], name: str = "r"):
        if not isinstance(ranges, Sequence) or not all(
            isinstance(pair, Sequence) and len(pair) == 2 for pair in ranges
        ):
            raise TypeError("an RDom takes a list with a (start, extent) for each axis")
        if not ranges:
            raise ValueError("an RDom needs at least one axis")
        self._set_name(name)
        self._declare(dtypes.int32, (None,) * len(ranges))
        names = (f"{name}.{'xyzw'[i] if i < 4 else i}" for i in range(len(ranges)))
        self._set_domain(
            [
                _core.make_var(axis, of_sizes(pair[1]))
                for axis, pair in zip(names, ranges, strict=True)
            ],
            [of_sizes(as_bound(start)) for start, _ in ranges],
        )

    def where(self, condition: UOp) -> Self:
        """Leaves out the points at which this is false, from all that is defined afterwards."""
        self._restrict(condition)
        return self

    def __getitem__(self, axis: int) -> UOp:
        if not -self.ndim <= axis < self.ndim:
            raise IndexError(f"the RDom {self.name!r} has {self.ndim} axes, and no axis {axis}")
        return self._size(axis % self.ndim)

    def __iter__(self) -> Iterator[UOp]:
        return map(self._size, range(self.ndim))

    def _coordinate(self) -> UOp:
        if self.ndim != 1:
            raise TypeError(f"the RDom {self.name!r} has {self.ndim} axes: use its x, y, z or w")
        return self[0]

    def __getattr__(self, name: str) -> Any:
        if name in ("x", "y", "z", "w") and "xyzw".index(name) < self.ndim:
            return self["xyzw".index(name)]
        if name.startswith("_") or self.ndim != 1:
            raise AttributeError(f"this RDom has no attribute {name!r}")
        return getattr(self[0], name)

    def __repr__(self) -> str:
        return f"RDom({self.name!r})"


def _of_coordinate(method: str) -> Any:
    return lambda self, *others: getattr(self._coordinate(), method)(*others)


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_OTHERS = "neg invert abs bool lt le gt ge eq ne".split()
OPERATORS = [f"__{name}__" for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS)]
for _name in OPERATORS:
    setattr(RDom, _name, _of_coordinate(_name))
