"""Decorating a working function keeps it working, and compiles what is worth compiling."""

import collections
import copy
import dataclasses
import gc
import importlib.util
import io
import json
import math
import pickle
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy import zeros
from numpy.testing import assert_allclose
from optional import package

import uopc
from uopc._numpy.choice import Choice

spec = importlib.util.spec_from_file_location(
    "science", Path(__file__).parents[2] / "bench/science.py"
)
spec.loader.exec_module(science := importlib.util.module_from_spec(spec))


def same(got, expected):
    assert type(got) is type(expected)
    if dataclasses.is_dataclass(expected) or type(expected) is types.SimpleNamespace:
        same(vars(got), vars(expected))
    elif isinstance(expected, dict):
        same([*got.items()], [*expected.items()])
    elif isinstance(expected, tuple | list | collections.deque):
        for pair in zip(got, expected, strict=True):
            same(*pair)
    elif isinstance(expected, np.ndarray | np.generic) and expected.dtype.kind in "fc":
        assert_allclose(got, expected, 1e-8, 1e-11, strict=True)
    else:
        np.testing.assert_equal(got, expected)


def checked(function, *arguments):
    """Compares results and arguments, and gives what explain() says."""
    jitted, twins = uopc.jit(function), copy.deepcopy(arguments)
    same((jitted(*arguments), arguments), (function(*twins), twins))
    return jitted.explain()


def matrix(size=6):
    return np.random.default_rng(0).random((size, size)) + np.eye(size)


@pytest.mark.parametrize("name", science.PROGRAMS)
def test_scientific_programs(name):
    assert "as a whole" not in checked(science.PROGRAMS[name][0], *science.arguments(name, 0.1))


@pytest.mark.parametrize("name", ["heat", "jacobi", "wave_3d", "gray_scott"])
def test_a_time_loop_compiles_its_body_once_and_keeps_its_memory(name):
    function, (*arrays, _) = science.PROGRAMS[name][0], science.arguments(name, 0.3)
    uopc.jit(function)(*arrays, 5)
    jitted = uopc.jit(function)
    with uopc.profile() as profile:
        jitted(*arrays, 100)
    assert jitted.why_not_replayed is None
    assert sum(kernel.calls for kernel in profile.kernels) >= 100
    assert len(profile.kernels) < 10  # one for any size may give way to one for its own


