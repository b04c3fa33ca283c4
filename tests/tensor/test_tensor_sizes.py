"""Sizes that are Variables, and what ops cost as sizes grow."""

import itertools

import numpy as np
import pytest
from tensor_cases import evaluate

from uopc import GlobalCounters, Tensor, TinyJit, Variable

DATA = np.random.default_rng(0).standard_normal((2, 8, 4)).astype(np.float32)


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, n], x[:, n - 1 : n + 1], x[:, -n], x[:, -n:], x[:, n::2]",
        "y[:, -1], y[:, 1:], y[:, :3], y[:, -2:], y[:, ::-1], y[:, ::2], y[[1, 0]], y[:, [0, -1]]",
        "y.cat(x, dim=1), x.cat(y, y, dim=1), y.cat(y), Tensor.cat([y, x] * 5, dim=1), y.stack(y)",
        "y.softmax(1), y.log_softmax(1), y.logsumexp(1), y.layernorm((1, 2))",
        "y.mean(1), y.var((0, 1)), y.argmax(1), y.argmin(), y.cumsum(1), y.cummax(1)[1]",
        "y @ y.transpose(1, 2), y.transpose(1, 2) @ y, Tensor.einsum('abc,abd->acd', y, y)",
        "y.triu(), y.tril(n - 3), Tensor.ones(n, n + 1).triu(n), Tensor.eye(n)",
        "y.scaled_dot_product_attention(y, y, is_causal=True)",
        "x[:, n : n + 1].scaled_dot_product_attention(y, y)",
        "y.scaled_dot_product_attention(x, x, Tensor.ones(n, 8, dtype='bool').tril(n))",
        "y.reshape(2, -1, 2, 2), y.reshape(2, n, -1), y.reshape(-1), y.unflatten(2, (2, -1))",
        "(*y.split(2, -1), *y.chunk(2), *x.split([n, 8 - n], 1), y[None].squeeze(0))",
        "y.repeat(1, 2, 1), y.repeat_interleave(2, 0), y.pad((0, 0, 1, 2)), y.pad_to(2, 8, 4)",
        "y.rearrange('b t (h d) -> b h t d', h=2), y.flip(1), y.roll(1, 1), y.roll(-1, 2)",
        "y.sort(1)[0], y.topk(2)[1], y.logcumsumexp(1), y.diagonal(0, 1, 2)",
        "Tensor.arange(n), Tensor.arange(n, n + 3), Tensor.arange(1, 2 * n, 2), Tensor.full((), n)",
        "y.sparse_categorical_crossentropy(y.argmin(-1))",
        "(y[:, 1:].cat(y, dim=1).softmax(1) ** 2).sum().gradient(x)",
    ],
)
def test_a_variable_gives_what_its_value_does(expression):
    def plain(x, n):
        return evaluate(expression, (x, x[:, :n]), n=n, Tensor=Tensor)

    replayed, size = TinyJit(plain), Variable("n", 1, 7)
    for value in (3, 4, 1, 7):
        expected = plain(Tensor(DATA), value)
        for function in plain, replayed:
            for a, b in zip(function(Tensor(DATA), size.bind(value)), expected, strict=True):
                np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-5, 1e-6, strict=True)


def test_every_slice_of_an_axis_that_varies():
    size, ends = Variable("n", 0, 5), [None, -9, -2, -1, 0, 1, 3, 9]
    for value, *parts in itertools.product((0, 2, 5), ends, ends, (1, 2, -1, -2)):
        found = Tensor.arange(5)[: size.bind(value)][slice(*parts)]
        assert found.tolist() == list(range(value))[slice(*parts)], (value, parts)


@pytest.mark.parametrize("index", [2, -3, [0, 2], [-3]])
def test_an_index_past_an_axis_that_varies_raises_in_replays_too(index):
    pick, n = TinyJit(lambda x, n: x[:n][index] + 1), Variable("n", 1, 5)
    for _ in range(3):
        pick(Tensor.arange(5), n.bind(4))
    with pytest.raises(ValueError, match="values of the variables"):
        pick(Tensor.arange(5), n.bind(2))


def test_a_cache_grows_without_compiling_again(device):
    cache = Tensor.zeros(2, 8, 4).contiguous()

    @TinyJit
    def attend(x, at):
        cache[:, at : at + 1] = x
        return x.scaled_dot_product_attention(cache[:, : at + 1], cache[:, : at + 1])

    at = Variable("at", 0, 7)
    steps = [attend(Tensor(DATA[:, i : i + 1]), at.bind(i)) for i in range(8)]
    x = Tensor(DATA)
    whole = x.scaled_dot_product_attention(x, x, is_causal=True)
    np.testing.assert_allclose(np.hstack([s.numpy() for s in steps]), whole.numpy(), 1e-5, 1e-6)
    assert attend.why_not_replayed is None


def test_random_tensors_of_a_size_that_varies():
    n = Variable("n", 1, 7).bind(3)
    assert Tensor.randn(2, n).numpy().shape == Tensor.rand(2, n).numpy().shape == (2, 3)


@pytest.mark.parametrize(
    ("expression", "growth"),
    [
        ("x.cumsum()", 1),
        ("Tensor.arange(n) + x", 1),
        ("x.gather(0, y)", 1),
        ("x.reshape(-1, 4)[y].square().sum().gradient(x)", 1),
        ("x.scatter(0, y, x, 'add')", 1),
        ("x.masked_select(x > 0)", 1),
        ("Tensor.stack([Tensor(np.ones(64)) for _ in range(n // 64)])", 1),
        (
            "Tensor.cat(p := [*map(Tensor, np.ones((n // 64, 64)))]).exp().sum().gradient(*p)",
            1,
        ),
        ("x.sort()", (14 * 15) / (10 * 11)),
    ],
)
def test_costs_grow_as_promised(expression, growth):
    def cost(n):
        random = np.random.default_rng(0)
        inputs = (
            Tensor(random.standard_normal(n), "CPU"),
            Tensor(random.integers(n // 4, size=n), "CPU"),
        )
        GlobalCounters.reset()
        Tensor.realize(*evaluate(expression, inputs, n=n, Tensor=Tensor))
        return GlobalCounters.global_ops + GlobalCounters.kernel_count

    assert 0 < cost(2**14) <= 1.25 * 16 * growth * cost(2**10)


def test_ten_thousand_tensors_stack():
    rows = np.arange(30_000, dtype=np.float32).reshape(-1, 3)
    np.testing.assert_array_equal(Tensor.stack(*map(Tensor, rows), dim=1).numpy(), rows.T)
