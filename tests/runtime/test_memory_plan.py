"""Where a plan's values lie: what is reused, what is never touched, and what a failure leaves."""

import gc
import itertools
import random
import signal
import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Context, GlobalCounters, Tensor, TinyJit, nn
from uopc.nn.state import get_parameters
from uopc.ops import Ops

pytestmark = pytest.mark.usefixtures("device")
SIDE = 48
BYTES = SIDE * SIDE * 4
START = np.arange(SIDE * SIDE, dtype=np.int32).reshape(SIDE, SIDE)


class Stop(Exception):
    pass


@contextmanager
def after_each_kernel(action):
    with mock.patch("builtins.print", lambda *_: action()), Context(DEBUG=2):
        yield


def memory_after_each_kernel(action):
    gc.collect()
    before, seen = GlobalCounters.mem_used, []
    with after_each_kernel(lambda: seen.append(GlobalCounters.mem_used - before)):
        action()
    return seen


def test_an_input_that_nothing_else_can_read_is_overwritten():
    x = Tensor(START).realize() * 3 + 1
    assert memory_after_each_kernel(x.realize) == [0]
    assert_array_equal(x.numpy(), START * 3 + 1)


@pytest.mark.parametrize("reader", [lambda x: x, lambda x: x[1:], lambda x: x + 0, np.from_dlpack])
def test_an_input_that_something_can_read_is_left_alone(reader):
    x = Tensor(START, device="CPU").realize()
    held, expected = reader(x), reader(START.copy())
    x = (x * 3).realize()
    assert_array_equal(np.asarray(held), expected)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + x.T,
        lambda x: x + x[::-1],
        lambda x: x + x[:1],
        lambda x: x - x.sum(0),
        lambda x: x + x.reshape(-1)[x % 7],
        lambda x: x @ x,
    ],
)
def test_an_input_that_is_read_at_other_places_is_not_overwritten(f):
    assert_array_equal(f(Tensor(START % 50).realize()).numpy(), f(START % 50))


def test_intermediates_take_turns_in_two_places():
    start = x = Tensor(START).realize()
    for _ in range(20):
        x = (x.T + 1).contiguous()
    assert max(memory_after_each_kernel(x.realize)) <= 2 * BYTES
    assert_array_equal(x.numpy(), start.numpy() + 20)


def test_values_that_get_smaller_share_their_memory():
    start = x = Tensor(START.ravel()).realize()
    for _ in range(20):
        x = (x[1:] - x[:-1]).contiguous()
    assert max(memory_after_each_kernel(x.realize)) <= 4 * BYTES
    assert_array_equal(x.numpy(), np.diff(start.numpy(), 20))


def test_a_replay_updates_a_tensor_in_its_own_memory():
    state = Tensor(START).realize()
    step = TinyJit(lambda x: state.assign(state * 2 + x).realize().shape)
    one = Tensor([1]).realize()
    for _ in range(3):
        step(one)
    assert memory_after_each_kernel(lambda: step(one)) == [0]
    assert step.why_not_replayed is None
    assert_array_equal(state.numpy(), START * 16 + 15)


def test_a_copy_that_is_taken_during_a_replay_keeps_its_value():
    state, copies = Tensor(START).realize(), []
    step = TinyJit(lambda x: state.assign(state + x.sum().contiguous()).realize().shape)
    ones = Tensor([1, 0]).realize()
    for _ in range(3):
        step(ones)
    with after_each_kernel(lambda: copies or copies.append(state + 0)):
        step(ones)
    assert step.why_not_replayed is None
    assert_array_equal(copies[0].numpy(), START + 3)
    assert_array_equal(state.numpy(), START + 4)


@pytest.mark.parametrize("read", [Tensor.clone, lambda x: x + 0, Tensor.numpy, np.asarray])
def test_a_thread_that_reads_a_tensor_while_it_is_overwritten_gets_the_new_value(read):
    state, results = Tensor(START).realize(), []
    step = TinyJit(lambda: state.assign(state + 1).realize().shape)
    reader = threading.Thread(target=lambda: results.append(read(state)))

    def start_reading():
        reader.start()
        reader.join(0.05)  # one that needs the elements waits for the step

    for _ in range(3):
        step()
    with after_each_kernel(start_reading):
        step()
    reader.join()
    assert step.why_not_replayed is None
    assert_array_equal(np.asarray(results[0]), START + 4)
    if isinstance(results[0], Tensor):
        step()
        assert_array_equal(results[0].numpy(), START + 4)


