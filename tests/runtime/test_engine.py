"""What gets fused, what is stored, what is cached and what is freed."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uopc import Context, Device, GlobalCounters, Tensor, TinyJit, Variable
from uopc._core import formula
from uopc.engine.realize import lower_schedule, run_schedule
from uopc.ops import Ops, RewriteTrace

MEGABYTE = 1 << 20


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def kernels_run(action):
    before = GlobalCounters.kernel_count
    action()
    return GlobalCounters.kernel_count - before


def peak_bytes(action, monkeypatch):
    """The most memory in use after any kernel, beyond what was before the first."""
    gc.collect()  # or other tests' tensors could be freed on the way
    before, seen = GlobalCounters.mem_used, []
    with monkeypatch.context() as patch, Context(DEBUG=2):
        patch.setattr("builtins.print", lambda *_: seen.append(GlobalCounters.mem_used))
        action()
    return max(seen) - before


def test_a_fused_expression_allocates_its_output_and_nothing_else(monkeypatch):
    a, b = ones(MEGABYTE), ones(MEGABYTE)
    expression = ((a * b + a) * 0.5 - b).relu()
    assert len(expression.schedule()) == 1
    assert peak_bytes(expression.realize, monkeypatch) == 4 * MEGABYTE


def test_a_product_is_fused_with_what_comes_after():
    assert len((ones(64, 64) @ ones(64, 64).T + ones(64)).relu().schedule()) == 1


def test_expensive_work_is_not_repeated_for_each_reader():
    x = ones(128, 128)
    GlobalCounters.reset()
    (x.exp().sin() @ x).realize()
    assert GlobalCounters.global_ops < 2.1 * 128**3


def test_a_repeated_stencil_costs_each_step_a_bounded_amount():
    x, array = ones(400), np.ones(400, np.float32)
    for _ in range(40):
        x, array = (x[:-2] + x[1:-1] + x[2:]) / 3, (array[:-2] + array[1:-1] + array[2:]) / 3
    GlobalCounters.reset()
    assert_allclose(x.numpy(), array)
    assert GlobalCounters.global_ops < 40 * 400 * 20


def test_intermediates_are_freed_as_the_schedule_runs(monkeypatch):
    x = ones(MEGABYTE)
    for _ in range(20):
        x = (x + 1).contiguous()
    assert peak_bytes(x.realize, monkeypatch) == 2 * 4 * MEGABYTE


def test_a_result_that_another_tensor_needs_is_computed_once():
    product = ones(32, 32) @ ones(32, 32)
    first, second = product @ product, product + 1
    assert kernels_run(first.realize) == 2
    GlobalCounters.reset()
    second.realize()
    assert GlobalCounters.global_ops == 32 * 32


def test_realizing_frees_the_inputs_even_under_other_lazy_tensors():
    before = GlobalCounters.mem_used
    total = ones(MEGABYTE).sum()
    later = total + 1
    total.realize()
    assert GlobalCounters.mem_used - before == 4 and later.item() == MEGABYTE + 1
    del total, later
    assert GlobalCounters.mem_used == before


@pytest.mark.parametrize("wrap", [lambda function: function, TinyJit])
def test_an_update_reuses_the_memory_of_its_target(wrap, monkeypatch):
    big, value = ones(MEGABYTE), ones(3) * 5
    update = wrap(lambda x: big[4:7].assign(x).realize())
    for _ in range(3):
        assert peak_bytes(lambda: update(value), monkeypatch) < 100
    assert big[3:8].tolist() == [1, 5, 5, 5, 1]


def test_memory_stays_flat_while_a_parameter_is_trained():
    weight, used = Tensor(np.ones((64, 64), np.float32), requires_grad=True), []
    for _ in range(12):
        weight.grad = None
        (weight @ weight).square().mean().backward()
        weight -= 1e-4 * weight.grad
        weight.realize()
        used.append(GlobalCounters.mem_used)
    assert used[-1] == used[2]


def test_the_same_python_again_neither_schedules_nor_compiles():
    def run(seed, length):
        x = Tensor(np.random.default_rng(seed).random((5, 7), np.float32))
        head = x.shrink((None, (0, Variable("length", 1, 7).bind(length))))
        return ((head @ head.T).softmax() + Tensor.arange(5) + Tensor.rand(5)).realize()

    run(0, 3)
    second = Tensor(np.zeros((5, 7), np.float32))
    with RewriteTrace() as cold:
        (second @ second.T * 0.37).softmax().realize()
    with RewriteTrace() as warm:
        run(1, 4)
    assert any("codegen" in step.rule.location[0] for step in cold.steps)
    assert not any("codegen" in step.rule.location[0] for step in warm.steps)


def test_an_assigned_constant_is_data_and_not_part_of_its_readers():
    rate, x, graphs = Tensor(0.5), ones(4), set()
    for value in (0.1, 0.2):
        rate.assign(value).realize()
        graphs.add((x * rate).schedule()[-1].ast)
    assert len(graphs) == 1


def test_schedules_carry_copies_and_the_values_of_variables(device):
    other = "INTERP" if Device.DEFAULT != "INTERP" else "CPU"
    for run in (run_schedule, lambda items: [item.run() for item in lower_schedule(items)]):
        x = Tensor([1, 2, 3, 4], other).to(device)
        x[:1].assign(9)
        total = x.shrink(((0, Variable("count", 1, 4).bind(3)),)).sum()
        items = total.schedule()
        assert items[0].ast.op is Ops.COPY and items[0].outputs[0].device == device
        run(items)
        assert kernels_run(total.realize) == 0 and total.item() == 14


def test_one_variable_may_have_two_values_in_a_graph(device):
    data, count = Tensor([1, 2, 4, 8]), Variable("count", 1, 4)
    two, three = (data.shrink(((0, count.bind(n)),)).sum() for n in (2, 3))
    assert (two * 10 + three).item() == 37


def test_a_view_of_a_generated_tensor_computes_only_itself():
    assert_array_equal(Tensor.arange(1 << 30)[-2:].numpy(), [(1 << 30) - 2, (1 << 30) - 1])


def test_a_view_that_repeats_elements_cannot_be_assigned():
    row = ones(3)
    with pytest.raises(ValueError, match=r"\(2, 3\) that repeats"):
        row.expand(2, 3).assign(0)


@pytest.fixture
def processor(device):
    if Device[device].renderer.has_local or int(Device["CPU"].description.split()[-2]) > 16:
        pytest.skip("rows are fused on processors, where there are enough of them for the threads")
    return device


@pytest.mark.parametrize("shape", [(1024, 256), (1021, 67), (5, 509, 131)])
def test_the_passes_over_a_row_are_one_kernel(shape, processor):
    data = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = Tensor(data, processor).realize()
    weights, normal = x.softmax(), x.layernorm()
    assert kernels_run(weights.realize) == kernels_run(normal.realize) == 1
    exact = np.exp(data.astype(np.float64))
    assert_allclose(weights.numpy(), exact / exact.sum(-1, keepdims=True), rtol=1e-5)
    centred = data - data.mean(-1, np.float64, keepdims=True)
    assert_allclose(normal.numpy(), centred / centred.std(-1, keepdims=True), atol=1e-4)


@pytest.mark.parametrize("length", [1024, 1021])
def test_attention_never_stores_all_its_scores(length, processor, monkeypatch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 20, length, 8), np.float32)
    query, key, value = (Tensor(each, processor).realize() for each in (q, k, v))
    result = (query @ key.transpose(1, 2)).softmax() @ value
    assert peak_bytes(result.realize, monkeypatch) == v.nbytes
    weights = np.exp(q[-1].astype(np.float64) @ k[-1].T)
    assert_allclose(result[-1].numpy(), weights / weights.sum(-1)[:, None] @ v[-1], atol=1e-4)


def test_a_row_s_intermediate_is_stored_if_it_is_asked_for(processor):
    x = Tensor(np.arange(1 << 18, dtype=np.float32).reshape(-1, 64), processor)
    peaks = x.max(1, keepdim=True)
    Tensor.realize(shifted := x - peaks, peaks)
    assert kernels_run(peaks.numpy) == 0
    assert_array_equal(peaks.numpy()[:, 0], np.arange(63, 1 << 18, 64))
    assert_array_equal(shifted.numpy(), np.tile(np.arange(-63, 1), (4096, 1)))


@pytest.mark.parametrize("shape", [(768, 700), (1021, 523), (385, 3, 457), (9001, 65)])
def test_large_reductions_down_columns(shape, processor):
    random = np.random.default_rng(0)
    matrix, vector = (random.integers(-9, 9, size).astype(np.float32) for size in (shape, shape[0]))
    x = Tensor(matrix, processor)
    assert_array_equal(x.sum(0).numpy(), matrix.sum(0))
    assert_array_equal(
        (x * x).transpose(0, 1).sum(1).numpy(), (matrix * matrix).swapaxes(0, 1).sum(1)
    )
    assert_array_equal(x.cast("int32").min(0).numpy(), matrix.min(0))
    product = Tensor(vector, processor) @ x.flatten(1) + 1
    assert_array_equal(product.numpy(), vector @ matrix.reshape(len(vector), -1) + 1)


def test_what_only_a_gradient_would_read_is_no_input_of_a_plan(device):
    def doubled(value):
        return (value * 2 + 0.125).tolist()

    x, value = Tensor([1.0, 2.0]).realize(), Tensor([3.0, 4.0]).realize()
    assert doubled(formula("overwritten", x, value)) == [6.125, 8.125]
    assert doubled(value) == [6.125, 8.125]
