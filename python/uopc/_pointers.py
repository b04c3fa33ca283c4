"""Between memoryviews and C's addresses."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np


def to_mv(ptr: int, sz: int) -> memoryview:
    """The `sz` bytes at an address, which the caller keeps valid."""
    if sz and not ptr:
        raise ValueError("there is no memory at a null pointer")
    address = ctypes.cast(ptr, ctypes.c_void_p).value or 0
    return memoryview((ctypes.c_uint8 * sz).from_address(address)).cast("B")


def from_mv(mv: memoryview, to_type: Any = ctypes.c_char) -> ctypes.Array[Any]:
    """A ctypes array that shares the memory, which must be writable, and keeps it alive."""
    array: ctypes.Array[Any] = (to_type * (mv.nbytes // ctypes.sizeof(to_type))).from_buffer(mv)
    return array


def flat_mv(mv: memoryview) -> memoryview:
    """Contiguous memory as a row of bytes."""
    return mv.cast("B") if mv.nbytes else memoryview(bytearray())


def mv_address(mv: memoryview) -> int:
    """The address of the first byte of contiguous memory."""
    return np.frombuffer(mv, np.uint8).ctypes.data
