"""The command line and the table that every suite of workloads has."""

from __future__ import annotations

import argparse
import compileall
import importlib.util
import platform
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from timing import Address, Measured, Pace, Workload, measure

Results = dict[str, dict[str, Measured]]  # by workload, and then by side

PACKAGES = "numpy", "torch", "transformers", "jax", "tinygrad", "numba", "numexpr", "halide"


def command_line(
    description: str | None, *parents: argparse.ArgumentParser
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, parents=parents)
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="PATTERN",
        help="time only the workloads in whose name one of these regular expressions is found",
    )
    parser.add_argument("--list", action="store_true", help="print their names, and time nothing")
    parser.add_argument("--rounds", type=int, default=Pace().rounds, help="turns for each side")
    return parser


def chosen(names: Sequence[str], options: argparse.Namespace) -> list[str]:
    """Exits if there is then nothing to time."""
    found = [name for name in names if re.search("|".join(options.patterns), name, re.IGNORECASE)]
    if not found:
        sys.exit(f"no workload's name matches {' or '.join(options.patterns)}: try --list")
    if options.rounds < 1:
        sys.exit(f"--rounds must be at least 1, not {options.rounds}")
    if options.list:
        print(*found, sep="\n")
        sys.exit()
    return found


def with_bytecode(folder: Path) -> Path:
    """Installing makes bytecode, which the other libraries have and a source tree may lack."""
    compileall.compile_dir(folder / "uopc", quiet=1)
    return folder


def our_folder() -> Path:
    return with_bytecode(Path(importlib.util.find_spec("uopc").origin).parents[1])


def duration(seconds: float) -> str:
    units = ("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)
    unit, scale = next((pair for pair in units if seconds * pair[1] >= 0.9995), units[-1])
    return f"{seconds * scale:.3g} {unit}"


def speed(sides: dict[str, Measured]) -> float:
    """That of the first side, relative to the fastest of the others."""
    ours, *others = (side.seconds for side in sides.values())
    return min(others) / ours


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As reStructuredText, so that it can go straight into the docs."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["=" * width for width in widths]
    for row in (rule, cells[0], rule, *cells[1:], rule):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(flush=True)


def print_setting() -> None:
    """Says what the figures that follow were measured on."""
    from uopc import Device

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    installed = filter(importlib.util.find_spec, PACKAGES)
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in installed)
    print(f"{models[0] if models else platform.machine()}; Python {platform.python_version()}")
    print(f"{Device.DEFAULT}: {Device[Device.DEFAULT].description}\n{versions}\n", flush=True)


def print_results(results: Results, with_peaks: bool = False) -> None:
    columns = list(dict.fromkeys(side for sides in results.values() for side in sides))
    peaks, rows = columns if with_peaks else [], []
    for name, sides in results.items():
        row = [name, *(duration(sides[side].seconds) if side in sides else "" for side in columns)]
        ratio = speed(sides) if len(sides) > 1 else None
        row.append("" if ratio is None else f"{ratio:.{2 if ratio < 20 else 0}f}")
        rows.append(row + [f"{sides[side].peak_bytes / 2**20:.0f} MiB" for side in peaks])
    print_table(["workload", *columns, "ratio", *(f"peak, {side}" for side in peaks)], rows)


def report(
    workloads: Sequence[Workload],
    options: argparse.Namespace,
    turn_seconds: float = Pace().turn_seconds,
    with_peaks: bool = False,
) -> Results:
    """Times those that the command line names. Another process finds them in WORKLOADS."""
    by_name = {workload.name: workload for workload in workloads}
    names = chosen(list(by_name), options)
    print_setting()
    suite, folder, results = Path(sys.argv[0]).stem, our_folder(), {}
    for name in names:
        print(name, file=sys.stderr, flush=True)
        addresses = {side: Address(suite, name, side, folder) for side in by_name[name].sides}
        results[name] = measure(by_name[name], addresses, Pace(options.rounds, turn_seconds))
    print_results(results, with_peaks)
    return results
