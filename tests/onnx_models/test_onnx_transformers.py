"""Attention, recurrent layers and ONNX Runtime's fused ops, beside it."""

import numpy as np
import pytest
from one_node import Random, compare, helper, model, onnx
from replays import Counted

from uopc.onnx import InferenceSession
from uopc.onnx._ops.fused_attention import group_query_attention

MS = "com.microsoft."


@pytest.fixture(params=range(8))
def r(request):
    return Random(request.param)


@pytest.mark.parametrize("kind, gates, functions", [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
def test_recurrent_layers(r, kind, gates, functions):
    direction = r.pick("forward", "reverse", "bidirectional")
    d, options = 1 + (direction == "bidirectional"), r.pick({}, {"clip": 0.7})
    inputs = [r.floats(6, 3, 5), r.floats(d, gates * 8, 5), r.floats(d, gates * 8, 8)]
    others = [r.floats(d, gates * 16), np.int32([6, r.pick(0, 1), 4]), r.floats(d, 3, 8)]
    if kind == "LSTM":
        others += r.floats(d, 3, 8), r.floats(d, 24)
        options["input_forget"] = r.pick(0, 1)
    if kind == "GRU":
        options["linear_before_reset"] = r.pick(0, 1)
    if r.pick(0, 1):
        names = [r.pick("HardSigmoid", "Softsign", "ScaledTanh") for _ in range(functions * d)]
        options |= {"activations": names, "activation_alpha": [0.3] * 6}
        options["activation_beta"] = [0.4] * 6
    inputs += [r.pick(x, x, None) for x in others]
    outputs = "yhc" if kind == "LSTM" else "yh"
    compare(kind, *inputs, outputs=outputs, hidden_size=8, direction=direction, **options)


def padding(r, keys):
    flags = r.integers(0, 2, 2, 5, keys) | (np.arange(keys) == 0)
    return r.pick(None, np.int32([keys, 3]), flags[:, 0], flags)


def test_attention_with_its_projections(r):
    past, options = r.pick(0, 3), {"num_heads": 2, "unidirectional": r.pick(0, 1)}
    state = r.floats(2, 2, 2, past, 8) if past else None
    mask, bias = padding(r, 5 + past), r.floats(48)
    options |= r.pick({}, {"scale": 0.2}) | {"outputs": "yp" if past else "y"}
    added = None if past else r.pick(None, r.floats(1, 2, 5, 5))
    x, weights = r.floats(2, 5, 12), r.floats(12, 48)
    compare(MS + "Attention", x, weights, bias, mask, state, added, **options)
    sizes = {"num_heads": 2, "qkv_hidden_sizes": [12, 12, 24]}
    compare(MS + "Attention", x, weights, bias, np.int32([5, 4, 1, 2]), **sizes)
    codes = r.codes("uint8", 2, 5, 12), r.codes("int8", 12, 48), bias
    scales, zeros = (r.scales() / 4, r.scales(48)), (r.codes("uint8"), r.codes("int8", 48))
    compare(MS + "QAttention", *codes, *scales, mask, *zeros, state, **options)


def test_multi_head_attention(r):
    past, causal = r.pick(0, 3), r.pick(0, 1)
    q, k, v = r.floats(3, 2, 5, 16)
    rest = padding(r, 5 + past), r.pick(None, r.floats(2, 1, 5, 5 + past))
    state = r.floats(2, 2, 2, past, 8) if past else ()
    inputs, kind = (q, k, v, r.pick(None, r.floats(48)), *rest, *state), MS + "MultiHeadAttention"
    compare(kind, *inputs, outputs="ykv" if past else "y", num_heads=2, unidirectional=causal)
    compare(kind, q, *r.floats(2, 2, 2, 7, 8), r.pick(None, r.floats(48)), num_heads=2)
    compare(kind, q, *r.floats(2, 2, 7, 16), num_heads=2)


@pytest.mark.parametrize("batch, new, past", [(2, 5, 0), (2, 1, 6), (1, 3, 4)])
def test_group_query_attention(r, batch, new, past):
    qkv = [r.floats(batch, new, 16 * heads) for heads in (4, 2, 2)]
    qkv = r.pick(qkv, [np.concatenate(qkv, 2), None, None])
    last = np.int32([past + new - 1, past + new - 1 - 2 * (new == 1)][:batch])
    state, options = r.floats(2, batch, 2, past, 16), {"do_rotary": r.pick(0, 1)}
    tables = r.floats(2, 16, 8) if options["do_rotary"] else (None, None)
    options |= {"rotary_interleaved": r.pick(0, 1), "local_window_size": r.pick(-1, 3)}
    options |= r.pick({}, {}, {"softcap": 0.5}, {"smooth_softmax": 1}, {"scale": 0.1})
    rest = None, r.pick(None, r.floats(1, 4, new, past + new)), r.pick(None, None, r.floats(4))
    inputs = *qkv, *state, last, np.int32(past + new), *tables, *rest
    compare(
        MS + "GroupQueryAttention", *inputs, outputs="ykv", num_heads=4, kv_num_heads=2, **options
    )


def test_decoding_with_a_growing_cache_replays():
    r, options = Random(0), {"num_heads": 2, "kv_num_heads": 1, "domain": "com.microsoft"}
    nodes = [
        helper.make_node("Shape", ["m"], ["s"], start=1),
        helper.make_node("Squeeze", ["s"], ["n"]),
        helper.make_node("Cast", ["n"], ["t"], to=onnx.TensorProto.INT32),
        helper.make_node("GroupQueryAttention", ["x", "", "", *"KVlt"], [*"ykv"], **options),
    ]

    def feed(past):
        k, v = r.floats(2, 1, 1, past, 16)
        lengths = {"l": np.int32([past]), "m": np.ones((1, past + 1), int)}
        return {"x": r.floats(1, 1, 64), "K": k, "V": v} | lengths

    data = onnx.load_from_string(model(nodes, feed(1), "ykv"))
    for value, like in zip(data.graph.input, feed(3).values(), strict=True):
        for size in like.shape:
            name = {3: "past", 4: "total"}.get(size)
            value.type.tensor_type.shape.dim.add(dim_param=name, dim_value=None if name else size)
    session = InferenceSession(data.SerializeToString())
    counted = Counted(lambda _: session.run, group_query_attention)
    for given in map(feed, range(2, 14)):
        wanted = InferenceSession(data.SerializeToString()).run(None, given)
        for pair in zip(counted(None, given), wanted, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-5)
    assert counted.runs <= 4


def test_rotary_embedding(r):
    x, width = r.pick(r.floats(2, 5, 48), r.floats(2, 3, 5, 16)), r.pick(0, 8)
    places = r.pick(np.int64([2]), r.integers(0, 9, 2, 5).astype(np.int64))
    options = {"rotary_embedding_dim": width, "num_heads": 3} if width else {}
    tables = r.floats(2, 9, (width or 16) // 2)
    compare(MS + "RotaryEmbedding", x, places, *tables, interleaved=r.pick(0, 1), **options)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float16", 4e-3)])
def test_norms_with_a_skip(dtype, tolerance):
    r = Random(0)
    (x, skip), (gamma, beta, bias) = (r.floats(*s).astype(dtype) for s in ((2, 2, 5, 32), (3, 32)))
    options = {"outputs": "y__s", "tolerance": tolerance, "epsilon": 1e-3}
    compare(MS + "SkipLayerNormalization", x, skip, gamma, beta, bias, **options)
    compare(MS + "SkipLayerNormalization", x, skip[0], gamma, tolerance=tolerance)
    compare(MS + "SkipSimplifiedLayerNormalization", x, skip, gamma, bias, **options)


def test_embeddings_with_a_norm():
    r, kind = Random(0), MS + "EmbedLayerNormalization"
    ids, segments, places = r.integers(0, 7, 3, 2, 5)
    tables, affine = r.floats(3, 7, 16), r.floats(2, 16)
    mask = np.int32([[1] * 5, [1, 1, 0, 0, 0]])
    compare(kind, ids, segments, *tables, *affine, mask, places, outputs="yms")
    compare(kind, ids, None, *tables[:2], None, *affine, outputs="ym")


def test_activations():
    x, bias = Random(0).floats(3, 40) * 6, Random(1).floats(40)
    for kind, *inputs in ("Gelu",), ("QuickGelu",), ("BiasGelu", bias), ("FastGelu", bias):
        compare(MS + kind, x, *inputs)


def test_fused_products(r):
    flags = {name: r.pick(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    compare(MS + "FusedMatMul", *r.floats(2, 3, 3, 3, 3), alpha=0.5, **flags)
