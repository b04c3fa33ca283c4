"""What OpInfo's samples lack: special values, bad indices, varying sizes and distributions."""

import math

import optional
import pytest

torch = optional.package("torch")

from opinfo import Call, compare, handed_back  # noqa: E402

from uopc._torch import backend  # noqa: E402

NAMES = {"torch": torch, "F": torch.nn.functional}


def call_of(code, x, i=(2, 0, 3, 2)):
    return Call(eval(f"lambda x, i: ({code})", NAMES), (x, torch.tensor(i)), {})


def assert_compiled(call):
    with handed_back() as names:
        compare(call)
    assert not names


@pytest.mark.parametrize(
    "code",
    [
        "x.sort(1), x.sort(0, True), x.topk(2).values",
        "x.max(1), x.min(0), x.argmax(1), x.argmin()",
        "x.cummax(1), x.cummin(1), x.cumprod(1), x.logcumsumexp(1)",
        "x.var(1), x.std(0), x.prod(1), x[:, :1].var(1)",
        "[torch.linalg.vector_norm(x, p, 1) for p in (0, 1, 2, -1, 3, torch.inf, -torch.inf)]",
        "[x.scatter_reduce(0, i.expand(4, 4), x, how) for how in ('amax', 'amin', 'mean', 'prod')]",
        "F.avg_pool2d(x[None], 2, 1, 1), F.adaptive_avg_pool2d(x[None], 3)",
        "F.max_pool3d(x[None, None], (1, 2, 2), 1, return_indices=True)",
        "F.max_pool2d(x[None], 2, 1, return_indices=True)",
        "F.interpolate(x[None, None], (5, 9)), F.pad(x[None], (1, 2, 3, 0), 'reflect')",
        "F.mse_loss(x, x.T, reduction='none')",
        "F.binary_cross_entropy_with_logits(x, x.T.isnan() * 1.0, reduction='none')",
    ],
)
def test_special_values(code):
    nan, inf = math.nan, math.inf
    x = torch.tensor(
        [[0.0, -0.0, 1, 1], [nan, 2, nan, -inf], [nan, inf, -1, -inf], [3, 3, -0.0, 0]]
    )
    assert_compiled(call_of(code, x))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    "size", ["(46, 82)", "(7, 3)", "None, 2", "None, 3", "None, 0.5", "None, (1.7, 0.3)"]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resizes(mode, size, layout):
    x = torch.randn(1, 2, 26, 15, generator=torch.manual_seed(0))
    x = x.contiguous(memory_format=layout).requires_grad_()
    assert_compiled(call_of(f"F.interpolate(x, {size}, mode={mode!r})", x))


@pytest.mark.parametrize(
    "code, indices",
    [
        ("x.gather(0, i[None])", [0, -1]),
        ("x.index_select(1, i)", [-1]),
        ("x[i]", [4]),
        ("x[:, i]", [-5]),
        ("x.take(i)", [16]),
        ("x.index_put((i,), x[0])", [4]),
        ("x.scatter(0, i[None], 1.0)", [-1]),
        ("x.scatter_add(0, i[None], x)", [4]),
        ("x.scatter_reduce(0, i[None], x, 'amax')", [-1]),
        ("x.index_add(0, i, x[:1])", [-1]),
        ("x.index_copy(0, i, x[:1])", [-1]),
        ("x.index_fill(0, i, 1)", [4]),
        ("x.masked_scatter(x < 2, x[0])", [0]),
        ("F.max_unpool2d(x[None, :1, :1], i[None, None], 2)", [-1]),
        ("F.embedding_bag(i, x, i[:1] * 0)", [0, 4]),
        ("F.embedding_bag(i, x, i)", [1, 1]),
        ("F.binary_cross_entropy(x + i, x)", [1]),
        ("torch.bernoulli(x + i)", [1]),
        ("torch.normal(x, x + i)", [-1]),
    ],
)
def test_what_eager_refuses_is_refused(code, indices):
    call = call_of(code, torch.full((4, 4), 0.5), indices)
    for function in call, call.compiled(backend):
        with pytest.raises((IndexError, RuntimeError)):
            function(*call.tensors)


@pytest.mark.parametrize(
    "code, mean, variance",
    [
        ("torch.rand(x.shape)", 1 / 2, 1 / 12),
        ("torch.rand_like(x, dtype=torch.bfloat16)", 1 / 2, 1 / 12),
        ("torch.randn_like(x)", 0, 1),
        ("torch.randn(x.shape, dtype=torch.float64) * torch.randn(x.shape)", 0, 1),
        ("torch.normal(x, 2)", 0.25, 4),
        ("x.clone().normal_(1, 3)", 1, 9),
        ("x.clone().uniform_(-1, 3)", 1, 16 / 12),
        ("torch.bernoulli(x)", 1 / 4, 3 / 16),
        ("x.clone().bernoulli_(0.75)", 3 / 4, 3 / 16),
        ("torch.randint(-2, 4, x.shape)", 1 / 2, 35 / 12),
        ("torch.randint_like(x, 2)", 1 / 2, 1 / 4),
        ("torch.randperm(len(x)) / len(x)", 1 / 2, 1 / 12),
    ],
)
def test_random_ops(code, mean, variance):
    call = call_of(code, torch.full((40000,), 0.25))
    function, draws = call.compiled(backend), []
    with handed_back() as names:
        for seed in 0, 1, 0:
            torch.manual_seed(seed)
            draws += function(*call.tensors)
    assert not names
    assert torch.equal(draws[0], draws[2]) and not torch.equal(draws[0], draws[1])
    assert draws[0].double().mean() == pytest.approx(mean, abs=0.03 * math.sqrt(variance))
    assert draws[0].double().var() == pytest.approx(variance, rel=0.06)


def test_sizes_that_vary():
    def function(x, i):
        F = torch.nn.functional
        picked = x.index_select(2, i).gather(3, i.expand(2, 3, len(i), -1))[:, :, i]
        padded = F.pad(F.avg_pool2d(x, 2), (1, 1, 1, 1), "reflect")
        resized = F.interpolate(padded, scale_factor=2, mode="bilinear")
        return picked.max(2).values, F.adaptive_avg_pool2d(resized, 1), x.var(3), x.topk(2).values

    compiled = torch.compile(function, backend=backend, dynamic=True)
    torch.manual_seed(0)
    for height, width, count in (8, 10, 5), (12, 14, 7), (9, 13, 4):
        inputs = torch.randn(2, 3, height, width), torch.randint(count, (count,))
        torch.testing.assert_close(compiled(*inputs), function(*inputs))
