"""Functions that are built from others: their constants, their errors and their gradients."""

import math
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest

from uopc import Tensor, dtypes
from uopc._core import live_nodes

inf, nan = math.inf, math.nan
each_precision = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def test_the_table_is_what_the_script_derives():
    script = runpy.run_path(Path(__file__).parents[2] / "tools" / "derive_constants.py")
    for path, text in script["files"]().items():
        assert path.read_text() == text


def softplus(x):
    return mpmath.log1p(mpmath.exp(x))


def exponential_unit(x, height=1):
    return x if x > 0 else height * mpmath.expm1(x)


ROOT = math.sqrt(2)
EIGHTH, THREE_EIGHTHS = math.pi / 8, 3 * math.pi / 8
# The exact function, the magnitudes at which its formulas meet, and a magnitude that is far out.
PIECEWISE = {
    "x.erf()": (mpmath.erf, [1, 4, 6], 7),
    "x.tanh()": (mpmath.tanh, [0.625], 20),
    "x.sinh()": (mpmath.sinh, [1], 88),
    "x.cosh()": (mpmath.cosh, [1], 88),
    "x.atan()": (mpmath.atan, [ROOT - 1, ROOT + 1], 100),
    "x.asin()": (mpmath.asin, [math.sin(EIGHTH), math.sin(THREE_EIGHTHS), 1], 1),
    "x.acos()": (mpmath.acos, [1 / ROOT, 1], 1),
    "x.asinh()": (mpmath.asinh, [2**28], 100),
    "x.acosh()": (mpmath.acosh, [1, 2**28], 100),
    "x.atanh()": (mpmath.atanh, [1], 1),
    "x.sigmoid()": (mpmath.sigmoid, [], 100),
    "x.silu()": (lambda x: x * mpmath.sigmoid(x), [], 85),
    "x.softplus()": (softplus, [], 100),
    "x.logsigmoid()": (lambda x: -softplus(-x), [], 100),
    "x.mish()": (lambda x: x * mpmath.tanh(softplus(x)), [0.1413], 85),
    "x.elu()": (exponential_unit, [0.5], 30),
    "x.selu()": (
        lambda x: 1.0507009873554805 * exponential_unit(x, 1.6732632423543772),
        [0.5],
        30,
    ),
    "x.hardsigmoid()": (lambda x: min(max((x + 3) / 6, 0), 1), [3], 4),
    "x.hardswish()": (lambda x: x * min(max((x + 3) / 6, 0), 1), [3], 4),
    "x.gelu('none')": (lambda x: x * mpmath.ncdf(x), [4], 12.9),
}


def assert_within(ulps, found, exact, dtype, *arguments):
    with mpmath.workprec(100):
        for got, *point in zip(found.tolist(), *(a.tolist() for a in arguments), strict=True):
            wanted = mpmath.mpmathify(exact(*map(mpmath.mpf, point)))
            if wanted.imag:
                assert math.isnan(got), point
            elif abs(wanted) > float(np.finfo(dtype).max):
                assert got == math.copysign(inf, wanted), point
            else:
                assert abs(got - wanted) <= ulps * float(np.spacing(dtype(abs(wanted)))), point


def samples(seams, far, dtype, count=300):
    """Crowded toward 0 and each seam, from both sides, and with the seams' own neighbours."""
    random = np.random.default_rng(0)
    parts = [random.uniform(0, far, count), np.exp(random.uniform(-25, 0, count))]
    for seam in seams:
        parts += [seam * (1 + random.uniform(-0.1, 0.1, count) * np.geomspace(1, 1e-3, count))]
        parts += [dtype(seam) + np.arange(-8, 9) * np.spacing(dtype(seam)) / 2]
    sizes = np.concatenate(parts).astype(dtype)
    return np.concatenate([sizes, -sizes])


@each_precision
@pytest.mark.parametrize("expression", PIECEWISE)
def test_errors_are_six_ulps_where_formulas_meet(expression, dtype):
    exact, seams, far = PIECEWISE[expression]
    x = samples(seams, far, dtype)
    assert_within(6, eval(expression, {"x": Tensor(x)}), exact, dtype, x)


