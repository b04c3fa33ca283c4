"""Text for a terminal: colours, widths and units."""

from __future__ import annotations

import re
import sys

from uopc._settings import NO_COLOR

_COLORS = "black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"


def colored(st: object, color: str | None, background: bool = False) -> str:
    """The text in an ANSI colour, bright if its name is in upper case, unless NO_COLOR is set."""
    if color is not None and color.lower() not in _COLORS:
        raise ValueError(f"unknown color {color!r}: there are {', '.join(_COLORS)}")
    if color is None or NO_COLOR:
        return f"{st}"
    first = (90 if color.isupper() else 30) + (10 if background else 0)
    return f"\x1b[{first + _COLORS.index(color.lower())}m{st}\x1b[0m"


def colorize_float(x: float) -> str:
    """A ratio of times: green below 0.75, red above 1.15, and otherwise yellow."""
    return colored(f"{x:7.2f}x", "green" if x < 0.75 else "red" if x > 1.15 else "yellow")


def ansistrip(s: str) -> str:
    """The text without its ANSI control sequences."""
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", s)


def ansilen(s: str) -> int:
    """The length without ANSI control sequences."""
    return len(ansistrip(s))


def ansipad(s: str, w: int) -> str:
    """The text, with spaces after it to fill `w` columns."""
    return s + " " * (w - ansilen(s))


def time_to_str(t: float, w: int = 8) -> str:
    """Seconds as s, ms or us, with the number in `w` columns."""
    scale, unit = (1, "s ") if t > 10 else (1e3, "ms") if t > 0.01 else (1e6, "us")
    return f"{t * scale:{w}.2f}{unit}"


def size_to_str(s: int) -> str:
    """Bytes as B, KB, MB or GB, in powers of 1024."""
    for unit, size in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if s >= size:
            return f"{s / size:.2f} {unit}"
    return f"{s} B"


def pluralize(st: str, cnt: int) -> str:
    """The count and the noun, as in "2 kernels"."""
    return f"{cnt} {st}" if cnt == 1 else f"{cnt} {st}s"


def stderr_log(msg: str) -> None:
    """Writes to stderr at once, adding no newline."""
    print(msg, end="", file=sys.stderr, flush=True)
