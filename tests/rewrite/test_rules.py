"""Every built-in rule keeps its table's promise, and the checker catches rules that do not."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

from uopc import UOp, dtypes
from uopc.ops import GroupOp, Ops, PatternMatcher, UPat, spec, symbolic_simple

pytest.importorskip("z3")

from rule_checker import Broken, NeverFires, Subject, builtin_subjects, check_rule  # noqa: E402
from rule_checker.evaluate import evaluate  # noqa: E402
from rule_checker.numbers import array_of, limits  # noqa: E402
from rule_checker.prove import prove_equal  # noqa: E402

SUBJECTS = builtin_subjects()


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.rule.name)
def test_rule_keeps_its_promise(subject):
    counts = check_rule(subject)
    assert counts["generated"]
    # What z3 gives up on has still been evaluated, but that must stay the exception.
    assert counts["undecided"] <= max(counts["proved"] // 10, 3), counts


def test_no_table_escapes_the_checker():
    project = Path(__file__).parents[2]
    written = {
        (table.relative_to(project).as_posix(), number)
        for table in project.glob("csrc/**/*.rules")
        for number, line in enumerate(table.read_text().splitlines(), 1)
        if line.startswith("RULE(")
    }
    assert written == {subject.rule.location for subject in SUBJECTS}


def test_helpers_are_told_from_builders():
    helped = {subject.rule.name for subject in SUBJECTS if subject.calls_helper}
    assert {"like_terms", "divide_by_constant", "index_under_gate"} <= helped
    assert not {"add_zero", "idiv_twice"} & helped


def of(*types):
    """Patterns for two operands and two constants."""
    constants = (UPat.cvar(name, types, vec=False) for name in "cd")
    return UPat.var("x", types), UPat.var("y", types), *constants


def planted_on_integers():
    x, y, c, d = of(*dtypes.ints)
    yield "x // x is 1", x // x, lambda x: x.const_like(1)
    yield "a product divides back", x * c // c, lambda x, c: x if c.vmin else None
    yield "an offset moves across <", x + c < d, lambda x, c, d: x < d - c
    yield "division floors", x // 4, lambda x: x >> 2
    yield "a remainder is a mask", x % 8, lambda x: x & 7
    yield "digits join by zero", x % y + x // y * y, lambda x, y: x
    yield "negation reverses order", -x < -y, lambda x, y: y < x
    yield "shifts cancel", x << c >> c, lambda x, c: x
    yield "divisors multiply", x // c // d, lambda x, c, d: x // (c * d)
    yield (
        "one pair of constants is wrong",
        x + c + d,
        lambda x, c, d: x + (c + d) + ((c.arg, d.arg) == (-77, 113)),
    )
    yield "one value is wrong", x.maximum(y), lambda x, y: (x != 93).where(x.maximum(y), x)
    yield (
        "32 bits are enough",
        x ^ x ^ y,
        lambda x, y: y.cast(dtypes.int).cast(y.dtype),
    )
    yield (
        "a bound is off by one",
        x % c,
        lambda x, c: x if 0 <= x.vmin and x.vmax <= c.vmin and c.vmin > 0 else None,
    )
    yield (
        "the dividend is natural but its rest is not",
        (x * c + y) // c,
        lambda x, y, c: (
            x + y // c if c.vmin > 0 and (x * c + y).vmin > 0 and (x * c).vmin > 0 else None
        ),
    )
    yield "the type changes", x != x, lambda x: x.const_like(0)
    x, y, c, d = of(dtypes.long)
    yield "only z3 finds the value", x + 0, lambda x: (x * 7 != 8_641_975_237).where(x, x + 1)


def planted_on_floats():
    x, y, c, d = of(*dtypes.floats)
    yield "x + 0 is x", x + 0, lambda x: x
    yield "x * 0 is 0", x * 0, lambda x: x.const_like(0)
    yield "x / x is 1", x / x, lambda x: x.const_like(1)
    yield "x equals itself", x != x, lambda x: UOp.const(dtypes.bool.vec(x.dtype.count), False)
    yield "max is a choice", x.maximum(y), lambda x, y: (x < y).where(y, x)
    yield "constants regroup", x + c + d, lambda x, c, d: x + (c + d)
    yield (
        "any power of two has a reciprocal",
        x / c,
        lambda x, c: x * c.reciprocal() if math.frexp(c.vmin)[0] == 0.5 else None,
    )
    x, y, c, d = of(dtypes.double)
    yield (
        "rounding twice is rounding once",
        x.cast(dtypes.float).cast(dtypes.half),
        lambda x: x.cast(dtypes.half.vec(x.dtype.count)),
    )


def planted_on_structure():
    pointer, offset, gate, value = (UPat.var(name) for name in "pigx")
    index = pointer.index(offset, gate)
    yield "a load loses its gate", index.load(), lambda p, i, g: p.index(i).load()
    yield "a store loses its gate", index.store(value), lambda p, i, g, x: p.index(i).store(x)
    yield (
        "lanes come in reverse",
        UPat(Ops.GEP, name="x"),
        lambda x: x.replace(arg=tuple(sorted(x.arg, reverse=True))),
    )


PLANTED = [*planted_on_integers(), *planted_on_floats(), *planted_on_structure()]


@pytest.mark.parametrize("name, pattern, function", PLANTED, ids=[row[0] for row in PLANTED])
def test_a_planted_bad_rule_is_caught(name, pattern, function):
    with pytest.raises(Broken, match="z3" if "z3" in name else "expected|wrong type"):
        check_rule(Subject.of(PatternMatcher([(pattern, function)])))


def test_a_rule_that_cannot_fire_is_caught():
    x = UPat.var("x", dtypes.bfloat16)
    with pytest.raises(NeverFires, match="took no instance"):
        check_rule(Subject.of(PatternMatcher([(x * 1, lambda x: x if x.vmin > x.vmax else None)])))
    with pytest.raises(NeverFires, match="earlier rules"):
        check_rule(Subject.of(symbolic_simple + PatternMatcher([(x * 1, lambda x: x)])))


def test_a_close_rule_may_round_differently_and_no_more():
    def third(factor, promise):
        rule = UPat.var("x", dtypes.float) / 3, lambda x: x * factor
        return Subject.of(PatternMatcher([rule]))._replace(promise=promise)

    assert check_rule(third(1 / 3, "CLOSE"))["swept"]
    for subject in (third(1 / 3, "EQUAL"), third(0.3333, "CLOSE")):
        with pytest.raises(Broken):
            check_rule(subject)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint8], ids=str)
def test_the_prover_and_the_evaluator_agree(dtype):
    low, high = limits(dtype)
    ops = [op for op in sorted(GroupOp.Binary) if op not in (Ops.FDIV, Ops.POW, Ops.THREEFRY)]
    for op, a, b in itertools.product(ops, (low, high - 6), (0, 3, -1 if low else high)):
        for bounds in ((b, b), (low, high)):  # linear arithmetic, then bit vectors
            x, y = UOp.variable("x", *bounds, dtype), UOp.variable("y", *bounds, dtype)
            node = UOp.const(dtype, a).alu(op, y) if bounds[0] == b else x.alu(op, y)
            value = evaluate(node, {"x": array_of([a], dtype), "y": array_of([b], dtype)})[0].item()
            is_elsewhere = (y != b) | (x != a) if bounds[0] != b else y != b
            assert prove_equal(is_elsewhere.where(node, value), node)[0] == "proved", (op, a, b)


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.uint8], ids=str)
def test_bounds_hold_every_value(dtype):
    low, high = limits(dtype)
    ends = sorted({max(end, low) for end in (low, -9, -1, 0, 1, 3, 7, 8, 100, high)})
    spans = list(itertools.combinations_with_replacement(ends, 2))
    values = array_of(range(low, high + 1), dtype)
    x, y = (UOp.variable(name, low, high, dtype) for name in "xy")
    nodes = [x.alu(op, y) for op in GroupOp.Binary] + [x.alu(op) for op in GroupOp.Unary]
    for node in filter(spec.rewrite, nodes + [x.cast(t) for t in (dtypes.bool, *dtypes.ints)]):
        table = evaluate(node, {"x": values[:, None], "y": values})[0]
        table = np.broadcast_to(table, (256, 256))
        for (a, b), (c, d) in itertools.product(spans, spans if len(node.src) > 1 else spans[:1]):
            narrow = {x: UOp.variable("x", a, b, dtype), y: UOp.variable("y", c, d, dtype)}
            bounded = node.substitute(narrow)
            found = table[a - low : b - low + 1, c - low : d - low + 1]
            assert bounded.vmin <= found.min().item() <= found.max().item() <= bounded.vmax, bounded
