"""Lets threadpoolctl list and limit the thread pool, whichever package is imported first."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from uopc._core import version

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    # Older versions go by the name of a file alone, and many packages have a _core.
    if tuple(map(int, threadpoolctl.__version__.split(".")[:2])) < (3, 3):
        return

    class UopcController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "uopc"
        filename_prefixes = ("_core",)
        check_symbols = ("uopc_thread_limit",)

        def get_num_threads(self) -> int:
            return int(self.dynlib.uopc_thread_limit())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.uopc_set_thread_limit(min(int(num_threads), 2**31 - 1))

        def get_version(self) -> str:
            return version

    threadpoolctl.register(UopcController)


class _RegisteringLoader:
    """Stands in for threadpoolctl's own loader until the module has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_FINDER) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec and spec.loader:
                spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


_FINDER = _Finder()

# Importing threadpoolctl would slow every start, and it sets variables in the environment.
if sys.modules.get(_NAME):
    _register(__import__(_NAME))  # which waits, if another thread is still importing it
else:
    sys.meta_path.insert(0, _FINDER)
