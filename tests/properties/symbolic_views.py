"""Random chains of movement ops over symbolic sizes agree with NumPy, for several values."""

import math
import random

import numpy as np

from uopc import UOp
from uopc.ops import Ops, sym_infer
from uopc.shape.shapetracker import ShapeTracker

from .views import moved

ON_ARRAYS = {
    Ops.ADD: np.add,
    Ops.MUL: np.multiply,
    Ops.IDIV: lambda a, b: (a - np.fmod(a, b)) // b,
    Ops.MOD: np.fmod,
    Ops.MAX: np.maximum,
    Ops.AND: np.bitwise_and,
    Ops.CMPLT: np.less,
    Ops.CMPNE: np.not_equal,
    Ops.CAST: np.int64,
}


def with_values(arg, values):
    if isinstance(arg, tuple):
        return tuple(with_values(item, values) for item in arg)
    return sym_infer(arg, values)


def indexed(tracker, values):
    """One more than each element's offset, or 0 where it is masked, from `to_indexed_uops`."""
    shape, (offset, valid) = with_values(tracker.shape, values), tracker.to_indexed_uops()
    indices, found = np.indices(shape), dict(values)
    for node in offset.toposort | valid.toposort:
        if node.op in (Ops.CONST, Ops.RANGE):
            found[node] = node.arg if node.op is Ops.CONST else indices[node.arg]
        elif node not in found:
            found[node] = ON_ARRAYS[node.op](*(found[source] for source in node.src))
    return np.broadcast_to(np.where(found[valid], found[offset] + 1, 0), shape)


def random_move(rng, axes, variables):
    """The name of a move, its argument and the new axes. An axis is a list of factors."""
    kind, axis = rng.random(), rng.randrange(len(axes))
    shape = [math.prod(factors) for factors in axes]

    def on_axis(name, others, entry, factors):
        arg = (*others[:axis], entry, *others[axis + 1 :])
        return name, arg, [*axes[:axis], factors, *axes[axis + 1 :]]

    if kind < 0.4:
        factors = [factor for factors in axes for factor in factors]
        if rng.random() < 0.3:
            rng.shuffle(factors)
        cuts = sorted(rng.randint(0, len(factors)) for _ in range(rng.randint(0, 2)))
        axes = [factors[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        return "reshape", tuple(map(math.prod, axes)), axes
    if kind < 0.7:
        order = rng.sample(range(len(axes)), len(axes))
        return "permute", tuple(order), [axes[i] for i in order]
    if not axes[axis]:
        length = rng.choice((2, *variables))
        return on_axis("expand", shape, length, [length])
    if kind < 0.8:
        before, after = (rng.choice((0, 1, 2, variables[0])) for _ in range(2))
        length = shape[axis] + before + after
        return on_axis("pad", [(0, 0)] * len(axes), (before, after), [length])
    if kind < 0.9:
        row = math.prod(axes[axis][1:])
        span = rng.choice(((0, row), (shape[axis] - row, shape[axis])))
        return on_axis("shrink", [(0, size) for size in shape], span, axes[axis][1:])
    step = rng.choice((-1, -1, 2, -3))
    factors = axes[axis] if step == -1 else [(shape[axis] + abs(step) - 1) // abs(step)]
    return on_axis("stride", [1] * len(axes), step, factors)


def check_symbolic_views(seed, device):
    rng = random.Random(seed)
    variables = [UOp.variable(name, rng.choice((1, 2)), 6) for name in "nm"]
    axes = [[rng.choice((2, 3, 4, *variables, *variables))] for _ in range(rng.randint(2, 3))]
    shape, moves = tuple(map(math.prod, axes)), []
    tracker = ShapeTracker.from_shape(shape)
    for _ in range(rng.randint(3, 10)):
        name, arg, axes = random_move(rng, axes, variables)
        tracker = getattr(tracker, name)(arg)
        moves.append((name, arg))
    for _ in range(3):
        values = {variable: rng.randint(variable.vmin, variable.vmax) for variable in variables}
        known = with_values(shape, values)
        array = np.arange(1, math.prod(known) + 1).reshape(known)
        for name, arg in moves:
            array = moved(array, name, with_values(arg, values))
        for form in (tracker, tracker.simplify()):
            np.testing.assert_array_equal(indexed(form, values), array)
            assert form.real_size() >= array.max()
