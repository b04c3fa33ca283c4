"""Graphs: nodes, patterns and rewriting."""

import enum
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from uopc import _core
from uopc._core import Ops, Rule, UOp, exec_alu, graph_rewrite, resolve, sym_infer
from uopc._patterns import PatternMatcher, UPat
from uopc._patterns import builtin as _builtin
from uopc._trace import RewriteStep, RewriteTrace, RuleTotals

__all__ = [
    "AxisType",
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
    "smax",
    "smin",
    "spec",
    "ssimplify",
    "sym_infer",
    "symbolic",
    "symbolic_simple",
]

sint = int | UOp


def ssimplify(uop: sint) -> Any:
    """A node in canonical form, or a number if it is constant."""
    return uop.ssimplify() if isinstance(uop, UOp) else uop


def _extreme(sizes: Sequence[Any], of_numbers: Any, of_nodes: Any) -> Any:
    if len(sizes) == 1 and isinstance(sizes[0], Sequence):
        sizes = sizes[0]
    nodes = [size for size in sizes if isinstance(size, UOp)]
    if not nodes:
        return of_numbers(sizes)
    return ssimplify(functools.reduce(of_nodes, sizes, nodes[0]))


def smax(*lst: sint | Sequence[sint]) -> Any:
    """The largest of some sizes, which may be expressions of Variables."""
    return _extreme(lst, max, UOp.maximum)


def smin(*lst: sint | Sequence[sint]) -> Any:
    """The smallest of them."""
    return _extreme(lst, min, UOp.minimum)


def _with_operands(count: int) -> frozenset[Ops]:
    return frozenset(op for op, (operands, _) in _core.op_properties.items() if operands == count)


class GroupOp:
    """Sets of arithmetic ops. Casts are in none of them."""

    Unary = _with_operands(1)
    Binary = _with_operands(2)
    Ternary = _with_operands(3)
    ALU = Unary | Binary | Ternary
    Commutative = frozenset(op for op, (_, commutes) in _core.op_properties.items() if commutes)


class AxisType(enum.Enum):
    """What a range of a custom kernel is meant for. Each kind runs as a plain loop."""

    GLOBAL = enum.auto()
    WARP = enum.auto()
    LOCAL = enum.auto()
    WEAK = enum.auto()
    GROUP_REDUCE = enum.auto()
    REDUCE = enum.auto()
    UPCAST = enum.auto()
    UNROLL = enum.auto()
    THREAD = enum.auto()
    LOOP = enum.auto()


class KernelInfo(NamedTuple):
    """What a SINK can carry about how its kernel was scheduled. None of it changes the kernel."""

    local_dims: int = 0
    upcasted: int = 0
    dont_use_locals: bool = False
    name: str = "test"
    axis_types: tuple[AxisType, ...] = ()
    applied_opts: tuple[Any, ...] = ()
    opts_to_apply: tuple[Any, ...] | None = None
    estimates: Any = None
    beam: int = 0


spec = _builtin("spec")
symbolic_simple = _builtin("symbolic_simple")
symbolic = _builtin("symbolic")


def _look_up(ctx: dict[UOp, UOp], x: UOp) -> UOp | None:
    return ctx.get(x)


_substitute = PatternMatcher([(UPat(name="x"), _look_up)])
