"""Python values on disk: one checksummed pickle an entry, renamed into place.

A cache that is off, damaged, full or read-only just misses.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import io
import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from uopc import _core
from uopc._settings import CACHELEVEL

_P = ParamSpec("_P")
_T = TypeVar("_T")
_CHECKSUM_BYTES = 32


def _folder() -> Path | None:
    # Unpickling runs code, so a cache that others can write to is not used.
    cache = _core.cache_directory(create=True, private=True)
    return Path(cache, "values") if cache else None


def _path(table: str, key: object) -> Path | None:
    if CACHELEVEL < 1 or not (folder := _folder()):
        return None
    pickler = pickle.Pickler(pickled := io.BytesIO(), protocol=5)
    pickler.fast = True  # or equal keys would differ by which of their parts are the same object
    pickler.dump((table, dict(sorted(key.items())) if isinstance(key, dict) else key))
    return folder / hashlib.sha256(pickled.getbuffer()).hexdigest()


def _read(path: Path | None, missing: object) -> Any:
    # A value whose class has since been renamed is no use either.
    with suppress(OSError, ImportError, AttributeError):
        entry = memoryview(path.read_bytes() if path else b"")
        if hashlib.sha256(entry[_CHECKSUM_BYTES:]).digest() == entry[:_CHECKSUM_BYTES]:
            return pickle.loads(entry[_CHECKSUM_BYTES:])
    return missing


def _write(path: Path, pickled: bytes) -> None:
    with suppress(OSError):
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with open(draft := Path(folder, "draft"), "wb") as file:
                file.writelines((hashlib.sha256(pickled).digest(), pickled))
            os.replace(draft, path)


def diskcache_get(table: str, key: object) -> Any:
    """What diskcache_put() stored under the key, or None."""
    return _read(_path(table, key), None)


def diskcache_put(table: str, key: object, val: Any, prepickled: bool = False) -> Any:
    """Stores the value, for any process of this user, and returns it."""
    if path := _path(table, key):
        _write(path, val if prepickled else pickle.dumps(val))
    return val


def diskcache_clear() -> None:
    """Removes every stored value. Downloads and compiled kernels stay."""
    if folder := _folder():
        shutil.rmtree(folder, ignore_errors=True)


def diskcache(func: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keeps a function's results on disk, by its file, line and name, and its pickled arguments.

    The results must not depend on anything else, such as variables that it closes over.
    """
    code, missing = inspect.unwrap(func).__code__, object()
    table = f"{os.path.abspath(code.co_filename)}:{code.co_firstlineno} {func.__qualname__}"

    @functools.wraps(func)
    def cached(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        path = _path(table, (args, sorted(kwargs.items())))
        result: _T = _read(path, missing)
        if result is missing:
            result = func(*args, **kwargs)
            if path:
                _write(path, pickle.dumps(result))
        return result

    return cached
