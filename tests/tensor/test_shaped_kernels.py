"""Custom kernels over shaped placeholders."""

import pickle

import optional
import pytest
from numpy.testing import assert_allclose
from shaped_kernels import A, cases

from uopc import Tensor, TinyJit, UOp, Variable, dtypes
from uopc.dtype import AddrSpace
from uopc.ops import AxisType, Ops

pytestmark = pytest.mark.usefixtures("device")
CASES = cases("uopc")


def check(results, expected):
    for result, wanted in zip(results, expected, strict=False):
        assert_allclose(result.numpy(), wanted, rtol=1e-5, atol=1e-6)


def run(kernel, *tensors):
    return tensors[0].custom_kernel(*tensors[1:], fxn=kernel)[0].tolist()


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_agrees_with_numpy_and_is_replayed(name):
    kernel, given, expected = CASES[name]
    replayed = TinyJit(lambda *tensors: Tensor.custom_kernel(*tensors, fxn=kernel))
    for _ in range(3):
        check(replayed(*map(Tensor, given)), expected)
    assert replayed.why_not_replayed is None


# tinygrad's interpreter fails on the first, and differs from NumPy on the second.
@pytest.mark.parametrize("name", sorted(CASES.keys() - {"histogram", "two_passes"}))
def test_tinygrad_gives_the_same_for_the_same_kernel(name):
    tinygrad = optional.package("tinygrad")
    kernel, given, expected = cases("tinygrad")[name]
    tensors = [tinygrad.Tensor(array.copy(), device="PYTHON") for array in given]
    check(tinygrad.Tensor.custom_kernel(*tensors, fxn=kernel), expected)


@pytest.mark.parametrize("length", [0, 1, 2, 67])
def test_loops_of_any_length_accumulate(length):
    def kernel(out, a):
        k, m = UOp.range(length, 0), UOp.range(length, 0, AxisType.REDUCE)
        out = out[0].set(0)
        out = out[0].set(out.after(k)[0] + a[k], end=k)
        return out[1].set(out[0] + a[m].reduce(m, arg=Ops.ADD)).sink()

    total = sum(range(1, length + 1))
    assert run(kernel, Tensor([7, 7]), Tensor.arange(1, length + 1)) == [total, 2 * total]


def test_shapes_may_have_variables():
    def kernel(out, a):
        i, k = UOp.range(a.shape[0], 0), UOp.range(a.shape[1], 1)
        return out[i].store(a.T[k, i].reduce(k, arg=Ops.ADD)).end(i).sink()

    @TinyJit
    def row_sums(a, n):
        return Tensor.empty(3).custom_kernel(a[:, :n], fxn=kernel)[0]

    for n in (1, 4, 2, 3):
        assert row_sums(Tensor(A), Variable("n", 1, 4).bind(n)).tolist() == A[:, :n].sum(1).tolist()
    assert row_sums.why_not_replayed is None


def test_work_groups_gates_and_lengths_from_memory():
    def kernel(out, a, lengths):
        i = UOp.special(3, "gidx0")
        k = UOp.range(lengths[i], 0)
        return out[i].store(a[i, k].reduce(k, arg=Ops.ADD), gate=i != 1).sink()

    result = run(kernel, Tensor.ones(3), Tensor(A), Tensor([2, 1, 4]))
    assert result == [A[0, :2].sum(), 1, A[2].sum()]


def test_a_placeholder_describes_its_tensor():
    def kernel(out, a):
        assert isinstance(a, UOp) and a.dtype is dtypes.half and a[0, 1].shape == ()
        assert (a.shape, a.size(), a.ndim, a.numel(), a.base.shape) == (
            (3, 4),
            (3, 4),
            2,
            12,
            (12,),
        )
        assert pickle.loads(pickle.dumps(a[1, 2] + 1)) is a[1, 2] + 1
        return out.set(a[1].base[9]).sink()

    assert run(kernel, Tensor(0.0), Tensor(A).half()) == A[2, 1]


def test_grouped_stores_read_the_earlier_values():
    def swap(a, b):
        i = UOp.range(2, 0)
        return UOp.group(a[i].store(b[i]), b[i].store(a[i])).end(i).sink()

    results = Tensor([1, 2]).custom_kernel(Tensor([3, 4]), fxn=swap)
    assert [x.tolist() for x in results] == [[3, 4], [1, 2]]


def test_an_unrolled_kernel_may_be_long():
    def kernel(out):
        for step in range(300):
            out = out[step % 2].set(out[1 - step % 2] + 1)
        return out.sink()

    assert run(kernel, Tensor([0, 0])) == [299, 300]


def second_use(out, a):
    k = UOp.range(4, 0)
    return out[k].store(a[0, k] - a[0, k].reduce(k, arg=Ops.MAX)).end(k).sink()


def straying_later(out, a):
    i = UOp.range(5, 0)
    return out[0].set(1).after(i)[i].store(1).end(i).sink()


def straying_in_own_memory(out, a):
    i, own = UOp.range(5, 0), UOp.placeholder((2,), a.dtype, 0, AddrSpace.REG)
    return out[0].store(own[0].set(1)[i].set(1, end=i)[1]).sink()


def straying(out, a):
    i = UOp.range(5, 0)
    return out[i].store(a[0, 0]).end(i).sink()


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (second_use, ValueError, "range 0 is used after its loop has ended"),
        (straying, ValueError, "has 4 elements, but needs 5"),
        (straying_later, ValueError, "has 4 elements, but needs 5"),
        (straying_in_own_memory, IndexError, "writes element 4"),
        (lambda out, a: a[3], IndexError, "3 is out of range"),
        (lambda out, a: a[0, -1], IndexError, "-1 is out of range"),
        (lambda out, a: a[0, 0, 0], IndexError, "too many"),
        (lambda out, a: a[a[0, 0]], TypeError, "must be an integer"),
        (lambda out, a: a + 1, NotImplementedError, "single elements"),
        (lambda out, a: out.store(a[0]), NotImplementedError, "single elements"),
        (lambda out, a: out[0].store(a[0]), NotImplementedError, "single elements"),
        (lambda out, a: a[0].sum(), AttributeError, "'sum' is not supported"),
        (lambda out, a: a.contract(), AttributeError, "'contract' is not supported"),
        (lambda out, a: a.pad((1, 1), value=2), NotImplementedError, "not copied or filled"),
        (lambda out, a: a.reshape(5), ValueError, "reshape"),
        (lambda out, a: (a[0, 0] + 1).store(1), TypeError, "needs memory"),
        (lambda out, a: UOp.range(4, 0).valid(True) + 1, NotImplementedError, "as an index"),
        (lambda out, a: out[0].store(1).end(a[0, 0]), TypeError, "only a RANGE"),
        (lambda out, a: a[0, 0].reduce(UOp.range(4, 0), arg=Ops.OR), TypeError, "ADD, MUL or MAX"),
        (lambda out, a: out[0].store(UOp.const(1.0).maximum(a)).sink(), TypeError, "ill-typed"),
        (lambda out, a: UOp.special(4, "lidx0"), NotImplementedError, "lidx0"),
        (
            lambda out, a: UOp.placeholder((4,), a.dtype, 0, AddrSpace.LOCAL),
            NotImplementedError,
            "LOCAL",
        ),
    ],
)
def test_what_is_not_supported_says_so(kernel, error, message):
    with pytest.raises(error, match=message):
        run(kernel, Tensor.zeros(4), Tensor(A))
