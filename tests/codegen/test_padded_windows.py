"""Pools and depthwise convolutions, whose loops are cut at the padding where gates are branches."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from uopc import Device, Tensor
from uopc.engine.realize import lower_schedule


@pytest.mark.parametrize("seed", range(24))
def test_padded_windows_of_any_size(seed):
    random = np.random.default_rng(seed)
    dtype = random.choice(["float32", "float64", "int32"])
    size, window = random.integers(7, 70, 2).tolist(), random.integers(1, 8, 2).tolist()
    stride, (top, left) = int(random.integers(1, 4)), random.integers(0, 5, 2).tolist()
    image = random.integers(-9, 9, (2, 3, *size)).astype(dtype)
    filters = random.integers(-9, 9, (3, 1, *window)).astype(dtype)

    def windows(outside):
        edges = (0, 0), (0, 0), (top, top), (left, left)
        padded = np.pad(image, edges, constant_values=outside)
        return sliding_window_view(padded, window, (2, 3))[:, :, ::stride, ::stride]

    def computed(result):
        for item in lower_schedule(result.schedule()):  # whose padding is never a variable
            item.run()
        return result.numpy()

    sums = Tensor(image, "CPU").conv2d(
        Tensor(filters, "CPU"), groups=3, stride=stride, padding=(top, left)
    )
    np.testing.assert_array_equal(computed(sums), (windows(0) * filters[:, None]).sum((-2, -1)))
    largest = Tensor(image, "CPU").pad((left, left, top, top), value=-20).max_pool2d(window, stride)
    np.testing.assert_array_equal(computed(largest), windows(-20).max((-2, -1)))


@pytest.mark.parametrize(("size", "window", "stride"), [(56, 3, 1), (56, 3, 2), (14, 5, 1)])
def test_neon_tests_no_lane_of_a_padded_window(size, window, stride):
    if "AArch64" not in Device["CPU"].description:
        pytest.skip("needs NEON's schedule")
    image = Tensor.empty(1, 16, size, size, device="CPU")
    filters = Tensor.empty(16, 1, window, window, device="CPU")
    sums = image.conv2d(filters, groups=16, stride=stride, padding=window // 2)
    (item,) = lower_schedule(sums.schedule())
    assert "fmla" in item.prg.p.src and "umov" not in item.prg.p.src
