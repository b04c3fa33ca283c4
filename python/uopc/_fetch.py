"""Downloads that are kept: where they go, and that they are there whole or not at all."""

from __future__ import annotations

import atexit
import fcntl
import functools
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from uopc import _core
from uopc._archives import DAMAGE, decompress, extract_all
from uopc._download import download, without_secrets


class FetchError(OSError, RuntimeError):
    """fetch() could not get a file, or not the right one."""


@functools.cache
def _temporary_cache() -> str:
    folder, owner = tempfile.mkdtemp(prefix="uopc-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder, ignore_errors=True))
    return folder


def _downloads() -> Path:
    return Path(_core.cache_directory(create=True) or _temporary_cache(), "downloads")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(2**20):
            digest.update(piece)
    return digest.hexdigest()


def _check(path: Path, sha256: str | None) -> None:
    if sha256 is not None and (found := _sha256_of(path)) != sha256:
        raise ValueError(f"its sha256 is {found}, not {sha256}")


def _local_path(url: str | os.PathLike[str]) -> Path | None:
    if not isinstance(url, str) or not re.match(r"[A-Za-z][\w+.-]*://", url):
        return Path(url).expanduser()
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:///") else None


def _identity(url: str, local: Path | None, headers: Mapping[str, str]) -> str:
    """What differs whenever the contents are known to."""
    if local is None:
        return " ".join([url, *(str(v) for name, v in headers.items() if name.lower() == "range")])
    status = local.stat()
    return f"{local.resolve()} {status.st_size} {status.st_mtime_ns}"


def _target(name: str | os.PathLike[str], subdir: str | None, gunzip: bool) -> Path:
    if not isinstance(name, str) or "/" in name:
        return Path(name)
    folder = Path(subdir or "")
    if name in (".", ".."):
        raise ValueError(f"the name {name!r} is not a file's")
    if folder.is_absolute() or ".." in folder.parts:
        raise ValueError(f"the subdir {subdir!r} is outside the cache")
    return _downloads() / folder / (f"{name}.gunzip" if gunzip else name)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    while True:
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # or else the last holder has removed it
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


@contextmanager
def _workshop(target: Path) -> Iterator[Path]:
    """An empty folder beside the target, which one thread of one process has at a time."""
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = target.with_name(f".{_digest(target.name)}.partial")
    with _locked(folder.with_suffix(".lock")):
        shutil.rmtree(folder, ignore_errors=True)  # a killed process leaves its own
        try:
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _is_kept(file: Path, sha256: str | None) -> bool:
    return file.is_file() and (sha256 is None or _sha256_of(file) == sha256)


def _publish(made: Path, target: Path) -> None:
    with made.open("rb") as file:
        os.fsync(file.fileno())  # or a power cut could leave the name without the contents
    made.replace(target)


def _fetch(
    url: str | os.PathLike[str],
    name: str | os.PathLike[str] | None,
    subdir: str | None,
    gunzip: bool,
    allow_caching: bool,
    headers: Mapping[str, str],
    sha256: str | None,
    extract: bool,
    timeout: float,
) -> Path:
    local = _local_path(url)
    identity = _identity(os.fspath(url), local, headers)
    if local and (local.is_dir() or not (gunzip or extract)):
        _check(local, sha256)
        return local
    target = _target(name or _digest(identity), subdir, gunzip)
    file = local if local and not gunzip else target
    folder = target.with_name(f"{target.name}.extract")
    result = folder if extract else file
    if allow_caching and result.exists() and _is_kept(file, sha256):
        return result
    with _workshop(target) as workshop:
        made = file
        if not (allow_caching and _is_kept(file, sha256)):  # another process may have got it
            made = local or workshop / "downloaded"
            if local is None:
                download(os.fspath(url), made, headers, timeout)
            if gunzip:
                decompress(made, made := workshop / "decompressed")
            _check(made, sha256)
        elif result.exists():
            return result
        if extract:
            extract_all(made, workshop / "extracted")
        if folder.is_dir():
            folder.rename(workshop / "stale")
        if made != file:
            _publish(made, file)
        if extract:
            (workshop / "extracted").rename(folder)
    return result


def fetch(
    url: str | os.PathLike[str],
    name: str | os.PathLike[str] | None = None,
    subdir: str | None = None,
    gunzip: bool = False,
    allow_caching: bool = True,
    headers: Mapping[str, str] | None = None,
    sha256: str | None = None,
    extract: bool = False,
    *,
    timeout: float = 60,
) -> Path:
    """The path of the file at a URL, which is downloaded once and kept, or of a local file.

    It is kept in `subdir` of the cache's downloads, under `name`, or exactly at `name` if that is a
    Path or has a slash. `sha256` is of the file after `gunzip`. With `extract`, the result is a
    folder with the members of the archive. `timeout` is the seconds for which the server may be
    silent. A failure raises FetchError, and changes nothing.
    """
    expected = sha256.lower() if sha256 else None
    try:
        return _fetch(
            url, name, subdir, gunzip, allow_caching, headers or {}, expected, extract, timeout
        )
    except DAMAGE as error:
        raise FetchError(f"cannot fetch {without_secrets(os.fspath(url))}: {error}") from None
