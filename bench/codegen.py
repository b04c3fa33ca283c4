"""From a kernel's graph to C source, beside tinygrad. Neither side's C compiler runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tinygrad
import tinygrad.codegen
import workloads
from timing import best_times, check, duration, print_setting, print_table

import uopc
from uopc.engine.realize import get_kernel

WORKLOADS = [
    workloads.elementwise(1 << 20),
    workloads.matmul(512, 512, 512),
    workloads.convolution(32, 32),
    workloads.softmax(256, 1024),
]


def our_sources(result: uopc.Tensor) -> Callable[[], list[str]]:
    renderer = uopc.Device["CLANG"].renderer
    graphs = [item.ast for item in result.schedule()]
    return lambda: [get_kernel(renderer, graph).to_program().src for graph in graphs]


def their_sources(result: Any) -> Callable[[], list[str]]:
    renderer = tinygrad.Device["CPU"].renderer
    graphs = [call.src[0] for call in result.schedule_linear().src]
    programs = [tinygrad.codegen.to_program(graph, renderer) for graph in graphs]
    # Holding the programs' own nodes would let every later run find them already made.
    blanks = [(program.op, program.arg) for program in programs]

    def source_of(graph: Any, op: Any, arg: Any) -> Any:
        sink = tinygrad.codegen.full_rewrite_to_sink(graph, renderer)
        program = tinygrad.UOp(op, src=(sink,), arg=arg)
        return renderer.render(
            list(tinygrad.codegen.do_linearize(renderer, program, sink).src[-1].src)
        )

    return lambda: [source_of(graph, *blank) for graph, blank in zip(graphs, blanks, strict=True)]


def main() -> None:
    print_setting("tinygrad")
    rows = []
    for workload in WORKLOADS:
        inputs = workload.inputs()
        ours = [uopc.Tensor(array, "CLANG") for array in inputs]
        theirs = [tinygrad.Tensor(array, "CPU").realize() for array in inputs]
        for tensors in ours, theirs:
            check(workload.name, workload.on_tensors(*tensors).numpy(), workload.expected(inputs))
        # A cached program keeps its nodes alive, and finding a node is quicker than making it.
        uopc._core.clear_programs()
        calls = {
            "uopc": our_sources(workload.on_tensors(*ours)),
            "tinygrad": their_sources(workload.on_tensors(*theirs)),
        }
        times = best_times(calls)
        ratio = f"{times['tinygrad'] / times['uopc']:.0f}"
        rows.append([workload.name, *map(duration, times.values()), ratio])
    print_table(["graph to source", "uopc", "tinygrad", "ratio"], rows)


if __name__ == "__main__":
    main()
