"""Whichever allocation fails, the call raises MemoryError, leaks nothing and can be made again.

Under AddressSanitizer every temporary block is an allocation of its own, so many more are tried.
"""

import ctypes
import gc
import itertools
import mmap
import pickle
from pathlib import Path

import numpy as np
import optional
import pytest
from handbuilt import compiled, live_nodes, loop, parameter, run
from processes import IS_SANITIZED

from uopc import Context, Device, GlobalCounters, Tensor, TinyJit, UOp, Variable, _core, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner, ExecItem
from uopc.ops import Ops, PatternMatcher, UPat, graph_rewrite

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def completes(action, number):
    _core.fail_allocation(number)
    try:
        action()
    except MemoryError:
        return False
    finally:
        left = _core.fail_allocation(0)
    assert left, "a failure was swallowed"
    return True


def in_use():
    _core.clear_programs()
    return _core.live_nodes(), GlobalCounters.mem_used


def fail_each_allocation(scenario):
    """The scenario sets something up, and returns an action and what to check after it."""
    for _ in range(2):  # tables are made on first use
        action, check = scenario()
        action()
    del action, check
    live_nodes()
    before = in_use()
    for number in itertools.count(1):
        action, check = scenario()
        is_last = completes(action, number)
        check()
        del action, check
        if in_use() != before:
            gc.collect()
        assert in_use() == before, number
        if is_last:
            break
    assert number > 1


def repeatable(compute, expected):
    def check():
        np.testing.assert_array_equal(compute(), expected)

    return lambda: (compute, check)


def test_in_compiling_and_running():
    def compute():
        return (Tensor(GRID, "CPU") @ Tensor(GRID, "CPU").T + 1).max(0).numpy()

    fail_each_allocation(repeatable(compute, (GRID @ GRID.T + 1).max(0)))


def test_in_a_gradient():
    def compute():
        x = Tensor(GRID[0], "INTERP", requires_grad=True)
        (x * x).sum().backward()
        return x.grad.numpy()

    fail_each_allocation(repeatable(compute, 2 * GRID[0]))


def test_in_a_kernel_built_by_hand():
    def compute():
        i = loop(2)
        return run(compiled("CPU", parameter(0).index(i).store(i + 1)), [0, 0])

    fail_each_allocation(repeatable(compute, [[1, 2]]))


@pytest.mark.skipif(not IS_SANITIZED, reason="takes only temporary blocks")
@pytest.mark.parametrize("name", list(Device))
def test_in_rendering(name):
    uops = compiled("INTERP", parameter(0).index(loop(2)).store(loop(2) + 1)).p.uops

    def compute():
        return Device[name].renderer.render("k", uops)

    fail_each_allocation(repeatable(compute, compute()))


