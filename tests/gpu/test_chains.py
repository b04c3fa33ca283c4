"""A product of the softmax of another product is one kernel on a GPU, and stores no scores."""

import math
import random
import re
import subprocess
from itertools import pairwise

import numpy as np
import optional
import pytest
from test_gpu_schedules import GPU, interpreted, kernels_of

from uopc import Device, Tensor, Variable, dtypes
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.ops import Ops, exec_alu

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 3e-3, "bfloat16": 3e-2}


def operands(device, dtype, queries, keys, depth, columns, heads=(2, 2)):
    """As tensors, and in float64."""
    rng = np.random.default_rng(queries + keys)
    shapes = (heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, columns)
    arrays = [rng.integers(-24, 25, shape) / 16 for shape in shapes]
    return [tensor_of(x, device, dtype) for x in arrays], arrays


def tensor_of(array, device, dtype):
    if dtype != "bfloat16":
        return Tensor(array.astype(dtype), device)
    bits = array.astype(np.float32).view(np.uint32) >> 16
    return Tensor(bits.astype(np.uint16), device).bitcast(dtypes.bfloat16)


def reference(q, k, v, seen=True, bias=0):
    k, v = (np.repeat(x, len(q) // len(x), 0) for x in (k, v))
    scores = np.where(seen, q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1]) + bias, -np.inf)
    weights = np.exp(scores - np.maximum(scores.max(-1, keepdims=True), -1e30))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)


def earlier(queries, keys):
    return np.tri(queries, keys, dtype=bool)


def plain(tensors, arrays):
    return Tensor.scaled_dot_product_attention(*tensors, enable_gqa=True), reference(*arrays)


def causal(tensors, arrays):
    found = Tensor.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)
    return found, reference(*arrays, earlier(arrays[0].shape[1], arrays[1].shape[1]))


def flagged(tensors, arrays):
    seen = np.random.default_rng(0).random((arrays[0].shape[1], arrays[1].shape[1])) < 0.6
    seen[3] = False
    mask = Tensor(seen, tensors[0].device)
    found = Tensor.scaled_dot_product_attention(*tensors, mask, enable_gqa=True)
    return found, reference(*arrays, seen)


def biased(tensors, arrays):
    bias = np.random.default_rng(0).normal(size=(len(arrays[0]), 1, arrays[1].shape[1]))
    bias[..., ::5] = -np.inf
    mask = Tensor(bias.astype(np.float32), tensors[0].device)
    return Tensor.scaled_dot_product_attention(*tensors, mask), reference(*arrays, bias=bias)


def by_hand(tensors, arrays):
    q, k, v = tensors
    return (q @ k.transpose(1, 2) * q.shape[-1] ** -0.5).softmax() @ v, reference(*arrays)


def heads_last(tensors, arrays):
    found, expected = causal(tensors, arrays)
    return found.transpose(0, 1).contiguous(), expected.swapaxes(0, 1)


def banded(tensors, arrays):
    """Each reduction says that only the last 150 keys are seen."""
    q, k, v = (x.float() for x in tensors)
    size = q.shape[1], k.shape[1]
    ones = Tensor.ones(*size, dtype=dtypes.bool, device=q.device)
    seen = ones.tril() & ones.triu(-149)
    scores = q @ k.transpose(1, 2) * q.shape[-1] ** -0.5
    weights = (scores - seen.where(scores, -math.inf).max(-1, keepdim=True)).exp()
    sums = seen.unsqueeze(-1).where(weights.unsqueeze(-1) * v.unsqueeze(1), 0).sum(2)
    expected = reference(*arrays, earlier(*size) & ~np.tri(*size, -150, dtype=bool))
    return sums / seen.where(weights, 0).sum(-1, keepdim=True), expected


