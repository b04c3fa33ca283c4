"""Finding a model's tensors by name, replacing them, and keeping them in files."""

from __future__ import annotations

import sys
import types
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from uopc._tensor.exchange import check_pytorch_tensor, is_pytorch_tensor
from uopc._tensor.files import FileDevice
from uopc.engine.jit import TinyJit
from uopc.nn._bytes import TensorIO
from uopc.nn._members import tar_extract, zip_extract
from uopc.nn._pytorch import torch_load
from uopc.nn._safetensors import (
    inverse_safe_dtypes,
    safe_dtypes,
    safe_load,
    safe_load_metadata,
    safe_save,
)
from uopc.nn._unpickle import Placeholder
from uopc.tensor import Tensor

__all__ = [
    "OptionalTensors",
    "Placeholder",
    "TensorIO",
    "get_parameters",
    "get_state_dict",
    "inverse_safe_dtypes",
    "load_state_dict",
    "safe_dtypes",
    "safe_load",
    "safe_load_metadata",
    "safe_save",
    "tar_extract",
    "torch_load",
    "zip_extract",
]

_CODE = TinyJit, type, types.ModuleType, types.FunctionType, types.MethodType


class OptionalTensors(dict[int, Tensor]):
    """State that is made as zeros when it is needed, so that a state dict need not have it."""


def _members(obj: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(obj, Mapping):
        return obj.items()
    if isinstance(obj, list | tuple):
        return zip(getattr(obj, "_fields", range(len(obj))), obj, strict=True)
    slots = [
        (name, getattr(obj, name, None))
        for kind in type(obj).__mro__[::-1]
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType)
    ]
    return [*slots, *getattr(obj, "__dict__", {}).items()]


def get_state_dict(obj: Any, prefix: str = "", tensor_type: type = Tensor) -> dict[str, Any]:
    """The tensors in an object's attributes, lists, tuples and dicts, by dotted path.

    A tensor that is reached in two ways has both names. References back to an enclosing object are
    not followed, and neither are functions, classes, modules or TinyJits.
    """
    found: dict[str, Any] = {}
    enclosing: set[int] = set()

    def visit(item: Any, path: str) -> None:
        if isinstance(item, tensor_type):
            if found.setdefault(name := path.removesuffix("."), item) is not item:
                raise ValueError(f"two tensors are both named {name!r}")
        elif id(item) not in enclosing and not (enclosing and isinstance(item, _CODE)):
            enclosing.add(id(item))
            for key, member in _members(item):
                visit(member, f"{path}{key}.")
            enclosing.remove(id(item))

    visit(obj, prefix)
    return found


def get_parameters(obj: Any) -> list[Tensor]:
    """The tensors of get_state_dict(), each once."""
    return list({id(tensor): tensor for tensor in get_state_dict(obj).values()}.values())


def _sources(
    targets: Mapping[str, Tensor], state_dict: Mapping[str, Any], strict: bool
) -> list[str]:
    """The names to load, once it is known that all of them can be."""
    names = [name for name in targets if name in state_dict]
    covered = {id(targets[name]) for name in names}
    missing = [name for name, tensor in targets.items() if id(tensor) not in covered]
    if strict and missing:
        raise KeyError(f"the state dict lacks {_listed(missing)}")
    for name in names:
        value, shape = state_dict[name], targets[name].shape
        if is_pytorch_tensor(value):
            check_pytorch_tensor(value)
        elif not isinstance(value, Tensor | np.ndarray):
            raise TypeError(f"{name} must be a Tensor or an array, not {type(value).__name__}")
        if isinstance(value, np.ndarray):
            Tensor(np.empty(0, value.dtype))  # raises if no dtype can hold it
        if (given := tuple(value.shape)) != shape and {given, shape} != {(), (1,)}:
            raise ValueError(f"{name} has the shape {shape}, but {given} in the state dict")
    return names


def _optional_entries(
    model: Any, state_dict: Mapping[str, Any]
) -> tuple[dict[str, tuple[OptionalTensors, int]], dict[str, Tensor]]:
    """Where each optional tensor goes that the model lacks, and zeros for those the dict lacks."""
    places, zeros = {}, {}
    for path, tensors in get_state_dict(model, tensor_type=OptionalTensors).items():
        for name in state_dict:
            owner, _, number = str(name).rpartition(".")
            if owner == path and number.isdecimal() and int(number) not in tensors:
                places[name] = tensors, int(number)
        for index, tensor in tensors.items():
            if (name := f"{path}.{index}") not in state_dict:
                zeros[name] = tensor.zeros_like()
    return places, zeros


def _present_value(entry: Any) -> Any:
    """An entry may be one of the model's own tensors, which is about to change."""
    if not isinstance(entry, Tensor):
        return entry
    return entry.detach() if isinstance(entry.device, FileDevice) else Tensor(entry.detach())


def _listed(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def load_state_dict(
    model: Any,
    state_dict: MutableMapping[str, Any],
    strict: bool = True,
    verbose: bool = True,
    consume: bool = False,
    realize: bool = True,
) -> list[Tensor]:
    """Gives the model's tensors the values and dtypes of those named alike, and returns them.

    They keep their identity, device and `requires_grad`, and share memory with `state_dict` until
    either changes. Arrays, PyTorch's tensors and tensors on disk are copied.

    If a shape differs, or `strict` is set and a tensor is missing, nothing is
    loaded. Other entries are ignored. `consume` removes entries as they are used, and `verbose`
    writes a summary to stderr.
    """
    places, zeros = _optional_entries(model, state_dict)
    entries = ChainMap(state_dict, zeros if strict else {})
    targets = get_state_dict(model)
    targets |= {n: Tensor.zeros(np.shape(entries[n]), requires_grad=False) for n in places}
    names = _sources(targets, entries, strict)
    for name, (tensors, index) in places.items():
        tensors[index] = targets[name]
    unused = [name for name in state_dict if name not in targets]
    values = {name: _present_value(entries[name]) for name in names}
    for name in names:
        target = targets[name]
        target.replace(Tensor(values.pop(name), target.device).reshape(target.shape).contiguous())
        if consume:
            state_dict.pop(name, None)
        if realize:  # one by one, so that what is converted or moved can be freed as it goes
            target.realize()
    loaded = get_parameters([targets[name] for name in names])
    if verbose:
        summary = f"loaded {len(loaded)} tensors, {sum(t.nbytes() for t in loaded) / 1e6:.1f} MB"
        print(summary + (f"; ignored {_listed(unused)}" if unused else ""), file=sys.stderr)
    return loaded
