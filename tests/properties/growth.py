"""A program of twice the size takes about twice the kernels, nodes, arithmetic and bytes.

Each form repeats a random body, and its work is in proportion to the number of repeats. Nothing is
timed.
"""

import functools
import random
from typing import NamedTuple
from unittest import mock

from uopc import Context, Device, GlobalCounters, Tensor
from uopc.engine.realize import get_kernel
from uopc.ops import Ops

# Twice, and room for a piece that is not full. What grows as the square gives nearly four times.
MOST_GROWTH = 2.6
LEAST_SCHEDULED_SIZE = 64


class Inputs:
    """Squares that gradients are taken for."""

    def __init__(self, side, device):
        self.side, self.device, self.all = side, device, []
        self.weight = self.new()

    def new(self, *stacked):
        self.all.append(Tensor.empty(*stacked, self.side, self.side, device=self.device))
        return self.all[-1]


OPS = {
    "product": lambda x, inputs: x @ inputs.weight,
    "own product": lambda x, inputs: inputs.new() @ x,
    "tanh": lambda x, inputs: x.tanh(),
    "gate": lambda x, inputs: x * inputs.new().sigmoid(),
    "shift": lambda x, inputs: x + inputs.new(),
    "centre": lambda x, inputs: x - x.mean(1, keepdim=True),
    "softmax": lambda x, inputs: x.softmax(),
    "transpose": lambda x, inputs: x.T,
}


def skewed(x):
    wide = x.pad(((0, 1), (2, 0)))
    return wide.reshape(wide.shape[1], -1).T[1:, :-2]


VIEWS = {
    "skew": skewed,
    "pad": lambda x: x.pad(((1, 0), (0, 1)))[:-1, 1:],
    "fold": lambda x: x.reshape(-1, 4).T.reshape(x.shape),
    "flip": lambda x: x.flip(0),
    "transpose": lambda x: x.T,
    "roll flat": lambda x: x.flatten().pad((3, 0))[:-3].reshape(x.shape),
}


def steps(body, inputs, count):
    return functools.reduce(lambda state, _: body(state), range(count), inputs.new())


def terms(body, inputs, count):
    return sum(body(inputs.new()) for _ in range(count))


def terms_from_the_right(body, inputs, count):
    return functools.reduce(lambda total, _: body(inputs.new()) + total, range(count), 0)


def pieces(body, inputs, count):
    return Tensor.cat(*(body(inputs.new()) for _ in range(count)))


def slices(body, inputs, count):
    rows = inputs.new(count)
    return functools.reduce(lambda state, k: body(state + rows[k]), range(count), inputs.new())


def views(body, inputs, count):
    """Steps whose body is of VIEWS."""
    return steps(body, inputs, count)


FORMS = steps, terms, terms_from_the_right, pieces, slices, views


class Case(NamedTuple):
    form: object
    body: tuple
    side: int
    count: int
    has_gradients: bool


def random_case(seed):
    rng, form = random.Random(seed), FORMS[seed % len(FORMS)]
    body = rng.choices(list(VIEWS if form is views else OPS), k=rng.randint(1, 3))
    count = rng.randint(6, 16) if form is views else rng.randint(40, 60)
    return Case(form, tuple(body), rng.choice((8, 16, 20)), count, rng.random() < 0.7)


def results_of(case, count, device):
    inputs = Inputs(case.side, device)

    def body(x):
        for name in case.body:
            x = VIEWS[name](x) if case.form is views else OPS[name](x, inputs)
        return x

    result = case.form(body, inputs, count).tanh()
    return [result, *(result.sum().gradient(*inputs.all) if case.has_gradients else ())]


def planned_bytes(results):
    """The most that is in use after any kernel, which is when DEBUG prints."""
    seen = [GlobalCounters.mem_used]
    note = mock.patch("builtins.print", lambda *_: seen.append(GlobalCounters.mem_used))
    with note, Context(DEBUG=2):
        Tensor.realize(*results)
    return max(seen) - min(seen)


def costs_of(case, count, device):
    items = Tensor.schedule(*results_of(case, count, device))
    renderer, programs = Device[device].renderer, {}
    for item in items:
        if item.ast.op is Ops.SINK and item.ast not in programs:
            kernel = get_kernel(renderer, item.ast)
            is_small = max(buffer.size for buffer in item.bufs) < LEAST_SCHEDULED_SIZE
            assert kernel.applied_opts or is_small or device == "INTERP", f"no schedule: {case}"
            programs[item.ast] = kernel.to_program()
    launched = [programs[item.ast] for item in items if item.ast in programs]
    return {
        "kernels": len(items),
        "nodes": sum(len(program.uops) for program in launched),
        "operations": sum(program._operations for program in launched),
        "bytes": sum(buffer.nbytes for buffer in {b for item in items for b in item.bufs}),
        "planned bytes": planned_bytes(results_of(case, count, device)) if device == "CPU" else 0,
    }


def check_growth(seed, device):
    case = random_case(seed)
    usual, double = (costs_of(case, count, device) for count in (case.count, 2 * case.count))
    usual["kernels"] += 1  # one that is full becomes three
    if case.form is views:  # which take no arithmetic until there are enough to be stored
        usual["operations"] += case.count * len(case.body) * case.side**2
    for name, cost in usual.items():
        assert double[name] <= MOST_GROWTH * cost, f"{name}: {cost} to {double[name]} in {case}"
