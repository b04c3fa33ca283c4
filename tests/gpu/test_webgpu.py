"""WEBGPU, on lavapipe unless there is a GPU."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest
from handbuilt import barrier, compiled, integer, local, loop, parameter, run, special
from test_vendors import CSRC, agrees

from uopc import Device, Tensor, UOp, Variable, dtypes
from uopc.device import Buffer, CompileError
from uopc.ops import Ops

TESTS = Path(__file__).parents[1]


@pytest.fixture
def header():
    return Path(optional.package("wgpu").__file__).parent / "resources/wgpu.h"


@pytest.fixture
def webgpu(header):
    optional.library("vulkan_lvp")
    assert Device["WEBGPU"].why_absent is None
    return "WEBGPU"


def test_a_part_of_the_device_suite(webgpu):
    chosen = "WEBGPU and (ops_in_kernels and -1- and not double or test_gpu_runtime)"
    files = [TESTS / "codegen/test_arithmetic.py", TESTS / "gpu/test_gpu_runtime.py"]
    options = ["-o", "addopts=", "-p", "no:cacheprovider", "--device", webgpu, "-k", chosen]
    outcome = subprocess.run([sys.executable, "-m", "pytest", *options, *files], capture_output=True)
    assert outcome.returncode == 0, outcome.stdout.decode()


def test_declarations_agree_with_the_header(header, tmp_path):
    ours = (CSRC / "runtime/gpu/webgpu/structures.h").read_text()
    checks = ['#include "runtime/gpu/webgpu/webgpu.def"']
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", ours, re.S):
        members = re.findall(r"\b(?!unused_)(\w+);", body)
        facts = ["sizeof({})", "alignof({})"]
        facts += [f"offsetof({{}}, {x})" for x in members] + [f"sizeof({{}}::{x})" for x in members]
        checks += [f"static_assert({x.format(name)} == {x.format(f'Our{name}')});" for x in facts]
    assert len(checks) > 200
    (tmp_path / "ours.h").write_text(ours.replace("WGPU", "OurWGPU"))
    assert agrees(tmp_path, [header, tmp_path / "ours.h"], "\n".join(checks))


def test_without_the_package_it_says_what_to_install(webgpu):
    script = "import sys, uopc; sys.path.clear(); print(uopc.Device['WEBGPU'].why_absent)"
    assert "uopc[webgpu]" in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint16], ids=str)
def test_threads_that_share_a_word_keep_each_others_elements(webgpu, dtype):
    thread, shared = special("lidx0", 61), local("shared", 61, dtype)
    stored = shared.index(thread).store(parameter(1, dtype).index(thread).load())
    value = UOp(Ops.LOAD, dtype, (shared.index(60 - thread), barrier(stored)))
    reverse = compiled(webgpu, parameter(0, dtype).index(thread + 1).store(value))
    values = np.arange(-30, 31).astype(dtype.fmt)
    found = run(reverse, np.full(63, 7, dtype.fmt), values)[0]
    assert found == [7, *values[::-1].tolist(), 7]


def test_floats_are_computed_as_written(webgpu):
    values = np.array([1e-8, 1, np.inf, np.nan, -0.0], np.float32)
    x = Tensor(values, webgpu)
    with np.errstate(invalid="ignore"):
        for f in (lambda x: x - x, lambda x: x * 0, lambda x: x + 1 - 1, lambda x: x - np.inf):
            assert repr(f(x).tolist()) == repr(f(values).tolist())


def test_one_threads_long_loop_is_right_or_refused(webgpu):
    step, total = loop(length := Variable("n", 0, 10**6)), parameter(0).index(0)
    term = parameter(1).index(step).load()
    so_far = UOp(Ops.DEFINE_ACC, dtypes.int, (integer(0), step), (0,))
    count = compiled(webgpu, total.store(so_far.assign(so_far + term)))
    ones = np.ones(10**6, np.int32)
    for trips in (10**6, 65536, 65535, 65534, 65533, 65000, 0):
        try:
            assert run(count, [0], ones, values={length: trips})[0] == [trips]
        except RuntimeError as error:
            assert trips > 65000 and "lavapipe stops a thread's loops" in str(error)


def test_one_shader_serves_every_size_of_group(webgpu):
    thread = special("lidx0", size := Variable("n", 1, 8))
    fill = compiled(webgpu, parameter(0).index(thread).store(size))
    for n in (3, 8, 3):
        assert run(fill, [0] * 8, values={size: n})[0] == [n] * n + [0] * (8 - n)


def test_transfers_need_not_be_whole_words_or_fit_the_staging_buffer(webgpu):
    values = np.random.default_rng(0).integers(0, 256, 2**24 + 3, np.uint8)
    buffer = Buffer(webgpu, len(values), dtypes.uint8).allocate().copyin(values.data)
    assert bytes(buffer.as_buffer()) == values.tobytes()


def test_the_adapters_limits_are_named(webgpu):
    total = sum(parameter(i).index(0).load() for i in range(1, 200))
    with pytest.raises(CompileError, match="binds 201 buffers, and the adapter allows"):
        compiled(webgpu, parameter(0).index(0).store(total))
    with pytest.raises(MemoryError, match="one buffer can have at most"):
        Buffer(webgpu, 2**33, dtypes.uint8).allocate()


def test_a_tensor_program_is_cut_to_fit_the_bindings(webgpu):
    terms = [Tensor([i, 1], webgpu) for i in range(70)]
    assert sum(terms).tolist() == [sum(range(70)), 70]
