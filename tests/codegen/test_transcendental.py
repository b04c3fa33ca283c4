"""The error of the elementary functions, against long double."""

import functools

import mpmath
import numpy as np
import pytest
from elementwise import bits, evaluate, storage, widened
from rule_checker.evaluate import TRANSCENDENTAL

from uopc import Device, Tensor, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.ops import Ops, UOp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OPS = {"exp2": Ops.EXP2, "exp": Ops.EXP, "log2": Ops.LOG2, "sin": Ops.SIN, "cos": Ops.COS}
MOST_ULPS = {"exp2": 1, "exp": 1, "log2": 1.1, "log": 2, "sin": 1.6, "cos": 1.6}
EXACT = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    **{name: getattr(np, name) for name in "expm1 log1p sinh cosh tanh".split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "erf": lambda x: TRANSCENDENTAL[Ops.ERF](x.astype(np.float64)),
    "normal_cdf": lambda x: TRANSCENDENTAL[Ops.NORMAL_CDF](x.astype(np.float64)),
}
each_precision = pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)


def all_functions(x):
    return [x.alu(op) for op in OPS.values()]


def ulps(dtype, got, exact):
    """Infinite where a NaN or a sign is wrong. An infinity counts as the next power of two."""
    if np.finfo(np.longdouble).nmant <= dtypes.finfo(dtype)[1]:
        pytest.skip("long double is no wider than double")
    exponent_bits, fraction_bits = dtypes.finfo(dtype)
    top = 2 ** (exponent_bits - 1)
    beyond = np.ldexp(np.longdouble(1), top)
    got, exact = (np.clip(x.astype(np.longdouble), -beyond, beyond) for x in (got, exact))
    exponent = np.where(exact == 0, -top, np.frexp(exact)[1])
    error = np.ldexp(abs(got - exact), fraction_bits + 1 - np.clip(exponent, 3 - top, top))
    error[np.isnan(got) | np.isnan(exact) | (np.signbit(got) != np.signbit(exact))] = np.inf
    error[np.isnan(got) & np.isnan(exact)] = 0
    return error


def assert_accurate(dtype, name, x, got, most=None):
    error = ulps(dtype, got, EXACT.get(name, getattr(np, name, None))(x.astype(np.longdouble)))
    worst = error.argmax()
    assert error[worst] <= (most or MOST_ULPS[name]), f"{name}({x[worst]!r}) = {got[worst]!r}"


def near_quarter_turns(info):
    """For each exponent, the value closest to a multiple of pi/2, by continued fractions."""
    with mpmath.workprec(1400):
        two_over_pi = int(mpmath.ldexp(2 / mpmath.pi, 1300))
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        divisor = 1 << (1300 - exponent)
        rest, before, best = two_over_pi % divisor, 0, 1
        while (following := divisor // rest * best + before) < 2 << info.nmant:
            before, best, divisor, rest = best, following, rest, divisor % rest
        yield best * 2.0**exponent


@functools.cache
def arguments(dtype):
    t, rng = storage(dtype), np.random.default_rng(0)
    info = np.finfo(t)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1e38, 1e300]
    edges += [2**17, 2**30, 0.5**0.5, 2**0.5, *(np.arange(1, 9) * np.pi / 4)]
    for power in (info.maxexp, info.minexp, info.minexp - info.nmant - 1, 2 * info.maxexp - 2):
        edges += [power, power * np.log(2)]
    edges = bits(np.array(edges, t))
    parts = [
        *((edges + step).view(t) for step in np.arange(-2, 3).astype(edges.dtype)),
        np.frombuffer(rng.bytes(3000 * t.itemsize), t),
        rng.uniform(0, 4, 3000),
        rng.uniform(0, 1.2 * info.maxexp, 2000),
        np.exp2(rng.uniform(-30, 40, 2000)),
        1 + rng.uniform(-1, 1, 500) * np.exp2(rng.uniform(-info.nmant, 0, 500)),
        info.tiny * np.exp2(rng.uniform(-info.nmant, 0, 200)),
        np.array(list(near_quarter_turns(info))),
    ]
    x = np.concatenate([part.astype(t) for part in parts])
    # Once in order, so that most vectors have only small or only large lanes, and once mixed.
    return np.concatenate([x, -rng.permutation(x)])


