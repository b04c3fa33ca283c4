"""The 8-bit floats, against tables of their values that are made here from the definitions."""

import math
import operator
import pickle

import numpy as np
import pytest

from uopc import GlobalCounters, Tensor, TinyJit, dtypes
from uopc.dtype import least_upper_dtype
from uopc.ops import Ops, exec_alu

E4M3, E5M2 = dtypes.fp8e4m3, dtypes.fp8e5m2
each_type = pytest.mark.parametrize("dtype", dtypes.fp8s, ids=str)
BYTES = np.arange(256, dtype=np.uint8)


def ladder(dtype):
    """The magnitudes by their codes, up to the first code that is not finite, as if it were."""
    places, bias, count = (3, 7, 0x80) if dtype is E4M3 else (2, 15, 0x7D)
    exponent, mantissa = np.divmod(np.arange(count), 2**places)
    return (mantissa / 2**places + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)


def values(dtype):
    sizes, finite = np.full(128, np.nan), ladder(dtype)[:-1]
    sizes[: len(finite)] = finite
    sizes[len(finite)] = np.nan if dtype is E4M3 else np.inf
    return np.concatenate([sizes, -sizes])


def rounded(dtype, exact):
    with np.errstate(invalid="ignore"):
        exact, steps = np.asarray(exact, np.float64), ladder(dtype)
    ties = (steps[1:] + steps[:-1]) / 2
    low, high = (np.searchsorted(ties, abs(exact), side) for side in ("left", "right"))
    sizes = values(dtype)[np.where(low % 2, high, low)]
    return np.where(np.isnan(exact), np.nan, np.copysign(sizes, exact))


def from_codes(dtype, codes=BYTES):
    return Tensor(codes).bitcast(dtype).realize()


def assert_same(found, expected):
    found = found.numpy() if isinstance(found, Tensor) else np.asarray(found)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def around_ties(dtype, kind):
    steps = ladder(dtype)
    ties = ((steps[1:] + steps[:-1]) / 2).astype(kind)
    limits = np.finfo(kind)
    ends = np.array([limits.smallest_subnormal, limits.max, np.inf, np.nan], kind)
    sizes = [steps.astype(kind), ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends]
    return np.concatenate([*sizes, *(-part for part in sizes)])


@each_type
def test_every_value_is_read(device, dtype):
    x = from_codes(dtype)
    assert x.numpy().dtype == np.float32 and x.nbytes() == 256
    for wide in (dtype, dtypes.half, dtypes.bfloat16, dtypes.float):
        assert_same(x.cast(wide), values(dtype))
    assert_same(x[::3].float(), values(dtype)[::3])
    for other in dtypes.fp8s:
        assert_same(x.cast(other), rounded(other, values(dtype)))
    whole = np.nan_to_num(values(dtype)).clip(-128, 127).astype(np.int8)
    assert x.cast(dtypes.int8).tolist() == whole.tolist()
    assert x.bool().tolist() == (values(dtype) != 0).tolist()


@each_type
def test_bits_are_moved_as_they_are(device, dtype):
    x = Tensor(BYTES.tobytes(), dtype=dtype)
    moved = (
        x.reshape(16, 16).T.contiguous().pad((1, 0)).cat(x[Tensor([255, 125] * 8)][:, None], dim=1)
    )
    expected = np.c_[np.zeros(16), BYTES.reshape(16, 16).T, [255, 125] * 8]
    assert moved.bitcast(dtypes.uint8).tolist() == expected.tolist()
    assert x.bitcast(dtypes.uint32).tolist() == BYTES.view(np.uint32).tolist()
    back = pickle.loads(pickle.dumps(x))
    assert back.dtype is dtype and back.bitcast(dtypes.uint8).tolist() == BYTES.tolist()


@each_type
def test_casts_round_once_to_nearest_even(device, dtype):
    shorts = np.arange(2**16, dtype=np.uint16)
    for source in (dtypes.half, dtypes.bfloat16, dtypes.int16, dtypes.uint16):
        x = Tensor(shorts).bitcast(source).realize()
        assert_same(x.cast(dtype), rounded(dtype, x.numpy()))
    for array in (around_ties(dtype, np.float32), np.int32([2**31 - 1, -(2**31), 17]), BYTES > 9):
        assert_same(Tensor(array).cast(dtype), rounded(dtype, array))


@each_type
def test_doubles_and_constants_are_not_rounded_twice(dtype):
    array = around_ties(dtype, np.float64)
    assert_same(Tensor(array).cast(dtype), rounded(dtype, array))
    folded = [exec_alu(Ops.MUL, dtype, (value, 1.0)) for value in array.tolist()]
    assert_same(folded, rounded(dtype, array))
    for code, value in enumerate(values(dtype).tolist()):
        if code % 5 == 0 or code % 128 > 120:
            constant = Tensor.full((), code, dtype=dtypes.uint8).bitcast(dtype)
            assert_same(constant, np.float64(value))


