"""Random programs of every kind of op, and their gradients, agree with the reference: run plainly,
replayed by TinyJit, or under random schedules. One that does not is shrunk, and shown as source.
"""

import random
import re
from dataclasses import dataclass, replace

import numpy as np

from uopc import Device, Tensor, TinyJit
from uopc.engine.realize import run_schedule
from uopc.ops import Ops

from .programs import random_schedule, run_kernel
from .statements import KINDS, LAYERS, Step, Writer

# The last two are past the sizes from which kernels are tiled, staged, split, banded and threaded.
SIZES = (4, 24, 150, 1200, 10_000, 70_000, 280_000)
SHARES = (8, 26, 31, 25, 6, 2.5, 1.5)


@dataclass(frozen=True)
class Case:
    mode: str
    has_gradients: bool
    size: int
    steps: tuple[Step, ...]
    seed: int


def random_case(seed, device):
    rng, steps = random.Random(seed), []
    # Elsewhere a large kernel with a poor schedule is too slow.
    sizes = SIZES if device in ("CPU", "CLANG") else SIZES[:4]
    size = rng.choices(sizes, SHARES[: len(sizes)])[0]
    kinds = rng.choice((KINDS, KINDS, LAYERS) if size >= SIZES[-2] else (*[KINDS] * 7, LAYERS))
    for own in rng.sample(range(1 << 30), rng.randint(1, 10)):
        earlier = [step.seed for step in steps] or [-1]
        first = earlier[-1] if rng.random() < 0.7 else rng.choice(earlier)
        steps.append(Step(rng.choice(kinds), own, first, rng.choice(earlier), rng.random() < 0.3))
    mode = rng.choice(("plain", "plain", "plain", "replayed", "scheduled"))
    return Case(mode, rng.random() < 0.25, size, tuple(steps), seed)


