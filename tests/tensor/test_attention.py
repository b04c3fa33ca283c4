"""Attention at lengths where its kernels are joined, its masks skipped and its weights not kept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import in_new_process

from uopc import Tensor, TinyJit, Variable
from uopc._core import is_gpu


def drawn(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def causal(queries, keys):
    return np.where(np.tri(queries, keys, dtype=bool), 0, -np.inf)


def expected(q, k, v, slope, bias=0.0, kept=1.0):
    """The result, and the gradients of the three inputs."""
    q, k, v, slope = (x.astype(np.float64) for x in (q, k, v, slope))
    factor = q.shape[-1] ** -0.5
    scores = q @ k.swapaxes(-1, -2) * factor + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    of_weights = slope @ v.swapaxes(-1, -2) * kept
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdims=True)) * factor
    weights = weights * kept
    return (
        weights @ v,
        of_scores @ k,
        of_scores.swapaxes(-1, -2) @ q,
        weights.swapaxes(-1, -2) @ slope,
    )


def computed(q, k, v, slope, **options):
    inputs = [Tensor(x, requires_grad=True) for x in (q, k, v)]
    result = Tensor.scaled_dot_product_attention(*inputs, **options)
    found = [result, *result.gradient(*inputs, gradient=Tensor(slope))]
    Tensor.realize(*found)
    return [x.numpy() for x in found]


def assert_all_close(found, wanted, tolerance=2e-5):
    for own, other in zip(found, wanted, strict=True):
        assert_allclose(own, other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "width", "value_width"),
    [
        ((2, 2), 128, 128, 16, 16),
        ((4,), 131, 131, 8, 24),
        ((2,), 97, 203, 5, 3),
        ((2,), 203, 97, 12, 1),
        ((2,), 17, 1030, 4, 4),
        ((64,), 1, 600, 2, 2),
        ((), 300, 300, 1, 2),
        ((3,), 7, 7, 4, 4),
    ],
)
def test_results_and_gradients(device, batch, queries, keys, width, value_width, is_causal):
    sides = (queries, width), (keys, width), (keys, value_width), (queries, value_width)
    arrays = drawn(*((*batch, *side) for side in sides))
    bias = causal(queries, keys) if is_causal else 0
    assert_all_close(computed(*arrays, is_causal=is_causal), expected(*arrays, bias))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (np.float64, 1e-12)])
def test_other_floats(device, dtype, tolerance):
    arrays = drawn(*[(2, 150, 8)] * 4, dtype=dtype)
    found = computed(*arrays, is_causal=True)
    assert {x.dtype for x in found} == {np.dtype(dtype)}
    assert_all_close(found, expected(*arrays, causal(150, 150)), tolerance)


@pytest.mark.parametrize("is_flag", [False, True])
def test_masks_that_are_given(device, is_flag):
    *arrays, bias = drawn(*[(2, 2, 100, 8)] * 4, (2, 1, 100, 100))
    mask = bias > -1 if is_flag else bias
    wanted = expected(*arrays, np.where(mask, 0, -np.inf) if is_flag else bias)
    assert_all_close(computed(*arrays, attn_mask=Tensor(mask)), wanted)


@pytest.mark.parametrize(("heads", "enable_gqa"), [(2, True), (1, False)])
def test_heads_that_share_their_keys(device, heads, enable_gqa):
    q, k, v, slope = drawn((4, 100, 8), (heads, 100, 8), (heads, 100, 8), (4, 100, 8))
    result, of_q, *shared = expected(
        q, k.repeat(4 // heads, 0), v.repeat(4 // heads, 0), slope, causal(100, 100)
    )
    wanted = result, of_q, *(x.reshape(heads, -1, 100, 8).sum(1) for x in shared)
    assert_all_close(computed(q, k, v, slope, is_causal=True, enable_gqa=enable_gqa), wanted)


def test_gradients_drop_the_weights_that_the_result_dropped(device):
    arrays = drawn(*[(4, 100, 8)] * 4)
    with Tensor.train():
        Tensor.manual_seed(3)
        kept = Tensor.ones(4, 100, 100).dropout(0.25).numpy()
        Tensor.manual_seed(3)
        found = computed(*arrays, is_causal=True, dropout_p=0.25)
    assert_all_close(found, expected(*arrays, causal(100, 100), kept))


def test_a_processor_reads_no_later_key_or_value(device):
    if is_gpu(device):
        pytest.skip("a GPU multiplies later values by 0 for gradients")
    q, k, v, slope = drawn(*[(4, 100, 8)] * 4)
    wanted = computed(q, k, v, slope, is_causal=True)
    k[:, 70], v[:, 71:] = np.nan, np.inf
    for found, clean in zip(computed(q, k, v, slope, is_causal=True)[:2], wanted, strict=False):
        assert_array_equal(found[:, :70], clean[:, :70])
        assert np.isnan(found[:, 70:]).all()


def test_gradients_of_gradients(device):
    def second(attend):
        inputs = [Tensor(x, requires_grad=True) for x in drawn(*[(2, 40, 4)] * 3, dtype=np.float64)]
        first = attend(*inputs).square().sum().gradient(*inputs)
        return [x.numpy() for x in sum(x.square().sum() for x in first).gradient(*inputs)]

    bias = Tensor(causal(40, 40))
    assert_all_close(
        second(lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=True)),
        second(lambda q, k, v: (q @ k.transpose(1, 2) / 2 + bias).softmax() @ v),
        1e-10,
    )


def test_a_length_that_is_a_variable(device):
    arrays = drawn(*[(4, 200, 8)] * 4)
    *inputs, slope = map(Tensor, arrays)

    @TinyJit
    def attend(length):
        parts = [x[:, :length].contiguous() for x in inputs]
        for part in parts:
            part.requires_grad = True
        result = Tensor.scaled_dot_product_attention(*parts, is_causal=True)
        return [
            result.detach(),
            *(x.detach() for x in result.gradient(*parts, gradient=slope[:, :length])),
        ]

    for length in (200, 129, 131, 77, 3):
        found = [x.numpy() for x in attend(Variable("length", 1, 200).bind(length))]
        assert_all_close(found, expected(*(x[:, :length] for x in arrays), causal(length, length)))


@pytest.mark.parametrize(
    "options",
    [
        "is_causal=True",
        "",
        "attn_mask=Tensor.empty(1, length, device='CPU') > 0",
        "attn_mask=Tensor.empty(1, length, device='CPU')",
        "is_causal=True, dropout_p=0.1",
        "is_causal=True, enable_gqa=True",
    ],
)
def test_memory_is_linear_in_the_length(options):
    code = f"""if True:
        from uopc import Tensor
        for length in (1001, 8200):
            q, k, v = (
                Tensor.empty(4, heads, length, 32, device="CPU", requires_grad=True)
                for heads in ((4, 2, 2) if "gqa" in {options!r} else (4, 4, 4))
            )
            with Tensor.train():
                q.scaled_dot_product_attention(k, v, {options}).square().sum().backward()
            items = q.grad.schedule(k.grad, v.grad)
            print(max(buffer.size for item in items for buffer in item.bufs) / q.numel())
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["1.0", "1.0"]


