"""Devices, buffers, programs and caches."""

import array
import inspect
import os
import shlex
import shutil
import signal
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handbuilt import (
    barrier,
    buffer_of,
    compiled,
    contents,
    integer,
    local,
    loop,
    parameter,
    run,
    spec_of,
    special,
)
from processes import in_new_process, output_of, start_process

from uopc import Device, GlobalCounters, Tensor, Variable, _core, dtypes
from uopc.device import Buffer, is_dtype_supported
from uopc.dtype import DTYPES_DICT
from uopc.engine.realize import CompiledRunner, ExecItem, Runner
from uopc.ops import GroupOp, Ops
from uopc.renderer import ProgramSpec, Renderer

out, source = parameter(0), parameter(1)


def doubling(length):
    i = loop(length)
    return out.index(i).store(source.index(i).load() * 2)


def test_names_of_devices():
    names = ["cpu", "Clang:0", "interp:1", "PYTHON", "python:2", None]
    expected = ["CPU", "CLANG", "INTERP:1", "INTERP", "INTERP:2", Device.DEFAULT]
    assert list(map(Device.canonicalize, names)) == expected
    assert Device["python:0"] is Device["INTERP"] is not Device["INTERP:1"]
    assert {"CPU", "CLANG", "INTERP"} <= set(Device)
    assert "INTERP" in Device.get_available_devices()


def test_the_default_device_can_be_assigned(monkeypatch):
    monkeypatch.setattr(Device, "DEFAULT", "python")
    assert Device.DEFAULT == Tensor(1).device == "INTERP"


@pytest.mark.parametrize(("given", "expected"), [("", "CPU"), ("python", "INTERP")])
def test_dev_chooses_the_default_device(given, expected):
    assert in_new_process("import uopc; print(uopc.Device.DEFAULT)", DEV=given) == [expected]


def test_a_renderer_describes_its_device(device):
    renderer = Device[device].renderer
    assert isinstance(renderer, Renderer) and renderer.device == device
    assert renderer.has_shared and renderer.shared_max > 0 and renderer.supports_float4
    assert renderer.has_local == (device not in ("CPU", "CLANG"))
    assert len(renderer.global_max) == len(renderer.local_max) == 3
    assert set(renderer.tensor_cores) <= {dtypes.half, dtypes.bfloat16}
    assert renderer.has_local or not renderer.tensor_cores
    assert renderer.extra_matcher is None
    assert {Ops.ADD, Ops.SHL, Ops.SHR, Ops.SQRT} <= set(renderer.code_for_op) <= GroupOp.ALU
    assert renderer.code_for_op[Ops.ADD]("a", "b", dtypes.int) == "(a+b)"
    assert renderer.supported_dtypes() == set(DTYPES_DICT.values())
    assert is_dtype_supported(dtypes.half.vec(4)) and is_dtype_supported("double", device)
    assert not is_dtype_supported(dtypes.void, device)


def test_releasing_a_device_keeps_its_tensors_and_kernels(device):
    kept, runner = Tensor([1, 2]).realize(), compiled(device, doubling(2))
    Device[device].synchronize()
    Device[device].release()
    assert kept.tolist() == [1, 2] and run(runner, [0, 0], [3, 4])[0] == [6, 8]
    assert Device[device].allocator.alloc(24).as_buffer().nbytes == 24


def test_a_buffer(device):
    buffer = Buffer(device.lower(), 3, dtypes.short)
    assert (buffer.device, buffer.size, buffer.dtype, buffer.nbytes) == (device, 3, dtypes.short, 6)
    assert not buffer.is_allocated() and buffer.allocate() is buffer
    assert buffer.copyin(memoryview(array.array("h", [1, -2, 3]))) is buffer
    assert buffer.ensure_allocated() is buffer
    target = np.zeros(3, np.int16)
    buffer.copyout(target.data)
    assert target.tolist() == buffer.as_buffer().cast("h").tolist() == [1, -2, 3]
    assert Buffer(device, 0, dtypes.int).allocate().copyin(memoryview(b"")).as_buffer() == b""


