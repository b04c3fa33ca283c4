"""Reads GGUF files of versions 2 and 3."""

from __future__ import annotations

import math
import os
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from uopc._core import read_strings
from uopc.dtype import DType, dtypes
from uopc.llm.formats import FORMATS, Format, Weight
from uopc.nn._bytes import Bytes, Source, bytes_of, mapped, part, reading
from uopc.tensor import Tensor

__all__ = ["ggml_data_to_tensor", "gguf_load", "read_gguf"]

_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_MOST_ITEMS = 1 << 24
_SPLIT_SUFFIX = re.compile(r"-\d{5}-of-\d{5}\.gguf$")
_UNSUPPORTED = {
    9: "Q8_1", 10: "Q2_K", 11: "Q3_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS",
    19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 29: "IQ1_M", 34: "TQ1_0",
    35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0",
}  # fmt: skip


class _Header:
    def __init__(self, data: Bytes):
        self.data, self.at = data.data, 4
        if (magic := bytes(self.data[:4])) != b"GGUF":
            raise ValueError(f"it is not GGUF, and starts with {magic!r}")
        if (version := self.value(_UINT32)) in (2 << 24, 3 << 24):
            raise ValueError("it is big-endian, and only little-endian files are supported")
        if version not in (2, 3):
            raise ValueError(f"it has version {version}, and 2 and 3 are supported")

    def values(self, kind: int, count: int) -> list[Any]:
        if kind == _ARRAY:
            return [self.values(self.value(_UINT32), self.count("items")) for _ in range(count)]
        if kind == _STRING:
            values, size = read_strings(self.data[self.at :], count)
        elif kind in _NUMBERS:
            layout = struct.Struct(f"<{count}{_NUMBERS[kind]}")
            if (size := layout.size) > len(self.data) - self.at:
                raise ValueError("it is truncated: its header has no end")
            values = list(layout.unpack_from(self.data, self.at))
        else:
            raise ValueError(f"its metadata has the unknown type {kind}")
        self.at += size
        return values

    def value(self, kind: int) -> Any:
        return self.values(kind, 1)[0]

    def count(self, what: str, kind: int = _UINT64, most: int = _MOST_ITEMS) -> int:
        if (count := self.value(kind)) > most:
            raise ValueError(f"it is damaged: it claims {count} {what}, and the limit is {most}")
        return int(count)

    def named(self, count: int, read: Callable[[], Any]) -> dict[str, Any]:
        entries = {}
        for _ in range(count):
            if (name := self.value(_STRING)) in entries:
                raise ValueError(f"it has {name[:100]!r} twice")
            entries[name] = read()
        return entries

    def place(self) -> tuple[int, int, list[int]]:
        """A tensor's offset, type and shape."""
        shape = self.values(_UINT64, self.count("axes", _UINT32, 8))[::-1]
        kind = self.value(_UINT32)
        return self.value(_UINT64), kind, shape


def _storage(name: str, kind: int, shape: Sequence[int]) -> tuple[DType, list[int], Format | None]:
    """The dtype and shape that a tensor is stored in, and its format."""
    if kind not in FORMATS:
        known = ", ".join(form.name for form in FORMATS.values() if isinstance(form, Format))
        what = _UNSUPPORTED.get(kind, f"of the unknown type {kind}")
        raise ValueError(f"{name} is {what}, and the supported quantisations are {known}")
    if not isinstance(form := FORMATS[kind], Format):
        return form, list(shape), None
    if not shape or 0 in shape or shape[-1] % form.length:
        raise ValueError(f"{name} has the shape {tuple(shape)}, not whole blocks of {form.name}")
    return dtypes.uint8, [*shape[:-1], shape[-1] // form.length * form.size], form


def _read_file(source: Source) -> tuple[dict[str, Any], dict[str, Weight], Tensor]:
    with reading(source, "GGUF") as file:
        header = _Header(data := bytes_of(file))
        tensors, entries = header.count("tensors"), header.count("entries of metadata")
        metadata = header.named(entries, lambda: header.value(header.value(_UINT32)))
        places = header.named(tensors, header.place)
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise ValueError(f"its alignment of {alignment!r:.100} is not a power of two")
        start, reached, weights = header.at + -header.at % alignment, 0, {}
        for name in sorted(places, key=lambda name: (places[name][0], math.prod(places[name][2]))):
            offset, kind, shape = places[name]
            dtype, shape, form = _storage(name, kind, shape)
            if offset != reached + -reached % alignment:
                raise ValueError(f"{name} overlaps the tensor before it, or leaves a gap")
            own = part(data, start + offset, math.prod(shape) * dtype.itemsize, name)
            weights[name], reached = (
                Weight(mapped(file, own, dtype, shape), form),
                offset + own.size,
            )
    return metadata, weights, file


def _split_paths(source: Source, count: Any) -> list[str]:
    path = "a tensor" if isinstance(source, Tensor) else os.fspath(source)
    if type(count) is not int or not (_SPLIT_SUFFIX.search(path) and f"{count:05}" == path[-10:-5]):
        raise ValueError(
            f"{path} is one of {count!r:.100} splits, which are found only from a path "
            "that ends like -00001-of-00003.gguf"
        )
    paths = [_SPLIT_SUFFIX.sub(f"-{n + 1:05}-of-{count:05}.gguf", path) for n in range(count)]
    if missing := next((path for path in paths if not os.path.exists(path)), None):
        raise FileNotFoundError(f"the split {missing} is missing")
    return paths


def read_gguf(source: Source) -> tuple[dict[str, Any], dict[str, Weight], Callable[[], None]]:
    """The metadata, the weights as stored, and what lets the pages read leave the process."""
    splits = [first := _read_file(source)]
    if (count := first[0].get("split.count", 1)) not in (0, 1):
        paths = _split_paths(source, count)
        splits = [first if path == str(source) else _read_file(path) for path in paths]
        for number, (own, _, _) in enumerate(splits):
            if (own.get("split.no"), own.get("split.count")) != (number, count):
                raise ValueError(f"{paths[number]} is not split {number + 1} of {count}")
    metadata, files = splits[0][0], [file for _, _, file in splits]
    weights = {name: weight for _, own, _ in splits for name, weight in own.items()}
    total = sum(len(own) for _, own, _ in splits)
    if len(splits) > 1 and not total == len(weights) == metadata.get("split.tensors.count", total):
        raise ValueError(f"the splits of {source} lack or repeat tensors: they are not one model's")

    def release() -> None:
        for file in files:
            getattr(file.device, "release", lambda: None)()

    return metadata, weights, release


def gguf_load(fn: Source) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The metadata and the tensors of a GGUF file, or of all the splits that it is one of.

    The tensors read the mapped file, as those of `safe_load` do. Quantised ones are lazy and
    float32, so a kernel that uses them unpacks them on the way.
    """
    metadata, weights, _ = read_gguf(fn)
    return metadata, {name: weight.values() for name, weight in weights.items()}


def ggml_data_to_tensor(t: Tensor, n: int, ggml_type: int) -> Tensor:
    """The first `n` values in the bytes `t`. Quantised ones come as a row for each block."""
    dtype, (length,), form = _storage("the data", ggml_type, [n])
    if t.ndim != 1 or t.dtype is not dtypes.uint8:
        raise ValueError(f"the data must be 1-D and uint8, not {t.shape} of {t.dtype}")
    if not 0 <= (size := length * dtype.itemsize) <= len(t):
        raise ValueError(f"{n} values need {size} bytes, and the data has {len(t)}")
    return (
        Weight(t[:size].reshape(-1, form.size), form).values() if form else t[:size].bitcast(dtype)
    )
