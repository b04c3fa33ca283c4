"""Small models, built in place."""

import numpy as np
import optional

onnx = optional.package("onnx")
helper = onnx.helper


def typed(name, like):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), None)


def graph(nodes, inputs, outputs, constants=None):
    """An input or an output is a name, which leaves its type open, or a ValueInfoProto."""
    inputs, outputs = (
        [onnx.ValueInfoProto(name=x) if isinstance(x, str) else x for x in values]
        for values in (inputs, outputs)
    )
    weights = [onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, weights)


def model(nodes, feed, outputs, constants=None, opset=23, **options):
    opsets = [helper.make_opsetid(*x) for x in (("", opset), ("com.microsoft", 1), ("local", 1))]
    main = graph(nodes, [*map(typed, feed, feed.values())], outputs, constants)
    made = helper.make_model(main, opset_imports=opsets, ir_version=10, **options)
    return made.SerializeToString()


def assert_as_onnx_runtime(data, feed, tolerance=1e-4):
    from uopc.onnx import InferenceSession

    onnxruntime = optional.package("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    wanted = onnxruntime.InferenceSession(data, options).run(None, feed)
    for ours, theirs in zip(InferenceSession(data).run(None, feed), wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
        else:  # a code that is nearly a tie may be rounded either way
            errors = abs(ours.astype(int) - theirs)
            assert errors.max(initial=0) <= (ours.itemsize == 1) and errors.sum() <= ours.size / 50


def compare(kind, *inputs, outputs="y", fed=1, opset_version=23, tolerance=1e-4, **attributes):
    """The first `fed` inputs are fed, and the others are weights. An output "_" is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    values = [(name, np.asarray(x)) for name, x in zip(names, inputs, strict=True) if name]
    domain, _, kind = kind.rpartition(".")
    outputs = [name.strip("_") for name in outputs]
    node = helper.make_node(kind, names, outputs, domain=domain, **attributes)
    feed, constants = dict(values[:fed]), dict(values[fed:])
    data = model([node], feed, filter(None, outputs), constants, opset_version)
    assert_as_onnx_runtime(data, feed, tolerance)


class Random:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def floats(self, *shape):
        return np.asarray(self.generator.normal(0, 0.5, shape), np.float32)

    def scales(self, *shape):
        return np.asarray(self.generator.uniform(0.01, 0.03, shape), np.float32)

    def codes(self, dtype, *shape):
        """Signed ones are small: without VNNI, ONNX Runtime's sums of two products saturate."""
        limits = (0, 256) if dtype == "uint8" else (-64, 64)
        return self.integers(*limits, *shape).astype(dtype)

    def integers(self, low, high, *shape):
        return np.asarray(self.generator.integers(low, high, shape), np.int32)

    def pick(self, *options):
        return options[self.generator.integers(len(options))]
