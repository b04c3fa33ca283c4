"""Functions of each element. One operand of two may be a Python number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._numpy.ufuncs import UFUNCS
from uopc._tensor.base import UNSIGNED
from uopc.array_api._array import Array, array, floating, is_number, promoted
from uopc.tensor import Tensor

__all__ = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
    bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp
    expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal
    log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum
    multiply negative nextafter not_equal positive pow real reciprocal remainder round sign signbit
    sin sinh sqrt square subtract tan tanh trunc
""".split()


def _unary(
    function: Callable[[Array], Any], convert: Callable[[Any], Array] = array
) -> Callable[[Tensor], Array]:
    return lambda x, /: function(convert(x))


def _binary(
    function: Callable[[Array, Array], Any], convert: Callable[[Any], Array] = array
) -> Callable[[Any, Any], Array]:
    return lambda x1, x2, /: function(*map(convert, promoted(x1, x2)))


def _operator(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Array]:
    """A number stays one, so that a small power is a few products and any integer compares."""
    return lambda x1, x2, /: function(x1, array(x2)) if is_number(x1) else function(array(x1), x2)


def _next_after(x: Array, target: Array) -> Array:
    bits = x.detach().bitcast(UNSIGNED[x.dtype.itemsize])
    stepped = ((x < target) == (x > 0)).where(bits + 1, bits - 1).bitcast(x.dtype)
    smallest = bits.const_like(1).bitcast(x.dtype).copysign(target.detach())
    moved = x.eq(target).where(target, x.eq(0).where(smallest, stepped))
    return (x.isnan() | target.isnan()).where(x + target, moved)


def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Array:
    x = array(x)
    return x._alias() if min is None and max is None else x.clip(min, max).cast(x.dtype)


abs = _unary(Tensor.abs)
bitwise_invert = _unary(operator.invert)
ceil = _unary(Tensor.ceil)
conj = _unary(operator.pos)
floor = _unary(Tensor.floor)
imag = _unary(Tensor.zeros_like)
isfinite = _unary(Tensor.isfinite)
isinf = _unary(Tensor.isinf)
isnan = _unary(Tensor.isnan)
logical_not = _unary(Tensor.logical_not)
negative = _unary(operator.neg)
positive = _unary(operator.pos)
real = _unary(operator.pos)
round = _unary(Tensor.round)
sign = _unary(UFUNCS[np.sign])
signbit = _unary(Tensor._sign_bit)
square = _unary(Tensor.square)
trunc = _unary(Tensor.trunc)

acos = _unary(Tensor.acos, floating)
acosh = _unary(Tensor.acosh, floating)
asin = _unary(Tensor.asin, floating)
asinh = _unary(Tensor.asinh, floating)
atan = _unary(Tensor.atan, floating)
atanh = _unary(Tensor.atanh, floating)
cos = _unary(Tensor.cos, floating)
cosh = _unary(Tensor.cosh, floating)
exp = _unary(Tensor.exp, floating)
expm1 = _unary(Tensor.expm1, floating)
log = _unary(Tensor.log, floating)
log1p = _unary(Tensor.log1p, floating)
log2 = _unary(Tensor.log2, floating)
log10 = _unary(Tensor.log10, floating)
reciprocal = _unary(Tensor.reciprocal, floating)
sin = _unary(Tensor.sin, floating)
sinh = _unary(Tensor.sinh, floating)
sqrt = _unary(Tensor.sqrt, floating)
tan = _unary(Tensor.tan, floating)
tanh = _unary(Tensor.tanh, floating)

add = _operator(operator.add)
bitwise_and = _operator(operator.and_)
bitwise_left_shift = _operator(operator.lshift)
bitwise_or = _operator(operator.or_)
bitwise_right_shift = _operator(operator.rshift)
bitwise_xor = _operator(operator.xor)
divide = _operator(operator.truediv)
equal = _operator(operator.eq)
floor_divide = _operator(operator.floordiv)
greater = _operator(operator.gt)
greater_equal = _operator(operator.ge)
less = _operator(operator.lt)
less_equal = _operator(operator.le)
multiply = _operator(operator.mul)
not_equal = _operator(operator.ne)
pow = _operator(operator.pow)
remainder = _operator(operator.mod)
subtract = _operator(operator.sub)

atan2 = _binary(Tensor.atan2, floating)
copysign = _binary(Tensor.copysign, floating)
hypot = _binary(Tensor.hypot, floating)
logaddexp = _binary(Tensor.logaddexp, floating)
logical_and = _binary(UFUNCS[np.logical_and])
logical_or = _binary(UFUNCS[np.logical_or])
logical_xor = _binary(UFUNCS[np.logical_xor])
maximum = _binary(Tensor.maximum)
minimum = _binary(Tensor.minimum)
nextafter = _binary(_next_after, floating)
