"""Watching rewrites."""

from __future__ import annotations

import os
from typing import NamedTuple

from uopc import _core
from uopc._core import Rule, UOp


def _place(rule: Rule) -> str:
    return "{}:{}".format(*rule.location)


class RewriteStep(NamedTuple):
    """One firing of a rule."""

    rule: Rule
    before: UOp
    after: UOp

    def __str__(self) -> str:
        change = f"{self.before.render(simplify=False)} -> {self.after.render(simplify=False)}"
        return f"{self.rule.name} ({_place(self.rule)}): {change}"


class RuleTotals(NamedTuple):
    """`attempts` counts the nodes that got past the matcher's quick tests."""

    rule: Rule
    attempts: int
    firings: int
    seconds: float


class RewriteTrace:
    """Records every rule that this thread tries inside a `with` block. Prints as a table.

    In a notebook, and through save(), it is a page that steps through the rules that fired.
    A kernel that is already in the cache is not compiled again, and so records nothing.
    """

    def __init__(self) -> None:
        self._trace = _core.Trace()

    def __enter__(self) -> RewriteTrace:
        self._trace.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._trace.stop()

    @property
    def steps(self) -> list[RewriteStep]:
        """Each firing, in order."""
        return list(map(RewriteStep._make, self._trace.steps()))

    @property
    def totals(self) -> list[RuleTotals]:
        """Each rule that was tried, the slowest first."""
        return sorted(map(RuleTotals._make, self._trace.totals()), key=lambda row: -row.seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the first 10,000 steps as one HTML file, which needs nothing but a browser."""
        from uopc._display.rewrites import page

        text = page(self.steps, most=10_000)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def _repr_html_(self) -> str:
        from uopc._display.rewrites import framed, page

        return framed(page(self.steps, most=200))

    def __str__(self) -> str:
        lines = [f"{'rule':28} {'fired':>7} {'tried':>7} {'us':>9}  where"]
        for rule, attempts, firings, seconds in self.totals:
            lines.append(
                f"{rule.name:28} {firings:7} {attempts:7} {seconds * 1e6:9.1f}  {_place(rule)}"
            )
        return "\n".join(lines)
