"""Reads GGUF files."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from uopc.dtype import dtypes
from uopc.llm.formats import FORMATS, Format, Weight
from uopc.nn._bytes import Source, bytes_of, mapped, part, reading
from uopc.tensor import Tensor


def read_gguf(source: Source) -> tuple[dict[str, Any], dict[str, Weight], Callable[[], None]]:
    """The metadata, the weights as stored, and what lets the pages read so far leave the process."""
    with reading(source, "GGUF") as file:
        data = bytes_of(file)
        view, at = data.data, 4

        def take(code: str) -> Any:
            nonlocal at
            at += struct.calcsize(code)
            return struct.unpack_from("<" + code, view, at - struct.calcsize(code))[0]

        def value(kind: int) -> Any:
            nonlocal at
            if kind == 8:
                length = take("Q")
                at += length
                return str(view[at - length : at], "utf-8")
            if kind == 9:
                kind = take("I")
                return [value(kind) for _ in range(take("Q"))]
            return take("BbHhIif?..Qqd"[kind])

        _, tensors, entries = take("I"), take("Q"), take("Q")
        metadata = {value(8): value(take("I")) for _ in range(entries)}
        table = [
            (value(8), [take("Q") for _ in range(take("I"))][::-1], take("I"), take("Q"))
            for _ in range(tensors)
        ]
        at += -at % metadata.get("general.alignment", 32)
        weights = {}
        for name, shape, kind, offset in table:
            form = FORMATS[kind]
            if isinstance(form, Format):
                shape[-1] = shape[-1] // form.length * form.size
            dtype = dtypes.uint8 if isinstance(form, Format) else form
            own = part(data, at + offset, math.prod(shape) * dtype.itemsize, name)
            weights[name] = Weight(
                mapped(file, own, dtype, shape), form if dtype is not form else None
            )
    return metadata, weights, getattr(file.device, "release", lambda: None)


def gguf_load(fn: Source) -> tuple[dict[str, Any], dict[str, Tensor]]:
    metadata, weights, _ = read_gguf(fn)
    return metadata, {name: weight.values() for name, weight in weights.items()}
