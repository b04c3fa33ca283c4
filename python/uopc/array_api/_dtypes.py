"""Dtypes, which are those of `uopc.dtypes`, and questions about them."""

from __future__ import annotations

import builtins
import math
from typing import Any, NamedTuple

from uopc._core import DType
from uopc.array_api._array import Array, array, is_number, with_number
from uopc.dtype import dtypes, least_upper_dtype, to_dtype
from uopc.tensor import Tensor

__all__ = """
    astype bool can_cast finfo float32 float64 iinfo int8 int16 int32 int64 isdtype result_type
    uint8 uint16 uint32 uint64
""".split()

bool, float32, float64 = dtypes.bool, dtypes.float32, dtypes.float64
int8, int16, int32, int64 = dtypes.sints
uint8, uint16, uint32, uint64 = dtypes.uints

_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (bool,),
    "signed integer": dtypes.sints,
    "unsigned integer": dtypes.uints,
    "integral": dtypes.ints,
    "real floating": dtypes.floats,
    "complex floating": (),
    "numeric": dtypes.ints + dtypes.floats,
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Tensor) else to_dtype(x)


def astype(
    x: Tensor, dtype: DType, /, *, copy: builtins.bool = True, device: str | None = None
) -> Array:
    moved = array(x if device is None else x.to(device))
    return moved.cast(dtype) if copy else moved._cast(to_dtype(dtype))


def can_cast(from_: DType | Tensor, to: DType, /) -> builtins.bool:
    source, target = _dtype_of(from_), to_dtype(to)
    kinds = (_KINDS[name] for name in ("bool", "integral", "real floating"))
    is_same_kind = any(source in kind and target in kind for kind in kinds)
    return is_same_kind and least_upper_dtype(source, target) is target


def finfo(type: DType | Tensor, /) -> FloatInfo:
    dtype = _dtype_of(type)
    exponent, mantissa = dtypes.finfo(dtype)
    eps, bias = math.ldexp(1, -mantissa), 2 ** (exponent - 1) - 1
    largest = min(float(dtype.max), math.ldexp(2 - eps, bias + math.isfinite(dtype.max)))
    return FloatInfo(dtype.bitsize, eps, largest, -largest, math.ldexp(1, 1 - bias), dtype)


def iinfo(type: DType | Tensor, /) -> IntInfo:
    dtype = _dtype_of(type)
    if not dtypes.is_int(dtype):
        raise ValueError(f"{dtype} is not an integer type")
    return IntInfo(dtype.bitsize, int(dtype.max), int(dtype.min), dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    if not isinstance(dtype, DType):
        raise TypeError(f"expected a dtype of uopc's, not {dtype!r}")
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"{kind!r} is none of the kinds {list(_KINDS)}")
    return dtype in _KINDS[kind] if isinstance(kind, str) else dtype is to_dtype(kind)


def result_type(*arrays_and_dtypes: Any) -> DType:
    typed = [x for x in arrays_and_dtypes if not is_number(x)]
    if not typed:
        raise ValueError("result_type() needs at least one array or dtype")
    device = next((x.device for x in typed if isinstance(x, Tensor)), None)
    dtype = least_upper_dtype(*map(_dtype_of, typed))
    for number in filter(is_number, arrays_and_dtypes):
        dtype = with_number(dtype, number, device)
    return dtype
