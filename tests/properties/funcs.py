"""Random pipelines of Funcs agree with NumPy, unscheduled and under random legal schedules.

Each expression is built twice: as UOps, and as a NumPy function of arrays of indices. Values are
whole numbers, so that no order of summing changes a result.
"""

import itertools
import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest

from uopc import Tensor
from uopc.codegen.kernel import KernelOptError
from uopc.func import Func, Param, Var

LENGTHS = (1, 2, 3, 5, 7, 11, 13, 19, 23, 37, 67)  # primes, which no factor divides but their own
FACTORS = (1, 2, 3, 4, 4, 6, 8, 8, 16)


class Input:
    """Its elements are a function of their indices, so it can be made any size afterwards."""

    def __init__(self, rng, dtype, device):
        self.rank, self.dtype = rng.randint(1, 2), dtype
        self.weights = [rng.randint(1, 50) for _ in range(self.rank)]
        self.is_clamped, self.has_reductions = rng.random() < 0.4, False
        self.is_total = self.is_clamped
        self.shape = [rng.choice(LENGTHS) if self.is_clamped else 1 for _ in range(self.rank)]
        self.param = Param(Tensor(np.zeros(1, dtype), device).dtype, self.rank)

    def elements(self, indices):
        mixed = sum(index * weight for index, weight in zip(indices, self.weights, strict=True))
        return (mixed * mixed % 101 % 7).astype(self.dtype)

    def read(self, indices):
        return self.param.clamped(*indices) if self.is_clamped else self.param[indices]

    def evaluate(self, indices):
        if self.is_clamped:
            return self.elements(
                [np.clip(i, 0, n - 1) for i, n in zip(indices, self.shape, strict=True)]
            )
        self.shape = [max(n, int(i.max()) + 1) for i, n in zip(indices, self.shape, strict=True)]
        return self.elements(indices)

    def set(self, device, margin=0):
        shape = [n + (0 if self.is_clamped else margin) for n in self.shape]
        self.param.set(Tensor(self.elements(np.indices(shape)), device))


