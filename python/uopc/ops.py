"""Graphs: nodes, patterns and rewriting."""

from typing import NamedTuple

from uopc import _core
from uopc._core import Ops, Rule, UOp, exec_alu, graph_rewrite, resolve, sym_infer
from uopc._patterns import PatternMatcher, UPat
from uopc._patterns import builtin as _builtin
from uopc._trace import RewriteStep, RewriteTrace, RuleTotals

__all__ = [
    "GroupOp",
    "KernelInfo",
    "Ops",
    "PatternMatcher",
    "RewriteStep",
    "RewriteTrace",
    "Rule",
    "RuleTotals",
    "UOp",
    "UPat",
    "_substitute",
    "exec_alu",
    "graph_rewrite",
    "resolve",
    "sint",
    "spec",
    "sym_infer",
    "symbolic",
    "symbolic_simple",
]

sint = int | UOp


def _with_operands(count: int) -> frozenset[Ops]:
    return frozenset(op for op, (operands, _) in _core.op_properties.items() if operands == count)


class GroupOp:
    """Sets of arithmetic ops. Casts are in none of them."""

    Unary = _with_operands(1)
    Binary = _with_operands(2)
    Ternary = _with_operands(3)
    ALU = Unary | Binary | Ternary
    Commutative = frozenset(op for op, (_, commutes) in _core.op_properties.items() if commutes)


class KernelInfo(NamedTuple):
    """What a SINK can carry about how its kernel was scheduled."""

    local_dims: int = 0
    upcasted: int = 0
    dont_use_locals: bool = False


spec = _builtin("spec")
symbolic_simple = _builtin("symbolic_simple")
symbolic = _builtin("symbolic")


def _look_up(ctx: dict[UOp, UOp], x: UOp) -> UOp | None:
    return ctx.get(x)


_substitute = PatternMatcher([(UPat(name="x"), _look_up)])
