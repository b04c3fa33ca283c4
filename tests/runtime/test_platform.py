"""Only csrc/base/platform knows the operating system's threads, clocks, pages and loader."""

import re
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "csrc"
PLATFORM = CORE / "base" / "platform"

KINDS = {
    "threads": r"<(pthread|threads|sched|semaphore|signal)\.h>|\b(pthread|sched)_\w+",
    "clocks": r"<(sys/)?time\.h>|\b(clock_gettime|gettimeofday|u?sleep|nanosleep)\(",
    "pages": r"<sys/mman\.h>|\b(mmap|munmap|mprotect|madvise|getpagesize)\(",
    "libraries": r"<(dlfcn|link)\.h>|\bdl(open|sym|close|error)\(",
    "system files": r'"/(proc|sys)\b|\b(sysconf|syscall)\(',
    "architecture": r"<(cpuid|fenv|\w+intrin|arm_\w+)\.h>|\b__(x86_64|aarch64|linux|APPLE)__"
    r"|^\s*(__asm__|__builtin_ia32_)",
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_platform_layer_uses(kind):
    users = {path for path in CORE.rglob("*.*") if re.search(KINDS[kind], path.read_text(), re.M)}
    assert {path.parent for path in users} == {PLATFORM}, sorted(map(str, users))
