"""Rows and classes that integers name."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import REDUCTIONS, gradients, widened
from uopc._torch._table import Like, op
from uopc.dtype import dtypes


@op("embedding")
def embedding(like: Any, table: Tensor, ids: Tensor, *_: Any) -> Tensor:
    if ids.dtype not in (dtypes.int32, dtypes.int64):
        raise NotImplementedError("PyTorch refuses ids of this dtype")
    return table._rows(ids)


@op("embedding_dense_backward")
def embedding_backward(
    like: Like, gradient: Tensor, ids: Tensor, count: int, padding: int, by_frequency: bool
) -> Tensor:
    if by_frequency:
        raise NotImplementedError("scale_grad_by_freq")
    gradient = widened(gradient)
    if padding >= 0:
        gradient = ids.ne(padding).unsqueeze(-1).where(gradient, 0)
    table = Tensor._full(like.device, gradient.dtype, 0, like.shape)
    return gradients(lambda table: table._rows(ids), [table], gradient)[0]


def _weights(labels: Tensor, weight: Tensor | None, ignored: int, like: Tensor) -> Tensor:
    counts = labels.cast(dtypes.int64).ne(ignored)
    if weight is None:
        return counts.cast(like.dtype)
    return counts.where(widened(weight)._gather([counts.where(labels, 0)]), 0)


@op("nll_loss_forward nll_loss2d_forward")
def class_loss(
    like: Any, x: Tensor, labels: Tensor, weight: Any, reduction: int, ignored: int
) -> Any:
    if labels.dtype is not dtypes.int64 or (weight is not None and weight.dtype is not x.dtype):
        raise NotImplementedError("PyTorch has its own rules for these dtypes")
    x, axis = widened(x), min(x.ndim - 1, 1)
    loss = x._class_loss(axis, labels, REDUCTIONS[reduction], ignored, weight)
    total = _weights(labels, weight, ignored, x).sum()
    return loss, total if reduction or not axis else total.const_like(0)


@op("nll_loss_backward nll_loss2d_backward")
def class_loss_backward(like: Like, gradient: Tensor, x: Tensor, labels: Tensor, *rest: Any) -> Any:
    weight, reduction, ignored, total = rest
    gradient, axis = widened(gradient), min(x.ndim - 1, 1)
    gradient = gradient / widened(total) if REDUCTIONS[reduction] == "mean" else gradient
    each = (-gradient * _weights(labels, weight, ignored, gradient)).unsqueeze(axis)
    labels = labels.cast(dtypes.int64)
    classes = labels.ne(ignored).where(labels, -1).cast(dtypes.int32).unsqueeze(axis)
    return x._positions(axis).cast(dtypes.int32).eq(classes).where(each, 0)
