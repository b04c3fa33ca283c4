"""NumPy's functions, called on Tensors."""

import collections
import operator

import numpy as np
import numpy.fft  # which is otherwise missing from vars(np)
import pytest

from uopc import GlobalCounters, Tensor, TinyJit, dtypes, vmap

X = np.random.default_rng(0).uniform(1, 9, (2, 3, 4))
ARRAYS = {"x": X, "m": X[0, :, :3], "v": X[1, 0]}

VIEWS = """
transpose(x); moveaxis(x, 0, -1); reshape(x, (4, -1)); ravel(x); flip(x, (0, 2)); rot90(m)
split(x, 2, axis=2)[1]; array_split(x, [1], 1)[1]; squeeze(x[:1]); expand_dims(x, (0, 2))
swapaxes(x[:, ::2], 1, 2); atleast_3d(v, m)[1]; unstack(x, axis=1)[2]
flip(x[..., 1:3], 1); reshape(v, (2, 2), order='F')
"""
LAZY = """
sum(x); sum(x, axis=(0, 2), keepdims=True); mean(x, 1); std(x); max(x, axis=-1); cumsum(x); exp(x)
add(x, 1); multiply(2.5, x); power(x, 2); divide(x, v); maximum(x, [1, 2, 3, 4])
hypot(ones(4), x); add(x, float64(1)); concatenate([x, x], axis=1); stack((v, arange(4)))
where(x > 4, x, 0.5); clip(x, 2, 5); matmul(x, v); dot(m, m); einsum("ij,kj", m, m)
sort(x); diff(x); diag(v); subtract(x, ones(4)); average(x, 2, [1, 2, 3, 4])
pad(m, 1); tile(v, 2); repeat(v, 2); take(x, [1, 0], axis=1); add.reduce(x); multiply.outer(v, v)
gradient(x, axis=1); cov(m); ptp(x, 0); average(x, 2); linalg.norm(v); linalg.inv(m); diag(m)
diagonal(x, 1); broadcast_to(v, (2, 4)); broadcast_arrays(x, v)[1]; interp(v, [0, 9], [1, 5])
lib.stride_tricks.sliding_window_view(v, 2); median(x); trapezoid(x); polyval([1, 2], x); copy(x)
"""
OTHERS = """
argmax(x, 1); isnan(x); less(x, 4); all(x); round(x, 1); allclose(x, x); array_equal(x, v); shape(x)
ndim(x); size(x); zeros_like(x); full_like(v, 2, dtype=int8); result_type(x, 1.0); nonzero(x > 4)
unique(x, return_counts=True); histogram(x, 3); linalg.eigh(m); fft.fft(v); modf(x); sum(x[:0])
reshape(x, (4, 6), order="F"); add(x, 1, dtype=float64); add(x, 1j); transpose(x[:0]); exp(x[:0])
count_nonzero(x); equal(x, 2**70); average(v, weights=v); asarray(v, like=x); digitize(x, [2, 5])
concatenate([v, []]); add(v, [v, v]); squeeze(x[:1, :1, :1]); transpose(a=m); isclose(x, 4)
"""


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def evaluated(case, arrays):
    return eval(case, vars(np) | arrays)


def agree(found, expected):
    if isinstance(expected, tuple):
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            agree(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert isinstance(found, Tensor) or np.iscomplexobj(expected) or np.ndim(found) == 0
        found = np.asarray(found)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5)
    else:
        assert found == expected


@pytest.mark.parametrize("case", cases(VIEWS) + cases(LAZY) + cases(OTHERS))
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_results_are_numpys(case, dtype):
    arrays = {name: array.astype(dtype) for name, array in ARRAYS.items()}
    found = evaluated(case, {name: Tensor(array) for name, array in arrays.items()})
    agree(found, evaluated(case, arrays))


@pytest.mark.parametrize("case", cases(VIEWS) + cases(LAZY))
def test_results_are_lazy_and_have_gradients(case):
    def total(step):
        return (evaluated(case, {n: a + step * a * a for n, a in ARRAYS.items()}) ** 2).sum()

    step = Tensor(np.array(0.0), requires_grad=True)
    GlobalCounters.reset()
    loss = total(step)
    assert GlobalCounters.kernel_count == 0
    loss.backward()
    assert step.grad.item() == pytest.approx((total(1e-7) - total(-1e-7)) / 2e-7, 1e-5)


