"""Values that are stored because the kernel that reads them would compute them slowly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uopc
from uopc import Tensor

VALUES = np.random.default_rng(0).standard_normal((40, 30, 50), np.float32)


def launches_for(tensor):
    with uopc.profile() as profile:
        tensor.realize()
    return sum(kernel.calls for kernel in profile.kernels)


@pytest.mark.parametrize(("axes", "launches"), [((0, 1, 2), 2), ((2, 1, 0), 1), ((0, 2), 1)])
def test_a_first_axis_is_joined_apart_below_two_others(axes, launches):
    rolled = Tensor(VALUES, "CPU").roll([3] * len(axes), axes)
    assert launches_for(rolled) == launches
    assert_array_equal(rolled.numpy(), np.roll(VALUES, 3, axes))


@pytest.mark.parametrize(("axis", "launches"), [(2, 2), (0, 1)])
def test_the_factors_of_a_running_product_are_made_in_lanes(axis, launches):
    products = (Tensor(VALUES, "CPU").tanh() * 0.1 + 1).cumprod(axis)
    assert launches_for(products) == launches
    assert_allclose(products.numpy(), (np.tanh(VALUES) * 0.1 + 1).cumprod(axis), rtol=1e-5)


def test_scattered_values_are_made_in_lanes():
    places = Tensor(np.broadcast_to(np.arange(50)[::-1], VALUES.shape).copy(), "CPU")
    x = Tensor(VALUES, "CPU")
    plain, costly = (Tensor(VALUES, "CPU").scatter(2, places, y) for y in (x * 2, x.tanh()))
    assert launches_for(costly) == launches_for(plain) + 1
    assert_allclose(costly.numpy(), np.tanh(VALUES)[..., ::-1], rtol=1e-6)


def test_nearest_resampling_needs_no_tables():
    picked = Tensor(VALUES, "CPU").interpolate((19, 32), "nearest")
    assert launches_for(picked) == 1
    rows, columns = np.arange(19) * 30 // 19, np.arange(32) * 50 // 32
    assert_array_equal(picked.numpy(), VALUES[:, rows][..., columns])
