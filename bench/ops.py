"""Every Tensor method, forward and backward, beside the faster of eager PyTorch and NumPy.

ops.table has the cases. Each time is from the Python expression to its result in memory, without
TinyJit and with warm caches. A backward case takes the forward pass too.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from op_cases import WORKLOADS
from report import Results, chosen, command_line, print_results, print_setting, print_table, speed
from timing import Measured, Pace, Workload, measure_batch

from uopc import Tensor

BATCH = 12  # cases that are in memory at once
LONG_SECONDS = 100e-6  # of a peer: beyond this, the cost of a call no longer decides
LOSS = 0.8


def load(path: Path) -> Results:
    return {
        name: {side: Measured(seconds, 0, 0) for side, seconds in sides.items()}
        for name, sides in json.loads(path.read_text()).items()
    }


def save(results: Results, path: Path) -> None:
    times = {
        name: {side: measured.seconds for side, measured in sides.items()}
        for name, sides in results.items()
    }
    path.write_text(json.dumps(times, indent=1))


def measure_all(workloads: list[Workload], known: Results, pace: Pace) -> Iterator[Results]:
    """Batch by batch. A peer whose time is known is run only to check the result."""
    for start in range(0, len(workloads), BATCH):
        batch = workloads[start : start + BATCH]
        print(f"{start} of {len(workloads)}: {batch[0].name}", file=sys.stderr, flush=True)
        peers = {
            each.name: {side: m for side, m in known.get(each.name, {}).items() if side != "uopc"}
            for each in batch
        }
        with Tensor.train():
            found = measure_batch(batch, pace, skipped=peers)
        yield {name: sides | peers[name] for name, sides in found.items()}


def is_long(sides: dict[str, Measured]) -> bool:
    return speed(sides) * sides["uopc"].seconds > LONG_SECONDS


def losses(results: Results) -> Results:
    return {name: x for name, x in results.items() if is_long(x) and speed(x) < LOSS}


def beside(peer: str, results: Results) -> Results:
    return {name: {"uopc": x["uopc"], peer: x[peer]} for name, x in results.items() if peer in x}


def mean_speed(results: Results) -> str:
    return f"{geometric_mean(map(speed, results.values())):.2f}" if results else ""


def print_summary(results: Results) -> None:
    long = {name: sides for name, sides in results.items() if is_long(sides)}
    groups = {
        "all": results,
        "forward": {name: x for name, x in results.items() if ", backward: " not in name},
        "backward": {name: x for name, x in results.items() if ", backward: " in name},
        "peer over 100 us": long,
        "peer under 100 us": {name: x for name, x in results.items() if name not in long},
    }
    rows = [
        [group, len(members), mean_speed(members), mean_speed(beside("PyTorch", members))]
        for group, members in groups.items()
        if members
    ]
    print_table(["cases", "count", "geometric mean", "beside PyTorch alone"], rows)
    lost = losses(results)
    print(f"{len(lost)} of the {len(long)} that take the peer over 100 us are under {LOSS}.\n")
    if lost:
        print_results(lost)


def draw(results: Results, path: Path) -> None:
    """A dot for each case, and beside the dots a list of the losses."""
    from matplotlib import pyplot

    lost = list(losses(results))
    height = max(5, 0.125 * len(lost) + 0.5)
    figure, (axes, key) = pyplot.subplots(
        1, 2, figsize=(12, height), width_ratios=(3, 2), layout="constrained"
    )
    points = {name: (speed(x) * x["uopc"].seconds * 1e6, speed(x)) for name, x in results.items()}
    colours = [
        "tab:red" if name in lost else "tab:green" if ", backward: " in name else "tab:blue"
        for name in points
    ]
    axes.scatter(*zip(*points.values(), strict=True), c=colours, s=7, zorder=2)
    for number, name in enumerate(lost, 1):
        axes.annotate(str(number), points[name], (2, 2), textcoords="offset points", fontsize=6)
    axes.axhline(1, color="black", linewidth=1)
    axes.axvline(LONG_SECONDS * 1e6, color="0.5", linewidth=1)
    axes.set_xscale("log")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:.3g}")
    axes.grid(color="0.9")
    axes.set_xlabel("the faster peer's time in us (blue is forward, green backward, red a loss)")
    axes.set_ylabel("speed relative to the faster peer")
    names = [f"{n:2}  {points[name][1]:.2f}  {name}" for n, name in enumerate(lost, 1)]
    title = f"Under {LOSS}, where the peer takes over 100 us:"
    key.text(0, 1, "\n".join([title, *(names or ["none"])]), va="top", fontsize=7)
    key.axis("off")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--save", type=Path, help="write the times to this JSON file")
    sources = parser.add_mutually_exclusive_group()
    sources.add_argument("--peers", type=Path, help="take the peers' times from a saved file")
    sources.add_argument("--load", type=Path, help="report a saved file, and time nothing")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this image file")
    parser.set_defaults(rounds=2)
    options = parser.parse_args()
    results = load(options.load) if options.load else {}
    names = set(chosen([*results] or [each.name for each in WORKLOADS], options))
    if not options.load:
        print_setting()
        known = load(options.peers) if options.peers else {}
        pace = Pace(options.rounds, turn_seconds=0.008, settle_seconds=0.05, least_runs=3)
        for batch in measure_all([each for each in WORKLOADS if each.name in names], known, pace):
            results |= batch
            if options.save:
                save(results, options.save)
    alone = {name: results[name] for name in sorted(names) if len(results[name]) == 1}
    ranked = sorted(names - alone.keys(), key=lambda name: speed(results[name]))
    compared = {name: results[name] for name in ranked}
    print_results(compared | alone)
    print_summary(compared)
    if options.chart and compared:
        draw(compared, options.chart)


if __name__ == "__main__":
    main()
