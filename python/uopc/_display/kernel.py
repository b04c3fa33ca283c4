"""A kernel as its loops, and as its source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from uopc._core import Ops, UOp
from uopc._display.text import escaped, shortened

if TYPE_CHECKING:
    from uopc.codegen.kernel import Opt
    from uopc.renderer import ProgramSpec

_FREE = {Ops.CONST, Ops.VCONST, Ops.DEFINE_VAR, Ops.SPECIAL, Ops.RANGE, Ops.IF, Ops.ASSIGN}


def _work(uops: Sequence[UOp]) -> set[UOp]:
    """The nodes that make and store values, and not those that only make addresses."""
    needed = {node for node in uops if node.op in (Ops.STORE, Ops.ASSIGN, Ops.BARRIER)}
    for node in reversed(uops):
        if node in needed and node.op not in (Ops.LOAD, Ops.RANGE, Ops.BARRIER):
            needed.update(node.src[1:2] if node.op is Ops.STORE else node.src)
    return {node for node in needed if node.op not in _FREE}


def _formula(size: UOp | int) -> str:
    return shortened(size.render(simplify=False), 60) if isinstance(size, UOp) else str(size)


def _opening(node: UOp) -> str:
    if node.op is Ops.SPECIAL:
        return f"in parallel, for {node.arg[0]} in range({_formula(node.arg[1])}):"
    if node.op is Ops.IF:
        return f"if {_formula(node.src[0])}:"
    limits = ", ".join(map(_formula, node.src[:2])).removeprefix("0, ")
    return f"for {_formula(node)} in range({limits}):"


def loop_nest(name: str, uops: Sequence[UOp]) -> str:
    """A linear program's loops. Between them is a line for each dtype, with a count of each op."""
    specials = sorted((node for node in uops if node.op is Ops.SPECIAL), key=lambda n: n.arg[0])
    lines, depth, work = [f"{name}:"], 1, _work(uops)
    counts: dict[str, Counter[str]] = {}

    def flush() -> None:
        for dtype, ops in counts.items():
            listed = ", ".join(f"{count} {op}" for op, count in ops.items())
            lines.append("  " * depth + (listed if dtype == "void" else f"{dtype}: {listed}"))
        counts.clear()

    for node in [*specials, *(node for node in uops if node.op is not Ops.SPECIAL)]:
        if node.op in (Ops.SPECIAL, Ops.RANGE, Ops.IF):
            flush()
            lines.append("  " * depth + _opening(node))
            depth += 1
        elif node.op in (Ops.ENDRANGE, Ops.ENDIF):
            flush()
            depth -= 1
        elif node in work:
            dtype = (node.src[1] if node.op is Ops.STORE else node).dtype
            counts.setdefault(repr(dtype).removeprefix("dtypes."), Counter())[node.op.name] += 1
    flush()
    return "\n".join(lines)


def kernel_html(program: ProgramSpec, opts: Sequence[Opt] = ()) -> str:
    nest = loop_nest(program.name, program.uops) if program.uops else program.name
    schedule = ", ".join(f"{opt.op.name}({opt.axis}, {opt.amt})" for opt in opts)
    return (
        f"<div><pre>{escaped(nest)}</pre>"
        + (f"<p>Schedule: <code>{escaped(schedule)}</code></p>" if opts else "")
        + f"<details><summary>Source for {escaped(program.device)}, "
        f"{len(program.src.splitlines())} lines</summary>"
        f'<pre style="max-height:30em;overflow:auto">{escaped(program.src)}</pre></details></div>'
    )