def test_what_an_interrupted_run_left_in_its_arena_can_be_shared():
    x = (Tensor(START, device="CPU").realize() * 2).contiguous()
    for _ in range(4):
        x = (x.T + 1).contiguous()
    kernels = itertools.count()

    def fail_second():
        if next(kernels) == 1:
            raise Stop

    with after_each_kernel(fail_second), pytest.raises(Stop):
        x.realize()
    (left,) = (node for node in x.lazydata.toposort if node.op is Ops.VIEW and len(node.src) == 1)
    assert_array_equal(np.from_dlpack(Tensor(left)), START.T * 2 + 1)


def test_a_signal_handler_can_read_tensors_that_a_replay_is_updating():
    tensors, seen = [Tensor(START + i).realize() for i in range(4)], []

    @TinyJit
    def step():
        Tensor.realize(*(x.assign(x + 10) for x in tensors))

    for _ in range(3):
        step()
    previous = signal.signal(signal.SIGALRM, lambda *_: seen.append([x.tolist() for x in tensors]))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.02)
        while len(seen) < 10:
            step()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert step.why_not_replayed is None
    for values in seen:
        assert [rows[0][0] - values[0][0][0] for rows in values] == [0, 1, 2, 3]


@pytest.mark.parametrize("optimizer", [nn.optim.SGD, nn.optim.Adam])
def test_a_replayed_training_step_needs_only_its_live_tensors(optimizer):
    Tensor.manual_seed(0)
    layers = [nn.Linear(SIDE, SIDE, bias=False) for _ in range(8)]
    descent, batch = optimizer(get_parameters(layers), 0.01), Tensor.randn(SIDE, SIDE).realize()

    @TinyJit
    def step(x):
        descent.zero_grad()
        loss = x.sequential([f for layer in layers for f in (layer, Tensor.relu)]).mean()
        loss.backward()
        descent.step()
        return loss

    with Tensor.train():
        for _ in range(4):
            step(batch).item()
        seen = memory_after_each_kernel(lambda: step(batch))
    assert step.why_not_replayed is None
    # The last step's gradients are in memory already. Each new one replaces an activation, so
    # only the gradients of two activations, and one more tensor on the way, come on top.
    assert max(seen) < 3.5 * BYTES


def random_program(rng, arrays):
    """Applies the same steps to NumPy arrays or to Tensors."""
    values = list(arrays)
    for _ in range(rng.randint(3, 14)):
        a, b, kind = rng.choice(values), rng.choice(values), rng.randrange(5)
        if kind == 0:
            new = a.copy() if isinstance(a, np.ndarray) else a.clone()
            new[3:9] = b[:6]
        else:
            sums = a.sum(0, dtype=a.dtype)
            new = (a * 3 + b, a - b.T, a + sums, (a ^ b) + a.sum(dtype=a.dtype))[kind - 1]
        values.append(new if isinstance(new, np.ndarray) else new.contiguous())
        if rng.random() < 0.6:
            values.pop(rng.randrange(len(values) - 1))
    return values


@pytest.mark.parametrize("seed", range(12))
def test_a_run_that_fails_after_any_kernel_can_be_finished(seed):
    arrays = [START, START * 7 % 13, START.T.copy()]
    expected = random_program(random.Random(seed), arrays)
    for stop in itertools.count():
        results = random_program(random.Random(seed), [Tensor(a).realize() for a in arrays])
        kernels, is_done = itertools.count(), False

        def fail_once(kernels=kernels, stop=stop):
            if next(kernels) == stop:
                raise Stop

        try:
            with after_each_kernel(fail_once):
                Tensor.realize(*results)
            is_done = True
        except Stop:
            pass
        for result, array in zip(results, expected, strict=True):
            assert_array_equal(result.numpy(), array)
        if is_done:
            break
    assert stop > 0
