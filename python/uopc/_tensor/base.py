"""What the topics of Tensor share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from uopc._core import DType, Ops, TensorBase, TensorError, UOp, in_standard_float_mode
from uopc.dtype import ConstType, DTypeLike, dtypes, to_dtype

Axes = int | Sequence[int] | None
_P = ParamSpec("_P")
_Result = TypeVar("_Result")
# The type of `self` in every topic, through which a type checker sees all the other topics.
T = TypeVar("T", bound="Tensor")

if TYPE_CHECKING:
    from uopc.tensor import Tensor

    Operand = TensorBase | UOp | np.ndarray[Any, Any] | np.generic | bool | int | float
else:
    Operand = Any


_SEQUENCES, _NUMPYS = (tuple, list, range), (np.generic, np.ndarray)
NUMBERS = (int, float, np.number)
FLOATS = frozenset(dtypes.floats)
UNSIGNED = {dtype.itemsize: dtype for dtype in dtypes.uints}
_FLOAT32, _FLOAT64 = dtypes.float32, dtypes.float64
RANGES = {t: range(int(dtypes.min(t)), int(dtypes.max(t)) + 1) for t in dtypes.ints}
_ACCUMULATORS = {
    **dict.fromkeys((dtypes.bool, dtypes.int8, dtypes.int16), dtypes.int32),
    **dict.fromkeys((dtypes.uint8, dtypes.uint16), dtypes.uint32),
    **dict.fromkeys((*dtypes.fp8s, dtypes.float16, dtypes.bfloat16), dtypes.float32),
}


def in_standard_mode(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """For Python that rounds floats, which another library's mode must not change."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        return in_standard_float_mode(function, *args, **kwargs)

    return call


def accumulator(dtype: DType) -> DType:
    """The type of the same kind that has at least 32 bits."""
    return _ACCUMULATORS.get(dtype, dtype)


def either(value: _Result | None, other: _Result | None, names: str) -> _Result | None:
    """An argument that has two names, of which one at most was given."""
    if value is not None and other is not None:
        raise TypeError(f"give {names}, not both")
    return other if value is None else value


def result_type(dtype: DTypeLike | None, acc_dtype: DTypeLike | None) -> DTypeLike | None:
    return dtype if acc_dtype is None else either(dtype, acc_dtype, "dtype or acc_dtype")


def most(size: int | UOp) -> int:
    """The largest value of a size, which may be an expression of Variables."""
    return int(size.vmax) if isinstance(size, UOp) else size


def least(size: int | UOp) -> int:
    """Its smallest value."""
    return int(size.vmin) if isinstance(size, UOp) else size


def not_a_tensor(given: object) -> TypeError:
    """Names the module too, since PyTorch's class is also called Tensor."""
    name = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
    return TypeError(f"expected a Tensor, got {name}")


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    common = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if common[axis] == 1:
                common[axis] = size
            elif size not in (1, common[axis]):
                raise TensorError(f"cannot broadcast the shapes {' and '.join(map(str, shapes))}")
    return tuple(common)


def plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, whose arithmetic does not wrap."""
    return in_standard_float_mode(value.tolist) if isinstance(value, _NUMPYS) else value


def smaller(a: Any, b: Any) -> Any:
    """Of two sizes, which may be expressions of Variables."""
    if isinstance(b, UOp):
        a, b = b, a
    return a.minimum(b).ssimplify() if isinstance(a, UOp) else min(a, b)


def numbers(first: Any, rest: tuple[Any, ...] = ()) -> tuple[Any, ...]:
    """gathered(), each made plain()."""
    given = gathered(first, rest)
    for value in given:
        if type(value) is not int:
            return tuple(map(plain, given))
    return given


def gathered(first: Any, rest: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sizes or axes that were given either as one sequence or one by one."""
    if type(first) is int:
        return (first, *rest)
    if isinstance(first, _SEQUENCES) or (isinstance(first, np.ndarray) and first.ndim):
        if rest:
            raise TypeError(f"give either a sequence or separate values, not {(first, *rest)}")
        return tuple(first)
    return (first, *rest)


class Base(TensorBase):
    def _axis(self: T, axis: int, extra: int = 0) -> int:
        """Counted from the front. A 0-d tensor accepts 0 and -1."""
        count = self.ndim + extra or 1
        axis = axis if type(axis) is int else operator.index(axis)
        if not -count <= axis < count:
            raise IndexError(f"axis {axis} is out of range for the shape {self.shape}")
        return axis % count

    def _length(self: T, axis: int) -> int:
        if not self.ndim:
            raise IndexError(f"axis {axis} is out of range for the shape ()")
        return self.shape[self._axis(axis)]

    def _axes(self: T, axes: Axes) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.ndim))
        if type(axes) is int and -(rank := self.ndim) <= axes < rank:
            return (axes % rank,)
        found = tuple([self._axis(axis) for axis in gathered(axes, ())])
        if len(found) > 1 and len(set(found)) < len(found):
            raise TensorError(f"the axes {axes} name one twice")
        return found if self.ndim else ()

    def _as_tensor(self: T, x: Any, dtype: DType | None = None) -> T:
        """Data as a tensor on this one's device. A tensor stays as it is."""
        make: Any = type(self)
        return x if isinstance(x, TensorBase) else make(x, self.device, dtype)  # type: ignore[return-value]

    def _widened(self: T) -> T:
        """As float32 or float64, in which functions of several steps are computed."""
        dtype = self.dtype
        if dtype is _FLOAT32 or dtype is _FLOAT64:
            return self
        return self.cast(accumulator(dtype if dtype in FLOATS else dtypes.default_float))

    def _narrowed(self: T, result: T) -> T:
        """What was computed from `_widened()`, in this tensor's float type."""
        dtype = self.dtype
        if result.dtype is dtype:
            return result
        return result.cast(dtype if dtype in FLOATS else dtypes.default_float)

    def _cast(self: T, dtype: DType) -> T:
        """Like cast(), but possibly this very tensor."""
        return self if self.dtype is dtype else self._convert(Ops.CAST, dtype)

    def cast(self: T, dtype: DTypeLike) -> T:
        """Converts each value. Floats go to integers toward zero and saturate; NaN gives 0."""
        return self._convert(Ops.CAST, to_dtype(dtype))

    def const_like(self: T, b: ConstType, dtype: DTypeLike | None = None) -> T:
        """A constant with this tensor's shape and device, and by default its dtype."""
        chosen = self.dtype if dtype is None else to_dtype(dtype)
        return self._full(self.device, chosen, b, self.shape)
