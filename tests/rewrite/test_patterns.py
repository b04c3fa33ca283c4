"""Users' patterns and matchers, the built-in ones as Python sees them, and the trace."""

import itertools
import operator
import pickle
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest
from handbuilt import live_nodes

from uopc import Device, Tensor, UOp, Variable, _core, dtypes
from uopc._patterns import builtin
from uopc.codegen.uopgraph import sym
from uopc.engine.realize import get_kernel
from uopc.ops import (
    Ops,
    PatternMatcher,
    RewriteTrace,
    UPat,
    _substitute,
    graph_rewrite,
    symbolic,
    symbolic_simple,
)

a, b, c = (Variable(name, 0, 99) for name in "abc")
one, real = a.const_like(1), UOp.const(dtypes.float, 1.0)
x, y, z = map(UPat.var, "xyz")


def matches(pattern, *nodes):
    return [node for node in nodes if pattern.match(node)]


def this_line():
    return sys._getframe(1).f_lineno


def test_ops_and_dtypes_come_singly_or_several():
    nodes = [a + b, a * b, real + real, real.broadcast(4) + real.broadcast(4)]
    assert matches(UPat(), *nodes) == nodes
    assert matches(UPat(Ops.MUL), *nodes) == [a * b]
    for several in (tuple, set):
        assert matches(UPat(several((Ops.MUL, Ops.ADD)), dtypes.int), *nodes) == nodes[:2]
        assert matches(UPat(dtype=several((dtypes.float, dtypes.half))), *nodes) == nodes[2:]
    assert matches(UPat(dtype=dtypes.float.vec(4)), *nodes) == nodes[3:]


def test_an_arg_matches_as_python_compares():
    zeros = [UOp.const(dtype, 0) for dtype in (dtypes.int, dtypes.float, dtypes.bool)]
    for zero in (0, 0.0, -0.0, False):
        assert matches(UPat(arg=zero), *zeros, one) == zeros
    assert matches(UPat(arg=("a", 0.0, 99)), a, b) == [a]


def test_sources_in_order_in_any_order_or_all_alike():
    constant, nodes = UPat.cvar(), [a + one, one + a, one + one, a + b]
    assert matches(UPat(src=(UPat(), constant)), *nodes) == [a + one, one + one]
    assert matches(UPat(src=[UPat(), constant]), *nodes) == nodes[:3]
    assert matches(UPat(src=constant), *nodes) == [one + one]
    assert matches(UPat(src=()), a, a + b) == [a]


@pytest.mark.parametrize("kind", [tuple, list])
def test_lengths_agree_unless_more_sources_are_allowed(kind):
    nodes = [a.sink(), a.sink(b), a.sink(b, c)]
    assert matches(UPat(src=kind((x, y))), *nodes) == nodes[1:2]
    assert matches(UPat(src=kind((x, y)), allow_any_len=True), *nodes) == nodes[1:]


