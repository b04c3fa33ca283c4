"""A Func with more loops than a survey can describe still gets lanes and threads."""

import numpy as np
from numpy.testing import assert_array_equal

from uopc import Tensor, dtypes
from uopc.func import Func, Param, Var


def test_a_func_that_adds_many_products(device):
    side = 37
    array = np.random.default_rng(0).integers(-2, 3, (70, side, side)).astype(np.float32)
    a, (y, x) = Param(dtypes.float32, 3, "a"), map(Var, "yx")
    total, terms = Func("total"), [Var(f"k{i}", side) for i in range(35)]
    total[y, x] = sum(
        (a[i, y, k] * a[i, k, x]).sum(k) + a[35 + i, k, x].max(k) for i, k in enumerate(terms)
    )
    a.set(Tensor(array))
    expected = (array[:35] @ array[:35]).sum(0) + array[35:].max(1).sum(0)
    assert_array_equal(total.realize((side, side)).numpy(), expected)
    assert any(node.dtype.count > 1 for node in total.compile("CPU").uops)
    assert "threadIdx" in total.compile("CUDA").src