class Stage:
    """A Func. It is total if any indices can be read; otherwise they must not be negative."""

    def __init__(self, rng, name, sources):
        self.rng, self.sources, self.dtype = rng, sources, sources[0].dtype
        self.rank = rng.choice((0, 1, 1, 2, 2, 2, 2, 3))
        self.axes = [Var(name) for name in "zyx"[3 - self.rank :]]
        self.reduced, self.is_total, self.reads_reductions, self.reductions = {}, True, False, 0
        self.func = Func(name)
        self.func[tuple(self.axes)], self.function = self.expression(self.axes, 2)
        self.has_reductions = self.reductions or self.reads_reductions

    def read(self, indices):
        return self.func[indices]

    def evaluate(self, indices):
        return self.function(dict(zip(self.axes, indices, strict=True)))

    def index(self, scope, may_be_negative):
        if not scope:
            return 1, lambda at: np.array(1)
        a, b = scope[-self.rng.randint(1, len(scope))], self.rng.choice(scope)
        shift = self.rng.randint(-2 if may_be_negative else 0, 2)
        return self.rng.choice(
            3 * [(a + shift, lambda at: at[a] + shift)]
            + [
                (a + b, lambda at: at[a] + at[b]),
                (a * 2, lambda at: at[a] * 2),
                (a // 2, lambda at: np.trunc(at[a] / 2).astype(np.int64)),
                (a % 3, lambda at: np.fmod(at[a], 3)),
            ]
        )

    def leaf(self, scope):
        source = self.rng.choice(self.sources + self.sources[-1:])
        self.is_total &= source.is_total
        self.reads_reductions |= bool(source.has_reductions)
        pairs = [self.index(scope, source.is_total) for _ in range(source.rank)]
        return (
            source.read(tuple(index for index, _ in pairs)),
            lambda at: source.evaluate([function(at) for _, function in pairs]),
        )

    def reduction(self, scope, depth):
        self.reductions += 1
        extents, inputs = {}, [s for s in self.sources if isinstance(s, Input) and s.is_clamped]
        for name in self.rng.sample("ijk", self.rng.choice((1, 1, 2))):
            length = self.rng.choice(LENGTHS[: 4 if extents or len(scope) > self.rank else 8])
            if inputs and not extents and self.rng.random() < 0.4:
                extent, length = inputs[0].param.shape[0] % 20, inputs[0].shape[0] % 20
            else:
                extent = length
            extents[Var(name, extent)] = length
            known = extent if isinstance(extent, int) else None
            self.reduced.setdefault(name, []).append(known)
        body, function = self.expression([v for v in scope if v not in extents] + [*extents], depth)
        is_sum = self.rng.random() < 0.7

        def evaluate(at):
            grids = np.ix_(*map(range, extents.values()))
            inner = {var: np.asarray(i)[(..., *[None] * len(extents))] for var, i in at.items()}
            inner |= dict(zip(extents, grids, strict=True))
            values = np.broadcast_arrays(function(inner), *inner.values())[0]
            axes = tuple(range(-len(extents), 0))
            return values.sum(axes, self.dtype) if is_sum else values.max(axes)

        return (body.sum if is_sum else body.max)(*extents), evaluate

    def expression(self, scope, depth):
        choice = self.rng.random() if depth else 1
        if choice < 0.3 and self.reductions < 2 and not any(s.has_reductions for s in self.sources):
            return self.reduction(scope, depth - 1)
        if choice > 0.8:
            return self.leaf(scope)
        (a, first), (b, second) = (self.expression(scope, depth - 1) for _ in range(2))
        if choice < 0.4:
            return a.maximum(b), lambda at: np.maximum(first(at), second(at))
        if choice < 0.5 and scope:
            var = self.rng.choice(scope)
            return (
                a + (var & 3).cast(a.dtype),
                lambda at: first(at) + (at[var] & 3).astype(self.dtype),
            )
        op = self.rng.choice((operator.add, operator.sub))
        return op(a, b), lambda at: op(first(at), second(at))


@dataclass
class Loop:
    var: object
    length: int | None
    is_reduced: bool
    mark: str | None = None

    @property
    def is_fixed(self):
        return self.mark is not None and self.mark.startswith(("unroll", "vectorize", "thread"))


class Scheduler:
    """Applies only directives that the documentation calls legal."""

    def __init__(self, rng, stage, shape, is_inside=False):
        self.is_inside, self.names = is_inside, (f"v{number}" for number in itertools.count())
        self.rng, self.stage, self.func, self.copies = rng, stage, stage.func, 1
        self.loops = [Loop(var, None, False) for var in stage.axes]
        for loop, length in zip(self.loops, shape, strict=False):
            if rng.random() < 0.3:
                self.func.bound(loop.var, 0, length)
                loop.length = length
        for name, lengths in stage.reduced.items():
            if self.runs(Var(name)):
                self.loops.append(Loop(Var(name), None if None in lengths else max(lengths), True))
        for _ in range(rng.randint(0, 8) if self.loops else 0):
            rng.choice((self.split, self.split, self.fuse, self.mark, self.mark, self.mark))()
        if self.loops and rng.random() < 0.6:
            self.reorder()

    def runs(self, var):
        """An expression may have dropped the reduction."""
        try:
            self.func.reorder(var)
        except RuntimeError:
            return False
        return True

    def split(self, loop=None):
        loop = loop or self.rng.choice(self.loops)
        if loop.mark:
            return None
        inner = Loop(Var(next(self.names)), self.rng.choice(FACTORS), loop.is_reduced)
        self.func.split(loop.var, loop.var, inner.var, inner.length)
        loop.length = loop.length and -(-loop.length // inner.length)
        self.loops.append(inner)
        return inner

    def fuse(self):
        is_reduced = self.rng.choice(self.loops).is_reduced
        loops = [
            loop
            for loop in self.loops
            if not loop.mark and loop.is_reduced == is_reduced and (loop.length or not is_reduced)
        ]
        if len(loops) < 2 or (is_reduced and any(None in n for n in self.stage.reduced.values())):
            return
        inner, outer = self.rng.sample(loops, 2)
        self.func.fuse(inner.var, outer.var, inner.var)
        inner.length = None
        self.loops = [loop for loop in self.loops if loop is not outer]

    def mark(self):
        loop, marks = self.rng.choice(self.loops), [other.mark for other in self.loops]
        if loop.mark:
            return
        loop = self.split(loop) if self.rng.random() < 0.5 else loop
        choices = []
        groups = sum(mark is not None and mark.startswith(("parallel", "block")) for mark in marks)
        if not loop.is_reduced and groups < 3 and not self.is_inside:
            choices += ["parallel", f"blockIdx.{self.rng.choice('xyz')}"]
        is_short = loop.length and loop.length <= 16 and self.copies * loop.length <= 128
        if sum(other.is_fixed for other in self.loops) < 4:
            is_alone = self.stage.reductions == 1 and not self.stage.reads_reductions
            if (is_short or (not loop.length and self.copies == 1)) and (
                not loop.is_reduced or is_alone
            ):
                choices += [f"threadIdx.{self.rng.choice('xy')}"]
            choices += ["unroll", "vectorize", "vectorize"] if is_short else []
        choices = [mark for mark in choices if mark in ("parallel", "unroll") or mark not in marks]
        if not choices:
            return
        loop.mark = self.rng.choice(choices)
        self.copies *= (loop.length or 8) if loop.is_fixed else 1
        if "." in loop.mark:
            self.func.bind(loop.var, loop.mark)
        else:
            getattr(self.func, loop.mark)(loop.var)

    def reorder(self):
        self.rng.shuffle(self.loops)
        self.loops.sort(
            key=lambda loop: self.rng.random() < 0.5 if loop.is_fixed else not loop.is_reduced
        )
        self.func.reorder(*(loop.var for loop in self.loops))


def random_pipeline(rng, device, lengths):
    """Its stages, and the result, which has been checked without a schedule."""
    dtype = rng.choice((np.int32, np.int32, np.float32, np.float32, np.int64, np.uint8, np.int16))
    inputs = [Input(rng, dtype, device) for _ in range(rng.randint(1, 2))]
    stages = []
    for number in range(rng.choice(lengths)):
        stages.append(Stage(rng, f"stage{number}", inputs + stages))
    last = stages[-1]
    shape = [rng.choice(LENGTHS[: (11, 11, 10, 6)[last.rank]]) for _ in range(last.rank)]
    with np.errstate(over="ignore"):
        expected = np.broadcast_to(last.evaluate(np.ix_(*map(range, shape))), shape)

    for source in inputs:
        source.set(device)
    for source in inputs:  # one element less than NumPy read must be refused
        if not source.is_clamped and min(source.shape) > 1:
            source.set(device, -1)
            with pytest.raises(IndexError, match="reads .* along axis"):
                last.func.realize(shape, device)
    # Regions are boxes, so they can take in elements that are never read.
    for margin in (0, 4, 32, 256):
        for source in inputs:
            source.set(device, margin)
        try:
            result = last.func.realize(shape, device)
            break
        except IndexError:
            assert len(stages) > 1 or last.reduced or margin < 4
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)
    return stages, expected


def check_scheduled(func, expected, device):
    out = Tensor(np.full(expected.shape, 99, expected.dtype), device)
    found = func.realize(out).numpy()
    loops = "" if np.array_equal(found, expected) else func.loop_nest(device)
    np.testing.assert_array_equal(found, expected, loops, strict=True)


def check_funcs(seed, device):
    rng = random.Random(seed)
    stages, expected = random_pipeline(rng, device, (1, 1, 2, 3))
    for stage in stages:
        if stage is stages[-1] or rng.random() < 0.6:
            Scheduler(rng, stage, expected.shape if stage is stages[-1] else ())
            stage.func.compute_root()
    check_scheduled(stages[-1].func, expected, device)


def check_compute_at(seed, device):
    """Each stage goes in the first of some random loops that is not refused."""
    rng = random.Random(seed)
    stages, expected = random_pipeline(rng, device, (2, 3, 3, 4))
    output, sites = stages[-1].func, []
    for stage in reversed(stages):
        is_output = stage.func is output
        if not is_output and rng.random() < 0.15:
            continue
        loops = stage.axes
        if rng.random() < 0.7:
            scheduler = Scheduler(rng, stage, expected.shape if is_output else (), not is_output)
            loops = [loop.var for loop in scheduler.loops]
        for consumer, loop in rng.sample(sites, len(sites)):
            stage.func.compute_at(consumer, loop)
            try:
                output.realize(expected.shape, device)
                break
            except KernelOptError as error:
                assert str(error).startswith("cannot compute the Func"), error
                stage.func.compute_root()
        for level in [*rng.sample(sites, min(len(sites), 2)), None] if sites else []:
            stage.func.store_at(*level) if level else stage.func.store_root()
            try:
                check_scheduled(output, expected, device)
                break
            except KernelOptError as error:
                assert str(error).startswith("cannot store the Func"), error
                if not level:
                    stage.func.compute_root()
        sites += [(stage.func, loop) for loop in loops]
    check_scheduled(output, expected, device)


def check_default_schedules(seed, device):
    """Stencils and resamplings of pictures that are large enough for tiles, with no directives."""
    rng = random.Random(seed)
    shape = (9, 11) if device == "INTERP" else rng.choice([(263, 131), (67, 601), (9, 4201)])
    array = np.random.default_rng(seed).integers(-9, 10, shape).astype(np.int32)
    image = Param(Tensor(array).dtype, 2).set(Tensor(array, device))
    sources = [
        (image.clamped, lambda i, j: array[i.clip(0, shape[0] - 1), j.clip(0, shape[1] - 1)])
    ]
    moves = 6 * [lambda i: i] + [
        lambda i: i * 2,
        lambda i: i >> 1,
        lambda i: 50 - i,
        lambda i: i & 15,
    ]

    def add_stage(func):
        down, across = rng.choice(moves), rng.choice(moves)
        taps = [
            (rng.choice(sources[-2:] + sources[-1:]), rng.randint(-2, 2), rng.randint(-2, 2))
            for _ in range(rng.randint(1, 3))
        ]

        def value(side, i, j):
            total = sum(read[side](down(i) + dy, across(j) + dx) for read, dy, dx in taps)
            for _ in range(4):  # dear enough to be stored
                total = total * total + (total >> 3)
            return total

        func[Var("y"), Var("x")] = value(0, Var("y"), Var("x"))
        sources.append((lambda i, j: func[i, j], lambda i, j: value(1, i, j)))

    for number in range(rng.randint(2, 4)):
        add_stage(output := Func(f"stage{number}"))
    expected = sources[-1][1](*np.ix_(*map(range, shape)))
    if rng.random() < 0.4:
        c, y, x, gray, output = *map(Var, "cyx"), output, Func("planes")
        output[c, y, x] = gray[y, x] + c
        expected = expected + np.arange(3, dtype=np.int32)[:, None, None]
    check_scheduled(output, expected, device)
