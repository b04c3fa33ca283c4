"""What the simplifier does, as the rules that fire and the formulas before and after each."""

from printed import formula, text

from uopc import Variable, dtypes
from uopc.ops import RewriteTrace, graph_rewrite, symbolic

a, b, c = Variable("a", 0, 9), Variable("b", 0, 3), Variable("c", 0, 99)


def simplified(node):
    return formula(graph_rewrite(node, symbolic))


def test_rules_fire_from_the_leaves_up_until_none_matches():
    with RewriteTrace() as trace:
        graph_rewrite((a * 1 + (b - b) + 2) + 3, symbolic)
    steps = (f"{formula(step.before)} -> {formula(step.after)}" for step in trace.steps)
    assert "\n".join(steps) == text("""
        (a*1) -> a
        (b+(b*-1)) -> 0
        (a+0) -> a
        ((a+2)+3) -> (a+5)
    """)


def test_like_terms_are_collected():
    assert simplified(a * 2 + b + a * 3 - b + 1) == "((a*5)+1)"


def test_bounds_take_a_flat_index_apart():
    flat = a * 4 + b
    assert simplified(flat // 4) == "a"
    assert simplified(flat % 4) == "b"
    assert simplified(flat // 8) == "(a//2)"


def test_a_quotient_and_its_remainder_are_put_back_together():
    assert simplified(c // 7 * 7 + c % 7) == "c"


def test_a_comparison_is_decided_or_loses_the_terms_that_cannot_matter():
    assert simplified(a * 4 + b < 40) == "True"
    assert simplified(a * 4 + b < 20) == "(a<5)"


def test_floats_are_rewritten_only_where_no_bit_changes():
    x = Variable("x", -1e9, 1e9, dtypes.float)
    assert simplified(x * 1.0 + -0.0) == "x"
    assert simplified(x + 0.0) == "(x+0.0)"  # -0.0 + 0.0 is 0.0
    assert simplified((x + 0.1) + 0.2) == "((x+0.1)+0.2)"
