"""Elementwise kernels that share their operands are one kernel with several outputs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Context, GlobalCounters, Tensor, TinyJit, Variable, nn


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def outputs_of(*tensors):
    return [len(item.outputs) for item in Tensor.schedule(*tensors)]


def test_a_function_and_its_gradient_store_nothing_else(device):
    x, seed = map(Tensor, normal(2, 37, 41))

    def both():
        y = x.tanh()
        return y, *y.gradient(x, gradient=seed)

    assert outputs_of(*both()) == [2]
    together, apart = both(), [both()[0], both()[1]]
    Tensor.realize(*together)
    assert_array_equal([y.numpy() for y in together], [y.numpy() for y in apart])


def test_a_value_that_is_read_at_other_places_is_finished_first(device):
    array = normal(40, 40)
    x = Tensor(array)
    y = (x + 1).contiguous()
    assert outputs_of(y, y + y.T + x) == [1, 1]
    assert_array_equal((y + y.T + x).numpy(), (array + 1) + (array + 1).T + array)


def test_a_kernel_is_not_put_off_past_one_that_reads_it(device):
    array = normal(40, 40).round()
    x = Tensor(array)
    y = x + 1
    z = x * y * y.max(1, keepdim=True)
    Tensor.realize(y, z)
    assert_array_equal(z.numpy(), array * (array + 1) * (array + 1).max(1, keepdims=True))


@pytest.mark.parametrize("count", [2, 8, 9, 40])
def test_outputs_of_several_dtypes_and_a_varying_length(count, device):
    array = (normal(100) * 9).round()
    x = Tensor(array)[: Variable("n", 1, 100).bind(77)]
    dtypes = ["float32", "int32", "bool"]
    results = [(x + k).cast(dtypes[k % 3]) for k in range(count)]
    GlobalCounters.reset()
    Tensor.realize(*results)
    assert GlobalCounters.kernel_count == -(-count // 8)
    for k, result in enumerate(results):
        assert_array_equal(result.numpy(), (array[:77] + k).astype(dtypes[k % 3]))


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit], ids=["plain", "TinyJit"])
def test_two_tensors_that_are_updated_from_one_another(wrap, device):
    a, b = normal(2, 67, 67)
    x, y = Tensor(a), Tensor(b)

    @wrap
    def step():
        new_x, new_y = y + 1, x - y
        Tensor.realize(x.assign(new_x), y.assign(new_y))

    for _ in range(5):
        step()
        a, b = b + 1, a - b
    assert_array_equal([x.numpy(), y.numpy()], [a, b])


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit], ids=["plain", "TinyJit"])
def test_adam_updates_a_weight_and_its_moments_at_once_and_in_place(wrap, device, monkeypatch):
    weight = Tensor(normal(64, 64))
    optimizer = nn.optim.Adam([weight])
    weight.grad, step, seen = Tensor(normal(64, 64)), wrap(optimizer.step), []
    with Tensor.train():
        for _ in range(4):
            step()
        before = GlobalCounters.mem_used
        monkeypatch.setattr("builtins.print", lambda *_: seen.append(GlobalCounters.mem_used))
        with Context(DEBUG=2):
            step()
    assert len(seen) == 2 and max(seen) - before < 64 * 64
