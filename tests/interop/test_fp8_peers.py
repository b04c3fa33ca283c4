"""The 8-bit floats beside those of ml_dtypes and PyTorch."""

import numpy as np
import pytest
from optional import package

from uopc import Tensor, dtypes
from uopc.nn.state import safe_load, safe_save, torch_load

pytestmark = pytest.mark.parametrize(
    ("dtype", "name"), [(dtypes.fp8e4m3, "float8_e4m3fn"), (dtypes.fp8e5m2, "float8_e5m2")]
)
BYTES = np.arange(256, dtype=np.uint8).reshape(16, 16)
# Every sign, exponent and leading mantissa, with the low bits that can decide a rounding.
SINGLES = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | np.uint32([0, 1, 0xFFFF])).view("f4")


def codes(tensor, dtype):
    assert tensor.dtype is dtype
    return tensor.bitcast(dtypes.uint8).numpy()


def test_casts_give_the_bits_of_ml_dtypes(device, dtype, name):
    kind = getattr(package("ml_dtypes"), name)
    with np.errstate(all="ignore"):
        expected = SINGLES.astype(kind).view(np.uint8)
    assert (codes(Tensor(SINGLES).cast(dtype), dtype) == expected).all()
    np.testing.assert_array_equal(Tensor(BYTES.view(kind)).numpy(), BYTES.view(kind).astype("f4"))


def test_casts_give_the_values_of_pytorch(dtype, name):
    torch = package("torch")
    expected = torch.from_numpy(SINGLES).to(getattr(torch, name)).float().numpy()
    np.testing.assert_array_equal(Tensor(SINGLES).cast(dtype).numpy(), expected)


def test_arrays_go_in_and_out(device, dtype, name):
    kind = getattr(package("ml_dtypes"), name)
    for make in (Tensor, Tensor.from_dlpack):
        tensor = make(BYTES.view(kind).T)
        assert (codes(tensor, dtype) == BYTES.T).all()
        assert np.asarray(tensor).dtype == kind and (np.asarray(tensor).view("u1") == BYTES.T).all()
    assert Tensor([kind(1.5), kind(2)], dtype=kind).tolist() == [1.5, 2]
    assert Tensor(np.uint8([3]), dtype=dtype).item() == 3
    with pytest.raises(BufferError, match="no format for fp8"):
        memoryview(tensor)


def test_pytorch_tensors_go_in_and_out(dtype, name):
    torch = package("torch")
    theirs = torch.from_numpy(BYTES).view(getattr(torch, name)).T
    for tensor in (Tensor(theirs), Tensor.from_dlpack(theirs)):
        assert (codes(tensor, dtype) == BYTES.T).all()
        back = torch.from_dlpack(tensor)
        assert back.dtype == theirs.dtype and back.view(torch.uint8).equal(theirs.view(torch.uint8))


def test_files_keep_every_bit(tmp_path, dtype, name):
    torch, files, path = package("torch"), package("safetensors.torch"), tmp_path / "weights"
    theirs = torch.from_numpy(BYTES).view(getattr(torch, name))
    torch.save({"w": theirs.T}, path)
    assert (codes(torch_load(path)["w"], dtype) == BYTES.T).all()
    files.save_file({"w": theirs}, path)
    safe_save(safe_load(path), path)
    assert (codes(safe_load(path)["w"], dtype) == BYTES).all()
    back = files.load_file(path)["w"]
    assert back.dtype == theirs.dtype and (back.view(torch.uint8).numpy() == BYTES).all()
