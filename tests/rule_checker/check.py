"""What is tried on each rule."""

import itertools
import math
import random
import re
from collections import Counter, defaultdict
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uopc import UOp, _core
from uopc._patterns import builtin
from uopc.ops import Ops, PatternMatcher, RewriteTrace, Rule, UPat, graph_rewrite

from .evaluate import OPERAND_OPS, TRANSCENDENTAL, evaluate, operand_limits, operand_name
from .instances import is_well_typed, random_instance, schemas
from .numbers import array_of, is_real, storage, telling_values, to_bits, values_between
from .prove import prove_equal

PROJECT = Path(__file__).parents[2]
MOST_OPERANDS = 3  # with more, their combinations are sampled
LANES = 4096
CLOSE_ULPS = 16
# Calls in a result that only put a node together. Any other is a helper's.
BUILDERS = re.compile(r"uop_\w+|UOP|int_like|folded|value|nothing")


class Effort(NamedTuple):
    instances: int  # that are tried
    firings: int  # that are evaluated
    proofs: int


PLAIN, HELPER = Effort(600, 60, 8), Effort(2000, 500, 100)


class Broken(AssertionError):
    """A rule did not keep its promise."""


class NeverFires(AssertionError):
    """No instance of a rule got as far as the rule in its matcher, and was accepted by it."""


class Subject(NamedTuple):
    matcher: PatternMatcher
    pattern: UPat
    rule: Rule
    promise: str

    @staticmethod
    def of(matcher, position=-1):
        rule = matcher._matcher.rules[position]
        return Subject(matcher, matcher.patterns[position][0], rule, rule._promise)

    @property
    def calls_helper(self):
        file, line = self.rule.location
        if not file.endswith(".rules"):
            return True
        row = (PROJECT / file).read_text().splitlines()[line - 1].split('"', 2)[2]
        depths = itertools.accumulate((c == "(") - (c == ")") for c in row)
        start = max(at for at, depth in enumerate(depths) if row[at] == "," and depth == 0)
        return not all(map(BUILDERS.fullmatch, re.findall(r"(\w+)\(", row[start:])))


def builtin_subjects():
    """Each built-in rule, in the first matcher that has it."""
    subjects = {}
    for matcher in map(builtin, _core.builtin_names()):
        for position in range(len(matcher.patterns)):
            subject = Subject.of(matcher, position)
            subjects.setdefault(subject.rule, subject)
    return list(subjects.values())


def _broken(subject, before, after, fault):
    change = f"{before.render(simplify=False):.400} -> {after.render(simplify=False):.400}"
    operands = [node.arg for node in before.toposort if node.op is Ops.DEFINE_VAR]
    return Broken(f"{subject.rule}: {change} in {before.dtype} over {operands}: {fault}")


def _differences(expected, found, dtype, ulps):
    if expected.dtype.kind != "f":
        return expected != found
    first, second = to_bits(expected, dtype), to_bits(found, dtype)
    # Two values of one sign are as many ulps apart as their bits are as integers.
    is_near = np.maximum(first, second) - np.minimum(first, second) <= ulps
    return ~np.where(np.isnan(expected), np.isnan(found), is_near & ~np.isnan(found))


def _compare(subject, before, after, operands, constants=None):
    expected, is_possible = evaluate(before, operands)
    found, _ = evaluate(after, operands, constants)
    # Two math libraries may round a transcendental function differently.
    ulps = CLOSE_ULPS if subject.promise == "CLOSE" else 2 * (before.op in TRANSCENDENTAL)
    is_wrong = _differences(expected, found, before.dtype, ulps)
    if not is_wrong.any() or not (is_wrong := is_wrong & is_possible).any():
        return
    arrays = {"expected": expected, "found": found, **operands}
    shape = np.broadcast_shapes(is_wrong.shape[:-1], *(a.shape[:-1] for a in arrays.values()))
    at = tuple(np.argwhere(np.broadcast_to(is_wrong.any(-1), shape))[0])
    lanes = np.broadcast_to(is_wrong, (*shape, is_wrong.shape[-1]))[at]
    case = {name: np.broadcast_to(a, (*shape, a.shape[-1]))[at] for name, a in arrays.items()}
    case = {
        name: (a[lanes][:4] if len(a) == len(lanes) else a).tolist() for name, a in case.items()
    }
    raise _broken(subject, before, after, case)


def _check_types(subject, before, after):
    if after.dtype is not before.dtype or not is_well_typed(after):
        raise _broken(subject, before, after, "the result has the wrong type")


def _operands_of(root):
    return {operand_name(node): node for node in root.toposort if node.op in OPERAND_OPS}


def _assignments(operands, rng, most):
    """All combinations if there are at most `most`, on an axis for each operand; else a sample."""
    domains = {
        name: values_between(*operand_limits(node), node.dtype, rng)
        for name, node in operands.items()
    }
    is_complete = math.prod(map(len, domains.values())) <= most
    assigned = {}
    for axis, (name, values) in enumerate(domains.items()):
        lanes = operands[name].dtype.count
        if is_complete:
            rotations = np.arange(len(values))[:, None] + np.arange(lanes)
            shape = (-1, *[1] * (len(domains) - 1 - axis), lanes)
            assigned[name] = values[rotations % len(values)].reshape(shape)
        else:
            assigned[name] = rng.choice(values, (min(most, 1 << 16), lanes))
    return assigned


def _skeleton(root):
    """What results that differ only in their constants have in common, and those constants."""
    positions, skeleton, constants = {}, [], []
    for node in root.toposort:
        positions[node] = len(positions)
        if node.op is Ops.CONST:
            constants.append(node)
            skeleton.append(node.dtype)
        else:
            skeleton.append((node.op, node.dtype, node.arg, *map(positions.get, node.src)))
    return tuple(skeleton), constants


