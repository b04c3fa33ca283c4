"""The node tests that come with the onnx package. A model may be refused, but never be wrong."""

import copy
import functools
import re
import warnings

import numpy as np
import optional
import pytest

onnx = optional.package("onnx")

from onnx.backend.test.loader import load_model_tests  # noqa: E402

from uopc.nn.onnx import OnnxRunner  # noqa: E402
from uopc.onnx import InferenceSession  # noqa: E402
from uopc.onnx._table import OPS  # noqa: E402

with warnings.catch_warnings():  # some cases overflow on purpose
    warnings.simplefilter("ignore")
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}

# These expect one generator's draws, so only their shapes and dtypes are checked.
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
# These expect 2e-7 where the exact value is 0.
for name in "dft_inverse", "dft_inverse_opset19":
    CASES[name].atol = 1e-6
# This counts what a window has past the padding, unlike ONNX Runtime, PyTorch and uopc.
del CASES["averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]
# These graphs take the logarithm of a sum that rounds to 1, and expect the digits that it lost.
for name, case in CASES.items():
    if re.fullmatch(r"logsoftmax_small_log_probability.*_expanded(_ver18)?", name):
        case.atol = np.finfo(case.data_sets[0][0][0].dtype).eps


def arrays(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [*map(arrays, value)]
    return value if value is None else np.asarray(value)


def assert_alike(found, wanted, case):
    if wanted is None:
        assert found is None
    elif isinstance(wanted, list):
        assert isinstance(found, list)
        for pair in zip(found, wanted, strict=True):
            assert_alike(*pair, case)
    else:
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if RANDOM.fullmatch(case.name):
            return None
        if "float" not in wanted.dtype.name:
            return np.testing.assert_array_equal(found, wanted)
        # Expected values of 16 bits were rounded after each step, so two last places may differ.
        rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(wanted.dtype.name, 0))
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol, case.atol)


def check(session, case):
    names = [each.name for each in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        found = session.run(None, dict(zip(names, map(arrays, inputs), strict=True)))
        assert_alike(list(found), [*map(arrays, outputs)], case)


@functools.cache
def refusal(name):
    """Why it is unsupported, or None if it passes. Raises if it fails."""
    try:
        session = InferenceSession(CASES[name].model.SerializeToString())
    except NotImplementedError as error:
        return str(error)
    check(session, CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    if reason := refusal(name):
        pytest.skip(reason)


def is_on_numbers(case):
    values = (*case.model.graph.input, *case.model.graph.output)
    return all(x.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for x in values)


def with_named_sizes(case):
    """The model, with its settings as weights and a name for each size, and the other inputs."""
    model, feed = copy.deepcopy(case.model), {}
    del model.graph.input[:]
    for value, array in zip(
        case.model.graph.input, arrays(list(case.data_sets[0][0])), strict=True
    ):
        if feed and (not array.ndim or array.dtype.kind in "iu" or value.name in ("scales", "roi")):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            continue
        model.graph.input.append(value)
        for size in model.graph.input[-1].type.tensor_type.shape.dim:
            size.dim_param = f"n{size.dim_value}"
        feed[value.name] = array
    return model.SerializeToString(), feed


# One case of each op, and each of Resize, which does the most with sizes.
VARIED = {
    name if name.startswith("resize") else case.model.graph.node[0].op_type: name
    for name, case in CASES.items()
    if len(case.model.graph.node) == 1 and case.model.graph.input and is_on_numbers(case)
    if case.model.graph.node[0].op_type in OPS and not re.search("bernoulli|dropout|random", name)
}


@pytest.mark.parametrize("name", VARIED.values())
def test_a_size_that_varies_gives_what_a_plain_one_does(name):
    if reason := refusal(name):
        pytest.skip(reason)
    data, feed = with_named_sizes(CASES[name])
    session, runner = InferenceSession(data), OnnxRunner(data)
    old = max((size for x in feed.values() for size in x.shape), default=0)
    for new in old, old + 1, old + 2, old + 1, old + 3, 1:
        given = {
            key: np.resize(x, [new if size == old else size for size in x.shape])
            for key, x in feed.items()
        }
        try:
            wanted = [np.array(x) for x in runner(given).values()]
        except (ValueError, IndexError, RuntimeError):
            with pytest.raises((ValueError, IndexError, RuntimeError)):
                session.run(None, given)
            continue
        for ours, plain in zip(session.run(None, given), wanted, strict=True):
            assert ours.shape == plain.shape
            np.testing.assert_allclose(ours.astype(float), plain.astype(float), 1e-2, 1e-4)


def passes_in(onnxruntime, case):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        check(onnxruntime.InferenceSession(case.model.SerializeToString(), options), case)
    except Exception:
        return False
    return True


def test_nearly_all_that_onnx_runtime_passes_are_passed(capsys):
    onnxruntime = optional.package("onnxruntime")
    theirs = [
        n for n, case in CASES.items() if is_on_numbers(case) and passes_in(onnxruntime, case)
    ]
    refused = [name for name in theirs if refusal(name)]
    with capsys.disabled():
        print(
            f"\npassed {len(theirs) - len(refused)} of the {len(theirs)} that ONNX Runtime passes"
        )
    assert theirs and len(refused) <= 0.05 * len(theirs), refused
