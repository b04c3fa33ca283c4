"""Python's numbers keep their values in tensors, and sums keep theirs."""

import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uopc import Tensor, Variable, dtypes

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.mod]


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_a_number_meets_a_16_bit_float_in_float32(dtype, device):
    x = Tensor(np.float32([60000, 1234.5, -0.3, 1e-3, 7])).cast(dtype).realize()
    cases = [(op, n) for op in ARITHMETIC for n in (100_000, 1e-9, 0.1, 257, 3)]
    results = [(op(x, n), op(n, x)) for op, n in cases]
    Tensor.realize(*(y for pair in results for y in pair))
    wide = x.numpy().astype(np.float32)
    for (op, n), pair in zip(cases, results, strict=True):
        assert {y.dtype for y in pair} == {dtype}
        expected = Tensor(np.stack([op(wide, n), op(n, wide)]), "INTERP").cast(dtype).numpy()
        assert_array_equal([y.numpy() for y in pair], expected, f"{op} {n}")


def test_a_half_is_compared_with_numbers_outside_its_range(device):
    x = Tensor([0, 0.1, math.inf], dtype=dtypes.half)
    assert (x == 0.1).tolist() == [False, True, False]
    assert (x < 1e-10).tolist() == [True, False, False]
    assert (x <= 100_000).tolist() == [True, True, False]
    assert x.minimum(1e6).tolist() == x.clip(-1e6, 1e6).tolist() == x.tolist()


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (2**31 - 1, dtypes.int32),
        (3_000_000_000, dtypes.int64),
        (-(2**31) - 1, dtypes.int64),
        (2**64 - 1, dtypes.uint64),
        ([1, 2**53 + 1], dtypes.int64),
        ([[1], [2**63 + 1]], dtypes.uint64),
        ([-(2**63), 2**63 - 1], dtypes.int64),
        ([math.inf, 2.0**100], dtypes.float32),
    ],
)
def test_integers_get_a_type_that_holds_them(data, dtype):
    assert (Tensor(data).dtype, Tensor(data).tolist()) == (dtype, data)


def test_large_integers_widen_what_has_no_integer_type_of_its_own(device):
    flags = Tensor([True, False])
    assert (flags * 2**40).tolist() == [2**40, 0]
    assert flags.where(2**63, 1).tolist() == [2**63, 1]
    assert Tensor.full((1,), -(2**35)).tolist() == [-(2**35)]
    assert Tensor([np.int64([2**40]), [1]]).tolist() == [[2**40], [1]]


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        (dtypes.uint8, -1),
        (dtypes.uint8, 256.0),
        (dtypes.int16, np.int64(40_000)),
        (dtypes.int32, 2**31),
        (dtypes.int32, math.inf),
        (dtypes.int32, math.nan),
        (dtypes.int64, 2**63),
        (dtypes.uint64, 2**70),
        (dtypes.float16, 70_000),
        (dtypes.bfloat16, -3.4e38),
        (dtypes.float32, 1e39),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        "Tensor(n, dtype=x.dtype)",
        "Tensor([1, n, 1], dtype=x.dtype)",
        "x.full_like(n)",
        "x.assign(n)",
        "x.assign([n, 1])",
        "x.__setitem__(0, n)",
        "x.__setitem__(x > 0, n)",
        "x.pad((1, 1), value=n)",
        "x.pad_to(3, value=n)",
        "x.masked_fill(x > 0, n)",
        "x.scatter(0, [1], n)",
        "x.masked_select(x > 0, 3, n)",
        "Tensor.linspace(0, n, 3, dtype=x.dtype)",
    ],
)
def test_a_number_that_the_dtype_cannot_hold_is_refused(use, dtype, number):
    x = Tensor([1, 2], dtype=dtype)
    with pytest.raises(OverflowError, match="outside the range of"):
        eval(use, {"Tensor": Tensor, "x": x, "n": number})
    assert x.tolist() == [1, 2]


def test_arithmetic_wraps_only_a_number_that_fits_the_width(device):
    x = Tensor([100], dtype=dtypes.uint8)
    assert [(x + -128).item(), (x.cast(dtypes.int8) & 0xFF).item()] == [228, 100]
    for op in operator.add, operator.sub, operator.mul, operator.and_, operator.xor:
        for number in 256, -129:
            with pytest.raises(OverflowError, match=str(number)):
                op(x, number)


@pytest.mark.parametrize(
    "bounds",
    [
        (2**31 - 2, 2**31 + 2, 1),
        (0, 2**40, 2**38),
        (2**31 - 1, -(2**31), -(2**31) - 5),
        (2**63 - 1, 2**63 + 2, 1),
        (5, 6, 2**70),
        (2**40, 0, 1),
    ],
)
def test_arange_past_int32(bounds, device):
    assert Tensor.arange(*bounds).tolist() == list(range(*bounds))


