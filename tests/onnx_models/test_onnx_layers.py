"""The ops of images and signals beside ONNX Runtime, with random attributes."""

import os
import random

import numpy as np
import optional
import pytest

onnx = optional.package("onnx")

from uopc import Tensor, Variable  # noqa: E402
from uopc.onnx import InferenceSession  # noqa: E402
from uopc.onnx._table import OPS  # noqa: E402

ROUNDS = int(os.environ.get("ROUNDS", "6"))


def model(kind, inputs, outputs=1, opset=22, constants=1, **attributes):
    """The inputs from `constants` on are in the file. Gives it, and the feed."""
    helper, names = onnx.helper, ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = [(name, np.asarray(x)) for name, x in zip(names, inputs, strict=True) if name]
    results, feed = [f"y{i}" for i in range(outputs)], dict(given[:constants])
    graph = helper.make_graph(
        [helper.make_node(kind, names, results, **attributes)],
        kind,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [*map(helper.make_empty_tensor_value_info, results)],
        [onnx.numpy_helper.from_array(x, name) for name, x in given[constants:]],
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return made.SerializeToString(), feed


def ours(*args, **kwargs):
    file, feed = model(*args, **kwargs)
    return InferenceSession(file).run(None, feed)


class Draw(random.Random):
    def floats(self, *shape):
        return np.random.default_rng(self.getrandbits(32)).standard_normal(shape, np.float32)

    def sizes(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def pick(self, **choices):
        return {name: self.choice(values) for name, values in choices.items()}

    def window(self, count):
        kernel = self.sizes(count, 2, 3)
        found = {"kernel_shape": kernel, "strides": self.sizes(count, 1, 2)}
        if self.random() < 0.4:
            return found | self.pick(auto_pad=("SAME_UPPER", "SAME_LOWER", "VALID"))
        pads = [self.randrange(size) for size in kernel * 2]
        return found | {"pads": pads, "dilations": self.sizes(count, 1, 2)}

    def image(self, count, channels=4):
        return self.floats(2, channels, *self.sizes(count, 6, 13))


def gemm(d):
    flags = d.pick(transA=(0, 1), transB=(0, 1), alpha=(1.0, -0.5), beta=(0.0, 1.0, 2.0))
    a, b, c = d.floats(5, 9), d.floats(9, 7), d.floats(*d.choice([(), (7,), (5, 1), (5, 7)]))
    return "Gemm", [a.T if flags["transA"] else a, b.T if flags["transB"] else b, c], flags


def conv(d):
    window, group = d.window(count := d.randint(1, 3)), d.choice([1, 2, 4])
    w = d.floats(8, 4 // group, *window["kernel_shape"])
    return "Conv", [d.image(count), w, d.floats(8)], window | {"group": group}


def conv_transpose(d):
    window, x = d.window(count := d.randint(1, 2)), d.image(count)
    window |= {"group": 2, "output_padding": [d.randrange(step) for step in window["strides"]]}
    if d.random() < 0.3:
        window["output_shape"] = [
            n * s for n, s in zip(x.shape[2:], window["strides"], strict=True)
        ]
    return "ConvTranspose", [x, d.floats(4, 3, *window["kernel_shape"]), d.floats(6)], window


def deform_conv(d):
    offsets, mask = d.floats(2, 24, 4, 8) * 2, d.floats(2, 12, 4, 8)
    inputs = [d.floats(2, 4, 7, 9), d.floats(6, 2, 2, 3), offsets, d.floats(6), mask]
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    return "DeformConv", inputs, window | {"group": 2, "offset_group": 2}


def col2im(d):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 0, 1]}
    return "Col2Im", [d.floats(2, 18, 32), [7, 9], [2, 3]], window


def overrun(d):
    window = {"kernel_shape": [3, 3], "strides": [3, 3], "dilations": [2, 1], "ceil_mode": 1}
    return "AveragePool", [d.image(2)], window | {"count_include_pad": 1}


def pool(d):
    kind, window = d.choice(["MaxPool", "AveragePool", "LpPool"]), d.window(n := d.randint(1, 3))
    own = {
        "MaxPool": d.pick(outputs=(1, 2), storage_order=(0, 1)),
        "AveragePool": d.pick(count_include_pad=(0, 1)),
        "LpPool": d.pick(p=(1, 2, 3)),
    }
    return kind, [d.image(n)], window | own[kind] | d.pick(ceil_mode=(0, 1))


def norm(d):
    x = d.image(2).astype(d.choice([np.float32, np.float16]))
    row, channel = (d.floats(size).astype(x.dtype) for size in (x.shape[-1], 4))
    return d.choice(
        [
            ("LayerNormalization", [x, row, row], {"outputs": 3}),
            ("RMSNormalization", [x, row], {"opset": 23}),
            ("InstanceNormalization", [x, channel, channel], {}),
            ("GroupNormalization", [x, channel, channel], {"num_groups": 2}),
            ("BatchNormalization", [x, channel, -channel, channel, abs(channel)], {}),
            ("LpNormalization", [x], d.pick(axis=(1, -1), p=(1, 2))),
            ("LRN", [x], {"size": 3, "alpha": 0.5}),
            ("MeanVarianceNormalization", [x.astype(np.float32)], {"axes": [2, 3]}),
            ("GlobalLpPool", [x], {"p": 3, "opset": 17}),
        ]
    )


def resize(d, mode):
    x, roi, scales, sizes = d.image(2), None, None, None
    transforms = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    options = d.pick(
        coordinate_transformation_mode=[*transforms.split(), "tf_crop_and_resize"],
        nearest_mode=("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=(-0.75, -0.5),
    )
    if options["coordinate_transformation_mode"] == "tf_crop_and_resize":
        roi = np.float32([0, 0, d.uniform(-0.2, 0.4), 0.1, 1, 1, 0.83, d.uniform(0.6, 1.2)])
        options["extrapolation_value"] = 7.0
    elif mode != "nearest":
        options |= d.pick(antialias=(0, 1))
        options["exclude_outside"] = d.randint(0, mode == "cubic" or options["antialias"])
    if d.random() < 0.5:
        scales = np.float32([1, 1, *d.choices([0.2, 0.5, 0.7, 1.5, 2, 3], k=2)])
    else:
        sizes = [2, 4, *d.sizes(2, 1, 30)]
    return "Resize", [x, roi, scales, sizes], options | {"mode": mode}


def nearest(d):
    return resize(d, "nearest")


def linear(d):
    return resize(d, "linear")


def cubic(d):
    return resize(d, "cubic")


def old_resize(d):
    kind, opset, low = d.choice([("Upsample", 9, 1.5), ("Resize", 10, 0.6)])
    scales = np.float32([1, 1, low, d.choice([1, 2, 2.5])])
    return kind, [d.image(2), scales], d.pick(mode=("nearest", "linear")) | {"opset": opset}


def grid_sample(d):
    count = d.randint(2, 3)
    options = d.pick(
        mode=("linear", "nearest", "cubic")[: 5 - count],
        padding_mode=("zeros", "border", "reflection"),
        align_corners=(0, 1),
    )
    return "GridSample", [d.image(count), d.floats(2, *[4] * count, count)], options


def roi_pool(d):
    x, corners = d.image(2), d.floats(5, 2) * 6 + 6
    rois, images = np.hstack([corners, corners + abs(d.floats(5, 2)) * 14]), d.sizes(5, 0, 1)
    if d.random() < 0.3:
        rois = np.column_stack([np.float32(images), rois])
        return "MaxRoiPool", [x, rois], {"pooled_shape": [3, 2], "spatial_scale": 0.5, "opset": 17}
    options = d.pick(mode=("avg", "max"), sampling_ratio=(0, 2), opset=(11, 16))
    options |= {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "constants": 3}
    return "RoiAlign", [x, rois, images], options


def suppression(d):
    boxes, scores = abs(d.floats(2, 60, 4)), d.floats(2, 3, 60).round(1)
    limits = [[d.choice([0, 5, 2**62])], np.float32([d.random() / 2]), np.float32([0.5])]
    options = d.pick(center_point_box=(0, 1)) | {"constants": 2}
    return "NonMaxSuppression", [boxes, scores, *limits[: d.randint(1, 3)]], options


def fourier(d):
    if d.random() < 0.4:
        return "STFT", [d.floats(2, 300, 1) / 4, 16, d.floats(40)], d.pick(onesided=(0, 1))
    options = d.pick(inverse=(0, 1), onesided=(0, 1))
    parts = 1 + options["inverse"] if options["onesided"] else d.randint(1, 2)
    return "DFT", [d.floats(2, 9, 9, parts), d.choice([None, 16]), d.choice([1, -2])], options


def table(d):
    if d.random() < 0.5:
        edges = np.float32(d.choice([0, 20, 125])), np.float32(d.choice([3800, 8000]))
        return "MelWeightMatrix", [d.choice([8, 80]), 400, 16000, *edges], {}
    kind = d.choice(["HannWindow", "HammingWindow", "BlackmanWindow"])
    return kind, [d.randint(2, 400)], d.pick(periodic=(0, 1), output_datatype=(1, 11))


MAKERS = [gemm, conv, conv_transpose, deform_conv, col2im, pool, norm, nearest, linear, cubic]
MAKERS += [overrun, old_resize, grid_sample, roi_pool, suppression, fourier, table]


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("make", MAKERS)
def test_values_are_those_of_onnx_runtime(make, seed):
    onnxruntime = optional.package("onnxruntime")
    kind, inputs, attributes = make(Draw(seed))
    file, feed = model(kind, inputs, **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    wanted = onnxruntime.InferenceSession(file, options).run(None, feed)
    for a, b in zip(InferenceSession(file).run(None, feed), wanted, strict=True):
        error = 1e-2 if feed["x0"].dtype == np.float16 else 1e-4
        assert (a.shape, a.dtype) == (b.shape, b.dtype), (kind, attributes)
        np.testing.assert_allclose(
            a, b, error * (a.dtype.kind == "f"), error, err_msg=f"{kind} {attributes}"
        )


SAME = {"auto_pad": "SAME_LOWER"}


@pytest.mark.parametrize(
    ("kind", "others", "attributes"),
    [
        ("Conv", [(4, 4, 3)], SAME),
        ("Conv", [(4, 4, 3)], {"pads": [1, 0], "strides": [2]}),
        ("ConvTranspose", [(4, 2, 4)], SAME | {"strides": [2]}),
        ("MaxPool", [], SAME | {"kernel_shape": [3]}),
        ("AveragePool", [], {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
        ("GlobalAveragePool", [], {}),
        ("BatchNormalization", [(4,)] * 4, {}),
        ("InstanceNormalization", [(4,)] * 2, {}),
        ("GroupNormalization", [(4,)] * 2, {"num_groups": 2}),
        ("Resize", [], {"scales": np.float32([1, 1, 2])}),
        ("Resize", [], {"scales": np.float32([1, 1, 2]), "mode": "linear"}),
        ("Resize", [], {"scales": np.float32([1, 1, 2]), "mode": "cubic"}),
        ("Resize", [], {"sizes": [2, 4, 7]}),
        ("Resize", [], {"sizes": [2, 4, 7], "mode": "linear"}),
    ],
)
def test_a_length_may_be_a_variable(kind, others, attributes):
    d, function = Draw(0), OPS[kind].function
    x, rest = Tensor(d.floats(2, 4, 20)), [Tensor(abs(d.floats(*shape))) for shape in others]
    for length in 7, 12:
        found, wanted = (
            function(x[..., :end], *rest, **attributes)
            for end in (Variable("length", 4, 20).bind(length), length)
        )
        found, wanted = (y[0] if isinstance(y, tuple) else y for y in (found, wanted))
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-5, 1e-5)


def test_random_ops_have_their_distributions():
    Tensor.manual_seed(0)
    ones = np.ones(20000, np.float32)
    for kind, inputs, attributes, mean, deviation in [
        ("RandomNormal", [], {"shape": [20000], "mean": 1.0, "scale": 2.0}, 1, 2),
        ("RandomNormalLike", [ones], {"dtype": 11}, 0, 1),
        ("RandomUniform", [], {"shape": [20000], "low": -3.0, "high": 3.0}, 0, 3**0.5),
        ("RandomUniformLike", [ones], {}, 0.5, 12**-0.5),
        ("Bernoulli", [ones * 0.2], {}, 0.2, 0.4),
        ("Multinomial", [np.log(np.float32([[1, 4]]))], {"sample_size": 20000}, 0.8, 0.4),
        ("Dropout", [ones, np.float32(0.2), True], {}, 1, 0.5),
    ]:
        (drawn,) = ours(kind, inputs, **attributes)
        np.testing.assert_allclose(
            [drawn.mean(), drawn.std()], [mean, deviation], 0, 0.04 * deviation
        )


@pytest.mark.parametrize(
    ("kind", "name"),
    [("Resize", "mode"), ("Conv", "auto_pad"), ("GridSample", "padding_mode")],
)
def test_an_unknown_mode_is_refused_at_load(kind, name):
    with pytest.raises(NotImplementedError, match=f"{kind} with {name}='other'"):
        InferenceSession(model(kind, [np.float32([1])] * 2, **{name: "other"})[0])
