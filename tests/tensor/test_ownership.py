"""Tensors end when their owners let go, and nothing waits for the garbage collector."""

import gc
import weakref

import numpy as np
import pytest

from uopc import GlobalCounters, Tensor, TinyJit


@pytest.fixture
def collections():
    """The collections that are asked for, while none comes by itself."""
    seen = []
    gc.collect()
    gc.disable()
    gc.callbacks.append(lambda phase, details: seen.append(phase))
    yield seen
    gc.callbacks.pop()
    gc.enable()


def test_views_outlive_their_root_and_still_share_its_elements(collections):
    before = GlobalCounters.mem_used
    root = Tensor([1, 2, 3])
    head, tail, watcher = root[:2], root[1:], weakref.ref(root)
    del root
    head += 10
    assert watcher() is None and tail.tolist() == [12, 3]
    del head, tail
    assert GlobalCounters.mem_used == before


def test_a_grad_is_one_object_for_as_long_as_it_is_the_grad(collections):
    weight = Tensor([1.0], requires_grad=True)
    (weight * 2).sum().backward()
    weight.grad.note = "first"
    watcher = weakref.ref(weight.grad)
    assert weight.grad.note == "first" and watcher() is weight.grad
    (weight * 2).sum().backward()
    assert watcher() is None and weight.grad.tolist() == [4]


@pytest.mark.parametrize("grad_for", [lambda x: x, lambda x: x[::-1]])
def test_a_tensor_that_its_own_grad_refers_to_is_freed(grad_for):
    gc.collect()
    before = GlobalCounters.mem_used
    x = Tensor([1.0, 2.0])
    x.grad = grad_for(x)
    del x
    gc.collect()
    assert GlobalCounters.mem_used == before


def test_a_long_chain_of_grads_is_freed():
    last = Tensor(1.0)
    watcher = weakref.ref(last)
    for _ in range(100_000):
        earlier, last = last, last.detach()
        last.grad = earlier
    del earlier, last
    assert watcher() is None


def test_a_graph_gives_nothing_to_a_leaf_that_came_after_its_own_was_freed():
    kept = Tensor([1.0], requires_grad=True)
    loss = (kept * Tensor([3.0], requires_grad=True)).sum()
    later = Tensor([1.0], requires_grad=True)
    loss.backward()
    assert kept.grad.tolist() == [3] and later.grad is None


@pytest.mark.parametrize(
    "temporary",
    ["x[:]", "x.detach()", "Tensor(x)", "x.contiguous()", "n + 1", "Tensor(u)", "shared()"],
)
def test_the_array_of_a_temporary_shares_memory_with_nothing(temporary):
    x, n, array = Tensor([1.0, 2.0]), Tensor([0, 1]), np.float32([1, 2])
    twin, u = n + 1, (x * 1).lazydata
    names = {"x": x, "n": n, "u": u, "Tensor": Tensor, "shared": lambda: Tensor.from_dlpack(array)}
    eval(f"({temporary}).numpy()", names)[:] = 99
    assert x.tolist() == twin.tolist() == Tensor(u).tolist() == array.tolist() == [1, 2]


def test_reading_a_temporary_takes_the_kernels_that_realizing_it_does():
    x = Tensor(np.ones((1024, 1024), np.float32))
    GlobalCounters.reset()
    x.softmax().realize()
    realizing = GlobalCounters.kernel_count
    assert (x.softmax().numpy() == 1 / 1024).all()
    assert GlobalCounters.kernel_count == 2 * realizing


def test_a_function_that_leaves_its_tensors_in_garbage_is_replayed(collections):
    @TinyJit
    def double(x):
        circle = [x * 2]
        circle.append(circle)
        return circle[0]

    assert [double(Tensor([i])).item() for i in range(4)] == [0, 2, 4, 6]
    assert double.why_not_replayed is None and not collections


def test_a_function_that_keeps_what_stood_in_for_a_tensor_is_not_replayed():
    weight = Tensor([1.0], requires_grad=True)
    weight.grad = Tensor([0.0])
    seen = [weight.grad]

    @TinyJit
    def look():
        seen[0] = weight.grad
        return seen[0] + 1

    for i in range(6):
        weight.grad.assign(i)
        assert look().item() == i + 1 and seen[0] is weight.grad


def test_a_new_tensor_is_not_taken_for_a_captured_one_that_only_has_views_left():
    state, views = [Tensor([0, 0])], []
    read = TinyJit(lambda: state[0] + 0)
    for i in range(1, 10):
        assert [read().tolist() for _ in range(3)] == [[i - 1] * 2] * 3
        views += state[0][:1], state[0][1:]
        source = Tensor([i, i])
        state[0] = None
        state[0] = Tensor(source)  # likely at the same address
