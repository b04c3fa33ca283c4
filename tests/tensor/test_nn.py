"""Layers, against NumPy and against PyTorch's layers with the same weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import package

from uopc import Tensor, TinyJit, Variable, dtypes, nn
from uopc.nn.state import get_parameters, get_state_dict, load_state_dict


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def scrambled(layer):
    """Gives the layer positive weights that all differ, and returns them."""
    weights = {
        name: 0.1 + abs(noise(*tensor.shape, seed=seed)) / 2
        for seed, (name, tensor) in enumerate(get_state_dict(layer).items())
        if tensor.is_floating_point()
    }
    load_state_dict(layer, weights, strict=False, verbose=False)
    return weights


def close(tensor, expected):
    assert tensor.shape == expected.shape
    assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-4)


def normalized(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def per_channel(x, weight, bias, **_):
    return x * weight[:, None, None] + bias[:, None, None]


def convolved(x, weight, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.einsum("ncyxhw,ochw->noyx", windows, weight) + bias[:, None, None]


def tracked(x, running_mean, running_var, **affine):
    scale = (running_var + 1e-5) ** -0.5
    return per_channel(per_channel(x, scale, -running_mean * scale), **affine)


FORMULAS = {
    "Linear": ((6, 3), lambda x, weight, bias: x @ weight.T + bias),
    "Conv2d": ((4, 3, (2, 3)), convolved),
    "ConvTranspose2d": (
        (4, 3, 2),
        lambda x, weight, bias: convolved(
            np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]),
            weight.swapaxes(0, 1)[..., ::-1, ::-1],
            bias,
        ),
    ),
    "BatchNorm": ((4,), tracked),
    "GroupNorm": (
        (2, 4),
        lambda x, **w: per_channel(normalized(x.reshape(2, 2, -1), 2).reshape(x.shape), **w),
    ),
    "InstanceNorm": ((4,), lambda x, **w: per_channel(normalized(x, (2, 3)), **w)),
    "LayerNorm": (((5, 6),), lambda x, weight, bias: normalized(x, (2, 3)) * weight + bias),
    "LayerNorm2d": ((4,), lambda x, **w: per_channel(normalized(x, 1), **w)),
    "RMSNorm": ((6,), lambda x, weight: weight * x / np.sqrt((x * x).mean(3)[..., None] + 1e-6)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_layer_computes_its_formula(name, device):
    arguments, formula = FORMULAS[name]
    layer, x = getattr(nn, name)(*arguments), noise(2, 4, 5, 6)
    weights = scrambled(layer)
    close(layer(Tensor(x)), formula(x.astype(np.float64), **weights))


LIKE_PYTORCH = [
    ("Linear", (5, 3), {}, (2, 4, 5)),
    ("Linear", (5, 3), {"bias": False}, (5,)),
    ("Conv1d", (4, 6, 3), {"stride": 2, "padding": 1, "groups": 2}, (2, 4, 9)),
    ("Conv2d", (3, 4, (2, 3)), {"stride": (2, 1), "padding": (1, 2), "bias": False}, (2, 3, 6, 5)),
    ("Conv2d", (3, 2, (3, 4)), {"padding": "same", "dilation": (2, 1)}, (1, 3, 6, 7)),
    ("Conv2d", (3, 3, 3), {"padding": "valid", "groups": 3}, (1, 3, 5, 5)),
    ("ConvTranspose1d", (4, 2, 3), {"stride": 2, "output_padding": 1, "groups": 2}, (2, 4, 5)),
    ("ConvTranspose2d", (3, 4, (3, 2)), {"stride": 2, "padding": 1, "dilation": 2}, (1, 3, 4, 4)),
    ("BatchNorm2d", (3,), {"momentum": 0.3, "eps": 0.1}, (4, 3, 2, 5)),
    ("BatchNorm2d", (3,), {"momentum": None}, (4, 3, 2, 5)),
    ("BatchNorm3d", (3,), {"affine": False, "track_running_stats": False}, (2, 3, 2, 2, 3)),
    ("GroupNorm", (2, 6), {}, (3, 6, 4)),
    ("InstanceNorm", (3,), {"affine": True}, (2, 3, 4, 5)),
    ("LayerNorm", (5,), {"eps": 0.1}, (3, 5)),
    ("LayerNorm", ([4, 5],), {"elementwise_affine": False}, (3, 4, 5)),
    ("RMSNorm", (5,), {"eps": 1e-3}, (3, 5)),
]


def pytorch_twin(layer, name, arguments, options):
    torch = package("torch")
    twin = getattr(torch.nn, name.replace("InstanceNorm", "InstanceNorm2d"))(*arguments, **options)
    scrambled(layer)
    twin.load_state_dict({key: torch.tensor(t.numpy()) for key, t in get_state_dict(layer).items()})
    for key, _ in twin.named_parameters():
        getattr(layer, key).requires_grad = True
    return torch, twin


def check_weights(layer, twin):
    for key, value in twin.state_dict().items():
        close(getattr(layer, key), value.numpy())
    for key, value in twin.named_parameters():
        close(getattr(layer, key).grad, value.grad.numpy())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("name", "arguments", "options", "shape"), LIKE_PYTORCH)
def test_values_gradients_and_statistics_are_pytorchs(name, arguments, options, shape):
    layer = getattr(nn, name)(*arguments, **options)
    torch, twin = pytorch_twin(layer, name, arguments, options)
    for seed, is_training in enumerate((True, True, False)):
        data = noise(*shape, seed=seed)
        x, their_x = Tensor(data, requires_grad=True), torch.tensor(data, requires_grad=True)
        with Tensor.train(is_training):
            y, their_y = layer(x), twin.train(is_training)(their_x)
        y.sin().sum().backward()
        their_y.sin().sum().backward()
        close(y, their_y.detach().numpy())
        close(x.grad, their_x.grad.numpy())
        check_weights(layer, twin)


def test_an_embedding_and_an_lstm_are_pytorchs():
    table, cell, tokens = nn.Embedding(7, 3), nn.LSTMCell(3, 4), np.int32([[1, 6], [1, 1], [0, 3]])
    torch, their_table = pytorch_twin(table, "Embedding", (7, 3), {})
    _, their_cell = pytorch_twin(cell, "LSTMCell", (3, 4), {})
    state = their_state = None
    for step in tokens:
        state = cell(table(Tensor(step)), state)
        their_state = their_cell(their_table(torch.tensor(step)), their_state)
    for ours, theirs in zip(state, their_state, strict=True):
        close(ours, theirs.detach().numpy())
    (state[0] * state[1]).sum().backward()
    (their_state[0] * their_state[1]).sum().backward()
    check_weights(table, their_table)
    check_weights(cell, their_cell)


def test_replays_track_statistics(device):
    layer, mean, variance = nn.BatchNorm(3), np.zeros(3), np.ones(3)
    step = TinyJit(Tensor.train()(layer.__call__))
    for seed in range(5):
        x = noise(6, 3, seed=seed) + seed
        close(step(Tensor(x)), normalized(x, 0))
        mean, variance = 0.9 * mean + 0.1 * x.mean(0), 0.9 * variance + 0.1 * x.var(0, ddof=1)
    close(layer.running_mean, mean)
    close(layer.running_var, variance)
    assert layer.num_batches_tracked.item() == 5


@pytest.mark.parametrize("name", ["BatchNorm", "InstanceNorm", "LayerNorm", "RMSNorm"])
def test_half_precision_stays_half_and_does_not_overflow(name):
    x, layer = noise(4, 4, 4).astype(np.float16) * 1000, getattr(nn, name)(4)
    with Tensor.train():
        narrow, wide = layer(Tensor(x)), layer(Tensor(x).float())
    assert narrow.dtype is dtypes.float16
    assert_allclose(narrow.numpy(), wide.numpy(), atol=2e-3)


def test_new_weights_fill_their_range_and_follow_the_seed():
    def weights():
        Tensor.manual_seed(3)
        return [t.numpy() for t in get_parameters([nn.Linear(25, 400), nn.Conv2d(1, 400, 5)])]

    for first, second in zip(weights(), weights(), strict=True):
        assert (first == second).all() and -0.2 <= first.min() < -0.19 < 0.19 < first.max() <= 0.2


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "3 and 4 channels"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), ValueError, "'full'"),
        (lambda: nn.Conv2d(3, 4, 3, stride=2, padding="SAME"), ValueError, "stride of 1"),
        (lambda: nn.Conv1d(3, 4, (3, 3)), ValueError, "one kernel size"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "3 channels"),
        (lambda: nn.Linear(3, 4)(Tensor.ones(2, 5)), RuntimeError, r"\(2, 5\)"),
        (lambda: nn.BatchNorm(1)(Tensor.ones(2, 5)), ValueError, r"1 channels .* \(2, 5\)"),
        (Tensor.train()(lambda: nn.BatchNorm(5)(Tensor.ones(1, 5))), ValueError, "too few"),
        (lambda: nn.LayerNorm(1)(Tensor.ones(2, 5)), ValueError, r"\(1,\), not \(2, 5\)"),
        (lambda: nn.Embedding(3, 4)(Tensor([1.0])), TypeError, "integers"),
        (lambda: nn.LSTMCell(2, 3)(Tensor.ones(4, 2), [Tensor.ones(1, 3)] * 2), ValueError, "4, 3"),
    ],
)
def test_mistakes_are_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


NORMS = {
    "layernorm": (lambda x: x.layernorm((1, 2)), (1, 2)),
    "LayerNorm": (lambda x: nn.LayerNorm(x.shape[2])(x), (2,)),
    "GroupNorm": (lambda x: nn.GroupNorm(1, x.shape[1])(x), (1, 2)),
    "InstanceNorm": (lambda x: nn.InstanceNorm(x.shape[1])(x), (2,)),
    "BatchNorm": (lambda x: nn.BatchNorm(x.shape[1], track_running_stats=False)(x), (0, 2)),
}


@pytest.mark.parametrize("length", [1, 7, 768, 100_003])
@pytest.mark.parametrize("name", NORMS)
def test_equal_values_are_normalized_to_zero(name, length):
    norm, axes = NORMS[name]
    for dtype in np.float32, np.float64:
        for value in 0.1, -4321.987, 1e-40, 7e22, np.finfo(dtype).max:
            assert not norm(Tensor(np.full((2, 3, length), value, dtype))).numpy().any(), value


@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (1e4, 0.01), (-3e7, 5), (1e-3, 1e5)])
@pytest.mark.parametrize("name", NORMS)
def test_a_large_mean_costs_a_norm_no_digits(device, name, mean, spread):
    norm, axes = NORMS[name]
    x, seed = np.random.default_rng(0).standard_normal((2, 2, 3, 301))
    x, seed = (x * spread + mean).astype(np.float32), seed.astype(np.float32)
    centred = x - x.mean(axes, np.float64, keepdims=True)
    scale = (np.mean(centred**2, axes, keepdims=True) + 1e-5) ** -0.5
    y = centred * scale
    slope = seed - seed.mean(axes, keepdims=True) - y * np.mean(seed * y, axes, keepdims=True)
    given = Tensor(x)
    found = norm(given)
    (gradient,) = found.gradient(given, gradient=Tensor(seed))
    np.testing.assert_allclose(found.numpy(), y, atol=2e-6)
    np.testing.assert_allclose(gradient.numpy() / scale, slope, atol=2e-6)


def test_an_outlier_at_the_start_costs_a_norm_no_digits():
    x = np.random.default_rng(0).standard_normal(4096, np.float32)
    x[0] = 1e6
    wanted = (x - x.mean(dtype=np.float64)) / x.std(dtype=np.float64)
    np.testing.assert_allclose(Tensor(x).layernorm().numpy(), wanted, 2e-6)


def test_batch_statistics_of_equal_values_are_exact():
    norm = nn.BatchNorm(2, momentum=1.0)
    with Tensor.train():
        norm(Tensor(np.full((1001, 2), 3e37, np.float32)))
    assert norm.running_mean.tolist() == [np.float32(3e37)] * 2
    assert norm.running_var.tolist() == [0, 0]


def test_a_layer_norm_can_be_differentiated_twice():
    x, u, v = np.random.default_rng(0).standard_normal((3, 9))

    def slope(at):
        return (at.layernorm() ** 3).gradient(at, gradient=Tensor(u))[0]

    at = Tensor(x)
    (found,) = slope(at).gradient(at, gradient=Tensor(v))
    wanted = (slope(Tensor(x + 1e-6 * v)) - slope(Tensor(x - 1e-6 * v))) / 2e-6
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-6)


@pytest.mark.parametrize("least", [0, 1])
def test_a_layer_norm_along_a_variable_axis(device, least):
    x = np.random.default_rng(0).standard_normal((2, 12), np.float32) + 100
    for length in range(least, 13, 3):
        size = Variable("length", least, 12).bind(length)
        found = Tensor(x)[:, :size].layernorm().square().sum(1)
        np.testing.assert_allclose(found.numpy(), length if length > 1 else 0, 1e-3)
    assert Tensor.zeros(2, 0).layernorm().shape == (2, 0)


@pytest.mark.parametrize("dtype", [dtypes.uint8, dtypes.int32, dtypes.int64], ids=str)
def test_an_attention_mask_of_integers_is_refused(dtype):
    x = Tensor.ones(2, 4)
    with pytest.raises(TypeError, match="attn_mask must hold bools"):
        x.scaled_dot_product_attention(x, x, Tensor([[1, 0], [1, 1]], dtype=dtype))


def test_batch_norm_uses_the_statistics_that_a_subclass_gives():
    class Fixed(nn.BatchNorm):
        def calc_stats(self, x):
            return Tensor([1.0]), Tensor([4.0])

    x = Tensor([[1.0], [5.0]])
    with Tensor.train():
        assert [each.tolist() for each in nn.BatchNorm(1).calc_stats(x)] == [[3], [4]]
        assert Fixed(1, eps=0)(x).tolist() == [[0], [2]]
    assert [each.item() for each in nn.BatchNorm(1).calc_stats(x)] == [0, 1]


def test_layer_norm_names_its_axes():
    assert nn.LayerNorm((2, 3)).axis == (-1, -2)
