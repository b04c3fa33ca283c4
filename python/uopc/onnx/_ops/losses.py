"""Losses."""

from __future__ import annotations

from uopc import Tensor
from uopc.onnx._ops.reductions import log_softmax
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
    logs = log_softmax(scores._widened(), axis=1, opset=13)
    loss = logs.nll_loss(labels, weight, ignore_index, reduction)
    return scores._narrowed(loss), scores._narrowed(logs)
