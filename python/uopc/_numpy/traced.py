"""What a jitted function gets in place of an array: a tensor that follows NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from uopc._numpy.ufuncs import UFUNCS
from uopc.dtype import dtypes
from uopc.tensor import Tensor, _to_np_dtype

# Filled in by functions.py.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

_METHODS = frozenset(
    "all any argmax argmin clip copy cumprod cumsum dot max mean min prod ravel round squeeze std "
    "sum swapaxes var".split()
)
_NEW_ARRAY = "make new arrays with np.zeros_like(x, shape=...) or x.copy()"


def refuse(what: str, advice: str = "") -> NoReturn:
    raise TypeError(f"uopc.jit does not support {what}" + (f": {advice}" if advice else ""))


def plain(value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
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


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    def update(self: Traced, other: Any) -> Any:
        # With no axes it stands for one of NumPy's scalars, which never change.
        return getattr(NDArrayOperatorsMixin, name)(self, other) if self.ndim else NotImplemented

    return update


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tensor: Tensor, is_argument: bool = False):
        if tensor.dtype is dtypes.bfloat16:
            refuse("bfloat16", "use Tensors and TinyJit")
        self._tensor, self._is_argument = tensor, is_argument
        self.dtype: np.dtype[Any] = np.dtype(_to_np_dtype(tensor.dtype))
        self.shape, self.ndim, self.size = tensor.shape, tensor.ndim, math.prod(tensor.shape)

    def _view(self, tensor: Tensor) -> Traced:
        return Traced(tensor, self._is_argument) if tensor.ndim else Traced(tensor.clone())

    def _writable(self) -> Tensor:
        if self._is_argument:
            refuse("changing an argument", "change a copy(), and return that")
        return self._tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Traced:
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
        if ufunc is np.power and type(inputs[1]) in (int, float):
            operands[1] = inputs[1]  # a small power is a few multiplications
        result = UFUNCS[ufunc](*operands).cast(kind)
        if out is None:
            return Traced(result)
        out._writable().assign(result)
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            refuse(f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1))
        return FUNCTIONS[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS:
            raise AttributeError(f"uopc.jit does not support the attribute {name!r} of an array")
        return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)

    @property
    def T(self) -> Traced:
        return self.transpose()

    def transpose(self, *axes: Any) -> Traced:
        is_reversed = not axes or axes[0] is None
        return self._view(
            self._tensor.permute(*([[*range(self.ndim)][::-1]] if is_reversed else axes))
        )

    def reshape(self, *shape: Any) -> Traced:
        return self._view(self._tensor.reshape(*shape))

    def flatten(self) -> Traced:
        return Traced(self._tensor.reshape(self.size).clone())

    def astype(self, dtype: Any) -> Traced:
        return Traced(self._tensor.cast(np.dtype(dtype)).clone())

    def __getitem__(self, key: Any) -> Traced:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Traced) and part.dtype == bool for part in parts):
            refuse("a shape that depends on values", "use np.where() in place of a mask")
        found = self._tensor[_index(parts)]
        is_copy = any(isinstance(part, Traced | np.ndarray | list) for part in parts)
        return Traced(found) if is_copy else self._view(found)

    def __setitem__(self, key: Any, value: Any) -> None:
        index = _index(key if isinstance(key, tuple) else (key,))
        self._writable()[index] = tensor_of(value, self.dtype)

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        refuse("a branch that depends on values", "use np.where()")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        refuse("reading values while the function runs", _NEW_ARRAY)

    def __float__(self) -> NoReturn:
        refuse("making a Python number of an array", "use NumPy's functions, and not math's")

    __int__ = __index__ = __float__

    def __repr__(self) -> str:
        return f"<traced array {self.shape} {self.dtype}>"


def _index(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part._tensor if isinstance(part, Traced) else part for part in parts)


for _op in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    setattr(Traced, f"__i{_op}__", _in_place(f"__i{_op}__"))
