"""Data types."""

from __future__ import annotations

import builtins
import enum
from typing import Any, ClassVar

import numpy as np

from uopc import _core
from uopc._core import DType, PtrDType, least_upper_dtype
from uopc._settings import ContextVar, SharedName, getenv

__all__ = [
    "DEFAULT_FLOAT",
    "DEFAULT_INT",
    "DTYPES_DICT",
    "AddrSpace",
    "ConstType",
    "DType",
    "DTypeLike",
    "PtrDType",
    "dtypes",
    "least_upper_dtype",
    "least_upper_float",
    "to_dtype",
    "truncate_fp16",
]

ConstType = bool | int | float
DTypeLike = DType | str | np.dtype[Any] | type

_ROWS = _core.scalar_types()
_FLOAT_BITS = {dtype: (exponent, mantissa) for dtype, _, _, exponent, mantissa in _ROWS if exponent}

DTYPES_DICT: dict[str, DType] = {
    key: dtype for dtype, name, alias, _, _ in _ROWS[1:] for key in (name, alias)
}


class AddrSpace(enum.Enum):
    """Where a `UOp.placeholder` is: in a tensor, shared by a work group, or in one thread."""

    GLOBAL = enum.auto()
    LOCAL = enum.auto()
    REG = enum.auto()


class _Defaults(type):
    @property
    def default_int(cls) -> DType:
        return _core.default_type(False)

    @default_int.setter
    def default_int(cls, dtype: DTypeLike) -> None:
        DEFAULT_INT.value = dtype

    @property
    def default_float(cls) -> DType:
        return _core.default_type(True)

    @default_float.setter
    def default_float(cls, dtype: DTypeLike) -> None:
        DEFAULT_FLOAT.value = dtype


class dtypes(metaclass=_Defaults):
    """Every scalar type by name, and questions about types.

    `default_int` and `default_float` are what Python's numbers become. They are the settings
    DEFAULT_INT and DEFAULT_FLOAT, and can be assigned.
    """

    void: ClassVar[DType] = _ROWS[0][0]
    bool: ClassVar[DType] = DTYPES_DICT["bool"]
    int8 = char = DTYPES_DICT["int8"]
    uint8 = uchar = DTYPES_DICT["uint8"]
    int16 = short = DTYPES_DICT["int16"]
    uint16 = ushort = DTYPES_DICT["uint16"]
    int32 = int = DTYPES_DICT["int32"]
    uint32 = uint = DTYPES_DICT["uint32"]
    int64 = long = DTYPES_DICT["int64"]
    uint64 = ulong = DTYPES_DICT["uint64"]
    fp8e4m3 = DTYPES_DICT["fp8e4m3"]
    fp8e5m2 = DTYPES_DICT["fp8e5m2"]
    float16 = half = DTYPES_DICT["float16"]
    bfloat16 = DTYPES_DICT["bfloat16"]
    float32 = float = DTYPES_DICT["float32"]
    float64 = double = DTYPES_DICT["float64"]

    fp8s = fp8_ocp = (fp8e4m3, fp8e5m2)
    floats = (*fp8s, float16, bfloat16, float32, float64)
    uints = (uint8, uint16, uint32, uint64)
    sints = (int8, int16, int32, int64)
    ints = uints + sints
    int8s, int16s, int32s, int64s = zip(uints, sints, strict=True)
    all = (*floats, *ints, bool)

    @staticmethod
    def is_bool(dtype: DType) -> builtins.bool:
        return dtype.scalar() is dtypes.bool

    @staticmethod
    def is_float(dtype: DType) -> builtins.bool:
        return dtype.scalar() in dtypes.floats

    @staticmethod
    def is_int(dtype: DType) -> builtins.bool:
        return dtype.scalar() in dtypes.ints

    @staticmethod
    def is_unsigned(dtype: DType) -> builtins.bool:
        return dtype.scalar() in dtypes.uints

    @staticmethod
    def as_const(val: Any, dtype: DType) -> Any:
        """The value as the Python type that suits `dtype`, not wrapped or rounded."""
        if isinstance(val, tuple):
            if len(val) != dtype.count:
                raise AssertionError(f"{len(val)} values do not fill the lanes of {dtype}")
            return tuple(dtypes.as_const(lane, dtype) for lane in val)
        return (
            int(val)
            if dtypes.is_int(dtype)
            else float(val)
            if dtypes.is_float(dtype)
            else bool(val)
        )

    @staticmethod
    def min(dtype: DType) -> ConstType:
        """The lowest value: minus infinity for a float that has it."""
        return dtype.min

    @staticmethod
    def max(dtype: DType) -> ConstType:
        """The highest value: infinity for a float that has it."""
        return dtype.max

    @staticmethod
    def finfo(dtype: DType) -> tuple[builtins.int, builtins.int]:
        """The bits of a float's exponent and of its stored mantissa."""
        if not dtypes.is_float(dtype):
            raise ValueError(f"{dtype} is not a float type")
        return _FLOAT_BITS[dtype.scalar()]

    @staticmethod
    def from_py(x: object) -> DType:
        """The type of a Python number, or the highest in nested sequences of them.

        An integer that `default_int` cannot hold is an int64, or failing that a uint64.
        """
        if isinstance(x, bool | np.bool_):
            return dtypes.bool
        if isinstance(x, int | np.integer):
            if int(x) in _RANGES[usual := dtypes.default_int]:
                return usual
            return dtypes.int64 if x < 2**63 else dtypes.uint64
        if isinstance(x, float | np.floating):
            return dtypes.default_float
        if isinstance(x, list | tuple):
            return max(map(dtypes.from_py, x), default=dtypes.default_float)
        raise RuntimeError(f"a {type(x).__name__} has no dtype")

    @staticmethod
    def fields() -> dict[str, DType]:
        return DTYPES_DICT


