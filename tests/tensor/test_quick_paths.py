"""What the core answers at once must be what the general way would give."""

import itertools
import threading

import numpy as np
import pytest

from uopc import Tensor, Variable
from uopc.helpers import NO_GRAD, Context

ENDS = (None, -(2**70), -6, -2, 0, 1, 5, 2**70)


def layout(tensor):
    return tensor.shape, tensor.lazydata.st


@pytest.mark.parametrize("step", [None, 2, -1, -3, 2**70, -(2**70)])
def test_a_slice_of_ints_is_the_view_that_one_of_numpys_ints_is(step):
    x = Tensor.empty(3, 5)
    for start, stop in itertools.product(ENDS, ENDS):
        item = slice(start, stop, step)
        assert layout(x[-1, None, item]) == layout(x[np.int64(-1), None, item])
        assert x[..., item].shape == (3, len(range(5)[item]))


def test_plain_indices_pass_over_an_axis_whose_length_is_a_variable():
    array = np.arange(24).reshape(2, 4, 3)
    x = Tensor(array)[:, : Variable("n", 1, 4).bind(3)]
    np.testing.assert_array_equal(x[1, :, ::-2].numpy(), array[1, :3, ::-2])
    np.testing.assert_array_equal(x[..., None, -1].numpy(), array[:, :3, None, -1])
    np.testing.assert_array_equal(x[0, -1].numpy(), array[0, 2])


@pytest.mark.parametrize("index", [3, -4, 2**70, (0, 0, 0), (..., ...)])
def test_a_plain_index_that_does_not_suit_the_shape_is_refused(index):
    with pytest.raises(IndexError):
        Tensor.empty(3, 5)[index]


@pytest.mark.parametrize("shapes", [((), (2,)), ((3,), (1,)), ((2, 3, 4), (3, 4, 5))])
def test_a_product_names_the_shapes_that_do_not_fit(shapes):
    with pytest.raises(RuntimeError) as raised:
        Tensor.empty(shapes[0]) @ Tensor.empty(shapes[1])
    assert f"{shapes[0]} and {shapes[1]}" in str(raised.value)


def test_each_change_of_a_setting_is_seen_by_the_next_op():
    x, seen = Tensor([1.0], requires_grad=True), []

    def look():
        seen.append(bool((x + 1).requires_grad))

    look()
    try:
        NO_GRAD.value = 1
        look()
        with Context(NO_GRAD=0):
            look()
            NO_GRAD.value = 1
            look()
    finally:
        NO_GRAD.value = 0
    look()
    other = threading.Thread(target=Context(NO_GRAD=1)(look))
    other.start()
    other.join()
    look()
    assert seen == [True, False, True, False, True, False, True]