def test_gelu_keeps_its_negative_tail(device):
    x = -np.linspace(5, 37, 200)
    assert_within(6, Tensor(x).gelu("none"), lambda x: x * mpmath.ncdf(x), np.float64, x)
    assert Tensor([-1e30, 1e30, inf]).gelu("none").tolist() == [0, np.float32(1e30), inf]
    x = -np.arange(4, 10, dtype=np.float32)
    inner = 2 * math.sqrt(2 / math.pi) * (x.astype(float) + 0.044715 * x.astype(float) ** 3)
    np.testing.assert_allclose(Tensor(x).gelu().numpy(), x / (1 + np.exp(-inner)), 2e-5)


@each_precision
def test_erf_reaches_its_limits(device, dtype):
    found = Tensor(np.array([-inf, -1e30, -6, 0, 6, 1e30, inf, nan], dtype)).erf().numpy()
    np.testing.assert_array_equal(found, [-1, -1, -1, 0, 1, 1, 1, nan])


def test_a_float64_power_is_within_an_ulp(device):
    random = np.random.default_rng(0)
    near_one = 1 + random.uniform(-1, 1, 300) * np.geomspace(1e-15, 0.1, 300)
    x = np.concatenate([near_one, random.uniform(0.6, 1.5, 600), np.geomspace(5e-324, 1e308, 300)])
    y = random.uniform(-1090, 1040, len(x)) / np.log2(x)
    assert_within(1, Tensor(x) ** Tensor(y), mpmath.power, np.float64, x, y)
    x, y = np.meshgrid(np.arange(-11.0, 12), np.arange(15.0))
    np.testing.assert_array_equal((Tensor(x) ** Tensor(y)).numpy(), x.astype(int) ** y.astype(int))


def test_a_number_meets_a_half_in_float32_in_a_power():
    x = Tensor(np.float16([60000, 0.5]))
    assert (x**0.9).tolist() == np.float16([60000**0.9, 0.5**0.9]).tolist()
    assert (100000 ** x[1]).item() == np.float16(100000**0.5)


def derivatives(expression, dtype, **values):
    """The first derivative by the first operand, and the second."""
    operands = {name: Tensor(np.array(value, dtype)) for name, value in values.items()}
    x = next(iter(operands.values()))
    (first,) = eval(expression, operands).sum().gradient(x)
    (second,) = first.sum().gradient(x)
    Tensor.realize(first, second)
    return first.numpy(), second.numpy()


@each_precision
@pytest.mark.parametrize(
    ("expression", "x", "first", "second"),
    [
        ("x.asin()", [1, -1, 0, 2], [inf, inf, 1, nan], [inf, -inf, 0, nan]),
        ("x.acos()", [1, -1, 0], [-inf, -inf, -1], [-inf, inf, 0]),
        ("x.atanh()", [1, -1, 0], [inf, inf, 1], [inf, -inf, 0]),
        ("x.acosh()", [1, 1e30, inf], [inf, 1e-30, 0], [-inf, -1e-60, 0]),
        ("x.asinh()", [0, -1e30, -inf], [1, 1e-30, 0], [0, 1e-60, 0]),
        ("x.cosh()", [0, 1e-20, -1000], [0, 1e-20, -inf], [1, 1, inf]),
        ("x.sigmoid()", [0, 40, 1e30, inf, -1000, -inf], [0.25, 0, 0, 0, 0, 0], 0),
        ("x.tanh()", [0, 20, -20, inf, -inf], [1, 0, 0, 0, 0], 0),
        ("(1 - x.sigmoid()).log()", [40], 0, 0),
        ("x.erf()", [1e30, inf, -inf], 0, 0),
        ("x.hardsigmoid()", [-3, 3, -2.999, 4], [0, 0, 1 / 6, 0], 0),
        ("x.gelu()", [1e15, -1e15], [1, 0], 0),
        ("x.gelu('none') + x.silu()", [1e30, -1e30], [2, 0], 0),
        ("x.softplus(1e10)", [1e30, -1e30], [1, 0], 0),
        ("x ** -0.25", [0, inf], [-inf, 0], [inf, 0]),
        ("x ** 0.25", [0, inf], [inf, 0], [-inf, 0]),
        ("x ** 1.5", [0, inf], [0, inf], [inf, 0]),
        ("x ** 2.5", [0, inf], [0, inf], [0, inf]),
        ("x ** 9", [0, inf, -inf], [0, inf, inf], [0, inf, -inf]),
        ("x ** -5", [0, -0.0, inf], [-inf, -inf, 0], [inf, -inf, 0]),
        ("x ** x.const_like(0)", [0, 2, inf], 0, 0),
        ("x ** x.const_like(1)", [0, -2, inf], 1, 0),
        ("x ** x.const_like(2)", [0, 1e-30, -3, inf], [0, 2e-30, -6, inf], 2),
        ("0 ** x", [0, 2, -1], [0, 0, -inf], [0, 0, inf]),
        ("(-2) ** x", [2], nan, nan),
        ("x % 2.5 + x % -2.5 + x.fmod(2.5)", [0, -0.0, 7.5, -7.5, 1], 3, 0),
        ("7.5 % x", [2.5, -2.5, 2, -2, 0.7], [-3, 3, -3, 4, -10], 0),
        ("x.const_like(-7.5).fmod(x)", [2.5, -2.5, 2, 0, inf], [3, -3, 3, inf, 0], 0),
    ],
)
def test_derivatives_at_edges(device, dtype, expression, x, first, second):
    for found, wanted in zip(derivatives(expression, dtype, x=x), (first, second), strict=True):
        np.testing.assert_allclose(found, np.array(wanted, dtype), 1e-6)


