"""Tests that need the doubles of the drivers. test_vendors.py runs them with those.

A double ends the process if its protocol is broken, so that is checked by every test here too.
"""

import contextlib
import ctypes
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handbuilt import compiled, parameter, run, special

from uopc import Device, Tensor, TinyJit, Variable, _core, dtypes
from uopc.device import Buffer, CompileError
from uopc.engine.realize import lower_schedule

OUT_OF_MEMORY, LAUNCH_FAILED = 2, 719
FUNCTIONS = {
    "allocate": ("cuMemAlloc_v2", "hipMalloc"),
    "upload": ("cuMemcpyHtoD_v2", "hipMemcpyHtoD"),
    "download": ("cuMemcpyDtoH_v2", "hipMemcpyDtoH"),
    "load": ("cuModuleLoadData", "hipModuleLoadData"),
    "find": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "create event": ("cuEventCreate", "hipEventCreateWithFlags"),
    "record event": ("cuEventRecord", "hipEventRecord"),
    "await event": ("cuEventSynchronize", "hipEventSynchronize"),
}


class Double:
    def __init__(self, gpu):
        self.gpu, self.is_hip = gpu, gpu == "HIP"
        self.driver = ctypes.CDLL("libamdhip64.so.7" if self.is_hip else "libcuda.so.1")
        self.compiler = ctypes.CDLL("libamd_comgr.so.3" if self.is_hip else "libnvrtc.so.13")

    def name(self, function):
        return FUNCTIONS.get(function, [function])[self.is_hip].encode()

    def calls(self, function):
        return self.driver.double_calls(self.name(function))

    def fail(self, function, status=LAUNCH_FAILED, after=0):
        self.driver.double_fail(self.name(function), status, after)

    def compiles(self):
        return (
            self.calls("cuLinkComplete") if self.gpu == "PTX" else self.compiler.double_compiles()
        )

    def release(self):
        gc.collect()
        for name in ("HIP", "HIP:1") if self.is_hip else ("CUDA", "CUDA:1", "PTX", "PTX:1"):
            Device[name].release()
        assert self.driver.double_resources() == self.driver.double_queued() == 0


@pytest.fixture
def double(gpu):
    double = Double(gpu)
    double.release()
    yield double
    double.driver.double_set_capacity(ctypes.c_size_t(8 << 30))
    double.release()


@pytest.fixture
def nvidia(double):
    if double.is_hip:
        pytest.skip("only CUDA's driver is given graphs")
    return double


def incremented(device=None):
    return Tensor([1, 2, 3], device) + 1


def test_launches_do_not_wait_and_memory_is_reused(double):
    x = incremented().realize()
    for _ in range(3):
        x = (x + 1).realize()
    allocations = double.calls("allocate")
    for _ in range(20):
        x = (x + 1).realize()
    assert double.driver.double_queued() == 24 and double.calls("allocate") == allocations
    Device[double.gpu].synchronize()
    assert double.driver.double_queued() == 0 and x.tolist() == [25, 26, 27]


def test_events_time_just_their_kernel(double):
    incremented().realize()
    (item,) = lower_schedule(incremented().schedule())
    assert item.run(wait=True) == pytest.approx(1e-3)


def test_neither_release_nor_a_warm_disk_cache_compiles_again(double):
    before = double.compiles()
    assert (Tensor([1]) * 12345).tolist() == [12345] and double.compiles() == before + 1
    double.release()
    assert (Tensor([2]) * 12345).tolist() == [24690]
    _core.clear_programs()
    assert (Tensor([3]) * 12345).tolist() == [37035] and double.compiles() == before + 1


def test_each_gpu_has_its_own_memory_and_abilities(double):
    second = f"{double.gpu}:1"
    assert Device[second].description == "Double 1"
    assert (incremented().to(second) + 1).to(double.gpu).tolist() == [3, 4, 5]
    assert "has 2 devices" in Device[f"{double.gpu}:2"].why_absent
    assert bool(Device[double.gpu].renderer.tensor_cores) != double.is_hip
    assert not Device[second].renderer.tensor_cores


def test_kept_memory_is_given_up_before_memory_runs_out(double):
    double.driver.double_set_capacity(ctypes.c_size_t(3 << 20))
    Buffer(double.gpu, 2 << 20, dtypes.uint8).allocate()
    held = Buffer(double.gpu, 5 << 19, dtypes.uint8).allocate()
    with pytest.raises(MemoryError, match=r"(?i)1048576 bytes.*out_?of_?memory"):
        Buffer(double.gpu, 1 << 20, dtypes.uint8).allocate()
    del held
    Buffer(double.gpu, 1 << 20, dtypes.uint8).allocate()


