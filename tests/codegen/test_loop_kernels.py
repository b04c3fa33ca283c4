"""A loop with a small body is one kernel, which gives what the loop over the body's plan gives."""

import random
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uopc import (
    Context,
    GlobalCounters,
    Tensor,
    Variable,
    cond,
    dtypes,
    fori_loop,
    scan,
    while_loop,
)

TRIPS = 60


@pytest.fixture(autouse=True)
def on_the_host(device):
    if device not in ("CPU", "CLANG", "INTERP"):
        pytest.skip("only the host has loops inside kernels")


def computed(program, *arrays):
    """The program's results, and how many kernels they took."""
    tensors = [Tensor(array).realize() for array in arrays]
    before = GlobalCounters.kernel_count
    results = program(*tensors)
    results = results if isinstance(results, tuple | list) else (results,)
    Tensor.realize(*results)
    return [result.numpy() for result in results], GlobalCounters.kernel_count - before


def in_both_forms(program, *arrays):
    results, kernels = computed(program, *arrays)
    with Context(NOOPT=1):
        expected, general_kernels = computed(program, *arrays)
    assert kernels < TRIPS / 2 < general_kernels
    return zip(results, expected, strict=True)


def same_in_both_forms(program, *arrays):
    results = []
    for got, expected in in_both_forms(program, *arrays):
        assert_array_equal(got, expected, strict=True)
        assert_array_equal(np.signbit(got[got == got]), np.signbit(expected[got == got]))
        results.append(got)
    return results


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_filter_rounds_each_product(reverse):
    def step(y, x):
        y = y * 0.9 + x
        return y, y

    xs, order = normal(TRIPS), slice(None, None, -1 if reverse else 1)
    _, ys = same_in_both_forms(lambda xs: scan(step, xs[0], xs, reverse=reverse), xs)
    y = xs[0]
    for x, got in zip(xs[order], ys[order], strict=True):
        y = y * np.float32(0.9) + x
        assert got == y


@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0), (0, 0, 1), (1, 2, 2), (2, 2, 0)])
def test_states_that_pass_their_values_on_read_the_old_ones(order):
    def step(state, x):
        return tuple(state[i] for i in order), state[0] + x

    def program(first, xs):
        last, ys = scan(step, tuple(first), xs)
        return *last, ys

    state = first = np.array([1, 10, 100], np.int32)
    for _ in range(TRIPS + 1):
        state = state[list(order)]
    assert_array_equal(same_in_both_forms(program, first, np.zeros(TRIPS + 1, np.int32))[:3], state)


@pytest.mark.parametrize("size", [3, 20, 5000])
def test_writes_to_a_state_keep_their_order_and_are_read_back(size):
    def step(i, table, ids):
        a, b = ids[i, 0], ids[i, 1]
        table[a] = 1
        table[b] = table[a] + table[b] + table[0]
        table[a] = table[b] % 5
        table[1] += 1
        return table

    def program(table, ids):
        return fori_loop(0, TRIPS, lambda i, table: step(i, table, ids), table)

    ids = np.random.default_rng(0).integers(-3, 3, (TRIPS, 2), np.int32)
    table = np.arange(size, dtype=np.int32)
    (got,) = same_in_both_forms(program, table, ids)
    for i in range(TRIPS):
        step(i, table, ids)
    assert_array_equal(got, table)


@pytest.mark.parametrize("bad", [200, -201, 2**31 - 1])
@pytest.mark.parametrize("at", [0, 17, TRIPS - 1])
def test_an_index_out_of_range_raises_and_leaves_the_inputs(bad, at):
    def count(counts, index):
        counts[index] += 1
        return counts, None

    ids = np.arange(TRIPS, dtype=np.int32)
    ids[at] = bad
    counts = Tensor(np.zeros(200, np.int32)).realize()
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        scan(count, counts, Tensor(ids))[0].numpy()
    assert not counts.numpy().any()


