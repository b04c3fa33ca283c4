"""What every device with a driver and memory of its own must do."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optional
import pytest
from handbuilt import buffer_of, compiled, contents, local, parameter, run, special

from uopc import Device, Tensor, TinyJit, dtypes
from uopc.device import Buffer, CompileError
from uopc.engine.realize import CompiledRunner, lower_schedule


def test_seventy_kernels_run_cold_cached_and_after_release(gpu):
    def total():
        x = Tensor(np.zeros((32, 32), np.int32))
        for step in range(1, 71):
            x = (x + step).contiguous()
        return x.numpy()

    assert (total() == 2485).all() and (total() == 2485).all()
    Device[gpu].release()
    assert (total() == 2485).all()


def test_release_keeps_values_and_replays(gpu):
    step = TinyJit(lambda x: ((x + 1).contiguous() * 2).realize())
    given, computed = Tensor([1, 2, 3]), step(step(step(Tensor([0, 1, 2]))))
    for _ in range(2):
        Device[gpu].release()
        Device[gpu].release()
        assert computed.tolist() == [14, 22, 30]
        assert step(given).tolist() == [4, 6, 8] and step(computed).tolist() == [30, 46, 62]


def test_tensors_move_between_any_two_devices(gpu):
    others = [name for name in Device.get_available_devices() if name != gpu]
    x = Tensor([1, 2, 3]) + 1
    for other in others:
        assert x.to(other).to(gpu).tolist() == x.to(other).tolist() == [2, 3, 4]


def test_threads_share_a_device_that_is_being_released(gpu):
    def work(number):
        for _ in range(10):
            assert (Tensor([number, 1, 2], gpu) + 1).tolist() == [number + 1, 2, 3]
            if not number:
                Device[gpu].release()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_a_kernel_is_timed_and_its_binary_can_be_given_back(gpu):
    (item,) = lower_schedule((Tensor([1, 2, 3]) + 1).schedule())
    assert 0 < item.run(wait=True) < 10
    twin = CompiledRunner(item.prg.p, item.prg.lib)
    assert run(twin, [0] * 3, [4, 5, 6])[0] == [5, 6, 7]
    with pytest.raises(CompileError, match="damaged"):
        CompiledRunner(item.prg.p, item.prg.lib[:-20])


def test_timed_launches_keep_their_places_among_the_others(gpu):
    place = parameter(0).index(special("gidx0", 4096))
    kernel = compiled(gpu, place.store(place.load(dtype=dtypes.int) * 3 + 1))
    buffer, expected = buffer_of(gpu, [0] * 4096), 0
    for turn in range(18):
        kernel([buffer], wait=turn % 3 == 1)
        expected = expected * 3 + 1
    assert (contents(buffer) == expected).all()


def test_errors_name_their_cause_and_leave_the_device_working(gpu):
    with pytest.raises(CompileError, match=r"could not compile.*\n.+"):
        Device[gpu].compiler.compile("nonsense")
    with pytest.raises(MemoryError, match=f"{gpu}.* {2**50} bytes"):
        Buffer(gpu, 2**50, dtypes.uint8).allocate()
    thread = special("lidx0", 4096)
    with pytest.raises((ValueError, CompileError)):
        run(compiled(gpu, parameter(0).index(thread).store(thread)), [0] * 4096)
    with pytest.raises(ValueError, match="bytes of local memory"):
        compiled(gpu, local("large", 2**29).index(thread).store(thread))
    with pytest.raises(RuntimeError, match="is absent"):
        (Tensor([1], gpu.partition(":")[0] + ":99") + 1).realize()
    assert (Tensor([1, 2, 3]) + 1).tolist() == [2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_that_it_cannot_use_the_driver(gpu):
    x = (Tensor([1, 2, 3]) + 1).realize()
    if not (child := os.fork()):
        try:
            x.tolist()
        except RuntimeError as error:
            del x
            os._exit("after a fork" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and x.tolist() == [2, 3, 4]


def test_the_cpu_stays_the_default_and_loads_no_driver():
    optional.linux("/proc")
    script = (
        "import uopc; (uopc.Tensor([1]) + 1).tolist(); maps = open('/proc/self/maps').read();"
        "print(uopc.Device.DEFAULT, any(x in maps for x in ('OpenCL', 'libcuda', 'amdhip')))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "DEV"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "CPU False\n"
