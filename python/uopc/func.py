"""Kernels that are scheduled by hand: say what is computed, then how. See docs/func.rst."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from uopc import _borders, _core
from uopc._borders import Bounds
from uopc._core import DType, KernelOptError, UOp
from uopc._domain import RDom, of_sizes
from uopc._first_update import Undefined
from uopc._tensor.base import plain
from uopc._values import Values, packed, plane_axis, shared_dtype, unpacked
from uopc.device import Device
from uopc.dtype import ConstType, dtypes
from uopc.renderer import ProgramSpec
from uopc.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Func",
    "Param",
    "RDom",
    "Update",
    "Var",
    "argmax",
    "argmin",
    "constant_exterior",
    "mirror_image",
    "mirror_interior",
    "repeat_edge",
    "repeat_image",
]

_Index = UOp | int
_Directive = tuple[str, tuple[str, ...], tuple[int, ...]]
_GPU_AXES = {
    name.lower(): name for kind in ("block", "thread") for name in (f"{kind}Idx.{d}" for d in "xyz")
}


def Var(name: str, extent: _Index | None = None) -> UOp:
    """An int32 loop variable. One with an extent counts from 0, and can be reduced over."""
    return _core.make_var(name, of_sizes(extent))


def _as_expression(value: UOp | RDom | ConstType) -> Any:
    if isinstance(value, Undefined):
        value._refuse()
    if isinstance(value, np.generic | int | float):
        return UOp.const(Tensor(value, "INTERP").dtype, plain(value))
    return value._coordinate() if isinstance(value, RDom) else value


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return items if isinstance(items, tuple) else (items,)


def _where_it_is(over: RDom | UOp, value: UOp, extreme: UOp) -> tuple[UOp, ...]:
    axes = list(over) if isinstance(over, RDom) else [over]
    is_there = (value == extreme) | (value != value)
    found: list[UOp] = []
    for axis in reversed(axes):
        found.insert(0, ~is_there.where(~axis, dtypes.min(dtypes.int32)).max(*axes))
        is_there = is_there & (axis == found[0])
    return (*found, extreme)


def argmax(over: RDom | UOp, value: UOp) -> tuple[UOp, ...]:
    """The coordinates of the first greatest value, and then that value. NaN beats any number.

    `over` is an RDom, or a Var that has an extent.
    """
    return _where_it_is(over, value, value.max(over))


def argmin(over: RDom | UOp, value: UOp) -> tuple[UOp, ...]:
    """The same as argmax, for the least value."""
    return _where_it_is(over, value, value.min(over))


def _as_element(value: UOp | RDom | ConstType, element: UOp) -> UOp:
    """A number meets the element as it would in an operator."""
    value = value._coordinate() if isinstance(value, RDom) else value
    return value if isinstance(value, UOp) else (element != element).where(element, value).src[2]


def _directive(verb: str, loops: Sequence[UOp], *numbers: int) -> _Directive:
    return verb, tuple(map(_core.var_name, loops)), tuple(map(operator.index, numbers))


class _Readable(_core.Source):
    def __getitem__(self, indices: _Index | tuple[_Index, ...]) -> UOp:
        """The element at these indices, as an expression."""
        return self._read(indices)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} cannot be iterated over")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Param(_Readable):
    """An input of some dtype and rank, whose sizes and elements are given at run time."""

    def __init__(self, dtype: DType, rank: int, name: str = "input"):
        if not 0 <= operator.index(rank) <= 32:
            raise ValueError(f"the rank of a Param must be from 0 to 32, not {rank}")
        self._set_name(name)
        self._declare(dtype, (None,) * rank)

    @property
    def shape(self) -> tuple[UOp, ...]:
        """The size of each axis, as an expression."""
        return tuple(map(self._size, range(self.ndim)))

    def clamped(self, *indices: _Index) -> UOp:
        """The element at these indices, or the nearest one on the edge."""
        inside = self._read(indices).src
        return self._read(
            tuple(
                index.cast(dtypes.int32).clamp(0, size - 1)
                if index.dtype.itemsize < 4 or index.dtype == dtypes.int32
                else index.clamp(0, (size - 1).cast(index.dtype))
                for index, size in zip(inside, self.shape, strict=True)
            )
        )

    def _as_tensor(self, value: Any) -> Tensor:
        return Tensor(value, dtype=None if isinstance(value, np.ndarray) else self.dtype)

    if TYPE_CHECKING:

        def set(self, value: Tensor | np.ndarray[Any, Any] | Sequence[Any] | ConstType) -> Self: ...
    else:
        set = _core.Source._set


class _Loops:
    """The directives that arrange the loops of a definition or of an update."""

    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        def _with(self, *directives: _Directive) -> Self: ...

    def split(self, x: UOp, outer: UOp, inner: UOp, factor: int) -> Self:
        """Counts x as `outer * factor + inner`. The factor need not divide the length."""
        return self._with(_directive("split", (x, outer, inner), factor))

    def fuse(self, inner: UOp, outer: UOp, fused: UOp) -> Self:
        """Makes one loop of two, in the place of the inner one."""
        return self._with(_directive("fuse", (inner, outer, fused)))

    def reorder(self, *loops: UOp) -> Self:
        """Rearranges these loops among their places, innermost first."""
        return self._with(_directive("reorder", loops))

    def _tiling(self, x: UOp, y: UOp, *rest: Any) -> list[_Directive]:
        xo, yo = rest[:2] if len(rest) == 6 else (x, y)
        xi, yi, width, height = rest[-4:]
        return [
            _directive("split", (x, xo, xi), width),
            _directive("split", (y, yo, yi), height),
            _directive("reorder", (xi, yi, xo, yo)),
        ]

    def tile(self, x: UOp, y: UOp, *rest: UOp | int) -> Self:
        """`tile(x, y, xo, yo, xi, yi, width, height)`; without xo and yo, those keep the names."""
        if len(rest) not in (4, 6):
            raise TypeError("tile() takes (x, y, [xo, yo,] xi, yi, width, height)")
        return self._with(*self._tiling(x, y, *rest))

    def _mark(self, verb: str, x: UOp, factor: int | None) -> Self:
        return self._with(_directive(verb, (x,), *(() if factor is None else (factor,))))

    def unroll(self, x: UOp, factor: int | None = None) -> Self:
        """Writes out the loop, or so many iterations of it, after which x names the outer loop."""
        return self._mark("unroll", x, factor)

    def vectorize(self, x: UOp, lanes: int | None = None) -> Self:
        """Runs the loop, or so many iterations of it, in lanes. Then x names the outer loop."""
        return self._mark("vectorize", x, lanes)

    def parallel(self, x: UOp, factor: int | None = None) -> Self:
        """Shares the loop out among threads, in runs of `factor` iterations if that is given."""
        return self._mark("parallel", x, factor)

    def bind(self, x: UOp, axis: str) -> Self:
        """Runs the loop along an axis of a GPU's grid: from "blockIdx.x" to "threadIdx.z"."""
        if not isinstance(axis, str) or axis.lower() not in _GPU_AXES:
            raise KernelOptError(
                f"cannot bind a loop of the Func {self.name!r} to {axis!r}: "
                f"the axes are {', '.join(_GPU_AXES.values())}"
            )
        return self._mark(_GPU_AXES[axis.lower()], x, None)

    def gpu_tile(self, x: UOp, *rest: Any) -> Self:
        """`gpu_tile(x, xi, n)` or `gpu_tile(x, y, xi, yi, width, height)`: a block a tile."""
        if len(rest) == 2:
            blocks, threads = [x], [rest[0]]
            tiling = [_directive("split", (x, x, rest[0]), rest[1])]
        elif len(rest) == 5:
            blocks, threads, tiling = [x, rest[0]], list(rest[1:3]), self._tiling(x, *rest)
        else:
            raise TypeError("gpu_tile() takes (x, xi, n) or (x, y, xi, yi, width, height)")
        for block, thread, axis in zip(blocks, threads, "xy", strict=False):
            tiling += [_directive(f"blockIdx.{axis}", (block,))]
            tiling += [_directive(f"threadIdx.{axis}", (thread,))]
        return self._with(*tiling)


