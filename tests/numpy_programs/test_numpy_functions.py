"""Each of NumPy's functions that uopc.jit compiles, against NumPy and finite differences."""

import warnings
import zlib

import numpy as np
import pytest

import uopc

DTYPES = "?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"
LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "strided": lambda x: np.repeat(x[::-1], 2, -1)[::-1, ..., ::2] if x.ndim > 1 else x[::-1],
}
SHAPES = {"a": (4, 6), "b": (4, 6), "c": (2, 4, 3), "s": (4, 4), "u": (9,), "v": (4,), "w": (6,)}


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


# Those that give floats are also differentiated.
COMPILED = cases("""
a.sum(); a.sum(0); c.sum((0, -1), keepdims=True); a.sum(1, np.float64); a.sum(())
a.sum(1, where=m, initial=2); v.prod(); np.prod(c, 2, initial=2); a.mean(); c.mean((0, 1))
a.mean(1, where=m); a.var(); a.var(0, ddof=1); a.std(1, keepdims=True); a.std(1, where=m)
a.max(); np.amin(c, (1, 2)); a.max(0, where=m, initial=1); a.argmax(); a.argmin(0)
c.argmax(keepdims=True); a.any(0); np.all(a, 1, where=m); a.cumsum(); c.cumsum(1); c.cumprod(-1)
np.add.reduce(a); np.maximum.reduce(c, (0, 2)); np.logical_or.reduce(a, None)
np.add.accumulate(a); np.maximum.accumulate(a, 1); np.minimum.accumulate(u)
np.multiply.outer(a, v); np.less.outer(u, v)
np.linalg.norm(a); np.linalg.norm(a, axis=1, keepdims=True); np.linalg.norm(u, 1)
np.linalg.norm(a, np.inf, 0); np.linalg.norm(u, 3); np.linalg.norm(u, 0)
np.nansum(a, 0); np.nanprod(c, 2); np.nancumsum(a, 1); np.nancumprod(v); np.nanmax(a, 0)
np.nanmin(a); np.nanargmax(a); np.nanargmin(a, 1); np.nanmean(a, 0); np.nanvar(a, 0, ddof=1)
np.nanstd(a); np.ptp(a, 1); np.count_nonzero(a); np.count_nonzero(a, 0); np.average(a, 0)
np.average(a, 1, np.arange(1, 7)); np.average(a, weights=m)
a.clip(1, 3); np.clip(a, b, 2.5); np.clip(a, None, 2); np.clip(a, min=0.0); np.clip(a, -1000, 2)
np.nan_to_num(a); np.nan_to_num(a, nan=2, neginf=-3.5); np.isclose(a, b, 0.5, equal_nan=True)
np.isclose(a, 2); np.allclose(a, a); np.where(m, a, 2); np.select([m, a > b], [a, 1.5], b)
np.polyval([2, 0.5, 1], a); np.polyval(v, a)
a @ w; np.dot(a.T, b); np.dot(v, c); np.dot(s, c); np.dot(a, 2.0); np.inner(a, b); np.vdot(a, b)
np.outer(a, v); np.tensordot(a, b); np.tensordot(c, a, (1, 0)); np.tensordot(v, w, 0)
np.tensordot(c, c, ([2, 0], [2, 0])); np.vecdot(a, w); np.vecdot(a, b, axis=0); np.kron(a, v)
np.kron(s, c); np.cross(c, c[0]); np.cross(c[0].T, c[1].T, axis=0); np.einsum("ij,kj", a, b)
np.einsum("ii", s); np.einsum("...j,j->...", a, w)
np.convolve(u, v); np.convolve(v, u, "same"); np.convolve(u, v, "valid"); np.correlate(u, v)
np.correlate(v, u, "same"); np.correlate(u, w, "same"); np.correlate(v, u, "full")
np.trace(a, 1); c.trace(0, 2, 1); np.triu(a, 1); np.tril(c, -1); np.diag(v); np.diag(v, -2)
np.concatenate([a, b]); np.concatenate((a, v), None); np.stack([a, b], -1); np.hstack([u, v, 1])
np.hstack([a, s]); np.vstack([a, w]); np.dstack([a, b]); np.column_stack([a, v]); np.append(a, 2.5)
np.append(a, b, 1); np.roll(a, 5); np.roll(c, (1, -2), (1, 2)); np.roll(a, (1, 2), 1)
np.tile(a, 2); np.tile(v, (2, 1, 3)); np.repeat(a, 2); c.repeat(3, 1); a.flatten(); a.flatten("F")
np.copy(a); a.copy(); a.astype(np.float64); np.full_like(a, 3) * a; np.zeros_like(a * b) + a
np.pad(a, 1); np.pad(a, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4))); np.pad(c, 2, "edge")
np.pad(a, (1, 3), "reflect"); np.pad(a, (4, 0), "symmetric"); np.pad(a, 2, "wrap")
np.pad(v, (9, 5), "reflect"); np.pad(a, 1, "maximum"); np.pad(u, 2, constant_values=1)
np.take(a, i); a.take(i, 1); np.take(a, i * 5, 0, mode="wrap"); np.take(u, i * 5, mode="clip")
np.take(a, [2, 0], 0); np.take_along_axis(a, i, 1); np.take_along_axis(a, i[:, :1].T[:, :1], 0)
np.argsort(a, kind="stable"); np.searchsorted(e, a); np.searchsorted(e, a, "right")
np.digitize(a, e); np.digitize(a, [0, 1, 3], True)
np.diff(a); np.diff(a, 2, 0); np.diff(u, prepend=0, append=v); np.trapezoid(a, dx=0.5)
np.trapezoid(a, w); np.trapezoid(a, b, axis=0); np.interp(a, e, w); np.interp(a, e, w, -1, 2.5)
np.cbrt(a); np.signbit(a); np.heaviside(a, b); np.logaddexp2(a, b); np.conj(a)
np.float_power(abs(a), b); np.median(a); np.median(c, (0, 2), keepdims=True); np.median(u)
np.cov(a); np.cov(a, b, False, ddof=0); np.cov(u); np.corrcoef(a)
""")
# NumPy has some dtypes or layouts of these to itself.
COMPILED_FOR_ROWS_OF_FLOATS = cases("""
a.round(); np.round(a, 1); np.round(a * 50, -1); np.reciprocal(a); np.sinc(a); np.pad(a, 1, "mean")
np.gradient(a); np.gradient(a, 0.5, 2, edge_order=2); np.gradient(a, e, axis=1)
np.gradient(a, np.arange(4.0), axis=0); np.histogram(a, 5, (-2, 3)); np.histogram(a, e)
np.histogram(i, 4, weights=a[:, :3]); np.histogram(a, e, density=True); np.quantile(a, 0.3, 1)
np.percentile(a, [0, 42, 100]); np.quantile(c, [[0.5, 1]], 1, keepdims=True); np.percentile(u, 75)
np.histogram(a.round(1), 80, (-4, 4))
""")
FOR_GRADIENTS = cases("""
np.sort(a); np.sort(a, None); np.bincount(i.ravel() + 3, a[:, :3].ravel(), 9)
np.repeat(v, i[:, 0] + 3); np.linalg.solve(s, v); np.linalg.solve(s, c); np.linalg.inv(s)
np.linalg.det(s); np.linalg.cholesky(s @ s.T); at(np.add, a, (i, i), b[:, :3])
at(np.subtract, a, i[0], w); at(np.maximum, u, i, a[:, :3]); at(np.multiply, u, i, 2.0)
np.interp(e + 0.1, np.sort(w), w * w); a.T.reshape(-1); a.reshape(6, 4, order="F")
np.ravel(a[:, ::2]); a.ravel("F"); np.diag(a, 1); np.full_like(a, v[0])
np.pad(a, 1, constant_values=v[0]); np.flip(a); np.split(a, 2)[1]
np.lib.stride_tricks.sliding_window_view(u, 3); np.broadcast_to(v, (3, 4)); np.moveaxis(c, 0, 2)
""")
REFUSED = cases("""
a.sum(2); a.sum([0]); a.sum((0, 0)); a.sum(True); a.sum(where=a); a.max(where=m); a.argmax((0, 1))
a.sum(where=np.ones((2, 4, 6), bool)); a.cumsum(2); np.add.accumulate(a, None); np.linalg.norm(c, 2)
np.nanargmax(a * np.nan, 0); np.average(a, weights=w); np.average(w, weights=w * 0); np.clip(a, 1)
np.clip(a, v, 2); np.select([a], [b]); np.select([m], [a, b]); np.dot(a, b); np.vdot(a, v)
np.tensordot(a, b.T); np.inner(a, v); np.vecdot(a, b[:, :1]); np.cross(a, b); np.einsum("i,i", a, b)
np.einsum("i,i", u, v); np.convolve(a, v); np.convolve(u, v, "most"); np.trace(v)
np.trace(s, 0, 1, 1); np.diag(c); np.concatenate([a, w]); np.concatenate([a, s]); np.stack([a, w])
np.stack([a, b], 3); np.roll(a, 1, 2); np.tile(a, -1); np.tile(a, 1.5); np.repeat(a, -1)
np.repeat(a, 2, 2); np.pad(a, -1); np.pad(a, 1.0); np.pad(a, 1, "edge", constant_values=1)
np.pad(a, 1, "other"); np.take(v, i * 3); np.take(a, b); np.take_along_axis(a, i * 3, 1)
np.take_along_axis(a, i[0], 1); np.diff(a, -1); np.searchsorted(a, b)
np.searchsorted(e, a, "middle"); np.digitize(a, [1, 3, 2]); np.argsort(a, 2, "stable")
np.histogram(a, 0); np.histogram(a, [2, 1]); np.histogram(a * np.nan); np.gradient(a, 1, 2, 3)
np.gradient(a, w, axis=0); np.interp(a, e, v); np.reshape(a, 5); np.ptp(m); np.trapezoid(a, v)
np.linalg.inv(s * 0); np.linalg.cholesky(-s @ s.T); np.quantile(a, 2); np.bincount(i[0] - 9, v[:3])
at(np.add, v, i * 3, 1.0); np.polyval(a, v); a @ 2; np.zeros_like(a, order="X")
""")


