"""uopc.array_api against array-api-strict, and under the libraries that take such arrays."""

import inspect
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest

import uopc
from uopc import GlobalCounters, Tensor, TinyJit, Variable, dtypes
from uopc import array_api as xp

strict = optional.package("array_api_strict")

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 7, math.inf, -math.inf, math.nan]
LACKING = {
    "complex64 complex128 fft": "there are no complex dtypes",
    "Device ArrayAPIStrictFlags __version__ get_array_api_strict_flags "
    "reset_array_api_strict_flags set_array_api_strict_flags": "they are not the standard's",
}


def agree(found, expected, case):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected), case
        assert getattr(found, "_fields", ()) == getattr(expected, "_fields", ()), case
        for pair in zip(found, expected, strict=True):
            agree(*pair, case)
    elif hasattr(expected, "__dlpack__"):
        assert type(found) is xp.Array, case
        found, expected = found.numpy(), np.from_dlpack(expected)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), case
        if found.dtype.kind != "f":
            return np.testing.assert_array_equal(found, expected, err_msg=case)
        bound = 100 * np.finfo(found.dtype).eps
        np.testing.assert_allclose(found, expected, bound, bound, err_msg=case)
    else:
        assert found == expected, case


def evaluated(case, module, convert, arrays):
    names = {name: getattr(module, name) for name in module.__all__}
    return eval(case, names | {name: convert(array) for name, array in arrays.items()})


def compare(case, **arrays):
    """On plain Tensors. False if the standard does not allow these dtypes."""
    try:
        with np.errstate(all="ignore"):
            expected = evaluated(case, strict, lambda x: strict.asarray(x, copy=True), arrays)
    except TypeError:
        return False
    described = f"{case} of {[str(array.dtype) for array in arrays.values()]}"
    agree(evaluated(case, xp, Tensor, arrays), expected, described)
    return True


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def edges(dtype):
    if dtype in FLOATS:
        return np.array(SPECIAL, dtype)
    if dtype == "bool":
        return np.arange(12) % 3 == 0
    info = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, 3, -3, 5, 7, -8, 100]).astype(dtype)
    return np.append(small, np.array([info.min, info.max], dtype))


def named(*parameters):
    functions = {name: getattr(strict, name) for name in xp._elementwise.__all__}
    return [n for n, f in functions.items() if (*inspect.signature(f).parameters,) == parameters]


def test_every_name_is_here_or_has_a_reason():
    assert set(strict.__all__) - set(xp.__all__) == set(" ".join(LACKING).split())
    assert set(strict.linalg.__all__) == set(xp.linalg.__all__)
    assert xp.__array_api_version__ == strict.__array_api_version__
    members = {name for name, value in vars(type(strict.ones(1))).items() if callable(value)}
    assert {name for name in members if name[:2] == "__"} - {"__buffer__"} <= set(dir(xp.Array))


def test_signatures():
    def outline(function):
        return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]

    for ours, theirs in (xp, strict), (xp.linalg, strict.linalg):
        for name in set(ours.__all__) - {"Array"}:
            if inspect.isfunction(expected := getattr(theirs, name)):
                assert outline(getattr(ours, name)) == outline(expected), name


@pytest.mark.parametrize("name", named("x"))
def test_functions_of_one_element(name):
    allowed = [compare(f"{name}(x)", x=edges(dtype)) for dtype in DTYPES]
    assert any(allowed) or name == "imag"


@pytest.mark.parametrize("name", named("x1", "x2"))
def test_functions_of_two_elements(name):
    mixed = [("int8", "uint8"), ("uint32", "int16"), ("uint8", "uint64"), ("float32", "float64")]
    allowed = []
    for first, second in [*zip(DTYPES, DTYPES, strict=True), *mixed]:
        x, y = edges(first)[:, None], edges(second)
        if "shift" in name or (name == "pow" and second in INTEGERS):
            y = y[(y >= 0) & (y < 8)]
        allowed.append(compare(f"{name}(x, y)", x=x, y=y))
    for dtype, number in ("bool", True), ("uint8", 3), ("float32", 2), ("float64", -1.5):
        if dtype == "uint8" or "shift" not in name:
            compare(f"{name}(x, {number}), {name}({number}, x)", x=edges(dtype))
    assert any(allowed)


