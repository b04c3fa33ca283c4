"""ATen's arithmetic, creation, slices and sums, against eager PyTorch."""

import logging
import math

import optional
import pytest

torch = optional.package("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from uopc._torch._program import Program  # noqa: E402

NAMES = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional}
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, -3, 6, 0.1, -7.25, 40, math.inf, -math.inf, math.nan, 9]


@pytest.fixture(autouse=True)
def log(caplog):
    torch.manual_seed(0)
    caplog.set_level(logging.DEBUG, "uopc.torch")
    return lambda: [r.getMessage() for r in caplog.records if r.name == "uopc.torch"]


def parts(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


def compiled(expressions, *examples, mode="fake"):
    function = eval(f"lambda {', '.join('xy'[: len(examples)])}: [{','.join(expressions)}]", NAMES)
    graph = make_fx(torch.func.functionalize(function), tracing_mode=mode)(*examples)
    return function, Program(graph)


def check(text, *calls, mode="fake", **tolerances):
    """Of expressions in x and y. Each call is a list of those."""
    expressions = parts(text)
    function, program = compiled(expressions, *calls[0], mode=mode)
    for inputs in calls:
        results = zip(expressions, program(list(inputs)), function(*inputs), strict=True)
        for expression, found, expected in results:
            torch.testing.assert_close(
                found, expected, equal_nan=True, msg=f"{expression}: {{}}".format, **tolerances
            )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_special_values(dtype, log):
    values = torch.tensor(SPECIAL, dtype=dtype)
    text = """
    x - y; x / y; x // 3; x % y; x.fmod(y); x ** y; x ** 0.5; x ** -2; x.atan2(y); x.hypot(y)
    x.maximum(y); x.fmin(y); x.clamp(y, y + 1); x.clamp(3, 1); x.sign()
    1 / x.relu(); 1 / F.relu6(x); 1 / (x % 3); 1 / x.ceil(); 1 / F.pad(x, (1, -1), value=-0.0)
    x >= y; x == 0.1; x.bool(); x.logical_xor(y); x * 1e5; x / 1e5; x.amax(); x.signbit()
    F.elu(x); F.hardswish(x); F.hardsigmoid(x); F.silu(x); F.threshold(x, 0.5, 2)
    aten.threshold_backward(x, y, 0); aten.hardsigmoid_backward(x, y); aten.tanh_backward(x, y)
    """
    check(text, [values.repeat(16), values.repeat_interleave(16)])
    assert not log()


@pytest.mark.parametrize(
    "dtypes", ["int64 float16", "uint8 int8", "float16 float64", "bool int32", "bfloat16 float16"]
)
def test_promotion(dtypes, log):
    first, second = (getattr(torch, name) for name in dtypes.split())
    x, y = torch.tensor([0, 1, 3, 200, 2049]).to(first), torch.tensor([5, 1, 3.001, 100, 2048])
    text = """
    x + y; x * y[2]; x[3] * y; x / y; x + 1; x * 2.5; x + True; x < y; x == y[2]; x[4] > y; x > 2.5
    x.maximum(y); torch.where(x > 1, x, y); torch.cat([x, y]); x.sum(); x.cumsum(0); x.exp()
    x.any(); x.to(y.dtype); x.new_full((2,), 1.5); x.clone().copy_(y[0]); x.sum(dtype=y.dtype)
    """
    check(text, [x, y.to(second)])
    assert not log()


def test_integers(log):
    x, y = torch.tensor([-7, 7, -7, 0, 2**62]), torch.tensor([2, -2, -7, 3, 70])
    text = """
    x // y; x % y; x.fmod(y); x.div(y, rounding_mode="trunc"); x // 2; x % -3; x << y; x >> y
    x ** y; x ** 3; ~x & y; x.byte(); (y * -1.5).byte(); x.sub(y, alpha=3); x.clamp(0.5); x.prod()
    """
    check(text, [x, y], rtol=0, atol=0)
    assert not log()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_whole_quotients_of_floats(dtype):
    values = torch.cat([torch.tensor(SPECIAL), torch.randn(48) * 30]).to(dtype)
    text = "x // y; x.div(y, rounding_mode='trunc'); x // y[20:21]; x // 0.3"
    check(text, [values.repeat_interleave(64), values.repeat(64) / 7], rtol=0, atol=0)


@pytest.mark.parametrize("expression", ["x // y", "x % y", "x.fmod(y)", "x // 0"])
def test_integer_division_by_zero_is_refused(expression):
    _, program = compiled([expression], torch.tensor([4, 5]), torch.tensor([1, 2]))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        program([torch.tensor([4, 5]), torch.tensor([1, 0])])


def test_sizes_that_vary_are_variables(log):
    text = """
    (n := x.size(0)) * x; x.clamp(max=n)
    x[1:] - x[:-1]; x[-1] * 2; x[:, ::2] + 1; x[-3:, 2:5] + 1; x[: n // 2] + 1; x / n
    x.select(0, n - 2) + 1; x.split([2, x.shape[1] - 2], 1)[1] + 1; x.mean(0); x.cumsum(1)
    torch.cat([x, x[1:]]); torch.stack([x, x], 1); F.pad(x, (1, 2), value=3); x.tril(n - 5)
    torch.arange(n); torch.arange(2, n, 2); x.new_full(x.shape, n); x > n - 7
    x.repeat(2, 1); x.flip(0); x.roll(1, 0); x.slice_scatter(x[:-1], 0, 1)
    x.select_scatter(x[0], 0, -1); aten.slice_backward(x[1::2], x.shape, 0, 1, 2**63 - 1, 2)
    aten.select_backward(x[0], x.shape, 0, -1); torch.arange(n) // n; x.amax(0)
    """
    shapes = (6, 11), (7, 9), (10, 13)
    check(text, *([torch.randn(shape)] for shape in shapes), mode="symbolic")
    assert not log()


def test_writes_to_views_stay_in_one_stage(log):
    text = """
    (z := x * 2, z[:, 1:].copy_(y[:, :-1]), z[1:, 0].fill_(3), z[::2, 1::2].mul_(5))[0]
    (z := x.T * 2, z.as_strided((2, 2), (7, 2), 1).add_(y[:2, :2]))[0]
    (x + 1).as_strided((3, 4), (2, 1), 3) + 1; x.T.as_strided((2, 3), (1, 6)) + 1
    """
    check(text, [torch.randn(4, 6), torch.randn(4, 6)])
    assert not log()


def test_as_strided_sees_memory_around_an_input():
    whole = torch.arange(20.0)
    text = "x.as_strided((3,), (2,), 1) + 1; x.as_strided((4,), (3,)) + 1"
    check(text, [whole[:8]], [whole[5:13]])


def test_a_result_with_gaps_keeps_them():
    x = torch.randn(4, 6)
    function, program = compiled(["aten.copy(x[:, ::2], x[:, :3])"], x)
    torch.testing.assert_close(program([x]), function(x), check_stride=True)


def test_lists_of_tensors(log):
    calls = """
    add([x, y], [y, x], alpha=0.5); mul([x, y], [2.0, 3.0]); div([x, y], y[0]); sub([x, y], 1)
    lerp([x, y], [y, x], 0.9); addcdiv([x, y], [y, x], [x, y], [0.1, 0.2]); pow(0.9, [x, y])
    sqrt([x, y]); maximum([x, y], [y, x]); norm([x, y]); addcmul([x, y], [y, x], [x, y], 0.1)
    """
    text = ";".join(f"torch.stack(torch._foreach_{call})" for call in parts(calls))
    check(text, [torch.randn(5), torch.randn(5)])
    assert not log()
