"""Ops that have one way for usual operands and another for huge or special ones."""

import numpy as np
import pytest
from elementwise import bits, evaluate, storage

from uopc import Tensor, dtypes
from uopc.ops import Ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_width = pytest.mark.parametrize("lanes", [1, 3, 4, 16])


def sorted_and_mixed(a, b, key):
    order = np.append(np.argsort(key), np.arange(len(a)))
    return a[order], b[order]


def integer_pairs(t):
    rng, width = np.random.default_rng(0), 8 * t.itemsize
    a, b = np.frombuffer(rng.bytes(8000 * t.itemsize), t).reshape(2, -1)
    a, b = (x >> rng.integers(0, width, len(x)).astype(t) for x in (a, b))
    edges = np.add.outer([0, 2**51, -(2**51), 2**52, -(2**63)], [-1, 0, 1]).ravel().astype(t)
    more_a, more_b = np.meshgrid(edges, edges)
    multiples = a // np.where(b == 0, 1, b) * b
    a = np.concatenate([a, multiples, multiples - t.type(1), more_a.ravel()])
    b = np.concatenate([b, b, b, more_b.ravel()])
    return sorted_and_mixed(a, b, np.maximum(abs(a), abs(b)))


@each_width
@pytest.mark.parametrize("dtype", [dtypes.int64, dtypes.uint64], ids=str)
def test_long_integers(device, dtype, lanes):
    a, b = integer_pairs(storage(dtype))
    both = lambda x, y: [x.alu(Ops.IDIV, y), x.alu(Ops.MOD, y)]  # noqa: E731
    quotient, rest = evaluate(device, both, [(dtype, a), (dtype, b)], lanes)
    np.testing.assert_array_equal(rest, np.fmod(a, b))
    np.testing.assert_array_equal(quotient, (a - rest) // b)


@pytest.mark.parametrize("t", ["i1", "u1", "i4", "i8", "u8"])
def test_floored_integers(device, t):
    a, b = integer_pairs(np.dtype(t))
    for divisor in b, 1, 7, 8, 0, *([-1, -7] if t[0] == "i" else []):
        given = Tensor(divisor) if divisor is b else divisor
        np.testing.assert_array_equal((Tensor(a) // given).numpy(), a // divisor, strict=True)
        np.testing.assert_array_equal((Tensor(a) % given).numpy(), a % divisor, strict=True)


def float_pairs(t):
    rng, info = np.random.default_rng(0), np.finfo(t)
    b = rng.uniform(-4, 4, 3000).astype(t)
    multiples = (b * np.exp2(rng.uniform(0, info.nmant + 3, len(b))).round()).astype(t)
    edges = [0, 1, 3, np.inf, np.nan, info.max, info.tiny, 3 * info.smallest_subnormal]
    more_a, more_b = np.meshgrid(*[np.array([*edges, *np.negative(edges)], t)] * 2)
    any_a, any_b = np.frombuffer(rng.bytes(2000 * t.itemsize), t).reshape(2, -1)
    a = np.concatenate([multiples, np.nextafter(-multiples, t.type(0)), more_a.ravel(), any_a])
    b = np.concatenate([b, b, more_b.ravel(), any_b])
    return sorted_and_mixed(a, b, abs(a / b))


def assert_same_bits(got, wanted):
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(bits(got)[got == got], bits(wanted)[got == got])


@each_width
@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.float32, dtypes.float64], ids=str)
def test_remainders_of_floats(device, dtype, lanes):
    a, b = float_pairs(storage(dtype))
    (rest,) = evaluate(device, lambda x, y: [x.alu(Ops.MOD, y)], [(dtype, a), (dtype, b)], lanes)
    assert_same_bits(rest, np.fmod(a, b))


@pytest.mark.parametrize("t", ["f4", "f8"])
def test_floored_floats(device, t):
    a, b = float_pairs(np.dtype(t))
    for divisor in b, 0.75, -3, 1e-300, np.inf:
        given = Tensor(divisor) if divisor is b else divisor
        assert_same_bits((Tensor(a) // given).numpy(), a // divisor)
        assert_same_bits((Tensor(a) % given).numpy(), a % divisor)


@pytest.mark.parametrize("t", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_powers_wrap(device, t):
    a, b = integer_pairs(np.dtype(t))
    b &= np.iinfo(t).max
    np.testing.assert_array_equal((Tensor(a) ** Tensor(b)).numpy(), a**b, strict=True)


@pytest.mark.parametrize("t", ["f2", "f4", "f8"])
def test_ordering_with_nans_and_zeros(device, t):
    a, b = float_pairs(np.dtype(t))
    np.testing.assert_array_equal((Tensor(a) <= Tensor(b)).numpy(), a <= b)
    np.testing.assert_array_equal((Tensor(a) >= 0).numpy(), a >= 0)
    np.testing.assert_array_equal(Tensor(a).minimum(Tensor(b)).numpy(), np.minimum(a, b))