def test_neighbouring_floats_are_exact():
    for dtype in FLOATS:
        x = edges(dtype)
        found = xp.nextafter(Tensor(x[:, None]), Tensor(x)).numpy()
        np.testing.assert_array_equal(found, np.nextafter(x[:, None], x))


ON_ARRAYS = """
asarray(x); asarray(x, dtype=float64, copy=True); astype(x, int16); astype(x, bool, copy=False)
zeros_like(x); ones_like(x, dtype=int8); full_like(x, True); empty_like(x).shape; from_dlpack(x)
tril(x); triu(x, k=1); tril(m, k=-1); meshgrid(v, v[:2]); meshgrid(v, v[:2], v, indexing="ij")
broadcast_arrays(x, v, s); broadcast_to(v, (2, 4)); concat([x, x], axis=-1); concat([m, none])
concat((x, v), axis=None); stack([m, m], axis=-1); unstack(x, axis=1); expand_dims(x, -1)
expand_dims(m, (0, -1)); squeeze(x[:1, :1, :], (0, 1)); flip(x); flip(x, axis=(0, -1))
moveaxis(x, 0, -1); moveaxis(x, (0, 1), (2, 0)); permute_dims(x, (2, 0, 1)); reshape(x, (-1, 2))
repeat(x, 2); repeat(m, asarray([1, 0, 2]), axis=0); tile(m, (2,)); tile(v, (2, 1, 2))
roll(x, 5); roll(x, 1, axis=(0, 2)); roll(x, (1, -2), axis=(1, 2)); take(v, asarray([3, -1, 0]))
take(x, asarray([2, 0]), axis=1); take_along_axis(m, asarray([[0, -1]])); clip(x); clip(x, 1, 3)
take_along_axis(m[:1, :], asarray([[0], [2]]), axis=1); clip(x, max=v); clip(x, min=m, max=9)
argmax(x); argmin(x, axis=1, keepdims=True); argmax(x, keepdims=True); nonzero(x); nonzero(none)
count_nonzero(x); count_nonzero(x, axis=(0, 2), keepdims=True); where(x == s, x, v)
where(x == s, 1, x); searchsorted(sort(v), x); searchsorted(v, m, side="right", sorter=argsort(v))
searchsorted(sort(v), 2); sort(x, axis=1); sort(x, descending=True); argsort(x, axis=0)
argsort(x, descending=True); unique_all(x); unique_all(none); unique_all(s); unique_counts(x)
unique_inverse(x); sort(unique_values(x)); isin(x, v[:2]); isin(x, none); isin(2, x)
all(x); any(x, axis=1); all(none, axis=0, keepdims=True); max(x); min(x, axis=(0, 1), keepdims=True)
sum(x); sum(x, axis=-1, dtype=float32); sum(none, axis=0); sum(x, axis=()); prod(x, axis=1); prod(s)
mean(x, axis=0); std(x); var(x, axis=(0, 2), correction=1.5, keepdims=True); cumulative_sum(v)
cumulative_sum(x, axis=1, include_initial=True); cumulative_prod(m, axis=-1, include_initial=True)
cumulative_sum(none, axis=0, include_initial=True); diff(x); diff(m, axis=0, n=2, prepend=m)
diff(v, n=5); matmul(x, v); matmul(m, matrix_transpose(x)); vecdot(x, v); vecdot(x, m, axis=-2)
tensordot(x, m); tensordot(v, m, axes=0); tensordot(x, x, axes=((2, 0), (-1, 0)))
linalg.cross(x, m, axis=-2); linalg.diagonal(x, offset=1); linalg.trace(x, offset=-1)
linalg.outer(v, v); asarray(x).mT; asarray(m).T; x.size; +asarray(x); asarray(x)[..., None, ::-2]
asarray(x)[x == s]; asarray(m)[asarray([0, 2]), asarray([1, -1])]; m @ asarray(v)
"""


