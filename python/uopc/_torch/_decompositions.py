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


@contextlib.contextmanager
def resizes_kept_whole(module: Any) -> Iterator[None]:
    """PyTorch would spell them with up to 16 gathers, whatever the table has, before autograd.

    It still may where sizes vary, since it cannot trace the whole ops with those.
    """
    examples = (node.meta.get("example_value") for node in module.graph.nodes)
    varies = any(getattr(x, "_has_symbolic_sizes_strides", False) for x in examples)
    names = [n for n in OPS if n.startswith("upsample_") and not (varies or n.endswith("backward"))]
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
