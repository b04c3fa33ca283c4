"""PyTorch's own spellings of the ops that the table lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import _core_aten_decompositions_post_autograd

from uopc._torch._ops import OPS
from uopc._torch._table import name_of


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """A decomposition is traced in Python, so an op of the table compiles sooner."""
    known = _core_aten_decompositions_post_autograd()
    return {op: spelling for op, spelling in known.items() if name_of(op) not in OPS}