class Update(_Loops):
    """One update of a Func, as `f.update(i)` gives it, to be scheduled."""

    def __init__(self, func: Func, index: int):
        self._func, self._index = func, index

    @property
    def name(self) -> str:
        """That of the Func."""
        return self._func.name

    def _with(self, *directives: _Directive) -> Self:
        self._func._schedule_step(self._index + 1, directives)
        return self


class Func(_Readable, _Loops):
    """A value for each point of a grid, defined by `f[y, x] = expression`. Later assignments
    are updates.

    The methods that schedule it return it, and never change its values. One that is not legal
    raises KernelOptError, and changes nothing.
    """

    def __init__(self, name: str = "f"):
        self._set_name(name)

    def __getitem__(self, indices: _Index | tuple[_Index, ...]) -> UOp:
        """The element at these indices. With no definition, `+=` starts from 0 and `*=` from 1."""
        if self._is_defined:
            return self._read(indices)
        return cast(UOp, Undefined(self, _as_tuple(indices), _as_expression))

    def __setitem__(self, axes: Any, value: Any) -> None:
        if self._is_defined:
            element = self._read(axes)
            if isinstance(value, tuple | list):
                raise TypeError(f"the Func {self.name!r} has one value, not {len(value)}")
            self._update(Func(), (element, _as_element(value, element)))
        elif isinstance(value, tuple | list):
            _Several._become(self, _as_tuple(axes), [_as_expression(item) for item in value])
        else:
            self._define(_as_tuple(axes), _as_expression(value))

    def _with(self, *directives: _Directive) -> Self:
        self._schedule_step(0, directives)
        return self

    def _schedule_step(self, number: int, directives: Sequence[_Directive]) -> None:
        (self._step(number) or self)._schedule(*directives)

    def update(self, index: int = 0) -> Update:
        """That update, counted from 0, whose loops have a schedule of their own."""
        if operator.index(index) < 0 or self._step(index + 1) is None:
            raise IndexError(f"the Func {self.name!r} has no update {index}")
        return Update(self, index)

    def compute_root(self) -> Self:
        """Computes it in a kernel of its own, as any other directive does, and not inline."""
        return self._with(_directive("compute_root", ()))

    def compute_inline(self) -> Self:
        """Computes it anew wherever it is read, whatever the default schedule would choose."""
        return self._with(_directive("compute_inline", ()))

    def _at(self, verb: str, consumer: Func, x: UOp) -> Self:
        if not isinstance(consumer, Func):
            raise TypeError(f"the consumer must be a Func, not {type(consumer).__name__}")
        serial = (consumer._step(0) or consumer)._serial
        return self._with((verb, (consumer.name, _core.var_name(x)), (serial,)))

    def compute_at(self, consumer: Func, x: UOp) -> Self:
        """Computes, in each iteration of the consumer's loop, just what that iteration reads."""
        return self._at("compute_at", consumer, x)

    def store_at(self, consumer: Func, x: UOp) -> Self:
        """Keeps its values for an iteration of a loop around the one that it is computed in."""
        return self._at("store_at", consumer, x)

    def store_root(self) -> Self:
        """Keeps its values from one iteration of the loop that it is computed in to the next."""
        return self._with(_directive("store_root", ()))

    def bound(self, x: UOp, start: int, extent: int) -> Self:
        """Computes exactly this much of the axis, whose length is then known when compiling."""
        return self._with(_directive("bound", (x,), start, extent))

    _tensor_type = Tensor

    def _default_device(self) -> str:
        return Device.DEFAULT

    if TYPE_CHECKING:

        def realize(
            self, out: Tensor | Sequence[int] | int | None = None, device: str | None = None
        ) -> Tensor: ...

        def tensor(
            self, shape: Sequence[int] | int | None = None, device: str | None = None
        ) -> Tensor: ...
    else:
        realize = _core.Source._realize
        tensor = _core.Source._tensor

    def compile_stages(self, device: str | None = None) -> list[ProgramSpec]:
        """The program of each kernel, in the order they run. It needs no hardware."""
        renderer = Device[device or Device.DEFAULT].renderer
        return [
            ProgramSpec(name, renderer.render(name, uops), renderer.device, uops)
            for name, uops in self._lower(renderer.device)
        ]

    def compile(self, device: str | None = None) -> ProgramSpec:
        """The program of this Func's own kernel, with its source. It needs no hardware."""
        return self.compile_stages(device)[-1]

    def loop_nest(self, device: str | None = None) -> str:
        """The loops of each kernel, as they would run on the device."""
        return self._loop_nest(device or Device.DEFAULT)

    def print_loop_nest(self, device: str | None = None) -> None:
        """Prints loop_nest()."""
        print(self.loop_nest(device), end="")


