"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

from uopc._core import TensorBase, TensorError
from uopc._tensor.base import FLOATS, Operand, T, broadcast_shape, in_standard_mode
from uopc._tensor.indexing import NO_CLASS
from uopc.dtype import dtypes


class Losses(TensorBase):
    def _summary(self: T, reduction: str, weights: T | None = None) -> T:
        if reduction not in ("mean", "sum", "none"):
            raise TensorError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        if reduction == "mean":
            return self.mean() if weights is None else self.sum() / weights.sum()
        return self.sum() if reduction == "sum" else self

    def _targets(self: T, given: Any, shape: tuple[int, ...]) -> T:
        targets = self._as_tensor(given)
        if targets.shape != shape:
            raise TensorError(
                f"an input of shape {self.shape} needs targets of {shape}, not {targets.shape}"
            )
        return targets

    def _common_shape(self: T, targets: T, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of targets and the `shape` that they should have. Only one of the two may repeat."""
        if targets.shape == shape:
            return shape
        common = broadcast_shape(shape, targets.shape)
        if math.prod(common) not in (math.prod(shape), targets.numel()):
            raise TensorError(
                f"an input of shape {self.shape} needs targets of {shape}: those of "
                f"{targets.shape} would pair each value with every target"
            )
        return common

    def _paired(self: T, given: Any) -> tuple[T, T]:
        """This tensor and its targets, of one shape and one wide dtype."""
        x, y = self._widened(), self._as_tensor(given)
        if x.shape != y.shape:
            shape = self._common_shape(y, self.shape)
            x, y = x.expand(shape), y.expand(shape)
        return x, y._cast(x.dtype)

    def mse_loss(self: T, Y: T, reduction: str = "mean") -> T:
        """The square of each difference from `Y`."""
        x, y = self._paired(Y)
        return self._narrowed((x - y).square()._summary(reduction))

    def l1_loss(self: T, Y: T, reduction: str = "mean") -> T:
        """The magnitude of each difference from `Y`."""
        x, y = self._paired(Y)
        return self._narrowed((x - y).abs()._summary(reduction))

    @in_standard_mode
    def huber_loss(self: T, Y: T, reduction: str = "mean", delta: float = 1.0) -> T:
        """Half the square of each difference from `Y`, which goes on as a line beyond `delta`."""
        if not delta > 0:
            raise TensorError(f"delta must be above 0, not {delta}")
        x, y = self._paired(Y)
        gap = (x - y).abs()
        near = gap.minimum(delta)
        return self._narrowed((near * (gap - near / 2))._summary(reduction))

    def binary_crossentropy(self: T, Y: T, reduction: str = "mean") -> T:
        """The cross entropy of these probabilities with `Y`. Each logarithm is at least -100."""
        x, y = self._paired(Y)
        return self._narrowed(x._cross_entropy_with(y)._summary(reduction))

    def binary_crossentropy_logits(
        self: T, Y: T, reduction: str = "mean", pos_weight: Operand | None = None
    ) -> T:
        """binary_crossentropy() of sigmoid(), with the positive term times `pos_weight`."""
        x, y = self._paired(Y)
        positive = y if pos_weight is None else y * pos_weight
        losses = (1 - y) * x.softplus() + positive * (-x).softplus()
        return self._narrowed(losses._summary(reduction))

    def _weighted(self: T, axis: int, weight: T | None) -> T:
        if weight is None:
            return self
        weight = self._as_tensor(weight)
        if weight.shape != (self._length(axis),):
            raise TensorError(
                f"weights of shape {weight.shape} do not suit the classes of {self.shape}"
            )
        return self * weight._cast(self.dtype).reshape(-1, *[1] * (self.ndim - axis - 1))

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
            raise TensorError("a tensor of shape () has no axis of classes")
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
        weighted, weights = self._weighted(axis, weight), counts
        if weight is not None:
            weights = self._as_tensor(weight)._gather([labels])
            weights = (weights if counts is None else counts.where(weights, 0)).cast(self.dtype)
            losses = losses * weights
        if smoothing:
            losses = losses * (1 - smoothing) - weighted.mean(axis) * smoothing
        return (losses if counts is None else counts.where(losses, 0))._summary(reduction, weights)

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
    def cross_entropy(
        self: T,
        Y: T,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        weight: T | None = None,
        ignore_index: int = -100,
    ) -> T:
        """Of logits with the classes along axis 1, each of which counts by its `weight`.

        `Y` holds probabilities, or labels. The mean is then over the weights of the labels that are
        not `ignore_index`.
        """
        _check_smoothing(label_smoothing)
        axis, y = int(self.ndim > 1), self._as_tensor(Y)
        logs = self._widened().log_softmax(axis)
        if y.shape != self.shape:
            losses = logs._class_loss(axis, y, reduction, ignore_index, weight, label_smoothing)
            return self._narrowed(losses)
        if ignore_index >= 0:
            raise TensorError("ignore_index needs labels, but Y has the shape of probabilities")
        y = y._cast(logs.dtype)
        if label_smoothing:
            y = y * (1 - label_smoothing) + label_smoothing / self.shape[axis]
        return self._narrowed((-(logs._weighted(axis, weight) * y).sum(axis))._summary(reduction))

    def sparse_categorical_crossentropy(
        self: T, Y: T, ignore_index: int = -1, label_smoothing: float = 0.0, reduction: str = "mean"
    ) -> T:
        """The cross entropy of logits, with the classes along the last axis, and labels."""
        _check_smoothing(label_smoothing)
        logs, y = self._widened().log_softmax(), self._as_tensor(Y)
        if self.ndim and y.shape != self.shape[:-1]:
            shape = self._common_shape(y, self.shape[:-1])
            logs, y = logs.expand(*shape, self.shape[-1]), y.expand(shape)
        losses = logs._class_loss(logs.ndim - 1, y, reduction, ignore_index, None, label_smoothing)
        return self._narrowed(losses)


def _check_smoothing(amount: float) -> None:
    if not 0 <= amount <= 1:
        raise TensorError(f"label_smoothing must be from 0 to 1, not {amount}")
