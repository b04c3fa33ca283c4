"""Ordinary programs at their usual size and at ten times that: time and memory for a unit of work.

Each side has a process of its own, and its memory is what the runs added to that process's peak.
A program that has no cliff takes about as much for each unit at both sizes.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from report import chosen, command_line, duration, our_folder, print_setting, print_table
from timing import Address, Array, Measured, Pace, Run, Workload, measure, normal

TIMES = 10


class Library(NamedTuple):
    """What the two spell differently."""

    tensor: Callable[..., Any]  # of an array, and whether it requires gradients
    stack: Callable[[list[Any]], Any]
    functions: Any
    realize: Callable[..., object]
    assign: Callable[[Any, Any], object]


def uopc_library() -> Library:
    from uopc import Tensor

    return Library(
        lambda array, learns=False: Tensor(array, requires_grad=learns or None),
        lambda tensors: Tensor.stack(*tensors),
        Tensor,
        Tensor.realize,
        lambda tensor, value: tensor.assign(value).realize(),
    )


def torch_library() -> Library:
    import torch

    return Library(
        lambda array, learns=False: torch.tensor(array, requires_grad=learns),
        torch.stack,
        torch.nn.functional,
        lambda *_: None,
        lambda tensor, value: tensor.data.copy_(value),
    )


def gradients(loss: Any, *leaves: Any) -> list[Any]:
    """Takes them from the leaves, with what earlier losses added."""
    loss.backward()
    grads = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    return grads


def descend(lib: Library, loss: Any, weight: Any) -> None:
    lib.assign(weight, weight.detach() - 1e-3 * gradients(loss, weight)[0])


@cache  # freed arrays would leave room under the process's peak, and hide what the runs take
def matrices(*shapes: tuple[int, ...]) -> list[Array]:
    arrays = normal(shapes)
    for array in arrays:
        array /= array.shape[-2] ** 0.5
    return arrays


def products(lib: Library, count: int) -> Run:
    left, right = ([*map(lib.tensor, each)] for each in matrices(*[(count, 64, 64)] * 2))
    return lambda: [sum(a @ b for a, b in zip(left, right, strict=True))]


def lstm(lib: Library, steps: int) -> Run:
    rows, *arrays = matrices((steps, 32, 128), (128, 512), (128, 512))
    inputs, weights = [*map(lib.tensor, rows)], [lib.tensor(array, True) for array in arrays]

    def run() -> list[Any]:
        hidden = cell = inputs[0]
        loss = 0
        for x in inputs:
            new, keep, value, out = (x @ weights[0] + hidden @ weights[1]).chunk(4, 1)
            cell = keep.sigmoid() * cell + new.sigmoid() * value.tanh()
            hidden = out.sigmoid() * cell.tanh()
            loss = loss + hidden.square().mean()
        return gradients(loss, *weights)

    return run


def accumulation(lib: Library, batches: int) -> Run:
    batch, *arrays = matrices((64, 256), (256, 256), (256, 256))
    first, second = (lib.tensor(array, True) for array in arrays)

    def loss(number: int) -> Any:
        return ((lib.tensor(batch + number / batches) @ first).tanh() @ second).square().mean()

    def run() -> list[Any]:
        for number in range(1, batches):
            loss(number).backward()
        return gradients(loss(0), first, second)

    return run


def training(keep: Callable[[list[Any], Any, Any, Any], None], lib: Library, steps: int) -> Run:
    """`keep` gets a list that starts with the state, and each step's new state, loss and weight."""
    start, array = matrices((64, 256), (256, 256))

    def run() -> list[Any]:
        weight, kept = lib.tensor(array, True), [lib.tensor(start), lib.tensor(array)]
        for _ in range(steps):
            state = (kept[0] @ weight + lib.tensor(start)).tanh()
            loss = state.square().mean()
            descend(lib, loss, weight)
            keep(kept, state, loss, weight)
        return [*kept[:2], kept[-1]]

    return run


def carry_state(kept: list[Any], state: Any, loss: Any, weight: Any) -> None:
    kept[0] = state.detach()


def log_loss(kept: list[Any], state: Any, loss: Any, weight: Any) -> None:
    kept.append(loss.detach())


def average_weights(kept: list[Any], state: Any, loss: Any, weight: Any) -> None:
    kept[1] = 0.99 * kept[1] + 0.01 * weight.detach()


def row_slices(lib: Library, rows: int) -> Run:
    x = lib.tensor(matrices((rows, 4096))[0], True)
    return lambda: gradients(sum(x[row].square() for row in range(rows)).sum(), x)