# The form, the type, and the numbers of queries, keys, depth, columns and heads.
CASES = [
    (causal, "float32", 131, 131, 24, 20),
    (causal, "float16", 131, 150, 40, 24, (2, 1)),
    (causal, "bfloat16", 70, 33, 16, 16),
    (causal, "float16", 64, 64, 128, 128, (1, 1)),
    (causal, "float32", 40, 40, 128, 100, (1, 1)),
    (plain, "float16", 20, 97, 33, 7, (4, 2)),
    (plain, "float32", 17, 40, 5, 3, (4, 2)),
    (causal, "float64", 40, 40, 12, 12),
    (biased, "float16", 32, 96, 32, 32),
    (by_hand, "float16", 48, 100, 16, 48),
    (by_hand, "float32", 65, 70, 16, 8),
    (flagged, "float32", 33, 50, 16, 16, (4, 2)),
    (heads_last, "float32", 48, 48, 8, 8),
    (banded, "float32", 300, 300, 8, 8, (1, 1)),
]


def each_case(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda x: f"{x[0].__name__}-{x[1]}-{x[2]}")


def prepared(device, form, dtype, *sizes):
    found, expected = form(*operands(device, dtype, *sizes))
    return found if dtype == "float64" else found.float(), expected, TOLERANCES[dtype]


def launches(result):
    return [item for item in result.schedule() if item.ast.op is Ops.SINK]


def check(device, case):
    found, expected, tolerance = prepared(device, *case)
    np.testing.assert_allclose(found.numpy(), expected, tolerance, tolerance)


@each_case(CASES[-4:-2])  # since drivers take seconds to compile each. samples.py has more
def test_attention_is_right(gpu, case):
    assert len(launches(prepared(gpu, *case)[0])) == 1
    check(gpu, case)


@each_case(CASES)
def test_attention_is_one_kernel_that_stays_in_its_memory(case):
    assert len(launches(prepared(GPU, *case)[0])) == 1
    found, expected, tolerance = prepared(GPU, *case)
    np.testing.assert_allclose(interpreted(found), expected, tolerance, tolerance)


def value_on(device, result):
    return interpreted(result) if device == GPU else result.numpy()


def check_hidden_values(device, dtype):
    (q, _, _), (_, k, v) = _, arrays = operands(device, dtype, 100, 140, 16, 16, (1, 1))
    expected = reference(*arrays, earlier(100, 140))
    v[0, 70, 3], v[0, 90, 5], v[0, 120], k[0, 95] = np.inf, np.nan, np.nan, np.nan
    expected[0, 70:, 3], expected[0, 90:, 5], expected[0, 95:] = np.inf, np.nan, np.nan
    k, v = (tensor_of(x, device, dtype) for x in (k, v))
    found = q.scaled_dot_product_attention(k, v, is_causal=True).float()
    np.testing.assert_allclose(value_on(device, found), expected, *[TOLERANCES[dtype]] * 2)


def test_hidden_values_have_no_effect(gpu):
    check_hidden_values(gpu, "float16")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_hidden_values_have_no_effect_with_tensor_cores_or_without(dtype):
    check_hidden_values(GPU, dtype)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_lengths_can_be_variables(dtype, is_causal):
    tensors, arrays = operands(GPU, dtype, 200, 200, 8, 8)

    def attention(length):
        bound = Variable("length", 1, 200).bind(length)
        cut = (x[:, :bound] for x in tensors)
        return Tensor.scaled_dot_product_attention(*cut, is_causal=is_causal)

    assert len(launches(attention(70))) == 1
    for length in (1, 131):
        expected = reference(
            *(x[:, :length] for x in arrays), earlier(length, length) | (not is_causal)
        )
        found = interpreted(attention(length).pad_to((2, 200, 8)).contiguous(), values=length)[
            :, :length
        ]
        np.testing.assert_allclose(found, expected, *[TOLERANCES[dtype]] * 2)


def test_a_cache_that_can_be_long_is_summed_in_blocks():
    (q, *cache), (queries, *arrays) = operands(GPU, "float32", 256, 9000, 16, 16, (1, 1))
    length = Variable("length", 1, 9000).bind(70)
    found = q.scaled_dot_product_attention(*(x[:, :length] for x in cache))
    assert len(launches(q.scaled_dot_product_attention(*(x[:, :length] for x in cache[::-1])))) == 1
    expected = reference(queries, *(x[:, :70] for x in arrays))
    np.testing.assert_allclose(interpreted(found, values=70), expected, 2e-5, 2e-5)


