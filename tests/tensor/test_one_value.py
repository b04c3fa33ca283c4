"""A node has the same bits in whichever kernel computes it, however often."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Tensor


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 3, 203])
def test_no_product_is_fused_into_an_elementwise_sum(length, dtype, device):
    def formulas(a, b, c):
        return [a * b + c, c - a * b, a * b - c * c, a / 4 + b * c]

    arrays = normal(3, length, dtype=dtype)
    results = formulas(*map(Tensor, arrays))
    Tensor.realize(*results)
    assert_array_equal([y.numpy() for y in results], formulas(*arrays))


def test_a_scaled_softmax_of_huge_values(device):
    assert (Tensor([1e10, 1.0]) * 0.7).softmax().tolist() == [1, 0]


def test_a_sum_that_two_kernels_read_parts_of(device):
    y = Tensor(normal(40, 300)) @ Tensor(normal(300, 37))
    row, column = y[5] * 2, y[:, 7] * 2
    del y
    Tensor.realize(row, column)
    assert row[7].item() == column[5].item()


READERS = [
    lambda y: y[3:5] * 1,
    lambda y: y.T * 1,
    lambda y: y.max(-1),
    lambda y: y.double(),
    lambda y: y + Tensor.zeros(y.shape[-1]).contiguous(),
]
SUMS = [
    lambda: Tensor(normal(9, 17, 300)).sum(2),
    lambda: Tensor(normal(130, 6, 5)).sum(0),
    lambda: Tensor(normal(33, 100)) @ Tensor(normal(8, 100)).T,
]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("make", SUMS)
def test_a_sum_agrees_with_what_was_computed_from_it_earlier(make, read, device):
    y = make()
    earlier = read(y).numpy()
    assert_array_equal(read(Tensor(y.numpy())).numpy(), earlier)


@pytest.mark.parametrize("rows", [64, 2048])
@pytest.mark.parametrize("is_read_first", [False, True])
def test_the_gradient_of_a_maximum_of_products_finds_it(is_read_first, rows):
    x, w = Tensor(normal(rows, 300)), Tensor(normal(300, 70))
    bias = Tensor(np.zeros((rows, 70), np.float32), requires_grad=True)
    peaks = ((x @ w) * 0.7 + bias).max(1)
    if is_read_first:
        peaks.realize()
    peaks.sum().backward()
    assert_array_equal(bias.grad.numpy(), np.eye(70)[(x.numpy() @ w.numpy()).argmax(1)])


def test_a_held_sum_that_is_read_in_two_shapes(device):
    x = normal(1, 256)
    square = Tensor(x) @ Tensor(x).T
    total = ((square @ square.T) * square + 1).numpy()
    assert_array_equal(total, square.numpy() * square.numpy() * square.numpy() + 1)


def test_a_held_sum_costs_no_kernel():
    product = Tensor(normal(8, 50)) @ Tensor(normal(50, 8))
    (item,) = (product + 1).relu().schedule()
    assert len(item.outputs) == 2
