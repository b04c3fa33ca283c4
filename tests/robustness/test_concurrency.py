"""Threads, other processes, signals and the end of the interpreter."""

import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handbuilt import live_nodes
from processes import IS_SANITIZED, in_new_process, output_of, start_process
from properties import check_against_numpy

from uopc import Context, GlobalCounters, Tensor, TinyJit, Variable, _core, dtypes
from uopc.engine.realize import CompiledRunner, lower_schedule
from uopc.helpers import NOOPT
from uopc.ops import Ops, PatternMatcher, UPat, graph_rewrite

THREADS = 8


@pytest.fixture
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def together(work):
    """What work(k) gives in each thread."""
    start = threading.Barrier(THREADS)

    def run(k):
        start.wait()
        return work(k)

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(run, range(THREADS)))


def test_threads_compile_and_run_at_once(device, frequent_switches):
    def work(k):
        for seed in range(2 if device == "CLANG" else 12):
            check_against_numpy(500 + seed + k // 2 * 12, device)  # two threads to each program
            if k == 0:
                _core.clear_programs()

    together(work)


def test_threads_turn_the_same_nodes_into_machine_code():
    x, y = Tensor.empty(67, 93, device="CPU"), Tensor.empty(93, 41, device="CPU")
    schedule = ((x @ y).sin().softmax() * 9).cast(dtypes.int8).cumsum(1).schedule()
    specs = [item.prg.p for item in lower_schedule(schedule)]

    def work(_):
        return [CompiledRunner(spec).lib for spec in specs * 10]

    assert together(work) == [work(0)] * THREADS


def test_threads_share_a_lazy_graph_with_updates_in_place(device, frequent_switches):
    def steps(x):
        for row in range(3):
            x[row] += x.sum(0) % 7
        return x

    start = np.arange(4 * (2_000 if device == "INTERP" else 50_000)).reshape(4, -1)
    expected = steps(start.copy())
    for _ in range(10 if device == "CPU" else 2):
        x = steps(Tensor(start))

        def read(k, x=x):
            time.sleep(k * 1e-4)
            return (x + k if k % 2 else x).numpy() - k % 2 * k

        for found in together(read):
            assert np.array_equal(found, expected)


def test_a_thread_waits_for_an_update_that_another_has_begun(monkeypatch):
    x, seen = Tensor([1, 2, 3]), []
    x[0] = 7
    reader = threading.Thread(target=lambda: seen.append(x.tolist()))

    def after_the_kernel(*_):
        with pytest.raises(RuntimeError, match="its caller is updating in place"):
            x.tolist()
        reader.start()
        time.sleep(0.05)
        assert not seen

    with monkeypatch.context() as patch, Context(DEBUG=2):
        patch.setattr("builtins.print", after_the_kernel)
        x.realize()
    reader.join()
    assert seen == [[7, 2, 3]]


def test_an_update_spares_an_input_that_only_other_runs_still_read(monkeypatch):
    x, paused, own = Tensor([1, 2, 3]), threading.Semaphore(0), threading.local()
    x[0] = x.sum()

    def pause(*_):
        paused.release()
        own.turn.wait()

    def read(turn):
        own.turn = turn
        with Context(DEBUG=2):
            return x.tolist()

    monkeypatch.setattr("builtins.print", pause)
    with ThreadPoolExecutor(2) as threads:
        readers = []
        for turn in (threading.Event(), threading.Event()):
            readers.append((turn, threads.submit(read, turn)))
            paused.acquire()  # it has the sum, and has not begun the update
        found = [x.tolist()]
        for turn, reader in readers:
            turn.set()
            found.append(reader.result())
    assert found == [[6, 2, 3]] * 3


def test_threads_share_a_jitted_function(frequent_switches):
    weights = Tensor(np.ones((200, 200), np.float32))
    jitted = TinyJit(lambda x: (x @ weights).sum(0))

    def work(k):
        return {jitted(Tensor(np.full((4, 200), k, np.float32)))[9].item() for _ in range(20)}

    assert together(work) == [{800 * k} for k in range(THREADS)]


def test_threads_of_the_pool_see_their_work_and_its_caller_their_results():
    """ThreadSanitizer cannot see into kernels, but does see copies and sorts."""
    code = """
    import ctypes, time, numpy as np
    from concurrent.futures import ThreadPoolExecutor
    from uopc import Tensor, _core

    set_limit = ctypes.CDLL(_core.__file__).uopc_set_thread_limit  # which gives up the GIL

    def work(k):
        values = np.random.default_rng(k).integers(-9, 9, 300_000, np.int32)
        set_limit((0, 2, 0, 3)[k % 4])
        time.sleep(k % 3 * 1e-3)  # so that workers are found both spinning and asleep
        x = Tensor(values, "CPU")
        return (
            np.array_equal((x + k).numpy(), values + k)
            and np.array_equal(x.sort()[0].numpy(), np.sort(values))
            and np.array_equal(x.nonzero().numpy(), np.argwhere(values))
        )

    with ThreadPoolExecutor(3) as threads:
        print(all(map(work, range(4))), all(threads.map(work, range(9))))
    """
    assert in_new_process(code, UOPC_THREADS="4") == ["True", "True"]


def lets_another_thread_run(work):
    """Whether work(k) gives up the GIL, for some k."""
    is_done, ticks = threading.Event(), []

    def tick():
        while not is_done.wait(1e-4):
            ticks.append(None)

    usual, ticker = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)  # so that Python itself never takes the lock from a thread
    try:
        ticker.start()
        before = len(ticks)
        for k in itertools.takewhile(lambda _: len(ticks) == before, range(1000)):
            work(k)
        return len(ticks) > before
    finally:
        is_done.set()
        sys.setswitchinterval(usual)
        ticker.join()


