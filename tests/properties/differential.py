"""Random programs of every kind of op agree with NumPy: run plainly, replayed by TinyJit, under
random schedules and differentiated. One that does not is shrunk, and shown as Python source.
"""

import random
import re
from dataclasses import dataclass, replace

import numpy as np

from uopc import Device, Tensor, TinyJit
from uopc.engine.realize import run_schedule
from uopc.ops import Ops

from .programs import random_schedule, run_kernel
from .statements import KINDS, TINY, Step, Writer

# The last is past the sizes from which kernels are tiled, staged, fused by rows and threaded.
SIZES = (4, 24, 150, 1200, 10_000, 280_000)


@dataclass(frozen=True)
class Case:
    mode: str
    size: int
    steps: tuple[Step, ...]
    seed: int


def random_case(seed, device):
    rng, steps = random.Random(seed), []
    for own in rng.sample(range(1 << 30), rng.randint(1, 10)):
        earlier = [step.seed for step in steps] or [-1]
        first = earlier[-1] if rng.random() < 0.7 else rng.choice(earlier)
        steps.append(Step(rng.choice(KINDS), own, first, rng.choice(earlier)))
    # Elsewhere a large kernel with a poor schedule is too slow, or is refused by the driver.
    sizes = SIZES if device in ("CPU", "CLANG") else SIZES[:4]
    size = rng.choices(sizes, (2, 6, 6, 4, 1, 1)[: len(sizes)])[0]
    mode = rng.choice(("plain", "plain", "replayed", "scheduled", "differentiated"))
    return Case(mode, size, tuple(steps), seed)


class Program:
    def __init__(self, case, device):
        self.case, self.device, self.rng = case, device, random.Random(case.seed)
        writer = Writer(case.size, case.mode == "differentiated")
        for step in case.steps:
            writer.write(step)
        self.inputs = writer.inputs
        made = [*dict.fromkeys(map(id, writer.by_step.values()))]
        self.results = [v for v in writer.values if not v.is_exact or self.rng.random() < 0.15]
        self.results += [v for v in writer.by_step.values() if id(v) == made[-1]][:1]
        names = [value.name for value in self.results]
        lines = [*writer.lines, f"return [{', '.join(names)}]"]
        self.source = f"def program({', '.join(self.inputs)}):\n" + "".join(
            f"    {line}\n" for line in with_deletions(lines)
        )

    def __str__(self):
        inputs = [f"# {name}: {a.real.dtype} {a.shape}\n" for name, a in self.inputs.items()]
        return f"# {self.case.mode}, on {self.device}\n{''.join(inputs)}{self.source}"

    def tensors(self, change=lambda array: array):
        return [Tensor(change(array.real), self.device) for array in self.inputs.values()]

    def check(self):
        namespace = {}
        exec(self.source, namespace)
        results = getattr(self, self.case.mode)(namespace["program"])
        pairs = list(zip(results, self.results, strict=True))
        for tensor, value in self.rng.sample(pairs, len(pairs)):
            actual, expected = tensor.numpy(), value.array.real
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), value.name
            if not value.is_exact:
                np.testing.assert_allclose(actual, expected, 1e-3, 2e-3, err_msg=value.name)
            elif not np.array_equal(actual, expected):
                np.testing.assert_array_equal(actual, expected, value.name)

    def plain(self, function):
        return function(*self.tensors())

    def replayed(self, function):
        jitted = TinyJit(function)
        for change in (np.zeros_like, np.flip):
            jitted(*self.tensors(change))
        return jitted(*self.tensors())

    def scheduled(self, function):
        results = [result.contiguous() for result in self.plain(function)]
        for item in Tensor.schedule(*results):
            if item.ast.op is Ops.COPY:
                run_schedule([item])
            else:
                kernel = random_schedule(self.rng, item.ast, Device[self.device].renderer)
                run_kernel(kernel, item, self.device)
        return results

    def differentiated(self, function):
        tensors, data = self.tensors(), np.random.default_rng(self.case.seed)
        pairs = zip(tensors, self.inputs.values(), strict=True)
        leaves = [(t, a.imag / TINY) for t, a in pairs if a.dtype.kind == "c"]
        for tensor, _ in leaves:
            tensor.requires_grad = True
        results, loss, expected = function(*tensors), 0 * leaves[0][0].sum(), 0
        for tensor, value in zip(results, self.results, strict=True):
            weights = data.uniform(-1, 1, value.array.shape)
            loss = loss + (tensor * Tensor(weights, self.device)).sum()
            expected += (value.array.imag / TINY * weights).sum()
        gradients = loss.gradient(*(tensor for tensor, _ in leaves))
        terms = [g.numpy() * along for g, (_, along) in zip(gradients, leaves, strict=True)]
        slack = 1e-9 * (1 + sum(abs(term).sum() for term in terms))
        assert abs(sum(term.sum() for term in terms) - expected) <= slack, "wrong gradient"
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
        # A random schedule may give one thread more trips than lavapipe allows.
        is_refused = case.mode == "scheduled" and "lavapipe stops" in str(error)
        return None if is_refused else error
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
    raise AssertionError(f"seed {seed}:\n{Program(case, device)}") from fault_of(case, device)