@pytest.mark.parametrize("case", cases(ON_ARRAYS))
def test_functions_of_arrays(case):
    x = np.random.default_rng(0).integers(0, 6, (2, 3, 4))
    arrays = {"x": x, "m": x[1], "v": x[0, 0], "s": x[0, 0, 1, ...], "none": x[0, :0]}
    typed = ({name: a.astype(dtype) for name, a in arrays.items()} for dtype in DTYPES)
    assert any([compare(case, **given) for given in typed])


WITH_NAN = "unique_all(x); sort(x); max(x); argmin(x); clip(x, -1, 1); all(x); sum(x)"


@pytest.mark.parametrize("case", cases(WITH_NAN))
def test_special_values(case):
    assert compare(case, x=np.tile(edges("float32"), 2))


def test_membership():
    x = edges("float32")  # array-api-strict takes no floats here, and ignores `invert`
    for known in x[1::2], x[:0]:
        found = xp.isin(Tensor(x), Tensor(known), invert=True)
        assert found.tolist() == np.isin(x, known, invert=True).tolist()


ON_NOTHING = """
asarray(0.1); asarray([[1, 2]]); asarray([True]); asarray([]); asarray([1, 2.5]); asarray(2**63)
asarray([1], dtype=uint8); arange(5); arange(1, 2, 0.25); arange(5, 0, -2, dtype=int8); arange(0)
eye(3); eye(2, 4, k=1, dtype=bool); eye(3, k=-1); full((2,), 3); full(2, 0.5); full((), True)
linspace(0, 1, 5); linspace(0, 1, 4, endpoint=False, dtype=float32); linspace(2, 3, 0); meshgrid()
linspace(2, 3, 1); ones((2, 0)); zeros(3, dtype=int16); empty((2, 3)).shape; (e, pi, inf, newaxis)
broadcast_shapes((2, 1), (3,), ()); broadcast_shapes(); arange(9)[asarray(2) : asarray(5)]
"""


@pytest.mark.parametrize("case", cases(ON_NOTHING))
def test_creation(case):
    assert compare(case)


ON_MATRICES = """
cholesky(p); cholesky(p, upper=True); det(a); eigh(p).eigenvalues; eigvalsh(p); inv(a); pinv(wide)
pinv(wide, rtol=0.5); matrix_power(a, 0); matrix_power(a, 5); matrix_power(a, -2); qr(wide.mT)
qr(wide.mT, mode="complete"); matrix_rank(wide); matrix_rank(flat); matrix_rank(wide, rtol=0.5)
slogdet(a); slogdet(a * -1e30); slogdet(a * 1e-30); slogdet(flat); solve(a, wide); svdvals(wide)
solve(a, a[0, 0, :]); svd(wide).S; svd(wide).Vh.shape; svd(wide, full_matrices=False).Vh.shape
matrix_norm(wide); vector_norm(wide); vector_norm(wide, axis=(0, 2), keepdims=True)
"""
NORMS = [f"matrix_norm(wide, keepdims=True, ord={n})" for n in "1 -1 2 -2 inf -inf 'nuc'".split()]
NORMS += [f"vector_norm(wide, axis=1, ord={n})" for n in "0 1 3 -1 0.5 inf -inf".split()]


