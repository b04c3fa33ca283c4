"""Memory stays flat however many expressions come and go, and runs repeat one another exactly."""

import gc
import weakref

import numpy as np
import optional
import pytest
from processes import IS_SANITIZED, in_new_process, output_of, start_process

from uopc import GlobalCounters, Tensor, TinyJit

DISTINCT_EXPRESSIONS = """
    import mmap, numpy as np
    from uopc import Tensor, _core

    x = Tensor(np.ones(1, np.int32))
    for k in range(100_000):
        assert (x + k).numpy()[0] == k + 1
        if k in (30_000, 99_999):
            resident = int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
            print(resident, len(open("/proc/self/maps").readlines()), _core.live_nodes())
"""


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer holds on to freed memory")
def test_every_cache_is_bounded():
    optional.linux("/proc")
    early, late = np.array(in_new_process(DISTINCT_EXPRESSIONS, DEV="CPU"), int).reshape(2, 3)
    # A leak of 32 bytes an expression would show.
    assert (late - early < (2 << 20, 50, 1000)).all(), (early, late)


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer holds on to freed memory")
def test_a_replays_large_results_are_kept_for_as_long_as_its_function():
    optional.linux("/proc")
    code = """
    import mmap
    from uopc import Tensor, TinyJit

    def print_resident():
        print(int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE >> 20)

    step = TinyJit(lambda x: [(x + k).expand(32 << 20).contiguous() for k in range(5)])
    print_resident()
    for k in range(4):
        assert step(Tensor([k]))[4][-1].item() == k + 4
    print_resident()
    del step
    print_resident()
    """
    start, kept, left = map(int, in_new_process(code, DEV="CPU"))
    assert kept - start >= 640 and left - start < 512 + 32


def test_dropping_a_tensor_frees_its_buffer_at_once(device):
    jitted = TinyJit(lambda x: x * 2)
    gc.collect()
    gc.disable()
    try:
        before = GlobalCounters.mem_used
        for _ in range(3):
            x = Tensor(np.ones(1000, np.float32), requires_grad=True)
            (x[::2] * x[1::2]).sum().backward()
            doubled, watcher = jitted(x.grad), weakref.ref(x)
            assert GlobalCounters.mem_used > before
            del x, doubled
            assert watcher() is None and GlobalCounters.mem_used == before
    finally:
        gc.enable()


def test_a_model_that_is_given_to_its_own_jitted_function_is_freed():
    class Model:
        def __init__(self, weight):
            self.weight, self.step = Tensor([weight]), TinyJit(lambda model: model.weight + 1)

    model = Model(1)
    assert [model.step(model).item() for _ in range(3)] == [2] * 3
    assert [model.step(Model(k)).item() for k in range(5)] == [1, 2, 3, 4, 5]
    watcher = weakref.ref(model)
    del model
    gc.collect()
    assert watcher() is None


REPEATED = """
    import hashlib, os, numpy as np
    from properties.differential import Program, random_case
    from uopc import Device, Tensor, UOp, dtypes
    from uopc.engine.realize import get_kernel

    # Moves everything after it to other addresses.
    count = int(os.environ["PYTHONHASHSEED"]) * 777
    clutter = [UOp.const(dtypes.int, k) for k in range(count)][::3]
    x = Tensor(np.random.default_rng(0).standard_normal((600, 600), np.float32))
    results = [x.sum(), x.sum(0), x @ x, (x.softmax() @ x).layernorm(), x.cumsum(1)]
    for seed in range(25):
        program, namespace = Program(random_case(seed, "CPU"), "CPU"), {}
        exec(program.source, namespace)
        results += namespace["program"](*program.tensors())
    for result in results:
        digest = hashlib.sha256()
        for item in (item for item in result.schedule() if item.ast.op.name == "SINK"):
            for renderer in (Device[name].renderer for name in Device):
                if renderer.supported_dtypes() >= {buffer.dtype for buffer in item.bufs}:
                    digest.update(get_kernel(renderer, item.ast).to_program().src.encode())
        digest.update(result.numpy().tobytes())
        print(digest.hexdigest())
"""


def test_source_and_results_are_the_same_in_every_process():
    first, second = [start_process(REPEATED, PYTHONHASHSEED=n, UOPC_THREADS="3") for n in "12"]
    digests = output_of(first)
    assert len(digests) >= 30 and digests == output_of(second)
