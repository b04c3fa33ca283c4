"""Tensors over mapped files.

To the engine, such a tensor is borrowed host memory, which no plan writes. Only its `device` tells
it from any other, and an assignment to it comes here to be written to the file.
"""

from __future__ import annotations

import math
import operator
import os
import stat
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from uopc._core import DType, FileMapping, TensorBase
from uopc._tensor.base import T
from uopc.device import Device, DeviceLike
from uopc.dtype import _ML_NAMES

_Array = np.ndarray[Any, Any]
_PREFIX = "DISK:"


class FileDevice(str):
    """The `device` of a tensor on disk, which also knows where in the file its memory is from.

    Given as a device it means `host`, so that code which makes a tensor beside another one does not
    overwrite a file. Only a plain string names a file to write.
    """

    host = "CPU"
    path: str
    status: os.stat_result
    mapping: FileMapping | None = None
    # A second mapping, for the tensors that must not see writes. It goes with the last of them.
    snapshot: weakref.ref[FileMapping] | None = None
    origin: int  # the address that the file's first byte would have
    # What could not be mapped: bytes that are read from there, and where in the file they start.
    copies: tuple[tuple[_Array, int], ...]

    def at(self, memory: _Array, start: int) -> FileDevice:
        """The name for a copy of the file's bytes from `start` on."""
        moved = FileDevice(self)
        moved.path, moved.status = self.path, self.status
        moved.origin, moved.copies = _address(memory) - start, (*self.copies, (memory, start))
        return moved

    def release(self) -> None:
        """Lets the pages that have been read leave the process. They come back when needed."""
        for mapping in self.mapping, self._live_snapshot():
            if mapping is not None:
                mapping.release()

    def preserved(self, data: _Array) -> _Array | None:
        """These bytes of the file in a mapping that writing it will not change, if possible."""
        if self.mapping is None:
            return None
        start, length = _address(data) - self.origin, memoryview(self.mapping).nbytes
        if not 0 <= start <= length - data.size:
            return None
        snapshot = self._live_snapshot()
        if snapshot is None or snapshot.is_copy:  # of what the file was
            if (snapshot := self._new_snapshot(length)) is None:
                return None
            self.snapshot = weakref.ref(snapshot)
        return np.frombuffer(snapshot, np.uint8, data.size, start)

    def _live_snapshot(self) -> FileMapping | None:
        return None if self.snapshot is None else self.snapshot()

    def _new_snapshot(self, length: int) -> FileMapping | None:
        # The name may be gone by now, or another file's, even a pipe's.
        try:
            with open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if not os.path.samestat(os.fstat(file.fileno()), self.status):
                    return None
                snapshot = FileMapping(file, length)
                is_preserved = snapshot.preserve(file)
        except OSError:
            return None
        is_safe = is_preserved or not os.access(self.path, os.W_OK, effective_ids=True)
        return snapshot if is_safe else None

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def is_file_name(device: object) -> bool:
    return type(device) is str and device[:5].upper() == _PREFIX


def storage_type(dtype: DType) -> np.dtype[Any]:
    """NumPy's type for the bits of an element."""
    if dtype not in _ML_NAMES and (dtype.fmt is None or dtype.count != 1):
        raise TypeError(f"a tensor cannot hold {dtype}")
    return np.dtype(dtype.fmt or f"u{dtype.itemsize}")


def checked_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0 or math.prod(max(size, 1) for size in sizes) >= 2**60:
        raise ValueError(f"no tensor has the shape {sizes}")
    return sizes


def _address(array: _Array) -> int:
    return int(array.__array_interface__["data"][0])


def _mapped(name: str, length: int | None) -> tuple[_Array, FileDevice]:
    """The first bytes of a file, or all. What a file lacks of them reads as zeros."""
    if not stat.S_ISREG(os.stat(name).st_mode) and not os.path.isdir(name):
        raise ValueError(f"{name} is not a regular file, so it cannot be mapped")
    device = FileDevice(_PREFIX + name)
    with open(name, "rb") as file:
        device.path, device.status = os.path.realpath(name), os.fstat(file.fileno())
        length = device.status.st_size if length is None else length
        if 0 < length <= device.status.st_size:
            device.mapping = FileMapping(file, length)
            memory = np.frombuffer(device.mapping, np.uint8)
            device.copies = ()
        else:
            memory = np.zeros(length, np.uint8)
            file.readinto(memory.data)
            device.copies = ((memory, 0),)
    device.origin = _address(memory)
    return memory, device


