"""The nodes that custom kernels are written with: shaped memory, its elements, and loop counters.

Each method builds the plain nodes that it stands for at once. A PLACEHOLDER has those as its first
source, and the core then drops the rest (csrc/tensor/graph/placeholders.h).
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from uopc._core import DType, Ops, ShapeTracker, UOp
from uopc._tensor.base import most
from uopc._tensor.single_values import FUNCTIONS, borrowed
from uopc.dtype import AddrSpace, dtypes
from uopc.ops import AxisType
from uopc.tensor import Tensor

_TRUE, _NOTHING = UOp.const(dtypes.bool, True), UOp(Ops.SINK)


def _index_type(size: Any) -> DType:
    return dtypes.int32 if most(size) < 2**31 else dtypes.int64


def _as_type(value: Any, dtype: DType) -> UOp:
    """A number or a single value, converted."""
    if not isinstance(value, UOp):
        return UOp.const(dtype, value)
    return _single(value) if value.dtype is dtype else UOp.cast(_single(value), dtype)


def _single(value: UOp) -> UOp:
    if value.op is Ops.PLACEHOLDER and value.arg == "valid":
        raise NotImplementedError("what valid() returns can only be used as an index")
    if isinstance(value, KernelValue) and value.shape:
        raise NotImplementedError(
            f"a kernel computes on single elements: index all of the shape {value.shape} first"
        )
    return value


class _Place(NamedTuple):
    """Element n, in row-major order, is element `start + tracker[n]` of the parent."""

    parent: UOp  # a pointer, or the PLACEHOLDER of another place
    tracker: ShapeTracker
    start: UOp
    gate: UOp = _TRUE
    after: tuple[UOp, ...] = ()  # the stores that its accesses follow, and the loops they are in

    @staticmethod
    def of(node: UOp) -> _Place:
        if not _is_place(node):
            raise TypeError(f"this needs memory, not a value that Ops.{node.op.name} computes")
        _, parent, start, gate, *after = node.src
        return _Place(parent, node.arg, start, gate, tuple(after))

    def node(self) -> KernelValue:
        stores = [x for x in self.after if x.op is not Ops.RANGE]
        meaning = _NOTHING.replace(src=stores)
        if not self.tracker.shape:
            meaning = UOp.load(self.address(), *self.barrier())
        sources = meaning, self.parent, self.start, self.gate, *self.after
        node: Any = UOp(Ops.PLACEHOLDER, self.parent.dtype.base, sources, self.tracker)
        return node  # type: ignore[no-any-return]

    def barrier(self) -> list[UOp]:
        stores = [x for x in self.after if x.op is not Ops.RANGE]
        return [UOp(Ops.BARRIER, src=stores)] if stores else []

    def address(self) -> UOp:
        """The INDEX of the first element."""
        place, offset, gate = self, self.start.const_like(0), _TRUE
        while True:
            if not place.tracker.contiguous:
                size = math.prod(place.tracker.shape)
                number = UOp.variable("element", 0, max(most(size) - 1, 0), offset.dtype)
                found = place.tracker.reshape((size,)).to_indexed_uops([number])
                moved, is_inside = UOp.sink(*found).substitute({number: offset}).src
                offset, gate = _as_type(moved, offset.dtype), gate.alu(Ops.AND, is_inside)
            offset, gate = offset.alu(Ops.ADD, place.start), gate.alu(Ops.AND, place.gate)
            if not _is_place(place.parent):
                break
            place = _Place.of(place.parent)
        for loop in self.after:
            if loop.op is Ops.RANGE:
                zero = UOp(Ops.ORDERED, loop.dtype, (loop,))
                offset = offset.alu(Ops.ADD, _as_type(zero, offset.dtype))
        return UOp.index(place.parent, offset, gate)


def _is_place(node: UOp) -> bool:
    return node.op is Ops.PLACEHOLDER and isinstance(node.arg, ShapeTracker)


def _index_and_gate(index: Any, length: Any, dtype: DType) -> tuple[UOp, UOp]:
    if not isinstance(index, UOp):
        if not 0 <= operator.index(index) < most(length):
            raise IndexError(f"the index {index} is out of range for an axis of {most(length)}")
        return UOp.const(dtype, index), _TRUE
    if not dtypes.is_int(index.dtype):
        raise TypeError(f"an index must be an integer, not {index.dtype}")
    if index.op is Ops.PLACEHOLDER and index.arg == "valid":
        return _as_type(index.src[1], dtype), index.src[2]
    return _as_type(index, dtype), _TRUE


class KernelValue(UOp):
    """The class of every node that is made of a placeholder, or of a range with an axis type.

    Its arithmetic is that of Tensors: it promotes, and `//` and `%` round down.
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.arg.shape if _is_place(self) else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> Any:
        return math.prod(self.shape)

    @property
    def base(self) -> UOp:
        """All of its memory, on one axis."""
        whole: Any = self
        while _is_place(parent := _Place.of(whole).parent):
            whole = parent
        return _Place.of(whole.flatten())._replace(after=_Place.of(self).after).node()

    @property
    def T(self) -> KernelValue:
        return self._moved(lambda tensor: tensor.T)

    def _moved(self, move: Callable[[Any], Any]) -> KernelValue:
        place = _Place.of(self)
        size = most(self.numel())
        memory = Tensor.empty(size, dtype=dtypes.bool, device="INTERP")
        moved = move(memory[: self.numel()].reshape(self.shape)).uop
        if size and moved.base is not memory.uop.base:
            raise NotImplementedError("a placeholder can be viewed, but not copied or filled")
        return _Place(self, moved.st, place.start.const_like(0), after=place.after).node()

    def index(self, *indices: Any) -> KernelValue:
        """The part with these indices on the leading axes."""
        place, shape = _Place.of(self), self.shape
        if len(indices) > len(shape):
            raise IndexError(f"{len(indices)} indices are too many for the shape {shape}")
        dtype, start, gate = place.start.dtype, place.start.const_like(0), _TRUE
        for axis, given in enumerate(indices):
            index, is_valid = _index_and_gate(given, shape[axis], dtype)
            stride = _as_type(math.prod(shape[axis + 1 :]), dtype)
            start, gate = (
                start.alu(Ops.ADD, index.alu(Ops.MUL, stride)),
                gate.alu(Ops.AND, is_valid),
            )
        rest = ShapeTracker.from_shape(shape[len(indices) :])
        return _Place(self, rest, start, gate, place.after).node()

    def __getitem__(self, key: Any) -> KernelValue:
        items = list(key) if isinstance(key, tuple) else [key]
        for at, item in enumerate(items):
            if item is Ellipsis:
                items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + 1)
                break
        picked = [axis for axis, item in enumerate(items) if not isinstance(item, slice)]
        if len(picked) == len(items):
            return self.index(*items)
        slices = tuple([item if isinstance(item, slice) else slice(None) for item in items])
        order = picked + [axis for axis in range(self.ndim) if axis not in picked]
        view = self._moved(lambda tensor: tensor[slices].permute(order))
        return view.index(*[items[axis] for axis in picked])

    def valid(self, cond: UOp) -> UOp:
        """As an index, this loads 0 and stores nothing where the condition is false."""
        sources = _NOTHING, _single(self), _as_type(cond, dtypes.bool)
        return UOp(Ops.PLACEHOLDER, self.dtype, sources, "valid")

    def after(self, *src: UOp) -> KernelValue:
        """The same memory once the stores are done, and anew on each trip of the ranges."""
        place = _Place.of(self)
        for x in src:
            if x.op is not Ops.RANGE and x.dtype is not dtypes.void and not _is_place(x):
                raise TypeError(f"after() takes stores and ranges, not Ops.{x.op.name}")
        more = [y for x in src for y in (_Place.of(x).after if _is_place(x) else (x,))]
        return place._replace(after=(*place.after, *more)).node()

    def load(self) -> UOp:  # type: ignore[override]
        """An element is its own value, so this is never needed."""
        return UOp.load(self) if self.op is Ops.INDEX else _single(self)

    def store(self, src: Any, gate: UOp | None = None) -> UOp:  # type: ignore[override]
        """Writes a value, cast to this element's dtype."""
        if self.op is Ops.INDEX:
            return UOp.store(self, src, *([] if gate is None else [gate]))
        place = _Place.of(_single(self))
        if gate is not None:
            place = place._replace(gate=place.gate.alu(Ops.AND, _as_type(gate, dtypes.bool)))
        waits = [UOp(Ops.IF, src=(_TRUE, barrier)) for barrier in place.barrier()]
        return UOp.store(place.address(), _as_type(src, self.dtype), *waits)

    def set(self, val: Any, end: UOp | Sequence[UOp] = ()) -> KernelValue:
        """What this is an element of, after storing the value and ending the ranges."""
        done = self.store(val).end(*([end] if isinstance(end, UOp) else end))
        parent = _Place.of(self).parent
        return _Place.of(parent if _is_place(parent) else self)._replace(after=(done,)).node()

    def reduce(self, *ranges: UOp, arg: Ops) -> UOp:
        return UOp.reduce(_single(self), *ranges, arg=arg)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} is not supported in a custom kernel")


