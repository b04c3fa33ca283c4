"""What pickles call to come back. Stored data names these functions, so they must stay.

Each takes the version of its format first.
"""

from __future__ import annotations

from collections.abc import Sequence
from pickle import UnpicklingError
from typing import Any

from uopc._core import DType, Ops, Rule, ShapeTracker, UOp, View
from uopc._patterns import PatternMatcher, UPat, builtin
from uopc.dtype import dtypes

_GLOBAL, _LOCAL = 1, 2


def _check(version: int, what: str) -> None:
    if version != 1:
        raise UnpicklingError(f"this {what} is in format {version}; it needs a newer uopc")


def load_dtype(version: int, name: str, lanes: int, space: int, pointer_lanes: int) -> DType:
    _check(version, "DType")
    dtype: DType = getattr(dtypes, name).vec(lanes)
    return (
        dtype.ptr(local=space == _LOCAL).vec(pointer_lanes) if space in (_GLOBAL, _LOCAL) else dtype
    )


def load_uop(version: int, rows: Sequence[tuple[Ops, DType, tuple[int, ...], Any]]) -> UOp:
    _check(version, "UOp")
    nodes: list[UOp] = []

    def with_nodes(arg: Any) -> Any:
        if isinstance(arg, UOp):
            return nodes[arg.arg]
        return tuple(map(with_nodes, arg)) if type(arg) is tuple else arg

    for op, dtype, sources, arg in rows:
        nodes.append(UOp(op, dtype, tuple(map(nodes.__getitem__, sources)), with_nodes(arg)))
    return nodes[-1]


def load_view(version: int, views: Sequence[tuple[Any, ...]]) -> View:
    _check(version, "View")
    return View(*views[0])


def load_tracker(version: int, views: Sequence[tuple[Any, ...]]) -> ShapeTracker:
    _check(version, "ShapeTracker")
    return UOp.tracker(*views)


def load_pattern(version: int, fields: dict[str, Any]) -> UPat:
    _check(version, "UPat")
    pattern = UPat()
    for name, value in fields.items():
        setattr(pattern, name, value)
    return pattern


def load_matcher(version: int, source: str | list[Any]) -> PatternMatcher:
    """`source` is the name of a built-in matcher, or a list of pairs."""
    _check(version, "PatternMatcher")
    if isinstance(source, str):
        return builtin(source)
    return PatternMatcher(source)


def load_rule(version: int, matcher: str, name: str) -> Rule:
    _check(version, "rule")
    for _, rule in builtin(matcher).patterns:
        if isinstance(rule, Rule) and rule.name == name:
            return rule
    raise UnpicklingError(f"{matcher} has no rule {name!r}")
