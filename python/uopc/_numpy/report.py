"""What a call compiled and what it left to NumPy, in words."""

from __future__ import annotations

from collections.abc import Iterator

from uopc._numpy.handing import Call


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _programs(call: Call, are_compiled: bool) -> list[str]:
    listings = (
        ", ".join(dict.fromkeys(step[0].name for step in steps if step[0])) or "a copy"
        for replay, (steps, _) in call.used.values()
        if (replay is not None) == are_compiled
    )
    return [*dict.fromkeys(listings)]


def handed_over(call: Call) -> Iterator[str]:
    for (name, why), (count, line) in call.handed.items():
        yield f"{name}, {_counted(count, 'time')} from line {line} on: {why}"
    if call.small_ops:
        yield f"{_counted(call.small_ops, 'op')}: their arrays are small"
    for listing in _programs(call, are_compiled=False):
        yield f"{listing}: they could not be compiled together"


def report(call: Call) -> str:
    compiled, handed = _programs(call, are_compiled=True), [*handed_over(call)]
    lines = [f"Compiled, in {_counted(call.runs, 'run')}:" if compiled else "Nothing was compiled."]
    lines += [f"  {listing}" for listing in compiled]
    lines += ["Run by NumPy:"] * bool(handed) + [f"  {line}" for line in handed]
    return "\n".join(lines)
