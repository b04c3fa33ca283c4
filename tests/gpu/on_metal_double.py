"""Tests of METAL's driver. test_metal.py runs them with the double, which checks the protocol."""

import ctypes
import gc
import subprocess
import sys

import numpy as np
import pytest
from handbuilt import parameter, spec_of

from uopc import Device, Tensor, Variable, _core, dtypes
from uopc.device import Buffer, CompileError
from uopc.engine.realize import CompiledRunner, lower_schedule


@pytest.fixture(autouse=True)
def double():
    double = ctypes.CDLL("Metal")
    yield double
    double.double_set_most_threads(1024)
    gc.collect()
    Device["METAL"].release()
    assert double.double_objects() == double.double_queued() == 0


def incremented():
    return Tensor([1, 2, 3], "METAL") + 1


def test_devices():
    assert Device["METAL"].description == "Double, macOS 13"
    assert "lacks Metal 3" in Device["METAL:1"].why_absent
    assert "has 2 devices" in Device["METAL:2"].why_absent


def test_launches_do_not_wait_and_contents_outlive_a_release(double):
    x = incremented().realize()
    assert double.double_queued()
    for _ in range(70):
        x = (x + 1).realize()
    Device["METAL"].release()
    assert (x + 1).tolist() == [73, 74, 75]


@pytest.mark.parametrize("threads", [1024, 16])
def test_groups_keep_within_their_pipelines_limit(double, threads):
    _core.clear_programs()
    double.double_set_most_threads(threads)
    x = np.arange(4096, dtype=np.float32).reshape(4, 1024)
    assert Tensor(x, "METAL").sum(1).tolist() == x.sum(1).tolist()


def test_a_kernel_is_timed_alone():
    incremented().realize()
    (item,) = lower_schedule(incremented().schedule())
    assert item.run(wait=True) == pytest.approx(1e-3)


@pytest.mark.parametrize("count", [30, 31])
def test_arguments_in_slots_and_beyond(count):
    n = Variable("n", 0, 999)
    total = sum((parameter(i).index(0).load() for i in range(1, count)), n)
    buffers = [
        Buffer("METAL", 1, dtypes.int).allocate().copyin(np.int32([i]).data) for i in range(count)
    ]
    CompiledRunner(spec_of("METAL", parameter(0).index(0).store(total))).exec(buffers, {n: 100})
    assert buffers[0].as_buffer().cast("i")[0] == 100 + sum(range(count))


@pytest.mark.parametrize(
    ("selector", "kind", "words"),
    [
        ("newCommandQueue", RuntimeError, "no command queue"),
        ("newBufferWithLength:options:", MemoryError, "out of memory"),
        ("newLibraryWithSource:options:error:", CompileError, "the double objects"),
        ("newFunctionWithName:", CompileError, "lacks the kernel"),
        ("newComputePipelineStateWithFunction:error:", CompileError, "the double objects"),
        ("commandBuffer", RuntimeError, "no command buffer"),
        ("computeCommandEncoder", RuntimeError, "no command buffer"),
        ("commit", RuntimeError, "the double objects"),
    ],
)
def test_a_failure_raises_and_the_device_goes_on(double, selector, kind, words):
    _core.clear_programs()
    double.double_fail(selector.encode(), 1, 0)
    with pytest.raises(kind, match=words):
        incremented().tolist()
    assert incremented().tolist() == [2, 3, 4]


def test_limits(double):
    with pytest.raises(MemoryError):
        Buffer("METAL", 1 << 29, dtypes.uint8).allocate()
    double.double_set_most_threads(0)
    with pytest.raises(ValueError, match="allows 0 for this kernel"):
        incremented().tolist()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("send(options, b'setFastMath:')", "unrecognized selector"),
        ("send(options, b'release'); send(options, b'release')", "living"),
        ("send(device, b'newLibraryWithSource:options:error:', source, options, None)", "is_fast"),
    ],
)
def test_the_double_refuses(mistake, words):
    program = """from ctypes import *
class Id(c_void_p): pass
metal = CDLL("Metal")
send, named, devices = metal.objc_msgSend, metal.objc_getClass, metal.MTLCopyAllDevices
send.restype = named.restype = devices.restype = Id
metal.objc_autoreleasePoolPush()
device = send(devices(), b"objectAtIndex:", None)
options = send(named(b"MTLCompileOptions"), b"new")
source = send(named(b"NSString"), b"stringWithUTF8String:", b"")
"""
    ended = subprocess.run([sys.executable, "-c", program + mistake], capture_output=True)
    assert ended.returncode == 70 and words.encode() in ended.stderr
