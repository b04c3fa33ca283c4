"""Arithmetic, comparisons and choices on each element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from uopc import Tensor
from uopc._tensor.base import FLOATS
from uopc._torch._ops.common import working_type
from uopc._torch._ops.operands import converted, factor, held, operand, promoted
from uopc._torch._table import Like, op
from uopc.dtype import dtypes

_Function = Callable[..., Tensor]


def of_operands(function: _Function) -> _Function:
    """The op that calls `function` on all its arguments, in the type that is computed in."""
    return lambda like, *given: function(*[operand(like, x) for x in given])


def _comparison(compare: _Function) -> _Function:
    def compared(like: Like, x: Tensor, y: Any) -> Tensor:
        common = Like((), promoted(x, y), like.device)
        return compare(held(common, x), held(common, y))

    return compared


def _logical(function: _Function) -> _Function:
    return lambda like, *given: function(*[x._cast(dtypes.bool) for x in given])


def _test(function: _Function) -> _Function:
    return lambda like, x: function(x)


for _name in (
    "neg abs sign floor ceil round trunc sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid minimum maximum "
    "logaddexp atan2 hypot bitwise_not"
).split():
    op(_name)(of_operands(getattr(Tensor, _name)))

_OF_TWO: dict[str, _Function] = {
    "sgn": Tensor.sign,
    "copysign.Tensor copysign.Scalar": Tensor.copysign,
    "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": operator.and_,
    "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": operator.or_,
    "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": operator.xor,
    "__lshift__.Tensor __lshift__.Scalar": operator.lshift,
    "__rshift__.Tensor __rshift__.Scalar": operator.rshift,
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": operator.lshift,
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": operator.rshift,
    "prims.fma": Tensor._multiply_add,
    "fmax": lambda x, y: (y.isnan() | (x > y)).where(x, y),
    "fmin": lambda x, y: (y.isnan() | (x < y)).where(x, y),
    "pow.Tensor_Tensor pow.Scalar": Tensor.pow,
}
for _names, _function in _OF_TWO.items():
    op(_names)(of_operands(_function))

for _name in "eq ne lt le gt ge".split():
    op(f"{_name}.Tensor {_name}.Scalar")(_comparison(getattr(operator, _name)))

for _name in "and", "or", "xor":
    op(f"logical_{_name}")(_logical(getattr(Tensor, f"bitwise_{_name}")))

for _name in "isnan", "isinf", "logical_not":
    op(_name)(_test(getattr(Tensor, _name)))


op("signbit")(_test(Tensor._sign_bit))


def _scaled(like: Like, x: Any, alpha: Any) -> Tensor:
    is_one = type(alpha) is int and alpha == 1
    return operand(like, x) if is_one else operand(like, x) * operand(like, alpha)


@op("add.Tensor add.Scalar")
def add(like: Like, x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return operand(like, x) + _scaled(like, y, alpha)


@op("sub.Tensor sub.Scalar")
def sub(like: Like, x: Any, y: Any, alpha: Any = 1) -> Tensor:
    if any(type(t) is bool or getattr(t, "dtype", None) is dtypes.bool for t in (x, y)):
        raise NotImplementedError("PyTorch does not subtract bools")
    return operand(like, x) - _scaled(like, y, alpha)


@op("rsub.Tensor rsub.Scalar")
def rsub(like: Like, x: Tensor, y: Any, alpha: Any) -> Tensor:
    return sub(like, y, x, alpha)


@op("mul.Tensor mul.Scalar")
def mul(like: Like, x: Any, y: Any) -> Tensor:
    return operand(like, x) * factor(like, y)


def _divisor(y: Tensor) -> Tensor:
    if y.dtype in FLOATS or 0 in y.shape:
        return y
    y = y._settled()
    lowest, greatest = y._known_range()
    if lowest > 0 or greatest < 0:
        return y
    return y._checked(y.eq(0).any()._cast(dtypes.int32), RuntimeError, "division by zero")


@op("div.Tensor div.Scalar true_divide.Tensor div.Tensor_mode div.Scalar_mode")
def div(like: Like, x: Any, y: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode and like.dtype not in FLOATS and type(y) is int and y > 0:
        return operand(like, x).div(y, rounding_mode=rounding_mode)
    is_narrow = working_type(like.dtype) is not like.dtype
    if rounding_mode and is_narrow and any(size != 1 for size in getattr(y, "shape", ())):
        raise NotImplementedError("PyTorch rounds to 16 bits on the way to a whole quotient")
    return operand(like, x).div(_divisor(factor(like, y)), rounding_mode=rounding_mode)


@op("floor_divide floor_divide.Scalar")
def floor_divide(like: Like, x: Any, y: Any) -> Tensor:
    return div(like, x, y, "floor")


@op("fmod.Tensor fmod.Scalar")
def fmod(like: Like, x: Any, y: Any) -> Tensor:
    return operand(like, x).fmod(_divisor(operand(like, y)))


@op("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def remainder(like: Like, x: Any, y: Any) -> Tensor:
    """Unlike `%`, it leaves a zero the sign of the dividend."""
    divisor = _divisor(operand(like, y))
    rest = operand(like, x).fmod(divisor)
    return (divisor < 0).where(rest > 0, rest < 0).where(rest + divisor, rest)


@op("pow.Tensor_Scalar")
def power(like: Like, x: Tensor, exponent: Any) -> Tensor:
    if like.dtype is dtypes.float16 and exponent in (0.5, -0.5):  # no root, which -inf lacks
        return operand(like, x).pow(operand(like, exponent))
    return operand(like, x).pow(exponent)


@op("round.decimals")
def rounded(like: Like, x: Tensor, decimals: int) -> Tensor:
    if like.dtype not in FLOATS:
        raise NotImplementedError("PyTorch rounds only floats to decimals")
    x, scale = operand(like, x), 10.0 ** abs(decimals)
    return (x / scale).round() * scale if decimals < 0 else (x * scale).round() / scale


@op("clamp clamp.Tensor clamp_min clamp_min.Tensor hardtanh")
def clamp(like: Like, x: Tensor, low: Any, high: Any = None) -> Tensor:
    x = held(like, x)
    for bound, is_past, nearer in (
        (low, operator.lt, Tensor.maximum),
        (high, operator.gt, Tensor.minimum),
    ):
        if type(bound) is float and math.isnan(bound):
            raise NotImplementedError("PyTorch's versions differ on a bound of NaN")
        if bound is not None:
            limit = held(like, bound)
            keeps_zeros_sign = like.dtype in FLOATS and type(bound) in (int, float) and not bound
            x = is_past(x, limit).where(limit, x) if keeps_zeros_sign else nearer(x, limit)
    return x


@op("clamp_max clamp_max.Tensor")
def clamp_max(like: Like, x: Tensor, high: Any) -> Tensor:
    return clamp(like, x, None, high)


@op("where.self")
def where(like: Like, condition: Tensor, x: Any, y: Any) -> Tensor:
    return condition.where(held(like, x), held(like, y))


@op("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(like: Like, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(like, mask, value, x)


@op("_to_copy prims.convert_element_type")
def to(like: Like, x: Tensor) -> Tensor:
    return converted(x, like.dtype)


@op("lerp.Scalar lerp.Tensor")
def lerp(like: Like, x: Tensor, end: Tensor, weight: Any) -> Tensor:
    weight = weight if type(weight) is float else factor(like, weight)
    return operand(like, x).lerp(operand(like, end), weight)


@op("addcmul")
def addcmul(like: Like, x: Tensor, first: Tensor, second: Tensor, value: Any) -> Tensor:
    return operand(like, x) + factor(like, value) * operand(like, first) * operand(like, second)


@op("addcdiv")
def addcdiv(like: Like, x: Tensor, first: Tensor, second: Tensor, value: Any) -> Tensor:
    if first.dtype not in FLOATS and second.dtype not in FLOATS:
        raise NotImplementedError("PyTorch refuses integers")
    return operand(like, x) + factor(like, value) * operand(like, first) / operand(like, second)
