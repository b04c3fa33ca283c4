"""A function under uopc.jit gives what it gives without: values, dtypes and shapes."""

import copy
import numbers
import pickle
import subprocess
import sys
import warnings
from collections import abc, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import package
from properties.numpy_views import check_numpy_views
from properties.numpy_writes import check_numpy_writes

import uopc
from uopc import GlobalCounters, Tensor, TinyJit
from uopc._numpy.choice import Choice
from uopc._numpy.ufuncs import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 1e-6, 0.3, -0.75, 1, -1, 2.5, -3, 7, np.inf, -np.inf, np.nan]
TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-13}
Pair = namedtuple("Pair", "low high")
WEIGHTS = np.float32([1, 2, 3, 4])


def same(got, expected, floor=0.0):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        same(list(got.items()), list(expected.items()), floor)
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            same(*pair, floor)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if tolerance := TOLERANCES.get(expected.dtype.name):
            assert_allclose(got, expected, rtol=tolerance, atol=floor * tolerance)
        else:
            assert got.tolist() == expected.tolist()
    else:
        assert got == expected


def values(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array(SPECIAL, dtype)
    return np.array([0, 1, 2, 3, 7, -1, -5]).astype(dtype)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_gives_numpys_values_and_dtypes(ufunc):
    cases = [[values(t)] for t in ("?", "u1", "i4", "f2", "f4", "f8")]
    if ufunc.nin == 2:
        pairs = ("?", "?"), ("u1", "i1"), ("i4", "u1"), ("i4", "f4"), ("f4", "f4"), ("f8", "f8")
        cases = [[values(a)[:, None], values(b)[None]] for a, b in pairs]
        cases += [[values("i1"), 3], [values("f4"), 0.3], [2, values("f2")], [values("u1"), 1.5]]
    checked = 0
    for arguments in cases:
        try:
            expected = ufunc(*arguments)
        except (TypeError, ValueError):
            continue
        same(uopc.jit(ufunc)(*arguments), expected)
        checked += 1
    assert checked >= 3


def updates(x):
    y = x * 2
    row, corner, total = y[0], y[0, 0], x.sum()
    before = total
    y[1:] += y[:-1]
    y[y > 9] = 1
    row *= 3
    total += 0.5
    out = np.zeros_like(x, shape=(2, 4))
    np.add(x[0], row, out=out[1])
    return y, row, corner, before, total, out


EXPRESSIONS = [
    updates,
    lambda x: [
        f(x) for f in (np.sum, np.prod, np.mean, np.amax, np.min, np.std, np.argmax, np.all)
    ],
    lambda x: [x.sum(0), x.mean((0, 1), keepdims=True), x.var(1, ddof=1), x.argmin(1), x.any(0)],
    lambda x: [x.sum(dtype=np.float64), x.cumsum(), np.cumprod(x, 1), np.linalg.norm(x, axis=1)],
    lambda x: [np.where(x > 2, x, 0.5), np.where(x, 1, 2), x.clip(1, 4), np.clip(x, None, 2.5)],
    lambda x: [x @ x.T, np.dot(x, x[0]), x.dot(2), np.outer(x[0], [1, 2]), WEIGHTS @ x.T],
    lambda x: [np.einsum("ij,kj->ik", x, x), np.round(x / 7, 2), x.round(), np.sort(-x)],
    lambda x: [np.concatenate([x, WEIGHTS[None]]), np.stack([x, x + 0.5], -1), np.roll(x, 1, 1)],
    lambda x: [x.reshape(2, -1), np.reshape(x, (6, 2)), x.ravel(), x.flatten(), np.flip(x)],
    lambda x: [np.expand_dims(x, (0, 2)), x[None].squeeze(), x.swapaxes(0, 1), np.transpose(x)],
    lambda x: [np.diff(x), np.diff(x, 2, axis=0), np.broadcast_to(x[0], (2, 4)), list(x)],
    lambda x: [x[::-1, 1::2], x[[2, 0]], x[..., x.argmax(1)], x[1, 2], x.astype(np.int8)],
    lambda x: [np.ones_like(x, bool), np.full_like(x, x[1, 1]), x * WEIGHTS, x * np.float64(2)],
    lambda x: {"pair": Pair(x.min(), x), "sizes": (len(x), x.size, np.shape(x)), "none": None},
]


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("function", EXPRESSIONS)
def test_a_function_gives_numpys_result_on_every_call(function, dtype):
    jitted = uopc.jit(function)
    for seed in range(3):
        x = np.random.default_rng(seed).uniform(0, 6, (3, 4)).astype(dtype)
        same(jitted(x), function(x), floor=1)


@uopc.jit
def scaled(x, factor=2, *, shift=0):
    """Its docstring."""
    return np.tanh(x * factor) + shift


@TinyJit
def doubled(x):
    return x * 2


def test_a_call_is_one_kernel(device):
    x = np.linspace(0, 1, 50, dtype=np.float32)
    for shift in np.float32([1, 2, 3, 4]):
        outer, before = (
            uopc.jit(lambda x, shift: scaled(x, shift=shift) * x),
            GlobalCounters.kernel_count,
        )
        same(outer(x, shift), (np.tanh(x * 2) + shift) * x)
        assert GlobalCounters.kernel_count == before + 1
    assert outer.why_not_replayed is None and scaled.__doc__ == "Its docstring."


def test_any_layout_gives_the_same_result():
    x = np.linspace(0, 1, 24).reshape(4, 6)
    unaligned = np.frombuffer(b"." + x.tobytes(), offset=1).reshape(4, 6)
    for array in (x, x[::-1, ::2], x.T, x.astype(">f8"), unaligned, x[:0], x[0, 0]):
        same(uopc.jit(scaled.__wrapped__)(array, 3), np.tanh(array * 3))


def test_results_share_memory_as_numpys_do():
    def several(x):
        return x, x[1:], x + 1, x + 1, x.copy(), np.zeros_like(x)

    x, twin = np.float32([1, 2, 3]), np.float32([1, 2, 3])
    got, expected = uopc.jit(several)(x), several(twin)
    for number, result in [*enumerate(got), *enumerate(expected)]:
        result += number
    same(got, expected)
    assert got[0] is x


def test_nothing_is_copied_on_the_cpu():
    x, before = np.ones(1 << 16, np.float32), GlobalCounters.mem_used
    result = uopc.jit(scaled.__wrapped__)(x)
    assert not result.flags.owndata and GlobalCounters.mem_used - before == x.nbytes
    x[:] = 0
    assert not scaled(x).any()


def test_threads_share_a_function():
    arrays = [np.full(100 + i % 3, i / 50) for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        same(list(pool.map(scaled, arrays)), [np.tanh(x * 2) for x in arrays])


def write_through(y, view):
    view(y)[0] = -1
    return y


def views_and_copies(x):
    views = [
        np.ravel,
        lambda y: y[:, ::2].ravel(),
        lambda y: y[:, ::2].reshape(-1),
        lambda y: y.T.reshape(-1),
        lambda y: y[y.sum(1).argmax()],
        lambda y: y[np.copy(y.sum(1).argmax())],
        lambda y: y[1, 2, ..., None],
    ]
    return [write_through(x * 2, view) for view in views]


def test_the_copy_module_copies():
    def function(x):
        return write_through(x * 2, copy.copy)

    x = np.arange(6.0)
    np.testing.assert_equal(uopc.jit(function)(x), function(x))


def without_axes(x):
    results = []
    for y in (
        x.sum(),
        np.copy(x.sum()),
        (x + 0)[0, 0],
        (x + 0)[0, 0, ...],
        np.where(x[0, 0], 1, 2),
    ):
        before = y
        y += 1
        results += [y, before]
    return results


def kinds(x):
    classes = np.ndarray, np.generic, np.floating, float, numbers.Real, abc.Sized, abc.Iterable
    return [
        (np.isscalar(y), hasattr(y, "__len__"), [isinstance(y, kind) for kind in classes])
        for y in (x, x.sum(), x.argmax(), np.zeros_like(x.sum()))
    ]


def rows_by_value(x):
    y = x * 1
    row = y[y.sum(1).argmin()]
    y[y.sum(1).argmax()] += 10
    y *= 2
    row[1:] = 0
    return y, row


@pytest.mark.parametrize(
    "function", [views_and_copies, without_axes, kinds, rows_by_value, lambda x: (x > 3) ** 2]
)
def test_views_scalars_and_classes_are_numpys(function):
    for seed in range(3):
        x = np.random.default_rng(seed).uniform(0, 6, (3, 4))
        same(uopc.jit(function)(x), function(x))


def test_an_argument_is_a_scalar_or_an_array_as_it_was_given():
    identity = uopc.jit(lambda x: (x, x + 1, np.isscalar(x)))
    for x in [np.float32(2), np.array(2, np.float32)] * 3:
        same(identity(x), (x, x + 1, np.isscalar(x)))


def test_random_views_and_writes():
    for seed in range(400):
        check_numpy_views(seed)
    assert sum(map(check_numpy_writes, range(300))) > 1000


def test_an_array_that_is_kept_or_printed_has_its_values(capsys):
    log = []

    @uopc.jit
    def running(x):
        log.append(x + log[-1] if log else x.copy())
        print(x, f"{x.sum():.1f}")
        return log[-1]

    x = np.zeros(2)
    for x[:] in range(1, 5):
        running(x)
    x[:] = -1
    assert np.array(log)[:, 0].tolist() == [1, 3, 6, 10] and log[0].tolist() == [1, 1]
    same(scaled(log[0]), np.tanh([2.0, 2.0]))
    assert capsys.readouterr().out == "".join(f"[{i}. {i}.] {2 * i}.0\n" for i in range(1, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**-1,
        lambda x: x ** (x - 2),
        lambda x: x[x + 2],
        lambda x: x[9],
        lambda x: x + np.ones(3),
        lambda x: x.__iadd__(0.5),
        lambda x: x.__iadd__(x[:, None]),
        lambda x: x + 2**40,
        lambda x: x.sum(1),
        lambda x: x @ x[1:],
        lambda x: bool(x),
        lambda x: hash(x),
        lambda x: x.colour,
        lambda x: np.broadcast_to(x, (2, 4)).__iadd__(1),
        lambda x: np.errstate(all="raise")(lambda: x / 0)(),
    ],
)
def test_errors_are_numpys(function):
    x = np.int32([1, 2, 3, 1])
    with pytest.raises(Exception) as expected:
        function(x)
    with pytest.raises(expected.type) as got:
        uopc.jit(function)(x)
    assert str(got.value) == str(expected.value) and x.tolist() == [1, 2, 3, 1]


def test_a_python_number_is_rounded_to_a_half_first():
    x = np.linspace(0.1, 900, 200).astype(np.float16)
    for function in (lambda x: x * 0.3, lambda x: x / 1001.3, lambda x: 0.7 - x, lambda x: x > 0.1):
        np.testing.assert_array_equal(uopc.jit(function)(x), function(x), strict=True)


class Scale:
    def __init__(self):
        self.weight = Tensor([3.0])

    @TinyJit
    def apply(self, x):
        return x * self.weight


@pytest.mark.parametrize("again", [lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy])
def test_jitted_functions_pickle(again):
    model = Scale()
    for _ in range(3):
        assert model.apply(Tensor([2.0])).item() == 6
    twin = again(model)
    twin.weight += 1
    assert twin.apply(Tensor([2.0])).item() == 8 and again(model.apply)(Tensor([2.0])).item() == 6
    assert again(again(doubled))(Tensor([4])).item() == 8
    same(again(again(scaled))(WEIGHTS, shift=1), np.tanh(WEIGHTS * 2) + 1)
    same(again(uopc.jit(np.exp))(WEIGHTS), np.exp(WEIGHTS))
    loader, (version, *rest) = scaled.__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="format 2"):
        loader(version + 1, *rest)


def test_a_function_from_a_notebook_travels_by_value():
    package("cloudpickle")
    sender = (
        "import cloudpickle, sys, uopc\n"
        "@uopc.jit\n"
        "def power(x, n=3): return x if n == 1 else x * power(x, n - 1)\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(power))"
    )
    same(pickle.loads(subprocess.check_output([sys.executable, "-c", sender]))(WEIGHTS), WEIGHTS**3)


def test_clip_takes_bounds_outside_the_dtype():
    x = np.uint8([1, 200])
    assert uopc.jit(lambda x: np.clip(x, -5, 300) + x.clip(7, 2**40))(x).tolist() == [8, 144]


def halved(x, times):
    return halved(x / 2 + 1, times - 1) if times else x


def written_through_a_buffer(x):
    twice = x * 2
    view = np.ndarray(2, x.dtype, buffer=twice)
    later = twice + 1
    view[:] = 0
    return twice, later


def with_warnings_as_errors(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return np.log(-x)
        except RuntimeWarning:
            return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: halved(x, 400),
        lambda x: np.ndarray.sum(x * 2),
        written_through_a_buffer,
        with_warnings_as_errors,
    ],
)
def test_rarer_habits_keep_working(function):
    same(uopc.jit(function)(WEIGHTS), function(WEIGHTS))


def test_a_gradient_is_not_lost_in_a_plain_array():
    def stored(x):
        plain = np.ndarray(x.shape)
        plain[:] = x * x
        return plain.sum()

    with pytest.raises(TypeError, match="plain ndarray"):
        uopc.grad(stored)(WEIGHTS)


def test_an_empty_product_has_a_gradient():
    gradient = uopc.grad(lambda x: sum(x[:i] @ x[:i] + np.dot(x[:i], x[:i]) for i in range(3)))
    same(gradient(WEIGHTS), np.float32([8, 8, 0, 0]))


def test_one_slow_call_of_numpy_does_not_keep_small_steps_on_kernels():
    choice, plain_times, ways = Choice(), iter([9.0, *[1.0] * 9]), []
    for _ in range(8):
        ways.append(choice.defers_next())
        if ways[-1]:
            choice.note_deferred(4.0, 0.01, has_large_steps=False)
        else:
            choice.note_plain(next(plain_times))
    assert ways[0] and not any(ways[4:])
