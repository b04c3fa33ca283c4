"""NumPy's ufuncs, on tensors that already have the dtypes of the loop that NumPy would choose."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from uopc.dtype import dtypes
from uopc.tensor import Tensor


def _logical(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: op(a.cast(dtypes.bool), b.cast(dtypes.bool))


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    if not isinstance(exponent, Tensor):
        return base.sqrt() if exponent == 0.5 else base.pow(exponent)
    if not exponent.is_floating_point() and not dtypes.is_unsigned(exponent.dtype):
        message = "Integers to negative integer powers are not allowed, and there is a power of {}"
        exponent = exponent._checked(exponent._offender(exponent < 0), ValueError, message)
    return base.pow(exponent)


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return x.isnan().where(math.nan, (x == 0).where(at_zero, (x > 0).cast(x.dtype)))


def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    a, b = a._widened(), b._widened()
    high, low = (a < b).where(b, a), (a < b).where(a, b)
    gap = ((a == b) & a.isinf()).where(0, low - high)
    return high + gap.exp2().log1p() * math.log2(math.e)


# What these give for an integer 0 depends on the processor.
ONLY_FOR_FLOATS = (np.reciprocal,)

_ALIKE = (
    "add abs acos acosh asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil "
    "copysign cos cosh exp exp2 floor fmod isfinite isinf isnan log log10 log2 logaddexp "
    "logical_not maximum minimum mod sin sinh sqrt square tan tanh trunc"
)

UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(Tensor, name) for name in _ALIKE.split()},
    np.power: power,
    np.float_power: Tensor.pow,
    np.reciprocal: Tensor.reciprocal,
    np.cbrt: Tensor.cbrt,
    np.signbit: Tensor._sign_bit,
    np.heaviside: _heaviside,
    np.logaddexp2: _logaddexp2,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.negative: operator.neg,
    **dict.fromkeys((np.positive, np.conjugate), lambda x: x),
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.logical_and: _logical(operator.and_),
    np.logical_or: _logical(operator.or_),
    np.logical_xor: _logical(operator.xor),
    np.fabs: Tensor.abs,
    np.sign: lambda x: x.isnan().where(x, x.sign()),
    np.rint: Tensor.round,
    np.fmax: lambda a, b: (b.isnan() | (a > b)).where(a, b),
    np.fmin: lambda a, b: (b.isnan() | (a < b)).where(a, b),
    np.log1p: lambda x: x._widened().log1p(),
    np.expm1: lambda x: x._widened().expm1(),
    np.hypot: Tensor.hypot,
    np.arctan2: Tensor.atan2,
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x._widened() * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x._widened() * (180 / math.pi)),
}
