"""custom_gradient, checkpoint and vmap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from properties.growth import planned_bytes
from replays import Counted

from uopc import (
    Tensor,
    TinyJit,
    Variable,
    checkpoint,
    cond,
    custom_gradient,
    dtypes,
    nn,
    scan,
    vmap,
    while_loop,
)


def drawn(device, *shapes):
    random = np.random.default_rng(0)
    return [Tensor(random.standard_normal(shape).astype(np.float32), device) for shape in shapes]


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=2e-4, atol=2e-4)


def with_gradients(result, *targets):
    return [result, *result.float().sin().sum().gradient(*targets)]


@custom_gradient
def clipped(x):
    return x, lambda g: g.clip(-1, 1)


@custom_gradient
def sine(x):
    return x.sin(), lambda g: g * cosine(x)


@custom_gradient
def cosine(x):
    return x.cos(), lambda g: -g * sine(x)


@custom_gradient
def turned(x, y):
    """Its rule is not linear, and looks at both gradients together."""

    def backward(slopes):
        first, second = slopes
        size = (first.square().sum() + second.square().sum()).sqrt()
        return first * y.sum() / size, second / size

    return (x * 2, y + 1), backward


def test_a_rule_gets_the_whole_gradient_once(device):
    x = Tensor([1.0, 2.0], device, requires_grad=True)
    y = clipped(x)
    (y * Tensor([0.75, 0.25], device) + y * 0.5 + x * 10).sum().backward()
    assert x.grad.tolist() == [11, 10.75]


def test_several_results_share_one_rule(device):
    x, y = Tensor([1.0], device), Tensor([[2.0]], device, dtypes.float16)
    first, second = turned(x, y)
    slopes = (first.sum() * 3 + second.sum() * 4).gradient(x, y)
    assert_alike(slopes, [Tensor([1.2]), Tensor([[0.8]], dtype=dtypes.float16)])
    assert [slope.tolist() for slope in first.sum().gradient(x, y)] == [[2], [[0]]]


def test_a_rule_serves_a_value_that_numpy_made(device):
    @custom_gradient
    def cube(x):
        return Tensor(x.numpy() ** 3, device), lambda g: g * 3 * x * x

    x = Tensor([2.0], device, requires_grad=True)
    cube(x + 1).sum().backward()
    assert x.grad.tolist() == [27]


def test_other_arguments_and_what_the_function_closes_over(device):
    class Layer:
        weight = Tensor(5.0, device)

        @custom_gradient
        def __call__(self, parts, indices, factor):
            value = {"y": (parts["a"] + parts["b"])[indices] * self.weight, "n": indices + 1}
            return value, lambda g: ({"b": None, "a": g["y"] * factor}, None)

    a, b = Tensor([1.0, 2.0], device), Tensor([3.0, 4.0], device)
    result = Layer()({"a": a, "b": b}, Tensor([1, 0], device), factor=7)
    slopes = result["y"].sum().gradient(a, b, Layer.weight)
    assert (result["y"].tolist(), result["n"].tolist()) == ([30, 20], [2, 1])
    assert [slope.tolist() for slope in slopes] == [[7, 7], [0, 0], 10]


def test_rules_that_use_each_other_reach_the_third_order(device):
    x = Tensor(0.5, device, requires_grad=True)
    y = sine(x)
    for expected in np.cos(0.5), -np.sin(0.5), -np.cos(0.5):
        (y,) = y.gradient(x)
        assert_allclose(y.item(), expected, 1e-6)
    with pytest.raises(RuntimeError, match="third order"):
        y.gradient(x)


def test_a_rule_applies_on_each_trip(device):
    weight = Tensor(1.0, device)
    xs = Tensor([3.0, -5.0, 0.5], device)
    total, _ = scan(lambda total, x: (total + clipped(weight) * x, None), 0.0, xs)
    assert total.gradient(weight)[0].item() == 0.5


def test_a_rule_outlives_computing_what_it_shares(device):
    def ramp():
        return Tensor.arange(3, device=device).cumsum()

    x = Tensor.ones(3, device=device, requires_grad=True)
    y = custom_gradient(lambda x: (x, lambda g: g * ramp()))(x).sum()
    for _ in range(2):
        assert ramp().tolist() == y.gradient(x)[0].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x, TypeError, "a value and a function"),
        (lambda x: (x, lambda g: (g, g)), TypeError, "each of 1 arguments"),
        (lambda x: (x, lambda g: 1.0), TypeError, "Tensor or None, not float"),
        (lambda x: (x, lambda g: g.sum()), ValueError, r"shape \(\) does not suit"),
        (lambda x: (x, lambda g: g * g.sum().item()), ValueError, "custom gradient is given"),
        (lambda x: (x, lambda g: x.assign(g)), RuntimeError, "from outside"),
    ],
)
def test_a_bad_rule_is_refused(function, error, message):
    for _ in range(4):
        with pytest.raises(error, match=message):
            custom_gradient(function)(Tensor([1.0, 2.0]))
    x = Tensor(3.0)
    assert (clipped(x) * 5).gradient(x)[0].item() == 1


def updated(x, w):
    x = x.clone()
    x[1:3, ::2] = w[:2, :3] * x[:2, :3]
    row = x.T[1]
    x *= 2
    return x + row[:, None]


def recurrent(x, w):
    return scan(lambda h, row: ((h @ w[:, :6] + row).tanh(), h.sum()), x[0], x)[1]


def index_of(x):
    return (x[:, 0].abs() * 9).int() % 4


def image(x):
    return x.reshape(1, 2, 3, 4)


def attend(x, w):
    q, k = x.reshape(12, 2), w.reshape(-1, 2)[:12]
    return q.scaled_dot_product_attention(k, q, is_causal=True)


# Of x (4, 6) and w (6, 6).
FUNCTIONS = {
    "layer": lambda x, w: (x @ w).layernorm().gelu().softmax(),
    "views": lambda x, w: x.T.reshape(3, 8).flip(1)[1:, ::3].pad((1, 2)) * w.diagonal(),
    "windows": lambda x, w: x.unfold(1, 3, 2).sum(0).cat(w[:2, :3]).pad((1, 1), mode="reflect"),
    "scans": lambda x, w: x.cumsum(1).cummax(0)[0] + w[:4].cumprod(1),
    "gathers": lambda x, w: w[index_of(x)] * x[index_of(w)][:4],
    "scatters": lambda x, w: w.scatter_reduce(0, index_of(x)[:, None].expand(4, 6), x, "sum"),
    "updates": updated,
    "sorts": lambda x, w: x.sort(1)[0] + w.topk(4, 0)[0] + x.argmax(),
    "convolution": lambda x, w: image(x).conv2d(w.reshape(2, 2, 3, 3), stride=2, padding=1),
    "grouped": lambda x, w: image(x).conv_transpose2d(w.reshape(2, 2, 3, 3), groups=2, stride=2),
    "pools": lambda x, w: image(x).max_pool2d(2, 1).avg_pool2d(2, 1, padding=1) * w[0, 0],
    "resizing": lambda x, w: (
        image(x).interpolate((6, 6)) * w + image(x).interpolate((6, 6), "nearest")
    ),
    "attention": attend,
    "loss": lambda x, w: (x @ w).cross_entropy(index_of(x)),
    "solve": lambda x, w: (w @ w.T + 3 * Tensor.eye(6, device=x.device)).solve(x.T),
    "loop": recurrent,
    "branch": lambda x, w: cond(x[0, 0] > 0, lambda: x @ w, lambda: x.exp()),
    "rule": lambda x, w: Tensor.cat(*turned(clipped(x * w[0]), w)) * 5,
    "checkpoint": lambda x, w: checkpoint(lambda y: (y @ w).tanh() @ w)(x * 2),
    "vmap": lambda x, w: vmap(lambda row: vmap(lambda other: (row * other).max())(w))(x),
    "gradient": lambda x, w: with_gradients(image(x).conv2d(w.reshape(2, 2, 3, 3)), w)[1],
    "devices": lambda x, w: (x.to("INTERP") * 2).to(x.device).double() * w[0],
}


@pytest.mark.parametrize("in_axes", [(0, None), (None, 2), (1, -1)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_gives_what_a_loop_does(name, in_axes, device):
    shapes = [[4, 6], [6, 6]]
    for shape, axis in zip(shapes, in_axes, strict=True):
        if axis is not None:
            shape.insert(axis % 3, 3)
    arguments = drawn(device, *shapes)

    def row(i):
        pairs = zip(arguments, in_axes, strict=True)
        return [x if axis is None else x[(slice(None),) * (axis % 3) + (i,)] for x, axis in pairs]

    expected = Tensor.stack(*(FUNCTIONS[name](*row(i)) for i in range(3)))
    found = vmap(FUNCTIONS[name], in_axes)(*arguments)
    assert_alike(with_gradients(found, *arguments), with_gradients(expected, *arguments))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_checkpoint_changes_no_gradient(name, device):
    def outcome(function):
        x, w = drawn(device, (6, 4), (6, 6))
        return with_gradients(function(x.T, w * 0.5), x, w)

    assert_alike(outcome(checkpoint(FUNCTIONS[name])), outcome(FUNCTIONS[name]))


def test_checkpoints_nest_and_are_differentiated_again(device):
    def outcome(wrap):
        x, w = drawn(device, (4, 6), (6, 6))
        inside = []

        @wrap
        def block(x, steps):
            inside.append((x @ w).tanh())
            y = wrap(lambda y: (y @ w).sin() * x)(inside[0])
            y, _ = scan(wrap(lambda h, _: ((h @ w).tanh(), None)), y, length=steps)
            return {"y": y, "z": y.exp().sum(), "n": y.argmax()}

        result = block(x, steps=2)
        first = with_gradients(result["y"] * result["z"] / 30 + inside[0], x, w, inside[0])
        return [result["n"], *first, *with_gradients(first[1] / 10, x, w)]

    assert_alike(outcome(checkpoint), outcome(lambda function: function))


def test_a_checkpoint_draws_and_assigns_once(device):
    def outcome(wrap):
        Tensor.manual_seed(3)
        (x,), norm = drawn(device, (8, 4)), nn.BatchNorm(4)
        for tensor in nn.state.get_parameters(norm):
            tensor.to_(device)
        with Tensor.train():
            y = wrap(lambda x: norm(x * x).dropout(0.5))(x)
        return [*with_gradients(y, x, norm.weight), norm.running_mean, norm.num_batches_tracked]

    assert_alike(outcome(checkpoint), outcome(lambda function: function))


def test_checkpoints_keep_one_block_at_a_time(device):
    def memory(wrap):
        x, *weights = drawn(device, (256, 8), *[(8, 64), (64, 8)] * 12)
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            x = wrap(lambda x, up=up, down=down: x + (x @ up).gelu() @ down)(x)
        return planned_bytes(x.square().mean().gradient(*weights))

    assert memory(checkpoint) < memory(lambda function: function) / 2.5


def test_vmap_takes_and_gives_trees(device):
    x, y = drawn(device, (2, 3), (3, 5))

    def function(pair, factor, *, shift):
        return {"sum": pair[0].sum() + pair[1] * factor + shift, "fixed": (y[0], 1.5)}

    mapped = vmap(function, ([1, 0], None), {"sum": -1, "fixed": (None, 0)})
    result = mapped([x, y], 2, shift=Tensor([1.0, 2.0, 3.0], device))
    assert_alike([result["sum"]], [x.sum(0) + y.T * 2 + Tensor([1.0, 2.0, 3.0], device)])
    assert result["fixed"][0].shape == (5,) and result["fixed"][1].tolist() == [1.5] * 3


def test_vmap_has_as_many_kernels_for_any_length(device):
    def kernels(count):
        x, w = drawn(device, (count, 4, 6), (6, 6))
        return len(vmap(lambda x: with_gradients(FUNCTIONS["layer"](x, w), w)[1])(x).schedule())

    assert kernels(5) == kernels(40)


@pytest.mark.parametrize("count", [0, 1, Variable("rows", 1, 5).bind(3)])
@pytest.mark.parametrize("name", ["gathers", "convolution", "loop", "updates"])
def test_vmap_takes_any_length(count, name, device):
    x, w = drawn(device, (5, 4, 6), (6, 6))
    mapped = vmap(FUNCTIONS[name], (0, None))
    found = mapped(x[:count], w).numpy()
    assert_allclose(found, mapped(x, w).numpy()[: len(found)], 1e-5, 1e-5)
    assert len(found) == (count if isinstance(count, int) else 3)


def test_each_row_draws_its_own_numbers_and_makes_its_own_trips(device):
    draws = vmap(lambda x: x + Tensor.rand(2, device=device))(Tensor.zeros(50, device=device))
    assert len(np.unique(draws.numpy())) == 100
    halved = vmap(lambda n: while_loop(lambda n: n % 2 == 0, lambda n: n // 2, n))
    assert_array_equal(halved(Tensor([12, 7, 40], device)).numpy(), [3, 7, 5])


@pytest.mark.parametrize("bad", range(3))
def test_a_bad_index_in_any_row_is_refused(bad, device):
    table, indices = Tensor([1.0, 2.0], device), np.zeros((3, 2), np.int32)
    indices[bad, 1] = 7
    with pytest.raises(IndexError, match="7"):
        vmap(lambda row: table[row])(Tensor(indices, device)).numpy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: vmap(Tensor.add)(x, x.T), ValueError, "unequal lengths 2 and 3"),
        (lambda x: vmap(Tensor.add)(x, 1), ValueError, "no axes"),
        (lambda x: vmap(Tensor.add, (0,))(x, x), ValueError, "in_axes of tuple"),
        (lambda x: vmap(Tensor.neg, 2)(x), IndexError, "axis 2"),
        (lambda x: vmap(Tensor.neg, None)(x), ValueError, "argument to map"),
        (lambda x: vmap(Tensor.neg, 0, None)(x), ValueError, "differs from row to row"),
        (lambda x: vmap(Tensor.tolist)(x), ValueError, "rows of a vmap"),
        (lambda x: vmap(x.assign)(x), RuntimeError, "from outside"),
    ],
)
def test_a_bad_vmap_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(Tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]))


def test_all_three_replay_and_see_python_state(device):
    (w,), settings = drawn(device, (6, 6)), {"limit": 0.5}

    @custom_gradient
    def limited(x):
        return x, lambda g: g.clip(-settings["limit"], settings["limit"])

    @checkpoint
    def block(x):
        return limited(x @ w).tanh()

    def slopes(xs):
        return vmap(lambda x: block(x).sum().gradient(w)[0])(xs)

    jitted = Counted(TinyJit, slopes)
    for step, xs in enumerate(drawn(device, *[(3, 4, 6)] * 8)):
        settings["limit"] = 0.5 if step < 4 else 0.1
        assert_alike([jitted(xs)], [slopes(xs)])
    assert jitted.runs == 4, jitted.why_not_replayed
