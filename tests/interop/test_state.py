"""State dicts and weight files."""

import json
import os
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from optional import package

from uopc import Context, GlobalCounters, Tensor, TinyJit, dtypes, nn
from uopc.dtype import DTYPES_DICT
from uopc.nn.state import (
    get_parameters,
    get_state_dict,
    load_state_dict,
    safe_load,
    safe_load_metadata,
    safe_save,
)


@pytest.fixture
def path(tmp_path):
    package("safetensors")
    return tmp_path / "weights é.safetensors"


def test_tensors_are_found_by_path():
    class Slotted:
        __slots__ = "set", "unset"

    shared, slotted = Tensor([1.0]), Slotted()
    slotted.set = Tensor([2.0])
    model = SimpleNamespace(layers=[nn.Linear(1, 1, bias=False), Tensor.relu], slotted=slotted)
    model.heads = {"a": shared, 7: namedtuple("Pair", "left right")(shared, "text")}
    model.itself, model.library = model, np
    names = ["m.layers.0.weight", "m.slotted.set", "m.heads.a", "m.heads.7.left"]
    assert list(get_state_dict(model, "m.")) == names and len(get_parameters(model)) == 3
    with pytest.raises(ValueError, match="both named 'a.b'"):
        get_state_dict({"a.b": shared, "a": {"b": slotted.set}})


def test_loading_keeps_identity_and_reaches_replays(device, capsys):
    layer = nn.Linear(2, 1)
    weight, call = nn.optim.SGD([layer.weight]).params[0], TinyJit(layer.__call__)
    for _ in range(3):
        call(Tensor([1.0, 1.0]))
    given = {"weight": Tensor([[1.0, 2.0]], "INTERP:1"), "bias": np.float32([4]), "other": 0}
    assert len(load_state_dict(layer, given, consume=True)) == 2 and given == {"other": 0}
    assert layer.weight is weight and weight.requires_grad and weight.device == device
    assert call(Tensor([1.0, 1.0])).item() == 7
    assert capsys.readouterr().err == "loaded 2 tensors, 0.0 MB; ignored other\n"


def test_a_model_and_its_source_change_apart():
    model, source = [Tensor([1.0]), Tensor([2.0])], {"0": Tensor([3.0])}
    load_state_dict(model, source, strict=False, verbose=False)
    model[0] += 1
    load_state_dict(model, {"0": model[1], "1": model[0]}, verbose=False)
    assert [model[0].item(), model[1].item(), source["0"].item()] == [2, 4, 3]


def test_a_load_that_fails_changes_nothing():
    model = {"a": Tensor([1.0]), "b": Tensor([2.0, 3.0])}
    for rest, error, message in [
        ({}, KeyError, "lacks b"),
        ({"b": Tensor([5.0])}, ValueError, r"b has the shape \(2,\), but \(1,\)"),
        ({"b": [5.0, 6.0]}, TypeError, "not list"),
        ({"b": np.ones(2, np.complex64)}, TypeError, "complex"),
    ]:
        with pytest.raises(error, match=message):
            load_state_dict(model, {"a": Tensor([9.0])} | rest)
        assert model["a"].item() == 1


def test_every_dtype_and_layout_comes_back(path):
    grid = Tensor(np.float32([[0, 1, 2.5], [100, 7, 0.375]]))
    tensors = {dtype.name: grid.cast(dtype).T for dtype in DTYPES_DICT.values()}
    tensors |= {"scalar": Tensor(3), "empty": Tensor.empty(0, 2), "名": Tensor.ones(2, 2)}
    safe_save(tensors, path, {"note": "text"})
    loaded = safe_load(str(path))
    assert loaded.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert (loaded[name].dtype, loaded[name].shape) == (tensor.dtype, tensor.shape)
        assert loaded[name].tolist() == tensor.tolist()
    with package("safetensors").safe_open(path, "numpy") as file:
        assert file.metadata() == {"format": "pt", "note": "text", "uopc_format_version": "1"}


def test_bfloat16_files_go_to_and_from_pytorch_bit_for_bit(path):
    torch, files = package("torch"), package("safetensors.torch")
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    files.save_file({"all": bits.view(torch.bfloat16)}, path)
    loaded = safe_load(path)
    assert loaded["all"].dtype is dtypes.bfloat16 and loaded["all"][2**15 + 0x3FC0].item() == 1.5
    safe_save(loaded, path)
    assert files.load_file(path)["all"].view(torch.int16).equal(bits)


