"""PyTorch's conversions and type promotion."""

from __future__ import annotations

import math
from typing import Any

from uopc import Tensor
from uopc._core import DType, UOp
from uopc._tensor.base import FLOATS, RANGES
from uopc._torch._ops.common import working_type
from uopc._torch._table import Like
from uopc.dtype import dtypes, least_upper_dtype


def converted(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch reaches narrow types through wider ones, so floats wrap to small integers."""
    if x.dtype is dtype:
        return x
    if dtype in dtypes.fp8s:
        raise NotImplementedError("PyTorch's versions differ on overflow to 8-bit floats")
    if dtype in FLOATS:
        x = x._cast(working_type(dtype))
    elif x.dtype in FLOATS and dtype in RANGES and dtype.itemsize < 8 and dtype is not dtypes.int32:
        x = x._cast(dtypes.int32 if dtype in dtypes.sints else dtypes.int64)
    return x._cast(dtype)


def _number(x: Any, dtype: DType, device: str) -> Tensor:
    if not isinstance(x, UOp):
        return Tensor._full(device, dtype, x, ())
    for end in x.vmin, x.vmax:
        Tensor._full(device, dtype, end, ())  # raises if it may not fit
    return Tensor.full((), x, dtype, device)


def held(like: Like, x: Any) -> Tensor:
    """A tensor or a number in the result's dtype, which must be able to hold a number."""
    if isinstance(x, Tensor):
        return converted(x, like.dtype)
    return _number(x, like.dtype, like.device)


def operand(like: Like, x: Any) -> Tensor:
    """Rounded to the result's dtype, and then in the one that is computed in."""
    dtype = like.dtype
    if type(x) is Tensor and x.dtype is dtype:
        return x._cast(working_type(dtype))
    return held(like, x)._cast(working_type(dtype))


def factor(like: Like, x: Any) -> Tensor:
    """Like operand(), but a single number is not first rounded to 16 bits."""
    if isinstance(x, Tensor):
        return operand(like, x) if x.shape else converted(x, working_type(like.dtype))
    return _number(x, working_type(like.dtype), like.device)


def _kind(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype is not dtypes.bool)


def promoted(x: Tensor, y: Any) -> DType:
    """A number, or a 0-d tensor beside one with axes, counts only if it is of a higher kind."""
    if isinstance(y, Tensor):
        if x.dtype is y.dtype:
            return x.dtype
        if bool(x.shape) == bool(y.shape):
            return least_upper_dtype(x.dtype, y.dtype)
        strong, weak = (x.dtype, y.dtype) if x.shape else (y.dtype, x.dtype)
    elif type(y) is float:
        if x.dtype not in FLOATS and 2**24 <= abs(y) < math.inf:
            raise NotImplementedError("the result depends on PyTorch's default dtype")
        strong, weak = x.dtype, dtypes.float32
    else:
        strong, weak = x.dtype, dtypes.bool if type(y) is bool else dtypes.int64
    return weak if _kind(weak) > _kind(strong) else strong
