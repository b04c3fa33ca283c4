"""scan, fori_loop, while_loop and cond, beside the same loops unrolled in Python."""

import _thread
import collections
import signal
import threading

import numpy as np
import pytest

import uopc
from uopc import (
    GlobalCounters,
    Tensor,
    TinyJit,
    Variable,
    cond,
    dtypes,
    fori_loop,
    scan,
    while_loop,
)
from uopc.engine.realize import run_schedule

pytestmark = pytest.mark.usefixtures("device")

Pair = collections.namedtuple("Pair", "first second")


def normal(*shape, seed=0, **options):
    values = np.random.default_rng([seed, *shape]).normal(size=shape) / 2
    return Tensor(values.astype(np.float32), **options)


def unrolled(f, state, xs, reverse=False):
    ys = []
    for t in range(xs.shape[0])[:: -1 if reverse else 1]:
        state, y = f(state, xs[t])
        ys.append(y)
    return state, Tensor.stack(*ys[:: -1 if reverse else 1])


def assert_alike(program, *inputs):
    """`program(scan, *inputs)` gives a number, which is compared along with its gradients."""
    found = []
    for loop in scan, unrolled:
        loss = program(loop, *inputs)
        found.append([x.numpy() for x in (*loss.gradient(*inputs), loss)])
    for ours, expected in zip(*found, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=2e-4, atol=2e-5)


def test_a_running_sum():
    total, sums = scan(lambda c, x: (c + x, c + x), 0, Tensor([1, 2, 3, 4]))
    assert (total.item(), sums.tolist()) == (10, [1, 3, 6, 10])


def test_reverse_keeps_each_row_in_its_place():
    total, before = scan(lambda c, x: (c + x, c), 0, Tensor([1, 2, 3, 4]), reverse=True, unroll=2)
    assert (total.item(), before.tolist()) == (10, [9, 7, 4, 0])


def test_a_length_without_xs():
    state, ys = scan(lambda c, x: ((c[1], c[0] + c[1]), [c[0], x]), (0, 1), length=7)
    assert ys[0].tolist() == [0, 1, 1, 2, 3, 5, 8] and ys[1] is None and state[0].item() == 13


def test_no_trips():
    state, ys = scan(lambda c, x: (c + x, c), Tensor([1.0, 2.0]), Tensor.zeros(0, 2))
    assert (state.tolist(), ys.shape) == ([1, 2], (0, 2))
    assert fori_loop(5, 2, lambda i, x: x + 1, 7).item() == 7
    assert fori_loop(Tensor(5), 2, lambda i, x: x + 1, 7).item() == 7


def test_structures():
    def step(state, x):
        pair = Pair(state["b"].second, state["b"].first)
        return {"b": pair, "e": state["e"], "a": [state["a"][0] + x["u"] * x["v"]]}, Pair(x["u"], 2)

    init = {"a": [0.0], "b": Pair(Tensor([1, 2]), Tensor([3, 4])), "e": Tensor.zeros(0)}
    state, ys = scan(step, init, {"u": Tensor([1.0, 2, 3]), "v": np.float32([4, 5, 6])})
    assert state["a"][0].item() == 32 and state["e"].shape == (0,)
    assert (state["b"].first.tolist(), state["b"].second.tolist()) == ([3, 4], [1, 2])
    assert (ys.first.tolist(), ys.second.tolist()) == ([1, 2, 3], [2, 2, 2])


def test_a_python_number_takes_the_dtype_of_the_body():
    total, _ = scan(lambda c, x: (c + x, None), 0, Tensor([0.5, 0.25]))
    assert (total.dtype, total.item()) == (dtypes.float32, 0.75)
    assert cond(Tensor(True), lambda: 1, lambda: Tensor(0.5)).dtype == dtypes.float32


