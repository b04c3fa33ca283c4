"""A progress bar on stderr."""

from __future__ import annotations

import math
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from uopc._terminal import ansilen

_T = TypeVar("_T")


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes:02}:{seconds:02}"


def _scaled(amount: float) -> str:
    """Three digits and an SI prefix."""
    for prefix in ("", "k", "M", "G", "T"):
        if amount < 999.5:
            return f"{amount:.{(amount < 9.995) + (amount < 99.95)}f}{prefix}"
        amount /= 1000
    return f"{amount:.2f}P"


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class tqdm(Generic[_T]):
    """Shows on stderr how far a loop over `iterable`, or the calls of update(), have come.

    `n` is the count so far, and `t` the total or None. A terminal is redrawn at most `rate` times a
    second, and anything else once a second. A `disable` of None shows the bar only on a terminal.
    """

    def __init__(
        self,
        iterable: Iterable[_T] | None = None,
        desc: str = "",
        disable: bool | None = False,
        unit: str = "it",
        unit_scale: bool = False,
        total: float | None = None,
        rate: float = 100,
    ):
        if not rate > 0:
            raise ValueError(f"rate must be positive, not {rate}")
        self.iterable, self.unit, self.unit_scale, self.rate = iterable, unit, unit_scale, rate
        self.disable = not _is_terminal() if disable is None else bool(disable)
        self.t = len(iterable) if total is None and isinstance(iterable, Sized) else total
        self.n: float = 0
        self.st = time.perf_counter()
        self._interval = 1 / rate if _is_terminal() else max(1 / rate, 1)
        self._drawn_at, self._drawn_width, self._is_closed = -math.inf, 0, False
        self.set_description(desc)
        self.update()

    def __iter__(self) -> Iterator[_T]:
        if self.iterable is None:
            raise TypeError("this tqdm was given nothing to iterate over")
        if self._is_closed:
            self.n, self.st, self._is_closed = 0, time.perf_counter(), False
        try:
            for item in self.iterable:
                yield item
                self.update(1)
        finally:
            self.close()

    def __enter__(self) -> tqdm[_T]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_description(self, desc: str) -> None:
        """The text in front of the bar, from the next time that it is drawn."""
        self.desc = f"{desc}: " if desc else ""

    def update(self, n: float = 0, close: bool = False) -> None:
        """Adds `n` to the count."""
        self.n += n
        if self.disable or self._is_closed or sys.stderr is None:
            return
        now = time.perf_counter()
        has_arrived = n > 0 and self.n == self.t
        if close or has_arrived or now - self._drawn_at >= self._interval:
            line = self._line(now - self.st)
            cover = " " * (self._drawn_width - ansilen(line))
            print(f"\r{line}{cover}", end="\n" if close else "", file=sys.stderr, flush=True)
            self._drawn_at, self._drawn_width, self._is_closed = now, ansilen(line), close

    def close(self) -> None:
        """Draws the bar for the last time, and ends its line."""
        self.update(close=True)
        self._is_closed = True

    @classmethod
    def write(cls, s: str) -> None:
        """Prints a line on stderr, in place of the bar, which is drawn again below it."""
        print(f"\r\x1b[K{s}", file=sys.stderr, flush=True)

    def _line(self, seconds: float) -> str:
        count = _scaled if self.unit_scale else str
        speed = self.n / seconds if seconds else 0
        pace = "?" if speed <= 0 else _scaled(speed) if self.unit_scale else f"{speed:5.2f}"
        pace += f"{self.unit}/s"
        if not self.t:
            return f"{self.desc}{count(self.n)}{self.unit} [{_clock(seconds)}, {pace}]"
        share = min(max(self.n / self.t, 0), 1)
        left = _clock(max(self.t - self.n, 0) / speed) if speed > 0 else "?"
        before = f"{self.desc}{int(share * 100):3}%|"
        after = f"| {count(self.n)}/{count(self.t)} [{_clock(seconds)}<{left}, {pace}]"
        width = max(shutil.get_terminal_size().columns - ansilen(before) - len(after), 1)
        block = "█" if "utf" in str(getattr(sys.stderr, "encoding", "")).lower() else "#"
        return f"{before}{block * int(share * width):{width}}{after}"


def trange(n: int, **kwargs: Any) -> tqdm[int]:
    """`tqdm(range(n), **kwargs)`."""
    return tqdm(range(n), **kwargs)
