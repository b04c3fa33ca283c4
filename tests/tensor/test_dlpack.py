"""The keywords and flags of the DLPack protocol."""

import ctypes

import numpy as np
import pytest
from optional import package

from uopc import Tensor

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
READ_ONLY, IS_COPIED = 1, 2


def flags(tensor, **options):
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 24).value


def test_just_the_copies_are_flagged():
    x = Tensor(GRID, "CPU")
    assert flags(x) == flags(x[:, ::2]) == flags(x.flip(0), copy=False) == 0
    assert flags(x, copy=True) == flags(x.flip(0)) == flags(Tensor(GRID, "CL")) == IS_COPIED
    assert not np.shares_memory(np.from_dlpack(x, copy=True), np.asarray(x))


def test_read_only_memory_is_flagged_or_else_copied():
    x = Tensor.from_dlpack(np.frombuffer(GRID.tobytes(), np.float32), "CPU")
    assert flags(x) == READ_ONLY and flags(x, copy=True) == IS_COPIED
    assert '"dltensor"' in repr(x.__dlpack__()) and '"dltensor"' in repr(
        x.__dlpack__(max_version=(0, 8))
    )
    with pytest.raises(BufferError):
        x.__dlpack__(copy=False)


def test_host_memory_has_one_device_and_no_stream():
    x = Tensor(GRID, "CPU")
    assert flags(x, dl_device=(1, 0), stream=None) == 0
    with pytest.raises(BufferError, match=r"device \(2, 0\)"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        x.__dlpack__(stream=1)


def test_jax_takes_back_its_own_array_and_any_view():
    jnp = package("jax.numpy")
    assert jnp.from_dlpack(Tensor.from_dlpack(jnp.asarray(GRID), "CPU")).tolist() == GRID.tolist()
    x = Tensor(GRID, "CPU")
    for view in x.T, x[:, ::2], x[1:, 1:], x.flip(1), x[:1].expand(3, 6), x[:0], x[1, 1]:
        assert jnp.from_dlpack(view).tolist() == view.tolist()
