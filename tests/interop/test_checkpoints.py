"""PyTorch's checkpoints, and the members of archives. Run this file to store the samples anew."""

import argparse
import collections
import io
import os
import pickle
import random
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from optional import package

from uopc import Tensor, dtypes
from uopc.nn.state import Placeholder, TensorIO, safe_load, tar_extract, torch_load, zip_extract

STORED = Path(__file__).parents[1] / "stored"
SAMPLES = {"torch_zip.pt": True, "torch_legacy.pt": False}
GRID = np.arange(12).reshape(3, 4)
TYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()


def sample(torch):
    grid = torch.tensor(GRID, dtype=torch.float32)
    return {
        "types": {name: grid[0].to(getattr(torch, name)).clone() for name in TYPES},
        "views": [grid, grid.T, grid[1:, ::2], grid[1].expand(2, 4), grid[2, 1], grid[:0]],
        "model": collections.OrderedDict(weight=torch.nn.Parameter(grid * 2)),
        "plain": (3, 0.5, "é", None, {1, 2}, b"\xff"),
        "numpy": [np.int16(GRID), np.float64(0.25)],
        "options": argparse.Namespace(rate=0.1),
    }


def check_sample(loaded):
    for name in TYPES:
        assert loaded["types"][name].dtype is getattr(dtypes, name)
        assert loaded["types"][name].tolist() == ([0, 1, 1, 1] if name == "bool" else [0, 1, 2, 3])
    views = GRID, GRID.T, GRID[1:, ::2], GRID[[1, 1]], GRID[2, 1], GRID[:0]
    assert [(t.shape, t.tolist()) for t in loaded["views"]] == [
        (a.shape, a.tolist()) for a in views
    ]
    assert loaded["model"]["weight"].tolist() == (GRID * 2).tolist()
    assert loaded["plain"] == (3, 0.5, "é", None, {1, 2}, b"\xff")
    assert [value.tolist() for value in loaded["numpy"]] == [GRID.tolist(), 0.25]
    assert isinstance(loaded["options"], Placeholder) and loaded["options"].rate == 0.1


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return stream.getvalue()


def tarred(members, compression=""):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:" + compression) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def records():
    with zipfile.ZipFile(STORED / "torch_zip.pt") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, size = rng.randrange(len(data)), rng.choice([1, 1, 1, 4, 8])
        data[at : at + size] = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), b""])
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_stored_checkpoint_outlasts_its_file(name, tmp_path, device):
    (path := tmp_path / name).write_bytes((STORED / name).read_bytes())
    loads = [torch_load(source) for source in (path, str(path), Tensor(path).to(None))]
    path.write_bytes(b"")
    for loaded in loads:
        check_sample(loaded)
        whole, transposed, *_ = loaded["views"]
        whole += 1
        assert whole.device == device and transposed.tolist() == GRID.T.tolist()


def test_a_checkpoint_that_was_zipped_again():
    check_sample(torch_load(Tensor(zipped(records(), zipfile.ZIP_DEFLATED))))


def test_the_first_format_is_a_tar_archive():
    count, kind = pickle.dumps(1, 2), b"ctorch\nFloatStorage\n"
    elements = struct.pack("<q4f", 4, 1, 2, 3, 4)
    members = {
        "storages": count + b"(I7\nVcpu\n" + kind + b"t." + elements + pickle.dumps([], 2),
        "tensors": count + b"(I8\nI7\n" + kind + b"t." + struct.pack("<6q", 2, 2, 2, 1, 2, 0),
        "pickle": b"(Vw\nP8\nd.",
    }
    assert torch_load(Tensor(tarred(members)))["w"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_what_pytorch_saves(is_zip, protocol, tmp_path):
    torch, rng = package("torch"), random.Random(0)
    storage, views = torch.arange(200), []
    for _ in range(40):
        shape = [rng.randrange(1, 5) for _ in range(rng.randrange(4))]
        views.append(storage.as_strided(shape, [rng.randrange(9) for _ in shape], rng.randrange(9)))
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)(torch.ones(2, 2, 3, 3)).sum().backward()
    (optimizer := torch.optim.Adam(model.parameters())).step()
    views += [*model.state_dict().values(), torch._neg_view(torch.ones(2))]
    views += [storage.to(torch.uint16)[3:], storage.to(torch.uint64)] if is_zip else []
    saved = sample(torch), views, model, optimizer.state_dict()
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
    torch.save(saved, tmp_path / "all.pt", **options)
    first, found, module, state = torch_load(tmp_path / "all.pt")
    check_sample(first)
    assert [tensor.tolist() for tensor in found] == [view.tolist() for view in views]
    assert module._modules["0"]._parameters["weight"].tolist() == model[0].weight.tolist()
    assert state["param_groups"] == saved[3]["param_groups"]
    assert state["state"][3]["exp_avg"].tolist() == saved[3]["state"][3]["exp_avg"].tolist()
    torch.save(torch.ones(1, dtype=torch.complex64), tmp_path / "complex.pt", **options)
    with pytest.raises(TypeError, match="Complex"):
        torch_load(tmp_path / "complex.pt")