@each_precision
def test_tensors_are_accurate_over_the_whole_range(device, dtype):
    x = arguments(dtype)
    results = [getattr(Tensor(x), name)() for name in MOST_ULPS]
    Tensor.realize(*results)
    for name, result in zip(MOST_ULPS, results, strict=True):
        assert_accurate(dtype, name, x, result.numpy())


@functools.cache
def interpreted_expansions(dtype):
    inputs = [(dtype, arguments(dtype)[::3])]
    return evaluate("INTERP", all_functions, inputs, lowered_for="CLANG")


@each_precision
@pytest.mark.parametrize("lanes", [1, 3, 4, 16])
def test_compiled_devices_give_the_same_bits(device, dtype, lanes):
    if Ops.SIN in Device[device].renderer.code_for_op:
        pytest.skip("the device has functions of its own")
    x = arguments(dtype)[::3]
    results = evaluate(device, all_functions, [(dtype, x)], lanes)
    for name, got, wanted in zip(OPS, results, interpreted_expansions(dtype), strict=True):
        np.testing.assert_array_equal(got, wanted, name)
        assert_accurate(dtype, name, x, got)


@each_precision
def test_simplifying_an_expansion_changes_nothing(dtype):
    def expanded(x):
        return full_graph_rewrite(UOp.sink(*all_functions(x)), Device["CLANG"].renderer).src

    again = evaluate("INTERP", expanded, [(dtype, arguments(dtype)[::3])])
    np.testing.assert_array_equal(again, interpreted_expansions(dtype))


@each_precision
def test_exact_values(device, dtype):
    t = storage(dtype)
    info = np.finfo(t)
    whole = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(t.type(1), whole)
    np.testing.assert_array_equal(Tensor(whole.astype(t)).exp2().numpy(), powers)
    np.testing.assert_array_equal(Tensor(powers).log2().numpy(), whole)

    inf, nan = np.inf, np.nan
    wanted = {
        "exp2": [1, 1, inf, 0, nan],
        "exp": [1, 1, inf, 0, nan],
        "log2": [-inf, -inf, inf, nan, nan],
        "sin": [0, 0, nan, nan, nan],
        "cos": [1, 1, nan, nan, nan],
    }
    results = evaluate(device, all_functions, [(dtype, np.array([0, -0.0, inf, -inf, nan], t))])
    np.testing.assert_array_equal(results, [wanted[name] for name in OPS])


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_every_short_float_is_rounded_from_float32(device, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(storage(dtype))
    for name, got in zip(OPS, evaluate(device, all_functions, [(dtype, x)], 8), strict=True):
        assert_accurate(dtype, name, widened(dtype, x), widened(dtype, got), most=0.501)
    values = widened(dtype, x)
    logarithms = Tensor(values).cast(dtype).log().float().numpy()
    assert_accurate(dtype, "log", values, logarithms, most=0.501)


def test_sines_inside_and_around_reductions(device):
    rng = np.random.default_rng(1)
    x = (rng.uniform(-1, 1, (13, 37)) * rng.choice([3, 1e12], (13, 37), p=[0.9, 0.1])).astype("f")

    def formulas(x, sin, cos):
        largest = x.max(1).reshape(-1, 1)
        return [
            sin(x).sum(1),
            (sin(x) * cos(x)).sum(0),
            sin(cos(x) + sin(-x)),
            cos(sin(x).max(1)),
            (sin(largest) * cos(x)).sum(),
            sin(x) @ cos(x).T,
        ]

    results = formulas(Tensor(x), Tensor.sin, Tensor.cos)
    Tensor.realize(*results)
    for got, wanted in zip(results, formulas(x.astype("d"), np.sin, np.cos), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=2e-5)


@each_precision
def test_sine_and_cosine_share_a_large_reduction_that_can_be_skipped(dtype):
    pointer = UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), 0)
    x = pointer.index(0).load(dtype=dtype.vec(4))
    store = pointer.index(4).store(x.sin() * x.alu(Ops.COS))
    uops = linearize_uop(full_graph_rewrite(store.sink(), Device["CLANG"].renderer))
    ops = [node.op for node in uops]
    assert ops.count(Ops.RANGE) == 1
    start, end = ops.index(Ops.RANGE), ops.index(Ops.ENDRANGE)
    assert (uops[start].src[1].vmin, uops[start].src[1].vmax) == (0, 1)
    always = [node for node in uops[:start] + uops[end:] if node.op is Ops.WHERE]
    assert len(always) == 2 < ops.count(Ops.WHERE)


