"""Numbers that vary become arguments of kernels, and memory follows a Variable's value."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uopc
from uopc import GlobalCounters, Tensor, TinyJit, Variable, _core, dtypes

pytestmark = pytest.mark.usefixtures("device")
WRAPPERS = [lambda function: function, TinyJit]


@pytest.fixture(autouse=True)
def forget_other_tests_programs():
    _core.clear_programs()


def thrice(values):
    """Often enough in a row to be recorded and replayed."""
    return [value for value in values for _ in range(3)]


def compiled_by(action):
    with uopc.profile() as profile:
        action()
    return [row.name for row in profile.kernels if row.compile_seconds]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64", "uint64"])
def test_many_scalars_compile_two_kernels(dtype, wrap):
    array = np.arange(1, 8).astype(dtype)
    x, add = Tensor(array).realize(), wrap(lambda x, number: x + number)

    def run():
        for number in thrice(range(100)):
            assert_array_equal(add(x, number).numpy(), array + array.dtype.type(number))

    assert len(compiled_by(run)) == 2


def test_special_scalars_keep_their_bits_as_arguments():
    array = np.array([1.5, -0.0, np.inf], np.float32)
    x = Tensor(array).realize()
    for number in (2.0, 3.0, 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-45, 0.1):
        with np.errstate(all="ignore"):
            pairs = [
                (x * number, array * np.float32(number)),
                (x + number, array + np.float32(number)),
            ]
        for result, expected in pairs:
            assert_array_equal(result.numpy(), expected)
            assert_array_equal(*(np.signbit(a[~np.isnan(a)]) for a in (result.numpy(), expected)))


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_many_offsets_compile_two_kernels(wrap):
    array = np.arange(600, dtype=np.int32).reshape(200, 3)
    x, window = Tensor(array).realize(), wrap(lambda x, at: x[at : at + 4] * 2)

    def run():
        for at in thrice(range(190)):
            assert_array_equal(window(x, at).numpy(), array[at : at + 4] * 2)

    assert len(compiled_by(run)) == 2


def test_a_numpy_function_of_many_scalars_compiles_one_kernel():
    array = np.arange(7, dtype=np.float32)

    def run():
        for number in thrice(range(100)):
            scaled = uopc.jit(lambda a, number: a * number)
            assert_array_equal(scaled(array, number + 0.5), array * (number + 0.5))

    assert len(compiled_by(run)) == 1


def double(length):
    array = np.arange(3 * length, dtype=np.int32).reshape(length, 3)
    result = (Tensor(array).T * 2).contiguous().realize()
    assert result.lazydata.base.realized.size == array.size
    assert_array_equal(result.numpy(), array.T * 2)


def test_lengths_share_a_kernel_for_each_power_of_two():
    assert len(compiled_by(lambda: [double(length) for length in range(65, 513)])) <= 1 + 2 * 3


def test_a_length_that_stays_gets_a_kernel_of_its_own():
    for length in (100, 101, 102):
        double(length)
    assert compiled_by(lambda: double(103)) == []
    assert compiled_by(lambda: [double(103) for _ in range(100)]) == ["E_3_103"]


def test_a_recording_shares_a_kernel_until_its_length_has_stayed():
    doubled = TinyJit(lambda x: x * 2)

    def run(length, times):
        x = Tensor(np.arange(length, dtype=np.int32)).realize()
        for _ in range(times):
            assert_array_equal(doubled(x).numpy(), np.arange(length) * 2)
        assert doubled.why_not_replayed is None

    for length in (100, 101, 102):
        run(length, 4)
    assert compiled_by(lambda: run(103, 4)) == []
    assert compiled_by(lambda: run(103, 100)) == ["E_103"]


@pytest.mark.parametrize("count", [10, 13])
def test_scalars_that_once_varied_do_not_keep_others_from_being_arguments(count):
    x, terms = Tensor([0]).realize(), list(range(1000, 1000 + count))

    def add_all():
        assert sum(terms, x).item() == sum(terms)

    for i in range(count):
        terms[i] += 1000
        add_all()

    def run():
        for terms[0] in range(50):
            add_all()

    assert len(compiled_by(run)) <= 2


def test_results_that_become_alike_at_a_hot_size_both_get_their_values():
    rows = Tensor.ones(10, 300).contiguous().realize()
    for _ in range(70):
        count = Variable("count", 1, 10).bind(5)

        def body(i, sums, count=count):
            terms = rows + sums[0] + sums[1]
            return terms[:count].sum(0), terms[:5].sum(0)

        first, second = uopc.fori_loop(0, 3, body, (Tensor.zeros(300), Tensor.zeros(300)))
        first.realize(second)
        assert first[0].item() == second[0].item() == 555


def test_lengths_that_come_in_turn_do_not():
    for length in (100, 101, 102):
        double(length)
    lengths = itertools.islice(itertools.cycle(range(103, 123)), 2000)
    assert compiled_by(lambda: [double(length) for length in lengths]) == []


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("most", [16384, 2**31 - 1])
def test_memory_follows_the_value_of_a_variable(most, wrap):
    array = np.random.default_rng(0).standard_normal((100, 4), np.float32)
    keys, length = Tensor(array).realize(), Variable("length", 1, most)
    scores = wrap(lambda n: (keys.shrink(((0, n), None)) @ keys.shrink(((0, n), None)).T).realize())
    for n in (65, 66, 3, 1, 100, 65):
        before = GlobalCounters.mem_used
        result = scores(length.bind(n))
        assert GlobalCounters.mem_used - before == 4 * n * n
        assert_allclose(result.sum(1).numpy(), (array[:n] @ array[:n].T).sum(1), atol=1e-3)
        del result


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_variable_that_stays_gets_a_kernel_of_its_own(wrap):
    x, length = Tensor.arange(200, dtype=dtypes.int).contiguous().realize(), Variable("n", 0, 200)
    total = wrap(lambda n: x.shrink(((0, n),)).sum(dtype=dtypes.int))
    for n in (100, 101, 102, 0, 1):
        assert total(length.bind(n)).item() == sum(range(n))
    assert compiled_by(lambda: [total(length.bind(77)).item() for _ in range(100)]) == ["r_77"]
    for n in (77, 78, *[0] * 70, *[1] * 70):
        assert total(length.bind(n)).item() == sum(range(n))


@pytest.mark.parametrize("most", [100_000, 2**31 - 1])
def test_arithmetic_on_variables_does_not_wrap_as_it_meets_a_tensor(most):
    n = Variable("n", 1, most).bind(70_000)
    assert (Tensor([1.0]) * (n * n)).item() == np.float32(70_000**2)
    assert (Tensor([1]) + n * n).item() == 70_000**2 + 1


def test_a_size_that_does_not_suit_is_named_by_its_value():
    with pytest.raises(ValueError, match=r"shape \(20,\) by \(\(0, 21\),\)"):
        Tensor.ones(20).shrink(((0, Variable("n", 1, 99).bind(21)),))
    with pytest.raises(TypeError, match="a slice cannot end at a Tensor"):
        Tensor.ones(20)[Tensor(1) :]