class _Several(Func):
    """What a Func becomes when it is defined as a tuple. See _values.py."""

    _dtypes: tuple[DType, ...]
    _is_unrolled = False

    @staticmethod
    def _become(func: Any, axes: tuple[UOp, ...], values: list[UOp]) -> None:
        if not values or not all(isinstance(value, UOp) for value in values):
            raise TypeError(f"the values of the Func {func.name!r} must be expressions or numbers")
        kinds = tuple(value.dtype for value in values)
        plane, shared = plane_axis(len(kinds)), shared_dtype(kinds)
        chosen = packed(values[0], shared)
        for number, value in enumerate(values[1:], 1):
            chosen = (plane < number).where(chosen, packed(value, shared))
        func._define((plane, *axes), chosen)
        func.__class__, func._dtypes = _Several, kinds

    @property
    def ndim(self) -> int:
        return super().ndim - 1

    @property
    def dtype(self) -> Any:
        return self._dtypes

    def _planes(self, indices: Any) -> list[UOp]:
        if (count := len(indices := _as_tuple(indices))) != self.ndim:
            raise IndexError(
                f"the Func {self.name!r} has {self.ndim} axes, but is read with {count} indices"
            )
        return [self._read((plane, *indices)) for plane in range(len(self._dtypes))]

    def __getitem__(self, indices: Any) -> Any:
        return Values(map(unpacked, self._planes(indices), self._dtypes))

    def __setitem__(self, indices: Any, values: Any) -> None:
        if not isinstance(values, tuple | list) or len(values) != len(self._dtypes):
            raise TypeError(f"an update of the Func {self.name!r} needs {len(self._dtypes)} values")
        pairs = []
        for plane, kind, value in zip(self._planes(indices), self._dtypes, values, strict=True):
            value = _as_element(value, unpacked(plane, kind))
            if value.dtype != kind:
                raise TypeError(
                    f"the Func {self.name!r} holds {kind}, and cannot be given {value.dtype}"
                )
            pairs += [plane, packed(value, plane.dtype)]
        self._update(Func(), pairs)

    def _with(self, *directives: _Directive) -> Self:
        # The values of a point are computed together, so that they share their work.
        if self._is_unrolled or all(
            verb.startswith(("compute", "store", "bound")) for verb, _, _ in directives
        ):
            return super()._with(*directives)
        super()._with(_directive("unroll", (plane_axis(len(self._dtypes)),)), *directives)
        self._is_unrolled = True
        return self

    def _split(self, compute: Any, shape: Any, device: str | None) -> Any:
        if isinstance(shape, Tensor):
            raise TypeError(f"the Func {self.name!r} has several values, so it takes a shape")
        if shape is not None:
            shape = (len(self._dtypes), *(shape if isinstance(shape, Sequence) else (shape,)))
        planes = compute(shape, device)
        return tuple(unpacked(planes[number], kind) for number, kind in enumerate(self._dtypes))

    def realize(self, out: Any = None, device: str | None = None) -> Any:
        return self._split(self._realize, out, device)

    def tensor(self, shape: Any = None, device: str | None = None) -> Any:
        return self._split(self._tensor, shape, device)


