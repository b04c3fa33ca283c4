"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

from uopc._core import TensorBase
from uopc._tensor.base import FLOATS, Operand, T, in_standard_mode
from uopc._tensor.indexing import NO_CLASS
from uopc.dtype import dtypes


class Losses(TensorBase):
    def _summary(self: T, reduction: str, weights: T | None = None) -> T:
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        if reduction == "mean":
            return self.mean() if weights is None else self.sum() / weights.sum()
        return self.sum() if reduction == "sum" else self

    def _targets(self: T, given: Any, shape: tuple[int, ...]) -> T:
        targets = self._as_tensor(given)
        if targets.shape != shape:
            raise ValueError(
                f"an input of shape {self.shape} needs targets of {shape}, not {targets.shape}"
            )
        return targets

    def binary_crossentropy(self: T, Y: T, reduction: str = "mean") -> T:
        """The cross entropy of these probabilities with `Y`. Each logarithm is at least -100."""
        x = self._widened()
        y = self._targets(Y, self.shape)._cast(x.dtype)
        return self._narrowed(x._cross_entropy_with(y)._summary(reduction))

    def binary_crossentropy_logits(
        self: T, Y: T, reduction: str = "mean", pos_weight: Operand | None = None
    ) -> T:
        """binary_crossentropy() of sigmoid(), with the positive term times `pos_weight`."""
        x = self._widened()
        y = self._targets(Y, self.shape)._cast(x.dtype)
        positive = y if pos_weight is None else y * pos_weight
        losses = (1 - y) * x.softplus() + positive * (-x).softplus()
        return self._narrowed(losses._summary(reduction))

    @in_standard_mode
    def _class_loss(
        self: T,
        axis: int,
        given: Any,
        reduction: str,
        ignored: int | None,
        weight: T | None = None,
        smoothing: float = 0.0,
    ) -> T:
        """Of log-probabilities, with the classes along `axis`."""
        if not self.ndim:
            raise ValueError("a tensor of shape () has no axis of classes")
        labels = self._targets(given, self.shape[:axis] + self.shape[axis + 1 :])._settled()
        if labels.dtype in FLOATS:
            fraction = labels.detach()._offender(labels.ne(labels.trunc()))
            message = "a class label must be a whole number, not {}"
            labels = labels.cast(dtypes.int64)._checked(fraction, ValueError, message)
        elif labels.dtype is dtypes.bool:
            labels = labels.cast(dtypes.uint8)
        least, greatest = labels._known_range()
        counts = None
        if ignored is not None and least <= ignored <= greatest:
            counts = labels.ne(ignored)
            labels = counts.where(labels, 0)
        labels = labels._within(0, self.shape[axis], NO_CLASS)
        losses = -self._take(axis, labels.unsqueeze(axis)).squeeze(axis)
        if smoothing:
            losses = losses * (1 - smoothing) - self.mean(axis) * smoothing
        if counts is not None:
            losses = counts.where(losses, 0)
        if weight is None:
            return losses._summary(reduction, counts)
        if weight.shape != (self.shape[axis],):
            raise ValueError(
                f"weights of shape {weight.shape} do not suit the classes of {self.shape}"
            )
        weights = weight._gather([labels])
        weights = (weights if counts is None else counts.where(weights, 0)).cast(self.dtype)
        return (losses * weights)._summary(reduction, weights)

    def nll_loss(
        self: T,
        Y: T,
        weight: T | None = None,
        ignore_index: int | None = None,
        reduction: str = "mean",
    ) -> T:
        """The negated log-probability of each label in `Y`, with the classes along axis 1."""
        axis = int(self.ndim > 1)
        return self._narrowed(self._widened()._class_loss(axis, Y, reduction, ignore_index, weight))

    @in_standard_mode
    def cross_entropy(self: T, Y: T, reduction: str = "mean", label_smoothing: float = 0.0) -> T:
        """Of logits with the classes along axis 1.

        `Y` holds probabilities, or labels, of which -100 is ignored.
        """
        _check_smoothing(label_smoothing)
        axis, y = int(self.ndim > 1), self._as_tensor(Y)
        logs = self._widened().log_softmax(axis)
        if y.shape != self.shape:
            return self._narrowed(logs._class_loss(axis, y, reduction, -100, None, label_smoothing))
        y = y._cast(logs.dtype)
        if label_smoothing:
            y = y * (1 - label_smoothing) + label_smoothing / self.shape[axis]
        return self._narrowed((-(logs * y).sum(axis))._summary(reduction))

    def sparse_categorical_crossentropy(
        self: T, Y: T, ignore_index: int = -1, label_smoothing: float = 0.0, reduction: str = "mean"
    ) -> T:
        """The cross entropy of logits, with the classes along the last axis, and labels."""
        _check_smoothing(label_smoothing)
        logs = self._widened().log_softmax()
        losses = logs._class_loss(self.ndim - 1, Y, reduction, ignore_index, None, label_smoothing)
        return self._narrowed(losses)


def _check_smoothing(amount: float) -> None:
    if not 0 <= amount <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {amount}")
