"""The pages that hold machine code, and the choice of instruction set."""

import os
import platform
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from handbuilt import compiled, integer, loop, parameter, run, spec_of
from optional import program as tool

import uopc
from uopc import Device, Variable, _core
from uopc.device import CompileError
from uopc.engine.realize import CompiledRunner
from uopc.renderer import ProgramSpec

DESCRIBE = "import uopc; print(uopc.Device['CPU'].description)"
IS_X86 = platform.machine() == "x86_64"
needs_x86_linux = pytest.mark.skipif(
    not IS_X86 or sys.platform != "linux", reason="needs x86-64 Linux"
)
needs_machine_code = pytest.mark.skipif(
    "machine code" not in Device["CPU"].description, reason="CPU is CLANG here"
)


def python(*arguments, under=(), **environment):
    """What a new process prints."""
    paths = os.pathsep.join(map(str, (Path(uopc.__file__).parents[1], Path(__file__).parents[1])))
    # This would make NumPy use instructions that an emulated processor lacks.
    inherited = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    done = subprocess.run(
        [*under, sys.executable, *map(textwrap.dedent, arguments)],
        env=inherited | {"PYTHONPATH": paths, "DEV": "", "UOPC_ISA": ""} | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def storing(value):
    return compiled("CPU", parameter(0).index(0).store(integer(value)))


def code_mappings():
    """The bytes that are executable and not from a file, and how many of those are in memory."""
    mappings = re.findall(
        r"^\w+-\w+ r-xp \w+ 00:00 0 *\nSize: +(\d+).*?^Rss: +(\d+)",
        Path("/proc/self/smaps").read_text(),
        re.M | re.S,
    )
    return [sum(1024 * int(mapping[i]) for mapping in mappings) for i in (0, 1)]


@needs_x86_linux
@needs_machine_code
def test_no_page_is_ever_writable_and_executable(tmp_path):
    code = """
        import ctypes, mmap
        mmap.mmap(-1, 12345)  # a mark in the log, because some builds of ctypes make such a page
        from machine.test_machine_code_runtime import run, storing
        assert all(run(storing(k), [0]) == [[k]] for k in range(50))
    """
    log = tmp_path / "log"
    python("-c", code, under=[tool("strace"), "-f", "-e", "mmap,mprotect", "-o", log])
    assert len(re.findall(r"mprotect.*PROT_EXEC", log.read_text())) >= 50
    assert "PROT_WRITE|PROT_EXEC" not in log.read_text().split("NULL, 12345,")[1]


@needs_x86_linux
@needs_machine_code
def test_code_is_packed_and_reclaimed():
    code = """
        from machine.test_machine_code_runtime import code_mappings, run, storing
        kernels = [storing(k) for k in range(16384)]
        print(*code_mappings())
        kernels = kernels[::1024]
        print(*code_mappings())
        assert [run(kernel, [0]) for kernel in kernels] == [[[k]] for k in range(0, 16384, 1024)]
        del kernels
        print(*code_mappings())
    """
    _, full, _, sparse, left, _ = map(int, python("-c", code).split())
    assert 16384 * 16 <= full <= 16385 * 64 + 4096
    assert sparse <= 17 * 4096 and left <= 256 * 1024


def test_kernels_are_added_while_another_runs():
    n = Variable("n", 0, 2**30)
    slow = compiled("CPU", parameter(0).index(loop(n) & 1).store(loop(n)))
    with ThreadPoolExecutor(1) as thread:
        running, count = thread.submit(run, slow, [0, 0], values={n: 2**28}), 0
        while not running.done():
            assert run(storing(count := count + 1), [0]) == [[count]]
    assert running.result() == [[2**28 - 2, 2**28 - 1]]


@needs_machine_code
def test_a_forked_child_has_code_of_its_own():
    code = """
        import os
        from machine.test_machine_code_runtime import run, storing
        first, child = storing(1), os.fork()
        second = storing(2 if child else 3)
        print(os.waitpid(child, 0)[1] if child else "child", run(first, [0]), run(second, [0]))
    """
    assert python("-c", code).splitlines() == ["child [[1]] [[3]]", "0 [[1]] [[2]]"]


@needs_machine_code
def test_a_binary_runs_without_its_uops_unless_it_is_damaged():
    spec = spec_of("CPU", parameter(0).index(0).store(integer(7)))
    bare, lib = ProgramSpec("bare", spec.src, "CPU"), CompiledRunner(spec).lib
    assert run(CompiledRunner(bare, lib), [0]) == [[7]]
    for damaged in (b"", lib[:20], lib[:-1], lib[:-1] + b"\x90", spec.src.encode()):
        with pytest.raises(CompileError, match="not made for CPU"):
            CompiledRunner(bare, damaged)
    with pytest.raises(CompileError, match="not source text"):
        CompiledRunner(bare)


@needs_machine_code
def test_perf_gets_names_only_on_request():
    code = """
        import ctypes, os, pathlib
        from handbuilt import compiled, integer, parameter
        kernel = compiled("CPU", parameter(0).index(0).store(integer(1)), name="two\\nlines")
        path = pathlib.Path(f"/tmp/perf-{os.getpid()}.map")
        if path.exists():
            start, size, name = path.read_text().split()
            path.unlink()
            print(name, kernel.lib.endswith(ctypes.string_at(int(start, 16), int(size, 16))))
    """
    assert python("-c", code, UOPC_PERF_MAP="1").split() == ["two_lines", "True"]
    assert python("-c", code, UOPC_PERF_MAP="") == ""


@needs_machine_code
def test_debug_4_prints_assembly():
    output = python("-c", "import uopc; (uopc.Tensor([1.0] * 8) * 3).realize()", DEBUG="4")
    assert re.search(r"^ +\w+: +(vmulps ymm|fmul v)", output, re.M)


@needs_machine_code
@pytest.mark.parametrize("isa", ["", "AVX2" if IS_X86 else "NEON"])
def test_no_compiler_is_needed(isa):
    output = python("-m", "uopc", PATH="/nonexistent", UOPC_CC="", UOPC_ISA=isa)
    assert re.search(rf"CPU +(x86-64|AArch64) machine code, {isa.lower()}", output)
    assert re.search(r"CLANG +absent", output) and "on CPU" in output and "matches" in output


@needs_x86_linux
@needs_machine_code
def test_the_instruction_set_is_the_best_that_linux_reports():
    flags = set(re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.M)[0].split())
    has_avx512 = {f"avx512{part}" for part in ("f", "bw", "dq", "vl", "cd")} <= flags
    output = python("-c", DESCRIBE)
    level, vnni = ("avx512", "avx512_vnni") if has_avx512 else ("avx2", "avx_vnni")
    assert f", {level}{'+vnni' * (vnni in flags)}," in output