def test_a_stencil_between_two_arrays_allocates_nothing():
    a, b, _ = science.arguments("jacobi")
    uopc.jit(science.jacobi)(a, b, 1)
    tracemalloc.start()
    with uopc.profile() as profile:
        uopc.jit(science.jacobi)(a, b, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 4 and sum(kernel.calls for kernel in profile.kernels) == 20


def test_what_is_far_larger_than_its_operands_is_never_stored():
    with uopc.profile() as profile:
        uopc.jit(science.n_body)(*science.arguments("n_body"))
    assert max(kernel.nbytes / kernel.calls for kernel in profile.kernels) < 700 * 700 * 8 * 2


@dataclasses.dataclass
class State:
    u: np.ndarray
    log: list

    def step(self, x):
        self.u = self.u + x * 2
        self.log.append((x + 1, collections.deque([x - 1])))
        return State(x * 3, [])


def converges(x):
    count = 0
    while (change := np.abs(x - (x := np.cos(x))).max()) > 1e-6:
        count += 1
    return x, count, round(math.log(change)), f"{change:.1e}", [0] * int(x.argmax() * 0 + 2)


def makes_arrays(x):
    a, b, c = np.zeros(x.shape), np.empty((6, 6), order="F"), zeros(6, np.int32)
    a[1:] = x[:-1] * 2
    np.multiply(a, x, out=b)
    c[::2] = b[0, :3] * 10
    np.add.at(c, [0, 0], 1)
    a.flat[::7] = 3
    b += a
    return a, b, c, np.array([x[0], x[1] + 1]), np.asarray(x) is x, np.array(x) is x


def indexes(x):
    x[x > 1] *= 2
    x[[0, 2], [1, 1]] = x[1, :2] + 1
    x[np.diag_indices(6)] += 1
    x[:, x[0] > 0.5] = 0.25
    x[0], x[1] = x[1].copy(), x[0] + 0
    return x[x < 0.5], x[np.ix_([1, 3], [0, 5])], x[np.int64(2), ::-1], x[(x * 5).astype(int) % 6]


def leaves_the_reals(x):
    z = np.fft.fft(x * 2) * 1j + x
    z[0] = x[1] + 1
    pairs = (x + 1).view(complex)
    masked = np.ma.masked_less(x, 0.5)
    before = x + 0
    masked[1, 1] = 7
    return np.abs(z) + x, pairs, (masked * 2).filled(0), before, np.linalg.solve(x, x[0] + 1)


def changes_in_place(x):
    before = x * 2
    x.sort()
    x[0].fill(3)
    np.fill_diagonal(x, 1)
    np.copyto(x[1], before[0])
    np.put(x, [3], 9)
    x @= before
    np.random.seed(0)
    np.random.random(3)
    return before, np.random.permutation(x), x.tolist(), x.item(3), divmod(x, 0.3), 2.0 in x


def writes_through_buffers(x):
    found = []
    for over in lambda y: np.ndarray(y.shape, y.dtype, y), np.frombuffer:
        other = over(y := x + 1)
        before = y * 2
        other[:] = 0
        found += before, y
    return found


def shuffles(x):
    np.random.default_rng(0).shuffle(x)
    np.random.default_rng(0).random(out=x[0])


def uses_the_standard_library(x):
    file, y = io.BytesIO(), x * 2
    np.save(file, y)
    with ThreadPoolExecutor(2) as pool:
        rows = [*pool.map(lambda row: np.sqrt(row) + y[0], x)]
    again = pickle.loads(pickle.dumps(y))
    return rows, again, file.getvalue(), json.dumps(y.sum() * 0), bytes(memoryview(x)), str(x)


def changes_containers(arrays, table):
    arrays.append(arrays.pop(0) * 2)
    table["u"], table["v"] = table["v"] + 1, table["u"]
    table["v"] += 1
    return arrays, table


def doubled(x):
    return x * 2


def tells_functions_apart(x, method):
    return method is doubled, method == doubled, {doubled: 1}[method], type(x) is np.ndarray


def yields(x):
    yield x + 1


@pytest.mark.parametrize(
    "function",
    [
        *(converges, makes_arrays, indexes, leaves_the_reals, changes_in_place, shuffles),
        writes_through_buffers,
        *(uses_the_standard_library, lambda x: tells_functions_apart(x, doubled)),
        lambda x: [*uopc.jit(yields)(x)],
        lambda x: types.SimpleNamespace(a=(x + 1, [x * 2]), b=State(x.T, [])),
        lambda x: np.concatenate(collections.deque([x, x + 1])),
        lambda x: np.vectorize(math.erf)(x) + np.apply_along_axis(doubled, 0, x),
        lambda x: np.lib.stride_tricks.sliding_window_view(x * 2, 3, 1).sum(-1),
        lambda x: (x == "text" if x.ndim > 2 else x == None, x * [1, 2, 3, 4, 5, 6]),  # noqa: E711
        lambda x: (
            x.astype(np.int64) < x.astype(np.uint64),
            x.astype(">f8") + 1,
            x.sum(where=x > 1),
        ),
    ],
)
def test_a_working_function_keeps_working(function):
    checked(function, matrix())


def test_containers_and_objects_are_changed_and_hold_true_arrays():
    arrays, table = [matrix(), matrix() + 1], {"u": matrix(), "v": matrix() * 2}
    checked(changes_containers, arrays, table)
    found = uopc.jit(changes_containers)(arrays, table)
    assert found[0] is arrays and found[1] is table
    checked(State.step, State(matrix(), []), matrix())


FIELD, KEPT = np.ones(2000), None


def test_an_argument_may_be_written_by_another_name():
    def by_global(x):
        before = x * 2
        FIELD[:] = 5
        return before + x

    def by_attribute(state, x):
        before = x * 2
        state.u += 1
        return before + x

    FIELD[:] = 1
    assert (uopc.jit(by_global)(FIELD[::-1]) == 7).all()
    state = State(np.ones(2000), [])
    assert (uopc.jit(by_attribute)(state, state.u[1:]) == 4).all()


def test_globals_are_set_and_seen():
    def keep(x):
        global KEPT
        KEPT = x + 1

    def function(x):
        keep(x)
        first = KEPT
        keep(x * 2)
        return first + KEPT

    same(uopc.jit(function)(np.ones(3)), np.full(3, 5.0))
    same(KEPT, np.full(3, 3.0))


def test_writes_before_an_exception_are_made():
    def function(x):
        x += 1
        raise KeyError

    with pytest.raises(KeyError):
        uopc.jit(function)(x := np.zeros(3))
    assert x.tolist() == [1, 1, 1]


def test_no_array_is_kept():
    jitted, x = uopc.jit(lambda x: (np.asarray(x).sum(), np.sort(x) + 1)), np.ones(9)
    gc.disable()
    try:
        references = [weakref.ref(x), weakref.ref(jitted(x)[1])]
        del x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_scipy_gets_the_same_memory():
    linalg, special, sparse = (package(f"scipy.{name}") for name in ("linalg", "special", "sparse"))

    def function(x):
        y = np.asfortranarray(x * 2)
        linalg.lu_factor(y, overwrite_a=True)
        return y + special.erf(x) * linalg.expm(x / 9)

    words = checked(function, matrix())
    assert words.startswith("Compiled") and "expm" in words
    checked(lambda x: sparse.csr_array(x) @ (x[0] + 1), matrix())


def test_explain_names_both_sides():
    def function(x):
        return np.linalg.eigvalsh(np.exp(x) + 1) * 2

    compiled, handed = checked(function, matrix()).split("Run by NumPy:")
    assert "np.exp, np.add" in compiled and "eigvalsh" not in compiled
    assert f"np.linalg.eigvalsh, 1 time from line {function.__code__.co_firstlineno + 1}" in handed


def simulated(deferred, plain, least_plain, calls=40):
    choice, were_deferred = Choice(), []
    for _ in range(calls):
        is_plain = next(choice.plain_calls, False)
        were_deferred.append(not is_plain and choice.defers_next())
        if were_deferred[-1]:
            choice.note_deferred(deferred, least_plain, True)
        elif not is_plain:
            choice.note_plain(plain)
    return were_deferred


def test_the_quicker_way_is_taken_from_the_third_call():
    assert simulated(1.0, 0.1, 0.01) == [True] + [False] * 39
    assert simulated(0.1, 1.0, 0.01) == [True, False] + [True] * 38
    assert all(simulated(0.1, 1.0, 0.5))  # NumPy is not even tried
    assert 0 < sum(simulated(1.2, 1.0, 0.01)[2:]) <= 2  # one that is close is tried again


def test_a_write_through_a_ragged_array_is_not_seen_by_earlier_ops():
    def program(x):
        parts = np.array([x[:3], x[3:]], dtype=object)
        earlier = x + 1
        parts[0][:] = 0
        return earlier

    checked(program, np.arange(9.0))
