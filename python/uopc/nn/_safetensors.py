"""safetensors files. They are parsed here since the library reads neither a tensor's bytes nor the
metadata that tinygrad writes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uopc._tensor.files import storage_type
from uopc.dtype import _ML_NAMES, DType, dtypes
from uopc.nn._bytes import Source, UnknownDTypeError, bytes_of, counts, mapped, part, reading
from uopc.tensor import Tensor

_VERSION_KEY, _VERSION = "uopc_format_version", "1"
_JSON_KEYS = "uopc_json_keys"  # of the metadata that is not text, which the format does not allow
_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # the format's own limit

safe_dtypes: dict[str, DType] = {
    "BOOL": dtypes.bool,
    "I8": dtypes.int8,
    "U8": dtypes.uint8,
    "I16": dtypes.int16,
    "U16": dtypes.uint16,
    "I32": dtypes.int32,
    "U32": dtypes.uint32,
    "I64": dtypes.int64,
    "U64": dtypes.uint64,
    "F8_E4M3": dtypes.fp8e4m3,
    "F8_E5M2": dtypes.fp8e5m2,
    "F16": dtypes.float16,
    "BF16": dtypes.bfloat16,
    "F32": dtypes.float32,
    "F64": dtypes.float64,
}
inverse_safe_dtypes = {dtype: name for name, dtype in safe_dtypes.items()}


def _header(file: Tensor) -> tuple[int, dict[str, Any]]:
    import json

    data = bytes_of(file)
    length = int.from_bytes(part(data, 0, 8, "the header's length").tobytes(), "little")
    if length > _LONGEST_HEADER:
        raise ValueError(f"it is in another format, or damaged: its header would be {length} bytes")
    header = json.loads(part(data, 8, length, "the header").tobytes().decode())
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    metadata = header.pop(_METADATA, None) or {}
    if (version := metadata.pop(_VERSION_KEY, _VERSION)) != _VERSION:
        raise ValueError(f"it is in format {version}, and this uopc reads {_VERSION}")
    for key in set(json.loads(metadata.pop(_JSON_KEYS, "[]"))) & metadata.keys():
        metadata[key] = json.loads(metadata[key])
    return 8 + length, ({_METADATA: metadata} if metadata else {}) | header


def safe_load_metadata(t: Source) -> tuple[Tensor, int, dict[str, Any]]:
    """A safetensors file's bytes, the offset of its data, and its header. No tensor is read.

    The header has each tensor's `dtype`, `shape` and `data_offsets`, and any `__metadata__`.
    """
    with reading(t, "safetensors") as file:
        return file, *_header(file)


def _load_file(fn: Source) -> dict[str, Tensor]:
    with reading(fn, "safetensors") as file:
        start, entries = _header(file)
        entries.pop(_METADATA, None)
        spans = {n: counts(e["data_offsets"], f"an offset of {n}") for n, e in entries.items()}
        data, parts, reached = bytes_of(file), {}, 0
        for name in sorted(spans, key=spans.__getitem__):
            if (kind := entries[name]["dtype"]) not in safe_dtypes:
                raise UnknownDTypeError(f"{name} is {kind}, which has no dtype")
            first, end = spans[name]
            if first != reached:
                raise ValueError(f"{name} overlaps the tensor before it, or leaves a gap")
            shape = counts(entries[name]["shape"], f"the shape of {name}")
            parts[name] = part(data, start + first, end - first, name), safe_dtypes[kind], shape
            reached = end
        return {name: mapped(file, *parts[name]) for name in sorted(entries)}


def _load_shards(index: Path) -> dict[str, Tensor]:
    import json

    with reading(index, "an index of safetensors files") as file:
        contents = json.loads(bytes_of(file).tobytes())
        places = contents.get("weight_map") if isinstance(contents, dict) else None
        if not isinstance(places, dict):
            raise ValueError("it has no weight_map")
        for shard in places.values():
            if not isinstance(shard, str) or os.path.isabs(shard) or ".." in Path(shard).parts:
                raise ValueError(f"{shard!r} is not a file in its folder")
    # Beside the index as it was named: in a download cache, each file is a link to elsewhere.
    shards = {shard: _load_file(index.parent / shard) for shard in sorted(set(places.values()))}
    for name, shard in places.items():
        if name not in shards[shard]:
            raise ValueError(f"{index} puts {name} in {shard}, which lacks it")
    return {name: shards[places[name]][name] for name in sorted(places)}


def safe_load(fn: Source) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of the shards that a `.json` index lists.

    They are on the default device, but read the mapped file until they are assigned to or a GPU
    needs them. They keep their values if it is removed, replaced or written over.
    """
    if not isinstance(fn, Tensor) and Path(fn).suffix == ".json":
        return _load_shards(Path(fn))
    return _load_file(fn)


def _as_text(metadata: Mapping[str, Any]) -> dict[str, str]:
    import json

    if not all(isinstance(key, str) for key in metadata):
        raise TypeError(f"the keys of metadata must be text, not {list(metadata)}")
    try:
        coded = {key: json.dumps(v) for key, v in metadata.items() if not isinstance(v, str)}
    except TypeError as error:
        raise TypeError(f"metadata must be what JSON can hold: {error}") from error
    listed = {_JSON_KEYS: json.dumps(list(coded))} if coded else {}
    # transformers goes by the format to tell whether it can open a file.
    return {"format": "pt", **metadata, **coded, **listed, _VERSION_KEY: _VERSION}


def safe_save(
    tensors: Mapping[str, Tensor],
    fn: str | os.PathLike[str],
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes a safetensors file, which takes the place of an existing one only once it is whole."""
    import shutil
    import tempfile

    try:
        import ml_dtypes  # safetensors needs it for the floats that NumPy lacks
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(f"{error}: saving weights needs `pip install 'uopc[weights]'`") from error
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, Tensor):
            raise TypeError(f"expected names and Tensors, got {name!r}: {type(tensor).__name__}")
    if _METADATA in tensors:
        raise ValueError(f"the format reserves the name {_METADATA!r}")
    texts = _as_text(metadata or {})
    arrays = {
        name: tensor.bitcast(storage_type(tensor.dtype))
        .numpy()
        .view(getattr(ml_dtypes, _ML_NAMES[tensor.dtype]))
        if tensor.dtype in _ML_NAMES
        else tensor.numpy()
        for name, tensor in tensors.items()
    }
    path = os.path.realpath(fn)
    with tempfile.TemporaryDirectory(prefix=".uopc-", dir=os.path.dirname(path)) as folder:
        draft, plain = Path(folder, "draft"), Path(folder, "plain")
        plain.touch()  # has the permissions that the umask gives, as the library's file does not
        try:
            safetensors.numpy.save_file(arrays, draft, texts)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {fn}: {error}") from error
        with open(draft, "rb") as written:
            os.fsync(written.fileno())
        shutil.copymode(path if os.path.exists(path) else plain, draft)
        os.replace(draft, path)
