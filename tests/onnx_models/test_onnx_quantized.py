"""Quantised ops beside ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from one_node import Random, compare, helper, model

from uopc.onnx import InferenceSession

MS = "com.microsoft."


@pytest.fixture(params=range(6))
def r(request):
    return Random(request.param)


def quantized(r, dtype, *shape, each=()):
    return r.codes(dtype, *shape), r.scales(*each), r.codes(dtype, *each)


def test_conversions(r):
    dtype = r.pick("uint8", "int8", "int16")
    for each, options in ((), {}), ((10,), {"axis": -2}), ((3, 3, 5), {"block_size": 4}):
        codes, scale, zero = quantized(r, dtype, 3, 10, 5, each=each)
        compare("QuantizeLinear", r.floats(3, 10, 5) * 4, scale, zero, **options)
        compare("DequantizeLinear", codes, scale, zero, **options)
    for x in r.floats(7, 33), abs(r.floats(9)), -abs(r.floats(9)), r.floats(4) * 0:
        compare("DynamicQuantizeLinear", x, outputs="ysz")


def test_products(r):
    terms, each, dtype = r.pick(64, 37), r.pick((), (48,)), r.pick("uint8", "int8")
    a, a_scale, a_zero = quantized(r, "uint8", *r.pick((2, 5), (1,), ()), terms)
    b, b_scale, b_zero = quantized(r, dtype, terms, 48, each=each)
    b_zero, y = np.asarray(b_zero * r.pick(0, 1)), (r.scales() * 20, r.codes("uint8"))
    compare("MatMulInteger", a, b, a_zero, b_zero)
    compare("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *y)
    compare(MS + "MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, r.floats(48))
    compare(MS + "DynamicQuantizeMatMul", r.floats(2, 5, terms), b, b_scale, b_zero, r.floats(48))
    left, right = (r.codes("uint8", 5, terms), a_scale, a_zero), (b.T, b_scale, b_zero)
    for output in (), y:
        compare(MS + "QGemm", *left, *right, r.integers(-99, 99, 48), *output, transB=1, alpha=0.5)


@pytest.mark.parametrize("group", [1, 2, 8])
def test_convolutions(r, group):
    rank, dtype = r.pick(1, 2, 2), r.pick("uint8", "int8")
    x = quantized(r, "uint8", 2, 8, *(9, 11)[:rank])
    w = quantized(r, dtype, 16, 8 // group, *(3, 2)[:rank], each=r.pick((), (16,)))
    w[2][...] = w[2].flat[0] * r.pick(0, 1)  # ONNX Runtime takes only equal zero points
    options = {
        "group": group,
        "strides": r.integers(1, 3, rank),
        "pads": r.integers(0, 3, 2 * rank),
    }
    options["dilations"] = r.integers(1, 3, rank)
    compare("ConvInteger", x[0], w[0], x[2], w[2].flat[0], **options)
    y = r.scales() * 20, r.codes("uint8")
    compare("QLinearConv", *x, *w, *y, r.integers(-999, 999, 16), **options)


def test_each_filter_may_have_its_own_zero_point():
    r, node = Random(0), helper.make_node("ConvInteger", [*"xwab"], ["y"], group=2)
    x, w, a, b = (r.codes("uint8", *shape) for shape in ((1, 6, 5), (4, 3, 1), (), (4,)))
    y = InferenceSession(model([node], {"x": x}, "y", {"w": w, "a": a, "b": b})).run(None, {"x": x})
    filters = (w[..., 0].astype(int) - b[:, None]).reshape(2, 2, 3)
    np.testing.assert_equal(y[0], (filters @ (x.astype(int) - a).reshape(2, 3, 5)).reshape(1, 4, 5))


def test_layers(r):
    dtype = r.pick("uint8", "int8")
    a, b = (quantized(r, dtype, 2, 6, 7, 8) for _ in range(2))
    y, last = (r.scales(), r.codes(dtype)), r.pick(0, 1)
    compare(MS + "QLinearAdd", *a, *quantized(r, dtype, 8), *y)
    compare(MS + "QLinearMul", *a, *b, *y)
    compare(MS + "QLinearSigmoid", *a, *y)
    compare(MS + "QLinearLeakyRelu", *a, *y, alpha=0.2)
    compare(MS + "QLinearConcat", *y, *a, *b, axis=-2)
    compare(MS + "QLinearWhere", r.floats(7, 8) > 0, *a, *b, *y)
    compare(MS + "QLinearGlobalAveragePool", *a, *y, channels_last=last)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": r.pick(0, 1)}
    compare(MS + "QLinearAveragePool", *a, *y, channels_last=last, **window)
    chances = np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    compare(MS + "QLinearSoftmax", *a, *chances, axis=2, opset=r.pick(11, 13))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_in_blocks(r, bits):
    terms, options = r.pick(96, 80), {"bits": bits, "block_size": 32}
    b, scales = r.codes("uint8", 24, 3, 4 * bits), r.scales(24, 3)
    zeros = r.pick(None, r.codes("uint8", 24, -(-3 * bits // 8)))
    rest = b, scales, zeros, None, r.floats(24)
    compare(MS + "MatMulNBits", r.floats(2, 3, terms), *rest, K=terms, N=24, **options)
    if bits == 4:
        rest = b, scales, r.floats(24, 3) + 8, r.pick(None, r.integers(0, 3, 96))
        compare(MS + "MatMulNBits", r.floats(3, 96), *rest, K=96, N=24, **options)
    indices = r.integers(-24, 24, 2, 5)
    compare(MS + "GatherBlockQuantized", b.reshape(24, -1), indices, scales, zeros, **options)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("rows", [3, 301])
def test_weights_of_four_bits(dtype, rows):
    r = Random(0)
    codes, zeros = (r.integers(0, 16, rows, size).astype(dtype) for size in (47, 3))
    scales, indices = r.scales(rows, 3), r.integers(0, rows, 4)
    for zero in zeros, None:
        compare("DequantizeLinear", codes, scales, zero, fed=0, block_size=16)
        compare(MS + "GatherBlockQuantized", codes, indices, scales, zero, fed=0, block_size=16)


def test_quantising_to_four_bits_is_refused():
    nodes = [
        helper.make_node("QuantizeLinear", [*"xsz"], ["q"]),
        helper.make_node("DequantizeLinear", [*"qsz"], ["y"]),
    ]
    constants = {"s": np.float32(1), "z": np.zeros((), ml_dtypes.int4)}
    with pytest.raises(NotImplementedError, match="QuantizeLinear with integers of 2 or 4 bits"):
        InferenceSession(model(nodes, {"x": np.ones(3, np.float32)}, "y", constants))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_dynamically_quantized_lstm(r, direction):
    count, dtype = 1 + (direction == "bidirectional"), r.pick("int8", "uint8")
    each = r.pick((count,), (count, 32))
    w, state = r.codes(dtype, count, 6, 32), r.codes(dtype, count, 8, 32)
    zero = np.full(each, 0 if dtype == "int8" else 120, dtype)
    inputs = (
        r.floats(5, 1, 6),
        w,
        state,
        r.floats(count, 64),
        None,
        r.floats(count, 1, 8),
        None,
        None,
    )
    steps = r.scales(*each) / 4, zero, r.scales(*each) / 4, zero
    options = {"direction": direction, "hidden_size": 8}
    compare(MS + "DynamicQuantizeLSTM", *inputs, *steps, outputs="yhc", tolerance=2e-3, **options)
