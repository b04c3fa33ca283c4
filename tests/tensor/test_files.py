"""Tensors over mapped files and host pointers."""

import copy
import gzip
import os
import pickle

import numpy as np
import pytest
from local_server import serving_to_a_new_cache
from optional import package

from uopc import Tensor, TinyJit, dtypes, nn
from uopc.dtype import DTYPES_DICT
from uopc.nn.state import load_state_dict

BYTES = bytes(range(32))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "My Weights: é:0"
    path.write_bytes(BYTES)
    return path


def on_disk(path, *shape, dtype=dtypes.uint8):
    return Tensor.empty(*shape, dtype=dtype, device=f"disk:{path}")


def test_a_path_is_its_bytes(path, device):
    path.chmod(0o444)
    file = Tensor(path)
    assert (file.device, file.dtype, file.shape) == (f"DISK:{path}", dtypes.uint8, (32,))
    assert file.data().tobytes() == BYTES and file[3].item() == 3
    part = file[8:].reshape(4, 6).T[::-2]
    expected = np.arange(8, 32).reshape(4, 6).T[::-2].tolist()
    assert part.device == file.device and part.tolist() == expected
    assert part.to(None).device == device and part.to(None).tolist() == expected
    assert (part + 1).device == "CPU" and part.sum().item() == np.sum(expected)
    assert Tensor(path, device, dtypes.int16).tolist() == np.frombuffer(BYTES, "i2").tolist()
    assert file.realize().device == f"DISK:{path}" and "DISK:" in repr(file)