def _elementwise(name: str) -> Callable[..., UOp]:
    return borrowed(name, _single)


def _movement(name: str) -> Callable[..., UOp]:
    def method(self: KernelValue, *args: Any, **kwargs: Any) -> UOp:
        return self._moved(lambda tensor: getattr(tensor, name)(*args, **kwargs))

    return method


def _unsupported(name: str) -> Callable[..., UOp]:
    return lambda self, *args, **kwargs: self.__getattr__(name)


_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_ELEMENTWISE = [
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
    *"__neg__ __invert__ __abs__ __lt__ __le__ __gt__ __ge__ __ne__".split(),
    "where",
    "cast",
    *FUNCTIONS,
]
_MOVEMENTS = (
    "reshape view flatten unflatten squeeze unsqueeze permute transpose flip expand shrink "
    "shrink_to pad"
).split()
for _names, _make in (
    (_ELEMENTWISE, _elementwise),
    (_MOVEMENTS, _movement),
    (("sum", "prod", "max"), _unsupported),  # which UOp has for Funcs
):
    for _name in _names:
        setattr(KernelValue, _name, _make(_name))


def placeholder(
    shape: Sequence[Any], dtype: DType, slot: int, addrspace: AddrSpace = AddrSpace.GLOBAL
) -> KernelValue:
    """The kernel's tensor number `slot`, or with AddrSpace.REG memory of its own."""
    tracker, size = ShapeTracker.from_shape(tuple(shape)), math.prod(shape)
    if addrspace is AddrSpace.GLOBAL:
        pointer = UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), slot)
    elif addrspace is AddrSpace.REG:  # a work group has one thread
        name = f"reg{operator.index(slot)}_{most(size)}_{dtype.name.replace(' ', '_')}"
        pointer = UOp(Ops.DEFINE_LOCAL, dtype.ptr(local=True), (), (name, most(size)))
    else:
        raise NotImplementedError(f"a placeholder cannot be in {addrspace}: use AddrSpace.REG")
    return _Place(pointer, tracker, UOp.const(_index_type(size), 0)).node()


