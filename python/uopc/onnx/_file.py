"""Reads a model, and leaves its large weights where they are."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from uopc import Device, Tensor
from uopc._tensor.files import FileDevice
from uopc.nn._bytes import Source, bytes_of, mapped, part, reading, tensor_of
from uopc.onnx._values import as_tensor, dtype_of, is_small, unpacked

# From ModelProto down to the bytes of an initializer, by the numbers of their fields.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_SMALLEST_LEFT = 4096
# UINT4, INT4, UINT2 and INT2, with their bits and the value of their sign bit.
NARROW = {21: (4, 0), 22: (4, 8), 25: (2, 0), 26: (2, 2)}


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError("it is damaged: a number has no end")


def _fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """The number of each field of a message, and where it, and its contents, start and end."""
    while at < end:
        key, inside = _varint(data, at)
        if key & 7 == 2:
            length, inside = _varint(data, inside)
            after = inside + length
        elif key & 7 in (0, 1, 5):
            after = inside + {1: 8, 5: 4}[key & 7] if key & 7 else _varint(data, inside)[1]
        else:
            raise ValueError("it is damaged, or is not ONNX")
        if after > end:
            raise ValueError(f"it is truncated: a field needs {after} bytes, and has {end}")
        yield key >> 3 if key & 7 == 2 else 0, at, inside, after
        at = after


class ModelFile:
    """Parsing copies a model twice, so the onnx package is shown it without the large weights."""

    def __init__(self, source: Source | bytes):
        self._path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self.model, self._left = onnx.ModelProto(), dict[str, tuple[int, int]]()
        self.mapped: dict[int, FileDevice] = {}
        self._externals: dict[Path, Tensor] = {}
        given = (
            Tensor.from_dlpack(np.frombuffer(source, np.uint8))
            if isinstance(source, bytes)
            else source
        )
        with reading(given, "ONNX") as self._file:
            data = bytes_of(self._file).data
            for number, start, inside, end in _fields(data, 0, len(data)):
                if number == _GRAPH:
                    self._read_graph(data, inside, end)
                else:
                    self.model.MergeFromString(data[start:end])
            if not self.model.HasField("graph") or not self.model.opset_import:
                raise ValueError("it has no graph or no opset, so it is truncated or is not ONNX")

    def _read_graph(self, data: memoryview, at: int, limit: int) -> None:
        graph = self.model.graph
        for number, start, inside, end in _fields(data, at, limit):
            if number != _INITIALIZER or end - inside < _SMALLEST_LEFT:
                continue
            graph.MergeFromString(data[at:start])
            tensor, place, at = graph.initializer.add(), None, end
            for field, first, contents, last in _fields(data, inside, end):
                if field == _RAW_DATA:
                    place = contents, last - contents
                else:
                    tensor.MergeFromString(data[first:last])
            if place:
                self._left[tensor.name] = place
        graph.MergeFromString(data[at:limit])

    def _external(self, tensor: onnx.TensorProto) -> tuple[Tensor, int, int]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if self._path is None:
            raise ValueError(f"{tensor.name} is in the file {location!r}, so give the model's path")
        path = (self._path.parent / location).resolve()
        # In Hugging Face's cache, the model and its data are both links into another folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(map(path.is_relative_to, folders)):
            raise ValueError(f"{tensor.name} is in {location!r}, outside the model's folder")
        if path not in self._externals:
            self._externals[path] = tensor_of(path)
        file, offset = self._externals[path], int(entries.get("offset", 0))
        return file, offset, int(entries.get("length", len(file) - offset))

    def widened(self, tensor: onnx.TensorProto, is_outermost: bool) -> Tensor:
        """Integers of a NARROW type, as int8."""
        (bits, sign), count = NARROW[tensor.data_type], math.prod(tensor.dims)
        packed = copy.copy(tensor)
        packed.data_type, packed.dims[:] = tensor.UINT8, [-(-count * bits // 8)]
        fields = unpacked(as_tensor(self.constant(packed, is_outermost), Device.DEFAULT), bits)
        return (fields[:count].cast("int8").xor(sign) - sign).reshape(tuple(tensor.dims))

    def constant(self, tensor: onnx.TensorProto, is_outermost: bool = False) -> Any:
        """A Known if it is small, and otherwise a Tensor on the default device."""
        dtype = dtype_of(tensor.data_type)
        if tensor.data_location == tensor.EXTERNAL:
            file, start, length = self._external(tensor)
        elif is_outermost and tensor.name in self._left:
            file, (start, length) = self._file, self._left[tensor.name]
        else:
            array = onnx.numpy_helper.to_array(tensor)
            return array if is_small(array.dtype, array.size) else Tensor(array)
        value = mapped(file, part(bytes_of(file), start, length, tensor.name), dtype, tensor.dims)
        if isinstance(device := file.device, FileDevice):
            device.release()  # in case it was unaligned, and so was copied
            self.mapped[id(device)] = device
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.array(value) if is_small(kind, value.numel()) else value
