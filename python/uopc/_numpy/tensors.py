"""NumPy's functions on Tensors: by the tables where they can be, and else by NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from uopc._numpy.functions import FUNCTIONS
from uopc._numpy.functions.common import dtype_of, tensor_of
from uopc._numpy.functions.views import _reshaped, view
from uopc._numpy.handing import StandIn, mapped
from uopc._numpy.operations import TYPE_CODES, Operation, for_ufunc, is_operand
from uopc._numpy.table import name_of
from uopc._numpy.tensor_views import viewed
from uopc._transforms import custom_gradient
from uopc.array_api._array import Array, array
from uopc.dtype import _ML_NAMES, dtypes
from uopc.helpers import NO_GRAD, Context
from uopc.tensor import Tensor, TensorError

_WRITING = np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal
_OF_OUTLINE: tuple[Any, ...] = np.size, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast
_OF_OUTLINE += np.empty_like, np.zeros_like, np.ones_like, np.full_like
_DECLINED = object()


def _tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(lambda x: found.append(x) if isinstance(x, Tensor) else None, value)
    return found


def _on_tensors(convert: Callable[[Tensor], Any], value: Any) -> Any:
    return mapped(lambda x: convert(x) if isinstance(x, Tensor) else x, value)


def _typed(x: Tensor) -> Tensor:
    """With a dtype that NumPy has."""
    return x.float() if x.dtype in _ML_NAMES else x


def _outline(x: Tensor) -> np.ndarray[Any, Any]:
    return np.broadcast_to(np.zeros((), dtype_of(_typed(x))), x.shape)


class _Spelled(StandIn, np.lib.mixins.NDArrayOperatorsMixin):
    """What a spelling gets for a Tensor, whose own operators and methods are unlike NumPy's."""

    _deferral = SimpleNamespace(tape=True)  # which asks for the spelling that has a gradient

    def __init__(self, tensor: Tensor):
        self.tensor, self.dtype = tensor, dtype_of(tensor)
        self.shape, self.ndim, self.size = tensor.shape, tensor.ndim, math.prod(tensor.shape)
        self.strides = [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _on_tensors(_Spelled, called(function, *_unwrapped((args, kwargs))))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _on_tensors(_Spelled, ufunc_called(ufunc, method, *_unwrapped((args, kwargs))))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self.tensor.__array__(dtype, copy)

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or not callable(getattr(np.ndarray, name)):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)

    def __getitem__(self, key: Any) -> _Spelled:
        return _Spelled(self.tensor[_unwrapped(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[_unwrapped(key)] = _unwrapped(value)

    def __len__(self) -> int:
        return len(self.tensor)

    def __bool__(self) -> bool:
        return bool(array(self.tensor))

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def astype(self, dtype: Any, copy: bool = True) -> _Spelled:
        return _Spelled(self.tensor.cast(np.dtype(dtype)))

    def reshape(self, *shape: Any) -> _Spelled:
        return _Spelled(self.tensor.reshape(*shape))

    T = property(np.transpose)
    _array = property(np.asarray)


def _unwrapped(value: Any) -> Any:
    return mapped(lambda x: x.tensor if type(x) is _Spelled else x, value)


def _by_ufunc(ufunc: np.ufunc, args: Any) -> Any:
    if any(isinstance(x, list | tuple) and _tensors_in(x) for x in args):
        return _DECLINED
    args = [np.asarray(x) if type(x) in (bool, list, tuple) else x for x in args]
    if not all(isinstance(x, Tensor | np.generic | int | float) or is_operand(x) for x in args):
        return _DECLINED
    kinds = [dtype_of(x) if isinstance(x, Tensor) else getattr(x, "dtype", type(x)) for x in args]
    operation = for_ufunc(ufunc, *kinds)
    if operation is None:
        return _DECLINED
    if not isinstance(operation, Operation):
        operation = operation(args[-1])
    return operation.compute(*map(tensor_of, args, operation.operand_types))


def _by_table(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = _on_tensors(_typed, (args, kwargs))
    entry = FUNCTIONS.get(function)
    if entry is None:
        is_plain = isinstance(function, np.ufunc) and not kwargs
        return _by_ufunc(function, args) if is_plain else _DECLINED
    if not all(x.numel() for x in _tensors_in((args, kwargs))):
        return _DECLINED  # no entry expects an empty array
    if entry.is_spelling:
        args, kwargs = _on_tensors(_Spelled, (args, kwargs))
        return _unwrapped(entry.function(*args, **kwargs))
    strangers: list[Any] = []

    def operand(x: Any) -> Any:
        if hasattr(x, "__array_function__") and not isinstance(x, Tensor):
            strangers.append(type(x) is not np.ndarray or not x.size)
        return tensor_of(x) if is_operand(x) else x

    if entry.prepare:
        args, kwargs = _on_tensors(_Spelled, (args, kwargs))
        args, kwargs = _unwrapped(entry.prepare(*args, **kwargs)), {}
    args, kwargs = mapped(operand, (args, kwargs))
    return _DECLINED if any(strangers) else entry.function(*args, **kwargs)._alias()


def _refusal(function: Any) -> str:
    return f"{name_of(function)} is run by NumPy here, and has no gradient: detach() its arguments"


def _taken(function: Any, value: Any, sources: list[Tensor]) -> Any:
    """A result of NumPy's as a Tensor, which refuses to give a gradient for the sources."""
    is_array = type(value) is np.ndarray or isinstance(value, np.generic)
    if not (is_array and value.dtype.char in TYPE_CODES):
        is_inexact = isinstance(value, float | complex) or hasattr(value, "__array_ufunc__")
        if is_inexact and any(x.requires_grad for x in sources):
            raise TensorError(_refusal(function))
        return value

    def refuse(gradient: Tensor) -> list[Tensor]:
        count = gradient.ne(0).any().cast(dtypes.int32)
        zero = count._checked(count, TensorError, _refusal(function))
        return [zero.cast(x.dtype).to(x.device).expand(x.shape) for x in sources]

    result = Array(np.asarray(value))
    if sources and result.is_floating_point() and result.numel():
        return array(custom_gradient(lambda *_: (result, refuse))(*sources))
    return result


def _by_numpy(function: Any, args: Any, kwargs: Any) -> Any:
    """What it writes to, it gets a copy of, which is then assigned. All else is read-only."""
    targets = _tensors_in(kwargs.get("out"))
    if function in _WRITING or function is np.ufunc.at:
        targets += _tensors_in(args[function is np.ufunc.at :][:1])
    given = [] if NO_GRAD else _tensors_in((args, kwargs))
    sources = [x for x in given if x.is_floating_point() and x.requires_grad is not False]
    is_written_outside = any(isinstance(x, np.ndarray) for x in _outs(kwargs)) or (
        not targets and (function in _WRITING or function is np.ufunc.at)
    )
    if is_written_outside and any(x.requires_grad for x in sources):
        raise TensorError(_refusal(function))
    copies = {id(x): x.numpy() for x in targets}
    args, kwargs = _on_tensors(
        lambda x: copies[id(x)] if id(x) in copies else np.asarray(_typed(x)), (args, kwargs)
    )
    result = function(*args, **kwargs)
    for x, value in [(x, _taken(function, copies[id(x)], sources)) for x in targets]:
        x.assign(value)
    kept = {id(x): x for x in _outs(kwargs)} | {id(copies[id(x)]): x for x in targets}
    return mapped(lambda x: kept[id(x)] if id(x) in kept else _taken(function, x, sources), result)


def _outs(kwargs: Any) -> tuple[Any, ...]:
    out = kwargs.get("out")
    return out if type(out) is tuple else (out,)


def _is_view(function: Any) -> bool:
    spelling = getattr(FUNCTIONS[function].function, "func", None) if function in FUNCTIONS else 0
    return spelling in (view, _reshaped)


def _lazily(function: Any, args: Any, kwargs: Any) -> Any:
    if _is_view(function) or (function is np.diag and np.ndim(args[0] if args else 0) != 1):
        found = viewed(function, args, kwargs)
        return _DECLINED if found is None else found
    try:
        return _by_table(function, args, kwargs)
    except Exception:  # NumPy gives the result, or its own error
        return _DECLINED


def called(function: Any, args: Any, kwargs: Any) -> Any:
    tensors = _tensors_in((args, kwargs))
    if not tensors:  # a Tensor is `like`, or is in another kind of sequence
        result = getattr(function, "_implementation", function)(*args, **kwargs)
        return mapped(lambda x: _taken(function, x, []), result)
    if function is np.shape or function is np.ndim:
        return getattr(tensors[0], function.__name__)
    with Context(DEV=tensors[0].device):
        if function in _OF_OUTLINE:
            count = len(args) if function is np.result_type else 1
            return _by_numpy(
                function, (*_on_tensors(_outline, args[:count]), *args[count:]), kwargs
            )
        out, *others = _outs(kwargs)
        if others or not (out is None or isinstance(out, Tensor)):
            return _by_numpy(function, args, kwargs)
        result = _lazily(function, args, {name: x for name, x in kwargs.items() if name != "out"})
        if out is None:
            if result is not _DECLINED:
                return mapped(_as_result, result)
        elif isinstance(result, Tensor) and (result.shape, result.dtype) == (out.shape, out.dtype):
            return out.assign(result)
        return _by_numpy(function, args, kwargs)


def _as_result(value: Any) -> Any:
    return array(value) if isinstance(value, Tensor) or type(value) is np.ndarray else value


def ufunc_called(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> Any:
    if method == "__call__":
        return called(ufunc, args, kwargs)
    return called(getattr(np.ufunc, method), (ufunc, *args), kwargs)