def test_copies_take_any_format_and_layout(device):
    buffer, grid = Buffer(device, 6, dtypes.int).allocate(), np.arange(12, dtype=np.int32)
    grid = grid.reshape(3, 4)
    records = np.frombuffer(grid[:2, :3].tobytes(), [("Offset", "u2"), ("rest", "u2")]).copy()
    halves = np.arange(12, dtype=np.float16)
    for given in (grid[:, ::2], grid[:2, :3].T, grid[::-1, 1:3], halves, records):
        assert buffer.copyin(given.data).as_buffer() == given.tobytes()
        expected = given.tobytes()
        given[...] = 0
        buffer.copyout(given.data)
        assert given.tobytes() == expected


def test_freed_memory_is_used_again(device):
    def address(tensor):
        return tensor.numpy().ctypes.data

    values = Tensor(np.ones(10_000, np.float32))
    Device[device].release()
    first = address(values + 1)
    held = np.ones(10_000, np.float32)  # would take the block if the C library had it back
    assert address(values + 2) == first != held.ctypes.data and first % 64 == 0


def test_a_fused_expression_allocates_only_its_output(device):
    x, y = Tensor.ones(1000).contiguous().realize(), Tensor.arange(1000.0).realize()
    before = GlobalCounters.mem_used
    (item,) = (result := ((x * y + 2).sqrt() - x).relu()).schedule()
    result.realize()
    assert GlobalCounters.mem_used - before == 4000 and len(item.bufs) == 3


def test_a_program_spec_derives_its_signature(device):
    n, scale = Variable("n", 1, 4), Variable("a_scale", -9, 9)
    i = special("gidx0", n) * 2 + special("gidx2", 2)
    spec = spec_of(device, parameter(5).index(i).store(parameter(2).index(i).load() * scale))
    assert (spec.vars, spec.globals, spec.outs) == ([scale, n], [2, 5], [5])
    assert (spec.global_size, spec.local_size) == ([n, 1, 2], [1, 1, 1])
    runner = CompiledRunner(spec)
    assert runner.p is spec and isinstance(runner, Runner)
    assert run(runner, range(8), [0] * 8, values={n: 2, scale: -3})[1] == [
        0,
        -3,
        -6,
        -9,
        0,
        0,
        0,
        0,
    ]
    bare = ProgramSpec("bare", "text", device, global_size=(2, 1, 1))
    assert (bare.uops, bare.vars, bare.mem_estimate, bare.global_size) == (None, [], 0, [2, 1, 1])


@pytest.mark.parametrize("dtype", [dtypes.bool, dtypes.int8, dtypes.uint64, dtypes.half], ids=repr)
def test_variables_of_any_type_reach_a_kernel(device, dtype):
    given = Variable("given", dtypes.min(dtype), dtypes.max(dtype), dtype)
    runner = compiled(device, parameter(0, dtype).index(0).store(given))
    for value in (dtypes.min(dtype), dtypes.max(dtype), dtypes.as_const(1.5, dtype)):
        assert run(runner, np.zeros(1, dtype.fmt), values={given: value}) == [[value]]


def test_a_runner_times_itself_only_if_asked(device):
    runner = compiled(device, doubling(1))
    buffers = [buffer_of(device, [0]), buffer_of(device, [1])]
    assert runner(buffers, {}) is None and runner(buffers, {}, wait=True) > 0


def test_a_runner_of_ones_own():
    class Fill(Runner):
        def __call__(self, rawbufs, var_vals=None, wait=False):
            rawbufs[0].copyin(memoryview(bytes([7, 7])))

    buffer = Buffer("INTERP", 2, dtypes.uint8)
    ExecItem(Fill("fill", "INTERP"), [buffer]).run()
    assert contents(buffer).tolist() == [7, 7]


def test_a_compiled_kernel_can_be_kept_and_given_back(device, monkeypatch):
    spec = spec_of(device, doubling(3))
    kept = [CompiledRunner(spec).lib, Device[device].compiler.compile(spec.src)]
    monkeypatch.setenv("UOPC_CC", "no-such-compiler")
    for lib in kept:
        assert run(CompiledRunner(spec, lib), [0] * 3, [1, 2, 3])[0] == [2, 4, 6]


