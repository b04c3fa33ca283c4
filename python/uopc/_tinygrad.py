"""Running programs that were written for tinygrad."""

from __future__ import annotations

import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def _own_name(name: str) -> str:
    return "uopc" + name.removeprefix("tinygrad")


class _Importer:
    """Gives uopc's own modules, and not copies of them, under the other package's names."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "tinygrad":
            return None
        if importlib.util.find_spec(_own_name(name)) is None:
            message = f"{name} has no counterpart: there is no module {_own_name(name)}"
            raise ModuleNotFoundError(message, name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__))


def alias() -> None:
    """Makes `import tinygrad` mean uopc, for the rest of the process."""
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if "tinygrad" in sys.modules:
        raise RuntimeError("uopc cannot stand in for tinygrad, which has been imported already")
    sys.meta_path.insert(0, _Importer())
    # Importing this module would put it in the place of the function that has its name.
    sys.modules["tinygrad.function"] = sys.modules["uopc.function"]


def run(command: Sequence[str], is_module: bool) -> None:
    """As Python would run the script or the module, with its arguments."""
    alias()
    sys.argv[:] = command
    if is_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):  # `-m` has put the current folder there
        sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
    runpy.run_path(command[0], run_name="__main__")