def at(ufunc, array, key, values):
    ufunc.at(array := array.copy(), key, values)
    return array


def program(case):
    """It is given the arrays that it names, so that they are not shared with the test."""
    names = [n for n in compile(case, "", "eval").co_names if n in (*SHAPES, "m", "i", "e")]
    return eval(f"lambda {', '.join(names)}: {case}", {"np": np, "at": at}), names


def arrays(names, dtype="f8", layout="rows", is_wild=False):
    """`m` is a mask, `i` has indices and `e` rises. Wild ones have the dtype's extremes."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    made = {"m": rng.random((4, 6)) < 0.7, "i": rng.integers(-3, 4, (4, 3))}
    made["e"] = np.array([-3, -1.5, 0, 1, 2, 4.25])
    for name, shape in SHAPES.items():
        values = rng.uniform(-4 * (dtype.kind in "if"), 4, shape)
        made[name] = x = values > 2 if dtype.kind == "b" else values.astype(dtype)
        if is_wild and dtype.kind != "b":
            ends = [np.nan, np.inf, -np.inf, -0.0, 0, 1, 1, np.nan]
            if dtype.kind != "f":
                ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1]
            count = min(len(ends), x.size // 3)
            x.flat[rng.permutation(x.size)[:count]] = rng.permutation(np.array(ends, dtype))[:count]
    return [made[n] if n == "e" else LAYOUTS[layout](made[n]) for n in names]


def outcome(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return function(*args)
        except Exception as error:
            return error


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif not isinstance(expected, Exception):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.flags.c_contiguous == expected.flags.c_contiguous or not (
            expected.flags.forc
        ), "layout"
        if expected.dtype.kind != "f":
            return np.testing.assert_array_equal(found, expected)
        error = 8 * float(np.finfo(expected.dtype).eps)
        scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
        np.testing.assert_allclose(found, expected, error, error * scale)


def check(case, *kind, is_compiled=True):
    function, names = program(case)
    jitted = uopc.jit(function)
    expected = outcome(function, *arrays(names, *kind))
    assert_same(outcome(jitted, *arrays(names, *kind)), expected)
    if is_compiled and not isinstance(expected, Exception):
        compiled, _, handed = jitted.explain().partition("Run by NumPy:\n")
        assert compiled.startswith("Compiled"), handed
        assert all(line.endswith("are small") for line in handed.splitlines()), handed
    return expected


def kinds(case):
    """Floats, plain and wild, and a share of the other dtypes and layouts."""
    every = [(d, layout, w) for d in DTYPES for layout in LAYOUTS for w in (False, True)]
    chosen = np.random.default_rng(zlib.crc32(case.encode())).permutation(len(every))[:4]
    return [("f8", "rows", True), *(every[i] for i in chosen)]


@pytest.mark.parametrize("case", COMPILED + COMPILED_FOR_ROWS_OF_FLOATS)
def test_gives_what_numpy_does(case):
    assert not isinstance(check(case), Exception)
    for dtype, layout, is_wild in kinds(case):
        is_compiled = case in COMPILED and layout == "rows" and dtype != "?"
        check(case, dtype, layout, is_wild, is_compiled=is_compiled)


@pytest.mark.parametrize("case", COMPILED + COMPILED_FOR_ROWS_OF_FLOATS + FOR_GRADIENTS)
def test_gradient_agrees_with_finite_differences(case):
    function, names = program(case)
    given, rng = arrays(names), np.random.default_rng(1)
    places = tuple(i for i, name in enumerate(names) if name in SHAPES)

    def loss(*args):
        result = function(*args)
        result = result[0] if isinstance(result, tuple) else result
        return np.sum(result * np.cos(np.arange(np.size(result))).reshape(np.shape(result)))

    value, gradients = uopc.value_and_grad(loss, places)(*given)
    assert value == pytest.approx(loss(*given))
    for place, gradient in zip(places, gradients, strict=True):
        step = rng.normal(0, 1e-6, gradient.shape)
        high, low = (
            loss(*given[:place], given[place] + x, *given[place + 1 :]) for x in (step, -step)
        )
        assert np.vdot(gradient, step) == pytest.approx((high - low) / 2, 1e-5, 1e-11)


@pytest.mark.parametrize("case", REFUSED)
def test_bad_arguments_raise_what_numpy_does(case):
    assert isinstance(expected := check(case), Exception)
    function, names = program(case)
    differentiated = uopc.grad(lambda x, *args: np.sum(function(*args) * x))
    assert_same(outcome(differentiated, 1.0, *arrays(names)), expected)


@pytest.mark.parametrize(
    "case",
    cases("""
    a.reshape(-1); np.ravel(a); np.diag(a); np.einsum("ij->ji", a); np.diff(a, 0); np.real(a)
    np.tile(a, 1); np.pad(a, 0); np.roll(a, 0); np.conj(a); a.sum(()); np.concatenate([a])
    a.flatten(); np.repeat(a, 1); np.nan_to_num(a, False); np.triu(a, -9); np.take(a, 1, 0)
    a.T.ravel()
    """),
)
def test_result_is_a_view_when_numpys_is(case):
    function, names = program(case)
    (a,) = arrays(names)
    assert np.shares_memory(uopc.jit(function)(a), a) == np.shares_memory(function(a), a)


def test_like_functions_do_not_compute_their_operand():
    jitted = uopc.jit(lambda a: (np.ones_like(np.exp(a)), np.shape(np.exp(a))))
    ones, shape = jitted(np.zeros((5, 7), np.float32, "F"))
    assert_same(ones, np.ones(shape, np.float32, "F"))
    assert jitted.explain() == "Nothing was compiled."


@pytest.mark.parametrize("case", ["np.clip(a, x, 3)", "np.append(a, x)", "np.polyval([x, 1], a)"])
def test_another_float_needs_no_new_program(case):
    function, (a,) = eval(f"lambda a, x: {case}"), arrays("a")
    uopc.jit(function)(a, 0.25)
    assert_same((jitted := uopc.jit(function))(a, 0.3), function(a, 0.3))
    assert jitted.why_not_replayed is None


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cube_roots_are_exact_for_cubes_and_close_at_any_size(dtype):
    roots = np.arange(-200, 201, dtype=dtype)
    np.testing.assert_array_equal(uopc.Tensor(roots * roots * roots).cbrt().numpy(), roots)
    limits = np.finfo(dtype)
    x = np.append(np.geomspace(limits.smallest_subnormal, limits.max / 2, 999), limits.max)
    x = x.astype(dtype)
    np.testing.assert_array_max_ulp(uopc.Tensor(x).cbrt().numpy(), np.cbrt(x), 3)


@pytest.mark.parametrize(
    "case", ["a.clip(1, 2)", "a.round(2)", "np.isclose(a, b)", "np.trapezoid(a)"]
)
def test_steps_of_one_function_are_fused(case):
    function, names = program(case)
    (jitted := uopc.jit(function))(*arrays(names))
    assert jitted.explain().startswith("Compiled, in 1 run:")


def test_copies_are_apart_from_their_source_and_each_other():
    def function(a):
        copies = a.copy(), +a, np.roll(a, 0, 0), np.pad(a, 0), a.copy()
        for step, x in enumerate((a, *copies[1:]), 1):
            x += step
        return a.copy(), a.copy(), *copies

    found = uopc.jit(function)(*arrays("a"))
    assert_same(found, function(*arrays("a")))
    assert sum(np.shares_memory(x, y) for x in found for y in found) == len(found)


@pytest.mark.parametrize(
    "case",
    cases("""
    a.round(1); np.nan_to_num(a); np.cbrt(a); np.pad(a, 1, constant_values=-0.0); np.triu(a)
    np.heaviside(a, a); np.diag(a[0]); np.kron(a, a); a.cumsum(); a.prod(0); np.diff(a); a.sum(0)
    """),
)
def test_zeros_have_numpys_signs(case):
    function, a = program(case)[0], np.array([[-0.0, 0.0, -0.01], [-0.0, -0.0, 0.0]])
    np.testing.assert_array_equal(np.signbit(uopc.jit(function)(a)), np.signbit(function(a)))
