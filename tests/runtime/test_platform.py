"""Only csrc/base/platform knows the operating system, and uopc.h shows no back end."""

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
    "files": r"<(unistd|fcntl|dirent|sys/stat)\.h>"
    r"|(?<![.>*])\b(open|[fl]?stat|access|(un)?link|mkdir|mkdtemp|opendir|utimensat|dprintf)\(",
    "processes": r"<(spawn|sys/wait)\.h>"
    r"|\b(getpid|gete?uid|v?fork|exec[lv]p?e?|posix_spawnp?|waitpid|kill|popen|system)\(",
    "system files": r'"/(proc|sys)\b|\b(sysconf|syscall)\(',
    "architecture": r"<(cpuid|fenv|\w+intrin|arm_\w+)\.h>|\b__(x86_64|aarch64|linux|APPLE)__"
    r"|^\s*(__asm__|__builtin_ia32_)",
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_platform_layer_uses(kind):
    users = {path for path in CORE.rglob("*.*") if re.search(KINDS[kind], path.read_text(), re.M)}
    assert {path.parent for path in users} == {PLATFORM}, sorted(map(str, users))


def test_the_one_header_reaches_no_back_end():
    reached = ["uopc.h"]
    for header in reached:
        included = re.findall(r'#include "(.+)"', (CORE / header).read_text())
        reached += set(included) - set(reached)
    assert {"render/renderer.h", "runtime/device.h"} <= set(reached)
    assert not [header for header in reached if re.match(r"(render|runtime)/\w+/", header)]