class Program:
    def __init__(self, case, device):
        self.case, self.device, self.rng = case, device, random.Random(case.seed)
        may_stray, may_flush = case.mode != "scheduled", Device[device].renderer.has_local
        self.writer = writer = Writer(
            case.size, case.seed, case.has_gradients, may_stray, may_flush
        )
        with np.errstate(all="ignore"):
            for step in case.steps:
                writer.write(step)
        used = {step.first for step in case.steps}
        kept = [writer.by_step[s.seed] for s in case.steps if s.is_result or s.seed not in used]
        self.results = {model.name: model for model in (*kept, *writer.results)}
        self.leaves, self.weighted = [], []
        gradients = self.write_gradients(kept)
        lines = [*writer.lines, f"return [{', '.join([*self.results, *gradients])}]"]
        self.source = f"def program({', '.join(writer.inputs)}):\n" + "".join(
            f"    {line}\n" for line in with_deletions(lines)
        )

    def write_gradients(self, kept):
        writer, terms = self.writer, []
        floats = {model.name: model for model in kept if model.dtype.kind == "f"}
        if not self.case.has_gradients or not floats:
            return []
        self.leaves = [name for name, array in writer.inputs.items() if array.dtype.kind == "f"]
        for name, model in floats.items():
            weights = np.random.default_rng(self.case.seed).uniform(-1, 1, model.shape)
            weights = writer.given(np.asarray(weights, model.dtype))
            self.weighted.append((model, weights.array))
            terms.append(f"({name} * {weights.name}).sum()")
            if self.rng.random() < 0.5:  # so that it need not be stored
                del self.results[name]
        writer.lines.append(f"slopes = ({' + '.join(terms)}).gradient({', '.join(self.leaves)})")
        return ["*slopes"]

    def __str__(self):
        inputs = [f"# {name}: {a.dtype} {a.shape}\n" for name, a in self.writer.inputs.items()]
        return f"# {self.case.mode}, on {self.device}\n{''.join(inputs)}{self.source}"

    def tensors(self, change=lambda array: array, **replaced):
        return [
            Tensor(change(array), self.device, requires_grad=name in self.leaves or None)
            for name, array in (self.writer.inputs | replaced).items()
        ]

    def outputs(self, **replaced):
        """Some are realized together, and the rest as they are read, in any order."""
        namespace = {}
        exec(self.source, namespace)
        left = dict(enumerate(getattr(self, self.case.mode)(namespace["program"], replaced)))
        order, arrays = self.rng.sample(list(left), len(left)), [None] * len(left)
        for place in order:
            if self.rng.random() < 0.3:
                Tensor.realize(
                    *self.rng.sample(list(left.values()), self.rng.randint(1, len(left)))
                )
            # The value of a tensor that nothing else refers to is not kept.
            arrays[place] = (left.pop if self.rng.random() < 0.5 else left.get)(place).numpy()
        return arrays

    def check(self):
        """Returns the Balls that the outputs were held to."""
        if self.writer.strays:
            try:
                self.outputs(**self.writer.strays)
            except IndexError:
                pass
            else:
                raise AssertionError(f"no IndexError for {self.writer.strays}")
        arrays, tape, count = self.outputs(), self.writer.tape, len(self.results)
        with np.errstate(all="ignore"):
            balls = tape.judge(
                [*zip(self.results, self.results.values(), arrays[:count], strict=True)]
            )
            if self.leaves:
                models = [self.writer.models[name] for name in self.leaves]
                leaves = zip(self.leaves, models, arrays[count:], strict=True)
                balls += tape.judge_gradients(self.weighted, leaves)
        return balls

    def plain(self, function, replaced):
        return function(*self.tensors(**replaced))

    def replayed(self, function, replaced):
        jitted = TinyJit(function)
        for change in (np.zeros_like, np.flip):
            jitted(*self.tensors(change))
        return jitted(*self.tensors(**replaced))

    def scheduled(self, function, replaced):
        results = [result.contiguous() for result in self.plain(function, replaced)]
        for item in Tensor.schedule(*results):
            if item.ast.op is not Ops.SINK:
                run_schedule([item])
            else:
                kernel = random_schedule(self.rng, item.ast, Device[self.device].renderer)
                run_kernel(kernel, item, self.device)
        return results


def with_deletions(lines):
    """Memory that nothing refers to is reused, so names go as soon as they can."""
    last_uses = {name: at for at, line in enumerate(lines) for name in re.findall(r"\bv\d+", line)}
    for at, line in enumerate(lines[:-1]):
        dead = [name for name, last in last_uses.items() if last == at]
        yield line + (f"; del {', '.join(dead)}" if dead else "")
    yield lines[-1]


def fault_of(case, device):
    program = Program(case, device)
    try:
        program.check()
    except Exception as error:
        return error
    return None


def simpler_cases(case):
    if case.mode != "plain":
        yield replace(case, mode="plain")
    for gone in reversed(case.steps):

        def kept(operand, gone=gone):
            return gone.first if operand == gone.seed else operand

        rest = [replace(s, first=kept(s.first), second=kept(s.second)) for s in case.steps]
        if len(rest) > 1:
            yield replace(case, steps=tuple(step for step in rest if step.seed != gone.seed))
        if gone.is_result:
            steps = (replace(s, is_result=False) if s is gone else s for s in case.steps)
            yield replace(case, steps=tuple(steps))
    if case.has_gradients:
        yield replace(case, has_gradients=False)
    yield from (replace(case, size=size) for size in SIZES if size < case.size)


def shrunk(case, fails):
    while simpler := next(filter(fails, simpler_cases(case)), None):
        case = simpler
    return case


def check_against_numpy(seed, device):
    case = random_case(seed, device)
    if (fault := fault_of(case, device)) is None:
        return
    case = shrunk(case, lambda simpler: type(fault_of(simpler, device)) is type(fault))
    raise AssertionError(f"seed {seed}:\n{Program(case, device)}") from (
        fault_of(case, device) or fault
    )