def test_names_capture():
    assert (x // y).named("all").match(a // b) == [{"all": a // b, "x": a, "y": b}]
    assert matches(x // x, a // a, a // b) == [a // a]
    assert x.named("other").name == "other" and x.name == "x"
    with pytest.raises(AssertionError, match="reserved"):
        UPat(name="ctx")


def test_constant_patterns():
    lanes = UOp.const(dtypes.int.vec(2), (1, 2))
    assert matches(UPat.cvar(), a, one, lanes) == [one, lanes]
    assert matches(UPat.cvar(vec=False), a, one, lanes) == [one]
    assert matches(UPat.const(dtypes.int, 1), one, real, a.const_like(2)) == [one]
    assert matches(UPat.var(dtype=dtypes.float), a, real) == [real]


def test_each_alternative_has_its_own_captures():
    either = UPat.any(x // y, z % 2, z) + 1
    assert either.match(a // b + 1) == [{"x": a, "y": b}, {"z": a // b}]
    assert either.match(a % 2 + 1) == [{"z": a}, {"z": a % 2}]


@pytest.mark.parametrize(
    "name", "add sub mul floordiv truediv mod and_ or_ xor lshift rshift lt gt le ge ne".split()
)
def test_operators_match_what_they_build(name):
    apply = getattr(operator, name)
    assert {"x": a, "y": b} in apply(x, y).match(apply(a, b))
    assert apply(x, 3).match(apply(a, 3)) == apply(3, x).match(apply(3, a)) == [{"x": a}]
    assert not apply(x, 3).match(apply(a, 4))
    commutes = name in ("add", "mul", "and_", "or_", "xor", "ne")
    assert bool(apply(x, 3).match(apply(3, a))) == commutes


def test_methods_match_what_they_build():
    for build in (
        lambda u, v: -u.maximum(v),
        lambda u, v: u.minimum(v),
        lambda u, v: u.eq(v).where(u, 0),
        lambda u, v: u.sqrt().sin().exp2().log2().reciprocal() + v,
        lambda u, v: u.cast(dtypes.uint).bitcast(dtypes.int) % v,
        lambda u, v: u.index(v).store(u.index(v, u < v).load()),
    ):
        assert {"x": a, "y": b} in build(x, y).match(build(a, b))


def test_every_way_of_matching_is_tried():
    found = ((x + y) + z).match(a + b + c)
    assert sorted(tuple(way[name].expr for name in "xyz") for way in found) == [
        ("a", "b", "c"),
        ("b", "a", "c"),
    ]
    ways = UPat(src=[x, y, z]).match(a.sink(b, c))
    assert {tuple(map(way.get, "xyz")) for way in ways} == set(itertools.permutations((a, b, c)))
    assert PatternMatcher([(x + y, lambda x, y: x if x is b else None)]).rewrite(a + b) is b


@pytest.mark.parametrize("result", [a, b, False, 0, "text"], ids=repr)
def test_rewrite_gives_the_first_result_that_is_not_none(result):
    rules = [(UPat(), lambda: None), (UPat(), lambda: result), (UPat(), lambda: c)]
    assert PatternMatcher(rules).rewrite(a) is result


def test_rewrite_looks_at_one_node():
    matcher = PatternMatcher([(x * 1, lambda x: x)])
    assert matcher.rewrite(a * 1 + b) is None and matcher.rewrite(a * 1 * 1) is a * 1


def test_ctx_goes_to_those_that_declare_it():
    matcher = PatternMatcher([(x + 1, lambda x: x), (x * 2, lambda x, ctx: (ctx, x))])
    assert matcher.rewrite(a + 1, ctx=5) is a
    assert matcher.rewrite(a * 2, ctx=5) == (5, a) and matcher.rewrite(a * 2) == (None, a)


def test_matchers_concatenate_in_order():
    first, second = (PatternMatcher([(UPat(), lambda k=k: k)]) for k in (1, 2))
    assert (first + second).rewrite(a) == 1 and (second + first).rewrite(a) == 2
    assert (first + second).patterns == first.patterns + second.patterns


def test_a_graph_is_rewritten_to_a_fixed_point():
    halve = PatternMatcher([(x * UPat.cvar("k"), lambda x, k: x * (k.arg - 1) + x if k.arg else k)])
    assert graph_rewrite(a * 3 // b, halve) is (a.const_like(0) + a + a + a) // b


@pytest.mark.parametrize("bottom_up", [False, True])
def test_the_order_of_visits(bottom_up):
    seen, shared = [], a + b
    watch = PatternMatcher([(x, lambda x, ctx: ctx.append(x))])
    assert graph_rewrite(shared * shared, watch, seen, bottom_up) is shared * shared
    assert seen == (
        [shared * shared, shared, a, b] if bottom_up else [a, b, shared, shared * shared]
    )


def test_node_first_rewriting_retries_a_node_whose_sources_change():
    matcher = PatternMatcher([(x * 1 // y, lambda x, y: c), (x * 1, lambda x: x)])
    assert graph_rewrite(a * 1 // b, matcher, bottom_up=True) is c
    assert graph_rewrite(a * 1 // b, matcher) is a // b
    retry = matcher + PatternMatcher([(x // x, lambda x: one)])
    assert graph_rewrite(a // (a * 1), retry, bottom_up=True) is one


def test_substitute_is_a_matcher():
    assert graph_rewrite((a + b) * a, _substitute, {a + b: c, a: b}, bottom_up=True) is c * b


def shift_to_product(x, k):
    return x * (1 << k.arg)


SHIFTS = PatternMatcher([(x << UPat.cvar("k"), shift_to_product)])


def test_users_rules_work_with_built_in_ones():
    graph = ((a << 2) + b % 4) // 4
    assert graph.simplify().op is Ops.IDIV  # which must not stop a longer matcher from looking
    for matcher in (symbolic + SHIFTS, SHIFTS + sym, PatternMatcher((symbolic + SHIFTS).patterns)):
        assert graph_rewrite(graph.simplify(), matcher) is a
    others = PatternMatcher(row for row in symbolic_simple.patterns if row[1].name != "mul_one")
    assert graph_rewrite(a * 1 + 0, others) is a * 1


def test_a_users_pattern_is_located_where_it_is_written():
    patterns, line = (UPat(), UPat.var() + 1, UPat.any(x, y), x.named("w").cast()), this_line()
    assert {pattern.location for pattern in patterns} == {(__file__, line)}


@pytest.mark.parametrize("name", _core.builtin_names())
def test_built_in_rules_are_patterns_with_a_name_and_a_place(name):
    assert builtin(name).patterns
    for pattern, rule in builtin(name).patterns:
        file, line = pattern.location
        row = (Path(__file__).parents[2] / file).read_text().splitlines()[line - 1]
        assert isinstance(pattern, UPat) and row.startswith(f"RULE({rule.name},")


def test_a_built_in_pattern_matches_what_its_rule_takes():
    pattern, rule = next(row for row in symbolic.patterns if row[1].name == "add_zero")
    assert pattern.match(0 + a) == [{"x": a}] and rule(0 + a) is a
    assert not pattern.match(real + 0) and rule(real + 0) is None


def test_matchers_pickle():
    assert pickle.loads(pickle.dumps(symbolic)) is symbolic
    for matcher in (symbolic + SHIFTS, SHIFTS + symbolic):
        restored = pickle.loads(pickle.dumps(matcher))
        assert graph_rewrite((a << 2) // 4, restored) is a
        assert [p.location for p, _ in restored.patterns] == [
            p.location for p, _ in matcher.patterns
        ]


def test_pickles_load_in_another_process():
    code = (
        "import pickle, sys; from uopc.ops import graph_rewrite;"
        "pickle.dump(graph_rewrite(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    given = pickle.dumps(((c + b + a) * 4 // 2, symbolic_simple + sym))
    output = subprocess.check_output([sys.executable, "-c", code], input=given)
    assert pickle.loads(output) is a * 2 + b * 2 + c * 2


@pytest.mark.parametrize("kind", [ValueError, StopIteration, KeyboardInterrupt, RecursionError])
def test_a_callbacks_exception_comes_out_intact(kind):
    error, before = kind("mine"), live_nodes()

    def failing(x):
        raise error from KeyError("cause")

    inner = symbolic + PatternMatcher([(x % 77, failing)])
    outer = PatternMatcher([(x // 5, lambda x: graph_rewrite(x % 77, inner))])
    with pytest.raises(kind) as caught:
        graph_rewrite((a + 12345) // 5 + b, outer)
    assert caught.value is error and isinstance(error.__cause__, KeyError)
    assert traceback.extract_tb(error.__traceback__)[-1].name == "failing"
    error.__traceback__ = caught = None
    assert live_nodes() == before and graph_rewrite(a + 0, inner) is a


def test_a_graph_needs_nodes_from_its_rules():
    matcher, line = PatternMatcher([(x + 1, lambda x: 7)]), this_line()
    with pytest.raises(TypeError, match=rf"test_patterns.py:{line}\) returned int"):
        graph_rewrite(a + 1, matcher)


@pytest.mark.parametrize("bottom_up", [False, True])
def test_rules_that_cycle_are_named(bottom_up):
    first = this_line() + 2
    rules = [
        (x * 2, lambda x: x << 1),
        (x << 1, lambda x: x * 2),
        (x // 3, lambda x: x * 2),
    ]
    with pytest.raises(RecursionError) as caught:
        graph_rewrite(a // 3 + b, PatternMatcher(rules), bottom_up=bottom_up)
    named = [f"{__file__}:{first + k})" in str(caught.value) for k in range(3)]
    assert named == [True, True, False]


def test_a_cycle_through_a_built_in_rule_names_both():
    doubling, line = PatternMatcher([(x * 2, lambda x: x + x)]), this_line()
    with pytest.raises(RecursionError, match=r"like_terms \(csrc/.*algebra.rules:\d+\)") as caught:
        graph_rewrite(a * 2, symbolic + doubling)
    assert f"{__file__}:{line})" in str(caught.value)


@pytest.mark.parametrize("bottom_up", [False, True])
@pytest.mark.parametrize("grow", [lambda k: k + 1, lambda k: k.const_like(k.arg + 1) * a])
def test_endless_growth_is_stopped(grow, bottom_up):
    matcher, line = PatternMatcher([(UPat.cvar("k"), grow)]), this_line()
    with pytest.raises(RecursionError, match=f"test_patterns.py:{line}"):
        graph_rewrite(a + 1, matcher, bottom_up=bottom_up)


def test_a_rule_that_rewrites_without_end_inside_itself_is_stopped():
    matcher = PatternMatcher([(x, lambda x, ctx: graph_rewrite(x, ctx, ctx))])
    with pytest.raises(RecursionError):
        graph_rewrite(a, matcher, matcher)


def test_a_trace_has_each_firing_and_totals_for_each_rule():
    with RewriteTrace() as trace:
        graph_rewrite((a << 1) + 0 + (b << 0), symbolic_simple + SHIFTS)
    graph_rewrite(c << 1, SHIFTS)
    assert [(step.rule.name, step.before, step.after) for step in trace.steps] == [
        ("shift_to_product", a << 1, a * 2),
        ("add_zero", a * 2 + 0, a * 2),
        ("shift_by_zero", b << 0, b),
    ]
    totals = {row.rule.name: row for row in trace.totals}
    assert sum(row.firings for row in trace.totals) == 3 and totals["mul_one"].firings == 0
    assert all(row.attempts >= max(row.firings, 1) and row.seconds >= 0 for row in trace.totals)
    file, line = SHIFTS.patterns[0][0].location
    assert str(trace.steps[0]) == f"shift_to_product ({file}:{line}): (a<<1) -> (a*2)"
    assert "identities.rules:" in str(trace) and f"{file}:{line}" in str(trace)


def test_a_trace_sees_a_compile(device):
    def work():
        return Tensor.empty(37, dtype=dtypes.int).idiv(1031)

    with RewriteTrace() as lowering:
        get_kernel(Device[device].renderer, work().schedule()[-1].ast).to_program()
    _core.clear_programs()
    with RewriteTrace() as realizing:
        work().realize()
    for trace in (lowering, realizing):
        assert "divide_by_multiplying" in {step.rule.name for step in trace.steps}


def test_traces_nest_and_keep_to_their_thread():
    with RewriteTrace() as outer:
        graph_rewrite(a << 1, SHIFTS)
        with RewriteTrace() as inner:
            thread = threading.Thread(target=graph_rewrite, args=(c << 1, SHIFTS))
            thread.start()
            thread.join()
            graph_rewrite(b << 1, SHIFTS)
    assert [step.before for step in inner.steps] == [b << 1]
    assert [step.before for step in outer.steps] == [a << 1, b << 1]


def test_a_trace_keeps_what_led_up_to_a_cycle():
    swap = PatternMatcher([(x // y, lambda x, y: y // x)])
    with pytest.raises(RecursionError), RewriteTrace() as trace:
        graph_rewrite(a // b, swap)
    assert [step.after for step in trace.steps] == [b // a, a // b]
