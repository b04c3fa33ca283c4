"""AMD's compiler library, version 2 or 3."""

from uopc import _core

__all__ = ["compile_hip"]


def compile_hip(prg: str, arch: str | None = None) -> bytes:
    """The code object for HIP source, never from a cache. Raises CompileError with the log.

    `arch` is a name such as "gfx1030". By default it is that of the device HIP, or gfx90a if that
    is absent.
    """
    return _core.compile_hip(prg, arch)