def test_saving_goes_through_a_link_and_keeps_permissions(path):
    safe_save({"a": Tensor([1])}, path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    safe_save({"a": Tensor([2])}, link)
    assert link.is_symlink() and safe_load(path)["a"].item() == 2
    assert path.stat().st_mode & 0o777 == 0o640 and len(os.listdir(path.parent)) == 2


@pytest.mark.parametrize("mask", [0o022, 0o002, 0o077])
def test_a_new_file_has_the_permissions_of_the_umask(path, mask):
    before = os.umask(mask)
    try:
        safe_save({}, path)
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o666 & ~mask


def large_file(path):
    """Large enough to be mapped."""
    ramp = Tensor.arange(1 << 20).float()
    small = {name: Tensor([0, 1, 100]).cast(dtype) for name, dtype in DTYPES_DICT.items()}
    safe_save({"ramp": ramp, "empty": Tensor.empty(0, 2), "scalar": Tensor(2.5), **small}, path)
    return small


def test_a_large_file_is_mapped_and_a_model_shares_it(path):
    size = 8 << 30
    entry = {"dtype": "F32", "shape": [size >> 12, 1024], "data_offsets": [0, size]}
    header = json.dumps({"w": entry}).encode().ljust(120)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - 4, os.SEEK_CUR)
        file.write(np.float32(7).tobytes())
    with Context(DEV="CPU"):
        before, model = GlobalCounters.mem_used, {"w": Tensor.zeros(size >> 12, 1024)}
        load_state_dict(model, safe_load(path), verbose=False)
        assert model["w"][-1].sum().item() == 7 and GlobalCounters.mem_used - before < 1 << 20


def test_mapped_tensors_change_apart_from_their_file(path, device):
    small = large_file(path)
    stored, loaded = path.read_bytes(), safe_load(path)
    model = {"ramp": Tensor.empty(1 << 20)}
    for name, tensor in small.items():
        assert (loaded[name].dtype, loaded[name].device) == (tensor.dtype, device)
        assert loaded[name].tolist() == tensor.tolist()
    assert loaded["empty"].shape == (0, 2) and loaded["scalar"].item() == 2.5
    load_state_dict(model, loaded, verbose=False)
    step = TinyJit(lambda: model["ramp"].__iadd__(1).realize())
    for _ in range(4):
        step()
    loaded["float32"][0] = 5
    if (shared := np.from_dlpack(loaded["int32"])).flags.writeable:  # never, in NumPy 2.1
        shared[0] = 5
    assert [model["ramp"][3].item(), loaded["ramp"][3].item()] == [7, 3]
    assert loaded["float32"].tolist() == [5, 1, 100] and path.read_bytes() == stored


def test_saving_over_a_mapped_file_leaves_what_was_loaded(path):
    large_file(path)
    loaded = safe_load(Tensor(path))
    safe_save({"ramp": -loaded["ramp"]}, path)
    negated = safe_load(Tensor(path))
    safe_save({}, path)
    path.unlink()
    assert [loaded["ramp"][-1].item(), negated["ramp"][-1].item()] == [2**20 - 1, 1 - 2**20]


@pytest.mark.parametrize("source", [str, Tensor, lambda path: Tensor(path).to("CPU")])
def test_what_is_loaded_needs_no_file(path, source):
    large_file(path)
    loaded = safe_load(source(path))
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded["ramp"][-1].item() == 2**20 - 1


def test_a_file_in_memory_is_loaded_and_its_metadata_read(path):
    safe_save({"a": Tensor([1, 2])}, path, {"epoch": 3, "note": "3", "format": "np"})
    file, start, header = safe_load_metadata(path)
    assert header == {
        "__metadata__": {"epoch": 3, "note": "3", "format": "np"},
        "a": {"dtype": "I32", "shape": [2], "data_offsets": [0, 8]},
    }
    assert file[start:].bitcast(dtypes.int32).tolist() == [1, 2]
    assert safe_load(file)["a"].tolist() == safe_load(file.to(None))["a"].tolist() == [1, 2]


def test_shards_are_found_beside_their_index(path):
    (folder := path.parent / "snapshot").mkdir()
    (index := folder / "model.safetensors.index.json").symlink_to(path)
    safe_save({"a": Tensor([1]), "c": Tensor([3])}, folder / "1")
    safe_save({"b": Tensor([2]), "a": Tensor([9])}, folder / "2")
    path.write_text(json.dumps({"weight_map": {"a": "1", "b": "2", "c": "1"}}))
    assert {name: t.item() for name, t in safe_load(index).items()} == {"a": 1, "b": 2, "c": 3}
    for contents, error, cause in [
        ({"weight_map": {"b": "1"}}, ValueError, "puts b in 1, which lacks it"),
        ({"weight_map": {"b": "3"}}, FileNotFoundError, "snapshot/3"),
        ({"weight_map": {"a": "../snapshot/1"}}, ValueError, "not a file in its folder"),
        ([], ValueError, "no weight_map"),
    ]:
        path.write_text(json.dumps(contents))
        with pytest.raises(error, match=cause):
            safe_load(str(index))