_RANGES = {t: range(int(dtypes.min(t)), int(dtypes.max(t)) + 1) for t in dtypes.ints}
# The floats that NumPy lacks, as ml_dtypes and PyTorch name them.
_ML_NAMES = {
    dtypes.fp8e4m3: "float8_e4m3fn",
    dtypes.fp8e5m2: "float8_e5m2",
    dtypes.bfloat16: "bfloat16",
}
_NAMED = DTYPES_DICT | {name: dtype for dtype, name in _ML_NAMES.items()}


def to_dtype(dtype: DTypeLike) -> DType:
    """A DType from its name, in any letter case, or from NumPy's type."""
    if isinstance(dtype, DType):
        return dtype
    name = dtype.lower() if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _NAMED:
        raise TypeError(f"unknown dtype {dtype!r}")
    return _NAMED[name]


def _to_np_dtype(dtype: DType) -> type[np.generic] | None:
    """NumPy's scalar type, or None if it has none."""
    return (
        None if dtype.fmt is None else np.dtype(f"{np.dtype(dtype.fmt).kind}{dtype.itemsize}").type
    )


def _from_np_dtype(npdtype: DTypeLike) -> DType:
    return to_dtype(npdtype)


def _default_type(kind: str, usual: str, allowed: tuple[DType, ...]) -> ContextVar:
    key = f"DEFAULT_{kind.upper()}"

    def check(given: DTypeLike) -> DType:
        dtype = DTYPES_DICT.get(given.lower()) if isinstance(given, str) else to_dtype(given)
        if dtype is None or dtype not in allowed:
            raise TypeError(f"{given!r} cannot be the default {kind} type: {key} is in {allowed}")
        return dtype

    return SharedName(key, getenv(key, usual), check)


DEFAULT_FLOAT = _default_type("float", "float32", dtypes.floats[len(dtypes.fp8s) :])
DEFAULT_INT = _default_type("int", "int32", dtypes.ints)


def least_upper_float(dtype: DType) -> DType:
    """A float type as it is, and float32 for any other."""
    return dtype if dtypes.is_float(dtype) else dtypes.float32


def truncate_fp16(x: float) -> float:
    """The nearest float16, which is infinite if `x` is too large."""
    if isinstance(x, int):
        x = min(max(x, -(2**16)), 2**16)
    rounded: float = _core.exec_alu(_core.Ops.MUL, dtypes.float16, (x, 1.0))
    return rounded