def test_a_cap_for_another_architecture_caps_nothing():
    assert python("-c", DESCRIBE, UOPC_ISA="neon+dot" if IS_X86 else "avx2") == python(
        "-c", DESCRIBE
    )


@pytest.mark.parametrize("name", ["neon+vnni", "avx2+dot", "neon+", "baseline+fp16", "+dot", "neo"])
def test_what_is_no_instruction_set_is_refused(name):
    with pytest.raises(ValueError, match="UOPC_ISA must be"):
        _core.machine_code(storing(1).p.uops, name)


@pytest.mark.skipif("QEMU_CPU" not in os.environ or IS_X86, reason="needs tests/aarch64")
@pytest.mark.parametrize(("cpu", "isa"), [("cortex-a53", "neon"), ("neoverse-n1", "neon+fp16+dot")])
def test_an_arm_processor_gets_what_it_has(cpu, isa):
    assert f"AArch64 machine code, {isa}," in python("-c", CHECK_UNDER_QEMU, QEMU_CPU=cpu)


X86_LEVELS = "avx2", "avx2+vnni", "avx512", "avx512+vnni"
ARM_LEVELS = "neon", "neon+dot", "neon+dot+i8mm"


@pytest.mark.parametrize("isa", ["baseline", *(X86_LEVELS if IS_X86 else ARM_LEVELS)])
def test_products_of_bytes_at_each_level(clang, isa):
    code = f"""
    from properties import check_byte_products
    for seed in range(100, {120 if isa == "baseline" else 250}):
        check_byte_products(seed, "CLANG" if seed % 15 == 0 else "CPU")
    """
    python("-c", code, UOPC_ISA=isa)


CHECK_UNDER_QEMU = """
    import uopc
    x = uopc.Tensor.arange(37.0)
    assert (x * x + 1).sum().item() == sum(k * k + 1 for k in range(37))
    print(uopc.Device["CPU"].description)
"""


@needs_x86_linux
def test_a_haswell_runs_machine_code():
    code = (
        CHECK_UNDER_QEMU
        + """
    from machine.random_kernels import random_case
    for case in map(random_case, range(10)):
        case.check(case.on_device("CPU"))
    """
    )
    output = python("-c", code, under=[tool("qemu-x86_64"), "-cpu", "Haswell"], PATH="/nonexistent")
    assert "machine code, avx2" in output


# NumPy itself needs the extensions that are added to qemu64.
@needs_x86_linux
@pytest.mark.parametrize(
    "model", ["qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt", "Haswell,-f16c", "Haswell,-xsave"]
)
def test_other_processors_fall_back_to_the_c_compiler(clang, model):
    output = python("-c", CHECK_UNDER_QEMU, under=[tool("qemu-x86_64"), "-cpu", model])
    assert re.match(r"C through .*, baseline", output)


def test_the_fallback_is_announced(clang):
    output = python("-m", "uopc", UOPC_ISA="baseline")
    assert "CPU falls back to CLANG" in output and "matches" in output
