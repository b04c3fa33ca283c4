"""Random programs of ops, views, writes and loans have the same effects under uopc.jit."""

import random

import numpy as np

import uopc

OUTSIDE = {}  # what a program reaches other than through its arguments


def _part(rng, x, shape):
    """A view of it with that shape, or None."""
    x = x.T if rng.random() < 0.2 else x
    if x.ndim < len(shape) or any(n < m for n, m in zip(x.shape[::-1], shape[::-1], strict=False)):
        return None
    index = [rng.randrange(n) for n in x.shape[: x.ndim - len(shape)]]
    for n, m in zip(x.shape[len(index) :], shape, strict=True):
        step = rng.choice([1, 1, 1, -1, 2]) if 2 * m <= n else rng.choice([1, 1, -1])
        start = rng.choice([0, rng.randrange(n - (m - 1) * abs(step))])
        span = range(start, start + m * abs(step), abs(step))[:: step // abs(step)]
        index.append(slice(span.start, span.stop if span.stop >= 0 else None, span.step))
    return x[tuple(index)]


def _operand(rng, values, shape):
    for x in rng.sample(values, len(values)):
        if x.shape == shape and rng.random() < 0.7:
            return x
        if (part := _part(rng, x, shape[rng.random() < 0.2 :] or shape)) is not None:
            return part
    return 2


def _expression(rng, values, x):
    y = _operand(rng, values, x.shape)
    return rng.choice(
        [
            lambda: (x + y) % 101,
            lambda: x * 2 - y,
            lambda: np.maximum(x, y),
            lambda: np.where(x > y, x, 3),
            lambda: x.copy(),
            lambda: -x + x.max(),
            lambda: (x[..., None] + _operand(rng, values, (9,)))[..., -1],
            lambda: (x[..., None] % 3 * (x % 5)[..., None, :9]).sum(-1),
            lambda: np.roll(x, 1, 0) + y,
            lambda: np.sort(x, 0),
            lambda: np.unwrap(x % 2).astype(x.dtype),  # which NumPy does
            lambda: x[np.argsort(x.reshape(len(x), -1)[:, 0], kind="stable")],
        ]
    )()


def _step(rng, values):
    x = rng.choice(values[-3:] if rng.random() < 0.5 else values)
    part = _part(
        rng, x, tuple(rng.randint(max(n - 2, 1), n) for n in x.shape[rng.randrange(x.ndim) :])
    )
    target = x if part is None or rng.random() < 0.3 else part
    match rng.randrange(13):
        case 0 | 1 | 2:
            values.append(_expression(rng, values, target))
        case 3:
            values.append(target)
        case 4:
            target[...] = _expression(rng, values, target)
        case 5:
            values.append(_expression(rng, values, target))
            target[:] = values[-1]
        case 6:
            target -= _operand(rng, values, target.shape) % 7
        case 7:
            np.minimum(target, _operand(rng, values, target.shape), out=target, casting="unsafe")
            np.add(_operand(rng, values, target.shape), 1, out=target)
        case 8:
            target[rng.choice([0, -1, (0,) * target.ndim])] = rng.randrange(9)
        case 9:
            target[target % 3 == 0] = 5
        case 10:
            values.append(OUTSIDE["lend"](target))
        case 11:
            values.append(np.full(x.shape, 4, x.dtype) if rng.random() < 0.5 else x.ravel())
        case 12:
            del values[rng.randrange(len(values)) : len(values) - 2]


def program(seed, *values):
    rng, values = random.Random(seed), [*values, *OUTSIDE.get("arrays", ())]
    for _ in range(rng.choice([3, 10, 25, 25, 120])):
        _step(rng, values)
    return values


def _outcome(function, seed):
    rng = random.Random(seed)
    shape = rng.choice([(9,), (6, 7), (12, 12), (4, 5, 6), (140, 150)])
    whole = np.random.default_rng(seed).integers(0, 50, (3, *shape)).astype(rng.choice("ild"))
    arguments = rng.choice([whole[:2], [whole[0], whole[0]], [whole[0], whole[0][1:], whole[1].T]])
    OUTSIDE.update(lend=np.asarray, arrays=rng.choice([[], [], [whole[2]], [whole[0][::-1]]]))
    return [whole, *function(seed, *arguments)]


def check_numpy_writes(seed):
    """Returns how many programs ran."""
    jitted = uopc.jit(program)
    got, expected = _outcome(jitted, seed), _outcome(program, seed)
    for _ in range(2):  # the second time, after a write to each, to see which share memory
        for a, b in zip(got, expected, strict=True):
            assert type(a) is np.ndarray, seed
            np.testing.assert_array_equal(a, b, str(seed), strict=True)
            assert (a.flags.c_contiguous, a.flags.f_contiguous) == (
                b.flags.c_contiguous,
                b.flags.f_contiguous,
            ), seed
            a += 1
            b += 1
    assert "as a whole" not in jitted.explain(), jitted.explain()
    return jitted._latest.runs