def test_kernels_run_from_several_threads_at_once(device):
    i, j = special("gidx0", 16), loop(64)
    runner = compiled(device, out.index(i * 64 + j).store(source.index(j).load() + i))

    def work(k):
        return run(runner, [0] * 1024, [k] * 64)[0], (Tensor([k], device) * 3).item()

    with ThreadPoolExecutor(4) as threads:
        for k, (grid, tripled) in enumerate(threads.map(work, range(40))):
            assert grid == np.repeat(np.arange(16) + k, 64).tolist() and tripled == 3 * k


# The reference device checks what no other can.


@pytest.mark.parametrize("offset", [-1, 4, 2**31 - 1])
def test_interp_checks_offsets_that_come_from_data(offset):
    at, shared = source.index(0).load(), local("shared", 4)
    cases = {
        f"writes element {offset} of buffer 0, which has 4": out.index(at).store(at),
        f"reads element {offset} of buffer 0": source.index(0).store(out.index(at).load()),
        f"reads element {offset} of shared": out.index(0).store(shared.index(at).load()),
    }
    for message, store in cases.items():
        with pytest.raises(IndexError, match=message):
            run(compiled("INTERP", store), [0] * 4, [offset])


def test_interp_checks_each_lane():
    store = out.index(source.index(0).load()).store(integer(1).broadcast(4))
    with pytest.raises(IndexError, match="element 4 of buffer 0"):
        run(compiled("INTERP", store), [0] * 4, [1])


def test_interp_shows_local_memory_that_was_never_written():
    unwritten = local("shared", 1, dtypes.float).index(0).load()
    runner = compiled("INTERP", parameter(0, dtypes.float).index(0).store(unwritten))
    assert np.isnan(run(runner, np.zeros(1, np.float32))).all()


def test_interp_finds_a_barrier_that_only_some_threads_reach():
    thread, shared = special("lidx0", 4), local("shared", 4)
    trips = loop(thread)
    met = barrier(shared.index(thread).store(trips))
    with pytest.raises(RuntimeError, match="same barrier"):
        run(compiled("INTERP", out.index(thread).store(shared.index(0).load(met))), [0] * 4)


def test_interp_limits_a_work_group():
    thread = special("lidx0", 64) * 32 + special("lidx1", 32)
    with pytest.raises(ValueError, match="at most 1024 threads"):
        run(compiled("INTERP", out.index(0).store(thread)), [0])


# The C compiler and the caches in front of it.


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UOPC_CACHE_DIR", str(tmp_path / "cache"))
    _core.clear_programs()
    return tmp_path / "cache"


@pytest.fixture
def calls(clang, cache, tmp_path, monkeypatch):
    """A function that counts the compiler's runs since it was last called."""
    real = next(filter(None, map(shutil.which, (os.getenv("UOPC_CC", ""), "cc", "gcc", "clang"))))
    wrapper, log = tmp_path / "the compiler; $0", tmp_path / "calls"
    wrapper.write_text(
        f'#!/bin/sh\necho >>{shlex.quote(str(log))}\nexec {shlex.quote(real)} "$@"\n'
    )
    wrapper.chmod(0o700)
    log.touch()
    monkeypatch.setenv("UOPC_CC", str(wrapper))

    def count():
        lines = log.read_text().count("\n")
        log.write_text("")
        return lines

    return count


