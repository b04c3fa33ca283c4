"""Ops on each element."""

from __future__ import annotations

from uopc import Tensor
from uopc._torch._table import Like, op


@op("relu")
def relu(like: Like, x: Tensor) -> Tensor:
    return x.relu()
