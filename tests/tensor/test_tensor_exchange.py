"""Tensors going to and from other libraries, pickles and text."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from optional import package

from uopc import Tensor, TinyJit, Variable, dtypes

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
NUMPY_TYPES = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()


def odd_arrays():
    unaligned = np.zeros(GRID.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(GRID.shape)
    unaligned[:] = GRID
    read_only = GRID.copy()
    read_only.flags.writeable = False
    return {
        "strided": GRID[1::2, ::3],
        "reversed": GRID[::-1, ::-2],
        "Fortran": np.asfortranarray(GRID),
        "swapped": GRID.astype(GRID.dtype.newbyteorder()),
        "unaligned": unaligned,
        "read-only": read_only,
        "broadcast": np.broadcast_to(GRID[1], (3, 6)),
        "empty": GRID[:0],
        "0-d": np.array(3, np.float32),
    }


@pytest.mark.parametrize("make", [Tensor, Tensor.from_dlpack], ids=["copied", "shared"])
@pytest.mark.parametrize("kind", odd_arrays())
def test_odd_arrays_give_what_plain_ones_do(make, kind, device):
    array = odd_arrays()[kind]
    tensor = make(array)
    np.testing.assert_array_equal(np.asarray(tensor), array.astype(np.float32), strict=True)
    np.testing.assert_array_equal((tensor * 2).numpy(), array * 2)


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_every_dtype_goes_out_and_back(dtype):
    array = GRID.astype(dtype)
    tensor = Tensor(array)
    for found in np.asarray(tensor), np.from_dlpack(tensor), np.asarray(tensor.data()):
        np.testing.assert_array_equal(found, array, strict=True)
    for back in Tensor.from_dlpack(tensor), Tensor(memoryview(tensor)):
        assert back.dtype is tensor.dtype and back.tolist() == array.tolist()


def test_only_from_dlpack_sees_later_writes():
    array = GRID.copy()
    copied, shared = Tensor(array), Tensor.from_dlpack(array[::-1, 1:], "CPU")
    array[3, 1] = -1
    assert copied[3, 1].item() == 19 and shared[0, 0].item() == -1


@pytest.mark.parametrize("replays", [0, 3])
def test_updates_leave_borrowed_memory_alone(replays):
    array = np.zeros(8, np.float32)

    @TinyJit
    def update(x):
        x[2:4] = 1

    for _ in range(replays + 1):
        update(tensor := Tensor.from_dlpack(array))
        assert tensor.sum().item() == 2 and not array.any()


def test_an_exported_array_keeps_its_values_through_updates():
    tensor = Tensor(GRID)
    array = np.asarray(tensor)
    tensor[0] = -1
    assert tensor[0, 0].item() == -1
    del tensor
    np.testing.assert_array_equal(array, GRID)


def test_borrowed_memory_lives_as_long_as_it_is_needed():
    array = GRID.copy()
    alive, doubled = weakref.ref(array), Tensor.from_dlpack(array, "CPU") * 2
    del array
    gc.collect()
    assert alive() is not None
    assert doubled.realize()[3, 5].item() == 46 and alive() is None


def test_exports_share_memory():
    tensor = Tensor(GRID, "CPU") + 1
    whole = np.asarray(tensor)
    assert not whole.flags.writeable and memoryview(tensor).readonly
    for view in tensor, tensor.T, tensor[1:, ::2]:
        assert np.shares_memory(whole, np.asarray(view))
        assert np.shares_memory(whole, np.from_dlpack(view))
    for copied in np.array(tensor), tensor.numpy(), np.array(tensor, np.float64):
        assert copied.flags.writeable and not np.shares_memory(whole, copied)
    with pytest.raises(BufferError, match="needs a copy"):
        Tensor.ones(3).__dlpack__(copy=False)


def test_read_only_memory_is_not_exported_as_writable():
    tensor = Tensor.from_dlpack(odd_arrays()["read-only"], "CPU")
    assert not np.from_dlpack(tensor).flags.writeable


def test_views_of_any_kind_are_exported(device):
    tensor, n = Tensor(GRID), Variable("n", 1, 4).bind(2)
    for view, expected in (
        (tensor.T.reshape(3, 8), GRID.T.reshape(3, 8)),
        (tensor.pad((1, 0)), np.pad(GRID, ((0, 0), (1, 0)))),
        (tensor[n:, :n], GRID[2:, :2]),
        (tensor[:, :n] + 1, GRID[:, :2] + 1),
        (Tensor.arange(3), np.arange(3)),
    ):
        assert np.asarray(view).tolist() == view.data().tolist() == expected.tolist()


def test_bfloat16_goes_through_ml_dtypes():
    bfloat16 = np.dtype(package("ml_dtypes").bfloat16)
    array = (GRID / 7).astype(bfloat16)[::-1]
    for tensor in Tensor(array), Tensor.from_dlpack(array), Tensor(GRID[::-1] / 7, dtype=bfloat16):
        assert tensor.dtype is dtypes.bfloat16
        np.testing.assert_array_equal(np.asarray(tensor), array, strict=True)
    assert (tensor * bfloat16.type(2)).tolist() == (tensor + array).tolist()
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(tensor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch_shares_both_ways(dtype):
    torch = package("torch")
    theirs = torch.tensor(GRID).to(getattr(torch, dtype)).T[1:]
    tensor = Tensor.from_dlpack(theirs, "CPU")
    back = torch.from_dlpack(tensor)
    assert tensor.dtype is getattr(dtypes, dtype) and tensor.tolist() == theirs.tolist()
    assert (back.data_ptr(), back.dtype) == (theirs.data_ptr(), theirs.dtype)
    assert torch.equal(torch.from_dlpack(tensor.flip(0)), theirs.flip(0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_shares_both_ways(dtype):
    jnp = package("jax.numpy")
    theirs = jnp.asarray(GRID, dtype)
    tensor = Tensor.from_dlpack(theirs, "CPU")
    assert tensor._as_array(False).ctypes.data == theirs.unsafe_buffer_pointer()
    doubled = tensor * 2
    back = jnp.from_dlpack(doubled)
    assert back.dtype == theirs.dtype and back.tolist() == (GRID * 2).tolist()
    assert back.unsafe_buffer_pointer() == doubled._as_array(False).ctypes.data


def test_exporting_is_not_replayed():
    export = TinyJit(lambda x: np.asarray(x).item())
    assert [export(Tensor([i])) for i in range(4)] == [0, 1, 2, 3]


def test_numbers_and_lists_of_tensors():
    assert (float(Tensor([2.5])), int(Tensor(2.5))) == (2.5, 2)
    assert Tensor([Tensor(1.5), Tensor(2.0)]).tolist() == [1.5, 2]
    with pytest.raises(TypeError, match="DLPack"):
        Tensor.from_dlpack([1])


@pytest.mark.parametrize("dtype", [dtypes.bool, dtypes.uint64, dtypes.bfloat16, dtypes.float32])
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles(dtype, protocol, device):
    for tensor in Tensor(GRID / 3).cast(dtype).T, Tensor.ones(0, 2, dtype=dtype):
        back = pickle.loads(pickle.dumps(tensor, protocol))
        assert (back.shape, back.dtype, back.device) == (tensor.shape, dtype, device)
        assert back.tolist() == tensor.tolist()


def test_a_copy_keeps_gradients_and_is_independent():
    weight = Tensor([1.0, 2.0], requires_grad=True)
    weight.square().sum().backward()
    twin = copy.deepcopy(weight)
    weight += 1
    twin.sum().backward()
    assert (twin.tolist(), twin.grad.tolist(), weight.grad.tolist()) == ([1, 2], [3, 5], [2, 4])


def test_a_pickle_of_a_later_format_is_refused():
    load, (version, *fields), _ = Tensor([1]).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="newer"):
        load(version + 1, *fields)


def test_repr():
    assert repr(Tensor([1.5], "CPU", requires_grad=True)) == (
        "Tensor([1.5], shape=(1,), dtype=dtypes.float, device='CPU', requires_grad=True)"
    )
    long = np.arange(6000).reshape(2, 3000)
    assert np.array2string(long, separator=", ", prefix="Tensor(") in repr(Tensor(long))
    assert "shape=(1000000, 1000000)" in repr(Tensor.zeros(10**6, 10**6))
    assert "Tensor(..., shape=(n,)" in repr(Tensor.arange(9)[: Variable("n", 1, 5)])


def test_repr_shows_the_values_of_each_jitted_call():
    texts = []

    @TinyJit
    def double(x):
        texts.append(repr(x))
        return x * 2

    assert [double(Tensor([i])).item() for i in range(3)] == [0, 2, 4]
    assert [text[:10] for text in texts] == ["Tensor([0]", "Tensor([1]", "Tensor([2]"]
