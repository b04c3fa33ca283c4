"""Recurrences over scalars and small vectors as loops in the graph, beside the same under Numba.

No time includes compiling.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from report import command_line, report
from timing import Array, Run, Shapes, Workload, normal
from workloads import Compute, Lazy

import uopc
from uopc import Tensor, TinyJit, dtypes

numba = Lazy("numba")
STEPS = 1_000_000
B0, B1, B2, A1, A2 = 0.2, 0.4, 0.2, -0.4, 0.2


def average(xs):
    def step(y, x):
        y = 0.9 * y + 0.1 * x
        return y, y

    return uopc.scan(step, xs[0], xs)[1]


def plain_average(xs):
    y, ys = xs[0], np.empty_like(xs)
    for i in range(len(xs)):
        y = ys[i] = 0.9 * y + 0.1 * xs[i]
    return ys


def biquad(xs):
    def step(state, x):
        x1, x2, y1, y2 = state
        y = B0 * x + B1 * x1 + B2 * x2 - A2 * y2 - A1 * y1
        return (x, x1, y, y1), y

    return uopc.scan(step, (xs[0],) * 4, xs)[1]


def plain_biquad(xs):
    x1 = x2 = y1 = y2 = xs[0]
    ys = np.empty_like(xs)
    for i in range(len(xs)):
        ys[i] = y = B0 * xs[i] + B1 * x1 + B2 * x2 - A2 * y2 - A1 * y1
        x1, x2, y1, y2 = xs[i], x1, y, y1
    return ys


def tridiagonal(lower, middle, upper, right):
    def eliminate(before, row):
        (c, d), (below, on, above, value) = before, row
        pivot = on - below * c
        after = above / pivot, (value - below * d) / pivot
        return after, after

    def substitute(x, row):
        x = row[1] - row[0] * x
        return x, x

    zero = right[0].zeros_like()
    rows = uopc.scan(eliminate, (zero, zero), (lower, middle, upper, right))[1]
    return uopc.scan(substitute, zero, rows, reverse=True)[1]


def plain_tridiagonal(lower, middle, upper, right):
    cs, ds = np.empty_like(right), np.empty_like(right)
    c = d = x = 0.0
    for i in range(len(right)):
        pivot = middle[i] - lower[i] * c
        c = cs[i] = upper[i] / pivot
        d = ds[i] = (right[i] - lower[i] * d) / pivot
    for i in range(len(right) - 1, -1, -1):
        x = ds[i] = ds[i] - cs[i] * x
    return ds


def indexed_tridiagonal(lower, middle, upper, right):
    def eliminate(i, state):
        on, values = state
        factor = lower[i] / on[i - 1]
        on[i] = on[i] - factor * upper[i - 1]
        values[i] = values[i] - factor * values[i - 1]
        return on, values

    def substitute(step, values):
        i = count - 1 - step
        values[i] = (values[i] - upper[i] * values[i + 1]) / on[i]
        return values

    count = len(right)
    on, values = uopc.fori_loop(1, count, eliminate, (middle, right))
    values[-1] = values[-1] / on[-1]
    return uopc.fori_loop(1, count, substitute, values)


def plain_indexed_tridiagonal(lower, middle, upper, right):
    on, values = middle.copy(), right.copy()
    for i in range(1, len(right)):
        factor = lower[i] / on[i - 1]
        on[i] = on[i] - factor * upper[i - 1]
        values[i] = values[i] - factor * values[i - 1]
    values[-1] = values[-1] / on[-1]
    for i in range(len(right) - 2, -1, -1):
        values[i] = (values[i] - upper[i] * values[i + 1]) / on[i]
    return values


def histogram(ids):
    def count(i, counts):
        counts[ids[i]] = counts[ids[i]] + 1
        return counts

    return uopc.fori_loop(0, len(ids), count, Tensor.zeros(256, dtype=dtypes.int32))


def plain_histogram(ids):
    counts = np.zeros(256, np.int32)
    for i in range(len(ids)):
        counts[ids[i]] += 1
    return counts


def state_space(matrix, xs):
    def step(state, x):
        state = matrix @ state + x
        return state, state.sum()

    return uopc.scan(step, xs[0], xs)[1]


def plain_state_space(matrix, xs):
    state, after, ys = xs[0].copy(), xs[0].copy(), np.empty(len(xs))
    for i in range(len(xs)):
        for row in range(4):
            total = 0.0
            for column in range(4):
                total += matrix[row, column] * state[column]
            after[row] = total + xs[i, row]
        state, after = after, state
        ys[i] = state[0] + state[1] + state[2] + state[3]
    return ys


def collatz(starts):
    def step(state):
        n, steps = state
        return (n & 1 == 0).where(n >> 1, 3 * n + 1), steps + 1

    def length(total, start):
        steps = uopc.while_loop(lambda state: state[0] != 1, step, (start, start.zeros_like()))[1]
        return total + steps, steps

    return uopc.scan(length, starts[0].zeros_like(), starts)[1]


def plain_collatz(starts):
    lengths = np.empty_like(starts)
    for i in range(len(starts)):
        n, steps = starts[i], 0
        while n != 1:
            n, steps = n >> 1 if n & 1 == 0 else 3 * n + 1, steps + 1
        lengths[i] = steps
    return lengths


def doubles(shapes: Shapes) -> list[Array]:
    return normal(shapes, np.float64)


def dominant(shapes: Shapes) -> list[Array]:
    lower, middle, upper, right = doubles(shapes)
    return [lower, abs(middle) + abs(lower) + abs(upper) + 1, upper, right]


def stable(shapes: Shapes) -> list[Array]:
    matrix, xs = doubles(shapes)
    return [matrix / (2 * np.linalg.norm(matrix, 2)), xs]


def bytes_of(shapes: Shapes) -> list[Array]:
    return [np.random.default_rng(0).integers(0, 256, shapes[0], np.int32)]


def counting(shapes: Shapes) -> list[Array]:
    return [np.arange(1, shapes[0][0] + 1, dtype=np.int64)]


def recurrence(
    ours: Compute, plain: Compute, shapes: Shapes, draw: Callable[[Shapes], list[Array]]
) -> Workload:
    def program(*arrays: Array) -> Run:
        return partial(TinyJit(lambda *xs: ours(*xs).realize()), *map(Tensor, arrays))

    sides = {"uopc": program, "Numba": lambda *arrays: partial(numba.njit(plain), *arrays)}
    return Workload(ours.__name__.replace("_", " "), sides, "Numba", shapes, draw, checked_runs=4)


WORKLOADS = [
    recurrence(average, plain_average, [(STEPS,)], doubles),
    recurrence(biquad, plain_biquad, [(STEPS,)], doubles),
    recurrence(tridiagonal, plain_tridiagonal, [(STEPS,)] * 4, dominant),
    recurrence(indexed_tridiagonal, plain_indexed_tridiagonal, [(STEPS,)] * 4, dominant),
    recurrence(histogram, plain_histogram, [(STEPS,)], bytes_of),
    recurrence(state_space, plain_state_space, [(4, 4), (STEPS // 4, 4)], stable),
    recurrence(collatz, plain_collatz, [(STEPS // 50,)], counting),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
