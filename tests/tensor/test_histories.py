"""Values that are detached or never read keep no more memory as the steps go by, and a program
can tell nothing else of that."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uopc import Context, GlobalCounters, Tensor, TinyJit, _core, nn

SIDE = 128
MATRIX_BYTES = 4 * SIDE * SIDE


def matrix(seed):
    return np.random.default_rng(seed).standard_normal((SIDE, SIDE), np.float32) / SIDE


def train(wrap):
    weight = Tensor(matrix(0))
    optimizer = nn.optim.SGD([weight], 0.01)

    @wrap
    def step(state, x):
        state = (state @ weight + x).tanh()
        loss = state.square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return state.detach(), loss

    return weight, step


def truncated(kept, weight, step, x):
    kept[0] = step(kept[0], x)[0]


def logged(kept, weight, step, x):
    kept.append(step(x, x)[1].detach())


def summed(kept, weight, step, x):
    kept[1] = kept[1] + step(x, x)[1].detach()


def averaged(kept, weight, step, x):
    step(x, x)
    kept[0] = kept[0] * 0.9 + weight.detach() * 0.1


def averaged_in_place(kept, weight, step, x):
    step(x, x)
    with Context(NO_GRAD=1):
        kept[0].assign(kept[0] * 0.9 + weight * 0.1)


def evaluated(kept, weight, step, x):
    kept[1] += ((x @ weight).argmax(1) == Tensor(np.arange(SIDE))).sum()


def statistics(kept, weight, step, x):
    kept[0] = kept[0] * 0.9 + x.mean(0) * 0.1


def accumulated(kept, weight, step, x):
    (x @ weight).tanh().sum().backward()
    kept[0] = weight.grad


def run(habit, wrap, steps, reads_all=False):
    """What is kept at the end, and the most memory that was in use on the way."""
    weight, step = train(wrap)
    kept, before, most = [Tensor(matrix(1)), Tensor(0.0)], GlobalCounters.mem_used, 0
    with Tensor.train():
        for number in range(steps):
            habit(kept, weight, step, Tensor(matrix(number)))
            if reads_all:
                Tensor.realize(*kept)
            most = max(most, GlobalCounters.mem_used - before)
    return [tensor.numpy() for tensor in kept], most


HABITS = [
    truncated,
    logged,
    summed,
    averaged,
    averaged_in_place,
    evaluated,
    statistics,
    accumulated,
]


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit], ids=["plain", "TinyJit"])
@pytest.mark.parametrize("habit", HABITS)
def test_memory_does_not_grow_with_the_steps(habit, wrap):
    run(habit, wrap, 40)  # by which time what earlier tests left behind has been seen to
    values, most = run(habit, wrap, 200)
    assert most < 50 * MATRIX_BYTES
    for value, expected in zip(values, run(habit, wrap, 200, reads_all=True)[0], strict=True):
        assert_allclose(value, expected, rtol=1e-3, atol=1e-5)


def fill_memory():
    """Enough for the graphs to be looked at several times."""
    return [Tensor(np.zeros(1 << 20, np.float32)) for _ in range(40)]


def test_gradients_still_reach_a_tensor_that_did_not_ask_for_them():
    x, total = Tensor(np.ones(SIDE, np.float32)), Tensor(0.0)
    for number in range(40):
        total = total + (Tensor(np.full((SIDE, SIDE), number, np.float32)) @ x).sum()
    before = GlobalCounters.mem_used
    copy = total.detach() + sum(Tensor(matrix(number)).sum() for number in range(40))
    fill_memory()
    assert GlobalCounters.mem_used < before + 20 * MATRIX_BYTES
    assert_array_equal(total.gradient(x)[0].numpy(), np.full(SIDE, SIDE * sum(range(40))))
    assert not copy.gradient(x)[0].numpy().any()


def test_gradients_still_reach_old_versions_of_a_weight():
    weight, total = Tensor(np.zeros((SIDE, SIDE), np.float32), requires_grad=True), 0
    for _ in range(40):
        total = total + weight.square().sum()
        weight.assign(weight.detach() + 1).realize()
    total.backward()
    assert (weight.grad.numpy() == 2 * sum(range(40))).all()


def test_an_expression_of_a_few_temporaries_stays_lazy():
    product = (Tensor(matrix(0)) @ Tensor(matrix(1))).sum()
    fill_memory()
    assert product.schedule()


def test_a_value_that_is_larger_than_what_it_keeps_stays_lazy():
    row = sum(Tensor(matrix(number)).flatten() for number in range(40))
    square = row[:, None] * row
    del row
    before = GlobalCounters.mem_used
    fill_memory()
    assert GlobalCounters.mem_used <= before and square.schedule()


def test_a_bad_index_is_raised_only_where_it_is_read():
    total = sum(Tensor(matrix(k))[Tensor(np.full(300, 4 * k))].sum() for k in range(40))
    fill_memory()
    with pytest.raises(IndexError, match="out of range"):
        total.item()


def test_writes_to_shared_memory_still_show():
    array = np.zeros(1, np.float32)
    total = Tensor.from_dlpack(array, device="CPU").detach()
    for _ in range(40):
        total = total + Tensor(np.zeros((SIDE, SIDE), np.float32), device="CPU").sum()
    fill_memory()
    array[0] = 3
    assert total.item() == 3


def test_a_counter_that_is_never_read_keeps_few_nodes():
    x, count, nodes = Tensor([1.0]), Tensor([0]), []
    for _ in range(3):
        for _ in range(50_000):
            count += 1
            (x + 1).realize()
        nodes.append(_core.live_nodes())
    assert nodes[-1] - nodes[0] < 50_000 and count.item() == 150_000


@pytest.mark.parametrize("is_computed_first", [False, True])
def test_a_detached_value_that_is_computed_frees_its_graph_at_once(is_computed_first):
    before = GlobalCounters.mem_used
    total = Tensor(matrix(0), requires_grad=True).square().sum(1)
    if is_computed_first:
        total.realize()
    total = total.detach()
    head = total[:2]
    if not is_computed_first:
        total.realize()
    assert GlobalCounters.mem_used - before <= 4 * SIDE
    assert_allclose(total.numpy(), np.square(matrix(0)).sum(1), rtol=1e-5)
    head.assign(0)
    assert total[1].item() == 0


def test_a_detached_value_is_still_a_target_once_its_source_has_gone():
    source = (Tensor([1.0, 2.0], requires_grad=True) * 2).realize()
    detached = source.detach()
    total = detached.square().sum()
    del source
    fill_memory()
    assert total.gradient(detached)[0].tolist() == [4, 8]


def test_a_value_that_cannot_be_computed_is_tried_only_once():
    bad = Tensor([1, SIDE]) * 1
    total = sum(Tensor(matrix(seed))[bad].sum() for seed in range(40))
    others, counts = [], []
    for _ in range(6):
        before = GlobalCounters.kernel_count
        others += [Tensor(matrix(0)) for _ in range(100)]
        counts.append(GlobalCounters.kernel_count - before)
    assert not any(counts[2:])
    with pytest.raises(IndexError, match=f"index {SIDE}"):
        total.item()


@pytest.mark.parametrize("holds_rows", [False, True])
@pytest.mark.parametrize("read", [lambda x, t: x[t : t + 9], lambda x, t: x[Tensor([t, 1])]])
def test_a_buffer_that_is_read_between_its_updates_is_not_copied(holds_rows, read):
    buffer, rows, log = Tensor.zeros(SIDE * SIDE, SIDE).contiguous().realize(), [], []
    before, seen = GlobalCounters.mem_used, []
    note = mock.patch("builtins.print", lambda *_: seen.append(GlobalCounters.mem_used))
    with note, Context(DEBUG=2):
        for step in range(100):
            rows[len(rows) * holds_rows :] = [Tensor(np.full((8, SIDE), step, np.float32))]
            buffer[8 * step : 8 * step + 8] = rows[-1]
            log.append(read(buffer, 8 * step).max().detach())
        assert Tensor.stack(log).tolist() == list(range(100))
    assert max(seen) - before < 1.5 * buffer.nbytes()


@pytest.mark.parametrize("other", [2.0, [2.0, 3.0]])
def test_a_computed_constant_gives_no_short_gradient(other, device):
    target = Tensor(3.0, device)
    value = (target * target + 1) * Tensor(other, device)
    value.realize()
    with pytest.raises(RuntimeError, match="dropped"):
        (value + target).sum().gradient(target)
