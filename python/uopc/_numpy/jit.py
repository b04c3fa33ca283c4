"""The decorator."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

import uopc._numpy.functions  # noqa: F401
from uopc._numpy.traced import Traced, plain
from uopc._pickle import reduce_jit
from uopc.device import Device
from uopc.engine.jit import TinyJit
from uopc.tensor import Tensor

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_ARRAYS = np.ndarray, np.generic


def _mapped(convert: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """With each instance of `kind` converted, inside tuples, lists and dicts too."""
    if isinstance(value, kind):
        return convert(value)
    if type(value) is dict:
        return {key: _mapped(convert, kind, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([_mapped(convert, kind, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_mapped(convert, kind, item) for item in value)
    return value


class _Nested(Exception):
    """Another jitted function is calling, and this one is to be fused into it."""


def _input(array: Any) -> Tensor:
    if isinstance(array, Traced):
        raise _Nested
    return Tensor._over_array(plain(array), Device.DEFAULT, False)


def _exported(tensor: Tensor) -> Any:
    return tensor._as_array(True)


def _own(taken: set[int], array: Any) -> Any:
    """The array, or a copy if an argument, a recording or an earlier result shares its memory."""
    if not array.ndim:
        return array[()]
    is_free = getattr(array.base, "_is_private", False) and id(array.base) not in taken
    taken.add(id(array.base))
    return array if is_free and array.flags.forc else array.copy()


_inputs = functools.partial(_mapped, _input, (Traced, *_ARRAYS))


def _on_tensors(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    def result(value: Any) -> Tensor:
        return value._tensor if isinstance(value, Traced) else Tensor(plain(value))

    args, kwargs = _mapped(lambda tensor: Traced(tensor, is_argument=True), Tensor, (args, kwargs))
    return _mapped(result, (Traced, *_ARRAYS), function(*args, **kwargs))


class jit(Generic[_Arguments, _Result]):
    """Runs a function of NumPy arrays as fused kernels, with NumPy's dtypes and broadcasting.

    The function is recorded for each set of shapes, dtypes and other arguments, as by TinyJit, and
    so is any global that it reads. What cannot be recorded raises TypeError.
    """

    def __init__(self, function: Callable[_Arguments, _Result]):
        if not callable(function):
            raise TypeError(f"expected a function, got {type(function).__name__}")
        self._function = function
        self._replay = TinyJit(functools.partial(_on_tensors, function))
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        device = Device.DEFAULT
        try:
            inputs = [
                Tensor._over_array(arg, device, False) if type(arg) is np.ndarray else _inputs(arg)
                for arg in args
            ]
            keywords = _inputs(kwargs) if kwargs else kwargs
        except _Nested:
            pass
        else:
            # The tensors go before _own() runs, so that an array may be all that has its memory.
            arrays = _mapped(_exported, Tensor, self._replay(inputs, keywords))
            result: _Result = _mapped(functools.partial(_own, set()), np.ndarray, arrays)
            return result
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_jit(self, self._function)
