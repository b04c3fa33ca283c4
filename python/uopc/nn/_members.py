"""The members of zip and tar archives, as tensors. Nothing is ever written to disk."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from uopc.nn._bytes import Bytes, Source, TensorIO, bytes_of, part, reading
from uopc.tensor import Tensor

if TYPE_CHECKING:
    from zipfile import ZipInfo

_CHUNK = 1 << 22
# Real data inflates a few times, and a bomb a thousand. A small file may do as it likes.
_MOST_INFLATION, _HARMLESS_BYTES = 100, 1 << 27


def check_inflation(inflated: int, size: int, harmless: int = _HARMLESS_BYTES) -> None:
    if inflated > harmless + _MOST_INFLATION * size:
        raise ValueError(
            f"{size} bytes would inflate to {inflated} or more, like a compression bomb: "
            "if you trust the file, store it without compression"
        )


class Zip:
    def __init__(self, file: Tensor):
        import zipfile

        self._bytes = bytes_of(file)
        try:
            self._archive = zipfile.ZipFile(TensorIO(file))
        except zipfile.BadZipFile as error:
            raise ValueError(f"it is truncated, damaged or not a zip archive ({error})") from error
        self.members = {member.filename: member for member in self._archive.infolist()}
        if sum(member.compress_size for member in self.members.values()) > len(file):
            raise ValueError("its members overlap, like a compression bomb's, or it is truncated")
        check_inflation(sum(member.file_size for member in self.members.values()), len(file))

    def start(self, member: ZipInfo) -> int | None:
        """Where the member's bytes are in the archive, or None if they are compressed."""
        if member.flag_bits & 1:
            raise ValueError(f"{member.filename} is encrypted")
        self._archive.open(member).close()  # checks the member's own header
        if member.compress_type:
            return None
        lengths: tuple[int, int] = struct.unpack_from(
            "<HH", self._bytes.data, member.header_offset + 26
        )
        return member.header_offset + 30 + sum(lengths)

    def read(self, member: ZipInfo) -> Bytes:
        import zipfile
        import zlib

        if (start := self.start(member)) is not None:
            data = part(self._bytes, start, member.file_size, member.filename)
            # PyTorch can be told to leave the checksum 0.
            if member.CRC and member.CRC != zlib.crc32(data.data):
                raise ValueError(f"{member.filename} is damaged: its checksum is wrong")
            return data
        if member.compress_type != zipfile.ZIP_DEFLATED:  # zipfile bounds no other's output
            raise ValueError(f"{member.filename} is compressed with a method other than deflate")
        data = np.empty(member.file_size, np.uint8)
        with self._archive.open(member) as stream:
            for at in range(0, data.size, _CHUNK):
                chunk = data[at : at + _CHUNK]
                if (got := stream.read(chunk.size)) and len(got) == chunk.size:
                    chunk[:] = np.frombuffer(got, np.uint8)
                else:
                    raise ValueError(f"{member.filename} is truncated")
        return data


def zip_extract(t: Source) -> dict[str, Tensor]:
    """The bytes of each member of a zip archive, by name.

    A stored member is a view of `t` or the mapped file. A deflated one is on the default device.
    """
    with reading(t, "a zip archive") as file:
        archive, found = Zip(file), {}
        for name, member in archive.members.items():
            data, start = archive.read(member), archive.start(member)
            found[name] = Tensor(data) if start is None else file[start : start + data.size]
        return found


def is_plain_tar(file: Tensor) -> bool:
    return bytes_of(file)[257:262].tobytes() == b"ustar"


def _inflated(file: Tensor) -> Tensor:
    import tarfile

    if is_plain_tar(file):
        return file
    stream, data = TensorIO(file), bytearray()
    with tarfile.open(fileobj=stream) as archive:
        if (inflater := archive.fileobj) is None or inflater is stream:
            return file
        inflater.seek(0)
        while chunk := inflater.read(_CHUNK):
            data += chunk
            check_inflation(len(data), len(file))
    return Tensor(data)


def tar_members(file: Tensor) -> dict[str, Tensor]:
    import tarfile

    from uopc._archives import check_tar_end

    data, found = bytes_of(file), {}
    with tarfile.open(fileobj=TensorIO(file), mode="r:") as archive:
        for member in archive:
            if member.issparse():
                raise ValueError(f"{member.name} is stored as a sparse file")
            if archive.offset < member.offset_data:
                raise ValueError(f"{member.name} has a negative size")
            if member.isreg():
                part(data, member.offset_data, member.size, member.name)
                found[member.name] = file[member.offset_data : member.offset_data + member.size]
        check_tar_end(archive)
    return found


def tar_extract(t: Source) -> dict[str, Tensor]:
    """The bytes of each regular file in a tar archive, by name, as views of `t` or the mapped file.

    An archive that is compressed with gzip, bzip2 or xz is inflated to the default device.
    """
    with reading(t, "a tar archive") as file:
        return tar_members(_inflated(file))
