"""Telling other packages of uopc without importing them, whichever is imported first."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_WAITING: dict[str, Callable[[Any], None]] = {}


class _RegisteringLoader:
    """Stands in for a module's own loader until the module has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _WAITING[module.__spec__.name](module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WAITING:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_FINDER) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


_FINDER = _Finder()


def when_imported(name: str, register: Callable[[Any], None]) -> None:
    if sys.modules.get(name):
        register(importlib.import_module(name))  # which waits, if another thread is importing it
        return
    if not _WAITING:
        sys.meta_path.insert(0, _FINDER)
    _WAITING[name] = register
