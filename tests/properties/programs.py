"""Random tensor programs agree with NumPy, under the default schedule and under random ones.

Values are small whole numbers, even as floats, so that one term lost from a long sum shows. Faults
of rounding are for differential.py to find.
"""

import contextlib
import random

import numpy as np

from uopc import Device, Tensor
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.engine.realize import CompiledRunner
from uopc.renderer import ProgramSpec

from .views import moved, random_move

LENGTHS = (1, 2, 3, 4, 5, 8, 13, 16, 17, 31, 40, 67, 130)


class Program:
    def __init__(self, seed, device):
        self.start(seed, device)
        shape = [self.rng.choice(LENGTHS) for _ in range(self.rng.randint(1, 3))]
        while np.prod(shape) > 3000:
            shape[self.rng.randrange(len(shape))] = self.rng.choice(LENGTHS[:6])
        self.array, self.tensor = self.input(shape)
        for _ in range(self.rng.randint(1, 6)):
            self.rng.choice(
                (
                    self.move,
                    self.move,
                    self.combine,
                    self.combine,
                    self.reduce,
                    self.matmul,
                    self.centre,
                )
            )()

    def start(self, seed, device):
        self.rng, self.data, self.device = random.Random(seed), np.random.default_rng(seed), device
        self.dtype = self.rng.choice(
            (np.float32, np.float32, np.int32, np.float64, np.int64, np.int8, np.uint16)
        )
        self.steps = []

    def input(self, shape):
        self.steps.append(("input", tuple(shape)))
        array = self.data.integers(-2, 3, shape).astype(self.dtype)
        return array, Tensor(array, self.device)

    def apply(self, function, *pairs):
        self.array = np.asarray(function(self.array, *(array for array, _ in pairs)))
        self.tensor = function(self.tensor, *(tensor for _, tensor in pairs))

    def move(self):
        name, arg = random_move(self.rng, self.array.shape)
        self.steps.append((name, arg))
        self.apply(lambda x: moved(x, name, arg))

    def combine(self):
        other = self.input([self.rng.choice((1, n, n)) for n in self.array.shape])
        self.apply(
            self.rng.choice((lambda x, y: x + y, lambda x, y: x * y, lambda x, y: x * (y < x) - y)),
            other,
        )

    def is_small(self):
        return np.abs(self.array.astype(np.float64)).sum() < 2**20

    def reduce(self, keeps=False):
        rank = self.array.ndim
        axes = tuple(self.rng.sample(range(rank), self.rng.randint(min(rank, 1), rank)))
        name = self.rng.choice(("sum", "sum", "max", "min")) if self.is_small() else "max"
        self.steps.append((name, axes))
        self.array = getattr(self.array, name)(axes, keepdims=keeps).astype(self.dtype)
        self.tensor = getattr(self.tensor, name)(axes, keeps).cast(self.dtype)

    def centre(self):
        before = self.array, self.tensor
        self.reduce(keeps=True)
        self.apply(lambda reduced, x: x - reduced, before)

    def matmul(self):
        if not self.array.ndim or not self.is_small():
            return
        inner, columns = self.array.shape[-1], self.rng.choice(LENGTHS)
        if self.array.size * columns > 100_000:
            return
        if self.rng.random() < 0.5:
            self.apply(lambda x, w: x @ w, self.input((inner, columns)))
        else:
            self.apply(lambda x, w: x @ w.T, self.input((columns, inner)))

    def check(self, *details):
        np.testing.assert_array_equal(
            self.tensor.numpy(), self.array, str((self.dtype, self.steps, *details))
        )


def check_tensor_program(seed, device):
    with np.errstate(over="ignore"):
        Program(seed, device).check()


def runnable(kernel):
    """The default schedule takes the place of one whose threads lavapipe might cut short."""
    renderer = kernel.opts
    if renderer.has_local and "uopc.watches_loops" in kernel.to_program().src:
        return Kernel(kernel.ast, renderer).hand_coded_optimizations()
    return kernel


def random_schedule(rng, ast, renderer):
    kernel = Kernel(ast, renderer)
    if rng.random() < 0.3:
        return kernel.hand_coded_optimizations()
    for _ in range(rng.randint(1, 12)):
        op = rng.choice(list(OptOps))
        amount = (
            rng.randrange(3) if op is OptOps.SWAP else rng.choice((0, 1, 2, 2, 3, 4, 4, 5, 8, 16))
        )
        trial = kernel.copy()
        with contextlib.suppress(KernelOptError):
            trial.apply_opt(Opt(op, rng.randrange(3), amount))
            # A C compiler takes seconds over a long kernel.
            if len(trial.linearize().uops) < 1500:
                kernel = trial
    return runnable(kernel)


def run_kernel(kernel, item, device):
    uops = kernel.linearize().uops
    spec = ProgramSpec("k", Device[device].renderer.render("k", uops), device, uops)
    CompiledRunner(spec).exec([item.bufs[number].ensure_allocated() for number in spec.globals])


def check_schedules(seed, device):
    with np.errstate(over="ignore"):
        program = Program(seed, device)
    program.tensor = program.tensor.contiguous()
    rng, applied = program.rng, []
    for item in program.tensor.schedule():
        # INTERP also runs the schedules of the CPU, to check their every access.
        target = rng.choice((device, "CPU")) if device == "INTERP" else device
        kernel = random_schedule(rng, item.ast, Device[target].renderer)
        applied.append(kernel.applied_opts)
        run_kernel(kernel, item, device)
    assert program.tensor.lazydata.base.realized is not None or not applied
    program.check(applied)
