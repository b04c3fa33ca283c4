"""What the readers of files share: their input, their errors, and tensors made of its bytes."""

from __future__ import annotations

import contextlib
import io
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from uopc._core import is_gpu
from uopc._tensor.files import FileDevice, storage_type
from uopc.device import Device
from uopc.dtype import DType, dtypes
from uopc.tensor import Tensor

Source = Tensor | str | os.PathLike[str]
Bytes = np.ndarray[Any, Any]
ByteOrder = Literal["<", ">"]

# A smaller file is copied as quickly, and then takes no mapping and no descriptor.
_SMALLEST_MAPPED = 1 << 22
_IMPOSTORS = {
    b"version https://git-lfs": "it is a Git LFS pointer, and `git lfs pull` fetches the file",
    b"<!doctype html": "it is an HTML page, as a failed download leaves",
    b"<html": "it is an HTML page, as a failed download leaves",
    b"<?xml": "it is an XML page, as a failed download leaves",
}


class TensorIO(io.RawIOBase):
    """A read-only, seekable binary file over a 1-D uint8 tensor. A seek stops at either end."""

    def __init__(self, t: Source):
        self._bytes, self._position = bytes_of(tensor_of(t)), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        end = self._bytes.size
        self._position = min(max((0, self._position, end)[whence] + offset, 0), end)
        return self._position

    def _take(self, size: int | None) -> Bytes:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        start = self._position
        end = self.seek(0, os.SEEK_END) if size is None or size < 0 else self.seek(start + size)
        return self._bytes[start:end]

    def read(self, size: int | None = -1) -> bytes:
        # The inherited one allocates `size` bytes first, and a damaged file can ask for any number.
        return self._take(size).tobytes()

    def readline(self, size: int | None = -1) -> bytes:
        ahead = self._bytes[self._position :][: None if size is None or size < 0 else size]
        end = re.search(b"\n", ahead.data)
        return self.read(end.end() if end else ahead.size)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        taken = self._take(len(view))
        view[: taken.size] = taken.data
        return taken.size

    def write(self, b: Any) -> int:
        raise io.UnsupportedOperation("a TensorIO is read-only")


def tensor_of(source: Source) -> Tensor:
    tensor = source if isinstance(source, Tensor) else Tensor(Path(source))
    if tensor.ndim != 1 or tensor.dtype is not dtypes.uint8:
        raise ValueError(f"a file's bytes are 1-D and uint8, not {tensor.shape} of {tensor.dtype}")
    return tensor


def bytes_of(tensor: Tensor) -> Bytes:
    return np.ascontiguousarray(tensor._as_array(True))


@contextlib.contextmanager
def reading(source: Source, kind: str) -> Iterator[Tensor]:
    """The file's bytes. Whatever they make a parser raise becomes one ValueError."""
    file = tensor_of(source)
    name = getattr(file.device, "path", "the tensor") if file is source else source
    head = bytes_of(file)[:256].tobytes().lstrip().lower()
    try:
        yield file
    except (MemoryError, UnknownDTypeError):
        raise
    except Exception as error:
        causes = [cause for start, cause in _IMPOSTORS.items() if head.startswith(start)]
        cause = "it is empty" if not len(file) else causes[0] if causes else _cause(error)
        raise ValueError(f"cannot read {name} as {kind}: {cause}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if type(error) is ValueError:
        return str(error)
    return f"it is truncated or damaged ({type(error).__name__}: {str(error)[:200]})"


class UnknownDTypeError(TypeError):
    """A file is sound, but has elements that no tensor can hold."""


def counts(values: Any, what: str) -> tuple[int, ...]:
    """Numbers from a file that are to be sizes, strides or offsets."""
    if not isinstance(values, list | tuple) or len(values) > 64:
        raise ValueError(f"{what} is not a short list")
    if not all(type(value) is int and 0 <= value < 2**63 for value in values):
        raise ValueError(f"{what} is negative, absurdly large or not an integer")
    return tuple(values)


def part(data: Bytes, start: int, length: int, what: str) -> Bytes:
    if start < 0 or length < 0 or start + length > data.size:
        raise ValueError(
            f"it is truncated: {what} needs bytes {start} to {start + length} of {data.size}"
        )
    return data[start : start + length]


def _elements(data: Bytes, dtype: DType, shape: Sequence[int], order: ByteOrder) -> Bytes:
    if data.size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{data.size} bytes cannot be a tensor of shape {shape} and {dtype}")
    if dtype is dtypes.bool:  # a kernel may assume 0 or 1
        return np.reshape(data != 0, shape)
    return data.view(storage_type(dtype).newbyteorder(order)).reshape(shape)


def loaded(
    file: Tensor, data: Bytes, dtype: DType, shape: Sequence[int], order: ByteOrder = "<"
) -> Tensor:
    """A copy of some of a file's bytes on the default device, which outlasts the file."""
    array = _elements(data, dtype, shape, order)
    tensor = Tensor._from_array(array, Device.DEFAULT, dtype)
    if isinstance(device := file.device, FileDevice):
        device.release()
    return tensor


def mapped(file: Tensor, data: Bytes, dtype: DType, shape: Sequence[int]) -> Tensor:
    """An ordinary tensor on the default device that reads `data`, a part() of bytes_of(file).

    Nothing is copied until it is assigned to, a GPU needs it, or the file is about to be written.
    Unaligned elements are copied now, and so is a file whose writers cannot be made to wait.
    """
    device = file.device
    is_large = len(file) >= _SMALLEST_MAPPED
    lasting = device.preserved(data) if is_large and isinstance(device, FileDevice) else None
    if lasting is None:
        return loaded(file, data, dtype, shape)
    array = _elements(lasting, dtype, shape, "<")
    host = FileDevice.host if is_gpu(Device.DEFAULT) else Device.DEFAULT
    return Tensor._over_array(array, host, dtype, True).to(Device.DEFAULT)