def collatz_steps(start):
    def step(state):
        n, steps = state
        return (n % 2 == 0).where(n // 2, 3 * n + 1), steps + 1

    return while_loop(lambda state: state[0] != 1, step, (start, start.zeros_like()))[1]


def test_a_while_loop_stops_at_its_guard():
    assert same_in_both_forms(collatz_steps, np.array(27, np.int32)) == [111]
    assert collatz_steps(Tensor(1)).item() == 0


def test_the_trip_after_the_last_does_not_check_its_indices():
    def program(xs):
        start = Tensor(0), Tensor(0)
        return while_loop(lambda s: s[0] < TRIPS, lambda s: (s[0] + 1, s[1] + xs[s[0]]), start)

    xs = np.arange(TRIPS, dtype=np.int32)
    assert same_in_both_forms(program, xs) == [TRIPS, xs.sum()]


def test_a_loop_inside_a_loop():
    def program(starts):
        return scan(lambda _, start: (start, collatz_steps(start)), starts[0], starts)[1]

    (lengths,) = same_in_both_forms(program, np.arange(1, TRIPS + 1, dtype=np.int32))
    assert lengths[:9].tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_an_inner_loop_over_rows_that_the_body_computes():
    def digits(total, row):
        return total + scan(lambda n, digit: (n * 10 + digit, None), Tensor(0), row + 1)[0], total

    xs = np.tile(np.arange(3, dtype=np.int32), (TRIPS, 1))
    assert same_in_both_forms(lambda xs: scan(digits, Tensor(0), xs), xs)[0] == 123 * TRIPS


def test_an_inner_loop_may_be_longer_than_a_launch(device):
    if device == "INTERP":
        pytest.skip("too slow")

    def count_to(total, end):
        return total + while_loop(lambda n: n < end, lambda n: n + 1, Tensor(0)), total

    ends = [3, 3_000_000, 3_000_000, 5, 9_000_000, 0, 7]
    total, totals = scan(count_to, Tensor(0), Tensor(ends))
    assert [*totals.tolist(), total.item()] == np.cumsum([0, *ends]).tolist()


def test_a_branch_that_is_not_taken_checks_nothing():
    def program(table, ids):
        def step(total, i):
            return total + cond(i < 10, lambda: table[i], lambda: -i), total

        return scan(step, Tensor(0), ids)

    ids = np.arange(TRIPS, dtype=np.int32)
    assert same_in_both_forms(program, ids[:10] * 3, ids)[0] == 3 * ids[:10].sum() - ids[10:].sum()


def test_small_products_and_their_gradients():
    def program(matrix, xs):
        def step(state, x):
            state = (matrix @ state + x).tanh()
            return state, state.square().sum()

        ys = scan(step, xs[0], xs)[1]
        return ys, *ys.sum().gradient(matrix, xs)

    for got, expected in in_both_forms(program, normal(3, 3) / 3, normal(TRIPS, 3, seed=1)):
        assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_variables_are_arguments_of_the_kernel():
    def program(table, count, size):
        def step(i, table):
            table[i % size] += fori_loop(0, size, lambda j, total: total + j, i)
            return table

        return fori_loop(0, count, step, table)

    for size in (3, 7):
        bound = Variable("count", 0, 100).bind(TRIPS), Variable("size", 2, 9).bind(size)
        expected = np.zeros(200, np.int32)
        np.add.at(expected, np.arange(TRIPS) % size, np.arange(TRIPS) + sum(range(size)))
        (got,) = same_in_both_forms(lambda t, b=bound: program(t, *b), np.zeros(200, np.int32))
        assert_array_equal(got, expected)


def test_a_signal_ends_an_endless_loop_inside_another():
    def step(_, n):
        return while_loop(lambda n: n != 0, lambda n: (n + 2) | 1, n)

    first = Tensor(1).realize()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            fori_loop(0, TRIPS, step, first).item()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert first.item() == 1


def test_a_large_body_stays_a_loop_over_kernels():
    def program(matrix):
        return fori_loop(0, TRIPS, lambda _, state: (matrix @ state).tanh(), matrix[0])

    assert computed(program, normal(64, 64))[1] >= TRIPS


def as_index(value, size):
    return (value.cast(dtypes.float32).clip(-99, 99) * 7).cast(dtypes.int32) % size


def written(target, index, value):
    target = target.clone()
    target[as_index(index, len(target))] = value
    return target


# Each makes a vector of three out of two. None has a sum of floats, whose order may differ.
VECTOR_OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b - a,
    lambda a, b: a.maximum(b),
    lambda a, b: (a < b).where(a, b.flip(0)),
    lambda a, b: a[1:].cat(b[:1]),
    lambda a, b: a[:2].pad((1, 0)) - b.max(),
    lambda a, b: a.cast(dtypes.float32).sin().mul(5).cast(a.dtype),
    lambda a, b: (a[:, None] * b).max(0),
    lambda a, b: as_index(a, 9).cumsum(0).cast(a.dtype),
    lambda a, b: (as_index(a, 5) * as_index(b, 5)).sum().cast(a.dtype) + b,
    lambda a, b: a[as_index(b, 3)],
    lambda a, b: written(a, b[0], b[1]),
    lambda a, b: a.contiguous(),
    lambda a, b: cond(a[0] < b[1], lambda: a + 1, lambda: b[as_index(a, 3)]),
    lambda a, b: scan(lambda c, x: (c.flip(0) - x, None), a, b + b, reverse=True)[0],
    lambda a, b: fori_loop(0, 3, lambda _, c: c.roll(1, 0) - b, a),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_bodies_have_the_same_bits_in_both_forms(seed):
    choose = random.Random(seed)
    dtype = choose.choice([np.float32, np.float64, np.float16, np.int32, np.int8, np.int64])
    size, reverse = choose.choice([2, 7, 300]), choose.random() < 0.5

    def program(first, table, fixed, xs):
        def step(state, x):
            draw, (a, b, table) = random.Random(seed), state
            values = [a, b, x, fixed]
            for _ in range(draw.randrange(1, 6)):
                c, d = draw.choices(values, k=2)
                if draw.random() < 0.2:
                    table = written(table, c[draw.randrange(3)], d[0])
                elif draw.random() < 0.2:
                    values.append(table[as_index(c, size)])
                else:
                    values.append(draw.choice(VECTOR_OPS)(c, d))
            return (values[-1], draw.choice(values), table), draw.choice(values[-2:])

        last, ys = scan(step, (first[0], first[1], table), xs, reverse=reverse)
        return *last, ys

    shapes = (2, 3), (size,), (3,), (TRIPS, 3)
    arrays = [(normal(*shape, seed=seed + i) * 4).astype(dtype) for i, shape in enumerate(shapes)]
    same_in_both_forms(program, *arrays)
