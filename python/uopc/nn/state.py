"""Finding a model's tensors by name, replacing them, and keeping them in safetensors files."""

from __future__ import annotations

import math
import os
import sys
import types
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np

from uopc.dtype import dtypes
from uopc.engine.jit import TinyJit
from uopc.tensor import Tensor

__all__ = [
    "OptionalTensors",
    "get_parameters",
    "get_state_dict",
    "load_state_dict",
    "safe_load",
    "safe_save",
]

_VERSION_KEY, _VERSION = "uopc_format_version", "1"
_CODE = TinyJit, type, types.ModuleType, types.FunctionType, types.MethodType
_LOADABLE = frozenset("BOOL I8 U8 I16 U16 I32 U32 I64 U64 F16 BF16 F32 F64".split())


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
        if not isinstance(value, Tensor | np.ndarray):
            raise TypeError(f"{name} must be a Tensor or an array, not {type(value).__name__}")
        if isinstance(value, np.ndarray):
            Tensor(np.empty(0, value.dtype))  # raises if no dtype can hold it
        if value.shape != shape and {value.shape, shape} != {(), (1,)}:
            raise ValueError(f"{name} has the shape {shape}, but {value.shape} in the state dict")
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
    either changes. If a shape differs, or `strict` is set and a tensor is missing, nothing is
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
    # An entry may be one of the model's own tensors, which is about to change.
    values = {
        name: Tensor(value.detach()) if isinstance(value := entries[name], Tensor) else value
        for name in names
    }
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


def _libraries() -> tuple[Any, Any]:
    try:
        import ml_dtypes  # safetensors needs it for bfloat16 arrays
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(f"{error}: weight files need `pip install 'uopc[weights]'`") from error
    return safetensors, ml_dtypes.bfloat16


def safe_load(fn: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The tensors of a safetensors file, read into the memory of the default device."""
    safetensors, bfloat16 = _libraries()

    def tensor_of(array: np.ndarray[Any, Any]) -> Tensor:
        if array.dtype == bfloat16:
            return Tensor(array.view(np.uint16)).bitcast(dtypes.bfloat16).realize()
        return Tensor(array)

    try:
        # A mapping would keep the file's pages in the process, beside their copies.
        with safetensors.safe_open(fn, "numpy", backend="pread") as file:
            if (version := (file.metadata() or {}).get(_VERSION_KEY, _VERSION)) != _VERSION:
                raise ValueError(f"{fn} is in format {version}, and this uopc reads {_VERSION}")
            entries = {name: file.get_slice(name) for name in file.keys()}
            for name, entry in entries.items():
                if entry.get_dtype() not in _LOADABLE:
                    raise TypeError(f"{name} in {fn} is {entry.get_dtype()}, which has no dtype")
            # Each exists twice for a moment, so the large ones come while there is room.
            order = sorted(entries, key=lambda name: -math.prod(entries[name].get_shape()))
            tensors = {name: tensor_of(file.get_tensor(name)) for name in order}
    except safetensors.SafetensorError as error:
        raise ValueError(f"cannot read {fn} as safetensors: {error}") from error
    return {name: tensors[name] for name in entries}


def safe_save(
    tensors: Mapping[str, Tensor],
    fn: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes a safetensors file, which takes the place of an existing one only once it is whole."""
    import shutil
    import tempfile

    safetensors, bfloat16 = _libraries()
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(f"expected names and Tensors, got {name!r}: {type(tensor).__name__}")
    if "__metadata__" in tensors:
        raise ValueError("the format reserves the name '__metadata__'")
    for key, text in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"metadata must be text, not {key!r}: {text!r}")
    arrays = {
        name: tensor.bitcast(dtypes.uint16).numpy().view(bfloat16)
        if tensor.dtype is dtypes.bfloat16
        else tensor.numpy()
        for name, tensor in tensors.items()
    }
    path = os.path.realpath(fn)
    with tempfile.TemporaryDirectory(prefix=".uopc-", dir=os.path.dirname(path)) as folder:
        draft = os.path.join(folder, "draft")
        try:
            safetensors.numpy.save_file(arrays, draft, {**(metadata or {}), _VERSION_KEY: _VERSION})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {fn}: {error}") from error
        with open(draft, "rb") as written:
            os.fsync(written.fileno())
        if os.path.exists(path):
            shutil.copymode(path, draft)
        os.replace(draft, path)
