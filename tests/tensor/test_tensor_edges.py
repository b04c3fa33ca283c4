"""Special values, ties, other dtypes, accuracy and mistakes."""

import inspect
import itertools
import math
import re

import mpmath
import numpy as np
import pytest
from optional import package
from tensor_cases import evaluate

from uopc import Tensor, dtypes
from uopc.helpers import Context

inf, nan = math.inf, math.nan
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 2.5, 3, -3, 1e-30, 88.9, -200, 1e30, inf, -inf, nan]


def assert_same(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, tolerance, strict=True)
    is_zero = expected == 0
    np.testing.assert_array_equal(np.signbit(found[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize(
    "name",
    "round sign tan asin acos atan sinh cosh tanh asinh acosh atanh log10 isinf isfinite".split(),
)
def test_special_values(name):
    array = np.array(SPECIAL, np.float32)
    with np.errstate(all="ignore"):
        expected = getattr(np, re.sub("^a", "arc", name))(array)
    assert_same(
        getattr(Tensor(array), name)().numpy(),
        np.nan_to_num(expected) if name == "sign" else expected,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["pow", "logaddexp", "copysign", "isclose"])
def test_pairs_of_special_values(name, dtype, device):
    x, y = np.meshgrid(*[np.array(SPECIAL, dtype)] * 2)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x, y)
    found = getattr(Tensor(x), name)(Tensor(y)).numpy()
    np.testing.assert_allclose(found, expected, 1e-6, strict=True)
    if name != "logaddexp":
        assert_same(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", "tan asin acos atan sinh cosh tanh asinh acosh atanh log10 erf sigmoid".split()
)
def test_errors_are_a_few_ulps(name, dtype):
    random = np.random.default_rng(0)
    spread = np.exp(random.uniform(-30, 30, 100))
    x = np.concatenate([random.uniform(-1, 1, 100), random.uniform(-7, 7, 100), spread, 1 + spread])
    x = x.astype(dtype)
    with mpmath.workprec(100):
        for value, found in zip(x.tolist(), getattr(Tensor(x), name)().tolist(), strict=True):
            exact = getattr(mpmath, name)(value)
            if not exact.imag and abs(exact) < float(np.finfo(dtype).max):
                assert abs(found - exact) <= 6 * float(np.spacing(dtype(abs(exact)))), value


@pytest.mark.parametrize(
    "name", "sigmoid tanh gelu silu softplus logsigmoid mish elu erf atan asinh softmax".split()
)
def test_gradients_stay_finite_far_out(name):
    x = Tensor([-1e9, -200, -90, 0, 90, 200, 1e9], requires_grad=True)
    (first,) = getattr(x, name)().sum().gradient(x)
    assert first.isfinite().all().item() and first.sum().gradient(x)[0].isfinite().all().item()


@pytest.mark.parametrize(
    ("expression", "values", "gradient"),
    [
        ("x.clip(0, 1)", [-1, 0, 1, 2], [0, 1, 1, 0]),
        ("x.hardtanh()", [-1, 0, 1], [0, 1, 0]),
        ("x.relu() + x.abs()", [0], [0]),
        ("x.sigmoid() + x.softplus() + x.tanh() + x.asinh() + x.atan()", [0], [3.75]),
        ("x.max()", [1, 1, 0], [0.5, 0.5, 0]),
        ("x.reshape(2, 2).max_pool2d()", [0, 1, 1, 1], [0, 1, 0, 0]),
        ("x.reshape(2, 2).max_pool2d()", [0, 1, nan, 1], [0, 0, 1, 0]),
        ("x.cummax()[0]", [1, 1, 0], [1, 2, 0]),
        ("x ** Tensor([0.0, 0.5, 1, 2])", [0, 0, 0, 0], [0, inf, 1, 0]),
        ("0 ** x", [0, 1], [0, 0]),
        ("x.std()", [2, 2], [0, 0]),
        ("x.normalize(dim=0, eps=0.5)", [0, 0], [2, 2]),
        ("x.round() + x.sign() + x.floor() + x**0", [0.3, 1e20], [0, 0]),
        ("x.logsumexp()", [-inf, 3], [0, 1]),
        ("x.reshape(2, 2).qr()[0][0, 1]", [1, 0, 0, 1], [0, 0, -1, 0]),
    ],
)
def test_gradients_at_ties_and_corners(expression, values, gradient):
    x = Tensor(values, dtype="float", requires_grad=True)
    evaluate(expression, [x], Tensor=Tensor)[0].sum().backward()
    assert x.grad.tolist() == pytest.approx(gradient)


def test_powers_of_floats_are_exact_where_they_can_be():
    x, y = np.meshgrid(np.arange(1, 12, dtype=np.float32), np.arange(7, dtype=np.float32))
    np.testing.assert_array_equal((Tensor(x) ** Tensor(y)).numpy(), x**y)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_powers_of_integers(dtype):
    x, y = (grid.astype(dtype) for grid in np.meshgrid([-3, -1, 0, 1, 2, 7], [0, 1, 5, 127]))
    np.testing.assert_array_equal((Tensor(x) ** Tensor(y)).numpy(), x**y, strict=True)
    np.testing.assert_array_equal((Tensor(x) ** 11).numpy(), x**11, strict=True)
    assert (Tensor([-1, 1, 2]) ** Tensor(-3)).tolist() == [-1, 1, 0]


def extremes(dtype):
    values = [dtypes.max(dtype), 1, dtypes.min(dtype), 0, 1, dtypes.max(dtype), dtypes.min(dtype)]
    if dtypes.is_float(dtype):
        values += [nan, -0.0, -2.5, -nan, 1e-7, 1 + 2**-40, 0.0]
    return Tensor(values * 3, dtype=dtype)


@pytest.mark.parametrize("dtype", [dtypes.bool, *dtypes.ints, *dtypes.floats], ids=str)
def test_ordering_and_joining_in_every_dtype(dtype):
    x = extremes(dtype)
    array = x.numpy()
    ranks = np.unique(array, return_inverse=True)[1]
    assert x.argsort().tolist() == ranks.argsort(stable=True).tolist()
    assert x.argsort(descending=True).tolist() == (-ranks).argsort(stable=True).tolist()
    assert (x.argmax().item(), x.argmin().item()) == (array.argmax(), array.argmin())
    np.testing.assert_array_equal(x.cummin()[0].numpy(), np.minimum.accumulate(array), strict=True)
    np.testing.assert_array_equal(
        x.max_pool2d((3,)).numpy(), array.reshape(-1, 3).max(1), strict=True
    )
    for k in 0, 3, len(array):
        assert x.topk(k)[1].tolist() == (-ranks).argsort(stable=True)[:k].tolist()
        assert x.topk(k, largest=False)[1].tolist() == ranks.argsort(stable=True)[:k].tolist()
    for count in 2, 10:
        assert_same(Tensor.cat([x] * count).numpy(), np.tile(array, count), 0)
    assert x.diag().triu().dtype is x.sort()[0].dtype is x.pad((1, 1), "reflect").dtype is dtype


@pytest.mark.parametrize("length", [0, 1, 2, 3, 31, 32, 33, 1000])
def test_sorting_any_length(length):
    array = np.random.default_rng(length).integers(-(2**40), 2**40, (2, length)) // 7**13 * 7**13
    np.testing.assert_array_equal(Tensor(array).argsort().numpy(), array.argsort(stable=True))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_views_of_padding_around_nothing(dtype):
    some = Tensor(np.ones((3, 4), dtype))
    for empty in Tensor(np.ones((0, 4), dtype)), some[:0], (some * some)[3:], some.ones_like()[:0]:
        padded = empty.pad((1, 0, 0, 2))
        for view in padded[:, 1:], padded.T.pad((0, 1))[1:, :2].T, padded.detach()[:, ::-1][:, :4]:
            assert view.tolist() == (view * view).tolist() == [[0] * 4] * 2
        assert empty.cat(some).tolist() == some.tolist()


def test_pools_have_the_shapes_and_values_of_pytorch():
    torch = package("torch")
    array = np.random.default_rng(0).integers(3, size=(1, 5, 6)).astype(np.float64)
    for size, step, pad, ceil in itertools.product((2, 3), (1, 2, 4), (0, 1), (False, True)):
        x, theirs = Tensor(array), torch.tensor(array, requires_grad=True)
        found = x.max_pool2d(size, step, 1, pad, ceil, return_indices=True)
        expected = torch.nn.functional.max_pool2d(
            theirs, size, step, pad, 1, ceil, return_indices=True
        )
        found += tuple(found[0].sum().gradient(x))
        expected += torch.autograd.grad(expected[0].sum(), theirs)
        for padded in True, False:
            found += (x.avg_pool2d(size, step, 1, pad, ceil, padded),)
            expected += (torch.nn.functional.avg_pool2d(theirs, size, step, pad, ceil, padded),)
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a.numpy(), b.detach().numpy())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Tensor.linspace(0, 1, 5)", [0, 0.25, 0.5, 0.75, 1]),
        ("Tensor.linspace(3, 9, 1)", [3]),
        ("Tensor.linspace(0.1, 0.7, 7, dtype='double')[::6]", [0.1, 0.7]),
        ("Tensor.eye(2, 3, dtype=np.int8)", [[1, 0, 0], [0, 1, 0]]),
        ("Tensor([-1000.0, 0, 1000]).logcumsumexp()", [-1000, 0, 1000]),
        ("Tensor([[-inf, -inf], [inf, 0]]).logsumexp(1)", [-inf, inf]),
        ("Tensor.zeros(2, 0).logsumexp(1)", [-inf, -inf]),
        ("Tensor([1.0]).var()", nan),
        ("Tensor([100, 100], dtype='int8').cumsum()", [100, 200]),
        ("Tensor.ones(5000, dtype='half').cumsum()[-1]", 5000),
        ("Tensor([1, 2]).cat(Tensor([0.5]))", [1, 2, 0.5]),
        ("Tensor([1, 2]).masked_fill([True, False], 7.5)", [7, 2]),
        ("Tensor([1, 2]).lerp(Tensor([3, 3]), 0.5)", [2, 2.5]),
        ("Tensor([0, 1, 12], dtype='uint8').clz()", [8, 7, 4]),
        ("Tensor([0, 1, 12]).ctz() * 100 + Tensor([-1, 0, 7]).popcount()", [3232, 0, 203]),
        ("Tensor([0.0, 1]).binary_crossentropy(Tensor([1, 1]), 'none')", [100, 0]),
        ("Tensor([[0.0], [0], [0]]).cross_entropy(Tensor([0, -100, 0]), 'none')", [0, 0, 0]),
        ("Tensor([nan, inf]).allclose([nan, inf] * np.ones(2), equal_nan=True)", True),
        ("Tensor([-7, 0]).scatter_reduce(0, [0], Tensor([2]), 'mean')", [-3, 0]),
        ("Tensor(5).gather(0, Tensor(0)) + Tensor(5).scatter(0, Tensor(0), 2)", 7),
        ("Tensor([1, 2]).sequential([Tensor.neg, Tensor.sum])", -3),
        ("Tensor.zeros(0, 2, 3, 3).conv2d(Tensor.ones(1, 2, 2, 2)).max_pool2d().sum()", 0),
        ("Tensor.arange(np.int64(4)).split(np.int8(3), np.int32(0))[1] ** np.uint8(2)", [9]),
        ("Tensor.ones(2, 3).sum(np.array([0, 1]))", 6),
        (
            "Tensor.arange(4).reshape(np.array([2, 2])).roll(np.int64(1), np.int64(1))",
            [[1, 0], [3, 2]],
        ),
        ("Tensor([1]).repeat(np.uint8(2)).pad(np.array([1, 0]), value=np.int8(4))", [4, 1, 1]),
        ("Tensor.arange(4).avg_pool2d(np.array([2]), np.uint8(2), ceil_mode=np.True_)", [0.5, 2.5]),
        ("Tensor.arange(np.int8(-100), np.int8(100), np.int8(99))", [-100, -1, 98]),
        ("Tensor.arange(3).roll(np.uint8(1)).chunk(np.uint8(2))[0]", [2, 0]),
        ("Tensor.eye(np.uint8(3)).diagonal(np.uint8(1))", [0, 0]),
    ],
)
def test_examples(expression, expected):
    (result,) = evaluate(expression, (), Tensor=Tensor, nan=nan)
    np.testing.assert_array_equal(result.numpy(), np.array(expected, float))
    assert result.shape == np.shape(expected)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x[2]", IndexError, "(2, 3)"),
        ("x[:, [0, -4]]", IndexError, "index -4"),
        ("x[0, 0, 0]", IndexError, "(2, 3)"),
        ("x[..., ...]", IndexError, "Ellipsis"),
        ("x[x]", IndexError, "dtypes.float"),
        ("x[0.5]", IndexError, "float"),
        ("x[[True]]", IndexError, "(1,)"),
        ("x[[0, 1], [0, 1, 2]]", IndexError, "(2,) and (3,)"),
        ("x[::0]", ValueError, "zero"),
        ("x.__setitem__(0, x)", ValueError, "(2, 3)"),
        ("x.cat(x.T)", ValueError, "(2, 3) and (3, 2)"),
        ("x.cat(x, dim=2)", IndexError, "(2, 3)"),
        ("x.cat([1])", TypeError, "list"),
        ("Tensor.cat([])", ValueError, "at least one"),
        ("x.stack(x[0])", ValueError, "(2, 3) and (3,)"),
        ("x.split([1, 1], 1)", ValueError, "(2, 3)"),
        ("x.split([4, -1], 1)", ValueError, "(2, 3)"),
        ("x[0, 0].split(1)", IndexError, "()"),
        ("x[0, 0].size(0)", IndexError, "()"),
        ("x.chunk(0)", ValueError, "(2, 3)"),
        ("x.unflatten(1, (2, -1))", ValueError, "(3,)"),
        ("x.unfold(1, 4, 1)", ValueError, "(2, 3)"),
        ("x.pad((3, 0), 'reflect')", ValueError, "(2, 3)"),
        ("x.pad((1, 0), 'mirror')", ValueError, "mirror"),
        ("x.pad_to(1, 3)", ValueError, "(2, 3)"),
        ("x.repeat(-1, 1)", ValueError, "(2, 3)"),
        ("x.repeat_interleave([1, 2], 1)", ValueError, "(2, 3)"),
        ("x.roll((1, 1), 0)", ValueError, "(1, 1)"),
        ("x @ x", RuntimeError, "(2, 3) and (2, 3)"),
        ("x[:, None] @ x.T.expand(3, 3, 2)", RuntimeError, "(2, 1, 3) and (3, 3, 2)"),
        ("x[0].triu()", ValueError, "(3,)"),
        ("x[0, 0].diagonal(0, 0, -1)", ValueError, ""),
        ("x[0].svd()", ValueError, "(3,)"),
        ("x[:0].argmax()", ValueError, "empty"),
        ("x.topk(4)", ValueError, "(2, 3)"),
        ("x.gather(1, x.int().T)", ValueError, "(3, 2)"),
        ("x.gather(0, x)", IndexError, "dtypes.float"),
        ("x.scatter(0, x.int(), x[:1])", ValueError, "(1, 3)"),
        ("x.scatter_reduce(0, x.int(), x, 'max')", ValueError, "'max'"),
        ("x.masked_select(x)", TypeError, "dtypes.float"),
        ("x.one_hot(3)", TypeError, "dtypes.float"),
        ("x.int() ** -1", RuntimeError, "negative"),
        ("x.gelu('erf')", ValueError, "'erf'"),
        ("x.dropout(1.5)", ValueError, "1.5"),
        ("x[None].conv2d(Tensor.ones(1, 3, 1))", ValueError, "(1, 3, 1)"),
        ("x[None].conv2d(x[None], x[0])", ValueError, "(3,)"),
        ("x[None].conv2d(x[None], stride=0)", ValueError, "stride"),
        ("x[None].conv2d(x[None], padding='same')", TypeError, "str"),
        ("x.max_pool2d(3)", ValueError, "(2, 3)"),
        ("x[0].avg_pool2d(ceil_mode=True)", ValueError, "(3,)"),
        ("x.interpolate((4,), 'quintic')", ValueError, "'quintic'"),
        ("x.cross_entropy(Tensor([1]))", ValueError, "(2, 3)"),
        ("x.binary_crossentropy(x, 'avg')", ValueError, "'avg'"),
        ("x.scaled_dot_product_attention(x, x, x, is_causal=True)", RuntimeError, "not both"),
        ("Tensor.einsum('ij,ij', x, x.T)", ValueError, "(3, 2)"),
        ("Tensor.einsum('ii', x)", ValueError, "(2, 3)"),
        ("Tensor.einsum('ij->k', x)", ValueError, "'ij->k'"),
        ("Tensor.einsum('ijk...', x)", ValueError, "(2, 3)"),
        ("x.rearrange('a b -> a')", ValueError, "every axis"),
        ("x.rearrange('a a -> a a')", ValueError, "every axis"),
        ("x.rearrange('a (b c) -> a b c', b=2)", ValueError, "(2, 3)"),
        ("x.rearrange('a (b -> a b')", ValueError, "'('"),
        ("x.multinomial(4)", ValueError, "(2, 3)"),
        ("Tensor.randint(2, high=300, dtype='uint8')", ValueError, "300"),
        ("Tensor.randn(2, dtype='int')", ValueError, "dtypes.int"),
    ],
)
def test_mistakes_raise_at_once(expression, error, message):
    with pytest.raises(error, match=re.escape(message) or None):
        evaluate(expression, [Tensor.ones(2, 3)], Tensor=Tensor)


