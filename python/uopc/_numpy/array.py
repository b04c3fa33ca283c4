"""What a jitted function gets in place of an ndarray."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from uopc._core import DeferredArray
from uopc._numpy.calls import called
from uopc._numpy.handing import by_numpy, deferred_in

# Methods that are the function of the same name.
_AS_FUNCTIONS = (
    "all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod "
    "repeat round searchsorted squeeze std sum swapaxes take trace var"
)
_PAST_LOANS = "__array_struct__", "__array_interface__"  # NumPy would prefer them to __array__()
_CONVERSIONS: dict[str, Any] = {f.__name__: f for f in (bool, int, float, complex, hash)}
_CONVERSIONS |= {"index": operator.index, "repr": repr, "str": str, "format": format}
_CONVERSIONS |= {"contains": operator.contains, "divmod": divmod, "round": round}


class Array(DeferredArray):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What isinstance() tries after the true type."""
        return np.ndarray

    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if len(types) > 1 and any(kind not in (Array, Scalar, np.ndarray) for kind in types):
            return by_numpy(self._deferral, function, args, kwargs, "it has a subclass of ndarray")
        is_first = bool(args) and args[0] is self
        if not (is_first or deferred_in((args, kwargs))):  # it is in another kind of sequence
            args = [[*x] if hasattr(x, "__getitem__") and _holds(x, self) else x for x in args]
        return called(self._deferral, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        call = self._deferral
        return np.array(
            self._array if copy and not call.tape else call.lend(self), dtype, copy=copy
        )

    def __getattr__(self, name: str) -> Any:
        if name in _PAST_LOANS or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if callable(member := getattr(np.ndarray, name)):
            return lambda *args, **kwargs: called(self._deferral, member, (self, *args), kwargs)
        return by_numpy(self._deferral, getattr, (self, name), {}, None, writes=False)

    def __setattr__(self, name: str, value: Any) -> None:
        by_numpy(self._deferral, setattr, (self, name, value), {})

    def __dir__(self) -> list[str]:
        return dir(np.ndarray)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.ndim else iter(self._array)

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __rdivmod__(self, other: Any) -> Any:
        return by_numpy(self._deferral, divmod, (other, self), {}, writes=False)

    def __copy__(self, memo: Any = None) -> Any:
        return np.copy(self)

    __deepcopy__ = __copy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        if tape := self._deferral.tape:
            tape.refuse_if_active(self._array, "pickling")
        return copy.copy(self._array).__reduce_ex__(2)


class Scalar(Array):
    """Stands for one of NumPy's scalars while a tape records, and holds an array with no axes."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind: type = self.dtype.type
        return kind


def _holds(sequence: Any, array: Array) -> bool:
    is_plain = isinstance(sequence, np.ndarray | str | dict)
    return not is_plain and any(item is array for item in sequence)


def _as_view(method: Any) -> Callable[..., Any]:
    return lambda self, *a, **k: by_numpy(self._deferral, method, (self, *a), k, None, False)


def _as_method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: called(self._deferral, function, (self, *args), kwargs)


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(self: Array, *args: Any) -> Any:
        given = self._array[()] if type(self) is Scalar else self
        if type(self) is Scalar and function in (float, complex):
            self._deferral.tape and self._deferral.tape.refuse_if_active(self._array, "float()")
        return by_numpy(self._deferral, function, (given, *args), {}, None, writes=False)

    return convert


for _name in _AS_FUNCTIONS.split():
    setattr(Array, _name, _as_method(getattr(np, _name)))
for _name in "astype", "copy", "reshape", "ravel":  # __getattr__() is slower
    setattr(Array, _name, _as_method(getattr(np.ndarray, _name)))
for _name in "transpose", "view":
    setattr(Array, _name, _as_view(getattr(np.ndarray, _name)))
for _name, _function in _CONVERSIONS.items():
    setattr(Array, f"__{_name}__", _conversion(_function))
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    setattr(Scalar, f"__i{_name}__", lambda self, other: NotImplemented)