@each_type
def test_arithmetic_on_every_pair(device, dtype):
    x, exact = from_codes(dtype), values(dtype)
    with np.errstate(all="ignore"):
        for op in (operator.add, operator.sub, operator.mul, operator.truediv):
            assert_same(op(x[:, None], x), rounded(dtype, op(exact[:, None], exact)))
        for op in (operator.lt, operator.ge, operator.eq):
            assert (op(x[:, None], x).numpy() == op(exact[:, None], exact)).all()
        np.testing.assert_array_equal(
            x[:, None].maximum(x).numpy(), np.maximum(exact[:, None], exact)
        )
        for name in ("sqrt", "exp", "sin", "floor"):
            assert_same(getattr(x, name)(), rounded(dtype, getattr(np, name)(exact)))
        assert_same(x * x + x, rounded(dtype, rounded(dtype, exact * exact) + exact))
        assert_same(x * 1000, rounded(dtype, exact * 1000))
        assert_same(x.abs(), abs(exact))


@each_type
def test_numbers_beyond_the_range_compare_and_bound_exactly(device, dtype):
    x, exact = from_codes(dtype), values(dtype)
    for name in ("isnan", "isinf", "isfinite"):
        assert getattr(x, name)().tolist() == getattr(np, name)(exact).tolist()
    assert (x < 1e6).tolist() == (exact < 1e6).tolist()
    for bounded in (x.clip(-math.inf, math.inf), x.maximum(-1e6), x.minimum(1e6)):
        assert_same(bounded, exact)


def test_e4m3_has_no_infinity():
    assert (E4M3.min, E4M3.max, E5M2.max) == (-448, 448, math.inf)
    assert Tensor([464, math.nan], dtype=E4M3).bitcast(dtypes.uint8).tolist() == [0x7E, 0x7F]
    for number in (465, -math.inf):
        for data in (number, [1.0, number]):
            with pytest.raises(OverflowError, match="outside the range of dtypes.fp8e4m3"):
                Tensor(data, dtype=E4M3)


@each_type
def test_reductions(device, dtype):
    ones = Tensor.ones(384, dtype=dtype).contiguous().realize()
    assert ones.sum().dtype is dtype and ones.sum().item() == ones.dot(ones).item() == 384
    assert ones.mean().item() == 1
    assert_same(ones.cumsum(), rounded(dtype, np.arange(1, 385)))
    exact = rounded(dtype, np.random.default_rng(0).uniform(-448, -1, (5, 1001)))
    x = Tensor(np.float32(exact)).cast(dtype).realize()
    assert_same(x.max(1), exact.max(1))
    assert_same(x.min(0), exact.min(0))
    assert_same(x.cummax(1)[0], np.maximum.accumulate(exact, 1))
    assert x.argmax(1).tolist() == exact.argmax(1).tolist()
    assert_same(x[:, :20].sort()[0], np.sort(exact[:, :20]))
    assert_same(x[None, None, :1, :1].max_pool2d(3, padding=1), exact[None, None, :1, :1])


def test_promotion():
    assert least_upper_dtype(E4M3, E5M2) is dtypes.half
    for dtype in dtypes.fp8s:
        assert (
            least_upper_dtype(dtype, dtypes.int64)
            is (Tensor([1], dtype=dtype) * 0.5).dtype
            is dtype
        )
        assert all(least_upper_dtype(dtype, wide) is wide for wide in dtypes.floats[2:])
    with pytest.raises(TypeError, match="cannot be the default"):
        dtypes.default_float = E4M3


@each_type
def test_gradients_and_replays(device, dtype):
    @TinyJit
    def gradient(x):
        return (x * x).sum().gradient(x)[0]

    for n in (1, 2, 3, 4):
        found = gradient(Tensor([n, -0.5], dtype=dtype, requires_grad=True))
        assert found.dtype is dtype and found.tolist() == [2 * n, -1]


@each_type
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("block", [None, 256, 32])
def test_a_product_decodes_its_weights_on_the_way(device, dtype, rows, block):
    rng = np.random.default_rng(0)
    exact = rounded(dtype, rng.integers(-8, 9, (70, 256)))
    inputs = np.float32(rng.integers(-8, 9, (rows, 256)))
    x, w = Tensor(inputs), Tensor(np.float32(exact)).cast(dtype).realize()
    if block:
        scales = np.float32(rng.integers(1, 9, (70, 256 // block, 1)))
        w = (w.reshape(70, -1, block) * Tensor(scales)).reshape(70, 256)
        exact = (exact.reshape(70, -1, block) * scales).reshape(70, 256)
    GlobalCounters.reset()
    product = (x @ w.T).realize()
    assert rows > 1 or GlobalCounters.kernel_count == 1
    assert product.tolist() == (inputs @ exact.T).tolist()


@pytest.mark.parametrize("dtype", [E4M3, dtypes.half], ids=str)
def test_a_huge_transposed_matrix_is_read_along_its_rows(dtype):
    x, w = Tensor.empty(1, 8192, device="CPU"), Tensor.empty(16384, 8192, dtype=dtype, device="CPU")
    assert len((x @ w.T).schedule()) == 1