def compute(steps=3):
    """Runs a schedule with a different kernel for each step."""
    values = Tensor([1, 2, 3], "CLANG")
    for step in range(steps):
        values = (values + (step + 1)).contiguous()
    GlobalCounters.reset()
    assert values.tolist() == [k + steps * (steps + 1) // 2 for k in (1, 2, 3)]
    assert GlobalCounters.kernel_count == steps


def test_a_schedules_new_kernels_share_one_call_of_the_compiler(calls):
    compute(4)
    assert calls() == 1
    compute(7)
    assert calls() == 1


def test_the_memory_cache_needs_no_disk(calls, cache):
    compute()
    shutil.rmtree(cache)
    compute()
    assert calls() == 1 and not cache.exists()


def test_the_disk_cache_serves_another_process(calls, cache):
    compute()
    assert calls() == 1 and len(list(cache.iterdir())) == 3
    code = "import uopc; print(*(uopc.Tensor([5, 6, 7], 'CLANG') + 2).tolist())"
    assert in_new_process(code) == ["7", "8", "9"] and calls() == 0


def test_another_compiler_does_not_get_the_first_ones_code(calls):
    compute()
    with open(os.environ["UOPC_CC"], "a") as script:
        script.write("# upgraded\n")
    _core.clear_programs()
    compute()
    assert calls() == 2


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "one bit": lambda data: data[:4100] + bytes([data[4100] ^ 1]) + data[4101:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(calls, cache, damage):
    compute(1)
    (entry,) = cache.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    for expected in (2, 0):
        _core.clear_programs()
        compute(1)
        assert calls() == expected


def test_an_entry_for_another_kernel_is_not_run(calls, cache):
    compute(1)
    (first,) = cache.iterdir()
    compute(2)
    (second,) = set(cache.iterdir()) - {first}
    first.write_bytes(second.read_bytes())
    _core.clear_programs()
    compute(1)
    assert calls() == 3


@pytest.mark.parametrize("state", ["off", "a file", "under a file", "writable by all"])
def test_a_cache_that_cannot_be_used_only_misses(calls, cache, state, monkeypatch):
    if state == "writable by all":
        cache.mkdir()
        cache.chmod(0o777)
    else:
        cache.write_text("mine")
        path = {"off": "", "a file": cache, "under a file": cache / "inner"}[state]
        monkeypatch.setenv("UOPC_CACHE_DIR", str(path))
    for _ in range(2):
        _core.clear_programs()
        compute(1)
    assert calls() == 2
    assert not list(cache.iterdir()) if cache.is_dir() else cache.read_text() == "mine"


def test_a_read_only_cache_is_still_read(calls, cache):
    compute(1)
    cache.chmod(0o500)
    _core.clear_programs()
    compute(1)
    assert calls() == 1
    compute(2)
    assert calls() == 1
    cache.chmod(0o700)


def test_where_the_cache_goes_and_that_nothing_else_is_left(calls, tmp_path, monkeypatch):
    temporary = tmp_path / "it's temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    monkeypatch.delenv("UOPC_CACHE_DIR")
    compute(1)
    assert [path.suffix for path in (tmp_path / "caches/uopc").iterdir()] == [".uopc"]
    assert not list(temporary.iterdir())


def test_the_cache_is_otherwise_where_the_system_keeps_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("UOPC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    caches = "Library/Caches" if sys.platform == "darwin" else ".cache"
    assert _core.cache_directory() == str(tmp_path / caches / "uopc")


COMPUTE = "from uopc import GlobalCounters, Tensor\n" + inspect.getsource(compute)


def test_eight_processes_share_the_cache(calls, cache):
    processes = [start_process(COMPUTE + f"compute({2 + k % 3})") for k in range(8)]
    assert list(map(output_of, processes)) == [[]] * 8 and calls() > 0
    compute(4)
    assert calls() == 0
    assert [entry.stat().st_mode & 0o777 for entry in cache.iterdir()] == [0o600] * 4
    assert cache.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_write_that_is_cut_short_leaves_no_entry(calls, cache, killed, tmp_path):
    # The library is as large as a file may be, and its entry would be larger by the checksum.
    compute(1)
    (entry,) = cache.iterdir()
    code = f"""
    import resource, signal
    signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, ({entry.stat().st_size - 1},) * 2)
    compute(1)
    """
    entry.unlink()
    process = start_process(COMPUTE + textwrap.dedent(code), TMPDIR=str(tmp_path))
    process.communicate()
    assert process.returncode == (-signal.SIGXFSZ if killed else 0)
    assert not entry.exists() and len(list(cache.iterdir())) == killed
    _core.clear_programs()
    compute(1)
    assert calls() == 3 and entry.exists()


def test_the_cache_is_trimmed_to_its_newest_entries(calls, cache):
    cache.mkdir(0o700)
    for age in range(5):
        with open(path := cache / f"{age:032x}.uopc", "wb") as file:
            file.truncate(100 << 20)
        os.utime(path, (1000 - age,) * 2)
    (cache / "mine").write_text("not an entry")
    in_new_process(COMPUTE + "compute(1)")
    kept = sorted(path.name.lstrip("0") for path in cache.iterdir() if path.stat().st_mtime <= 1000)
    assert kept == [".uopc", "1.uopc"] and (cache / "mine").exists()