def test_other_threads_run_while_a_kernel_does():
    x = Tensor(np.ones((768, 768), np.float32))
    product = TinyJit(lambda: x @ x)
    for _ in range(3):
        product()
    assert lets_another_thread_run(lambda _: product())


def test_other_threads_run_while_the_default_back_end_compiles():
    x = Tensor.empty(1000, device="CPU")

    def compile_without_running(k):
        list(lower_schedule((x + k).sin().cos().schedule()))

    compile_without_running(-1)  # which may import something
    assert not lets_another_thread_run(lambda k: (x + k).sin().cos().schedule())
    assert lets_another_thread_run(compile_without_running)


def test_settings_belong_to_a_thread():
    inside = threading.Barrier(THREADS)

    def work(k):
        with Context(NOOPT=k, NO_GRAD=k % 2):
            inside.wait()
            found = NOOPT.value, (Tensor([1.0], requires_grad=True) * 2).requires_grad
            inside.wait()
        return found

    assert together(work) == [(k, None if k % 2 else True) for k in range(THREADS)]


BUSY = """
    import os, threading, numpy as np, uopc

    def total(k):
        return int((uopc.Tensor(np.ones(1 << 19, np.int32)) * k).numpy().sum()) >> 19

    def forever():
        for k in range(1 << 30):
            total(k % 100)

    for _ in range(2):
        threading.Thread(target=forever, daemon=True).start()
    assert total(2) == 2
"""


def test_forks_and_the_exit_come_while_other_threads_use_the_pool():
    code = """
    for k in range(10):
        if not (child := os.fork()):
            os.dup2(1, 2)  # to show what it raises
            os._exit(total(k + 100))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) - 100)
    """
    assert in_new_process(BUSY + code, UOPC_THREADS="4") == list("0123456789")


def test_spawned_processes_take_and_give_tensors():
    code = """
    import multiprocessing
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(uopc.Tensor.sum, (uopc.Tensor([1, 2]) * 2,)).item())
    """
    assert in_new_process(BUSY + code, UOPC_THREADS="4") == ["6"]


class Interrupted(Exception):
    pass


def seconds_to_interrupt(work):
    """The processor time from a signal to its exception. Only the core can see the signal."""

    def interrupt(*_):
        raise Interrupted

    usual, start = signal.signal(signal.SIGVTALRM, interrupt), time.thread_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(Interrupted):
            work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)
    return time.thread_time() - start


def test_a_signal_interrupts_a_rewrite():
    graph = Variable("f", -1.0, 1.0, dtypes.float)
    for _ in range(300_000):
        graph = graph.sqrt()
    # Each node tries every rule, and none calls Python.
    slow = PatternMatcher([(UPat(Ops.SQRT, arg=k), lambda: None) for k in range(400)])
    before = live_nodes()
    assert seconds_to_interrupt(lambda: graph_rewrite(graph, slow)) < (5 if IS_SANITIZED else 0.5)
    assert live_nodes() == before and graph.simplify() is graph


def test_a_signal_interrupts_compiling_a_schedule():
    x = Tensor([0])
    for k in range(6000):
        x = (x + k).contiguous()
    kernels = GlobalCounters.kernel_count
    seconds_to_interrupt(x.realize)
    assert GlobalCounters.kernel_count == kernels
    assert x.item() == sum(range(6000))


def test_a_signal_interrupts_a_search():
    x = Tensor(np.ones((301, 301), np.float32))
    product = x @ x
    with Context(BEAM=1000):
        assert seconds_to_interrupt(product.realize) < 0.5
    assert (product.numpy() == 301).all()


def test_an_interrupt_is_not_lost_while_a_search_shows_its_progress(monkeypatch):
    class Stream:
        def write(self, text):
            raise Interrupted

    monkeypatch.setattr(sys, "stderr", Stream())
    with Context(BEAM=1), pytest.raises(Interrupted):
        Tensor(np.ones((7, 19))).sum(0).realize()


def test_a_signal_interrupts_running_a_schedule_that_updates_in_place():
    x, expected = Tensor([1, 1]), np.array([1, 1])
    for _ in range(50):
        x[:1] += (Tensor.arange(1 << 23) % (x[0] % 5 + 2)).max()
        expected[0] += expected[0] % 5 + 1
    before = GlobalCounters.kernel_count
    seconds_to_interrupt(x.realize)
    interrupted = GlobalCounters.kernel_count
    assert x.tolist() == expected.tolist()
    assert before < interrupted < GlobalCounters.kernel_count


def test_ctrl_c_interrupts_the_interpreting_device():
    process = start_process("""
    import signal
    from uopc import Tensor
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    endless = Tensor.arange(1 << 30, device="INTERP").float().sin().sum()
    try:
        print("running", flush=True)
        endless.item()
    except KeyboardInterrupt:
        print(Tensor([1, 2], "INTERP").sum().item())
    """)
    process.stdout.readline()
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["3"]
