"""No operation recurses over a graph, or walks a shared part once for each path to it.

The graphs have so many paths that an operation which did would never end.
"""

import copy
import pickle
import threading

import pytest
from handbuilt import linear, live_nodes, parameter

from uopc import Device, UOp, Variable, dtypes
from uopc.codegen.uopgraph import sym
from uopc.ops import Ops, _substitute, graph_rewrite, resolve, sym_infer, symbolic
from uopc.shape.shapetracker import ShapeTracker

a, b = Variable("a", 0, 100), Variable("b", 1, 9)
DEPTH, SMALL_STACK = 2500, 512 << 10

# Each makes a level from the two below it.
STEPS = {
    "doubling": lambda x, y: x + x,
    "sums": lambda x, y: x + y,
    "products": lambda x, y: x * y,
    "polynomial": lambda x, y: x * x + x,
    "scaled sums": lambda x, y: (x + b) * 3 + y * 2,
    "digits": lambda x, y: x // 3 + x % 5 * 2 + b,
    "symbolic digits": lambda x, y: x // b + x % b * (b + 1),
    "remainders": lambda x, y: (x * 3 + y) % 1001,
    "maxima": lambda x, y: x.maximum(y + 1),
    "choices": lambda x, y: (x < y).where(x + 1, y),
    "one condition": lambda x, y: (a < 5).where(x, 1) + (a < 5).where(y, 2),
    "bits": lambda x, y: (x & y) | (x ^ b),
    "casts": lambda x, y: (x.cast(dtypes.long) + y.cast(dtypes.long)).cast(dtypes.int) // 2,
}


def built(step, depth=DEPTH):
    x, y = a, b
    for _ in range(depth):
        x, y = step(x, y), x
    return x


def on_a_small_stack(work):
    """Recursion as deep as the graph would overflow it."""
    failures = []

    def run():
        try:
            work()
        except BaseException as error:
            failures.append(error)

    usual = threading.stack_size(SMALL_STACK)
    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    if failures:
        raise failures[0]


def inspect(graph):
    nodes = len(UOp.sink(graph, *graph.variables()).toposort) + DEPTH * 2
    assert len(repr(graph)) < 400 * nodes and len(graph.render(simplify=False)) < 40 * nodes
    assert pickle.loads(pickle.dumps(graph)) is copy.deepcopy(graph) is graph
    assert graph.vars() and graph._device is None and graph.st is None
    assert graph.const_factor() == 1 and graph.divides(7) is None


@pytest.mark.parametrize("name", STEPS)
def test_arithmetic(name):
    def work(depth=DEPTH):
        graph, values = built(STEPS[name], depth), {a: 3, b: 2}
        inspect(graph)
        value = sym_infer(graph, values)
        assert graph.vmin <= value <= graph.vmax
        assert int(graph.substitute(values)) == value
        constants = {variable: variable.const_like(number) for variable, number in values.items()}
        assert graph_rewrite(graph, _substitute, constants) is graph.substitute(values)
        simplified = [graph_rewrite(graph, matcher) for matcher in (symbolic, sym)]
        assert [sym_infer(form, values) for form in simplified] == [value, value]
        assert graph.render() and resolve(graph < graph) is False
        renderer = Device["CLANG"].renderer
        assert renderer.render("k", linear(parameter(0).index(0).store(graph), renderer=renderer))

    work(2)  # a table of rules makes its constants when it is first used
    before = live_nodes()
    on_a_small_stack(work)
    assert live_nodes() == before


def test_factors_of_a_shared_sum():
    def work():
        x, y = a * 6, b * 9
        for _ in range(DEPTH):
            x, y = x + y, x
        assert x.const_factor() == 3 and x.divides(2) is None
        assert sym_infer(x.divides(3) * 3, {a: 1, b: 1}) == sym_infer(x, {a: 1, b: 1})

    on_a_small_stack(work)


def test_gated_loads_of_gated_loads():
    def work():
        graph = built(lambda x, y: parameter(0).index((x + y) % 7, (x < 5) & (y < 9)).load())
        inspect(graph)
        uops = linear(parameter(1).index(0).store(graph))
        assert sum(node.op is Ops.LOAD for node in uops) == DEPTH

    on_a_small_stack(work)


def test_variables_bounded_by_variables():
    def work():
        graph = built(lambda x, y: Variable("v", 0, x.maximum(y)))
        inspect(graph)
        assert graph.vmax == 100 and len(graph.variables()) == DEPTH + 2

    on_a_small_stack(work)


def test_a_size_can_be_such_a_graph():
    def work():
        size = built(STEPS["remainders"]).maximum(1)
        tracker = ShapeTracker.from_shape((size, 2)).permute((1, 0)).reshape((size * 2,))
        assert tracker.vars() == {a, b} and tracker.real_strides() == (None,)
        assert pickle.loads(pickle.dumps(tracker)) == tracker and repr(tracker)
        assert tracker.reshape((2, size)).simplify().real_strides() == (1, 2)

    on_a_small_stack(work)


@pytest.mark.parametrize("distance", [1, 5000])
def test_a_long_rewrite_keeps_the_results_of_shared_nodes(distance):
    """It frees its temporaries as it goes, and a node may be wanted again long after."""

    def graph(padded):
        nodes = [Variable("f", -1.0, 1.0, dtypes.float)] * distance
        for _ in range(30_000):
            nodes.append(padded(nodes[-1].sqrt() / nodes[-distance]))
        return nodes[-1]

    assert graph(lambda x: x * 1 + -0.0).simplify() is graph(lambda x: x)