def stacked_pieces(lib: Library, count: int) -> Run:
    pieces = [lib.tensor(array, True) for array in matrices((count, 16, 256))[0]]
    return lambda: gradients(lib.stack(pieces).square().sum(), *pieces)


def transposed_convolution(lib: Library, stride: int) -> Run:
    x, weight = map(lib.tensor, matrices((4, 32, 32, 32), (32, 32, 10, 10)))
    return lambda: [lib.functions.conv_transpose2d(x, weight, stride=stride)]


def chain_of_views(lib: Library, count: int) -> Run:
    start = lib.tensor(matrices((24, 36))[0])
    views = [
        lambda x: lib.functions.pad(x, (1, 0, 0, 1)),
        lambda x: x.reshape(x.shape[1], -1),
        lambda x: x.T,
    ]

    def run() -> list[Any]:
        x = start
        for number in range(count):
            x = views[number % 3](x)
        return [x + 1]

    return run


def causal_attention(lib: Library, length: int) -> Run:
    operands = [lib.tensor(array, True) for array in normal([(1, 4, length, 64)] * 3)]
    attend = partial(lib.functions.scaled_dot_product_attention, is_causal=True)
    return lambda: gradients(attend(*operands).square().sum(), *operands)


class Cliff(NamedTuple):
    name: str
    program: Callable[[Library, int], Run]
    usual: int
    work: Callable[[int], float] = float  # in units, at a size
    unit: str = "step"
    how: Literal["apart", "cold"] = "apart"


CLIFFS = [
    Cliff("sum of matmuls", products, 32, unit="term"),
    Cliff("unrolled LSTM, with gradients", lstm, 16),
    Cliff("accumulated gradients", accumulation, 24, unit="batch"),
    Cliff("truncated backpropagation", partial(training, carry_state), 50),
    Cliff("log of detached losses", partial(training, log_loss), 50),
    Cliff("average that is never read", partial(training, average_weights), 50),
    Cliff("gradient of row slices", row_slices, 32, unit="row"),
    Cliff("gradient of stacked pieces", stacked_pieces, 32, unit="piece"),
    Cliff("conv_transpose2d, by stride", transposed_convolution, 1, lambda _: 1, "call"),
    Cliff("first call, chain of views", chain_of_views, 4, unit="view", how="cold"),
    Cliff("first call, sum of matmuls", products, 32, unit="term", how="cold"),
    Cliff("first call, unrolled LSTM", lstm, 16, how="cold"),
    Cliff(
        "causal attention, with gradients",
        causal_attention,
        256,
        lambda n: n * n / 1e3,
        "1000 scores",
    ),
]


def computed(load: Callable[[], Library], cliff: Cliff, size: int) -> Run:
    lib = load()
    run = cliff.program(lib, size)

    def compute() -> list[Any]:
        results = run()
        lib.realize(*results)
        return results

    return compute


def workload(cliff: Cliff, size: int) -> Workload:
    loads = {"uopc": uopc_library, "torch": torch_library}
    sides = {name: partial(computed, load, cliff, size) for name, load in loads.items()}
    return Workload(f"{cliff.name}: {size}", sides, "torch", how=cliff.how, tolerance=1e-3)


WORKLOADS = [workload(each, size) for each in CLIFFS for size in (each.usual, TIMES * each.usual)]


def row(cliff: Cliff, size: int, sides: dict[str, Measured]) -> list[str]:
    work = cliff.work(size)
    times = (duration(side.seconds / work) for side in sides.values())
    totals = (f"{side.grown_bytes / 2**20:.1f} MiB" for side in sides.values())
    share = f"{sides['uopc'].grown_bytes / work / 2**10:.1f} KiB"
    return [cliff.name, str(size), cliff.unit, *times, share, *totals]


def main() -> None:
    options = command_line(__doc__).parse_args()
    names, folder, rows = chosen([cliff.name for cliff in CLIFFS], options), our_folder(), []
    print_setting()
    for cliff in (cliff for cliff in CLIFFS if cliff.name in names):
        for size in cliff.usual, TIMES * cliff.usual:
            job = workload(cliff, size)
            print(job.name, file=sys.stderr, flush=True)
            addresses = {side: Address("cliffs", job.name, side, folder) for side in job.sides}
            rows.append(row(cliff, size, measure(job, addresses, Pace(options.rounds))))
    header = "program", "size", "unit", "time/unit", "torch", "memory/unit", "memory", "torch"
    print_table(header, rows)


if __name__ == "__main__":
    main()
