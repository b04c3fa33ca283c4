"""PyTorch's symbolic numbers as plain data, to be worked out in ints or in Variables."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from uopc._tensor.base import smaller

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Min": smaller,
    "Max": lambda a, b: -smaller(-a, -b),
}


class Size(NamedTuple):
    """A position in the list that `Sizes.worked_out()` gives."""

    position: int


class Sizes:
    """Expressions over *atoms*: symbols, and whatever a UOp cannot say of them."""

    def __init__(self) -> None:
        self.atoms: list[Any] = []
        self._formulas: list[tuple[Callable[[Any, Any], Any] | None, Any]] = []
        self._known: dict[Any, Size] = {}

    def lowered(self, number: Any) -> Any:
        """A Python number, or a Size for a SymInt, SymFloat or SymBool that is not constant."""
        return self._of(number.node.expr) if hasattr(number, "node") else number

    def product(self, numbers: Sequence[Any]) -> Any:
        factors = (n.node.expr if hasattr(n, "node") else n for n in numbers)
        return total if type(total := math.prod(factors)) is int else self._of(total)

    def _of(self, expression: Any) -> Any:
        if not expression.free_symbols:
            return _python(expression)
        if expression not in self._known:
            formula = self._formula(expression)
            self._known[expression] = Size(len(self._formulas))
            self._formulas.append(formula)
        return self._known[expression]

    def _formula(self, expression: Any) -> tuple[Callable[[Any, Any], Any] | None, Any]:
        kind, terms = type(expression).__name__, expression.args
        if expression.is_integer and all(term.is_integer for term in terms):
            if kind in _OPERATORS:
                return _OPERATORS[kind], [*map(self._of, terms)]
            if kind == "Pow" and terms[1].is_Integer and terms[1] > 0:
                return operator.mul, [self._of(terms[0])] * int(terms[1])
        self.atoms.append(expression)
        return None, len(self.atoms) - 1

    def atom_values(self, symbols: dict[Any, Any]) -> tuple[Any, ...]:
        return tuple([symbols[a] if a.is_Symbol else _python(a.subs(symbols)) for a in self.atoms])

    def worked_out(self, atom_values: Sequence[Any]) -> list[Any]:
        found: list[Any] = []
        for join, terms in self._formulas:
            found.append(
                functools.reduce(join, filled(terms, found)) if join else atom_values[terms]
            )
        return found


def filled(numbers: Sequence[Any], sizes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([sizes[n.position] if type(n) is Size else n for n in numbers])


def _python(constant: Any) -> bool | int | float:
    return (bool if constant.is_Boolean else int if constant.is_Integer else float)(constant)