@each_precision
@pytest.mark.parametrize("name", EXACT)
def test_other_functions_are_accurate_over_the_whole_range(device, dtype, name):
    x = np.concatenate([arguments(dtype), np.linspace(-1, 1, 4001, dtype=storage(dtype))])
    (got,) = evaluate(device, lambda x: [x.alu(Ops[name.upper()])], [(dtype, x)], 4)
    assert_accurate(dtype, name, x, got, most=6 if name in ("erf", "normal_cdf") else 3)


@each_precision
def test_other_functions_have_the_same_bits_on_compiled_devices(device, dtype):
    def functions(x):
        return [*(x.alu(Ops[name.upper()]) for name in EXACT), x.alu(Ops.POW, 3 - x)]

    if Ops.SIN in Device[device].renderer.code_for_op:
        pytest.skip("the device has functions of its own")
    inputs = [(dtype, arguments(dtype)[::23])]
    wanted = evaluate("INTERP", functions, inputs, lowered_for="CLANG")
    np.testing.assert_array_equal(evaluate(device, functions, inputs, 4), wanted)


@each_precision
def test_powers_are_within_an_ulp_with_the_special_cases_of_c(device, dtype):
    t, rng = storage(dtype), np.random.default_rng(0)
    whole_from = 2.0 ** np.finfo(t).nmant
    special = [
        0,
        0.5,
        1,
        1.5,
        2,
        3,
        np.inf,
        np.nan,
        1e-40,
        whole_from + 1,
        2 * whole_from - 1,
        1e30,
    ]
    bases, exponents = np.meshgrid(*[np.concatenate([special, np.negative(special)])] * 2)
    x = abs(arguments(dtype))
    y = rng.uniform(-1.2, 1.1, len(x)) * np.finfo(t).maxexp / np.log2(x, dtype="d")
    x, y = np.append(bases, x).astype(t), np.append(exponents, y).astype(t)
    x[np.isnan(x)] = np.nan  # a signalling one is no base of C's
    got = (Tensor(x) ** Tensor(y)).numpy()
    assert ulps(dtype, got, x.astype(np.longdouble) ** y.astype(np.longdouble)).max() <= 1


@each_precision
def test_rounding_is_exact(device, dtype):
    halves = np.arange(-9, 9) / 2
    edges = np.add.outer(np.exp2([22, 23, 24, 51, 52, 53]), halves)
    x = np.concatenate(
        [arguments(dtype), halves, edges.ravel(), -edges.ravel()], dtype=storage(dtype)
    )
    for name in "trunc", "floor", "ceil", "round":
        assert ulps(dtype, getattr(Tensor(x), name)().numpy(), getattr(np, name)(x)).max() == 0, (
            name
        )


def test_whole_powers_that_float32_holds_are_exact(device):
    x, y = np.meshgrid(np.arange(-255, 256), np.arange(25))
    fits = abs(x.astype(float)) ** y <= 2**24
    got = Tensor(x[fits].astype("f")) ** Tensor(y[fits].astype("f"))
    np.testing.assert_array_equal(got.numpy(), x[fits] ** y[fits])
