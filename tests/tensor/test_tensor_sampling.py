"""Random tensors: their distributions, and that a seed decides them."""

import math

import numpy as np
import pytest

from uopc import Tensor, TinyJit, dtypes

COUNT = 40_000


@pytest.fixture(autouse=True)
def seeded():
    Tensor.manual_seed(0)


def even(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def bell(mean, std):
    return np.vectorize(lambda x: (1 + math.erf((x - mean) / std / math.sqrt(2))) / 2)


@pytest.mark.parametrize(
    ("name", "options", "cumulative"),
    [
        ("rand", {}, even(0, 1)),
        ("uniform", {"low": -2, "high": 5}, even(-2, 5)),
        ("randn", {}, bell(0, 1)),
        ("randn", {"dtype": "float64"}, bell(0, 1)),
        ("normal", {"mean": 3, "std": 0.5}, bell(3, 0.5)),
        ("scaled_uniform", {}, even(-1 / 200, 1 / 200)),
        ("glorot_uniform", {}, even(-math.sqrt(6 / 500), math.sqrt(6 / 500))),
        ("kaiming_uniform", {"a": 1}, even(-math.sqrt(3 / 100), math.sqrt(3 / 100))),
        ("kaiming_normal", {"a": 0}, bell(0, math.sqrt(2 / 100))),
    ],
)
def test_distributions(name, options, cumulative):
    tensor = getattr(Tensor, name)(400, 25, 4, requires_grad=True, **options)
    values = tensor.numpy().ravel()
    # Kolmogorov's statistic passes 2 about once in a thousand draws.
    assert abs(cumulative(np.sort(values)) - np.arange(COUNT) / COUNT).max() < 2 / COUNT**0.5
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / COUNT**0.5
    tensor.sum().backward()
    assert tensor.grad.shape == tensor.shape


def test_a_seed_gives_the_same_bits_on_every_device(device):
    def draws(device):
        Tensor.manual_seed(7)
        tensors = (
            Tensor.rand(200, device=device),
            Tensor.randint(200, high=999, device=device),
            Tensor.uniform(200, low=-0.3, high=0.9, device=device),
            Tensor.normal(200, mean=0.3, std=0.7, device=device),
            Tensor.randn(200, device=device),
        )
        Tensor.realize(*tensors)
        return [tensor.tolist() for tensor in tensors]

    assert draws(device) == draws("INTERP")


@pytest.mark.parametrize("dtype", dtypes.floats, ids=str)
def test_the_upper_end_is_never_drawn(dtype):
    low = 2 if dtype in dtypes.fp8s else 100
    values = Tensor.uniform(COUNT, low=low, high=low + 1, dtype=dtype).numpy()
    assert values.min() >= low and values.max() < low + 1


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int8", -128, 128),
        ("int32", -3, 4),
        ("int64", -(2**63), 2**62),
        ("uint64", 0, 2**64),
        ("float32", -2, 2),
        ("bool", 0, 2),
    ],
)
def test_integers_are_even(dtype, low, high):
    values = Tensor.randint(COUNT, low=low, high=high, dtype=dtype).tolist()
    assert low <= min(values) and max(values) < high
    middle = (low + high) // 2
    assert np.mean([v < middle for v in values]) == pytest.approx(
        (middle - low) / (high - low), abs=0.01
    )


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_normal_values_are_the_box_muller_transform_of_their_bits(dtype):
    values = Tensor.randn(COUNT, dtype=dtype).numpy()
    Tensor.manual_seed(0)
    bits = Tensor._random_bits((COUNT,), None)
    more = Tensor._random_bits((COUNT,), None) if dtype is dtypes.float64 else bits << 32
    u, v = (b._fraction(dtype).numpy().astype(np.float64) for b in (bits, more))
    expected = np.sqrt(-2 * np.log1p(-u)) * np.sin(np.pi * (v - 0.5))
    np.testing.assert_allclose(values, expected, 8 * np.finfo(values.dtype).eps)


def test_permutations():
    first, second = Tensor.randperm(100).tolist(), Tensor.randperm(100).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(100))
    assert Tensor.randperm(0).shape == (0,)


def test_multinomial():
    weights = Tensor([0.0, 1, 0, 6, 3, 0])
    rows = weights.expand(COUNT, 6)
    three = rows.multinomial(3).numpy()
    for draws in rows.multinomial().numpy(), weights.multinomial(COUNT, True).numpy(), three[:, 0]:
        shares = np.bincount(draws.ravel(), minlength=6) / COUNT
        assert shares == pytest.approx(weights.numpy() / 10, rel=0.05, abs=0)
    assert (np.sort(three) == [1, 3, 4]).all()


def test_dropout():
    x = Tensor.ones(COUNT, dtype="half", requires_grad=True)
    assert x.dropout(0.75).min().item() == 1
    with Tensor.train():
        dropped = x.dropout(0.75)
        assert x.dropout(1).max().item() == 0
    dropped.backward(x.detach())
    values = dropped.numpy()
    assert set(values.tolist()) == {0, 4} and (values == 0).mean() == pytest.approx(0.75, abs=0.01)
    assert values.dtype == np.float16 and (x.grad.numpy() == values).all()


def test_replays_draw_what_plain_calls_do():
    def draw(x):
        return x.randn_like() + Tensor.randperm(4) + x.multinomial(4, True)

    def run(function):
        Tensor.manual_seed(1)
        return [function(Tensor([1.0, 2, 3, 4])).numpy() for _ in range(4)]

    np.testing.assert_allclose(run(TinyJit(draw)), run(draw), atol=1e-6)
