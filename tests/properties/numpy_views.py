"""Random views, copies and writes inside uopc.jit have NumPy's effect."""

import copy
import random

import numpy as np

import uopc


def _index(rng, x):
    choices = slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), slice(1, None)
    return tuple(rng.choice([*choices, *[0, -1] * bool(n)]) for n in x.shape[: rng.randint(0, 3)])


def _shape(rng, x):
    sizes = [n for n in range(1, x.size + 1) if x.size % n == 0] or [1]
    return rng.choice([(-1,), (rng.choice(sizes), -1), (-1, 1, rng.choice(sizes)), x.shape[::-1]])


def _position(x):
    return x.argmax() % len(x)


def _add_in_place(x, y):
    x += y
    return x


def _assign(x, index, value):
    x[index] = value
    return x


STEPS = [
    *[lambda rng, x: x[_index(rng, x)]] * 3,
    lambda rng, x: x[(*_index(rng, x), rng.choice([..., None]))],
    *[lambda rng, x: x.reshape(_shape(rng, x))] * 2,
    *[lambda rng, x: x.ravel()] * 2,
    lambda rng, x: x.flatten(),
    lambda rng, x: x.T,
    lambda rng, x: np.swapaxes(x, 0, -1),
    lambda rng, x: np.flip(x),
    lambda rng, x: np.squeeze(x),
    lambda rng, x: np.expand_dims(x, 0),
    lambda rng, x: np.broadcast_to(x, rng.choice([x.shape, (2, *x.shape)])),
    lambda rng, x: np.einsum(rng.choice(["...", "i...->...i", "ii->i", "i...->...", "->"]), x),
    lambda rng, x: np.einsum("...,...->...", x, x),
    lambda rng, x: x[_position(x)],
    lambda rng, x: x[np.copy(_position(x))],
    lambda rng, x: x[..., _position(x.T)],
    lambda rng, x: x[rng.choice([[0, -1], (..., [0, -1]), ((0, 0),), True, (range(1),)])],
    lambda rng, x: rng.choice([np.copy, copy.copy, copy.deepcopy, lambda x: x.copy()])(x),
    lambda rng, x: rng.choice([np.round, np.floor, np.positive, np.ones_like, np.sum, np.max])(x),
    lambda rng, x: x.astype(x.dtype),
    lambda rng, x: x + 1,
    lambda rng, x: x + x.T,
    lambda rng, x: x @ x.T,
    lambda rng, x: np.dot(x, rng.choice([2, x.T])),
    lambda rng, x: np.where(x > 5, x, 0),
    lambda rng, x: np.clip(x, rng.choice([None, 2]), 9),
    lambda rng, x: rng.choice([np.sum, np.cumsum, np.sort, np.min])(x, rng.choice([0, -1, None])),
    lambda rng, x: np.roll(x, 1, rng.choice([0, None])),
    lambda rng, x: np.diff(x, rng.randint(0, 1), rng.choice([0, -1])),
    lambda rng, x: rng.choice([np.stack, np.concatenate])([x, x], rng.choice([0, -1])),
    *[lambda rng, x: _add_in_place(x, 100)] * 6,
    *[lambda rng, x: _assign(x, _index(rng, x), -7)] * 4,
    lambda rng, x: _assign(x, _position(x), x[0] * 2),
]


def run(program, x):
    values = [x * 1, x]
    for step, seed, operand in program:
        values.append(STEPS[step](random.Random(seed), values[operand]))
    return values


def check_numpy_views(seed):
    rng, program = random.Random(seed), []
    shape = rng.choice([(), (6,), (3, 3), (2, 4), (4, 1), (2, 3, 4), (2, 1, 2)])
    x = np.random.default_rng(seed).integers(0, 20, (*shape, 2)).astype(rng.choice("ld"))
    x = rng.choice([x[..., 0].copy(), x[..., 0].copy(), x[..., 0], x[..., 0].copy("F"), x.sum(-1)])
    for _ in range(rng.randint(2, 9)):
        count = len(program) + 2
        step = rng.randrange(len(STEPS)), rng.random(), rng.choice([0, -1, rng.randrange(count)])
        before = copy.copy(x)
        try:
            sizes = [value.size for value in run([*program, step], before)]
        except (TypeError, ValueError, IndexError):
            continue
        if np.array_equal(before, x) and max(sizes) < 200:
            program.append(step)
    chosen = rng.sample(range(len(program) + 2), rng.randint(1, len(program) + 2))

    def function(x):
        values = run(program, x)
        return [(values[i], isinstance(values[i], np.ndarray)) for i in chosen]

    results = uopc.jit(function)(x)
    for (got, was_array), (expected, is_array) in zip(results, function(x), strict=True):
        assert (type(got), was_array) == (type(expected), is_array), seed
        np.testing.assert_array_equal(got, expected, str(seed), strict=True)
