"""A page that steps through the rules that fired."""

from __future__ import annotations

import html
import linecache
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

from uopc._core import UOp
from uopc._display.graph import drawing, nearest
from uopc._display.text import escaped, shortened

if TYPE_CHECKING:
    from uopc._trace import RewriteStep

_MOST_DRAWN, _MOST_COMPARED = 14, 200


def _side(title: str, node: UOp, other: UOp) -> str:
    shown, kept = nearest(node, _MOST_DRAWN), nearest(other, _MOST_COMPARED)
    # Writing the formula of a large graph at each step would take quadratic time.
    is_small = len(nearest(node, _MOST_COMPARED)) < _MOST_COMPARED
    formula = shortened(node.render(simplify=False), 300) if is_small else "a large graph"
    picture = drawing(shown, marked=shown.keys() - kept.keys())
    return f"<figure><h3>{title}</h3><code>{escaped(formula)}</code>{picture}</figure>"


def _step(step: RewriteStep) -> str:
    file, line = step.rule.location
    written = shortened(linecache.getline(file, line).strip(), 200)
    return (
        f"<template><h2>{escaped(step.rule.name)}</h2><p>{escaped(file)}:{line}</p>"
        + (f"<pre>{escaped(written)}</pre>" if written else "")
        + f"<div>{_side('Before', step.before, step.after)}"
        f"{_side('After', step.after, step.before)}</div></template>"
    )


def page(steps: Sequence[RewriteStep], most: int) -> str:
    shown = steps[:most]
    options = (
        f'<option value="{number}">{number + 1}. {escaped(step.rule.name)}</option>'
        for number, step in enumerate(shown)
    )
    count = f"{len(steps):,} step{'s' * (len(steps) != 1)}"
    template = Template(Path(__file__).with_name("rewrites.html").read_text(encoding="utf-8"))
    return template.substitute(
        count=count if len(steps) <= most else f"The first {most:,} of {count}",
        options="".join(options),
        steps="\n".join(map(_step, shown)),
    )


def framed(document: str) -> str:
    """For a notebook, whose styles and scripts must stay apart from the page's."""
    style = "width:100%;height:560px;border:1px solid #ccc"
    source = html.escape(document)
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{source}"></iframe>'
