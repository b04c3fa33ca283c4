"""Simplifying and lowering a kernel's graph."""

from uopc._core import full_graph_rewrite, graph_rewrite
from uopc._patterns import builtin as _builtin

__all__ = ["full_graph_rewrite", "graph_rewrite", "sym"]

sym = _builtin("sym")