def test_dropout_is_in_the_kernel(gpu):
    (q, k, _), arrays = operands(gpu, "float32", 40, 40, 8, 40)
    v = tensor_of(np.stack([np.eye(40)] * 2), gpu, "float32")
    with Tensor.train():
        found, again = (q.scaled_dot_product_attention(k, v, dropout_p=0.25) for _ in range(2))
    assert sum(item.bufs[0].size >= 40 * 40 for item in launches(again)) == 1
    found, weights = found.numpy(), reference(*arrays[:2], np.eye(40)[None])
    assert 0.2 < (found == 0).mean() < 0.3
    np.testing.assert_allclose(found, np.where(found == 0, 0, weights / 0.75), 2e-5)


@pytest.mark.parametrize(
    "sizes",
    [(1, 3000, 16, 16, (4, 2)), (16, 4200, 2, 2, (1, 1)), (20, 20, 300, 8), (20, 20, 8, 300)],
)
def test_what_does_not_suit_stays_apart(sizes):
    assert len(launches(prepared(GPU, plain, "float32", *sizes)[0])) > 1
    found, expected, tolerance = prepared(GPU, plain, "float32", *sizes)
    np.testing.assert_allclose(interpreted(found), expected, tolerance, tolerance)


@pytest.mark.parametrize("op", [OptOps.TILE, OptOps.TC])
@pytest.mark.parametrize("rows", [16, 32, 64])
def test_a_group_can_have_any_rows(op, rows):
    def tiled(ast):
        kernel = Kernel(ast, Device[GPU].renderer)
        with pytest.raises(KernelOptError, match="16, 32 or 64"):
            kernel.apply_opt(Opt(op, 0, 128))
        kernel.apply_opt(Opt(op, 0, rows))
        return kernel

    found, expected, tolerance = prepared(GPU, causal, "float16", 90, 70, 16, 80, (1, 1))
    np.testing.assert_allclose(interpreted(found, tiled), expected, tolerance, tolerance)


def large_attention(dtype, width):
    """Causal, and with more scores than 32 bits can count."""
    x = Tensor(np.zeros((1, 8192, width), dtype), GPU)
    q, k, v = ((x + i).expand(64, -1, -1).contiguous() for i in range(3))
    return q.scaled_dot_product_attention(k, v, is_causal=True)


def ptx_of(dtype, width):
    *_, kernel = kernels_of(large_attention(dtype, width))
    return kernel.to_program().src


def loops_of(ptx):
    """The instructions of each loop, in the order of their ends."""
    jumps = re.finditer(r"bra\S* (\S+);", ptx)
    starts = ((ptx.find(f"{jump[1]}:"), jump.start()) for jump in jumps)
    return [ptx[start:end] for start, end in starts if start < end]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("dtype", "width"), [("float16", 64), ("float16", 128), ("float32", 64)])
def test_nothing_spills(tmp_path, dtype, width, arch):
    (tmp_path / "in.ptx").write_text(ptx_of(dtype, width))
    command = [optional.program("ptxas"), f"-arch={arch}", "-Werror", "--warn-on-spills"]
    subprocess.check_call([*command, "in.ptx", "-o", "out.cubin"], cwd=tmp_path)


def test_no_buffer_has_room_for_the_scores():
    items = launches(large_attention("float16", 64))
    assert max(buffer.size for item in items for buffer in item.bufs) == 64 * 8192 * 64


def test_the_inner_loops_are_tensor_cores_and_wide_loads():
    peaks, _, sums, _, _ = loops_of(ptx_of("float16", 64))
    for loop, products in ((peaks, 1), (sums, 2)):
        assert loop.count("mma.sync") == 32 * products and loop.count("bar.sync") == 2
        assert loop.count("ld.global") == loop.count("ld.global.v4") == 4 * products
        assert loop.count("ld.shared") == loop.count("ld.shared.v4") == 16 * products
        assert not re.search(r"setp\.lt\.s32|(add|mul\.lo|div|rem)\.s64", loop)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("form", "most"), [(causal, 0.55), (banded, 0.25)])
