"""WEBGPU, on lavapipe unless there is a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest
import test_vulkan
from handbuilt import barrier, compiled, integer, local, parameter, run, spec_of, special
from test_vendors import CSRC, DOUBLES, agrees

from uopc import Device, Tensor, UOp, Variable, dtypes
from uopc.device import Buffer, CompileError
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops
from uopc.renderer import ProgramSpec

TESTS = Path(__file__).parents[1]


@pytest.fixture
def header():
    return Path(optional.package("wgpu").__file__).parent / "resources/wgpu.h"


@pytest.fixture
def webgpu(header):
    optional.library("vulkan_lvp")
    assert Device["WEBGPU"].why_absent is None
    return "WEBGPU"


@pytest.fixture
def on_lesser(webgpu, header, tmp_path):
    """Runs Python on an adapter that has only what the standard promises, and gives its output."""
    name = "libwgpu_native-release.so"
    command = [optional.program("gcc"), "-shared", "-fPIC", DOUBLES / "lesser_wgpu.c", "-o"]
    command += [tmp_path / name, "-I", header.parent, "-Wl,--no-as-needed", header.parent / name]
    subprocess.run(command, check=True)

    def python(*arguments, **environment):
        environment |= {"LD_LIBRARY_PATH": str(tmp_path), "PYTEST_ADDOPTS": "-p no:cacheprovider"}
        outcome = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
        return outcome.stdout

    return python


def test_everyday_programs_need_only_the_standard(on_lesser):
    on_lesser("-m", "pytest", TESTS / "gpu/on_lesser_webgpu.py")


def test_another_version_of_the_library_is_refused(on_lesser):
    script = "import uopc; print(uopc.Device['WEBGPU'].why_absent)"
    assert "and found 29.0.0" in on_lesser("-c", script, VERSION="0x1d000000")


def test_declarations_agree_with_the_header(header, tmp_path):
    ours = (CSRC / "runtime/gpu/webgpu/structures.h").read_text()
    checks = [(CSRC / "runtime/gpu/webgpu/webgpu.def").read_text()]
    checks[0] = re.sub(
        r"FUNCTION\((\w+), (\w+), void\)", r"static_assert(Like<\1>::is(\2));", checks[0]
    )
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
    test_vulkan.test_one_threads_long_loop_is_right_or_refused(webgpu)


def test_long_reductions_stay_below_the_limit_on_loops(webgpu):
    values = np.arange(10**6) % 7
    x = Tensor(values, webgpu)
    assert x.reshape(-1, 2).sum(0).tolist() == values.reshape(-1, 2).sum(0).tolist()
    np.testing.assert_array_equal(x.cumsum().numpy(), values.cumsum())


def test_one_shader_serves_every_size_of_group(webgpu):
    thread = special("lidx0", size := Variable("n", 1, 8))
    fill = compiled(webgpu, parameter(0).index(thread).store(size))
    for n in (3, 8, 3):
        assert run(fill, [0] * 8, values={size: n})[0] == [n] * n + [0] * (8 - n)


def test_transfers_need_not_be_whole_words_or_fit_the_staging_buffer(webgpu):
    values = np.random.default_rng(0).integers(0, 256, 2**24 + 3, np.uint8)
    buffer = Buffer(webgpu, len(values), dtypes.uint8).allocate().copyin(values.data)
    assert bytes(buffer.as_buffer()) == values.tobytes()


def test_a_buffer_that_cannot_be_bound_is_refused(webgpu):
    with pytest.raises(MemoryError, match="one buffer can have at most"):
        Buffer(webgpu, 2**33, dtypes.uint8).allocate()


def test_more_buffers_than_bindings(webgpu):
    """Of every width, all read and half of them written. The last element of each is left alone."""
    types = [dtypes.int8, dtypes.int64, dtypes.uint16, dtypes.float32] * 35
    thread, step = special("lidx0", 5), Variable("step", 0, 9)
    places = [parameter(i, dtype).index(thread) for i, dtype in enumerate(types)]
    sums = [
        a.load() + (b.load().cast(dtypes.int) + step).cast(t)
        for a, b, t in zip(places[:70], places[70:], types, strict=False)
    ]
    kernel = compiled(webgpu, *map(UOp.store, places, sums))
    arrays = [(np.arange(6) + i % 50).astype(dtype.fmt) for i, dtype in enumerate(types)]
    wanted = [x.tolist() for x in arrays]
    for i in range(70):
        wanted[i][:5] = (arrays[i] + arrays[70 + i] + 3)[:5].tolist()
    assert run(kernel, *arrays, values={step: 3}) == wanted


def test_division_of_64_bits(webgpu):
    """Operands of every length, whose digits of 16 bits are often at their limits."""
    rng = np.random.default_rng(0)
    edges = rng.choice([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFE, 0xFFFF], (2, 200_000, 4))
    digits = np.where(rng.random(edges.shape) < 0.6, edges, rng.integers(0, 2**16, edges.shape))
    a, b = digits.astype(np.uint16).view(np.uint64)[..., 0]
    b = np.maximum(b >> rng.integers(0, 64, b.shape, np.uint64), 1)
    np.testing.assert_array_equal((Tensor(a, webgpu) // Tensor(b, webgpu)).numpy(), a // b)
    np.testing.assert_array_equal((Tensor(a, webgpu) % Tensor(b, webgpu)).numpy(), a % b)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("let ", "lett ", "could not compile"),
        ("uopc_kernel", "other", "entry point"),
        ("@binding(1)", "@binding(7)", "binding: 7"),
        ("@workgroup_size(size_x", "@workgroup_size(99999", "Workgroup size"),
        ("alias b32", "// The buffers' bindings: 9w\nalias b32", "gives buffer 0 no binding"),
        ("alias b32", "// The buffers' bindings: 1w 1r\nalias b32", "takes 2 buffers"),
        ("alias b32", "// var<storage, read_write> \n" * 200, "binds 202 buffers, and the adapter"),
    ],
    ids=range(7),
)
def test_wrong_source_is_an_error(webgpu, old, new, message):
    spec = spec_of(webgpu, parameter(0).index(0).store(integer(5)))
    with pytest.raises((CompileError, RuntimeError), match=message):
        run(CompiledRunner(ProgramSpec("k", spec.src.replace(old, new), webgpu, spec.uops)), [0])
    assert run(CompiledRunner(spec), [0]) == [[5]]
