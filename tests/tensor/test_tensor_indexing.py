"""Indexing and assignment against NumPy."""

import numpy as np
import pytest

from uopc import Tensor, TinyJit, dtypes


def random_index(random, shape):
    items, axis = [], 0
    while axis < len(shape) and random.random() < 0.85:
        size, kind = shape[axis], random.integers(9)
        if kind == 0:
            items.append([None, None, True, False][random.integers(4)])
        elif kind == 1 and not any(item is ... for item in items):
            items.append(...)
            return (*items, *random_slices(random, shape[axis + 1 :][-1:]))
        elif kind in (2, 3) and size:
            items.append(int(random.integers(-size, size)))
            axis += 1
        elif kind in (4, 5) and size:
            items.append(random.integers(-size, size, [(2,), (1,), (3, 1), ()][random.integers(4)]))
            axis += 1
        elif kind == 6:
            items.append(random.random(shape[axis : axis + random.integers(1, 3)]) < 0.5)
            axis += items[-1].ndim
        else:
            items += random_slices(random, [size])
            axis += 1
    return tuple(items)


def random_slices(random, sizes):
    def pick(options):
        return options[random.integers(len(options))]

    ends = [None] * 6 + list(range(-5, 6))
    return [slice(pick(ends), pick(ends), pick([None, 1, 2, -1, -3])) for _ in sizes]


def respelled(random, index):
    """With some arrays as tensors or lists."""
    return tuple(
        [np.asarray, Tensor, np.ndarray.tolist][random.integers(2 + (item.size > 0))](item)
        if isinstance(item, np.ndarray)
        else item
        for item in index
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_indices(seed):
    random = np.random.default_rng(seed)
    for _ in range(250):
        shape = tuple(random.choice([0, 1, 2, 3, 3, 4, 4, 4], random.integers(5)).tolist())
        array, index = random.integers(100, size=shape), random_index(random, shape)
        tensor, ours = Tensor(array), respelled(random, index)
        try:
            expected = np.array(array[index])
        except IndexError:
            with pytest.raises(IndexError):
                tensor[ours]
            continue
        np.testing.assert_array_equal(tensor[ours].numpy(), expected, repr(index), strict=True)
        value = -random.integers(100, size=expected.shape[random.integers(expected.ndim + 1) :])
        array[index] = value
        tensor[ours] = value
        np.testing.assert_array_equal(tensor.numpy(), array, repr(index))


def test_basic_indices_give_views_and_arrays_give_copies():
    x = Tensor.zeros(2, 3)
    view, copied = x[0, 1:], x[[0], 1:]
    x[0] += 1
    view[0] = 5
    x[[1, 1], [0, 0]] += 2
    assert (x.tolist(), copied.tolist()) == ([[1, 5, 1], [2, 0, 0]], [[0, 0]])


def test_assigning_from_an_overlapping_view(device):
    x = Tensor([0, 1, 2, 3])
    x[1:] = x[:-1]
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [2, 1, 0, 0]


def test_narrow_indices_count_from_the_end_of_a_long_axis():
    assert Tensor.arange(1000)[Tensor([-1, -128], dtype=dtypes.int8)].tolist() == [999, 872]


def test_what_has_a_known_size_can_be_replayed():
    @TinyJit
    def positives(x):
        picked, places = x.masked_select(x > 0, 3, -1), (x > 0).nonzero(1, -1)
        x = x * 1
        x[x > 0] = 0
        return picked, places, x

    for values, expected in [([0, 5, -2, 7], [[5, 7, -1], [[1]], [0, 0, -2, 0]])] * 2 + [
        ([0, 0, 0, -1], [[-1, -1, -1], [[-1]], [0, 0, 0, -1]]),
        ([1, 2, 3, 4], [[1, 2, 3], [[0]], [0, 0, 0, 0]]),
    ]:
        assert [result.tolist() for result in positives(Tensor(values))] == expected


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1, 3)])
def test_nonzero_of_any_shape(shape):
    array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape) % 2
    np.testing.assert_array_equal(Tensor(array).nonzero().numpy(), np.argwhere(array))


def test_iteration():
    assert [row.tolist() for row in Tensor([[1], [2]])] == [[1], [2]]
    with pytest.raises(TypeError):
        iter(Tensor(1))
