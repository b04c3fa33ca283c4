"""Pages of each size, and the code for macOS, on doubles of those systems."""

import mmap
import os
import subprocess
from pathlib import Path

import optional
import pytest

HERE = Path(__file__).parent
CORE = HERE.parents[1] / "csrc"
M2_PRO = {
    "hw.optional.arm.FEAT_FP16": "1",
    "hw.optional.arm.FEAT_DotProd": "1",
    "hw.optional.arm.FEAT_I8MM": "1",
    "hw.perflevel0.logicalcpu": "8",
    "hw.perflevel0.l2cachesize": str(16 << 20),
    "hw.perflevel0.cpusperl2": "4",
    "hw.l2cachesize": str(4 << 20),
}


def build(folder, compiler, *flags):
    optional.linux("GNU's linker")
    sources = [HERE / "use_pages.c", *(CORE / "base").rglob("*.c")]
    sources += [CORE / "runtime/host/code_pages.c", CORE / "runtime/host/blocks.c"]
    wrapped = ("getpagesize", "mmap", "mprotect", "madvise", "munmap")
    command = [optional.program(compiler), "-D_GNU_SOURCE", "-I", CORE, *flags, *sources]
    command += [*(f"-Wl,--wrap={name}" for name in wrapped), "-lm", "-ldl", "-lpthread"]
    subprocess.check_call([*command, "-o", folder / "use_pages"])
    return folder / "use_pages"


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    return build(tmp_path_factory.mktemp("pages"), "cc")


@pytest.fixture(scope="module")
def on_macos(tmp_path_factory):
    emulator, headers = optional.program("qemu-aarch64"), HERE / "macos"
    flags = "-D__APPLE__", "-I", headers, "-include", headers / "macos.h"
    program = build(tmp_path_factory.mktemp("macos"), "aarch64-linux-gnu-gcc", *flags)
    command = [emulator, "-L", "/usr/aarch64-linux-gnu", program, "16384"]
    return lambda numbers: subprocess.check_output(command, env=numbers, text=True).split()


@pytest.mark.parametrize("kibibytes", [4, 16, 64])
def test_code_and_blocks_outlast_their_neighbours(on_host, kibibytes):
    if kibibytes << 10 < mmap.PAGESIZE:
        pytest.skip("the host's pages are larger")
    subprocess.check_call([on_host, str(kibibytes << 10)])


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (M2_PRO, f"neon+fp16+dot+i8mm 8 {2 << 20}"),
        (M2_PRO | {"hw.optional.arm.FEAT_I8MM": "0"}, f"neon+fp16+dot 8 {2 << 20}"),
        (M2_PRO | {"hw.perflevel0.cpusperl2": "16"}, f"neon+fp16+dot+i8mm 8 {1 << 20}"),
        ({"hw.l2cachesize": str(1 << 19)}, f"neon {os.cpu_count()} {1 << 19}"),
    ],
)
def test_macos_runs_code_from_jit_pages_and_describes_its_processor(on_macos, numbers, expected):
    assert on_macos(numbers) == expected.split()
