"""Bitcasts between types of different sizes, against NumPy's view()."""

import itertools

import numpy as np
import pytest
from replays import Counted

from uopc import GlobalCounters, Tensor, TinyJit, Variable, dtypes
from uopc.device import is_dtype_supported
from uopc.tensor import TensorError

TYPES = ["int8", "uint8", "int16", "float16", "bfloat16", "int32", "float32", "int64", "float64"]


def patterns():
    """Rows of bytes that have signalling NaNs, subnormals and signed zeros of every width."""
    odd = np.array([0, 1, 0x7C, 0x7F, 0x80, 0x81, 0xF0, 0xFF], np.uint8)
    return np.random.default_rng(0).choice(odd, (64, 48))


def stored(data, name, device):
    if name == "bfloat16":
        return Tensor(data.view(np.uint16), device).bitcast(name).realize()
    return Tensor(data.view(name), device)


def raw(tensor):
    return tensor.bitcast(f"uint{8 * tensor.dtype.itemsize}").numpy().view(np.uint8)


@pytest.mark.parametrize("old", TYPES)
def test_every_bit_is_kept(device, old):
    data = patterns()
    for new in TYPES:
        if is_dtype_supported(old, device) and is_dtype_supported(new, device):
            x = stored(data, old, device)
            for view, expected in ((x, data), (x[::-2], data[::-2])):
                result = view.bitcast(new).realize()
                assert result.dtype is getattr(dtypes, new)
                np.testing.assert_array_equal(raw(result), expected)


def test_bools_are_bytes(device):
    flags = Tensor([True, False, True, True], device)
    assert flags.bitcast("uint32").tolist() == [0x01010001]
    assert Tensor([0x0200], device, "uint16").bitcast("bool").tolist() == [False, True]


def test_empty_tensors():
    assert Tensor.zeros(0, 3).bitcast("uint8").numpy().shape == (0, 12)
    assert Tensor.zeros(3, 0).bitcast("int64").numpy().shape == (3, 0)


@pytest.mark.parametrize("shape", [(), (3,), (2, 1)])
def test_the_last_axis_must_divide(shape):
    with pytest.raises(TensorError, match="no whole number of dtypes.long"):
        Tensor.zeros(shape).bitcast("int64")


@pytest.mark.parametrize(("start", "is_shared"), list(itertools.product([0, 1, 4], [False, True])))
def test_a_run_of_the_hosts_memory_needs_no_kernel(start, is_shared):
    data = patterns().ravel()
    x = Tensor.from_dlpack(data, "CPU") if is_shared else Tensor(data, "CPU")
    before = GlobalCounters.mem_used
    words = x[start : start + 64].reshape(2, 32).bitcast("int32")
    assert words.schedule() == []
    assert GlobalCounters.mem_used - before <= (64 if start % 4 else 0)
    del x
    assert words.tolist() == data[start : start + 64].view(np.int32).reshape(2, 8).tolist()


def test_neither_side_sees_the_others_updates():
    x = Tensor([1, 0, 0, 0], "CPU", "uint8")
    first, second = x.bitcast("int32"), x.bitcast("int32")
    x.assign(x + 1).realize()
    first.assign(first + 1).realize()
    assert (x.tolist(), first.tolist(), second.tolist()) == ([2, 1, 1, 1], [2], [1])


def test_neither_side_sees_another_librarys_writes():
    x = Tensor([1, 0, 0, 0], "CPU", "uint8")
    word = x.bitcast("int32")
    assert not np.shares_memory(np.from_dlpack(word), np.from_dlpack(x))
    array = np.zeros(4, np.uint8)
    word = Tensor.from_dlpack(array, "CPU").bitcast("int32").realize()
    array[0] = 1
    assert word.tolist() == [0]


def test_it_is_replayed_with_variables(device):
    def halves(x, n):
        return (
            x[:n].bitcast("uint16").sum()
            + x[: 2 * n].bitcast("uint16")[: 2 * n].bitcast("int32").sum() * x.bitcast("uint8")[4]
        )

    jitted = Counted(TinyJit, halves)
    for n in (1, 2, 3, 4, 2):
        data = np.arange(8, dtype=np.int32) * n
        result = jitted(Tensor(data, device), Variable("n", 1, 4).bind(n))
        assert result.item() == data[:n].sum() * (1 + n)
    assert jitted.runs < 4


def test_a_long_chain_of_them_keeps_only_the_first_memory():
    x = Tensor([1, 2], "CPU")
    for _ in range(100_000):
        x = x.bitcast("uint8").bitcast("int32")
    assert x.tolist() == [1, 2]
    del x  # one frame for each link would overflow the stack