def test_a_permutation_must_fit_its_dtype():
    assert Tensor.randperm(256, dtype=dtypes.uint8).max().item() == 255
    with pytest.raises(OverflowError, match="256"):
        Tensor.randperm(257, dtype=dtypes.uint8)


def test_clip_takes_any_bounds(device):
    x = Tensor([0, 7, 255], dtype=dtypes.uint8)
    assert x.clip(-3, 3).tolist() == [0, 3, 3]
    assert x.clip(5, 10**30).tolist() == [5, 7, 255]
    assert x.clip(-(10**30), None).dtype is dtypes.uint8
    assert x.clip(0.5, math.inf).tolist() == [0.5, 7, 255]


def test_uint64_with_a_signed_integer(device):
    big, signed = Tensor([2**63 + 1, 2**53 + 1, 5]), Tensor([-1, 2**53, 5])
    assert (big + signed).dtype is dtypes.float64
    assert (big - signed).tolist() == [2.0**63, 0, 0]
    assert (big > signed).tolist() == (signed != big).tolist() == [True, True, False]
    assert (big <= signed).tolist() == (signed == big).tolist() == [False, False, True]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32])
def test_integer_sums_are_exact(dtype, device):
    x = np.full((2, 70_000), np.iinfo(dtype).max, dtype)
    x[1] = np.iinfo(dtype).min
    assert Tensor(x).sum(1).tolist() == x.sum(1).tolist()
    assert Tensor.einsum("ij->i", Tensor(x)).tolist() == x.sum(1).tolist()
    assert_array_equal(Tensor(x).cumsum(1).numpy(), x.cumsum(1))
    assert Tensor(x[:, :2]).prod(1).tolist() == x[:, :2].prod(1).tolist()


def test_a_sum_has_32_bits_only_where_they_are_sure_to_hold_it():
    def total(count, dtype):
        return Tensor.ones(count, dtype=dtype).sum().dtype

    assert [total(n, dtypes.uint8) for n in (16843009, 16843010)] == [dtypes.uint32, dtypes.uint64]
    assert [total(n, dtypes.int16) for n in (2**16, 2**16 + 1)] == [dtypes.int32, dtypes.int64]
    assert [total(n, dtypes.bool) for n in (2**31 - 1, 2**31)] == [dtypes.int32, dtypes.int64]
    assert total(Variable("n", 1, 2**20).bind(1), dtypes.int16) is dtypes.int64
    x = Tensor([2**30] * 5)
    assert x.sum(dtype=dtypes.int32).item() == x.cumsum(dtype=dtypes.int32)[-1].item() == 2**30


@pytest.mark.parametrize(("shape", "axis"), [((100_003,), 0), ((3, 4097), 1), ((1025, 5), 0)])
def test_a_float_cumsum_is_as_accurate_as_a_blocked_sum(shape, axis, device):
    x = np.full(shape, 0.7, np.float32)
    assert_allclose(Tensor(x).cumsum(axis).numpy(), x.cumsum(axis, np.float64), rtol=1e-6)


def test_a_float_cumsum_does_not_stall():
    assert Tensor.ones(2**24 + 4096).cumsum()[-1].item() == 2**24 + 4096


def test_a_float_cumsum_of_a_varying_length(device):
    x = np.full((2, 30_000), 0.7, np.float32)
    for length in 1, 32, 33, 1025, 30_000:
        sums = Tensor(x)[:, : Variable("n", 1, 30_000).bind(length)].cumsum(1)
        assert_allclose(sums.numpy(), x[:, :length].cumsum(1, np.float64), rtol=1e-6)


def test_a_long_cumsum_keeps_infinities_and_zeros(device):
    x = np.float32([-0.0] * 200 + [1, np.inf, 1] + [0] * 100 + [-np.inf, 1])
    with np.errstate(invalid="ignore"):
        found, expected = Tensor(x).cumsum().numpy(), x.cumsum()
    assert_array_equal(found, expected)
    assert np.signbit(found[:200]).all()


def test_the_variance_of_equal_values_is_zero(device):
    x = Tensor(np.full((2, 777), 9876.54, np.float32))
    assert x.var(1).tolist() == x.std(1).tolist() == [0, 0]


def test_a_cumsum_moves_only_where_its_terms_do(device):
    random = np.random.default_rng(0)
    x = random.random(70_001, np.float32) * random.integers(0, 2, 70_001).astype(np.float32)
    steps = np.diff(Tensor(x).cumsum().numpy())
    assert (steps >= 0).all() and not steps[x[1:] == 0].any()
