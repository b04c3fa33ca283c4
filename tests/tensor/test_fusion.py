"""What shares a kernel, and where a kernel that would take too much is cut."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Device, Tensor
from uopc.engine.realize import get_kernel
from uopc.ops import Ops


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def from_the_right(terms):
    return functools.reduce(lambda total, term: term + total, terms)


def by_halves(terms):
    half = len(terms) // 2
    return by_halves(terms[:half]) + by_halves(terms[half:]) if half else terms[0]


TERMS = {
    "products": lambda x: x @ x.T,
    "rows": lambda x: x.sum(1),
    "elements": lambda x: x * 2,
    "many axes": lambda x: x.reshape(*[2] * 8).sum((0, 2, 4, 6)),
}


@pytest.mark.parametrize("add", [sum, from_the_right, by_halves])
@pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)
@pytest.mark.parametrize("target", ["CPU", "CUDA"])
def test_a_long_sum_is_a_few_scheduled_kernels_that_recur(target, term, add):
    inputs = [Tensor.empty(16, 16, device="CPU").to(target) for _ in range(960)]
    items = [item for item in add(list(map(term, inputs))).schedule() if item.ast.op is Ops.SINK]
    kernels = {item.ast for item in items}
    assert len(kernels) <= 12 and max(len(item.bufs) for item in items) <= 66
    assert all(get_kernel(Device[target].renderer, ast).applied_opts for ast in kernels)


@pytest.mark.parametrize("add", [sum, from_the_right, by_halves])
@pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)
def test_the_pieces_of_a_long_sum_add_up(term, add, device):
    arrays = integers(70, 16, 16)
    total = add([term(Tensor(array)) for array in arrays])
    assert_array_equal(total.numpy(), sum(map(term, arrays)))


@pytest.mark.parametrize("add", [sum, from_the_right])
def test_each_piece_of_a_sum_of_products_computes_some(add):
    items = add([Tensor.empty(16, 16) @ Tensor.empty(16, 16) for _ in range(96)]).schedule()
    assert all(any(node.op is Ops.REDUCE_AXIS for node in item.ast.toposort) for item in items)
    assert max(len(item.inputs) for item in items) <= 9


def test_a_sum_that_two_pieces_read_is_computed_once():
    shared = Tensor.empty(16, 16).sum(1)
    total = sum((Tensor.empty(16, 16).sum(1) for _ in range(64)), shared) + shared
    del shared
    nodes = [node for item in total.schedule() for node in item.ast.toposort]
    assert sum(node.op is Ops.REDUCE_AXIS for node in nodes) == 65


def test_what_is_cheap_to_make_from_a_product_is_not_stored():
    z = Tensor.empty(64, 64) @ Tensor.empty(64, 64)
    square = z * z
    results = [(square + 1).sum(0), (square + z).sum(1), z.max(1)]
    del z, square
    assert len(Tensor.schedule(*results)) == 4


def test_a_product_shares_no_kernel_with_another_kind_of_sum():
    total = Tensor.empty(64, 64) @ Tensor.empty(64, 64) + Tensor.empty(5, 64, 64).sum(0)
    assert len(total.schedule()) == 2


def test_few_large_terms_are_in_memory_at_once():
    items = sum(Tensor.empty(512, 512).cumsum(0) for _ in range(400)).schedule()
    assert max(len(item.inputs) for item in items) <= 80  # eight pieces may be joined
