"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc import Tensor, dtypes
from uopc.dtype import DType
from uopc.onnx._table import Check, one_of, op
from uopc.onnx._values import as_tensor, dtype_of, number_in

_LARGEST = {
    dtypes.fp8e4m3: 448.0,
    dtypes.fp8e5m2: 57344.0,
    dtypes.float16: 65504.0,
    dtypes.bfloat16: float.fromhex("0x1.fep127"),
    dtypes.float32: float.fromhex("0x1.fffffep127"),
    dtypes.float64: float.fromhex("0x1.fffffffffffffp1023"),
}


def unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    op(name)(lambda x: function(x))


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    op(name)(lambda a, b: function(a, b))


def _variadic(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    op(name)(lambda *inputs: functools.reduce(function, inputs))


for _name in (
    *("Abs", "Neg", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Floor", "Ceil", "Round"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"),
    *("Asinh", "Acosh", "Atanh", "IsNaN"),
):
    unary(_name, getattr(Tensor, _name.lower()))
unary("Erf", lambda x: x.erf() if dtypes.is_float(x.dtype) else x.erf().cast(x.dtype))
unary("Sign", lambda x: x.isnan().where(x, x.sign()))
unary("Not", Tensor.logical_not)
unary("BitwiseNot", Tensor.bitwise_not)

_binary("Add", operator.add)
_binary("Sub", operator.sub)
_binary("Mul", operator.mul)
_binary("Div", lambda a, b: a / b if dtypes.is_float(a.dtype) else a.idiv(b))
_binary("Equal", Tensor.eq)
_binary("Less", operator.lt)
_binary("LessOrEqual", operator.le)
_binary("Greater", operator.gt)
_binary("GreaterOrEqual", operator.ge)
for _name, _function in ("And", operator.and_), ("Or", operator.or_), ("Xor", operator.xor):
    _binary(_name, _function)
    _binary(f"Bitwise{_name}", _function)

_variadic("Sum", operator.add)
_variadic("Max", Tensor.maximum)
_variadic("Min", Tensor.minimum)


@op("Mean")
def mean(*inputs: Tensor) -> Tensor:
    total = functools.reduce(operator.add, (x._widened() for x in inputs))
    return inputs[0]._narrowed(total / len(inputs))


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a.mod(b)


@op("Pow")
def power(x: Tensor, y: Any) -> Tensor:
    if dtypes.is_float(x.dtype):
        if (number := number_in(y)) is not None and y.ndim <= x.ndim:
            return x.pow(float(number))  # small whole powers are products
        return x._narrowed(x._widened().pow(as_tensor(y, x.device)))
    y = as_tensor(y, x.device)
    wide = dtypes.float64 if dtypes.is_float(y.dtype) else dtypes.int64
    return x.cast(wide).pow(y.cast(wide)).cast(x.dtype)


@op("BitShift", check=one_of(direction=("LEFT", "RIGHT")))
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return x.isinf(bool(detect_positive), bool(detect_negative))


@op("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@op("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    def bound(given: Any, sign: int) -> Any:
        if given is None:  # an open end still limits infinities
            return sign * _LARGEST[x.dtype] if x.dtype in _LARGEST else None
        if not isinstance(given, np.ndarray | Tensor):
            return given
        number = number_in(given)
        return as_tensor(given, x.device).reshape(()) if number is None else number

    low, high = bound(min, -1), bound(max, 1)
    return x if low is None and high is None else x.clip(low, high)


def has_dtype(name: str) -> Check:
    """A check of the attribute that gives an element type."""

    def check(attributes: dict[str, Any]) -> str | None:
        try:
            if name in attributes:
                dtype_of(attributes[name])
        except TypeError as error:
            return str(error)
        return None

    return check


def _converted(x: Tensor, dtype: DType, saturate: int) -> Tensor:
    if x.dtype is dtype:
        return x
    if saturate and dtype in dtypes.fp8s:
        x = x._widened().clip(-_LARGEST[dtype], _LARGEST[dtype])
    return x.cast(dtype)


# round_mode is only for float8e8m0, which no Tensor has.
@op("Cast", check=has_dtype("to"))
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, dtype_of(to), saturate)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, like.dtype, saturate)


@op("BitCast", check=has_dtype("to"))
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if (dtype := dtype_of(to)).itemsize != x.dtype.itemsize:
        raise TypeError(f"{x.dtype} and {dtype} differ in width")
    return x.bitcast(dtype)
