"""Setting a thread's floating-point mode as another library might, with glibc."""

import contextlib
import ctypes
import platform

IS_ARM = platform.machine() == "aarch64"
IS_AVAILABLE = platform.libc_ver()[0] == "glibc" and (IS_ARM or platform.machine() == "x86_64")

# The x87's control word, and MXCSR.
STANDARD = 0x037F, 0x1F80
MODES = {
    "flush to zero": (0x037F, 0x9F80),
    "denormals are zero": (0x037F, 0x1FC0),
    "down": (0x077F, 0x3F80),
    "up": (0x0B7F, 0x5F80),
    "toward zero, flushing": (0x0F7F, 0xFFC0),
}
TRAPPING = 0x0372, 0x1900  # invalid operations, division by zero and overflow
if IS_ARM:  # FPCR, and a word that is not used
    STANDARD = 0, 0
    MODES = {
        "flush to zero": (1 << 24 | 1 << 19, 0),
        "default NaN, other half": (3 << 25, 0),
        "down": (2 << 22, 0),
        "up": (1 << 22, 0),
        "toward zero, flushing": (7 << 22, 0),
    }

_libm = ctypes.CDLL("libm.so.6") if IS_AVAILABLE else None


def current():
    _libm.fegetmode(words := (ctypes.c_uint32 * 2)())
    return words[0] if IS_ARM else words[0] & 0xFFFF, words[1] & ~0x3F


def change_to(mode):
    _libm.feclearexcept(0x3F)
    _libm.fesetmode((ctypes.c_uint32 * 2)(*mode))


@contextlib.contextmanager
def under(mode):
    change_to(mode)
    try:
        yield
        assert current() == mode, "the mode was not left as it was"
    finally:
        change_to(STANDARD)
