"""What a jitted function gets in place of an array: a tensor that follows NumPy's rules."""

from __future__ import annotations

import contextvars
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from uopc._numpy.memory import Memory, Shape, is_ordered, outline, reshaped_strides, row_major
from uopc._numpy.ufuncs import UFUNCS
from uopc.dtype import _ML_NAMES
from uopc.tensor import Tensor, _to_np_dtype

# Filled in by functions.py.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

_METHODS = frozenset(
    "all any argmax argmin clip cumprod cumsum dot max mean min prod ravel round squeeze std "
    "sum swapaxes var".split()
)
_NEW_ARRAY = "make new arrays with np.zeros_like(x, shape=...) or x.copy()"
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed"

# The arrays of the call that is under way, so that those which outlive it can be found.
made: contextvars.ContextVar[list[weakref.ref[Traced]]] = contextvars.ContextVar("uopc.jit")


def refuse(what: str, advice: str = "") -> NoReturn:
    raise TypeError(f"uopc.jit does not support {what}" + (f": {advice}" if advice else ""))


def plain(value: Any) -> np.ndarray[Any, Any]:
    if issubclass(type(value), np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        refuse(f"{type(value).__name__}, which has rules of its own", "use np.asarray()")
    return np.asarray(value)


def kind_of(value: Any) -> Any:
    """The dtype, but `int` or `float` for Python's numbers, which take the dtype of others."""
    if type(value) in (int, float):
        return type(value)
    return value.dtype if isinstance(value, Traced) else plain(value).dtype


def common_dtype(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(v if type(v) in (int, float) else kind_of(v) for v in values))


def tensor_of(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Traced):
        return value._tensor if dtype is None else value._tensor.cast(dtype)
    array = np.asarray(value if type(value) in (int, float) else plain(value), dtype)
    return Tensor(array if array.ndim else array.item(), dtype=array.dtype)


def _has_row_major_result(value: Any) -> bool:
    if isinstance(value, Traced):
        return value._strides is not None and is_ordered(value.shape, value._strides)
    if isinstance(value, np.ndarray):
        return is_ordered(value.shape, value.strides)
    return not isinstance(value, tuple | list) or all(map(_has_row_major_result, value))


def _laid_out_like(operands: Any, result: Any) -> Any:
    is_new = isinstance(result, Traced) and result._is_new
    if is_new:
        result._is_new = False
        is_known = _has_row_major_result(operands) or sum(n > 1 for n in result.shape) < 2
        result._strides = row_major(result.shape) if is_known else None
    return result


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    def update(self: Traced, other: Any) -> Any:
        method = getattr(NDArrayOperatorsMixin, name)
        return NotImplemented if self._is_scalar else method(self, other)

    return update


def _exponent(given: Any, tensor: Tensor, dtype: np.dtype[Any]) -> Any:
    """A Python number stays one, so that a small power is a few multiplications."""
    if isinstance(given, Traced):
        if dtype.kind != "i" or given.dtype.kind != "i" or not given.size:
            return tensor
        message = f"{_NEGATIVE_POWER}, and there is a power of {{}}"
        return tensor._checked(tensor._offender(tensor < 0), ValueError, message)
    if dtype.kind == "i" and np.any(np.asarray(given) < 0):
        raise ValueError(_NEGATIVE_POWER)
    return dtype.type(given).item() if type(given) in (int, float) else tensor


class Traced(NDArrayOperatorsMixin):
    """With no axes it stands for one of NumPy's scalars, unless it is made `as_array`."""

    __iter__: Any = None

    def __new__(cls, tensor: Tensor, as_array: bool = False) -> Traced:
        return object.__new__(_Array if as_array or tensor.ndim else Traced)

    def __init__(self, tensor: Tensor, as_array: bool = False):
        if tensor.dtype.fmt is None:
            refuse(_ML_NAMES[tensor.dtype], "use Tensors and TinyJit")
        self._value, self._memory = tensor, Memory()
        self._dtype: np.dtype[Any] = np.dtype(_to_np_dtype(tensor.dtype))
        self._is_scalar = not (as_array or tensor.ndim)
        self._is_read_only = self._is_kept = False
        # NumPy's, in elements, or None if they are not known. Those of a new array are set once it
        # is known what it was made from.
        self._strides: Shape | None = row_major(tensor.shape) if tensor.ndim < 2 else None
        self._is_new = True
        made.get([]).append(weakref.ref(self))

    shape = property(lambda self: self._value.shape)
    ndim = property(lambda self: self._value.ndim)
    size = property(lambda self: math.prod(self.shape))
    dtype = property(lambda self: self._dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What isinstance() tries after the true type."""
        return self._dtype.type if self._is_scalar else np.ndarray

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            refuse(f"setting the {name} of an array", "use reshape(), astype() or indexing")
        vars(self)[name] = value

    @property
    def _tensor(self) -> Tensor:
        if cause := self._memory.spoiled_by:
            refuse(f"a write to memory that {cause} may share with this array", "use copy()")
        return self._value

    def _laid_out(self, strides: Shape | None, memory: Memory | None = None) -> Traced:
        self._strides, self._is_new = strides, False
        self._memory = memory or self._memory
        return self

    def _sharing(self, tensor: Tensor, strides: Shape | None, memory: Memory) -> Traced:
        if self._is_scalar:
            return Traced(tensor.clone(), as_array=True)._laid_out(strides)
        view = Traced(tensor, as_array=True)._laid_out(strides, memory)
        view._is_read_only = self._is_read_only
        return view

    def _view(self, tensor: Tensor, move: Callable[[Any], Any]) -> Traced:
        """`move` takes the same view of one of NumPy's arrays."""
        moved = move(outline(self.shape, self._strides or row_major(self.shape)))
        return self._sharing(tensor, None if self._strides is None else moved.strides, self._memory)

    def _perhaps_view(self, tensor: Tensor, cause: str) -> Traced:
        return self._sharing(tensor.clone(), None, self._memory.perhaps_shared(cause))

    def _write(self, action: Callable[[Tensor], object]) -> None:
        if self._is_scalar:
            raise TypeError(f"a numpy.{self.dtype} cannot be written to")
        if self._is_read_only:
            raise ValueError("assignment destination is read-only")
        if self._memory.is_argument:
            refuse("changing an argument", "change a copy(), and return that")
        if self._is_kept:
            refuse("changing an array from an earlier call", "change a copy(), and keep that")
        action(self._tensor)
        self._memory.written()

    def _keep(self) -> None:
        """For an array that outlives its call, and so must no longer read the caller's memory."""
        self._is_kept = True
        if not self._memory.spoiled_by:
            self._value = self._value.clone().realize()
            self._memory = Memory()

    def _read(self) -> Any:
        array = self._tensor.numpy()
        return array[()] if self._is_scalar else array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,) = options.pop("out", (None,))[:1]
        if ufunc not in UFUNCS or method != "__call__" or options:
            details = f" with {', '.join(options)}" if options else ""
            refuse(f"np.{ufunc.__name__}{'' if method == '__call__' else '.' + method}{details}")
        if out is not None and not isinstance(out, Traced):
            refuse("writing to an array that NumPy made", _NEW_ARRAY)
        wanted = None if out is None else out.dtype
        *kinds, kind = ufunc.resolve_dtypes((*map(kind_of, inputs), wanted))
        if len(set(kinds)) > 1:
            refuse(f"np.{ufunc.__name__} of {kinds[0]} and {kinds[1]}", "use astype()")
        operands: list[Any] = list(map(tensor_of, inputs, kinds))
        if ufunc is np.power:
            operands[1] = _exponent(inputs[1], operands[1], kinds[1])
        result = UFUNCS[ufunc](*operands).cast(kind)
        if out is None:
            return _laid_out_like(inputs, Traced(result))
        out._write(lambda tensor: tensor.assign(result))
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            refuse(f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1))
        return _laid_out_like([*args, *kwargs.values()], FUNCTIONS[function](*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if not self._is_kept:  # with no AttributeError, which hasattr() would take for an answer
            refuse(f"the attribute {name!r} of an array")
        kept = self._read()
        if not self._is_scalar:
            kept.flags.writeable = False
        return getattr(kept, name)

    @property
    def T(self) -> Traced:
        return self.transpose()

    def transpose(self, *axes: Any) -> Traced:
        if self._is_scalar and axes in ((), (None,), ((),)):
            return self
        is_reversed = not axes or axes[0] is None
        moved = self._tensor.permute(*([[*range(self.ndim)][::-1]] if is_reversed else axes))
        return self._view(moved, lambda array: array.transpose(*axes))

    def reshape(self, *shape: Any) -> Traced:
        shape = np.broadcast_to(False, self.shape).reshape(*shape).shape
        if self._is_scalar and not shape:
            return self
        tensor, is_known = self._tensor.reshape(shape), self._strides is not None
        strides = self._strides if is_known else row_major(self.shape, gap=1)
        strides = reshaped_strides(self.shape, strides or (), shape)
        if strides is not None:
            return self._sharing(tensor, strides if is_known else None, self._memory)
        if is_known and not self._memory.is_argument:
            return Traced(tensor.clone())._laid_out(row_major(shape))
        return self._perhaps_view(tensor, "reshape()")

    def flatten(self) -> Traced:
        return Traced(self._tensor.reshape(self.size).clone())

    def copy(self) -> Traced:
        return Traced(self._tensor.clone(), not self._is_scalar)._laid_out(row_major(self.shape))

    def astype(self, dtype: Any) -> Any:
        if not np.dtype(dtype).isnative:
            refuse("another byte order")
        tensor = self._tensor.cast(np.dtype(dtype)).clone()
        return _laid_out_like(self, Traced(tensor, not self._is_scalar))

    def __copy__(self, memo: Any = None) -> Any:
        return self.astype(self.dtype)

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.array(self)[() if self._is_scalar else ...].__reduce_ex__(2)

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Traced) and part.dtype == bool for part in parts):
            refuse("a shape that depends on values", "use np.where() in place of a mask")
        index = _index(parts)
        found = self._tensor[index]
        if not found.ndim and not any(part is ... for part in parts):
            return Traced(found.clone())
        if not all(map(_is_basic, parts)):
            is_first = all(map(_is_basic, parts[1:]))  # or else NumPy moves axes
            copy = Traced(found.clone(), as_array=True)
            return _laid_out_like([self, *parts], copy) if is_first else copy._laid_out(None)
        if not any(isinstance(part, Traced) for part in parts):
            return self._view(found, lambda array: array[key])
        found = found.clone()
        alike = tuple(0 if isinstance(part, Traced) else part for part in parts)
        view = self._view(found, lambda array: array[alike])
        return view._laid_out(view._strides, self._memory.part(self._tensor, index, found))

    def __setitem__(self, key: Any, value: Any) -> None:
        index = _index(key if isinstance(key, tuple) else (key,))
        self._write(lambda tensor: tensor.__setitem__(index, tensor_of(value, self.dtype)))

    def __pow__(self, other: Any) -> Any:
        is_square = type(other) is int and other == 2 and not self._is_scalar
        return np.square(self) if is_square else np.power(self, other)  # they differ for bools

    def __mul__(self, other: Any) -> Any:
        if self._is_scalar and isinstance(other, list | tuple):
            refuse("repeating a sequence by a number that it computes", "use np.array()")
        return np.multiply(self, other)

    __rmul__ = __mul__

    def _number(self) -> Any:
        if not self._is_kept:
            refuse("making a Python number of an array", "use NumPy's functions, and not math's")
        return self._read()

    def __bool__(self) -> bool:
        if not self._is_kept:
            refuse("a branch that depends on values", "use np.where()")
        return bool(self._read())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray[Any, Any]:
        if not self._is_kept:
            refuse("reading values while the function runs", _NEW_ARRAY)
        return np.asarray(self._read(), dtype)

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __repr__(self) -> str:
        return repr(self._read())

    def __str__(self) -> str:
        return str(self._read())

    def __format__(self, spec: str) -> str:
        return format(self._read(), spec)


class _Array(Traced):
    """Whatever is no scalar. Code that takes either often asks for these two methods."""

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))


def _is_basic(part: Any) -> bool:
    """Whether it is part of an index that gives a view. NumPy's scalars are, but not 0-d arrays."""
    if isinstance(part, bool | np.bool_ | np.ndarray):
        return False
    return part is None or part is ... or isinstance(part, slice) or hasattr(part, "__index__")


def _index(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part._tensor if isinstance(part, Traced) else part for part in parts)


for _op in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():
    setattr(Traced, f"__i{_op}__", _in_place(f"__i{_op}__"))
