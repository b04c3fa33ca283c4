"""NumPy's other functions, for traced arrays. An argument that is not here raises TypeError."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from uopc._numpy.memory import outline
from uopc._numpy.traced import FUNCTIONS, Traced, common_dtype, refuse, tensor_of
from uopc.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _serves(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def register(implementation: _Function) -> _Function:
        implementation.__qualname__ = f"uopc.jit's np.{functions[0].__name__}"
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _promoted(values: Sequence[Any]) -> list[Tensor]:
    values = list(values)
    dtype = common_dtype(*values)
    return [tensor_of(value, dtype) for value in values]


def _dtype_from(function: Any, a: Traced, **options: Any) -> Any:
    return function(np.ones(1, a.dtype), **options).dtype


def _total(name: str) -> None:
    @_serves(getattr(np, name))
    def total(a: Traced, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
        dtype = _dtype_from(getattr(np, name), a, dtype=dtype)
        return Traced(getattr(tensor_of(a, dtype), name)(axis, keepdims).cast(dtype))


def _search(name: str, *aliases: Callable[..., Any]) -> None:
    @_serves(getattr(np, name), *aliases)
    def search(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Traced:
        found = getattr(a._tensor, name)(axis, keepdims)
        return Traced(found.cast(_dtype_from(getattr(np, name), a)))


def _spread(name: str) -> None:
    @_serves(getattr(np, name))
    def spread(a: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Traced:
        x = tensor_of(a, _dtype_from(np.var, a))
        return Traced(getattr(x, name)(axis, keepdims, correction=ddof))


def _running(name: str) -> None:
    @_serves(getattr(np, name))
    def running(a: Traced, axis: int | None = None, dtype: Any = None) -> Traced:
        dtype = _dtype_from(getattr(np, name), a, dtype=dtype)
        x = tensor_of(a.flatten() if axis is None or not a.ndim else a, dtype)
        return Traced(getattr(x, name)(axis or 0).cast(dtype))


for _make, _names in (
    (_total, "sum prod mean"),
    (_search, "any all argmax argmin"),
    (_spread, "var std"),
    (_running, "cumsum cumprod"),
):
    for _name in _names.split():
        _make(_name)
_search("max", np.amax)
_search("min", np.amin)


@_serves(np.linalg.norm)
def _norm(x: Traced, *, axis: Any = None, keepdims: bool = False) -> Traced:
    values = tensor_of(x, _dtype_from(np.linalg.norm, x))
    return Traced(values.square().sum(axis, keepdims).sqrt())


@_serves(np.where)
def _where(condition: Any, x: Any, y: Any) -> Traced:
    return Traced(tensor_of(condition, bool).where(*_promoted((x, y))), as_array=True)


@_serves(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = a if isinstance(a, Traced) else Traced(tensor_of(a))
    for limit, ufunc in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        if type(limit) is int and a.dtype.kind in "iu":  # NumPy drops a bound that cannot bind
            ends = np.iinfo(a.dtype)
            is_idle = limit <= ends.min if ufunc is np.maximum else limit >= ends.max
            limit = None if is_idle else limit
        a = a if limit is None else ufunc(a, limit)
    return np.positive(a) if a.dtype != bool else a | a


@_serves(np.round, np.around)
def _round(a: Traced, decimals: int = 0) -> Any:
    if a.dtype.kind != "f":
        if decimals < 0 or a.dtype == bool:
            refuse("rounding integers")
        sample = np.ones(1, a.dtype)
        return a if np.round(sample) is sample else +a  # as the installed NumPy does
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


@_serves(np.dot)
def _dot(a: Any, b: Any) -> Any:
    a, b = Traced(tensor_of(a)), Traced(tensor_of(b))
    if b.ndim > 2 and a.ndim > 1:
        refuse("np.dot of stacks of matrices", "use @ or np.einsum()")
    return a @ b if a.ndim and b.ndim else a * b


@_serves(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return Traced(tensor_of(a).reshape(-1, 1)) * Traced(tensor_of(b).reshape(1, -1))


@_serves(np.einsum)
def _einsum(formula: str, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(formula, str):
        refuse("np.einsum with lists of axes", "give a formula")
    tensors = _promoted([Traced(tensor_of(operand)) for operand in operands])
    result = Tensor.einsum(formula, *tensors).cast(tensors[0].dtype)
    if len(operands) == 1 and result.ndim and _sums_nothing(formula, operands[0].ndim):
        return operands[0]._perhaps_view(result, "np.einsum()")  # type: ignore[no-any-return]
    return Traced(result.clone())._laid_out(None)


def _sums_nothing(formula: str, rank: int) -> bool:
    sample = np.zeros((1,) * rank)
    return bool(np.shares_memory(np.einsum(formula, sample), sample))


@_serves(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return Traced(Tensor.cat(*_promoted(arrays), dim=axis).clone())


@_serves(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    tensors = _promoted([Traced(tensor_of(array)) for array in arrays])
    return Traced(Tensor.stack(*tensors, dim=axis).clone())


@_serves(np.roll)
def _roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    return Traced(a._tensor.roll(shift, axis).clone(), as_array=True)


@_serves(np.sort)
def _sort(a: Traced, axis: int | None = -1) -> Traced:
    x = a.flatten() if axis is None else a
    axis = np.lib.array_utils.normalize_axis_index(axis or 0, x.ndim)
    return Traced(x._tensor.sort(axis)[0].clone())


@_serves(np.diff)
def _diff(a: Traced, n: int = 1, axis: int = -1) -> Any:
    if n < 0:
        raise ValueError(f"the order of a difference cannot be {n}")
    if not n:
        return a
    x = a.swapaxes(axis, 0)
    for _ in range(n):
        x = x[1:] != x[:-1] if a.dtype == bool else x[1:] - x[:-1]
    return x.swapaxes(axis, 0)


@_serves(np.copy)
def _copy(a: Traced) -> Traced:
    return Traced(a._tensor.clone(), as_array=True)


@_serves(np.full_like)
def _full_like(a: Traced, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    value = tensor_of(fill_value, a.dtype if dtype is None else dtype)
    shape = a.shape if shape is None else np.broadcast_shapes(shape)
    return Traced(value._fitted(shape).clone(), as_array=True)


@_serves(np.zeros_like, np.empty_like)
def _zeros_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(a, 0, dtype, shape=shape)


@_serves(np.ones_like)
def _ones_like(a: Traced, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(a, 1, dtype, shape=shape)


def _reshaping(function: Any) -> None:
    """For a function that keeps the elements in order, whose new shape NumPy can work out."""

    @_serves(function)
    def reshaped(a: Traced, *args: Any, **options: Any) -> Traced:
        if "order" in options or any(isinstance(arg, str) for arg in args):
            refuse(f"np.{function.__name__} with an order")
        return a.reshape(function(np.broadcast_to(False, a.shape), *args, **options).shape)


for _function in np.reshape, np.squeeze, np.expand_dims:
    _reshaping(_function)


@_serves(np.ravel)
def _ravel(a: Traced) -> Traced:
    """A view only of a contiguous array, though reshape() can give one of others."""
    if a._strides is None or a._memory.is_argument:
        return a._perhaps_view(a._tensor.reshape(a.size), "ravel()")
    return a.reshape(a.size) if outline(a.shape, a._strides).flags.c_contiguous else a.flatten()


@_serves(np.swapaxes)
def _swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    return a._view(a._tensor.transpose(axis1, axis2), lambda array: array.swapaxes(axis1, axis2))


@_serves(np.flip)
def _flip(m: Traced, axis: Any = None) -> Traced:
    axes = range(m.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@_serves(np.broadcast_to)
def _broadcast_to(array: Traced, shape: Any) -> Traced:
    shape = np.broadcast_shapes(shape)
    view = array._view(array._tensor.expand(shape), lambda a: np.broadcast_to(a, shape))
    view._is_read_only = True
    return view


_serves(np.transpose)(lambda a, axes=None: a.transpose(axes))
_serves(np.shape)(lambda a: a.shape)
_serves(np.ndim)(lambda a: a.ndim)
_serves(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])
