"""Loops and branches, nested at random, give the values and gradients of unrolled Python."""

import random

import numpy as np

import uopc
from uopc import Tensor, TinyJit


class Unrolled:
    @staticmethod
    def scan(f, state, xs, reverse):
        rows, turn = [], -1 if reverse else 1
        for t in range(xs.shape[0])[::turn]:
            state, row = f(state, xs[t])
            rows.append(row)
        return state, Tensor.stack(*rows[::turn])

    @staticmethod
    def fori_loop(lower, upper, f, state):
        for i in range(lower, upper):
            state = f(Tensor(i, state[0].device), state)
        return state

    @staticmethod
    def while_loop(goes_on, f, state):
        while goes_on(state).item():
            state = f(state)
        return state

    @staticmethod
    def cond(predicate, one, other, state):
        return one(state) if predicate.item() else other(state)


def with_row(a, b, row):
    a = a.clone()
    a[row] = b[row - 1]
    return a


OPS = [
    lambda a, b, i: (a + b) / 2,
    lambda a, b, i: (a * b).sin(),
    lambda a, b, i: (a @ b).tanh(),
    lambda a, b, i: (a @ b.T + b[0]).sigmoid(),
    lambda a, b, i: a.T,
    lambda a, b, i: a.flip(0) - b.mean(1, keepdim=True),
    lambda a, b, i: a.softmax(1) * b.max(),
    lambda a, b, i: a.cumsum(0).cos(),
    lambda a, b, i: a.detach() * b / 2,
    lambda a, b, i: a * b[i % a.shape[0]] / 2,
    lambda a, b, i: with_row(a, b, i % a.shape[0]),
    lambda a, b, i: a.ones_like(),
]


def run_block(flow, seed, values, index, depth, may_lack_gradient):
    """Adds to a list of square matrices. The same seed takes the same steps."""
    rng, values = random.Random(seed), list(values)
    kinds = ["op"] * 4 + ["scan", "fori", "cond", "while" if may_lack_gradient else "scan"] * depth
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(kinds)
        if kind == "op":
            values.append(rng.choice(OPS)(values[-rng.randint(1, 2)], rng.choice(values), index))
        else:
            values += run_flow(flow, kind, rng, values, index, depth, may_lack_gradient)
    return values


def run_flow(flow, kind, rng, values, index, depth, may_lack_gradient):
    state = rng.choices(values, k=rng.randint(1, 3))
    seed, trips, count = rng.getrandbits(32), rng.randint(0, 3), len(state)

    def block(given, index, results=count, seed=seed):
        found = run_block(flow, seed, [*values, *given], index, depth - 1, may_lack_gradient)
        return [found[-1], *random.Random(seed).choices(found[-6:], k=results - 1)]

    def step(state, x):
        row, *state = block([*state, x], index, count + 1)[::-1]
        return state, row

    if kind == "scan":
        xs = Tensor.stack(*rng.choices(values, k=trips + 1))
        state, rows = flow.scan(step, state, xs, reverse=rng.random() < 0.5)
        return [*state, rows[0] - rows.mean(0) / 2]
    if kind == "fori":
        return flow.fori_loop(1, 1 + trips, lambda i, state: block(state, i), state)
    if kind == "cond":
        predicate = (index + trips) % 2 == 0
        branches = (lambda s: block(s, index)), (lambda s: block(s, index, seed=seed + 1))
        return flow.cond(predicate, *branches, state)
    return flow.while_loop(
        lambda s: s[0] < trips, lambda s: [s[0] + 1, *block(s[1:], s[0])], [index * 0, *state]
    )[1:]


def check_control_flow(seed, device):
    rng = random.Random(seed)
    size, may_lack_gradient = rng.choice((1, 2, 3, 9)), rng.random() < 0.3
    arrays = np.random.default_rng(seed).uniform(-1, 1, (3, size, size))

    def results(flow, *inputs):
        values = run_block(flow, seed, inputs, Tensor(1, device), 2, may_lack_gradient)
        loss = (values[-1] * inputs[0]).sum() + values[-2].square().sum()
        return [values[-1], loss, *([] if may_lack_gradient else loss.gradient(*inputs))]

    def inputs():
        return [Tensor(array.astype(np.float32), device) for array in arrays]

    expected = [x.numpy() for x in results(Unrolled, *inputs())]
    replay = TinyJit(lambda *given: results(uopc, *given))
    for found in results(uopc, *inputs()), *(replay(*inputs()) for _ in range(3)):
        for i in rng.sample(range(len(found)), len(found)):
            scale = max(np.abs(expected[i]).max(), 1)
            np.testing.assert_allclose(found[i].numpy(), expected[i], atol=1e-3 * scale)
