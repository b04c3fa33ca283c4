"""What is very deep or very large either works, or is refused at once."""

import itertools
import pickle

import numpy as np
import pytest
from handbuilt import live_nodes
from ir.test_large_graphs import on_a_small_stack
from processes import IS_SANITIZED

from uopc import Device, Tensor, TinyJit, Variable, dtypes
from uopc.ops import Ops, PatternMatcher, UPat, graph_rewrite
from uopc.shape.shapetracker import ShapeTracker

slow_if_sanitized = pytest.mark.skipif(IS_SANITIZED, reason="too slow under AddressSanitizer")


@slow_if_sanitized
def test_a_chain_of_a_million_nodes():
    def work():
        chain = plain = Variable("f", -1.0, 1.0, dtypes.float)
        for _ in range(500_000):
            chain, plain = chain.sqrt() * 1, plain.sqrt()
        assert chain.simplify() is plain
        assert repr(chain).count("Ops.SQRT") == 500_000
        assert pickle.loads(pickle.dumps(chain)) is chain

    before = live_nodes()
    on_a_small_stack(work)
    assert live_nodes() == before


def test_a_long_chain_of_tensors_and_its_gradient():
    def work():
        x = weight = Tensor([1.0], requires_grad=True)
        for _ in range(10_000):
            x = 1 - x
        x.sum().backward()
        assert x.item() == weight.grad.item() == 1

    on_a_small_stack(work)


def test_a_long_chain_of_views_that_do_not_merge():
    array = np.arange(6).reshape(2, 3)
    tensor = Tensor(array)
    for _ in range(1001):
        array, tensor = array.T.reshape(2, 3), tensor.T.reshape(2, 3)
    assert max(len(node.st.views) for node in tensor.lazydata.toposort if node.st) < 20
    assert tensor.tolist() == array.tolist()


def test_ten_thousand_tensors_stack_and_add():
    rows = np.arange(20_000).reshape(-1, 2)
    tensors = [Tensor(row) for row in rows]
    assert np.array_equal(Tensor.stack(*tensors).numpy(), rows)
    assert sum(tensors).tolist() == rows.sum(0).tolist()


def sum_by_halves(tensors):
    half = len(tensors) // 2
    return sum_by_halves(tensors[:half]) + sum_by_halves(tensors[half:]) if half else tensors[0]


@pytest.mark.parametrize("combine", [sum, sum_by_halves])
def test_a_kernel_for_a_gpu_has_no_more_buffers_than_opencl_promises(combine):
    tensors = [Tensor([k, 1], "INTERP").to("CUDA") for k in range(700)]
    items = combine(tensors).schedule()
    assert 30 < max(len(item.bufs) for item in items) <= 128 and len(items) < 750


@slow_if_sanitized
def test_an_array_of_more_than_two_to_the_31_elements():
    rows, columns = 2**15 + 1, 2**16 + 3
    starts = np.arange(rows).astype(np.int8) // 2
    offsets = (np.arange(columns) % 61).astype(np.int8)
    x = (Tensor(starts, "CPU")[:, None] + Tensor(offsets, "CPU")).realize()
    assert x.numel() > 2**31
    assert np.array_equal(x[-1].numpy(), starts[-1] + offsets)
    assert np.array_equal(x.T[-1].flip(0).numpy(), starts[::-1] + offsets[-1])
    assert np.array_equal(x.max(1).numpy(), starts + 60)
    places = np.array([0, 2**31 - 1, 2**31, x.numel() - 1])
    expected = starts[places // columns] + offsets[places % columns]
    assert np.array_equal(x.flatten()[Tensor(places, "CPU")].numpy(), expected)
    x[Tensor([rows - 1], "CPU"), Tensor([columns - 2], "CPU")] = -128
    assert x.min().item() == x[-1, -2].item() == -128
    del x
    Device["CPU"].release()


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (ValueError, "limit of 32", lambda: Tensor.ones(*[1] * 33)),
        (ValueError, "limit of 32", lambda: ShapeTracker.from_shape(itertools.count())),
        (OverflowError, "64 bits", lambda: Tensor.ones(2**32, 2**32)),
        (OverflowError, "64 bits", lambda: Tensor.ones(2).repeat_interleave(2**62)),
        (MemoryError, "cannot fit", lambda: Tensor.ones(2**31, 2**31).contiguous().realize()),
        (MemoryError, "could not allocate", lambda: Tensor.ones(2**55).numpy()),
    ],
)
def test_what_is_past_a_limit_is_refused(error, message, action):
    with pytest.raises(error, match=message):
        action()


def test_the_highest_rank_works():
    array = np.arange(2**10).reshape([2] * 10 + [1] * 22)
    assert np.array_equal(Tensor(array).permute(list(range(32))[::-1]).numpy(), array.T)


def test_callbacks_that_call_back_in_without_end():
    def rewrite(x):
        return graph_rewrite(x, matcher)

    def work():
        for action in (lambda: rewrite(Variable("a", 0, 4)), jitted):
            with pytest.raises(RecursionError):
                action()

    matcher, jitted = PatternMatcher([(UPat(Ops.DEFINE_VAR, name="x"), rewrite)]), int
    for _ in range(5000):
        jitted = TinyJit(jitted)
    on_a_small_stack(work)
