"""Losses that compare values with targets of their own shape."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import REDUCTIONS, working_type
from uopc._torch._table import Like, op


def _wide(like: Like, *tensors: Tensor) -> list[Tensor]:
    return [x._cast(working_type(like.dtype)) for x in tensors]


def _spread(like: Like, gradient: Tensor, reduction: int) -> Tensor:
    """The gradient of each element's loss."""
    (gradient,) = _wide(like, gradient)
    count = gradient.expand(like.shape).numel()
    return gradient / count if REDUCTIONS[reduction] == "mean" else gradient


def _summary(losses: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    return (losses if weight is None else losses * weight)._summary(REDUCTIONS[reduction])


@op("mse_loss")
def squared(like: Like, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    x, target = _wide(like, x, target)
    return _summary((x - target).square(), None, reduction)


@op("mse_loss_backward")
def squared_backward(like: Like, gradient: Tensor, x: Tensor, y: Tensor, reduction: int) -> Tensor:
    x, y = _wide(like, x, y)
    return (x - y) * (_spread(like, gradient, reduction) * 2)


@op("binary_cross_entropy")
def binary(like: Like, x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    if x.dtype is not target.dtype:
        raise NotImplementedError("the dtypes differ")
    x, target = _wide(like, x, target)
    is_good = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    x = x._checked((~is_good).any(), ValueError, "a probability is not from 0 to 1")
    return _summary(x._cross_entropy_with(target), weight, reduction)


@op("binary_cross_entropy_with_logits")
def of_logits(like: Like, x: Tensor, target: Tensor, weight: Any, *rest: Any) -> Tensor:
    (x, target), (positive_weight, reduction) = _wide(like, x, target), rest
    surprise = (-x).softplus()
    if positive_weight is not None:
        surprise = surprise * ((positive_weight - 1) * target + 1)
    return _summary((1 - target) * x + surprise, weight, reduction)
