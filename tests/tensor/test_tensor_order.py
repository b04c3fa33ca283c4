"""Scans, sorting and compaction, at the lengths where their methods change."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uopc
from uopc import Tensor, TinyJit, Variable, _core

KEYS = ["float32", "float64", "int32", "int64", "uint32", "uint64"]


def bits(array):
    return array.view(f"u{array.itemsize}")


def samples(dtype, shape):
    """Arrays that lead to each way of sorting."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    raw = np.frombuffer(random.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)
    if dtype.kind == "f":
        rare = np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1], dtype)
    else:
        rare = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    few = random.integers(0, 3, shape).astype(dtype)
    close = (bits(random.choice(rare, shape)) ^ (bits(raw) & 7)).view(dtype)
    rising = np.sort(raw)
    return [raw, random.choice(rare, shape), few, close, rising, rising[..., ::-1], few * 0]


def stable_order(array, descending):
    ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
    return (-ranks if descending else ranks).argsort(stable=True)


def check_sorting(dtype, shape):
    length = shape[-1]
    for number, array in enumerate(samples(dtype, shape)):
        x, descending = Tensor(array, "CPU"), (number + length) % 2 == 1
        order = stable_order(array, descending)
        values = bits(np.take_along_axis(array, order, -1))
        assert_array_equal(bits(x.sort(-1, descending)[0].numpy()), values)
        assert_array_equal(x.argsort(-1, descending).numpy(), order)
        for k in {1, length // 4, length - 1}:
            top, places = x.topk(k, largest=descending)
            Tensor.realize(top, places)
            assert_array_equal(bits(top.numpy()), values[..., :k])
            assert_array_equal(places.numpy(), order[..., :k])


def check_all_lengths(dtype):
    for length in 1, 2, 5, 8, 9, 16, 17, 33, 64, 65, 128, 129, 256, 257, 1001:
        check_sorting(dtype, (3, length))


@pytest.mark.parametrize("dtype", KEYS)
def test_sorting_is_stable_and_keeps_every_bit(dtype):
    check_all_lengths(dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("shape", [(20_011,), (301, 70)])
def test_threads_share_a_row_or_many(dtype, shape):
    check_sorting(dtype, shape)


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_sorting_with_fewer_instructions(isa):
    code = f"import runpy; *map(runpy.run_path({__file__!r})['check_all_lengths'], ['f4', 'f8']),"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"UOPC_ISA": isa}, check=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float32", "int64"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sorting_any_dtype_along_any_axis(dtype, axis):
    array = np.random.default_rng(0).integers(-2, 3, (3, 5, 4)).astype(dtype)
    values, order = Tensor(array).sort(axis)
    assert_array_equal(values.numpy(), np.sort(array, axis), strict=True)
    assert_array_equal(order.numpy(), array.argsort(axis, stable=True))


@pytest.mark.parametrize("requires_grad", [None, True])
def test_the_gradient_of_sorted_values_goes_back_to_their_places(requires_grad):
    x = Tensor([[3.0, 1], [1, 5], [2, 4]], requires_grad=requires_grad)
    weights = Tensor([[1.0], [2], [3]])
    (slope,) = (x.sort(0)[0] ** 2 * weights).sum().gradient(x)
    (curvature,) = slope.sum().gradient(x)
    assert slope.tolist() == [[18, 2], [2, 30], [8, 16]]
    assert curvature.tolist() == [[6, 2], [2, 6], [4, 4]]


def test_replays_of_changing_lengths():
    array = np.random.default_rng(0).standard_normal((2, 300), np.float32)
    whole = Tensor(array).realize()

    @TinyJit
    def run(length):
        x = whole[:, :length]
        return x.sort()[0], x.topk(2)[1], x.logcumsumexp(1), (x[0] > 0).nonzero(4, -1)

    for length in 2, 300, 3, 257, 64, 65:
        values, top, totals, places = run(Variable("n", 2, 300).bind(length))
        x = array[:, :length]
        assert_array_equal(values.numpy(), np.sort(x))
        assert_array_equal(top.numpy(), (-x).argsort()[:, :2])
        assert_allclose(totals.numpy(), np.logaddexp.accumulate(x, 1), atol=1e-5)
        assert places.flatten().tolist() == [*np.flatnonzero(x[0] > 0), *[-1] * 4][:4]


@pytest.mark.parametrize(
    ("name", "outputs", "numbers"),
    [
        ("sort", [(4, "float32"), (4, "int32")], []),
        ("sort", [(5, "float32"), (5, "int32")], [0]),
        ("sort", [(4, "float32"), (3, "int32")], [0]),
        ("sort", [(4, "float16"), (4, "int32")], [0]),
        ("true_places", [(4, "int32")], []),
    ],
)
def test_a_routine_refuses_operands_that_do_not_suit(name, outputs, numbers):
    blanks = [Tensor.zeros(length, dtype=dtype) for length, dtype in outputs]
    with pytest.raises((TypeError, ValueError), match=name):
        _core.routine(name, blanks, [Tensor([1.0, 2, 3, 4])], numbers)[0].realize()


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 1])
@pytest.mark.parametrize("length", [7, 64, 77, 200_003])
def test_the_places_of_a_mask(share, length):
    mask = np.random.default_rng(0).random(length) < share
    expected = np.flatnonzero(mask).tolist()
    assert Tensor(mask, "CPU").nonzero().flatten().tolist() == expected
    for size in len(expected) // 2, len(expected) + 9:
        found = Tensor(mask, "CPU").nonzero(size, -7).flatten().tolist()
        assert found == (expected + [-7] * 9)[:size]


