import copy
import itertools
import math
import pickle
import struct

import numpy as np
import pytest

from uopc import UOp, dtypes
from uopc.dtype import (
    DTYPES_DICT,
    DType,
    PtrDType,
    least_upper_dtype,
    least_upper_float,
    to_dtype,
    truncate_fp16,
)
from uopc.tensor import _to_np_dtype

ALIASES = {
    "bool": "bool",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "fp8e4m3": "fp8e4m3",
    "fp8e5m2": "fp8e5m2",
    "float16": "half",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
}
SCALARS = [getattr(dtypes, name) for name in ALIASES]
COMPOUND = [
    dtypes.int.vec(4),
    dtypes.bool.vec(3),
    dtypes.float.ptr(),
    dtypes.half.ptr(local=True),
    dtypes.float.vec(2).ptr(),
    dtypes.uchar.ptr().vec(8),
]


def test_the_names_and_their_order():
    assert set(DTYPES_DICT) == set(dtypes.fields()) == {*ALIASES, *ALIASES.values()}
    assert len(DTYPES_DICT) == 26 and dtypes.void not in DTYPES_DICT.values()
    assert sorted(reversed(SCALARS)) == SCALARS and len(set(SCALARS)) == 15


@pytest.mark.parametrize("name", ALIASES)
def test_a_scalar_type(name):
    dtype = DTYPES_DICT[name]
    assert isinstance(dtype, DType) and not isinstance(dtype, PtrDType)
    assert dtype is getattr(dtypes, ALIASES[name]) is dtype.base is dtype.scalar()
    assert repr(dtype) == f"dtypes.{ALIASES[name]}" and dtype.count == dtype.vcount == 1
    assert to_dtype(name.upper()) is dtype
    if size := {"fp8e4m3": 1, "fp8e5m2": 1, "bfloat16": 2}.get(name):
        assert (dtype.itemsize, dtype.fmt, _to_np_dtype(dtype)) == (size, None, None)
    else:
        assert dtype.itemsize == struct.calcsize(dtype.fmt) == np.dtype(name).itemsize
        assert np.dtype(dtype.fmt) == _to_np_dtype(dtype) == np.dtype(name)
        assert to_dtype(np.dtype(name)) is dtype


def test_names_are_those_of_c():
    assert (dtypes.uint8.name, dtypes.float32.name) == ("unsigned char", "float")
    assert len({dtype.name for dtype in SCALARS}) == len(SCALARS)


@pytest.mark.parametrize("dtype", [dtypes.void, *SCALARS, *COMPOUND], ids=repr)
def test_there_is_one_object_for_each_type(dtype):
    assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is eval(repr(dtype)) is dtype
    with pytest.raises(AttributeError):
        dtype.itemsize = 3


def test_vectors():
    vector = dtypes.short.vec(4)
    assert (vector.itemsize, vector.count, vector.vcount) == (8, 4, 4)
    assert repr(vector) == "dtypes.short.vec(4)"
    assert vector.scalar() is dtypes.short.vec(1) is dtypes.short and vector.base is vector
    assert dtypes.void.vec(4) is dtypes.void
    with pytest.raises(AssertionError, match="already a vector"):
        vector.vec(2)


def test_pointers():
    pointer, shared = dtypes.float.ptr(), dtypes.float.ptr(local=True)
    assert isinstance(pointer, PtrDType) and isinstance(pointer, DType)
    assert (repr(pointer), repr(shared)) == ("dtypes.float.ptr()", "dtypes.float.ptr(local=True)")
    assert (pointer.base, pointer.local, shared.local, pointer.v) == (dtypes.float, False, True, 1)
    assert len({pointer, shared, dtypes.float}) == 3
    several = shared.vec(4)
    assert (several.v, several.vcount, several.count, several.local) == (4, 4, 1, True)
    assert dtypes.float.vec(4).ptr().base is dtypes.float.vec(4)
    with pytest.raises(AssertionError, match="already a vector"):
        several.vec(2)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("name", ALIASES)