def _sweep(subject, root, holes, rng):
    """Runs the rule for each choice of constants, and evaluates alike results together."""
    operands = {name: node for name, node in _operands_of(root).items() if node not in holes}
    is_complete = len(operands) + len(holes) <= MOST_OPERANDS
    choices = [
        [UOp.const(hole.dtype, value) for value in telling_values(hole.dtype).tolist()]
        for hole in holes
    ]
    if not is_complete and math.prod(map(len, choices)) > 256:
        fillings = [
            [options[rng.integers(len(options))] for options in choices] for _ in range(256)
        ]
    else:
        fillings = itertools.product(*choices)
    groups = defaultdict(list)
    for filling in fillings:
        after = subject.rule(root.substitute(dict(zip(holes, filling, strict=True))))
        if after is not None:
            skeleton, constants = _skeleton(after)
            groups[skeleton].append((after, filling, constants))
    assigned = _assignments(operands, rng, 1 << (24 if is_complete else 12)) if groups else {}
    depth = max((values.ndim for values in assigned.values()), default=1)

    def columns(rows):
        for column in zip(*rows, strict=True):
            values = array_of([node.arg for node in column], column[0].dtype)
            yield values.reshape(-1, *[1] * depth)

    for group in groups.values():
        afters, fillings, constants = zip(*group, strict=True)
        _check_types(subject, root, afters[0])
        with np.errstate(all="ignore"):
            given = dict(zip(map(operand_name, holes), columns(fillings), strict=True))
            results = dict(zip(constants[0], columns(constants), strict=True))
        _compare(subject, root, afters[0], assigned | given, results)
    return sum(map(len, groups.values()))


@lru_cache(64)
def _vector(dtype, data):
    values = tuple(np.frombuffer(data, storage(dtype)).tolist())
    return UOp(Ops.VCONST, dtype.vec(len(values)), arg=values)


def _sweep_in_lanes(subject, root, holes):
    """The same for a rule on constants alone, which takes thousands of them at once."""
    grids = np.meshgrid(*(telling_values(hole.dtype) for hole in holes), indexing="ij")
    grids, nodes, firings = [grid.ravel() for grid in grids], root.toposort, 0
    for start in range(0, len(grids[0]), LANES):
        given = {hole: grid[start : start + LANES] for hole, grid in zip(holes, grids, strict=True)}
        wide = {hole: _vector(hole.dtype, values.tobytes()) for hole, values in given.items()}
        lanes = min(LANES, len(grids[0]) - start)
        for node in nodes:
            if node not in wide:
                sources = tuple(map(wide.get, node.src))
                wide[node] = node.replace(dtype=node.dtype.vec(lanes), src=sources)
        if (after := subject.rule(wide[root])) is not None:
            if after.dtype is not wide[root].dtype:
                raise _broken(subject, root, after, "the result has the wrong type")
            _compare(subject, root, after, {operand_name(h): v for h, v in given.items()})
            firings += lanes
    return firings


def _generate(subject, effort, rng):
    """Firings on random instances and on what the matcher makes of them, and if it got to one."""
    firings, is_reached = {}, False
    attempts = (random_instance(subject.pattern, rng) for _ in range(effort.instances * 5))
    for count, instance in enumerate(node for node in attempts if node is not None):
        if (after := subject.rule(instance)) is not None:
            firings[instance] = after
            if subject.promise != "ANSWER":
                _check_types(subject, instance, after)
        with RewriteTrace() as trace:
            subject.matcher.rewrite(instance)
            if subject.promise != "ANSWER":
                graph_rewrite(instance, subject.matcher)
        steps = [step for step in trace.steps if step.rule is subject.rule]
        firings.update(step[1:] for step in rng.sample(steps, min(len(steps), 2)))
        is_reached |= bool(steps)
        if is_reached and (len(firings) >= effort.firings or count >= effort.instances):
            break
    return firings, is_reached


def check_rule(subject, seed=0):
    """Raises Broken or NeverFires, or returns counts of what was done."""
    rng, counts = np.random.default_rng(seed), Counter()
    # An approximation has one long form for each dtype, and its own tests of accuracy.
    effort = HELPER if subject.calls_helper and subject.promise == "EQUAL" else PLAIN
    plainest = {}  # these go to z3 first, as their operands have the whole range of their types
    for root, holes in schemas(subject.pattern) if subject.promise != "ANSWER" else ():
        if effort is HELPER and not holes and (after := subject.rule(root)) is not None:
            plainest[root] = after
        if holes and all(holes.values()) and len(holes) == len(_operands_of(root)):
            counts["swept"] += _sweep_in_lanes(subject, root, holes)
        else:
            counts["swept"] += _sweep(subject, root, holes, rng)
    firings, is_reached = _generate(subject, effort, random.Random(seed))
    if not is_reached:
        cause = "earlier rules take all its nodes" if firings else "it took no instance"
        raise NeverFires(f"{subject.rule} never fires: {cause}")
    if subject.promise == "ANSWER":
        return Counter(generated=len(firings))
    for before, after in (plainest | firings).items():
        _check_types(subject, before, after)
        if subject.promise == "CLOSE" and not is_real(before.dtype):
            raise _broken(subject, before, after, "only a float can be close")
        _compare(subject, before, after, _assignments(_operands_of(before), rng, 2048))
        counts["generated"] += 1
        if counts["proved"] + counts["undecided"] < effort.proofs:
            outcome, model = prove_equal(before, after)
            if outcome == "refuted":
                raise _broken(subject, before, after, f"z3 finds them unequal at {model}")
            counts[outcome] += 1
    return counts