def test_in_rewriting_printing_and_pickling():
    def compute():
        swap = PatternMatcher([(UPat(Ops.MUL, name="x"), lambda x: UOp.maximum(*x.src))])
        graph = graph_rewrite((Variable("a", 0, 9) * 2 + 4) // 2, swap).simplify()
        return repr(pickle.loads(pickle.dumps(graph)))

    fail_each_allocation(repeatable(compute, compute()))


def test_in_the_c_compilers_device(clang):
    def compute():
        return (Tensor([1, 2], clang) * 3).numpy()

    fail_each_allocation(repeatable(compute, [3, 6]))


class HeapUse(ctypes.Structure):
    _fields_ = [
        ("before", ctypes.c_size_t * 7),
        ("bytes", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    ]


def heap_bytes():
    if IS_SANITIZED or not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc's own allocator")
    libc.mallinfo2.restype = HeapUse
    return libc.mallinfo2().bytes


@pytest.mark.parametrize("is_filled", [False, True], ids=["empty", "filled"])
def test_in_making_a_buffer_on_a_gpu(gpu, is_filled):
    """Memory that is lost is neither kept for reuse nor given back by release()."""
    data = np.zeros(100_000, np.uint8)

    def make():
        return Tensor(data) if is_filled else Buffer(gpu, data.size, dtypes.uint8).allocate()

    def fail_each():
        assert next(n for n in itertools.count(1) if completes(make, n)) > 2
        Device[gpu].release()
        _core.clear_programs()
        Device["CPU"].release()
        return heap_bytes()

    before = [fail_each() for _ in range(2)][-1]
    assert min(fail_each() for _ in range(3)) - before < data.size // 2


def executable_bytes():
    """Of the memory that is no file's."""
    optional.linux("/proc")
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if len(row) == 5 and "x" in row[1]]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_kernels_still_share_pages_after_a_launch_has_failed():
    def small_kernels():
        before = executable_bytes()
        for number in range(20):
            assert (Tensor([1], "CPU") * (number + 2)).item() == number + 2
        return executable_bytes() - before

    if "machine code" not in Device["CPU"].description:
        pytest.skip("needs the CPU's own machine code")
    _core.clear_programs()
    x = Tensor.ones(8, 8, device="CPU").contiguous().realize()
    (item,) = (x @ x).schedule()
    kernel = Kernel(item.ast, Device["CPU"].renderer)
    for opt in Opt(OptOps.UPCAST, 1, 4), Opt(OptOps.STAGE, 0):  # which takes memory at each launch
        kernel.apply_opt(opt)
    staged = ExecItem(CompiledRunner(kernel.to_program()), list(item.bufs))
    staged.run()
    assert next(n for n in itertools.count(1) if completes(staged.run, n)) > 1
    assert small_kernels() <= 3 * mmap.PAGESIZE


def test_an_error_in_cleaning_up_leaves_the_first_errors_message():
    refusals = []

    class Stranger:
        def __del__(self):
            with pytest.raises(ValueError, match="unknown device") as refusal:
                Buffer("NOWHERE", 1, dtypes.int).allocate()
            refusals.append(refusal)

    with pytest.raises(TypeError, match=r"expected a UOp, got \S+\.Stranger"):
        UOp(Ops.SINK, dtypes.void, (Stranger() for _ in "a"))  # only the call refers to it
    assert len(refusals) == 1


def updates(x):
    """Reads x before, between and after two updates that can reuse its memory."""
    first = x.sum(0)
    x[0] += first
    x[1] += x.max(0)
    return x.sum(0) + first


UPDATED = GRID.copy()
TOTAL = updates(UPDATED)


def test_after_an_update_has_taken_its_inputs_memory():
    def scenario():
        x = Tensor(GRID, "CPU")
        total = updates(x)
        twin = Tensor(GRID, "CPU")
        updates(twin).realize(twin)  # so that only running is left to fail

        def check():
            assert total.tolist() == TOTAL.tolist() and x.tolist() == UPDATED.tolist()

        return lambda: total.realize(x), check

    fail_each_allocation(scenario)


def test_after_an_error_in_a_callback_between_updates(device, monkeypatch):
    for kernels in range(1, 5):
        x, calls = Tensor(GRID), itertools.count(1)
        total = updates(x)

        def interrupt(*_, calls=calls, kernels=kernels):
            if next(calls) == kernels:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, Context(DEBUG=2), pytest.raises(KeyboardInterrupt):
            patch.setattr("builtins.print", interrupt)
            total.realize(x)
        assert total.tolist() == TOTAL.tolist() and x.tolist() == UPDATED.tolist()


@pytest.mark.parametrize("earlier_calls", [1, 2], ids=["recording", "replay"])
def test_a_jitted_call_makes_its_assignments_in_order_until_it_fails(earlier_calls):
    def scenario():
        x = Tensor(np.zeros(3, np.int32), "CPU")

        @TinyJit
        def step():
            x[:1] += 1
            x[1:2] += 1
            return x.sum()

        for _ in range(earlier_calls):
            step()

        def check():
            made = x.numpy() - [earlier_calls, earlier_calls, 0]
            assert made.tolist() in ([0, 0, 0], [1, 0, 0], [1, 1, 0])
            assert step().item() == made.sum() + 2 * earlier_calls + 2

        return step, check

    fail_each_allocation(scenario)