@pytest.mark.parametrize("case", cases(ON_MATRICES) + NORMS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_linear_algebra(case, dtype):
    wide = np.random.default_rng(1).standard_normal((2, 3, 4))
    a = wide[..., :3] / 4 + np.eye(3)
    arrays = {"a": a, "p": a @ a.mT, "wide": wide, "flat": np.array([[1, 2], [2, 4]])}
    assert compare(f"linalg.{case}", **{name: x.astype(dtype) for name, x in arrays.items()})


def test_questions_about_dtypes():
    for first in DTYPES:
        for second in DTYPES:
            assert compare(f"can_cast({first}, {second})")
            compare(f"[result_type({first}, {second}) == t for t in ({', '.join(DTYPES)})]")
        for kind in xp._dtypes._KINDS:
            assert compare(f"isdtype({first}, {kind!r}), isdtype({first}, (int8, {kind!r}))")
    for name in INTEGERS:
        assert compare(f"(i := iinfo({name})).bits, i.min, i.max, i.dtype == {name}")
    for name in FLOATS:
        assert compare(f"(i := finfo({name})).bits, i.min, i.max, i.eps, i.smallest_normal")
    assert (xp.finfo(dtypes.float16).max, xp.finfo(dtypes.fp8e4m3).max) == (65504, 448)
    assert xp.result_type(xp.int8, 1) is xp.int8 and xp.result_type(1.0, xp.float32) is xp.float32


def test_the_namespace_describes_itself():
    x = Tensor([1.0])
    info, theirs = xp.__array_namespace_info__(), strict.__array_namespace_info__()
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert info.capabilities().keys() == theirs.capabilities().keys()
    assert xp.ones((1,) * info.capabilities()["max dimensions"]).sum().item() == 1
    assert info.default_device() == x.device and x.device in info.devices()
    assert info.dtypes(kind="integral").keys() == theirs.dtypes(kind="integral").keys()
    assert info.default_dtypes()["real floating"] is (xp.arange(2) / 2).dtype is xp.float64
    assert xp.sum(x.to_device("INTERP")).device == xp.eye(2, device="INTERP").device == "INTERP"


REFUSED = """
squeeze(m, 0); reshape(m, (5,)); take(m, asarray([0])); cumulative_sum(m); matmul(m, m); m[0, :].mT
vecdot(m, m[:, :1]); tensordot(m, m, axes=1); asarray(m, dtype=float32, copy=False)
asarray([1], copy=False); expand_dims(m, 3); expand_dims(m, (0, 0)); sum(m, axis=2); max(m[:0, :])
isdtype(int8, "whole"); iinfo(float32); linalg.inv(m); linalg.outer(m, m); linalg.cross(m.mT, m.mT)
nonzero(m[0, 0]); m.__array_namespace__(api_version="2020.10"); diff(m, n=-1)
"""


@pytest.mark.parametrize("case", cases(REFUSED))
def test_refusals(case):
    for module, convert in (strict, strict.asarray), (xp, Tensor):
        with pytest.raises((ValueError, IndexError)):
            evaluated(case, module, convert, {"m": np.ones((2, 3))})


def test_size_is_a_number_and_a_method():
    x = Tensor.ones(2, 3)
    assert (x.size, x.size(), x.size(-1), Tensor.size(x, dim=0)) == (6, (2, 3), 3, 2)
    assert x.reshape(x.size).shape == (6,) and pickle.loads(pickle.dumps(x.size)) == 6
    assert x[:, : Variable("n", 1, 3).bind(2)].size(0) == 2


def test_only_an_array_has_a_truth_value():
    x = Tensor([1, 2])
    assert xp.all(x > 0) and not xp.asarray(x)[0] > x[1] and [5, 6][xp.min(x)] == 6
    assert type(x + xp.asarray(x)) is type(x < xp.asarray(x)) is xp.Array
    assert len({xp.asarray(x), xp.asarray(x)}) == 2
    with pytest.raises(TypeError, match="truth"):
        bool(x[0])
    with pytest.raises(ValueError, match="truth"):
        bool(xp.asarray(x))


def test_views_and_copies():
    x = Tensor([1.0, 2.0])
    view, copies = xp.asarray(x), [xp.asarray(x, copy=True), xp.astype(x, x.dtype), +x]
    view[0] = 5
    view *= 2
    for copy in copies:
        copy += 1
    assert x.tolist() == [10, 4] and type(x) is Tensor
    assert [copy.tolist() for copy in copies] == [[2, 3]] * 3
    source = np.zeros(2)
    shared, own = xp.asarray(source, device="CPU", copy=False), xp.from_dlpack(source, copy=True)
    source[0] = 1
    assert (shared.tolist(), own.tolist()) == ([1, 0], [0, 0])


def test_results_are_lazy_and_differentiable():
    values = np.array([[2.0, 1.0], [0.5, 3.0]])
    x = Tensor(values, requires_grad=True).realize()
    GlobalCounters.reset()
    loss = xp.linalg.slogdet(x).logabsdet + xp.sum(xp.sort(xp.asarray([x[0, 0], x[1, 1]])) ** 2)
    assert GlobalCounters.kernel_count == 0
    loss.backward()
    np.testing.assert_allclose(x.grad.numpy(), np.linalg.inv(values).T + np.diag([4, 6]))


def test_under_tinyjit():
    step = TinyJit(lambda x: xp.sum(xp.exp(x) * xp.arange(x.size)))
    for value in range(4):
        found = step(Tensor([1.0, value]))
        assert type(found) is xp.Array and found.item() == pytest.approx(math.exp(value))


EINOPS = """
rearrange(x, "a (b c) -> c (b a)", c=2); rearrange([x, x], "n a b -> a (n b)")
reduce(x, "a (b c) -> b", "max", c=2); reduce(x, "a b -> b ()", "mean"); reduce(x, "a b ->", "prod")
repeat(x, "a b -> (a 2) b 3"); pack([x, x[:, 0]], "a *")[0]; unpack(x, [(), (3,)], "a *")[1]
"""


@pytest.mark.parametrize("case", [*cases(EINOPS), "einsum(x, x, 'a n, b n -> a b')"])
def test_einops(case):
    einops, x = optional.package("einops"), np.arange(1.0, 13).reshape(3, 4)
    expected = eval(case, vars(einops) | {"x": x})
    for module in einops, optional.package("einops.array_api"):
        found = eval(case, vars(einops) | vars(module) | {"x": Tensor(x, requires_grad=True)})
        assert found.requires_grad and found.tolist() == expected.tolist()


SCIPY = """
stats.zscore(x); stats.describe(x).skewness; stats.ttest_ind(v, w).pvalue; stats.rankdata(v)
stats.pearsonr(v, w).statistic; stats.quantile(v, 0.3); stats.mode(y).mode; special.erf(x)
special.logsumexp(x, axis=1); cluster.vq.whiten(x); integrate.simpson(v); fft.dct(v)
ndimage.gaussian_filter(x, 1); spatial.transform.Rotation.from_quat(x).as_matrix()
differentiate.derivative(lambda x: x**3, v).df
"""
SKLEARN = """
preprocessing.StandardScaler().fit_transform(x); metrics.confusion_matrix(y, 1 - y)
decomposition.PCA(2, svd_solver="full").fit_transform(x); metrics.pairwise.rbf_kernel(x)
linear_model.Ridge(solver="svd").fit(x, w).predict(x)
linear_model.LogisticRegression().fit(x, y).predict_proba(x)
discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).predict(x)
"""
ON_TENSORS = """
import sys, numpy as np, scipy, sklearn
from uopc import Tensor
sklearn.set_config(array_api_dispatch=True)
x, (v, w) = np.random.default_rng(0).normal(size=(30, 4)), np.random.default_rng(1).random((2, 30))
arrays = {"x": x, "v": v, "w": w, "y": (x[:, 0] + v > 0.5).astype(int)}
for case in sys.argv[1:]:
    expected = eval(case, globals(), arrays)
    found = eval(case, globals(), {name: Tensor(array) for name, array in arrays.items()})
    assert isinstance(found, Tensor), case
    np.testing.assert_allclose(found.numpy(), expected, 1e-6, 1e-8, err_msg=case)
"""


def test_scipy_and_scikit_learn():
    """In a process of its own, since SciPy reads its switch when it is imported."""
    optional.package("sklearn")
    calls = [f"scipy.{case}" for case in cases(SCIPY)]
    calls += [f"sklearn.{case}" for case in cases(SKLEARN)]
    settings = {"SCIPY_ARRAY_API": "1", "PYTHONPATH": str(Path(uopc.__file__).parents[1])}
    settings["DEV"] = uopc.Device.DEFAULT
    subprocess.run(
        [sys.executable, "-c", ON_TENSORS, *calls], env=os.environ | settings, check=True
    )
