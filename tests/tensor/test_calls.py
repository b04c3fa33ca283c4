"""Funcs and hand-built kernels as nodes of the tensor graph."""

import pickle
from unittest import mock

import numpy as np
import pytest
from handbuilt import loop
from numpy.testing import assert_array_equal

import uopc
from uopc import Context, GlobalCounters, Tensor, TinyJit, UOp, Variable, dtypes
from uopc.engine.realize import run_schedule
from uopc.func import Func, Param, Var
from uopc.ops import Ops

pytestmark = pytest.mark.usefixtures("device")
x, y = Var("x"), Var("y")
PIXELS = np.arange(12 * 17, dtype=np.int32).reshape(12, 17) % 23


def box_sums():
    image, rows, box = Param(dtypes.int32, 2, "image"), Func("rows"), Func("box")
    rows[y, x] = image.clamped(y, x - 1) + image.clamped(y, x + 1)
    box[y, x] = rows[y - 1, x] + rows[y + 1, x]
    rows.compute_root()
    return image, box


def expected_sums(array):
    padded = np.pad(array, 1, "edge")
    rows = padded[:, :-2] + padded[:, 2:]
    return rows[:-2] + rows[2:]


def test_a_lazy_func_runs_nothing_until_it_is_read():
    image, box = box_sums()
    image.set(Tensor(PIXELS).T + 1)
    before = GlobalCounters.kernel_count
    result = box.tensor((17, 12)) * 2
    assert GlobalCounters.kernel_count == before
    assert_array_equal(result.numpy(), expected_sums(PIXELS.T + 1) * 2)


def test_a_lazy_func_keeps_the_values_that_its_inputs_had():
    image, box = box_sums()
    source = Tensor(PIXELS)
    image.set(source)
    first = box.tensor(PIXELS.shape)
    source += 5
    second = box.tensor(PIXELS.shape)
    image.set(second)
    third = box.tensor(PIXELS.shape)
    assert_array_equal(third.numpy(), expected_sums(expected_sums(PIXELS + 5)))
    assert_array_equal(second.numpy(), expected_sums(PIXELS + 5))
    assert_array_equal(first.numpy(), expected_sums(PIXELS))


def test_a_func_with_no_inputs_can_be_computed_again_after_its_result_has_changed():
    ramp = Func("ramp")
    ramp[x] = x * 2
    for make in (ramp.tensor, ramp.realize, ramp.tensor):
        result = make(4)
        assert result.tolist() == [0, 2, 4, 6]
        result[1:3] = 9
        assert result.tolist() == [0, 9, 9, 6]
    assert ramp.tensor(0).tolist() == []


def test_the_kernels_of_a_func_are_in_the_schedule_and_the_profile():
    image, box = box_sums()
    image.set(PIXELS)
    result = box.tensor(PIXELS.shape) + 1
    items = result.schedule()
    assert [item.ast.op for item in items] == [Ops.KERNEL, Ops.KERNEL, Ops.SINK]
    assert items[0].outputs == items[1].inputs and items[1].outputs == items[2].inputs
    run_schedule(items)
    assert_array_equal(result.numpy(), expected_sums(PIXELS) + 1)
    with uopc.profile() as profile:
        box.tensor(PIXELS.shape).realize()
    assert "func_rows" in str(profile) and "func_box" in str(profile)


def test_the_producers_of_a_func_are_not_among_its_outputs():
    image, rows, box = Param(dtypes.int32, 2), Func("rows"), Func("box")
    rows[y, x] = image[y, x] + 1
    box[y, x] = rows[y, x] * 2
    rows.compute_at(box, y)
    image.set(PIXELS)
    (item,) = box.tensor(PIXELS.shape).schedule()
    assert (item.outputs, item.inputs) == (item.bufs[:1], item.bufs[1:]) and len(item.bufs) == 2


def test_an_input_that_is_copied_into_order_goes_on_sharing_its_memory():
    array, same = PIXELS.copy().T, Func("same")
    shared, replayed = Tensor.from_dlpack(array, device="CPU"), TinyJit(lambda t: t + 0)
    same[y, x] = shared[y, x]
    for value in range(4):
        array[0, 0] = value
        assert replayed(shared)[0, 0].item() == same.realize(array.shape)[0, 0].item() == value


def test_an_assignment_that_is_made_while_an_input_is_computed_is_kept():
    source, same = Tensor.full((4,), 3), Func("same")
    same[x] = source[x]
    with mock.patch("builtins.print", lambda *_: source.assign(7)), Context(DEBUG=2):
        same.realize(4)
    assert source.tolist() == [7] * 4


def test_gradients_flow_through_a_lazy_func():
    weight, twice = Tensor([1.0, 2.0], requires_grad=True), Func("twice")
    twice[x] = weight[x] * 2
    (twice.tensor(2) * weight).sum().backward()
    assert weight.grad.tolist() == [4, 8]


