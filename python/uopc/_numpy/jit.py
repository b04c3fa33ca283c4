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


def _argument(array: Any) -> Tensor:
    return Tensor._over_array(plain(array), Device.DEFAULT, False)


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
        nested: list[Traced] = []

        def convert(value: Any) -> Any:
            return nested.append(value) if isinstance(value, Traced) else _argument(value)

        inputs = _mapped(convert, (Traced, *_ARRAYS), (args, kwargs))
        if nested:  # another jitted function is calling, and this one is fused into it
            return self._function(*args, **kwargs)
        # The tensors are gone after this line, so that the arrays may be all that has their memory.
        arrays = _mapped(lambda tensor: tensor._as_array(True), Tensor, self._replay(*inputs))
        taken: set[int] = set()

        def own(array: Any) -> Any:
            is_free = array.flags.forc and id(array.base) not in taken
            taken.add(id(array.base))
            if not array.ndim:
                return array[()]
            return array if is_free and getattr(array.base, "_is_private", False) else array.copy()

        result: _Result = _mapped(own, np.ndarray, arrays)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_jit(self, self._function)
