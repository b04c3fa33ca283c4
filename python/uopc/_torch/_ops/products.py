"""Products of matrices."""

from __future__ import annotations

from uopc import Tensor
from uopc._torch._table import Like, op


@op("mm bmm")
def product(like: Like, left: Tensor, right: Tensor) -> Tensor:
    return left.dot(right)