def test_a_lazy_func_can_be_pickled():
    image, box = box_sums()
    image.set(PIXELS)
    restored = pickle.loads(pickle.dumps(box.tensor(PIXELS.shape)))
    assert_array_equal(restored.numpy(), expected_sums(PIXELS))


def sum_and_difference(total, difference, a, b):
    i = loop(5)
    first, second = a.index(i).load(), b.index(i).load()
    return total.index(i).store(first + second).sink(difference.index(i).store(first - second))


def test_the_outputs_of_a_custom_kernel_share_one_launch():
    a, b = Tensor([1, 2, 3, 4, 5]), Tensor([5, 5, 5, 5, 5])
    total, difference, *same = a.custom_kernel(b, a, b, fxn=sum_and_difference)
    both = total * difference
    assert [item.ast.op for item in both.schedule()].count(Ops.KERNEL) == 1
    assert both.tolist() == [-24, -21, -16, -9, 0]
    assert [t.tolist() for t in same] == [a.tolist(), b.tolist()] == [[1, 2, 3, 4, 5], [5] * 5]


def test_each_output_of_a_custom_kernel_can_be_computed_alone():
    a = Tensor.arange(5)
    results = Tensor.zeros(5, dtype=dtypes.int).custom_kernel(a, a * 3, a, fxn=sum_and_difference)
    assert results[1].tolist() == [0, 2, 4, 6, 8]
    assert results[0].tolist() == [0, 4, 8, 12, 16]


def test_a_custom_kernel_keeps_what_it_does_not_store_and_may_write_any_argument():
    def add_first_row(source, unused, target):
        i, source, target = loop(3), source.flatten(), target.flatten()
        return target.index(i).store(target.index(i).load() + source.index(i).load()).sink()

    source, target = Tensor([[1.0, 4], [2, 5], [3, 6]]).T, Tensor.ones(2, 3)
    result = source.custom_kernel(Tensor.empty(0), target, fxn=add_first_row)[2]
    assert result.tolist() == [[2, 3, 4], [1, 1, 1]] and target.tolist() == [[1] * 3] * 2


def test_a_custom_kernel_is_replayed_with_the_values_of_its_variables():
    def mark(tensor, place):
        def kernel(pointer):
            return pointer.index(place).store(UOp.const(dtypes.int, 7)).sink()

        return tensor.custom_kernel(fxn=kernel)[0]

    replayed, place = TinyJit(mark), Variable("place", 0, 3)
    for i in (0, 1, 2, 3):
        expected = [7 if k == i else i for k in range(4)]
        assert replayed(Tensor([i] * 4), place.bind(i)).tolist() == expected
    assert replayed.why_not_replayed is None


def test_a_custom_kernel_that_would_stray_is_refused():
    short = Tensor([1, 2, 3])
    with pytest.raises(ValueError, match="has 3 elements, but needs 5"):
        short.custom_kernel(short, short, short, fxn=sum_and_difference)[0].realize()
    assert short.tolist() == [1, 2, 3]


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("wrap", [lambda function: function, TinyJit])
def test_a_refused_custom_kernel_leaves_the_updates_that_came_before_it(wrap, is_first):
    count, target = (Tensor(np.zeros(2048, np.int32)).realize() for _ in range(2))

    @wrap
    def step(place):
        def kernel(pointer):
            return pointer.index(place).store(UOp.const(dtypes.int, 7)).sink()

        if not is_first:
            count.assign(count + 1).realize()
        marked = target.custom_kernel(fxn=kernel)[0].realize()
        if is_first:
            count.assign(count + 1).realize()
        return marked

    place = Variable("place", 0, 9999)
    for i in range(4):
        step(place.bind(i))
    with pytest.raises(ValueError, match="has 2048 elements"):
        step(place.bind(9999))
    assert count[0].item() == (4 if is_first else 5)


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda p: p.index(0).load(), TypeError, "must be a SINK"),
        (lambda p: p.index(0).load().sink(), ValueError, "stores to none"),
        (lambda p: UOp.placeholder((1,), p.dtype, 1)[0].store(p[0]).sink(), ValueError, "given"),
        (lambda p: p[0].store(UOp(Ops.SQRT, p.dtype, (loop(2),))).sink(), TypeError, "ill-typed"),
        (lambda p: None, TypeError, "UOp"),
    ],
)
def test_a_bad_custom_kernel_is_refused(kernel, error, message):
    with pytest.raises(error, match=message):
        Tensor([1.0]).custom_kernel(fxn=kernel)


def test_a_gradient_through_a_custom_kernel_is_refused():
    weight = Tensor([1.0] * 5, requires_grad=True)
    total = weight.custom_kernel(weight, weight, weight, fxn=sum_and_difference)[0]
    with pytest.raises(RuntimeError, match="has no gradient"):
        total.sum().backward()
