"""A write by another library shows in the tensor that it was given, and in no other."""

import numpy as np
import pytest

from uopc import Tensor, TinyJit, nn


def overwrite(tensor):
    array = np.from_dlpack(tensor)
    array[...] = 99
    assert (tensor.numpy() == 99).all()


def gradients():
    a, b = (Tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    ((a + b) * Tensor([3.0, 4.0])).sum().backward()
    return a.grad, b.grad


def replayed():
    twice = TinyJit(lambda x: (x + 1, x + 1))
    return [twice(Tensor([1.0, 2.0])) for _ in range(3)][-1]


PAIRS = [
    "x.clone(), x.clone()",
    "x + 1, x + 1",
    "n + 1, n + 1",
    "Tensor.zeros(2), Tensor.zeros(2)",
    "Tensor.zeros(2, dtype='int32').contiguous(), Tensor.zeros(2, dtype='int32').contiguous()",
    "x, Tensor(x)",
    "x, Tensor.empty(2).assign(x)",
    "x, Tensor.empty(2).replace(x)",
    "x, x.pad((0, 1))",
    "n, n.floor()",
    "x[:1], Tensor(x[:1])",
    "gradients()",
    "replayed()",
]


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("written", [0, 1])
def test_equal_tensors_have_memory_of_their_own(pair, written):
    tensors = eval(pair, {**globals(), "x": Tensor([1.0, 2.0]), "n": Tensor([1, 2])})
    Tensor.realize(*tensors)
    before = tensors[1 - written].tolist()
    overwrite(tensors[written])
    assert tensors[1 - written].tolist() == before
    assert not np.shares_memory(*map(np.asarray, tensors))


@pytest.mark.parametrize(
    "copy",
    [
        "x.assign(shared)",
        "x.replace(shared)",
        "x[:] = shared",
        "x[1:] = shared[1:]",
        "x[[0, 1]] = shared",
        "x += shared * 2",
        "x = shared.clone()",
        "x = Tensor(shared)",
        "x = Tensor(shared, dtype='float64')",
        "x = shared.pad((1, 0))[1:].realize()",
        "x = shared; x += 1",
        "load([x], {'0': shared}, verbose=False)",
        "load([x], {'0': shared}, verbose=False, realize=False)",
    ],
)
@pytest.mark.parametrize("lender", ["numpy", "uopc"])
def test_a_copy_of_shared_memory_is_made_at_once(copy, lender):
    def run(then_write):
        shared = Tensor.from_dlpack(np.float32([3, 4])) if lender == "numpy" else Tensor([3.0, 4])
        array = np.from_dlpack(shared)
        names = {"Tensor": Tensor, "load": nn.state.load_state_dict, "x": Tensor([1.0, 2.0])}
        exec(copy, {**names, "shared": shared}, names)
        if then_write:
            array[...] = 99
        return names["x"].tolist()

    assert run(then_write=True) == run(then_write=False)


def test_a_tensor_goes_on_sharing_with_its_views_and_its_readers():
    x = Tensor([1.0, 2.0]).realize()
    view, clone, total = x[1:], x.clone(), Tensor([0.0, 0.0])
    total += x
    array = np.from_dlpack(x)
    doubled, copy = x * 2, Tensor(x)
    array[1] = 5
    assert np.shares_memory(np.asarray(view), array) and np.shares_memory(np.asarray(x), array)
    assert (view.tolist(), doubled.tolist(), copy.tolist()) == ([5], [2, 10], [1, 2])
    assert clone.tolist() == total.tolist() == [1, 2]


@pytest.mark.parametrize("requires_grad", [None, True])
def test_gradients_follow_a_tensor_that_gets_memory_of_its_own(requires_grad):
    source = Tensor([1.0, 2.0])
    x = Tensor(source, requires_grad=requires_grad)
    view = x[::-1]
    before = (x * 2 + view * 3).sum()
    assert not np.shares_memory(np.asarray(x), np.asarray(source))
    total = before + (x * 10 + view * 100).sum()
    assert [g.tolist() for g in total.gradient(x, view)] == [[115, 115], [103, 103]]


def test_a_diagonal_is_a_view(device):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = Tensor(array)
    diagonal = x[::-1].diagonal(1, 1, 2)
    diagonal *= -1
    x += 1
    array[:, [0, 1, 2], [1, 2, 3]] *= -1
    assert x.tolist() == (array + 1).tolist()
    assert diagonal.tolist() == (array + 1)[::-1].diagonal(1, 1, 2).tolist()


def test_gradients_add_up_over_a_batch_that_is_refilled():
    batch, weight = np.ones(2, np.float32), Tensor([1.0, 1.0], requires_grad=True)
    x = Tensor.from_dlpack(batch)
    for value in 1, 10:
        batch[:] = value
        (weight * x).sum().backward()
    assert weight.grad.tolist() == [11, 11]
