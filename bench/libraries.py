"""How fast kernels run beside the fastest of NumPy, PyTorch and JAX, in float32.

Each time is from the Python expression to its result in memory, with warm caches. JAX's functions
are jitted. Every library uses all the processors that the process may run on.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import torch
from library_workloads import GROUPS, Case
from timing import best_times, check, duration, print_setting, print_table

from uopc import Tensor

PEERS = "NumPy", "PyTorch", "JAX"


def checked_calls(case: Case) -> dict[str, Callable[[], object]]:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(shape, np.float32) for shape in case.shapes]
    ours = [Tensor(array).realize() for array in arrays]
    torch_tensors = [torch.tensor(array) for array in arrays]
    jax_arrays, jitted = [jax.device_put(array) for array in arrays], jax.jit(case.jax)
    calls: dict[str, Callable[[], object]] = {
        "uopc": lambda: case.uopc(*ours).realize(),
        "NumPy": lambda: case.numpy(*arrays),
        "PyTorch": lambda: case.torch(*torch_tensors),
        "JAX": lambda: jitted(*jax_arrays).block_until_ready(),
    }
    expected = case.numpy(*(array.astype(np.float64) for array in arrays))
    for name, call in calls.items():
        result = call()
        result = result.numpy() if name in ("uopc", "PyTorch") else np.asarray(result)
        check(f"{case.name} in {name}", result, expected, 1e-4 if name == "uopc" else 1e-3)
    return calls


def draw(ratios: dict[str, list[float]], path: Path) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 0.3 * len(ratios) + 1), layout="constrained")
    for row, (group, values) in enumerate(ratios.items()):
        colours = ["tab:blue" if value >= GROUPS[group][0] else "tab:red" for value in values]
        axes.scatter(values, [row] * len(values), c=colours, s=22, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.set_xlabel("speed relative to the fastest peer (a dot is a size; red is under target)")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the groups that have one in their name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this image file")
    options = parser.parse_args()
    print_setting("torch", "jax")
    start, rows, ratios = time.perf_counter(), [], {}
    for group, (_, cases) in GROUPS.items():
        if options.words and not any(word in group for word in options.words):
            continue
        print(f"{time.perf_counter() - start:4.0f} s: {group}", flush=True)
        ratios[group] = []
        for case in cases:
            times = best_times(checked_calls(case), options.rounds, turn_seconds=0.15)
            best = min(PEERS, key=times.__getitem__)
            ratios[group].append(times[best] / times["uopc"])
            cells = duration(times["uopc"]), f"{duration(times[best])} {best}"
            rows.append([group, case.name, *cells, f"{ratios[group][-1]:.2f}"])
    print_table(["workload", "size", "uopc", "fastest peer", "ratio"], rows)
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
