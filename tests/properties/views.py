"""Random chains of movement ops agree with NumPy."""

import math
import random

import numpy as np

from uopc import Tensor
from uopc.shape.shapetracker import ShapeTracker


def random_shape(rng, size):
    shape = [1] * rng.randint(1, 4)
    for prime in range(2, size + 1):
        while size % prime == 0:
            shape[rng.randrange(len(shape))] *= prime
            size //= prime
    return tuple(shape)


def random_move(rng, shape):
    """The name of a ShapeTracker's method, and an argument that keeps some elements."""
    size, kind = math.prod(shape), rng.random()
    if kind < 0.35 or not shape:
        return "reshape", random_shape(rng, size)
    if kind < 0.55:
        return "permute", tuple(rng.sample(range(len(shape)), len(shape)))
    if kind < 0.62 and size < 500:
        return "expand", tuple(rng.randint(1, 3) if n == 1 else n for n in shape)
    if kind < 0.77 and size < 500:
        return "pad", tuple((rng.choice((0, 0, 1, 2)), rng.choice((0, 0, 1, 3))) for _ in shape)
    if kind < 0.9:
        spans = (
            sorted(rng.sample(range(n + 1), 2)) if rng.random() < 0.5 else (0, n) for n in shape
        )
        return "shrink", tuple(map(tuple, spans))
    return "stride", tuple(rng.choice((1, 1, -1, 2, -2, 3)) for _ in shape)


def moved(x, name, arg):
    """Applies a move to an array or a Tensor."""
    is_array = not isinstance(x, Tensor)
    if name == "shrink":
        return x[tuple(slice(*span) for span in arg)]
    if name == "stride":
        return x[tuple(slice(None, None, step) for step in arg)]
    if is_array and name != "reshape":
        return {"permute": np.transpose, "expand": np.broadcast_to, "pad": np.pad}[name](x, arg)
    return getattr(x, name)(arg)


def read_through(tracker):
    """One more than each element's offset, or 0 where it is masked, from the views' fields."""
    values = None
    for view in tracker.views:
        indices = np.indices(view.shape)
        offsets = sum(
            (i * s for i, s in zip(indices, view.strides, strict=True)),
            np.full(view.shape, view.offset),
        )
        valid = np.ones(view.shape, bool)
        for index, (start, end) in zip(indices, view.mask or (), strict=False):
            valid &= (index >= start) & (index < end)
        assert (offsets[valid] >= 0).all()
        values = np.where(
            valid, offsets + 1 if values is None else values.ravel()[offsets * valid], 0
        )
    return values


def check_views(seed, device):
    rng = random.Random(seed)
    shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(1, 4)))
    original = array = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
    tracker, tensor, moves = ShapeTracker.from_shape(shape), Tensor(array, device), []
    composed, tensors = tracker, []
    for _ in range(rng.randint(2, 9)):
        name, arg = random_move(rng, array.shape)
        moves.append((name, arg))
        composed += getattr(ShapeTracker.from_shape(array.shape), name)(arg)
        array, tracker = moved(array, name, arg), getattr(tracker, name)(arg)
        # Arithmetic between moves keeps them from merging, so that indices pass through each.
        tensor = moved(tensor.maximum(-1) if rng.random() < 0.3 else tensor, name, arg)
        tensors.append((tensor.contiguous(), array))
    for form in (tracker, tracker.simplify(), composed):
        np.testing.assert_array_equal(read_through(form), array, str((shape, moves, form)))
        assert form.real_size() >= array.max()
    if (inverse := tracker.invert(shape)) is not None:
        np.testing.assert_array_equal(
            read_through(tracker + inverse), original, str((shape, moves))
        )
    else:
        assert len(tracker.views) > 1 or sorted(array[array > 0]) != list(original.ravel()), (
            shape,
            moves,
        )
    Tensor.realize(*(tensor for tensor, _ in tensors))
    for tensor, expected in tensors:
        np.testing.assert_array_equal(tensor.numpy(), expected, str((shape, moves)))
