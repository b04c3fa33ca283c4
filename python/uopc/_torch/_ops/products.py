"""Products of matrices."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import widened
from uopc._torch._table import Like, op


@op("mm bmm mv dot")
def product(like: Like, left: Tensor, right: Tensor) -> Tensor:
    if left.dtype is not right.dtype or left.dtype.name == "bool":
        raise NotImplementedError("PyTorch refuses these dtypes")
    return widened(left).dot(widened(right))


@op("addmm baddbmm addmv")
def added_product(
    like: Like, term: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any
) -> Tensor:
    result = product(like, left, right)
    if term.dtype is not left.dtype or not (left.is_floating_point() or alpha == beta == 1):
        raise NotImplementedError("the term has another dtype, or integers are scaled")
    if alpha == 0:
        raise NotImplementedError("whether NaN times 0 is NaN depends on PyTorch's BLAS")
    result = result if alpha == 1 else result * alpha
    if beta == 0:  # even of NaN
        return result
    return result + (widened(term) if beta == 1 else widened(term) * beta)