def test_hidden_blocks_are_skipped(dtype, form, most):
    def value(node, group):
        if node.op is Ops.SPECIAL:
            return group
        return (
            node.arg
            if node.op is Ops.CONST
            else exec_alu(node.op, node.dtype, [value(x, group) for x in node.src])
        )

    def blocks(form):
        tensors = operands(GPU, dtype, 1024, 1024, 16, 16, (1, 1))[0]
        (kernel,) = kernels_of(form(tensors, [np.zeros((1, 1024, 1))] * 3)[0])
        groups = range(1024 // kernel.applied_opts[0].amt)
        uops = kernel.linearize().uops
        loops = [
            x
            for x, after in pairwise(
                x for x in uops if x.op in (Ops.RANGE, Ops.BARRIER, Ops.ENDRANGE)
            )
            if x.op is Ops.RANGE and after.op is Ops.BARRIER
        ]
        return sum(value(x.src[1], g) - value(x.src[0], g) for x in loops for g in groups)

    assert 0 < blocks(form) < most * blocks(plain)


def test_a_result_that_needs_gradients_keeps_no_scores():
    q, k, v = operands(GPU, "float32", 100, 100, 8, 8)[0]
    q.requires_grad = True
    items = launches(q.scaled_dot_product_attention(k, v, is_causal=True))
    assert max(buffer.size for item in items for buffer in item.bufs) == q.numel()


def softmax(x, axis=-1):
    if isinstance(x, Tensor):
        return x.softmax(axis)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def centred(s):
    return s - s.mean(-1).reshape(*s.shape[:-1], 1)


# Functions of the scores and the values. Some are chains, and others only look like one.
NEAR_CHAINS = [
    lambda s, v: softmax(s) @ v,
    lambda s, v: centred(s) @ v,
    lambda s, v: softmax(centred(s) * centred(s) / 64) @ v,
    lambda s, v: softmax(s) @ v + s.max(-1).reshape(*s.shape[:-1], 1),
    lambda s, v: softmax(s, -2) @ v,
    lambda s, v: softmax(s[..., ::-1]) @ v,
    lambda s, v: (s[..., ::-1] - s.max(-1).reshape(*s.shape[:-1], 1)) @ v,
    lambda s, v: (s - s.max(-1)[:, ::-1].reshape(*s.shape[:-1], 1)) @ v,
    lambda s, v: softmax(s)[..., 1:] @ v[:, 1:],
    lambda s, v: softmax(s)[:, 1:] @ v,
    lambda s, v: softmax(s[::-1]) @ v,
    lambda s, v: softmax(s) @ v + s[..., :1],
    lambda s, v: softmax(s) @ v[:1],
    lambda s, v: (softmax(s) @ v).sum(-1),
    lambda s, v: (softmax(s) @ v).sum(0),
]


@pytest.mark.parametrize("seed", range(len(NEAR_CHAINS)))
def test_whatever_is_like_attention_is_right(seed):
    rng, function = random.Random(seed), NEAR_CHAINS[seed % len(NEAR_CHAINS)]
    sizes = [rng.choice(x) for x in ((17, 48, 70), (2, 17, 64, 70, 130), (2, 9, 32), (2, 16, 50))]
    dtype, padding = rng.choice(("float16", "float32")), rng.choice((0, 0, 64))
    tensors, (q, k, v) = operands(GPU, dtype, *sizes)
    pads = (0, 0), (padding, 0), (0, 0)
    expected = function(q @ np.pad(k, pads).swapaxes(1, 2) / 4, np.pad(v, pads))
    q, k, v = (x.float() for x in tensors)
    found = function(q @ k.pad(pads).transpose(1, 2) / 4, v.pad(pads)).contiguous()
    np.testing.assert_allclose(interpreted(found), expected, 1e-4, 1e-3)