@pytest.mark.parametrize("protocol", range(6))
def test_nothing_in_a_checkpoint_is_called(protocol, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    loaded = torch_load(Tensor(zipped({"a/data.pkl": pickle.dumps(Maker(), protocol)})))
    assert loaded.pickled_name.endswith(".mkdir") and not os.listdir(tmp_path)


def test_the_cause_is_named():
    whole, legacy = ((STORED / name).read_bytes() for name in SAMPLES)
    at = whole.index(np.float32(GRID).tobytes())
    for data, cause in [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (pickle.dumps({}), "does not begin like"),
        (whole[:-30], "truncated"),
        (legacy[:-1], "truncated"),
        (legacy[:400], "truncated"),
        (whole[:at] + b"\1" + whole[at + 1 :], "checksum"),
        (zipped({"a/b": b""}), "without a data.pkl"),
        (zipped({"a/data.pkl": b"", "a/constants.pkl": b""}), "TorchScript"),
        (zipped({k: v for k, v in records().items() if not k.endswith("data/0")}), "lacks"),
        (zipped({"a/data.pkl": b"]" * 1000 + b"a" * 999 + b"."}), "nested"),
        (zipped({"a/data.pkl": b"N" * (1 << 23)}, zipfile.ZIP_DEFLATED), "bomb"),
    ]:
        with pytest.raises(ValueError, match=cause):
            torch_load(Tensor(data))


MEMBERS = {"a": b"first", "folder/é": bytes(range(256)) * 3, "empty": b"", "../up": b"kept"}
ARCHIVES = {
    "zip": (zip_extract, zipped(MEMBERS)),
    "deflated": (zip_extract, zipped(MEMBERS, zipfile.ZIP_DEFLATED)),
    **{f"tar.{kind}": (tar_extract, tarred(MEMBERS, kind)) for kind in ("", "gz", "bz2", "xz")},
}


@pytest.mark.parametrize("kind", ARCHIVES)
def test_the_members_of_an_archive(kind, tmp_path):
    extract, data = ARCHIVES[kind]
    (path := tmp_path / "archive").write_bytes(data)
    for source in path, Tensor(path), Tensor(data):
        assert {name: bytes(t.tolist()) for name, t in extract(source).items()} == MEMBERS
    assert extract(path)["a"].device.startswith("DISK:") == (kind in ("zip", "tar."))
    assert os.listdir(tmp_path) == ["archive"]
    for length in (600, 1024, 2000) if kind == "tar." else (len(data) // 2, len(data) - 2):
        with pytest.raises(ValueError, match="truncated"):
            extract(Tensor(data[:length]))


def test_a_compression_bomb_is_refused():
    zeros = {"zeros": bytes(150 << 20)}
    with pytest.raises(ValueError, match="bomb"):
        zip_extract(Tensor(zipped(zeros, zipfile.ZIP_DEFLATED)))
    with pytest.raises(ValueError, match="bomb"):
        tar_extract(Tensor(tarred(zeros, "gz")))


@pytest.mark.filterwarnings("ignore:Overlapped entries")
@pytest.mark.parametrize("kind", ["zip", "pickle", "legacy", "safetensors", "deflated", "tar."])
def test_damage_gives_tensors_that_can_be_read_or_an_error(kind):
    rng, members, refusals = random.Random(kind), records(), 0
    name = next(name for name in members if name.endswith("data.pkl"))
    read, whole = {
        **ARCHIVES,
        "zip": (torch_load, (STORED / "torch_zip.pt").read_bytes()),
        "pickle": (torch_load, members[name]),
        "legacy": (torch_load, (STORED / "torch_legacy.pt").read_bytes()),
        "safetensors": (safe_load, (STORED / "version_1.safetensors").read_bytes()),
    }[kind]
    for _ in range(150):
        data = damaged(whole, rng)
        try:
            pending = [read(Tensor(zipped(members | {name: data}) if kind == "pickle" else data))]
        except (ValueError, TypeError) as error:
            assert "cannot read" in str(error) or "has no dtype" in str(error)
            refusals += 1
            continue
        for _ in range(100):  # damage can make a cycle
            if isinstance(item := pending.pop() if pending else None, dict | list):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, Tensor) and item.numel() < 10_000:
                assert item.numpy().shape == item.shape
    assert refusals > 10


def test_a_tensor_is_a_file():
    stream = TensorIO(Tensor(b"one\ntwo"))
    assert (stream.readline(), stream.read(1), stream.tell()) == (b"one\n", b"t", 5)
    assert stream.read(2**62) == b"wo" and stream.read() == b""
    assert (stream.seek(99), stream.seek(-99, os.SEEK_CUR), stream.seek(-2, os.SEEK_END)) == (
        7,
        0,
        5,
    )
    assert io.BufferedReader(stream).read() == b"wo"
    with pytest.raises(io.UnsupportedOperation):
        stream.write(b"")
    with pytest.raises(ValueError, match="uint8"):
        TensorIO(Tensor([1.0]))


if __name__ == "__main__":
    import torch

    for name, is_zip in SAMPLES.items():
        torch.save(sample(torch), STORED / name, _use_new_zipfile_serialization=is_zip)
