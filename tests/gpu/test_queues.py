"""What the queues of OpenCL and Vulkan are given, as a spy before the real loader sees it."""

import os
import subprocess
import sys

import optional
import pytest
from test_vendors import DOUBLES, HERE

LOADERS = {
    "CL": ("libOpenCL.so.1", "/usr/include/CL/cl.h"),
    "VULKAN": ("libvulkan.so.1", "/usr/include/vulkan/vulkan_core.h"),
}


def spied(folder, device, script, kernel_threads=1024):
    (name, header), gcc = LOADERS[device], optional.program("gcc")
    optional.file(header)
    optional.library("pocl" if device == "CL" else "vulkan_lvp")
    real = subprocess.check_output([gcc, f"-print-file-name={name}"], text=True).strip()
    # The spy has the loader's name, so it must need the real one by its path.
    build, stub = [gcc, "-shared", "-fPIC", "-Wl,--no-as-needed", "-o"], folder / "stub.so"
    subprocess.check_call([*build, stub, f"-Wl,-soname,{real}", "-xc", os.devnull])
    subprocess.check_call([*build, folder / name, f"-DSPY_{device}", DOUBLES / "spies.c", stub])
    environment = {"DEV": device, "LD_LIBRARY_PATH": folder, "KERNEL_THREADS": str(kernel_threads)}
    command = [sys.executable, "-uc", script]
    return subprocess.check_output(
        command, env=os.environ | environment, cwd=HERE.parent, text=True
    )


BATCHES = """
import numpy as np
from uopc import Device, Tensor
from uopc.engine.realize import lower_schedule
x = Tensor(np.ones(({side}, {side}), np.float32))
for result, count in ((x[0] + 1, 128), (x @ x, 6)):
    (item,) = lower_schedule(result.schedule())
    item.run(wait=True)
    Device[x.device].synchronize()
    print("begin")
    for _ in range(count):
        item.run()
    print("end")
"""


@pytest.mark.parametrize(("name", "side", "most"), [("CL", 160, 32), ("VULKAN", 768, 64)])
def test_work_starts_unasked_in_batches_that_are_bounded_by_work(tmp_path, name, side, most):
    small, large = (
        [int(size) for size in part.partition("end")[0].split("batch of")[1:]]
        for part in spied(tmp_path, name, BATCHES.format(side=side)).split("begin")[1:]
    )
    assert len(small) >= 2 and max(small) == most
    assert large == [1] * 6


SMALL_GROUPS = """
import numpy as np
from handbuilt import *
from uopc import Tensor
a = np.arange(64 * 512, dtype=np.float32).reshape(64, 512) % 7
x, powers = Tensor(a), np.exp(a)
results = x + 1, x.sum(1), x @ x.T, x.softmax(1)
Tensor.realize(*results)
for found, wanted in zip(results, (a + 1, a.sum(1), a @ a.T, powers / powers.sum(1)[:, None])):
    assert np.allclose(found.numpy(), wanted)
thread = special("lidx0", 64)
try:
    run(compiled("CL", parameter(0).index(thread).store(thread)), [0] * 64)
except ValueError as error:
    print(error)
"""


def test_opencl_schedules_again_for_a_kernels_own_limit_or_names_it(tmp_path):
    output = spied(tmp_path, "CL", SMALL_GROUPS, kernel_threads=48)
    assert "groups of 64 threads, but CL allows 48 for this kernel" in output
