"""State dicts and weight files."""

import os
import sys
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from optional import package

from uopc import Tensor, TinyJit, dtypes, nn
from uopc.dtype import DTYPES_DICT
from uopc.nn.state import get_parameters, get_state_dict, load_state_dict, safe_load, safe_save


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
        assert file.metadata() == {"note": "text", "uopc_format_version": "1"}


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
        safe_save({}, path, {"epoch": 3})


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(ImportError, match=r"uopc\[weights\]"):
        safe_load("any")
