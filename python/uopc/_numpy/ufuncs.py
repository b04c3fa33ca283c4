"""NumPy's ufuncs, on tensors that already have the dtypes of the loop that NumPy would choose."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from uopc.dtype import dtypes
from uopc.tensor import Tensor


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """The smaller magnitude over the larger, where 0 / 0 is 0 and inf / inf is 1."""
    low, high = a.abs().minimum(b.abs()), a.abs().maximum(b.abs())
    return low.eq(high).where(high.ne(0), low / high)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    a, b = a._widened(), b._widened()
    length = a.abs().maximum(b.abs()) * (1 + _ratio(a, b).square()).sqrt()
    return (a.isinf() | b.isinf()).where(math.inf, length)


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    y, x = y._widened(), x._widened()
    angle = _ratio(y, x).atan()
    angle = (y.abs() > x.abs()).where(math.pi / 2 - angle, angle)
    return x._sign_bit().where(math.pi - angle, angle).copysign(y)


def _logical(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: op(a.cast(dtypes.bool), b.cast(dtypes.bool))


_ALIKE = (
    "add abs acos acosh asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil "
    "copysign cos cosh exp exp2 floor fmod isfinite isinf isnan log log10 log2 logaddexp "
    "logical_not matmul maximum minimum mod pow sin sinh sqrt square tan tanh trunc"
)

UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(Tensor, name) for name in _ALIKE.split()},
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.negative: operator.neg,
    np.positive: Tensor.clone,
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
    np.hypot: _hypot,
    np.arctan2: _arctan2,
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: x._widened() * (math.pi / 180)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: x._widened() * (180 / math.pi)),
}