def test_every_public_member_has_a_docstring():
    members = inspect.getmembers(Tensor)
    assert [name for name, member in members if name[0] != "_" and not member.__doc__] == []


@pytest.mark.parametrize("write", ["y -= 0.5", "y[1:] = 7", "y.assign(4)", "y[[0]] *= 3"])
def test_a_write_that_gradients_do_not_see_leaves_the_graph_whole(write, device):
    for is_detached in False, True:
        w = Tensor([3.0, 5.0], requires_grad=True)
        y = w * w
        with Context(NO_GRAD=not is_detached):
            exec(write, {"y": y.detach() if is_detached else y})
        expected = np.float32([9, 25])
        exec(write.replace("assign", "fill"), {"y": expected})
        (y * y).sum().backward()
        assert y.tolist() == expected.tolist()
        assert w.grad.tolist() == (4 * expected * [3, 5]).tolist()


def test_a_saturated_sigmoid_has_a_finite_cross_entropy_gradient():
    x = Tensor([-95.0, -200.0, 95.0])
    (slope,) = x.sigmoid().binary_crossentropy(Tensor([1.0, 1.0, 0.0])).gradient(x)
    np.testing.assert_allclose(slope.numpy(), 0, atol=1e-20)


def test_the_slope_of_abs_at_zero_does_not_swamp_others():
    x = Tensor([0.0])
    assert (x.abs() * 1e9 + x * 0.75).sum().gradient(x)[0].item() == 0.75
