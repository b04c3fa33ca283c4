"""Saturating and widening arithmetic, against Python's integers."""

import numpy as np
import pytest

from uopc import Tensor, dtypes
from uopc.func import Func, Var
from uopc.tensor import TensorError

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")]
each_integer = pytest.mark.parametrize("dtype", INTEGERS)


def pairs(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([low, low + 1, low // 2, max(low, -1), 0, 1, high // 2, high - 1, high], dtype)
    drawn = np.random.default_rng(0).integers(low, high, (2, 70), dtype, endpoint=True)
    return np.concatenate([np.reshape(np.meshgrid(edges, edges), (2, -1)), drawn], 1)


def saturated(values, dtype):
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def check(result, exact, dtype):
    assert (result.numpy().dtype, result.tolist()) == (dtype, exact.tolist())


@each_integer
def test_arithmetic_does_not_wrap(device, dtype):
    (p, q), bits = pairs(dtype).astype(object), np.iinfo(dtype).bits
    a, b = (Tensor(x, device=device) for x in pairs(dtype))
    check(a.saturating_add(b), saturated(p + q, dtype), dtype)
    check(a.saturating_sub(b), saturated(p - q, dtype), dtype)
    check(a.saturating_add(100).saturating_sub(7), saturated(p + 100, dtype) - 7, dtype)
    check(a.halving_add(b), (p + q) // 2, dtype)
    check(a.rounding_halving_add(b), (p + q + 1) // 2, dtype)
    check(a.rounding_shift_right(3), (p + 4) // 8, dtype)
    check(a.absd(b), abs(p - q), f"uint{bits}")
    if bits < 64:
        wide = dtype.replace(str(bits), str(2 * bits))
        check(a.widening_add(b), p + q, wide)
        check(a.widening_sub(b), p - q, f"int{2 * bits}")
        check(a.widening_mul(b), p * q, wide)
        for shift in bits - 1, bits:
            check(a.mul_shift_right(b, shift), saturated(p * q >> shift, dtype), dtype)


@each_integer
def test_saturating_casts(dtype):
    values = pairs(dtype)[0] >> np.arange(151).astype(dtype) % np.iinfo(dtype).bits
    for to in INTEGERS:
        check(Tensor(values).saturating_cast(to), saturated(values.astype(object), to), to)
    ends = np.iinfo(dtype)
    assert Tensor([-1e30, 7.9, 1e30]).saturating_cast(dtype).tolist() == [ends.min, 7, ends.max]


@pytest.mark.parametrize("dtype", INTEGERS[:4])
def test_every_narrow_integer_divides_by_constants(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.arange(low, high + 1)
    a, x = Tensor(values.astype(dtype)), Var("x")
    for divisor in 3, 7, 9, 14, 100, 127, high // 2 + 2, high - 2, high, *([-7, low] * (low < 0)):
        quotients = Func()
        quotients[x] = a[x] // divisor
        result = quotients.vectorize(x, 64).realize(len(values)).numpy()
        np.testing.assert_array_equal(result, np.trunc(values / divisor))


def test_funcs_have_it_too():
    x, func = Var("x"), Func()
    func[x] = (x * 100).saturating_cast(dtypes.uint8).saturating_add(30)
    assert func.realize(4).tolist() == [30, 130, 230, 255]


def test_what_is_refused():
    small = Tensor([1], dtype=dtypes.uint8)
    for message, action in (
        ("needs integers", lambda: small.saturating_add(0.5)),
        ("needs an integer dtype", lambda: small.saturating_cast(dtypes.half)),
        ("twice as wide", lambda: small.long().widening_mul(2)),
        ("from 0 to 15", lambda: small.mul_shift_right(small, 16)),
        ("from 0 to 7", lambda: small.rounding_shift_right(-1)),
    ):
        with pytest.raises(TensorError, match=message):
            action()
    with pytest.raises(OverflowError):
        small.saturating_add(300)
