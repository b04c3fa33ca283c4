"""A GPU's memory through DLPack. test_vendors.py runs these on the doubles of the drivers."""

import ctypes
import gc
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
from lending import check_results_have_memory_of_their_own
from on_doubles import double  # noqa: F401

from uopc import Device, Tensor, dtypes

pytestmark = pytest.mark.usefixtures("double")
GRID = np.arange(24, dtype=np.int32).reshape(4, 6)
READ_ONLY, IS_COPIED = 1, 2


class Versioned(ctypes.Structure):
    _fields_ = (
        *[("version", c_uint32 * 2), ("context", c_void_p), ("deleter", c_void_p)],
        *[("flags", c_uint64), ("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("offset", c_uint64)],
    )


class Export:
    """A consumer's view of a capsule, and a producer that hands that capsule on."""

    def __init__(self, tensor, **options):
        self.capsule = tensor.__dlpack__(max_version=(1, 0), **options)
        signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
        find = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        self.fields = Versioned.from_address(find(self.capsule, b"dltensor_versioned"))

    def first(self, count):
        return list((c_int32 * count).from_address(self.fields.data))

    def __dlpack_device__(self):
        return tuple(self.fields.device)

    def __dlpack__(self, stream, max_version):
        self.stream = stream
        return self.capsule


def queued(gpu):
    return ctypes.CDLL("libamdhip64.so.7" if gpu == "HIP" else "libcuda.so.1").double_queued()


def test_an_export_describes_the_memory_in_place(gpu):
    x, kind = Tensor(GRID), 10 if gpu == "HIP" else 2
    whole, part = Export(x), Export(x[1:, ::2], copy=False)
    fields = part.fields
    assert x.__dlpack_device__() == tuple(fields.device) == (kind, 0)
    assert Tensor(GRID, f"{gpu}:1").__dlpack_device__() == (kind, 1)
    assert (fields.code, fields.bits, fields.lanes, fields.flags) == (0, 32, 1, 0)
    assert (fields.shape[:2], fields.strides[:2]) == ([3, 3], [6, 2])
    assert fields.data == whole.fields.data + 24


def test_copies_are_flagged_and_can_be_refused():
    x = Tensor(GRID)
    whole, turned, copied = Export(x), Export(x.T), Export(x, copy=True)
    assert turned.fields.data == whole.fields.data != copied.fields.data
    assert copied.fields.flags == IS_COPIED
    for view in x[:, ::2], x.flip(0), x[:1].expand(3, 6), Tensor.ones(3):
        export = Export(view)
        assert export.fields.flags == IS_COPIED
        assert Tensor.from_dlpack(export).tolist() == view.tolist()
    with pytest.raises(BufferError, match="needs a copy"):
        Tensor.ones(3).__dlpack__(copy=False)


def test_the_host_gets_a_copy():
    x = Tensor(GRID)
    export = Export(x, dl_device=(1, 0))
    assert export.fields.flags == IS_COPIED and export.__dlpack_device__() == (1, 0)
    assert np.from_dlpack(x).tolist() == Tensor.from_dlpack(x, "CPU").tolist() == GRID.tolist()
    for options in {"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}:
        with pytest.raises(BufferError):
            x.__dlpack__(**options)


def test_only_another_stream_waits(gpu):
    x = Tensor([1, 2, 3]) + 1
    for stream in None, -1, 0 if gpu == "HIP" else 1:
        Export(x, stream=stream)
        assert queued(gpu) == 1
    export = Export(x, stream=0x7000)
    assert export.first(3) == [2, 3, 4]
    for stream in -2, 1 if gpu == "HIP" else 0:
        with pytest.raises(ValueError, match="not a stream"):
            x.__dlpack__(stream=stream)


def test_an_export_outlasts_updates_its_tensor_and_a_release(gpu):
    x = Tensor([1, 2, 3])
    export = Export(x)
    x += 1
    assert x.tolist() == [2, 3, 4]
    del x
    assert (Tensor([7, 8, 9]) + 1).tolist() == [8, 9, 10]
    Device[gpu].release()
    assert export.first(3) == [1, 2, 3]


def test_an_import_reads_in_place_and_never_writes(gpu):
    export = Export(Tensor([0, 1, 2, 3])[1:])
    x = Tensor.from_dlpack(export)
    assert x.device == gpu and export.stream == (gpu != "HIP") and "used_" in repr(export.capsule)
    keeper = Export(x)
    c_int32.from_address(keeper.fields.data).value = 5
    assert x.tolist() == [5, 2, 3] and keeper.fields.data == export.fields.data
    x += 1
    assert x.tolist() == [6, 3, 4] and keeper.first(3) == [5, 2, 3]


def test_memory_goes_back_only_after_the_kernels_that_read_it(gpu):
    x = Tensor.from_dlpack(Tensor([1, 2, 3]))
    result = (x + 1).realize()
    assert queued(gpu) == 1
    del x
    gc.collect()
    assert queued(gpu) == 0 and result.tolist() == [2, 3, 4]


def test_read_only_memory_stays_so():
    export = Export(Tensor([1, 2, 3]))
    export.fields.flags = READ_ONLY
    x = Tensor.from_dlpack(export)
    again = Export(x)
    assert again.fields.flags == READ_ONLY and '"dltensor"' in repr(x.__dlpack__())
    with pytest.raises(BufferError):
        x.__dlpack__(copy=False)


def test_dtypes_odd_shapes_and_old_producers_come_back(gpu):
    class Old:
        def __dlpack_device__(self):
            return x.__dlpack_device__()

        def __dlpack__(self, stream):
            return x.__dlpack__(stream=stream)

    arrays = [GRID.astype(kind) for kind in "?bBhHiIqQefd"] + [GRID[:0], GRID[1, 1]]
    others = Tensor(GRID.tolist(), dtype=dtypes.bfloat16), Tensor(GRID, f"{gpu}:1")
    for x in *map(Tensor, arrays), *others:
        for back in Tensor.from_dlpack(x), Tensor.from_dlpack(Old()):
            assert (back.dtype, back.shape) == (x.dtype, x.shape)
            assert back.__dlpack_device__() == x.__dlpack_device__()
            assert back.tolist() == x.tolist()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("code", 5, "cannot hold"), ("lanes", 2, "cannot hold"), ("offset", 1, "not aligned")],
)
def test_a_capsule_that_is_refused_stays_its_owners(field, value, message):
    export = Export(Tensor(GRID))
    setattr(export.fields, field, value)
    with pytest.raises((TypeError, ValueError), match=message):
        Tensor.from_dlpack(export)
    assert "used_" not in repr(export.capsule)


@pytest.mark.parametrize("start", [1, 4])
def test_borrowed_bytes_are_multiplied_wherever_they_start(start):
    data = (np.arange(start + 128) * 37).astype(np.int8)
    rows = Tensor.from_dlpack(Export(Tensor(data)[start:], copy=False)).reshape(2, 64)
    found = rows.dot(Tensor(data[:64]), dtype=dtypes.int32).numpy()
    np.testing.assert_array_equal(found, data[start:].reshape(2, 64) @ data[:64].astype(int))


def test_results_of_constant_memory_have_their_own(gpu):
    check_results_have_memory_of_their_own(gpu, lambda x: Export(x, copy=False).fields.data)