@pytest.mark.parametrize("first", ["loss", "q.grad", "v.grad"])
def test_no_square_is_kept_for_the_gradients_that_are_read_later(first):
    code = f"""if True:
        from uopc import Tensor
        q, k, v = (Tensor.empty(4, 2048, 32, device="CPU", requires_grad=True) for _ in range(3))
        loss = q.scaled_dot_product_attention(k, v, is_causal=True).square().sum().backward()
        print(max(buffer.size for item in {first}.schedule() for buffer in item.bufs) / q.numel())
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["1.0"]


def test_values_with_more_heads_share_the_dropped_weights(device):
    q, k, v, slope = drawn((50, 4), (50, 4), (3, 50, 4), (3, 50, 4))
    with Tensor.train():
        result, _, _, of_v = computed(q, k, v, slope, dropout_p=0.5)
    assert_allclose((of_v * v).sum(), (result * slope).sum(), rtol=1e-4)  # it is linear in them


@pytest.mark.parametrize("shape", [(2051, 4), (3, 700, 4)])
def test_long_sequences_under_tiny_jit(shape):
    arrays = drawn(*[shape] * 4)
    *inputs, slope = (Tensor(x, "CPU", requires_grad=True) for x in arrays)

    @TinyJit
    def gradients(slope):
        result = Tensor.scaled_dot_product_attention(*inputs, is_causal=True)
        return [x.detach() for x in result.gradient(*inputs, gradient=slope)]

    wanted = expected(*arrays, causal(shape[-2], shape[-2]))[1:]
    for _ in range(3):
        assert_all_close([x.numpy() for x in gradients(slope.detach())], wanted)


def test_each_layer_of_a_stack_is_joined():
    code = """if True:
        from uopc import Tensor
        x = first = Tensor.empty(4, 512, 16, device="CPU", requires_grad=True)
        for _ in range(30):
            x = x + x.scaled_dot_product_attention(x * 2, x * 3, is_causal=True)
        items = x.square().sum().gradient(first)[0].schedule()
        print(max(buffer.size for item in items for buffer in item.bufs) / first.numel())
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["1.0"]


def test_many_threads_share_a_few_heads_without_a_square():
    code = """if True:
        from uopc import Tensor
        q = Tensor.empty(3, 1181, 64, device="CPU")
        print(len(q.scaled_dot_product_attention(q, q, is_causal=True).schedule()))
    """
    assert in_new_process(code, UOPC_THREADS="16") == ["1"]


def test_the_gradient_of_the_query_alone_keeps_no_square():
    code = """if True:
        from uopc import Tensor
        q, k = (Tensor.empty(4, 512, 16, device="CPU", requires_grad=True) for _ in range(2))
        (slope,) = q.scaled_dot_product_attention(k, k, is_causal=True).square().sum().gradient(q)
        print(max(buffer.size for item in slope.schedule() for buffer in item.bufs) / q.numel())
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["1.0"]


@pytest.mark.parametrize("gap", [12, 16, 18])
def test_many_tiny_weights_count_in_float16(gap, device):
    count = 30000
    key, value = np.full((count, 1), -gap, np.float16), np.full((count, 1), 1000, np.float16)
    key[0] = value[0] = 0
    inputs = (Tensor(x, device) for x in (np.ones((1, 1), np.float16), key, value))
    rest = np.exp(-gap) * (count - 1)
    assert_allclose(
        Tensor.scaled_dot_product_attention(*inputs).item(), 1000 * rest / (1 + rest), 2e-3
    )
