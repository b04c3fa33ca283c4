"""Lets threadpoolctl list and limit the thread pool, whichever package is imported first."""

from __future__ import annotations

from typing import Any

from uopc._core import version
from uopc._imports import when_imported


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


# Importing threadpoolctl would slow every start, and it sets variables in the environment.
when_imported("threadpoolctl", _register)
