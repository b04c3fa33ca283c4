"""PyTorch's own spellings of the ops that the table lacks."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd

from uopc._torch._ops import OPS
from uopc._torch._table import name_of

_EARLY_KEYS = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
_UNLIKE_EAGER = "linspace", "logspace"  # whose spellings give other integers


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """A decomposition is traced in Python, so an op of the table compiles sooner."""
    known = _core_aten_decompositions_post_autograd()
    names = {op: name_of(op) for op in known}
    return {
        op: known[op] for op, n in names.items() if not (n in OPS or n.startswith(_UNLIKE_EAGER))
    }


def _resizes_to_keep(module: Any) -> list[str]:
    """PyTorch cannot trace the whole ops where sizes vary."""
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    if not any(word in str(node.target) for node in nodes for word in ("interpolate", "upsample")):
        return []
    examples = (node.meta.get("example_value") for node in nodes)
    if any(getattr(x, "_has_symbolic_sizes_strides", False) for x in examples):
        return []
    return [name for name in OPS if name.startswith("upsample_") and not name.endswith("backward")]


@contextlib.contextmanager
def resizes_kept_whole(module: Any) -> Iterator[None]:
    """PyTorch would spell them with up to 16 gathers, whatever the table has, before autograd.

    Its spellings are global, so they are lifted only for a graph that needs it. Eager calls never
    use them, and Dynamo compiles one graph at a time.
    """
    names = _resizes_to_keep(module)
    ops = [getattr(getattr(torch.ops.aten, n), form) for n in names for form in ("default", "vec")]
    lifted = [
        (op, {k: op.py_kernels.pop(k) for k in _EARLY_KEYS if k in op.py_kernels}) for op in ops
    ]
    try:
        for op in ops:
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernels in lifted:
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()
