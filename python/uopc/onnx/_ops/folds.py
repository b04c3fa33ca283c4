"""Shape arithmetic: ops on Knowns, in NumPy.

A fold gives exactly what its op would, or declines. It also declines bad input, so that the op
says what is wrong.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc import UOp
from uopc._core import in_standard_float_mode
from uopc._tensor.base import least, most
from uopc.onnx._ops import shapes
from uopc.onnx._table import FOLDS
from uopc.onnx._values import Known, dtype_of, is_small, sizes
from uopc.ops import smax, smin

_EXPRESSIBLE = range(-(2**31), 2**31)
_INT64 = range(-(2**63), 2**63)


def _known(result: Any) -> Known:
    if isinstance(result, np.ndarray | np.generic) and result.dtype != object:
        array = np.asarray(result)
    else:  # NumPy gives a lone element of an array of objects as it is
        array = sizes(result)
    if not is_small(array.dtype, array.size):
        raise ValueError("it is too large")
    return array


def _fold(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function declines by raising."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def fold(*inputs: Any, **attributes: Any) -> Any:
            try:
                result = function(*inputs, **attributes)
                return tuple(map(_known, result)) if type(result) is tuple else _known(result)
            except (ValueError, TypeError, IndexError, ArithmeticError):
                return NotImplemented

        FOLDS[name] = fold
        return function

    return register


def _broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    """Declines before NumPy makes a large result of small inputs."""

    def checked(*inputs: Known) -> Any:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        if not is_small(inputs[-1].dtype, math.prod(shape)):
            raise ValueError("it is too large")
        return function(*inputs)

    return checked


def _view(name: str, function: Callable[..., Any]) -> None:
    """Of an op that calls only what arrays have too."""

    @_fold(name)
    def fold(data: Known, *inputs: Known | None, **attributes: Any) -> Any:
        lists = [None if x is None else [*map(int, x.flat)] for x in inputs]
        return function(data, *lists, **attributes)


_view("Reshape", shapes.reshape)
_view("Squeeze", shapes.squeeze)
_view("Unsqueeze", shapes.unsqueeze)
_view("Slice", shapes.slice_)
_view("Split", shapes.split)
_fold("Transpose")(lambda data, perm=None: data.transpose(perm))
_fold("Concat")(lambda *inputs, axis: np.concatenate(inputs, axis))
_fold("Where")(_broadcasting(np.where))


@_fold("Gather")
def _gather(data: Known, indices: Known, axis: int = 0) -> Any:
    return data.take(indices, shapes.axis_in(axis, data.ndim))


@_fold("Expand")
def _expand(data: Known, shape: Known) -> Known:
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, [*map(int, shape.flat)]))


@_fold("ConstantOfShape")
def _constant_of_shape(shape: Known, value: Known | None = None) -> Any:
    if value is None or value.dtype.kind != "i" or shape.size > 1:
        raise ValueError("it is no list of sizes, and is better as a constant of kernels")
    return np.broadcast_to(value.reshape(()), [*map(int, shape.flat)])


def _is_native(dtype: np.dtype[Any]) -> bool:
    return issubclass(dtype.type, np.bool_ | np.integer | np.floating)


def _exactly(function: Callable[..., Any], *inputs: Known) -> Any:
    """On numbers that NumPy and kernels round alike. Overflow and invalid operations raise."""
    if not _is_native(inputs[0].dtype) or len({x.dtype for x in inputs}) > 1:
        raise TypeError("they are not of one type of NumPy's")
    with np.errstate(all="raise"):
        return in_standard_float_mode(function, *inputs)


@_fold("Cast")
def _cast(data: Known, to: int, **_: Any) -> Any:
    if (wanted := dtype_of(to)).fmt is None:
        raise TypeError("NumPy has no such type")
    dtype = np.dtype(wanted.fmt)
    if dtype == data.dtype or (data.dtype == object and dtype == np.int64):
        return data
    result = _exactly(lambda x: x.astype(dtype), data)
    if data.dtype.kind == "f" and dtype.kind in "iu" and (result != np.trunc(data)).any():
        raise OverflowError("a kernel would saturate")
    return result


def _on_sizes(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if not isinstance(a, UOp) and not isinstance(b, UOp):
        result = function(a, b)
        if result not in _INT64:
            raise OverflowError("it would wrap")
        return result
    ends = [(least(x), most(x)) for x in (a, b)]
    corners = itertools.starmap(function, itertools.product(*ends))
    if not all(int(x) in _EXPRESSIBLE for x in (*ends[0], *ends[1], *corners)):
        raise OverflowError("an expression has only 32 bits")
    result = function(a, b)
    return result.ssimplify() if isinstance(result, UOp) else result


def _each(function: Callable[[Any, Any], Any], a: Known, b: Known) -> Known:
    if not all(x.dtype == object or x.dtype == np.int64 for x in (a, b)):
        raise TypeError("they are not sizes")
    pairs = np.broadcast(a.astype(object), b.astype(object))
    return np.array([_on_sizes(function, *pair) for pair in pairs], object).reshape(pairs.shape)


def _arithmetic(name: str, of_arrays: Callable[..., Any], of_sizes: Callable[..., Any]) -> None:
    def of_two(a: Known, b: Known) -> Any:
        if object in (a.dtype, b.dtype):
            return _known(_each(of_sizes, a, b))
        return np.asarray(_exactly(of_arrays, a, b))

    _fold(name)(_broadcasting(lambda *inputs: functools.reduce(of_two, inputs)))


def _of_naturals(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Where all ways to round a quotient agree."""

    def checked(a: Any, b: Any) -> Any:
        if least(a) < 0 or least(b) <= 0:
            raise ValueError("one may be negative")
        return function(a, b)

    return checked


