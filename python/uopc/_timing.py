"""How long a block of Python takes."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ContextDecorator


class Timing(ContextDecorator):
    """Prints how long a block took. `on_exit` gets the nanoseconds, and returns more to print."""

    def __init__(
        self, prefix: str = "", on_exit: Callable[[int], str] | None = None, enabled: bool = True
    ):
        self.prefix, self.on_exit, self.enabled = prefix, on_exit, enabled

    def __enter__(self) -> Timing:
        self.st = time.perf_counter_ns()
        return self

    def __exit__(self, *exception: object) -> None:
        self.et = time.perf_counter_ns() - self.st
        if self.enabled:
            more = self.on_exit(self.et) if self.on_exit else ""
            print(f"{self.prefix}{self.et * 1e-6:6.2f} ms{more}")


class Profiling(ContextDecorator):
    """Runs a block under cProfile, and prints the share `frac` of its functions that `sort` puts
    first, with their times divided by `ts`. The file `fn` gets all of them, for pstats."""

    def __init__(
        self,
        enabled: bool = True,
        sort: str = "cumtime",
        frac: float = 0.2,
        fn: str | None = None,
        ts: float = 1,
    ):
        self.enabled, self.sort, self.frac, self.fn, self.ts = enabled, sort, frac, fn, ts

    def __enter__(self) -> Profiling:
        if self.enabled:
            import cProfile

            self._profile = cProfile.Profile(time.perf_counter_ns, 1e-9 / self.ts)
            self._profile.enable()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.enabled:
            self._profile.disable()
            import pstats

            stats = pstats.Stats(self._profile)
            if self.fn:
                stats.dump_stats(self.fn)
            stats.strip_dirs().sort_stats(self.sort).print_stats(float(self.frac))
