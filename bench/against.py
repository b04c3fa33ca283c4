"""This build of uopc beside another, on the workloads of the suites that run on the host.

Each workload gets a process for each build. They must agree on its results, and then take turns.
A ratio above 1 means that this build is faster. No peer needs to be installed.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from pathlib import Path
from statistics import geometric_mean

from report import (
    Results,
    chosen,
    command_line,
    our_folder,
    print_results,
    print_setting,
    print_table,
    speed,
    with_bytecode,
)
from timing import Address, Measured, Pace, Workload, measure

SUITES = "latency codegen graphs models checks numpy_jit func libraries networks".split()


def built_folder(text: str) -> Path:
    folder = Path(text).resolve()
    if not any(folder.glob("uopc/_core*.so")):
        raise argparse.ArgumentTypeError(f"{folder} has no uopc with a built core in it")
    return with_bytecode(folder)


def on_both(
    suite: str, workload: Workload, folders: dict[str, Path], pace: Pace
) -> dict[str, Measured]:
    side, program = next(iter(workload.sides.items()))
    twins = workload._replace(
        sides=dict.fromkeys(folders, program),
        reference=workload.reference and "other",
        how="cold" if workload.how == "cold" else "apart",
    )
    addresses = {build: Address(suite, workload.name, side, at) for build, at in folders.items()}
    return measure(twins, addresses, pace)


def main() -> None:
    first = argparse.ArgumentParser(add_help=False)
    first.add_argument("other", type=built_folder, help="the python/ folder of a built checkout")
    parser = command_line(__doc__, first)
    parser.set_defaults(rounds=10)
    options = parser.parse_args()
    workloads = {
        f"{suite}/{workload.name}": (suite, workload)
        for suite in SUITES
        for workload in importlib.import_module(suite).WORKLOADS
    }
    names, folders = (
        chosen(list(workloads), options),
        {"this": our_folder(), "other": options.other},
    )
    print(*(f"{build}: {folder}" for build, folder in folders.items()), sep="\n")
    print_setting()
    pace = Pace(options.rounds, 0.02, settle_seconds=0.002, patience_seconds=0.25 * options.rounds)
    results: Results = {}
    for name in names:
        results[name] = on_both(*workloads[name], folders, pace)
        print(f"{speed(results[name]):.2f}  {name}", file=sys.stderr, flush=True)
    print_results(results, with_peaks=True)
    groups = {suite: [name for name in names if workloads[name][0] == suite] for suite in SUITES}
    rows = [
        [group, len(members), f"{geometric_mean(speed(results[name]) for name in members):.3f}"]
        for group, members in (groups | {"all": names}).items()
        if members
    ]
    print_table(["suite", "workloads", "geometric mean"], rows)


if __name__ == "__main__":
    main()
