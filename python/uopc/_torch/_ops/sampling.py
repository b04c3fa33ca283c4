"""Random tensors. They follow PyTorch's seed and distributions, but are not eager's numbers."""

from __future__ import annotations

from typing import Any

from uopc import Tensor, dtypes
from uopc._tensor.base import FLOATS
from uopc._torch._ops.common import widened, working_type, zeros
from uopc._torch._table import Like, op


def _bits(like: Like, key: Tensor) -> Tensor:
    return zeros(like)._bits_from(key)


def _fractions(like: Like, key: Tensor) -> Tensor:
    if like.dtype not in FLOATS:
        raise NotImplementedError("this distribution makes floats")
    return _bits(like, key)._fraction(working_type(like.dtype))


@op("rand rand_like", is_random=True)
def rand(like: Like, key: Tensor, *_: Any) -> Tensor:
    return _bits(like, key)._fraction(like.dtype).contiguous()


@op("uniform", is_random=True)
def uniform(like: Like, key: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    exponent, _ = dtypes.finfo(like.dtype)
    if not (low <= high and max(-low, high, high - low) < 2 ** (2 ** (exponent - 1) - 1)):
        raise NotImplementedError("the ends are out of order, or may overflow")
    values = _fractions(like, key)._multiply_add(high - low, low).cast(like.dtype)
    return (values < high).where(values, values.const_like(low)).contiguous()


@op("randn randn_like", is_random=True)
def randn(like: Like, key: Tensor, *_: Any) -> Tensor:
    if like.dtype not in FLOATS:
        raise NotImplementedError("this distribution makes floats")
    bits, real = _bits(like, key), working_type(like.dtype)
    more = bits.threefry(key) if real is dtypes.float64 else bits << 32
    return bits._bell(more, real).contiguous()


@op("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float", True)
def normal(like: Like, key: Tensor, mean: Any, deviation: Any, *_: Any) -> Tensor:
    if isinstance(deviation, Tensor):
        is_bad = (~(deviation >= 0)).any()
        deviation = widened(deviation)._checked(is_bad, ValueError, "a deviation is negative")
    elif not deviation >= 0:
        raise NotImplementedError("the deviation is negative")
    return randn(like, key) * deviation + mean  # type: ignore[no-any-return]


@op("normal_functional", is_random=True)
def normal_like(like: Like, key: Tensor, x: Tensor, mean: float, deviation: float) -> Tensor:
    return normal(like, key, mean, deviation)


@op("bernoulli.p bernoulli.Tensor", is_random=True)
def bernoulli(like: Like, key: Tensor, x: Tensor, chance: Any) -> Tensor:
    if isinstance(chance, Tensor):
        is_bad = (~((chance >= 0) & (chance <= 1))).any()
        chance = chance._checked(is_bad, ValueError, "a chance is not from 0 to 1")
    elif not 0 <= chance <= 1:
        raise NotImplementedError("the chance is not from 0 to 1")
    return (_bits(like, key)._fraction(dtypes.float64) < chance).contiguous()  # type: ignore[no-any-return]


@op("bernoulli", is_random=True)
def bernoulli_of(like: Like, key: Tensor, chances: Tensor) -> Tensor:
    return bernoulli(like, key, chances, chances)


@op("randint.low", is_random=True)
def randint(like: Like, key: Tensor, low: int, high: int, *_: Any) -> Tensor:
    least, most = dtypes.min(like.dtype), dtypes.max(like.dtype)
    if like.dtype in FLOATS:
        least = -(most := 2 << dtypes.finfo(like.dtype)[1])
    if not (least <= low < high <= most + 1 and high - low <= 2**32):
        raise NotImplementedError("the range is empty or too wide")
    return (_bits(like, key)._high_product(high - low).cast(dtypes.int64) + low).contiguous()


@op("randint", is_random=True)
def randint_from_zero(like: Like, key: Tensor, high: int, size: Any) -> Tensor:
    return randint(like, key, 0, high)


@op("randint_like randint_like.low_dtype", is_random=True)
def randint_like(like: Like, key: Tensor, x: Tensor, *ends: int) -> Tensor:
    return randint(like, key, *(0, *ends)[-2:])


@op("randperm", is_random=True)
def randperm(like: Like, key: Tensor, count: int) -> Tensor:
    if like.dtype not in (dtypes.int32, dtypes.int64):
        raise NotImplementedError("the dtype may not hold every index")
    return _bits(like, key).argsort()
