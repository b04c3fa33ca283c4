"""Branches, loops and functions."""

import numpy as np
import pytest
from one_node import Random, assert_as_onnx_runtime, graph, helper, model, onnx, typed
from replays import Counted

from uopc.onnx import InferenceSession
from uopc.onnx._graph import Pass
from uopc.onnx._table import OPS

X = np.float32([1, 2, 3])


def node(kind, inputs, outputs, **attributes):
    inputs = [name.strip("_") for name in inputs]
    return helper.make_node(kind, inputs, list(outputs), **attributes)


def branches(otherwise):
    then = graph([node("Neg", "x", "a")], [], [typed("a", X)])
    return node(
        "If", "c", "y", then_branch=then, else_branch=graph([otherwise], [], [typed("b", X)])
    )


@pytest.mark.parametrize(
    "otherwise, wanted",
    [(node("Add", "xx", "b"), [2, 4, 6]), (node("Concat", "xx", "b", axis=0), [1, 2, 3] * 2)],
)
def test_each_call_takes_its_own_branch(device, otherwise, wanted):
    session = InferenceSession(model([branches(otherwise)], {"c": np.True_, "x": X}, "y"))
    for c in True, True, True, False, True, False:
        (y,) = session.run(None, {"c": np.array([c]), "x": X})
        assert y.tolist() == ([-1, -2, -3] if c else wanted)


def test_a_branch_that_cannot_run_matters_only_if_taken():
    feed = {"c": np.array(True), "x": X}
    session = InferenceSession(model([branches(node("Add", "xw", "b"))], feed, "y", {"w": X[:2]}))
    assert session.run(None, feed)[0].tolist() == [-1, -2, -3]
    with pytest.raises((ValueError, IndexError), match="Add"):
        session.run(None, feed | {"c": np.array(False)})


STEPS = {
    "regular": [node("Add", "sx", "t")],
    "indexed": [node("Gather", "xi", "g"), node("Add", "sg", "t")],
    "growing": [node("Concat", "sx", "t", axis=0)],
}


def loop(step, stops, has_rows, inputs):
    nodes = [*STEPS[step], node("ReduceSum", "t", "r", keepdims=0)]
    nodes.append(node("Less", "rl", "d") if stops else node("Identity", "k", "d"))
    scalars = [helper.make_tensor_value_info(*x, []) for x in (("i", 7), ("k", 9))]
    results = [typed("d", np.True_), *(typed(name, X) for name in "tr"[: 1 + has_rows])]
    body = graph(nodes, [*scalars, typed("s", X)], results, {"l": np.float32(14)})
    return node("Loop", inputs, "yz"[: 1 + has_rows], body=body)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("has_rows", [False, True])
def test_loops(step, stops, has_rows):
    for trips, goes_on, inputs in (
        (3, True, "ncx"),
        (0, True, "ncx"),
        (2, False, "ncx"),
        (3, 0, "n_x"),
    ):
        made, limits = loop(step, stops, has_rows, inputs), {"n": np.array(trips)}
        limits["c"] = np.array(bool(goes_on))
        for feed, constants in ({"x": X} | limits, {}), ({"x": X}, limits):
            assert_as_onnx_runtime(model([made], feed, made.output, constants), feed)


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_long_loop_is_traced_once_and_replays(device, has_rows):
    made, feed = loop("regular", False, has_rows, "n_x"), {"x": X}
    feed |= {} if has_rows else {"n": np.array(1000)}
    constants = {"n": np.array(1000)} if has_rows else {}
    session = InferenceSession(model([made], feed, made.output, constants))
    counted = Counted(lambda _: session.run, Pass.run)
    for scale in range(1, 8):
        y = counted(None, feed | {"x": X * scale})[0]
        assert y.tolist() == (X * scale * 1001).tolist()
    assert 2 <= counted.runs <= 6  # the graph and the body, on the calls before the replays


@pytest.mark.parametrize("axis, backward", [(0, 1), (1, 0), (-1, 1)])
def test_scans(axis, backward):
    x, nodes = Random(0).floats(3, 3, 3), [node("Add", "sr", "t"), node("Mul", "tr", "u")]
    values = [helper.make_tensor_value_info(name, 1, [3, 3]) for name in "srtu"]
    body = graph(nodes, values[:2], values[2:])
    options = {"scan_input_axes": [axis], "scan_input_directions": [backward]}
    options |= {"scan_output_axes": [-1 - axis], "scan_output_directions": [1 - backward]}
    feed, made = (
        {"a": x[0], "x": x},
        node("Scan", "ax", "yz", body=body, num_scan_inputs=1, **options),
    )
    assert_as_onnx_runtime(model([made], feed, "yz"), feed)


def test_functions_of_the_model_nest_and_take_attributes():
    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    twice = [node("Leak", a, b, domain="local", alpha=0.5) for a, b in ("ac", "cb")]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("local", 1)]
    functions = [
        helper.make_function("local", "Leak", ["a"], ["b"], [leaky], opsets, ["alpha"]),
        helper.make_function("local", "Twice", ["a"], ["b"], twice, opsets),
    ]
    data = model([node("Twice", "x", "y", domain="local")], {"x": X}, "y", functions=functions)
    assert InferenceSession(data).run(None, {"x": -X})[0].tolist() == [-0.25, -0.5, -0.75]


@pytest.mark.parametrize("kind", ["Softsign", "Gelu"])  # Gelu's body depends on the node
def test_a_standard_function_needs_no_row(monkeypatch, kind):
    monkeypatch.delitem(OPS, kind)
    feed, weights = {"x": X}, {"w": Random(0).floats(999, 3)}
    nodes = [node("Mul", "xw", "a"), node(kind, "a", "y")]
    assert_as_onnx_runtime(model(nodes, feed, "y", weights), feed)