@pytest.mark.parametrize("status", [OUT_OF_MEMORY, LAUNCH_FAILED])
@pytest.mark.parametrize("function", ["allocate", "upload", "load", "find", "launch", "download"])
def test_a_failed_call_raises_and_can_be_tried_again(double, function, status):
    x = incremented()
    double.fail(function, status)
    kinds = MemoryError if status == OUT_OF_MEMORY else (RuntimeError, CompileError)
    with pytest.raises(kinds, match=r"(?i)could not.*(out_?of_?memory|launch_?fail)"):
        x.tolist()
    assert x.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("function", "after"),
    [("create event", 1), ("record event", 0), ("launch", 0), ("await event", 0)],
)
def test_a_failed_timing_leaves_no_events(double, function, after):
    (item,) = lower_schedule(incremented().schedule())
    double.fail(function, after=after)
    with pytest.raises(RuntimeError, match="could not run"):
        item.run(wait=True)


def test_the_driver_gets_everything_back_whichever_allocation_fails(double):
    for number in itertools.count(1):
        _core.clear_programs()
        _core.fail_allocation(number)
        with contextlib.suppress(MemoryError):
            assert incremented().tolist() == [2, 3, 4]
        is_last = _core.fail_allocation(0)
        double.release()
        if is_last:
            break
    assert number > 5


def test_a_release_that_fails_loses_nothing(double):
    kept = [incremented().realize() for _ in range(3)]
    double.fail("download", after=1)
    with pytest.raises(RuntimeError, match="could not copy"):
        Device[double.gpu].release()
    assert [(x + 1).tolist() for x in kept] == [[3, 4, 5]] * 3


def test_an_upload_gives_up_the_gil(double):
    buffer = Buffer(double.gpu, 4, dtypes.uint8).allocate()
    for upload in (incremented().realize, lambda: buffer.copyin(memoryview(b"1234"))):
        double.driver.double_probe_uploads(ctypes.pythonapi.PyGILState_Check)
        upload()
        assert double.driver.double_probe_uploads(None) == 0


def test_threads_that_share_a_tensor_upload_it_once(double):
    barrier = threading.Barrier(4)

    def read(x):
        barrier.wait()
        return (x[-3:] + 1).tolist()

    with ThreadPoolExecutor(barrier.parties) as pool:
        for value in range(4):
            x, before = Tensor(np.full(1 << 22, value, np.int32)), double.calls("upload")
            assert list(pool.map(read, [x] * barrier.parties)) == [[value + 1] * 3] * 4
            assert double.calls("upload") == before + 1


def test_hips_grid_is_limited_by_its_threads(double):
    if not double.is_hip:
        pytest.skip("CUDA counts groups")
    store = parameter(0).index(special("lidx0", 256)).store(special("gidx0", 2**24))
    with pytest.raises(ValueError, match=f"of 256 threads along axis 0.* allows {2**24 - 1} "):
        run(compiled("HIP", store), [0] * 256)


def three_kernels():
    step = TinyJit(lambda x: (((x + 1).contiguous() + 1).contiguous() + 1).realize())
    for _ in range(3):
        step(Tensor([0, 0, 0]))
    return step


def test_a_replay_is_one_graph_that_is_built_once(nvidia):
    step = three_kernels()
    names = "launch", "cuGraphCreate", "cuGraphLaunch"
    before = np.array([nvidia.calls(name) for name in names])
    results = [step(Tensor([i, 0, 0])) for i in range(5)]
    assert ([nvidia.calls(name) for name in names] - before).tolist() == [0, 0, 5]
    assert [x.tolist() for x in results] == [[i + 3, 3, 3] for i in range(5)]


def test_a_graph_follows_its_variables(nvidia):
    step, x = TinyJit(lambda x, n: (x[:n] + 1).contiguous().sum().realize()), np.arange(600)
    before = nvidia.calls("cuGraphLaunch")
    for n in (5, 600, 1, 300, 7):
        assert step(Tensor(x), Variable("n", 1, 600).bind(n)).item() == (x[:n] + 1).sum()
    assert nvidia.calls("cuGraphLaunch") >= before + 3


@pytest.mark.parametrize(
    "function",
    ["cuGraphCreate", "cuGraphAddKernelNode", "cuGraphInstantiateWithFlags", "cuGraphLaunch"],
)
def test_a_graph_that_the_driver_refuses_is_launched_piece_by_piece(nvidia, function):
    step = three_kernels()
    nvidia.release()
    nvidia.fail(function)
    launches = nvidia.calls("launch")
    assert step(Tensor([1, 2, 3])).tolist() == [4, 5, 6] and nvidia.calls("launch") == launches + 3


def test_a_graph_that_fails_to_launch_raises(nvidia):
    step = three_kernels()
    nvidia.fail("cuGraphLaunch")
    nvidia.fail("launch", after=1)
    with pytest.raises(RuntimeError, match="could not replay.*LAUNCH_FAILED"):
        step(Tensor([1, 2, 3]))
    assert step(Tensor([1, 2, 3])).tolist() == [4, 5, 6]
