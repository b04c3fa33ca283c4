"""Losses."""

from __future__ import annotations

from uopc import Tensor
from uopc.onnx._table import one_of, op

_check_reduction = one_of(reduction=("none", "sum", "mean"))


@op("NegativeLogLikelihoodLoss", check=_check_reduction)
def nll_loss(
    logs: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    return logs.nll_loss(labels, weight, ignore_index, reduction)


@op("SoftmaxCrossEntropyLoss", check=_check_reduction)
def cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    shifted = scores._widened() - scores._widened()._peak((1,))
    # The peak's 1 is kept out of the sum, where it would round a small loss away.
    peaks = shifted.eq(0).cast(shifted.dtype)
    rest = (shifted.exp() - peaks).sum(1, keepdim=True) + (peaks.sum(1, keepdim=True) - 1)
    logs = shifted - rest.log1p()
    loss = logs.nll_loss(labels, weight, ignore_index, reduction)
    return scores._narrowed(loss), scores._narrowed(logs)
