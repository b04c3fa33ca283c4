"""Kernels that are large enough to run together, a few rows at a time, agree with NumPy."""

import contextlib
import math

import numpy as np

from uopc import Device
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.engine.realize import CompiledRunner, ExecItem, run_schedule
from uopc.ops import Ops

from .programs import Program, runnable

SIDES = (1, 3, 8, 24, 37, 128, 131, 300, 512, 1021, 4099)


class RowProgram(Program):
    def __init__(self, seed, device):
        self.start(seed, device)
        shape = []
        while not 40_000 <= math.prod(shape) <= 400_000:
            shape = [self.rng.choice(SIDES) for _ in range(self.rng.randint(2, 4))]
        self.array, self.tensor = self.input(shape)
        steps = (self.centre_rows, self.centre_rows, self.project, self.project, self.store)
        for _ in range(self.rng.randint(2, 6)):
            if self.array.ndim and 0 < self.array.size <= 1_000_000:
                self.rng.choice((*steps, *steps, self.combine, self.move, self.shift))()
            if self.array.dtype.kind == "f":  # which keeps sums exact
                self.apply(lambda x: x.clip(-3, 3))

    def centre_rows(self):
        axes = tuple(range(self.array.ndim))[-self.rng.choice((1, 1, 2)) :]
        name = self.rng.choice(("sum", "max"))
        self.steps.append((name, axes))
        reduced = getattr(self.array, name)(axes, keepdims=True).astype(self.dtype)
        self.apply(
            lambda x, y: x - y, (reduced, getattr(self.tensor, name)(axes, True).cast(self.dtype))
        )

    def project(self):
        inner, columns = self.array.shape[-1], self.rng.choice(SIDES[1:-2])
        batch = self.array.shape[:-2] if self.rng.random() < 0.5 else ()
        if self.array.size * columns <= 30_000_000 and math.prod(batch) * inner * columns < 10**6:
            self.apply(lambda x, w: x @ w, self.input((*batch, inner, columns)))

    def store(self):
        self.steps.append("contiguous")
        self.tensor = self.tensor.contiguous()

    def shift(self):
        """Reads a neighbour, which is in another row unless the axis is the last."""
        axis = self.rng.randrange(self.array.ndim)
        self.steps.append(("shift", axis))
        self.store()
        before, after = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        if self.array.shape[axis] > 1:
            self.apply(lambda x: x[after] - x[before])


def check_rows(seed, device):
    with np.errstate(over="ignore"):
        RowProgram(seed, device).check()


def run_placed(rng, item, device, transforms_all=False):
    """Runs it with its producers in a random place, and then with random transforms."""
    has_producers = any(node.op is Ops.CONTIGUOUS for node in item.ast.toposort)
    if not has_producers and not (transforms_all and item.ast.op is Ops.SINK):
        run_schedule([item])
        return
    kernel = Kernel(item.ast, Device[device].renderer)
    opts = [
        Opt(OptOps.COMPUTE_AT, rng.choice((None, 0, 0, 1, 1, 2)), rng.choice((0, 1, *SIDES)))
        for _ in range(4)
    ]
    last_stage = 4 if has_producers else 0
    opts += [
        Opt(
            rng.choice(list(OptOps)),
            rng.randint(0, 2),
            rng.randint(1, 8),
            rng.randint(0, last_stage),
        )
        for _ in range(16 if has_producers else 8)
    ]
    for opt in opts:
        with contextlib.suppress(KernelOptError):
            kernel.apply_opt(opt)
    spec = runnable(kernel).to_program()
    ExecItem(CompiledRunner(spec), [item.bufs[number] for number in spec.globals]).run(
        item.var_vals
    )


def check_placements(seed, device):
    """Producers give the same values wherever they are computed, and however their loops run."""
    with np.errstate(over="ignore"):
        program = RowProgram(seed, device)
    result = program.tensor.clone()
    for item in result.schedule():
        run_placed(program.rng, item, device)
    np.testing.assert_array_equal(result.numpy(), program.array, program.steps)
