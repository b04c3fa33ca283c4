"""Products with packed weights: their values, and that the weights are never expanded."""

import contextlib

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose

from uopc import GlobalCounters, Tensor, TinyJit, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.llm.formats import FORMATS, Format, Weight
from uopc.llm.linear import FEW_TOKENS, layer_of
from uopc.ops import Ops

NUMBERS = {form.name: n for n, form in FORMATS.items() if isinstance(form, Format)}
each_format = pytest.mark.parametrize("name", NUMBERS)


def weight_of(name, rows, columns, seed=0):
    """Random blocks, with scales of a usual size, and their values by the gguf package."""
    form, random = FORMATS[NUMBERS[name]], np.random.default_rng(seed)
    blocks = random.integers(0, 256, (rows, columns // form.length, form.size), np.uint8)
    halves = blocks[..., 208:] if name == "Q6_K" else blocks[..., : 2 if name[-1] == "0" else 4]
    halves[...] = random.normal(0, 0.01, halves[..., ::2].shape).astype(np.float16).view(np.uint8)
    data = blocks.reshape(rows, -1)
    values = gguf.quants.dequantize(data, gguf.GGMLQuantizationType(NUMBERS[name]))
    return Weight(Tensor(data).realize(), form), values.astype(np.float64)


def inputs(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def assert_near(found, expected, share):
    assert_allclose(found.numpy(), expected, rtol=0, atol=share * np.abs(expected).max())


def largest_result(tensor):
    return max(item.bufs[0].nbytes for item in tensor.schedule())


@each_format
@pytest.mark.parametrize("tokens", [1, 3, FEW_TOKENS + 3])
def test_a_quantised_layer(name, tokens, device):
    (weight, values), x, bias = weight_of(name, 37, 512), inputs(tokens, 512), inputs(37)
    x[0, :32] = 0
    layer = layer_of(weight, Weight(Tensor(bias)))
    assert_near(layer(Tensor(x)), x @ values.T + bias, 1e-4 if tokens <= FEW_TOKENS else 0.02)
    assert (layer.rows(Tensor([36, 0, 5])).numpy() == values[[36, 0, 5]]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_layer_does_not_hide_a_bad_input(bad):
    x = inputs(2, 64)
    x[1, 40] = bad
    y = layer_of(weight_of("Q4_0", 16, 64)[0])(Tensor(x)).numpy()
    assert np.isfinite(y[0]).all() and not np.isfinite(y[1]).any()


@each_format
def test_a_layer_keeps_about_the_bytes_of_the_file(name):
    weight = weight_of(name, 64, 512)[0]
    stored = layer_of(weight).stored
    kept = sum(x.nbytes() for x in (*stored.planes.values(), *stored.scale, *stored.offset))
    assert kept <= 1.03 * weight.data.nbytes()


@each_format
@pytest.mark.parametrize("tokens", [1, 70])
def test_a_layer_multiplies_words_of_bytes(name, tokens):
    layer = layer_of(weight_of(name, 64, 512)[0])
    items = layer(Tensor(inputs(tokens, 512))).schedule()
    ops = [
        u.op for item in items for u in Kernel(item.ast).hand_coded_optimizations().linearize().uops
    ]
    assert max(item.bufs[0].size for item in items) <= tokens * 512
    assert Ops.USDOT in ops or Tensor([0]).device == "INTERP"


@each_format
@pytest.mark.parametrize("tokens", [1, 5, 40])
def test_a_product_unpacks_its_operand_on_the_way(name, tokens, device):
    (weight, values), x = weight_of(name, 48, 512), inputs(tokens, 512)
    for product in lambda w: Tensor(x) @ w.T, lambda w: (w @ Tensor(x).T).T:
        assert largest_result(product(weight.values())) <= 48 * tokens * 4
        assert_near(product(weight.values()), x @ values.T, 1e-5)


def test_a_format_that_the_compiler_has_not_met(device):
    random = np.random.default_rng(2)
    words, scales = random.integers(0, 2**32, (40, 32), np.uint32), inputs(40, 4, 1)
    codes = (words[..., None] >> np.arange(0, 32, 2, np.uint32) & 3).reshape(40, 4, 128)
    fields = Tensor(words).unsqueeze(-1) >> Tensor.arange(0, 32, 2, dtype=dtypes.uint32) & 3
    weight = ((fields.reshape(40, 4, 128).float() - 1.5) * Tensor(scales)).flatten(1)
    x = inputs(33, 512)
    assert largest_result(Tensor(x) @ weight.T) == 33 * 40 * 4
    assert_near(Tensor(x) @ weight.T, x @ ((codes - 1.5) * scales).reshape(40, 512).T, 1e-5)


@pytest.mark.parametrize("name", ["Q4_0", "half"])
def test_many_readers_do_not_expand_a_weight(name):
    weight = weight_of("Q4_0", 64, 256)[0].values()
    if name == "half":
        weight = weight.half().contiguous().realize().float()
    xs = [Tensor(inputs(2, 256) + i) for i in range(7)]
    results = [x @ weight.T for x in xs]
    assert max(item.bufs[0].size for item in Tensor.schedule(*results)) == 2 * 64


def only_stores(op, tensor):
    """Whether the results of the op go to memory, instead of being made again in a tile's loop."""
    kernels = [Kernel(item.ast).hand_coded_optimizations() for item in tensor.schedule()]
    uops = [u for kernel in kernels for u in kernel.linearize().uops]
    results = {u for u in uops if u.op is op}
    return results and results.isdisjoint(
        x for u in uops if u.op in (Ops.MULACC, Ops.MUL) for y in u.src for x in (y, *y.src)
    )


def empty(*shape, dtype=dtypes.float32):
    return Tensor.empty(shape, dtype=dtype, device="CPU")


def test_an_image_is_not_unpacked_for_each_tap():
    image = empty(2, 3, 64, 64, dtype=dtypes.uint8).float() / 255
    assert only_stores(Ops.FDIV, image.conv2d(empty(3, 1, 5, 5), groups=3))


def test_a_table_is_stored():
    places = empty(256)
    assert only_stores(Ops.FDIV, (places[:, None] / places) @ empty(256, 256))


def test_a_one_hot_matrix_is_stored():
    is_class = empty(256, 1, dtype=dtypes.int32) == Tensor.arange(16, device="CPU")
    assert largest_result(is_class.float() @ empty(16, 8)) > 256 * 8 * 4


@pytest.mark.parametrize("rows, terms, columns", [(67, 130, 301), (200, 16, 512), (5, 77, 260)])
def test_rows_are_unpacked_once_for_all_columns(rows, terms, columns):
    data = np.random.default_rng(3).integers(0, 256, (rows, terms), np.uint8)
    y = inputs(terms, columns)

    def product():
        return (Tensor(data, device="CPU").float() / 255) @ Tensor(y, device="CPU")

    assert only_stores(Ops.FDIV, product())
    assert_near(product(), data / 255 @ y, 1e-5)


def test_a_replay_does_not_expand_a_weight(device):
    weight, values = weight_of("Q4_K", 64, 512)
    turned, x = weight.values().T, inputs(1, 512)
    step, before = TinyJit(lambda x: x @ turned), GlobalCounters.mem_used
    for _ in range(4):
        assert_near(step(Tensor(x)), x @ values.T, 1e-5)
    assert step.why_not_replayed is None
    assert GlobalCounters.mem_used - before < 64 * 512

    weight.data.assign(Tensor.zeros_like(weight.data)).realize()  # which `turned` was made before
    assert_near(step(Tensor(x)), x @ values.T, 1e-5)
    turned.assign(turned * 2)
    for _ in range(3):
        assert_near(step(Tensor(x)), 2 * x @ values.T, 1e-5)


def test_a_replay_may_assign_to_a_packed_tensor():
    total = Tensor(np.ones((128, 128), np.uint8)).float()
    step = TinyJit(lambda: total.assign(total + 1).sum())
    assert [step().item() / 128**2 for _ in range(5)] == [2, 3, 4, 5, 6]


def prefetches(tensor, *opts):
    kernel = Kernel(tensor.schedule()[-1].ast)
    for opt in opts:
        kernel.apply_opt(opt)
    uops = (kernel if opts else kernel.hand_coded_optimizations()).linearize().uops
    return {u.src[0].src[0].arg: u.arg for u in uops if u.op is Ops.LOAD and u.arg}


def test_only_a_matrix_that_is_read_once_and_in_order_is_prefetched():
    matrix, vector = Tensor.empty(512, 512, device="CPU"), Tensor.empty(512, device="CPU")
    assert len(prefetches(matrix @ vector)) == 1
    assert not prefetches(matrix @ matrix) and not prefetches(matrix.sum(1))
    assert not prefetches(Tensor.empty(4096, device="CPU") @ Tensor.empty(4096, 4096, device="CPU"))
    assert list(prefetches(matrix @ vector, Opt(OptOps.PREFETCH, 0, 640)).values()) == [640]


@each_format
@pytest.mark.parametrize("shape", [(200, 256), (203, 1024), (208, 3584)])
@pytest.mark.parametrize("picked", [[7], [199, 0, 7]])
def test_picking_rows_does_not_expand_a_table(name, shape, picked):
    weight, values = weight_of(name, *shape)
    for rows in layer_of(weight).rows, weight.rows, lambda ids: weight.values()[ids]:
        assert largest_result(rows(Tensor(picked))) <= len(picked) * shape[1] * 4
        assert (rows(Tensor(picked)).numpy() == values[picked]).all()


def own_format(name, random):
    """A (128, 256) weight as a user might write it, and its values."""
    data, scales = random.integers(0, 256, (128, 4, 32), np.uint8), inputs(128, 4, 1)
    b, table = Tensor(data).realize(), inputs(16)
    pairs = np.stack([data & 15, data >> 4], -1).reshape(128, 4, 64)
    if name == "bfloat16":
        return Tensor(pairs).cast(dtypes.bfloat16).realize().float(), pairs
    if name == "words":
        codes = Tensor(data.view(np.int32)).unsqueeze(-1) >> Tensor.arange(0, 32, 4) & 15
    elif name == "divided":
        codes = b.unsqueeze(-1) // Tensor([1, 16], dtype=dtypes.uint8) % 16
    else:
        codes = (b % 16).stack(b // 16, dim=-1)
    if name == "table":
        return Tensor(table)[codes.flatten(-2).int()] * Tensor(scales), table[pairs] * scales
    return (codes.flatten(-2).float() - 8) * Tensor(scales), (pairs - 8.0) * scales


@pytest.mark.parametrize("name", ["stacked", "divided", "table", "words", "bfloat16"])
@pytest.mark.parametrize("tokens", [1, 5, 40])
def test_a_users_format_is_expanded_neither_by_a_call_nor_by_a_replay(name, tokens):
    weight, values = own_format(name, np.random.default_rng(3))
    weight, x = weight.flatten(1), inputs(tokens, 256)
    assert largest_result(Tensor(x) @ weight.T) < 128 * 256 * 2
    step, before = TinyJit(lambda x: x @ weight.T), GlobalCounters.mem_used
    for _ in range(4):
        assert_near(step(Tensor(x)), x @ values.reshape(128, 256).T, 1e-5)
    assert step.why_not_replayed is None
    assert GlobalCounters.mem_used - before < 128 * 256 * 3


def test_a_replay_refuses_codes_that_a_table_lacks():
    weight = Tensor(inputs(16))[Tensor(np.full((128, 256), 8, np.uint8)).int() * 2]
    step = TinyJit(lambda x, is_read: weight @ x if is_read else x + 1)
    for is_read in False, False, False, True, True, True:
        with pytest.raises(IndexError) if is_read else contextlib.nullcontext():
            step(Tensor(inputs(256)), is_read).numpy()
