"""The keywords and flags of the DLPack protocol."""

import ctypes
import weakref

import numpy as np
import pytest
from lending import check_results_have_memory_of_their_own
from optional import package

from uopc import Tensor, _core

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


# Capsules of host memory that do not go through NumPy.


def test_results_of_constant_memory_have_their_own():
    check_results_have_memory_of_their_own("CPU", lambda x: np.from_dlpack(x).ctypes.data)


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_capsules_memory_is_held_while_it_is_read_and_is_never_written(is_constant):
    array = GRID.copy()
    x = _core.import_dlpack(Tensor, array[1:, ::2].__dlpack__(), "CPU", is_constant)
    watcher = weakref.ref(array)
    x += 1
    assert x.tolist() == (GRID[1:, ::2] + 1).tolist() and (array == GRID).all()
    x = _core.import_dlpack(Tensor, array.__dlpack__(), "CPU", is_constant)
    del array
    assert watcher() is not None and x.tolist() == GRID.tolist()
    del x
    assert watcher() is None


def test_a_capsule_is_made_only_of_memory_that_may_be_written():
    x = _core.import_dlpack(Tensor, GRID.copy().__dlpack__(), "CPU")
    assert _core.export_dlpack(x, False, True) is None
    assert _core.export_dlpack(Tensor(GRID, "CPU")[:, ::2], False, True) is None


def test_a_capsule_is_taken_once_and_only_by_a_device_with_addresses():
    capsule = GRID.copy().__dlpack__()
    with pytest.raises(ValueError, match="no addresses"):
        _core.import_dlpack(Tensor, capsule, "CL")
    assert _core.import_dlpack(Tensor, capsule, "CPU").tolist() == GRID.tolist()
    with pytest.raises(TypeError, match="unused"):
        _core.import_dlpack(Tensor, capsule, "CPU")