@pytest.mark.parametrize("lift", [Tensor, np.asarray])
def test_a_mask_over_several_axes_of_a_view(lift):
    array = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    x, mask = Tensor(array), np.arange(12).reshape(4, 3) % 5 < 2
    view, expected = x.transpose(1, 2)[:, :, :, 1:], array.swapaxes(1, 2)[:, :, :, 1:]
    assert_array_equal(view[:, lift(mask)].numpy(), expected[:, mask])
    view[:, lift(mask)] = expected[:, mask] = -expected[:, mask]
    assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize("length", [2, 3, 4, 7, 8, 16, 17, 32, 47, 1043])
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16", "float32", "float64"])
def test_scans_along_and_across_lanes(length, dtype):
    signs = np.random.default_rng(0).choice([-1, 1], (5, length)).astype(dtype)
    for array, axis in (signs, 1), (signs.T.copy(), 0):
        x, walk = Tensor(array), array.cumsum(axis).astype(dtype)
        assert_array_equal(x.cumsum(axis, dtype).numpy(), walk)
        assert_array_equal(x.cumprod(axis).numpy(), array.cumprod(axis))
        assert_array_equal(Tensor(walk).cummax(axis)[0].numpy(), np.maximum.accumulate(walk, axis))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T.flatten(),
        lambda x: x[:, :5].flatten(),
        lambda x: x[::-1, ::-1],
        lambda x: x[0, 0] + x[:1] * 0,
        lambda x: x[x[:, 0] % 3],
    ],
)
def test_a_scan_of_a_view(view):
    array = np.arange(1, 134, dtype=np.int32).reshape(7, 19)
    for axis in 0, -1:
        assert_array_equal(view(Tensor(array)).cumsum(axis).numpy(), view(array).cumsum(axis))


def test_a_scan_is_one_kernel_on_a_processor():
    x = Tensor.empty(1 << 20, device="CPU")
    assert len(x.exp().cumsum().schedule()) == 1


@pytest.mark.parametrize("length", [1, 2, 3, 6, 13])
def test_logcumsumexp_of_far_apart_values(length):
    array = np.float32([-np.inf, -900, 5, -900, 900, 900, 0, 901, -np.inf, 2, np.inf, 1, np.nan])
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(array[:length])
    assert_allclose(Tensor(array[:length]).logcumsumexp().numpy(), expected, rtol=1e-6)
    columns = Tensor(array[:length, None].repeat(2000, 1))  # so many that they are taken in pairs
    assert_allclose(columns.logcumsumexp().numpy()[:, -1], expected, rtol=1e-6)


def test_logcumsumexp_keeps_the_digits_of_small_terms():
    assert_allclose(Tensor([0.0, -30]).logcumsumexp().numpy(), [0, np.exp(-30)], rtol=1e-6)


@pytest.mark.parametrize("length", [5, 301])
def test_logcumsumexp_shares_its_gradient_among_ties(length):
    array = np.random.default_rng(0).integers(-2, 3, length).astype(np.float32)
    x, powers = Tensor(array), np.exp(array.astype(np.float64))
    expected = powers * (1 / powers.cumsum())[::-1].cumsum()[::-1]
    assert_allclose(x.logcumsumexp().sum().gradient(x)[0].numpy(), expected, rtol=1e-4)


def test_sorting_inside_a_loop():
    array = np.random.default_rng(0).standard_normal((3, 9), np.float32)
    _, rows = uopc.scan(lambda state, x: (state, x.sort()[0].cumsum()), Tensor(0), Tensor(array))
    assert_allclose(rows.numpy(), np.sort(array).cumsum(1), atol=1e-6)