@each_precision
@pytest.mark.parametrize("expression", [name for name in PIECEWISE if "hard" not in name])
def test_derivatives_where_formulas_meet(expression, dtype):
    exact, seams, _ = PIECEWISE[expression]
    sizes = [1e-3, 0.3, 2, *(seam * side for seam in seams for side in (0.99, 1.01) if seam < 9)]
    x = [x for x in np.array([*sizes, *np.negative(sizes)], dtype).tolist() if not exact(x).imag]
    tolerance = 200 * np.finfo(dtype).eps
    for order, found in enumerate(derivatives(expression, dtype, x=x), 1):
        with mpmath.workprec(100):
            wanted = [float(mpmath.diff(exact, point, order)) for point in x]
        np.testing.assert_allclose(found, wanted, tolerance, tolerance / 20)


def test_the_cross_entropy_of_a_saturated_sigmoid_has_a_finite_gradient():
    x = Tensor([-200.0, -100, -95, -20, 0, 100])
    (slope,) = x.sigmoid()._cross_entropy_with(x.const_like(1)).sum().gradient(x)
    assert slope.tolist() == pytest.approx([0, 0, 0, -1, -0.5, 0], abs=1e-6)
    p, y = Tensor([0.0, 1, 1e-20, 0.2]), Tensor([1.0, 0, 1, 0.5])
    losses = p._cross_entropy_with(y)
    to_p, to_y = losses.sum().gradient(p, y)
    assert losses.tolist() == pytest.approx([100, 100, math.log(1e20), math.log(2.5)])
    assert to_p.tolist() == pytest.approx([-1e12, 1e12, -1e12, -1.875])
    assert to_y.tolist() == pytest.approx([100, -100, math.log(1e20), math.log(4)])


def test_a_power_passes_gradients_to_both_broadcast_operands():
    x, y = Tensor([[2.0], [0.0]]), Tensor([1.0, 3.0])
    to_base, to_exponent = (x**y).sum().gradient(x, y)
    assert to_base.tolist() == [[13], [1]]
    assert to_exponent.tolist() == pytest.approx([2 * math.log(2), 8 * math.log(2)])
    assert (x**x).sum().gradient(x)[0][0].item() == pytest.approx(4 + 4 * math.log(2))


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_a_remainder_of_short_floats_keeps_its_sign_and_gradients(device, dtype):
    x, y = Tensor([6.0, -6, 6, -6, 7], dtype=dtype), Tensor([2.0, 2, -2, -2, -2], dtype=dtype)
    assert [g.tolist() for g in (x % y).sum().gradient(x, y)] == [[1] * 5, [-3, 3, 3, -3, 4]]
    assert np.signbit((x % y).numpy()).tolist() == [False, False, True, True, True]


def test_a_computed_formula_lets_go_of_its_operand():
    x, counts = Tensor([0.5]), []
    for _ in range(6):
        x = x.tanh().realize()
        counts.append(live_nodes())
    assert counts[-1] <= counts[2]
