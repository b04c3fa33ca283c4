"""Scatters, index checks and updates of parts, at the sizes where their methods change."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import uopc
from uopc import Tensor, Variable


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize(("name", "combine"), [("sum", np.add), ("amax", np.maximum)])
def test_many_values_scattered_into_few_elements(dtype, name, combine):
    random = np.random.default_rng(0)
    places, values = random.integers(-7, -1, 13_001), random.integers(-9, 0, 13_001).astype(dtype)
    target = np.array([-20, 1, 2, -3, 4, 5, -0.0]).astype(dtype)
    for length in 13_001, Variable("n", 1, 13_001).bind(12_345):
        found = Tensor(target).scatter_reduce(
            0, Tensor(places)[:length], Tensor(values)[:length], name
        )
        expected, count = target.copy(), length if isinstance(length, int) else 12_345
        combine.at(expected, places[:count], values[:count])
        assert_array_equal(found.numpy().view("u4"), expected.view("u4"))


def test_the_gradient_of_many_reads_of_a_small_matrix():
    rows, columns = np.random.default_rng(0).integers(0, 3, (2, 9001))
    x, expected = Tensor.ones(3, 4).contiguous(), np.zeros((3, 4))
    np.add.at(expected, (rows, columns), 1)
    assert_array_equal(x[Tensor(rows), Tensor(columns)].sum().gradient(x)[0].numpy(), expected)


def test_indices_whose_number_is_bound_to_zero():
    count = Variable("n", 0, 2)
    x, places = Tensor([1, 2, 3]), Tensor([2, 3]) * 1
    assert [x[places[: count.bind(n)]].tolist() for n in (0, 1)] == [[], [3]]
    with pytest.raises(IndexError, match="index 3"):
        x[places[: count.bind(2)]].tolist()


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("count", [1, 15, 300, 70_001])
def test_one_odd_index_is_found_wherever_it_is(dtype, count):
    x = Tensor([1, 2, 3])
    for place in {0, count // 2, count - 1}:
        indices = np.zeros(count, dtype)
        indices[place] = -1
        assert_array_equal(x[Tensor(indices)].numpy(), np.where(indices, 3, 1))
        for bad in 3, -4:
            indices[place] = bad
            with pytest.raises(IndexError, match=f"index {bad}"):
                x[Tensor(indices)].realize()


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul])
@pytest.mark.parametrize("part", [np.s_[1:], np.s_[::-2, 1:4]])
def test_updating_a_part_takes_one_kernel(update, part):
    array = np.float32([0, -0.0, 1.5, -2, 7, 0] * 5).reshape(6, 5)
    other = array[::-1][part].copy()
    x, y = Tensor(array), Tensor(other)
    x[part] = update(x[part], y)
    with uopc.profile() as run:
        x.realize()
    update(array[part], other)
    assert_array_equal(x.numpy().view("u4"), array.view("u4"))
    assert sum(kernel.calls for kernel in run.kernels) == 1


@pytest.mark.parametrize("dtype", ["float16", "uint8", "int64"])
def test_values_computed_from_other_tensors_are_not_put_aside(dtype):
    whole, part = np.arange(60).reshape(2, -1).astype(dtype), np.full(30, 7, dtype)
    x, y = Tensor(whole), Tensor(part)
    x[0] -= y * y
    x[1] = y + 1
    with uopc.profile() as run:
        x.realize()
    assert_array_equal(x.numpy(), [whole[0] - part * part, part + 1])
    assert sum(kernel.calls for kernel in run.kernels) == 2


def test_updating_a_part_from_another_reads_the_old_values():
    x = Tensor(list(range(40)))
    x[1:] += x[:-1]
    x[:-1] -= x[1:] * 2
    assert x.tolist() == [-2, *(-2 * i - 3 for i in range(1, 39)), 77]
