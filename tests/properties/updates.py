"""Assignments to views have NumPy's meaning whenever tensors are computed, and in a replay too."""

import random
from functools import partial

import numpy as np

from uopc import Tensor, TinyJit

SHAPE = (4, 6)


def random_span(rng, length, count):
    step = rng.choice([s for s in (1, 1, 2, 3, -1, -2) if (count - 1) * abs(s) < length])
    low = rng.randint(0, length - 1 - (count - 1) * abs(step))
    high = low + (count - 1) * abs(step)
    return slice(low, high + 1, step) if step > 0 else slice(high, low - 1 if low else None, step)


def random_steps(rng, shapes, count):
    """Steps on a list of arrays, to which some add. `shapes` follows that list."""
    for _ in range(count):
        a, b = rng.randrange(len(shapes)), rng.randrange(len(shapes))
        common = [rng.randint(1, min(pair)) for pair in zip(shapes[a], shapes[b], strict=True)]
        here, there = (
            tuple(random_span(rng, *pair) for pair in zip(shapes[i], common, strict=True))
            for i in (a, b)
        )
        kind = rng.choice(["view", "transpose", "add", "sum", "assign", "assign", "add to", "fill"])
        kind = rng.choice([kind, kind, kind, "realize", "whole"])
        if kind in ("view", "add", "sum", "transpose"):
            made = {"transpose": shapes[a][::-1], "sum": (1, shapes[a][1])}
            shapes.append(made.get(kind, tuple(common)))
        yield kind, a, here, b, there


def put(target, value):
    if isinstance(target, Tensor):
        target.assign(value)
    else:
        target[...] = value


def run(steps, values):
    values = list(values)
    for kind, a, here, b, there in steps:
        x, y = values[a], values[b]
        if kind == "view":
            values.append(x[here])
        elif kind == "transpose":
            values.append(x.T)
        elif kind == "add":
            values.append(x[here] + y[there])
        elif kind == "sum":
            values.append(x.max(0).reshape(1, -1) + 0)
        elif kind == "assign":
            put(x[here], y[there])
        elif kind == "add to":
            view = x[here]
            view -= y[there]
        elif kind == "fill":
            put(x[here], a - b)
        elif kind == "whole":
            put(x, x[::-1] + 1)
        elif isinstance(x, Tensor):
            x.realize()
    return values


def random_arrays(seed, count):
    dtype = random.Random(seed).choice((np.float64, np.int32))
    return list(np.random.default_rng(seed).integers(-9, 9, (count, *SHAPE)).astype(dtype))


def check_in_any_order(rng, tensors, arrays, steps):
    pairs = rng.sample(list(zip(tensors, arrays, strict=True)), len(arrays))
    for tensor, array in pairs:
        np.testing.assert_array_equal(tensor.numpy(), array, str(steps))


def check_updates(seed, device):
    rng, arrays = random.Random(seed), random_arrays(seed, 2)
    steps = list(random_steps(rng, [SHAPE] * 2, rng.randint(1, 14)))
    tensors = run(steps, [Tensor(array, device) for array in arrays])
    arrays = run(steps, arrays)
    # A tensor that nothing refers to lets an update reuse its memory.
    kept = rng.sample(range(len(arrays)), rng.randint(1, len(arrays)))
    tensors = [tensors[i] for i in kept]
    check_in_any_order(rng, tensors, [arrays[i] for i in kept], steps)


def check_replays(seed, device):
    rng, arrays = random.Random(seed), random_arrays(seed, 4)
    shapes = [SHAPE] * 3
    steps = list(random_steps(rng, shapes, rng.randint(1, 8)))
    returned = rng.sample(range(len(shapes)), rng.randint(0, 3))
    tensors = [Tensor(array, device) for array in arrays]

    def function(captured, x, y):
        values = run(steps, [x, y, captured])
        return [values[i] for i in returned]

    jitted, plain = TinyJit(partial(function, tensors[0])), partial(function, arrays[0])
    for _ in range(8):
        first, second = rng.choice([(1, 2), (1, 2), (1, 2), (2, 3), (1, 1), (0, 1)])
        turn = slice(None, None, rng.choice((1, 1, -1)))
        tensors += jitted(tensors[first], tensors[second][turn])
        arrays += plain(arrays[first], arrays[second][turn])
    check_in_any_order(rng, tensors, arrays, steps)