def test_a_body_is_traced_once_and_nothing_runs_until_it_is_read():
    calls, xs = [], normal(50).realize()
    GlobalCounters.reset()
    total, _ = scan(lambda c, x: (c + x, calls.append(1)), 0.0, xs)
    assert (len(calls), GlobalCounters.kernel_count) == (1, 0)
    assert total.item() == pytest.approx(xs.numpy().sum(), abs=1e-5)


def test_all_outputs_come_from_one_run():
    total, sums = scan(lambda c, x: (c + x, c), 0.0, normal(50))
    total.realize()
    GlobalCounters.reset()
    sums.realize()
    assert GlobalCounters.kernel_count == 0


def test_other_counts_reuse_the_kernels():
    x = normal(40).realize()
    fori_loop(0, 5, lambda i, x: x.sin() * 1.25 + i, x).realize()
    with uopc.profile() as profile:
        for count in 6, 70, 300:
            fori_loop(0, count, lambda i, x: x.sin() * 1.25 + i, x).realize()
    assert profile.kernels and not any(kernel.compile_seconds for kernel in profile.kernels)


def test_while_loop():
    def step(state):
        n, steps = state
        return cond(n % 2, lambda: 3 * n + 1, lambda: n // 2), steps + 1

    assert while_loop(lambda state: state[0] != 1, step, (27, 0))[1].item() == 111


@pytest.mark.parametrize(
    "bound",
    [int, Tensor, lambda n: Variable("n", 0, 100).bind(n)],
    ids=["int", "Tensor", "Variable"],
)
def test_fori_loop_updates_its_state(bound):
    def step(i, table):
        table[i] = table[i - 1] + table[i - 2]
        table[0] = i
        return table

    first = Tensor([1, 1, 0, 0, 0, 0, 0, 0])
    assert fori_loop(2, bound(7), step, first).tolist() == [6, 1, 2, 3, 5, 8, 13, 0]
    assert first.tolist() == [1, 1, 0, 0, 0, 0, 0, 0]


def test_sizes_that_are_variables():
    xs = normal(9, 6)
    for rows, columns in (4, 3), (9, 6), (1, 2):
        part = xs[: Variable("r", 1, 9).bind(rows), : Variable("c", 1, 6).bind(columns)]
        _, ys = scan(lambda c, x: (c + x, c + x), part[0] * 0, part)
        expected = xs.numpy()[:rows, :columns].cumsum(0)
        assert ys.square().sum().item() == pytest.approx(np.square(expected).sum(), rel=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("batch", [1, 3])
def test_gradients_of_an_lstm(reverse, batch):
    def program(loop, wx, wh, bias, h, xs):
        def step(state, x):
            i, f, g, o = (x @ wx + state[0] @ wh.T + bias * 2).chunk(4, dim=1)
            c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            return (h, c), h

        (_, c), ys = loop(step, (h, Tensor.zeros(batch, 4)), xs, reverse=reverse)
        return ys.square().sum() + c.sum()

    shapes = (5, 16), (16, 4), (16,), (batch, 4), (6, batch, 5)
    assert_alike(program, *(normal(*shape) for shape in shapes))


def test_gradients_of_nested_loops():
    def program(loop, w, xs):
        def row(c, x):
            c, ys = loop(lambda c, y: ((c * w + y * x.max()).sin(), c), c, x)
            return c, ys.sum()

        c, ys = loop(row, Tensor(0.5), xs)
        return c + ys.square().sum()

    assert_alike(program, normal(), normal(3, 4))


def test_second_derivatives():
    def program(loop, w, xs):
        c, ys = loop(lambda c, x: (((c + x) @ w).tanh(), c.sum()), xs[0], xs)
        return sum(g.square().sum() for g in (c.sum() + ys.square().sum()).gradient(w, xs))

    assert_alike(program, normal(3, 3), normal(4, 2, 3))


def test_what_is_made_outside_too_keeps_its_own_gradient():
    def program(loop, w, ones, xs):
        twice = w * 2
        c, _ = loop(lambda c, x: (c * (w * 2) + x * ones + w.detach(), c), xs[0], xs)
        return c.sum() + (c.sum() + twice.sum()).gradient(twice)[0].sum()

    assert_alike(program, normal(3), Tensor.ones(3), normal(4, 3))


def test_a_state_that_no_gradient_reaches_adds_no_nan():
    w = Tensor(2.0, requires_grad=True)
    total, _ = fori_loop(0, 3, lambda i, s: (s[0] * w, (s[1] * w).sqrt()), (1.0, 0.0))
    total.backward()
    assert w.grad.item() == 12


@pytest.mark.parametrize("sign, slope", [(1, 0.25), (-1, 3)])
def test_only_the_branch_taken_has_a_gradient(sign, slope):
    x = Tensor([4.0 * sign], requires_grad=True)
    cond(x[0] > 0, lambda y: y.sqrt().sum(), lambda y: (x * 2 + y).sum(), x).backward()
    assert x.grad.tolist() == [slope]


def test_gradients_of_a_branch_in_a_loop():
    def program(loop, w, xs):
        def step(c, x):
            one, other = (lambda: (c @ w).tanh()), (lambda: c * x)
            if loop is scan:
                return cond(x[0] > 0, one, other), c
            return (x[0] > 0).where(one(), other()), c

        return loop(step, xs[0], xs)[1].sum()

    assert_alike(program, normal(3, 3), normal(7, 3))


def test_no_grad():
    w = Tensor(2.0, requires_grad=True)
    with uopc.Context(NO_GRAD=1):
        assert not cond(True, lambda: w * 2, lambda: w).requires_grad


def test_loops_without_a_count_have_no_gradient():
    x = Tensor(1.5, requires_grad=True)
    with pytest.raises(RuntimeError, match="while_loop has no gradient"):
        while_loop(lambda y: y < 9, lambda y: y * x, x).backward()
    with pytest.raises(RuntimeError, match="fori_loop whose bounds are Tensors"):
        fori_loop(0, Tensor(3), lambda i, y: y * x, x).backward()


def test_a_training_step_replays():
    def train(wrap):
        w, calls = normal(4, 4, requires_grad=True), []
        optimizer = uopc.nn.optim.SGD([w], lr=0.1)

        @wrap
        def step(xs):
            optimizer.zero_grad()
            _, ys = scan(lambda c, x: ((c @ w + x).tanh(), c), xs[0], xs)
            loss = ys.square().mean()
            loss.backward()
            optimizer.step()
            return loss

        with Tensor.train():
            for seed in range(5):
                calls.append(step(normal(6, 2, 4, seed=seed)).item())
        return calls, step

    (replayed, step), (plain, _) = train(TinyJit), train(lambda f: f)
    assert replayed == pytest.approx(plain, rel=1e-5) and step.jit_cache


def test_a_replay_follows_its_data_and_variables():
    @TinyJit
    def f(x, n):
        x = while_loop(lambda y: y < 100, lambda y: y * 2, x)
        return fori_loop(0, n, lambda i, y: y + i, x)

    found = [
        f(Tensor([x])[0], Variable("n", 0, 9).bind(n)).item()
        for x, n in [(1, 3), (3, 2), (5, 0), (200, 4)]
    ]
    assert found == [131, 193, 160, 206] and f.jit_cache


def test_each_trip_draws_its_own_numbers():
    def draws():
        return scan(
            lambda c, _: (c, scan(lambda c, _: (c, Tensor.rand(4)), (), length=3)[1]), (), length=5
        )[1]

    replay = TinyJit(draws)
    found = np.stack([replay().numpy() for _ in range(4)])
    assert found.shape == (4, 5, 3, 4) and len(np.unique(found)) > found.size - 2


def test_a_gradient_sees_the_same_draws():
    w = Tensor(1.0, requires_grad=True)
    total = fori_loop(0, 20, lambda i, c: c + w * Tensor.rand(()), 0.0)
    total.backward()
    assert w.grad.item() == pytest.approx(total.item(), rel=1e-5)


def test_indices_are_checked_on_each_trip_that_is_made():
    table, at = Tensor([1.0, 2, 3]), Tensor([7]).contiguous()[0] + 0
    assert fori_loop(0, 3, lambda i, c: c + table[i], 0.0).item() == 6
    with pytest.raises(IndexError, match="index 3 is out of range"):
        fori_loop(0, 9, lambda i, c: c + table[i], 0.0).item()
    assert cond(at < 3, lambda: table[at], lambda: -1.0).item() == -1
    assert while_loop(lambda c: c < 0, lambda c: c + table[at], 0.0).item() == 0
    total = Tensor(5.0).contiguous().realize()
    with pytest.raises(IndexError):
        total.assign(fori_loop(0, 9, lambda i, c: c + table[i], total))
    assert total.item() == 5


@pytest.mark.parametrize(
    "step, message",
    [
        (lambda c: [c[0]], r"tuple\(\*\) to list\(\*\)"),
        (lambda c: (c[0][:1],), r"shape \(2,\) at \[0\] to \(1,\)"),
        (lambda c: (c[0].float(),), r"dtypes.int at \[0\] to dtypes.float"),
    ],
)
def test_a_state_cannot_change_its_form(step, message):
    first = (Tensor([1, 2]),)
    with pytest.raises(TypeError, match=message):
        scan(lambda c, _: (step(c), None), first, length=2)
    with pytest.raises(TypeError, match=message):
        while_loop(lambda c: True, step, first)
    with pytest.raises(TypeError, match="branches of cond differ"):
        cond(True, lambda c: c, step, first)


def test_bad_arguments():
    with pytest.raises(ValueError, match="unequal lengths 2 and 3"):
        scan(lambda c, x: (c, x), 0, (Tensor.ones(2), Tensor.ones(3)))
    with pytest.raises(ValueError, match="xs or a length"):
        scan(lambda c, x: (c, x), 0)
    with pytest.raises(ValueError, match="-1"):
        scan(lambda c, x: (c, x), 0, length=-1)
    with pytest.raises(TypeError, match="a state and a row"):
        scan(lambda c, x: c, 0, length=1)
    with pytest.raises(TypeError, match=r"one number, not of shape \(2,\)"):
        cond(Tensor([True, False]), lambda: 1, lambda: 2)
    with pytest.raises(TypeError, match="one integer"):
        fori_loop(0, 2.5, lambda i, x: x, 0)


@pytest.mark.parametrize("wrap", [lambda f: f, TinyJit], ids=["plain", "jit"])
def test_a_body_cannot_assign_to_what_is_outside(wrap):
    outside = Tensor([1, 2])

    def step(i, c):
        outside[0] = c
        return c

    with pytest.raises(RuntimeError, match="cannot assign to a tensor from outside"):
        wrap(lambda: fori_loop(0, 2, step, 0))()
    assert outside.tolist() == [1, 2]


@pytest.mark.parametrize("read", [Tensor.item, Tensor.numpy, float, lambda x: (x + 1).tolist()])
def test_a_body_cannot_read_its_state(read):
    with pytest.raises(ValueError, match="cannot read a value that depends on the state"):
        fori_loop(0, 2, lambda i, c: read(c), 0)


@pytest.mark.parametrize("size", [1, 5000])
def test_an_interrupt_ends_an_endless_loop(size):
    x = Tensor.ones(size).contiguous().realize()
    endless = while_loop(lambda y: y[0] > 0, lambda y: y + 1, x)
    timer = threading.Timer(0.3, _thread.interrupt_main)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        endless.realize()
    timer.join()
    signal.signal(signal.SIGINT, usual)
    assert x.tolist() == [1] * size


def test_a_schedule_can_be_listed_and_run():
    _, sums = scan(lambda c, x: (c + x, c + x), 0, Tensor([1, 2, 3]))
    run_schedule(sums.schedule())
    assert sums.tolist() == [1, 3, 6]


def test_many_lengths_compile_few_kernels():
    w, compiled = normal(3, 3), []
    for length in range(33, 65):
        xs = normal(length, 2, 3)

        def step(c, x):
            return (c @ w + x @ w).tanh(), c

        with uopc.profile() as profile:
            found = scan(step, xs[0], xs)[1].sum().gradient(w)[0].numpy()
        compiled.append(sum(kernel.compile_seconds > 0 for kernel in profile.kernels))
    assert not any(compiled[8:])
    expected = unrolled(step, xs[0], xs)[1].sum().gradient(w)[0].numpy()
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_checking_a_loop_before_an_update_keeps_its_gradient():
    table, total = Tensor([1.0, 2, 3]), Tensor.zeros(2).contiguous()
    total[0] = fori_loop(0, 2, lambda i, c: c * table[i + 1], 1.0)
    assert total.sum().gradient(table)[0].tolist() == [0, 3, 2]


def test_rows_of_a_large_state_are_updated():
    def step(i, table):
        table[i] = table[i - 1].sin() + 1
        return table

    table = Tensor.zeros(2000, 600).contiguous().realize()
    found = fori_loop(1, 50, step, table).numpy()
    expected = np.zeros(600, np.float32)
    for _ in range(49):
        expected = np.sin(expected) + 1
    np.testing.assert_allclose(found[49], expected, rtol=1e-5)
    assert not table.any().item()


def test_a_body_may_realize_print_and_call_a_jit():
    double, shown = TinyJit(lambda x: x * 2), []

    def step(i, x):
        shown.append(repr(x))
        return double((x + 1).realize())

    assert fori_loop(0, 3, step, 1).item() == 22 and shown[0].startswith("Tensor(..., shape=()")


def test_gradients_of_rows_that_are_gathered():
    table, ids = normal(5, 3), Tensor([4, 0, 4, 2])

    def program(loop, table):
        return loop(lambda c, i: ((c + table[i] * table[i - 1]).sin(), c), table[1], ids)[0].sum()

    assert_alike(program, table)


def test_an_inner_loop_that_never_changes_may_read_a_view():
    rows = Tensor([[1.0, 2], [3, 4]]).realize()

    def step(i, state):
        return state[0] + fori_loop(0, 3, lambda _, c: c * 2, state[1]), state[1]

    assert fori_loop(0, 5, step, (rows[0], rows[1]))[0].tolist() == [121, 162]


def test_inner_loops_update_the_state_of_the_outer():
    def add(j, table):
        table[j] += table[j - 1] + 1
        return table

    def step(i, state):
        return fori_loop(i, i + 2, add, state[0]), fori_loop(0, 2, add, state[1]) + state[1]

    expected = [np.zeros(400, np.int32), np.zeros(400, np.int32)]
    for i in range(4):
        expected = add(i + 1, add(i, expected[0])), add(1, add(0, expected[1].copy())) + expected[1]
    found = fori_loop(0, 4, step, (Tensor([0] * 400), Tensor([0] * 400)))
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]


def test_a_product_of_rows_is_not_stacked_if_that_would_take_much_memory():
    xs, w = Tensor.ones(2000, 2).contiguous(), Tensor.ones(2, 4000).contiguous()
    total, _ = scan(lambda c, x: (c + x @ w, None), Tensor.zeros(4000), xs)
    assert max(buffer.size for item in total.schedule() for buffer in item.bufs) <= 8000


def test_an_inner_loop_may_start_from_a_view_of_a_view():
    turned = Tensor([[1.0, 2], [3, 4]]).T
    found = cond(True, lambda: fori_loop(0, 2, lambda i, c: c * 2, turned.T), lambda: turned)
    assert found.tolist() == [[4, 8], [12, 16]]