def _write(device: FileDevice, target: _Array, values: _Array) -> None:
    """Writes where `target` is read from. A store to a mapping could not report a full disk."""
    low, high = np.lib.array_utils.byte_bounds(target)
    start = low - device.origin
    with open(device.path, "r+b") as file:
        if not os.path.samestat(os.fstat(file.fileno()), device.status):
            raise OSError(f"{device.path} has been replaced since this tensor opened it")
        if target.flags.c_contiguous:
            span = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        else:
            span = np.zeros(high - low, np.uint8)
            file.seek(start)
            file.readinto(span.data)
            first = _address(target) - low
            np.ndarray(target.shape, target.dtype, span, first, target.strides)[...] = values
        file.seek(start)
        file.write(span.data)
    for memory, offset in device.copies:
        memory[start - offset :][: span.size] = span


class Files(TensorBase):
    @classmethod
    def from_url(cls: type[T], url: str, gunzip: bool = False, **kwargs: Any) -> T:
        """`Tensor(fetch(url, gunzip=gunzip), **kwargs)`: the mapped bytes of a kept download."""
        from uopc._fetch import fetch

        cls.__new__(cls)._refuse_replay()
        return cls(fetch(url, gunzip=gunzip), **kwargs)

    def _open(
        self: T, memory: _Array, device: FileDevice, dtype: DType, shape: tuple[int, ...]
    ) -> T:
        """Makes this new object a tensor over bytes that `device` has."""
        kind = storage_type(dtype)
        elements = memory.view(kind) if memory.size else np.zeros(1, kind)
        if not elements.flags.aligned:  # which kernels may assume
            elements = elements.copy()
            device = device.at(elements.view(np.uint8), _address(memory) - device.origin)
        elements.flags.writeable = False
        return self._open_file(elements, device, dtype, shape)

    def _open_path(self: T, path: os.PathLike[Any], dtype: DType) -> T:
        self._refuse_replay()
        memory, device = _mapped(os.path.realpath(os.fsdecode(path)), None)
        count, rest = divmod(memory.size, storage_type(dtype).itemsize)
        if rest:
            raise ValueError(f"the {memory.size} bytes of {path} are not whole elements of {dtype}")
        return self._open(memory, device, dtype, (count,))

    def _open_named(self: T, device: str, dtype: DType, shape: tuple[int, ...]) -> T:
        self._refuse_replay()
        name, shape = device[len(_PREFIX) :], checked_shape(shape)
        length = math.prod(shape) * storage_type(dtype).itemsize
        if not os.path.exists(name):
            with open(name, "xb") as file:
                file.truncate(length)
        return self._open(*_mapped(name, length), dtype, shape)

    def _open_written(self: T, source: T, device: str) -> T:
        value = source.detach().to(FileDevice.host).realize()  # before there is a file to regret
        return self._open_named(device, value.dtype, value.shape)._write_file(value)

    def _to_or_from_file(self: T, device: DeviceLike) -> T:
        if isinstance(device, str) and is_file_name(device):
            is_there = self.device == _PREFIX + device[len(_PREFIX) :]
            return self if is_there else type(self).__new__(type(self))._open_written(self, device)
        if device is self.device:
            return self
        # At once, since the file may not last.
        return self._copy_to(Device.canonicalize(device))._settled()

    def _write_file(self: T, x: T) -> T:
        target, device = self._as_array(False), self.device
        assert target is not None and isinstance(device, FileDevice)
        if any(n > 1 and not step for n, step in zip(self.shape, target.strides, strict=True)):
            if target.size:
                raise ValueError(
                    f"cannot assign to a view of shape {self.shape} that repeats elements"
                )
        value = x.detach()._copy_to(device).cast(self.dtype)._fitted(self.shape)
        bits = value.bitcast(storage_type(self.dtype)) if self.dtype in _ML_NAMES else value
        if target.size:
            _write(device, target, bits.numpy())
        return self

    def _file_bitcast(self: T, dtype: DType) -> T | None:
        """The same part of the file as another type, if this is a run of whole elements of one."""
        device = self.device
        assert isinstance(device, FileDevice)
        if not all(type(n) is int for n in self.shape):
            return None
        width = storage_type(dtype).itemsize
        length, rest = divmod(math.prod(self.shape[-1:]) * self.dtype.itemsize, width)
        array = self._as_array(False)
        if array is None or not array.flags.c_contiguous or rest:
            return None
        if not self.ndim and dtype.itemsize != self.dtype.itemsize:
            return None
        shape = (*self.shape[:-1], length) if self.ndim else ()
        memory = array.reshape(-1).view(np.uint8)
        return type(self).__new__(type(self))._open(memory, device, dtype, shape)
