"""What the topics share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uopc import Tensor
from uopc._core import DType
from uopc._tensor.base import FLOATS, accumulator

REDUCTIONS = "none", "mean", "sum"  # of a loss, by ATen's numbers


def working_type(dtype: DType) -> DType:
    """PyTorch computes with floats of 16 bits in 32, and rounds once."""
    return accumulator(dtype) if dtype in FLOATS else dtype


def widened(x: Tensor) -> Tensor:
    return x._cast(working_type(x.dtype))


def zeros(like: Any) -> Tensor:
    return Tensor._full(like.device, like.dtype, 0, like.shape)


def gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> list[Tensor]:
    """A backward op, from its forward one. Only what the gradients need of that is computed."""
    leaves = [x.detach()._alias() for x in inputs]
    for leaf in leaves:
        leaf.requires_grad = True
    result = function(*leaves)
    return [x.detach() for x in result.gradient(*leaves, gradient=gradient._cast(result.dtype))]