def _quotient(a: Known, b: Known) -> Any:
    return a / b if a.dtype.kind == "f" else np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def _of_integers(function: Callable[..., Any]) -> Callable[..., Any]:
    """For those that may choose another sign of a float's zero than a kernel does."""

    def checked(a: Known, b: Known) -> Any:
        if a.dtype.kind == "f":
            raise TypeError("they are floats")
        return function(a, b)

    return checked


_arithmetic("Add", np.add, operator.add)
_arithmetic("Sub", np.subtract, operator.sub)
_arithmetic("Mul", np.multiply, operator.mul)
_arithmetic("Div", _quotient, _of_naturals(operator.floordiv))
_arithmetic("Max", _of_integers(np.maximum), smax)
_arithmetic("Min", _of_integers(np.minimum), smin)


@_fold("Mod")
def _mod(a: Known, b: Known, fmod: int = 0) -> Any:
    if object in (a.dtype, b.dtype):
        return _each(_of_naturals(operator.mod), a, b)
    return _exactly(_of_integers(np.fmod if fmod else np.mod), a, b)


@_fold("Neg")
def _neg(x: Known) -> Any:
    return _each(operator.sub, sizes(0), x) if x.dtype == object else _exactly(np.negative, x)


def _comparison(name: str, compare: Callable[[Any, Any], Any]) -> None:
    def decided(difference: Any) -> bool:
        low, high = least(difference), most(difference)
        (answer,) = {compare(x, 0) for x in (low, high, min(max(low, 0), high))}  # or it varies
        return bool(answer)

    @_fold(name)
    def fold(a: Known, b: Known) -> Any:
        if object not in (a.dtype, b.dtype):
            return _exactly(compare, a, b)
        differences = _each(operator.sub, a, b)
        return np.array([*map(decided, differences.flat)], bool).reshape(differences.shape)


_comparison("Equal", operator.eq)
_comparison("Less", operator.lt)
_comparison("LessOrEqual", operator.le)
_comparison("Greater", operator.gt)
_comparison("GreaterOrEqual", operator.ge)

for _name, _function in {
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sqrt": np.sqrt,
}.items():
    _fold(_name)(functools.partial(_exactly, _function))


@_fold("ReduceProd")
def _reduce_prod(
    data: Known, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    is_whole = not noop_with_empty_axes if axes is None else list(axes) in ([0], [-1])
    if data.ndim != 1 or not is_whole or not data.size:
        raise ValueError("it is no product of a shape")
    product = sizes(1)
    for i in range(len(data)):
        product = _each(operator.mul, product, data[i, ...])
    return product.reshape([1] * keepdims)