def _border(name: str, axes: tuple[UOp, ...], value: UOp | Values) -> Func:
    func = Func(name)
    func[axes] = value
    return func


def repeat_edge(source: Param | Func | Tensor, bounds: Bounds | None = None) -> Func:
    """`a a | a b c | c c`. The bounds are a `(start, extent)` or None for each axis."""
    return _border("repeat_edge", *_borders.nearest(source, bounds))


def constant_exterior(
    source: Param | Func | Tensor, value: _borders.Fill, bounds: Bounds | None = None
) -> Func:
    """`v v | a b c | v v`, with the dtype that the value and the source promote to."""
    return _border("constant_exterior", *_borders.surrounded(source, bounds, value))


def repeat_image(source: Param | Func | Tensor, bounds: Bounds | None = None) -> Func:
    """`b c | a b c | a b`."""
    return _border("repeat_image", *_borders.folded(source, bounds, _borders.wrapped))


def mirror_image(source: Param | Func | Tensor, bounds: Bounds | None = None) -> Func:
    """`b a | a b c | c b`."""
    return _border("mirror_image", *_borders.folded(source, bounds, _borders.mirrored))


def mirror_interior(source: Param | Func | Tensor, bounds: Bounds | None = None) -> Func:
    """`c b | a b c | b a`."""
    return _border("mirror_interior", *_borders.folded(source, bounds, _borders.reflected))