@pytest.mark.parametrize("start", [0, 1, 8])
@pytest.mark.parametrize(
    "dtype", [t for t in DTYPES_DICT.values() if t is not dtypes.bool], ids=str
)
def test_any_offset_is_read_and_written_as_any_type(path, start, dtype):
    file = Tensor(path)
    part = file[start : start + 16].bitcast(dtype)
    assert part.device == file.device and part.shape == (16 // dtype.itemsize,)
    assert part.to("CPU").bitcast(dtypes.uint8).tolist() == list(BYTES[start : start + 16])
    part[1] = 5
    five = bytes(Tensor([5], "CPU", dtype).bitcast(dtypes.uint8).tolist())
    at = start + dtype.itemsize
    assert path.read_bytes() == BYTES[:at] + five + BYTES[at + dtype.itemsize :]
    assert part[1].item() == 5 and bytes(file.tolist()) == path.read_bytes()


def test_only_an_aligned_bitcast_sees_writes_through_other_tensors(path):
    file = Tensor(path)
    aligned, unaligned = file[2:4].bitcast(dtypes.uint16), file[1:3].bitcast(dtypes.uint16)
    file[2] = 0
    assert [aligned.item(), unaligned.item()] == [0x300, 0x201]


def test_a_file_is_mapped_and_may_be_huge(path):
    os.truncate(path, 5 << 30)
    file = Tensor(path)
    words = file.bitcast(dtypes.int32)
    with path.open("r+b") as other:
        other.seek((5 << 30) - 4)
        other.write(b"\7")
    assert words[-1].item() == 7 and file[-4:].to(None).tolist() == [7, 0, 0, 0]


def test_assignments_write_the_file(path):
    file, expected = Tensor(path).reshape(4, 8), np.arange(32, dtype="u1").reshape(4, 8)
    before = file.to(None)
    for each in file, expected:
        each[1:3, ::-3] = [50, 60, 70]
        each[0] += 100
        each[[3, 2], [1, 1]] = 9
    file[3, 6:].assign(b"ab")
    expected[3, 6:] = 97, 98
    assert path.read_bytes() == expected.tobytes() and file.tolist() == expected.tolist()
    assert before.flatten().tolist() == list(BYTES)
    file.assign(file.flip(0))
    assert path.read_bytes() == expected[::-1].tobytes()
    with pytest.raises(ValueError, match="repeats elements"):
        file[0, :1].expand(3).assign(1)
    with pytest.raises(ValueError, match="shape"):
        file[0].assign([1, 2])


def test_a_new_file_is_made_and_an_old_one_is_never_cut(tmp_path):
    path = tmp_path / "new"
    on_disk(path, 3, dtype=dtypes.int16)[1:].assign(Tensor([1.0, 2.0]))
    assert path.read_bytes() == b"\0\0\1\0\2\0"
    moved = Tensor([7], dtype=dtypes.int16).to(f"disk:{path}")
    assert moved.device == f"DISK:{path}" and path.read_bytes() == b"\7\0\1\0\2\0"
    assert (
        Tensor(b"abcdefgh", f"DISK:{path}").tolist() == list(path.read_bytes()) == list(b"abcdefgh")
    )
    assert Tensor(path).to(f"disk:{path}2").data() == (tmp_path / "new2").read_bytes()


def test_a_short_file_grows_only_when_it_is_written(path):
    longer = on_disk(path, 40)
    assert longer.tolist() == [*BYTES, *bytes(8)] and path.read_bytes() == BYTES
    longer[33:37].bitcast(dtypes.int32).assign(1)
    assert path.read_bytes() == BYTES + b"\0\1\0\0\0" and longer[33].item() == 1


def test_what_is_made_beside_a_file_does_not_write_it(path):
    file = Tensor(path)
    made = [
        *(file.zeros_like(), file.empty_like(), file.clone(), Tensor(file), file[[1, 2]]),
        *(Tensor([9], file.device), Tensor([9]).to(file.device), file.cat(file), file.float()),
        *(copy.deepcopy(file), pickle.loads(pickle.dumps(file)), file.contiguous()),
    ]
    for tensor in made:
        assert tensor.device == "CPU" and tensor.assign(1).max().item() == 1
    assert path.read_bytes() == BYTES and not np.asarray(file).flags.writeable


def test_what_was_loaded_outlasts_the_file(path):
    model, file = nn.Linear(8, 1, bias=False), Tensor(path, dtype=dtypes.float32)
    load_state_dict(model, {"weight": file.reshape(1, 8)}, verbose=False, realize=False)
    copies = (
        model.weight,
        file.to(None),
        file.to("CPU"),
        file.clone(),
        Tensor.empty(8, device="CPU").assign(file),
    )
    path.write_bytes(b"")
    assert [tensor.numpy().tobytes() for tensor in copies] == [BYTES] * 5


def test_empty_and_unfit_files(path, tmp_path):
    with pytest.raises(ValueError, match="not whole elements"):
        path.write_bytes(b"abc")
        Tensor(path, dtype=dtypes.int16)
    path.write_bytes(b"")
    empty = Tensor(path)
    assert empty.device == f"DISK:{path}" and empty.assign(1).tolist() == []
    assert empty.bitcast(dtypes.int32).shape == (0,) and on_disk(path, 2, 0, 0).shape == (2, 0, 0)
    with pytest.raises(FileNotFoundError):
        Tensor(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        Tensor(tmp_path)
    with pytest.raises(ValueError, match="shape"):
        on_disk(tmp_path / "absent", -1)
    with pytest.raises(ValueError, match="in place"):
        Tensor([1]).to_(f"disk:{tmp_path}/absent")
    assert os.listdir(tmp_path) == [path.name]
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        Tensor(tmp_path / "pipe")


def test_a_file_that_took_the_name_is_not_written(path, tmp_path):
    file = Tensor(path)
    (tmp_path / "other").write_bytes(b"other")
    os.replace(tmp_path / "other", path)
    with pytest.raises(OSError, match="replaced"):
        file.assign(0)
    assert path.read_bytes() == b"other" and bytes(file.tolist()) == BYTES


def test_a_replay_reads_a_file_as_it_is_now(path):
    file, total = Tensor(path), TinyJit(lambda x: x.to(None).sum())
    for at in range(5):
        file[4 * at] = 200
        assert total(file[4 * at : 4 * at + 4]).item() == 200 + 12 * at + 6
    opened = TinyJit(lambda: Tensor(path).sum())
    for count in range(1, 5):
        path.write_bytes(b"\1" * count)
        assert opened().item() == count


def test_a_replay_does_not_lose_a_write(path):
    @TinyJit
    def bump(x):
        x[:2] += 1

    for _ in range(4):
        bump(Tensor(BYTES, "CPU"))
    for _ in range(4):
        bump(Tensor(path))
    assert path.read_bytes() == b"\4\5" + BYTES[2:]


def test_a_replay_finds_a_file_that_was_absent(tmp_path):
    @TinyJit
    def shifted(x):
        try:
            return x + Tensor(tmp_path / "late").to(None)
        except FileNotFoundError:
            return x + 0

    assert [shifted(Tensor([1])).item() for _ in range(4)] == [1] * 4
    (tmp_path / "late").write_bytes(b"\2")
    assert shifted(Tensor([1])).item() == 3


def test_a_download_is_mapped(monkeypatch, tmp_path):
    with serving_to_a_new_cache(monkeypatch, tmp_path) as server:
        server.files["/a.gz"] = gzip.compress(BYTES)
        file = Tensor.from_url(server.url + "/a.gz", gunzip=True)
        assert file.device.startswith("DISK:") and file.data() == BYTES
        words = Tensor.from_url(server.url + "/a.gz", True, dtype=dtypes.int16, device="CPU")
        assert (words.device, words[0].item(), len(server.requests)) == ("CPU", 256, 1)
        with pytest.raises(OSError, match="404"):
            Tensor.from_url(server.url + "/absent")


def test_pytorch_gets_a_copy_of_a_file(path):
    package("torch").from_dlpack(Tensor(path)).zero_()
    assert path.read_bytes() == BYTES


def test_a_replay_reads_a_pointer_anew():
    array = np.zeros(8, np.uint8)
    address = array.ctypes.data + 1  # unaligned, and so copied
    read = TinyJit(lambda x: x + Tensor.from_blob(address, 1, dtype=dtypes.int32))
    for array[1] in range(5):
        assert read(Tensor([1])).item() == 1 + array[1]


def test_a_pointer_is_read_in_place():
    array = np.arange(6, dtype=np.float32)
    tensor = Tensor.from_blob(array.ctypes.data, (2, 3), device="CPU")
    array[0] = 9
    assert tensor.tolist() == [[9, 1, 2], [3, 4, 5]]
    assert tensor.assign(0).sum().item() == 0 and array[0] == 9
    assert Tensor.from_blob(array.ctypes.data + 6, 1, dtype=dtypes.bfloat16).item() == 1
    assert Tensor.from_blob(0, (0, 2)).shape == (0, 2)
    for pointer, shape in (0, 1), (-8, 1), (True, 1), (2**64, 1), (array.ctypes.data, -1):
        with pytest.raises(ValueError, match="address|shape"):
            Tensor.from_blob(pointer, shape)
    with pytest.raises(TypeError):
        Tensor.from_blob(None, 1)
