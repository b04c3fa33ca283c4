"""From a kernel's graph to C source, beside tinygrad. Neither side's C compiler is timed."""

from __future__ import annotations

from functools import partial
from typing import Any

from report import command_line, report
from timing import Array, Run, Workload, check
from workloads import convolution, elementwise, matmul, softmax

import uopc
from uopc.engine.realize import get_kernel


def checked_graph(workload: Workload, arrays: tuple[Array, ...], tensors: list[Any]) -> Any:
    """The lazy result, once a twin of it has been computed and found right."""
    function = workload.sides["uopc"].function
    check(workload.name, function(*tensors).numpy(), workload.reference(*arrays)())
    # A cached program keeps its nodes alive, and finding a node is quicker than making it.
    uopc._core.clear_programs()
    return function(*tensors)


def our_sources(workload: Workload, *arrays: Array) -> Run:
    result = checked_graph(workload, arrays, [uopc.Tensor(array, "CLANG") for array in arrays])
    renderer, graphs = uopc.Device["CLANG"].renderer, [item.ast for item in result.schedule()]
    return lambda: [get_kernel(renderer, graph).to_program().src for graph in graphs]


def their_sources(workload: Workload, *arrays: Array) -> Run:
    import tinygrad.codegen

    result = checked_graph(workload, arrays, [tinygrad.Tensor(x, "CPU").realize() for x in arrays])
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


WORKLOADS = [
    each._replace(
        sides={"uopc": partial(our_sources, each), "tinygrad": partial(their_sources, each)},
        reference=None,
    )
    for each in (
        elementwise(1 << 20),
        matmul(512, 512, 512),
        convolution(1, 32, 32, 32, 3),
        softmax(256, 1024),
    )
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