def counter(
    end: Any, axis_id: int, axis_type: AxisType = AxisType.WEAK, *, dtype: DType | None = None
) -> UOp:
    """UOp.range(end, axis_id, axis_type)."""
    if not isinstance(axis_type, AxisType):
        raise TypeError(f"expected an AxisType, not {axis_type!r}")
    if not isinstance(end, UOp):
        end = operator.index(end)
        dtype = dtype or _index_type(end)
    elif not dtypes.is_int(end.dtype):
        raise TypeError(f"a range must end at an integer, not {end.dtype}")
    dtype = dtype or (dtypes.int32 if dtypes.int32.itemsize > end.dtype.itemsize else end.dtype)
    ends = UOp.const(dtype, 0), _as_type(end, dtype)
    return UOp(Ops.RANGE, dtype, ends, (operator.index(axis_id), axis_type))


def special(end: Any, name: str) -> UOp:
    """UOp.special(end, name)."""
    if name not in ("gidx0", "gidx1", "gidx2"):
        raise NotImplementedError(f"special() gives gidx0, gidx1 and gidx2, not {name!r}")
    return UOp(Ops.PLACEHOLDER, dtypes.int32, (UOp(Ops.SPECIAL, dtypes.int32, (), (name, end)),))


def param(slot: int, dtype: DType, shape: Sequence[Any] = (), device: str | None = None) -> Any:
    """UOp.param(slot, dtype, shape, device), which is a Tensor so that it has Tensor's methods."""
    return Tensor.zeros(shape, dtype=dtype, device=device).as_param(slot)
