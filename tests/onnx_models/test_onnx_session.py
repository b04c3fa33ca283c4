"""Files, inputs, replays, packed weights and gradients."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx.helper import make_node as node

import uopc
from uopc import Tensor, dtypes
from uopc.nn.onnx import OnnxRunner
from uopc.onnx import InferenceSession

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def model_of(nodes, inputs, weights=(), outputs=("y",), **options):
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s)
            for name, s in inputs.items()
        ],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in dict(weights).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], **options)


def session_of(*arguments, **options):
    return InferenceSession(model_of(*arguments, **options).SerializeToString())


WEIGHT, BIAS = normal(48, 96), normal(96)
LAYER = (
    [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["y"])],
    {"x": ["batch", 48]},
    {"w": WEIGHT, "b": BIAS},
)


def check_layer(session, rows=3):
    x = normal(rows, 48)
    assert_allclose(session.run(None, {"x": x})[0], x @ WEIGHT + BIAS, atol=1e-4)


def test_a_path_or_bytes(tmp_path, device):
    onnx.save(model_of(*LAYER), path := tmp_path / "a model é.onnx")
    for source in path, str(path), path.read_bytes():
        check_layer(session := InferenceSession(source, providers=["CPUExecutionProvider"]))
    assert session.get_inputs() == [("x", "tensor(float)", ["batch", 48])]
    assert [output.name for output in session.get_outputs()] == ["y"]


def test_sizes_that_vary_are_replayed_and_seldom_compiled():
    session = session_of(*LAYER)
    with uopc.profile() as profile:
        for rows in [*range(17, 33), 0, 17]:
            check_layer(session, rows)
    assert sum(kernel.compile_seconds > 0 for kernel in profile.kernels) <= 5
    assert session._programs._symbolic.why_not_replayed is None


def test_a_shape_that_passes_through_floats():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Cast", ["shape"], ["real"], to=onnx.TensorProto.FLOAT),
        node("Sqrt", ["real"], ["root"]),
        node("Cast", ["root"], ["end"], to=onnx.TensorProto.INT64),
        node("Slice", ["x", "start", "end"], ["y"]),
    ]
    session = session_of(nodes, {"x": ["n"]}, {"start": [0]})
    for length in 9, 9, 9, 9, 17, 30, 17, 17, 9:
        x = normal(length)
        assert_array_equal(session.run(None, {"x": x})[0], x[: int(length**0.5)])
    assert [*session._programs._stages[0].programs.values()][-1].why_not_replayed is None


def test_a_shape_that_the_data_decide_is_not_remembered():
    nodes = [
        node("NonZero", ["x"], ["places"]),
        node("Size", ["places"], ["count"]),
        node("Cast", ["count"], ["real"], to=onnx.TensorProto.FLOAT),
        node("Range", ["zero", "real", "one"], ["y"]),
    ]
    session = session_of(nodes, {"x": [4]}, {"zero": np.float32(0), "one": np.float32(1)})
    for x in [1, 0, 0, 1], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0], [0, 2, 0, 0]:
        assert len(session.run(None, {"x": np.float32(x)})[0]) == np.count_nonzero(x)


def test_indices_that_are_wider_than_a_size_that_varies():
    nodes = [node("GatherElements", ["x", "i"], ["y"])]
    session = session_of(nodes, {"x": [2, "n"]}, {"i": [[1, 0, 1]]})
    for width in 3, 4, 5, 6, 4:
        x = normal(2, width)
        assert_array_equal(session.run(None, {"x": x})[0], [x[[1, 0, 1], [0, 1, 2]]])
    with pytest.raises(ValueError, match="does not suit"):
        session.run(None, {"x": normal(2, 2)})


def test_two_sizes_of_one_name_may_differ():
    session = session_of([node("Add", ["a", "b"], ["y"])], {"a": ["n"], "b": ["n"]})
    for a, b in (2, 2), (3, 3), (4, 4), (1, 5), (6, 6):
        assert session.run(None, {"a": normal(a), "b": normal(b)})[0].shape == (b,)


def test_results_share_no_memory():
    nodes = [node("Identity", ["x"], ["y"]), node("Identity", ["w"], ["z"])]
    session, x = session_of(nodes, {"x": [48, 96]}, {"w": WEIGHT}, ("y", "z")), WEIGHT.copy()
    for _ in range(4):
        for result in session.run(["z", "y"], {"x": x}):
            assert_array_equal(result, WEIGHT)
            result[...] = 0
    assert_array_equal(x, WEIGHT)


def test_a_weight_that_is_an_input_has_a_default():
    nodes, inputs, weights = LAYER
    session, x = session_of(nodes, inputs | {"w": [48, 96]}, weights), normal(2, 48)
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert_allclose(session.run(None, {"x": x, "w": 0 * WEIGHT})[0], [BIAS, BIAS])
    check_layer(session)


@pytest.mark.parametrize("seed", range(24))
def test_packed_convolutions_agree_with_plain_ones(seed):
    random = np.random.default_rng(seed)
    channels, outputs = random.choice([3, 16, 24, 80], 2).tolist()
    group = channels if seed % 3 == 0 else 1
    outputs, kernel = channels if group > 1 else outputs, random.integers(1, 4, 2).tolist()
    options = {name: random.integers(1, 3, 2).tolist() for name in ("strides", "dilations")}
    options |= (
        {"pads": random.integers(0, 3, 4).tolist()} if seed % 4 else {"auto_pad": "SAME_LOWER"}
    )
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], group=group, **options),
        node("Relu", ["c"], ["r"]),
        node("Conv", ["r", "v"], ["d"]),
        node("Add", ["d", "r"], ["s"]),
        node("MaxPool", ["s"], ["y"], kernel_shape=[2, 2]),
    ]
    weights = {
        "w": normal(outputs, channels // group, *kernel),
        "b": normal(outputs),
        "v": normal(outputs, outputs, 1, 1),
    }
    data = model_of(nodes, {"x": ["n", channels, "h", "w"]}, weights).SerializeToString()
    session, runner = InferenceSession(data), OnnxRunner(data)
    for shape in (1, channels, 9, 12), (2, channels, 11, 12), (3, channels, 10, 12):
        expected = runner({"x": (x := normal(*shape))})["y"].numpy()
        assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-5 * abs(expected).max())


def test_an_image_that_is_laid_out_at_the_start_of_a_stage():
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("Resize", ["c", "", "scales"], ["r"]),
        node("Conv", ["r", "w"], ["y"]),
    ]
    x, w = normal(1, 4, 3, 3), normal(4, 4)
    session = session_of(nodes, {"x": x.shape, "scales": [4]}, {"w": w[..., None, None]})
    for scale in 2, 2, 2, 2, 3:
        (y,) = session.run(None, {"x": x, "scales": np.float32([1, 1, 1, scale])})
        assert_allclose(y, np.einsum("oc,nchw->nohw", w @ w, x).repeat(scale, 3), atol=1e-4)


@pytest.mark.parametrize("kind", ["Max", "Where"])
def test_small_constants_with_a_huge_result_are_not_computed(kind):
    weights = {"a": np.ones(256, bool if kind == "Where" else np.uint8)}
    weights |= {"b": np.ones((8192, 1), np.uint8), "c": np.ones((8192, 1, 1), np.uint8)}
    nodes = [node(kind, [*weights], ["huge"]), node("Shape", ["huge"], ["y"])]
    tracemalloc.start()
    try:
        assert session_of(nodes, {}, weights).run(None, {})[0].tolist() == [8192, 8192, 256]
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "bad, message",
    [
        (node("Reshape", ["one", "vast"], ["y"]), "in the Reshape node 'y'"),
        (node("Expand", ["one", "vast"], ["y"]), "in the Expand node 'y'"),
        (node("Relu", ["x"], ["a", "y"]), "in the Relu node 'a': .* no value for its output 'y'"),
    ],
)
def test_an_error_names_its_node(bad, message):
    with pytest.raises(ValueError, match=message):
        session_of([bad], {"x": [1]}, {"one": [1], "vast": [1 << 32] * 2}).run(None, {"x": [1.0]})


def test_a_function_that_calls_itself():
    call, opset = node("F", ["x"], ["y"], domain="ours"), helper.make_opsetid("ours", 1)
    function = helper.make_function("ours", "F", ["x"], ["y"], [call], [opset])
    model = model_of([call], {"x": [1]}, functions=[function])
    model.opset_import.append(opset)
    with pytest.raises(ValueError, match="functions are damaged"):
        InferenceSession(model.SerializeToString())


def test_a_jit_sees_a_runners_weight_being_replaced():
    runner, x = OnnxRunner(model_of(*LAYER).SerializeToString()), np.zeros((1, 48), np.float32)
    step = uopc.TinyJit(lambda x: runner({"x": x})["y"])
    for bias in BIAS, -BIAS:
        runner.graph_values["b"] = Tensor(bias)
        for _ in range(5):
            assert_array_equal(step(Tensor(x)).numpy(), [bias])
        assert step.why_not_replayed is None


def test_a_weight_that_is_read_in_several_ways():
    nodes = [
        node("MatMul", ["x", "w"], ["p"]),
        node("Gemm", ["p", "w"], ["y"], transB=1, alpha=2.0),
        node("Neg", ["w"], ["z"]),
    ]
    x = normal(5, 48)
    y, z = session_of(nodes, {"x": [5, 48]}, {"w": WEIGHT}, ("y", "z")).run(None, {"x": x})
    assert_allclose(y, 2 * x @ WEIGHT @ WEIGHT.T, atol=1e-2)
    assert_array_equal(z, -WEIGHT)


def test_a_runner_has_gradients(device):
    runner = OnnxRunner(model_of(*LAYER).SerializeToString())
    x, bias = Tensor(normal(3, 48)), runner.graph_values["b"]
    assert runner.graph_inputs["x"][:2] == (("batch", 48), dtypes.float32)
    of_x, of_bias = runner({"x": x})["y"].sum().gradient(x, bias)
    assert_allclose(of_x.numpy(), [WEIGHT.sum(1)] * 3, atol=1e-4)
    assert of_bias.tolist() == [3] * 96
    bias.assign(bias + 1)
    moved = runner.to("INTERP")({"x": np.zeros((1, 48), np.float32)})["y"]
    assert moved.device == "INTERP" and moved.tolist() == [(BIAS + 1).tolist()]


@pytest.mark.parametrize(
    "names, feed, error, message",
    [
        (None, {"X": normal(1, 48)}, ValueError, "no input 'X': it has x"),
        (None, {}, ValueError, "'x' is missing"),
        (None, {"x": normal(48)}, ValueError, r"'x' must have the shape \('batch', 48\)"),
        (None, {"x": normal(2, 47)}, ValueError, "must have the shape"),
        (None, {"x": np.zeros((2, 48))}, TypeError, "'x' must hold .*float, not .*double"),
        (None, {"x": [["a"] * 48]}, TypeError, "'x' must hold"),
        (["p"], {"x": normal(1, 48)}, ValueError, "no output 'p': it has y"),
        ("y", {"x": normal(1, 48)}, TypeError, "a list of names"),
    ],
)
def test_a_bad_call(names, feed, error, message):
    session = session_of(*LAYER)
    with pytest.raises(error, match=message):
        session.run(names, feed)
    check_layer(session)


def test_arrays_as_people_have_them():
    session, x = session_of(*LAYER), normal(48, 6)
    (expected,) = session.run(None, {"x": x.T.copy()})
    for given in x.T, x.T.astype(">f4"), x.T.tolist(), Tensor(x).T:
        assert_allclose(session.run(None, {"x": given})[0], expected, atol=1e-5)


def test_all_that_is_unsupported_is_listed_at_load():
    nodes = [
        node("Strange", ["x"], ["a"]),
        node("Relu", ["a"], ["b"], slope=2.0),
        node("Odd", ["b"], ["y"], domain="ours"),
    ]
    with pytest.raises(
        NotImplementedError, match="Relu with the attribute slope; Strange; ours.Odd"
    ):
        session_of(nodes, {"x": [1]})


def test_nodes_out_of_order_in_a_cycle_or_without_their_input():
    first, second = node("Neg", ["x"], ["a"]), node("Relu", ["a"], ["y"])
    assert session_of([second, first], {"x": [1]}).run(None, {"x": [-2.0]})[0].tolist() == [2]
    with pytest.raises(ValueError, match="cycle"):
        session_of([node("Neg", ["y"], ["a"]), second], {"x": [1]})
    with pytest.raises(ValueError, match="nothing makes 'a'"):
        session_of([second], {"x": [1]})


def test_damaged_files():
    data, random = model_of(*LAYER).SerializeToString(), np.random.default_rng(0)
    for length in (*range(0, 200, 3), len(data) // 2, len(data) - 1):
        with pytest.raises(ValueError, match="cannot read .* as ONNX"):
            InferenceSession(data[:length])
    for place in (*range(130), *range(len(data) - 520, len(data) - 440), *range(-90, 0)):
        damaged = bytearray(data)
        damaged[place] ^= int(random.integers(1, 256))
        try:
            InferenceSession(bytes(damaged)).run(None, {"x": normal(1, 48)})
        except (ValueError, TypeError, NotImplementedError) as error:
            assert str(error)


@pytest.fixture
def external(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(
        model_of(*LAYER),
        folder / "m.onnx",
        save_as_external_data=True,
        location="data",
        size_threshold=0,
    )
    return folder / "m.onnx"


def test_external_data(external):
    check_layer(InferenceSession(external))
    with pytest.raises(ValueError, match="give the model's path"):
        InferenceSession(external.read_bytes())
    (data := external.with_name("data")).write_bytes(data.read_bytes()[:-4])
    with pytest.raises(ValueError, match="truncated"):
        InferenceSession(external)
    data.unlink()
    with pytest.raises(FileNotFoundError, match="data"):
        InferenceSession(external)


@pytest.mark.parametrize("location", ["../data", "absolute", "link"])
def test_external_data_outside_the_folder(external, location):
    outside = external.with_name("data").rename(external.parent.with_name("data"))
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for weight in model.graph.initializer:
        weight.external_data[0].value = str(outside) if location == "absolute" else location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        InferenceSession(external)


def test_files_that_are_links_into_one_folder_as_in_hugging_faces_cache(external, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(external.rename(external.with_name("0a")))
    (snapshot / "data").symlink_to(external.with_name("data").rename(external.with_name("0b")))
    check_layer(InferenceSession(snapshot / "m.onnx"))


def test_the_command(external):
    def run(*words):
        command = [sys.executable, "-m", "uopc", "onnx", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True)

    printed = run(external, "batch=7").stdout
    assert "output y float32 (7, 96)" in printed and "100%" in printed
    failed = run(external, "rows=7")
    assert failed.returncode == 1 and failed.stderr == "no input has a size named 'rows'\n"


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_margins_that_vary(mode):
    nodes = [node("Shape", ["like"], ["pads"]), node("Pad", ["x", "pads"], ["y"], mode=mode)]
    session = session_of(nodes, {"x": ["n"], "like": ["before", "after"]})
    for n, *pads in [(5, 1, 2), (6, 2, 1), (4, 3, 3), (7, 1, 1), (3, 9, 4), (1, 2, 2), (4, 0, 1)]:
        x = normal(n)
        assert_array_equal(
            session.run(None, {"x": x, "like": normal(*pads)})[0], np.pad(x, pads, mode)
        )


def test_the_mean_of_nothing_is_nan():
    session = session_of([node("ReduceMean", ["x"], ["y"])], {"x": ["n"]})
    assert np.isnan(session.run(None, {"x": normal(0)})[0]).all()


@pytest.mark.parametrize("kind, reduce", [("ReduceMean", np.mean), ("ReduceMax", np.max)])
def test_an_image_that_is_reduced_keeps_its_channels_last(kind, reduce):
    x, w = normal(2, 32, 5, 5), normal(32, 1, 1, 1)
    nodes = [node("Conv", ["x", "w"], ["c"], group=32), node(kind, ["c"], ["y"], axes=[2, 3])]
    session = session_of(nodes, {"x": x.shape}, {"w": w})
    assert [each.kind for each in session._programs._graph.nodes] == ["Conv", "Layout", kind]
    wanted = reduce(x * w[:, 0], (2, 3), keepdims=True)
    assert_allclose(session.run(None, {"x": x})[0], wanted, atol=1e-5)


def test_inputs_that_are_not_by_name():
    with pytest.raises(TypeError, match="dict by name, not list"):
        session_of([node("Relu", ["x"], ["y"])], {"x": [2]}).run(None, [normal(2)])


def test_a_size_of_one_stays_plain():
    session = session_of([node("Squeeze", ["x", "axes"], ["y"])], {"x": ["b", "n"]}, {"axes": [0]})
    session.run(None, {"x": normal(1, 2)})
    with pytest.raises(ValueError, match="not all of length 1"):
        session.run(None, {"x": normal(2, 2)})
    for length in range(3, 9):
        x = normal(1, length)
        assert_array_equal(session.run(None, {"x": x})[0], x[0])
    assert session._programs._symbolic.why_not_replayed is None


def test_a_depthwise_convolution_of_lengths_that_vary():
    w = normal(32, 1, 5)
    nodes = [node("Conv", ["x", "w"], ["y"], group=32, pads=[2, 2])]
    session = session_of(nodes, {"x": [1, 32, "n"]}, {"w": w})
    for length in 7, 9, 2, 20, 1, 8, 3:
        x = normal(1, 32, length)
        padded = np.pad(x, [(0, 0), (0, 0), (2, 2)])
        wanted = sum(padded[..., i : i + length] * w[..., i] for i in range(5))
        assert_allclose(session.run(None, {"x": x})[0], wanted, atol=1e-5)