def test_kinds_and_limits(name, lanes):
    scalar = DTYPES_DICT[name]
    dtype = scalar.vec(lanes)
    assert dtypes.is_float(dtype) == (scalar in dtypes.floats) == ("f" in name)
    assert dtypes.is_int(dtype) == (scalar in dtypes.ints) == ("int" in name)
    assert dtypes.is_unsigned(dtype) == (scalar in dtypes.uints) == name.startswith("uint")
    assert (scalar in dtypes.sints) == name.startswith("int")
    limits = dtypes.min(dtype), dtypes.max(dtype)
    if "int" in name:
        assert limits == (np.iinfo(name).min, np.iinfo(name).max)
    elif name == "fp8e4m3":
        assert limits == (-448, 448)
    else:
        assert repr(limits) == ("(False, True)" if name == "bool" else "(-inf, inf)")


def test_finfo():
    assert list(map(dtypes.finfo, dtypes.floats)) == [
        (4, 3),
        (5, 2),
        (5, 10),
        (8, 7),
        (8, 23),
        (11, 52),
    ]
    with pytest.raises(ValueError, match="not a float"):
        dtypes.finfo(dtypes.int)


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (300, dtypes.uint8, 300),
        (-2.9, dtypes.int, -2),
        (True, dtypes.long, 1),
        (3, dtypes.half, 3.0),
        (0.1, dtypes.half, 0.1),
        (7, dtypes.bool, True),
        (np.float32(2.5), dtypes.double, 2.5),
        (2, dtypes.float.vec(2), 2.0),
        ((1, 0), dtypes.bool.vec(2), (True, False)),
    ],
)
def test_as_const_converts_without_wrapping(value, dtype, expected):
    assert repr(dtypes.as_const(value, dtype)) == repr(expected)
    assert repr(UOp.const(dtype, value).arg) == repr(expected)


def test_from_py():
    values = [True, 1, 1.0, [True, 2], (1, [True, 0.5]), [], [[False]]]
    names = ["bool", "int", "float", "int", "float", "float", "bool"]
    assert list(map(dtypes.from_py, values)) == [DTYPES_DICT[name] for name in names]
    for value in (None, "1", 1j, [1, None], {1}):
        with pytest.raises(RuntimeError, match="has no dtype"):
            dtypes.from_py(value)


def test_the_defaults_can_be_assigned():
    assert (dtypes.default_int, dtypes.default_float) == (dtypes.int32, dtypes.float32)
    try:
        dtypes.default_int, dtypes.default_float = dtypes.int64, dtypes.half
        assert (dtypes.from_py(1), dtypes.from_py([])) == (dtypes.int64, dtypes.half)
        assert least_upper_float(dtypes.int) is dtypes.float32
        with pytest.raises(TypeError, match="cannot be the default float"):
            dtypes.default_float = dtypes.int
    finally:
        dtypes.default_int, dtypes.default_float = dtypes.int32, dtypes.float32


def holds(wide, narrow):
    if wide is narrow or narrow is dtypes.bool:
        return True
    if dtypes.is_float(narrow):
        return dtypes.is_float(wide) and wide.itemsize > narrow.itemsize
    return dtypes.is_float(wide) or wide.min <= narrow.min and narrow.max <= wide.max


def test_promotion_gives_the_lowest_type_that_holds_all():
    for count in (1, 2, 3):
        for group in itertools.product(SCALARS, repeat=count):
            lowest = next(t for t in SCALARS if all(holds(t, member) for member in group))
            if dtypes.is_float(lowest) and not any(map(dtypes.is_float, group)):
                lowest = dtypes.float64
            assert least_upper_dtype(*group) is lowest, group
    assert least_upper_dtype(dtypes.int8, dtypes.uint32) is dtypes.int64
    assert least_upper_dtype(dtypes.int64, dtypes.uint64) is dtypes.float64
    assert least_upper_dtype(dtypes.half, dtypes.bfloat16) is dtypes.float32


def test_least_upper_float():
    for dtype in SCALARS:
        assert least_upper_float(dtype) is (dtype if dtype in dtypes.floats else dtypes.float32)


def test_truncate_fp16_rounds_as_numpy_does():
    random = np.random.default_rng(0)
    values = random.standard_normal(500) * 10.0 ** random.integers(-9, 6, 500)
    values = [*values, 65504, 65519.99, 65520, -1e9, 2049, 2051, 2.0**-25, -0.0, math.inf, math.nan]
    with np.errstate(over="ignore"):
        for value in values:
            assert repr(truncate_fp16(value)) == repr(float(np.float16(value)))
    assert truncate_fp16(-(10**400)) == -math.inf
