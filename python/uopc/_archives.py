"""Checking archives, and unpacking them on disk. Damage raises one of DAMAGE, and nothing leaves
the target."""

from __future__ import annotations

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

DAMAGE = (
    *(OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, tarfile.TarError),
    *(zipfile.BadZipFile, RuntimeError),  # zipfile's for a password or an unknown method
    KeyError,  # tarfile's for a link to no member
)


def decompress(source: Path, target: Path) -> None:
    if not source.stat().st_size:
        raise EOFError("an empty file is not a gzip file")
    with gzip.open(source) as stream, target.open("wb") as file:
        shutil.copyfileobj(stream, file)


def check_tar_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a damaged header for the end, and stops short of a compressor's checksum."""
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if len(block := archive.fileobj.read(tarfile.BLOCKSIZE)) < tarfile.BLOCKSIZE:
        raise ValueError("the archive is truncated")
    if any(block):
        raise ValueError(f"the archive has a damaged header at byte {archive.offset}")
    while archive.fileobj.read(2**20):
        pass


def _extract_tar(source: Path, folder: Path) -> None:
    with tarfile.open(source) as archive:
        archive.extractall(folder, filter="data")
        check_tar_end(archive)


def _extract_zip(source: Path, folder: Path) -> None:
    with zipfile.ZipFile(source) as archive:
        for name in archive.namelist():
            if ".." in name.split("/"):
                raise ValueError(f"{name!r} would be extracted outside the destination")
        archive.extractall(folder)


def extract_all(source: Path, folder: Path) -> None:
    """Makes the folder, with the members of a zip file or of a tar file, compressed or not."""
    folder.mkdir()
    if tarfile.is_tarfile(source):
        _extract_tar(source, folder)
    elif zipfile.is_zipfile(source):
        _extract_zip(source, folder)
    else:
        raise ValueError("it is not a whole tar or zip archive")