@pytest.mark.parametrize("case", cases(VIEWS))
def test_a_view_writes_through(case):
    arrays = {name: array.copy() for name, array in ARRAYS.items()}
    tensors = {name: Tensor(array) for name, array in ARRAYS.items()}
    for given in arrays, tensors:
        evaluated(case, given)[1:] = -1
    agree((*tensors.values(),), (*arrays.values(),))


WRITES = """
add(v, 1, out=v); sum(x, (0, 1), out=v); add(v, 1, out=v, where=v > 4); greater(v, 4, out=v)
copyto(m[1], 3); fill_diagonal(m, 0); put(v, [0], 7); add.at(v, [0, 0], 1); negative.at(v, [1])
modf(v, out=(v, x[0, 0])); putmask(x, x > 4, 0)
"""


@pytest.mark.parametrize("case", cases(WRITES))
def test_writes_reach_the_tensor(case):
    arrays = {name: array.copy() for name, array in ARRAYS.items()}
    tensors = {name: Tensor(array) for name, array in ARRAYS.items()}
    before = tensors["v"] + 0
    agree(evaluated(case, tensors), evaluated(case, arrays))
    agree((*tensors.values(), before), (*arrays.values(), ARRAYS["v"]))


def test_no_write_is_lost():
    x = Tensor([np.nan, 1.0])
    for write in lambda: np.nan_to_num(x, copy=False), lambda: np.cumsum(x, 0, None, x):
        with pytest.raises(ValueError, match="read-only"):
            write()
    total = alias = np.ones(2)
    total += Tensor([1.0, 2.0])
    assert total is alias and total.tolist() == [2, 3]


@pytest.mark.parametrize("requires_grad", [True, None])
def test_no_gradient_is_lost(requires_grad):
    x = Tensor([1.0, 2.0], requires_grad=requires_grad)
    with pytest.raises(ValueError, match="np.i0.*detach"):
        (np.i0(x) + x).sum().backward()
        x.grad.tolist()
    x.grad = None
    (np.i0(x.detach()) * 0 + x).sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_what_is_not_a_tensor_cannot_carry_a_gradient():
    x, data = Tensor([1.0, 2.0], requires_grad=True), Tensor([0.0, 0.0])
    for lose in np.fft.fft, lambda x: np.exp(x, out=np.ones(2)), lambda x: np.copyto(np.ones(2), x):
        with pytest.raises(ValueError, match="detach"):
            lose(x)
        with Tensor.no_grad():
            lose(x)
    (np.i0(data) * x).sum().backward()
    assert x.grad.tolist() == pytest.approx([1, 1])


OPERATORS = "add sub mul truediv floordiv mod pow lt le gt ge eq ne".split()


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("left", [np.array([1, 2], np.int32), np.float64(0.1), np.int64(2)])
def test_operators_with_an_array_on_the_left_are_tensors(name, left):
    x = Tensor([0.1, 2.0])
    mirrored = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
    found = getattr(operator, name)(left, x)
    expected = getattr(x, f"__{mirrored.get(name, f'r{name}')}__")(left)
    assert (type(found), found.dtype) == (Tensor, expected.dtype)
    assert found.tolist() == expected.tolist()


def test_results_can_be_branched_on():
    x = Tensor([1.0, 2.0])
    assert np.all(np.isfinite(x)) and not np.any(x > 2) and [5, 6][np.argmax(x)] == 6
    np.testing.assert_allclose(x, [1, 2])
    np.testing.assert_array_equal(x, x)


def test_devices_and_other_kinds():
    x = Tensor([1.0, 2.0], "INTERP")
    assert {y.device for y in (np.append(x, [1]), np.i0(x), np.maximum(x, [3]))} == {"INTERP"}
    assert np.sum(x.cast(dtypes.bfloat16)).item() == 3
    assert np.concatenate(collections.deque([x, x])).tolist() == [1, 2, 1, 2]
    assert np.add(x, np.ma.array([1, 1], mask=[0, 1])).tolist() == [2, None]
    with pytest.raises(np.exceptions.AxisError):
        np.sum(x, axis=1)


def test_under_transforms():
    step = TinyJit(lambda x: np.sum(np.square(x)) + np.i0(x)[0])
    for value in range(4):
        assert step(Tensor([value, 1.0])).item() == pytest.approx(value**2 + 1 + np.i0(value))
    agree(vmap(lambda x: np.sum(np.transpose(x), 0))(Tensor(X)), X.sum(2))
