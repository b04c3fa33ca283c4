"""A product whose sum is too long for its panels to stay in the cache is cut along that sum."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Tensor


@pytest.mark.parametrize("terms", [(4096,), (6145,), (20011,), (7, 1000), (3000, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_long_product_has_partial_results(terms, dtype):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (*terms, side)).astype(dtype) for side in (17, 20))
    x, y = Tensor(a, "CPU"), Tensor(b, "CPU")
    product = (x[..., None] * y[..., None, :]).sum(tuple(range(len(terms))))
    assert max(item.outputs[0].size for item in product.schedule()) >= 2 * 17 * 20
    assert_array_equal(product.numpy(), a.reshape(-1, 17).T @ b.reshape(-1, 20))