def test_models_go_to_and_from_transformers(path):
    torch, transformers = package("torch"), package("transformers")
    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 16, "n_positions": 4}
    model = transformers.GPT2Model(transformers.GPT2Config(**sizes))
    model.save_pretrained(path.parent / "shards", max_shard_size=1000)
    loaded = safe_load(path.parent / "shards" / "model.safetensors.index.json")
    model.config.save_pretrained(path.parent)
    safe_save(loaded, path.with_name("model.safetensors"))
    again = transformers.GPT2Model.from_pretrained(path.parent).state_dict()
    assert all(torch.equal(again[name], value) for name, value in model.state_dict().items())


def test_pytorch_tensors_are_copied_in(device):
    torch = package("torch")
    grid = torch.arange(6.0).reshape(2, 3)
    for given in [
        *(grid.T, grid[:, ::2], grid[0].expand(2, 3), grid[0, 1], grid[:0], grid.to_sparse()),
        *(grid.bfloat16().T, grid.half(), grid.long(), grid > 2, torch.nn.Parameter(grid) * 2),
        *(torch.nn.Parameter(grid.bfloat16()), torch.complex(grid, grid).conj().imag),
    ]:
        model = [Tensor.zeros(tuple(given.shape))]
        load_state_dict(model, {"0": given}, verbose=False)
        for tensor in Tensor(given), model[0]:
            assert tensor.dtype is getattr(dtypes, str(given.dtype).removeprefix("torch."))
            assert (tensor.shape, tensor.device) == (given.shape, device)
            assert tensor.tolist() == given.to_dense().tolist() and not tensor.requires_grad
    copy, wide = Tensor(grid), Tensor(grid, dtype=dtypes.float64, requires_grad=True)
    grid += 1
    assert copy[0, 0].item() == wide[0, 0].item() == 0
    for unfit in grid.to("meta"), grid.to(torch.complex64):
        with pytest.raises(TypeError, match="cannot hold"):
            Tensor(unfit)
    add = TinyJit(lambda x: x + Tensor(grid).sum())
    for _ in range(5):
        grid += 1
        assert add(Tensor(0.0)).item() == grid.sum().item()


@pytest.mark.parametrize("index", [1, [1], [[1]], [1, 0], [True], [False]])
def test_pytorch_tensors_index_as_arrays_do(index):
    given = package("torch").tensor(index)
    grid = np.arange(2 * (1 if given.numpy().dtype == bool else 3)).reshape(-1, 2)
    tensor = Tensor(grid)
    assert tensor[given].tolist() == grid[index].tolist()
    assert tensor[given, 1:].tolist() == grid[index, 1:].tolist()
    tensor[given] = grid[index] = -1
    assert tensor.tolist() == grid.tolist()


def test_a_pytorch_tensor_that_was_not_converted_is_named():
    for method in Tensor.ones(2).dot, Tensor.ones(2).cat, Tensor.ones(2).maximum:
        with pytest.raises(TypeError, match=r"expected a Tensor.*, got torch\.Tensor"):
            method(package("torch").ones(2))


def test_a_file_cut_anywhere_is_called_truncated(path):
    safe_save({"a": Tensor([1, 2]), "b": Tensor([3.0])}, path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(
            ValueError, match="é.safetensors.*" + ("truncated" if length else "empty")
        ):
            safe_load(path)


def test_bad_files_are_refused(path):
    with pytest.raises(FileNotFoundError):
        safe_load(path)
    save_file = package("safetensors.numpy").save_file
    save_file({"a": np.ones(4)}, path, {"uopc_format_version": "2"})
    with pytest.raises(ValueError, match="in format 2"):
        safe_load(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cannot read"):
        safe_load(path)
    save_file({"a": np.ones(4, np.complex64)}, path)
    with pytest.raises(TypeError, match="C64"):
        safe_load(path)
    with pytest.raises(TypeError, match="metadata"):
        safe_save({}, path, {"epoch": object()})


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(ImportError, match=r"uopc\[weights\]"):
        safe_save({}, "any")
