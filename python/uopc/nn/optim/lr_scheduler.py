"""Learning-rate schedules, with PyTorch's names and values. An epoch is one call of step().

All that changes is in tensors, so get_state_dict() finds it and TinyJit can replay step(). Where a
setting may be a list, that has an item for each optimizer of an OptimizerGroup.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from uopc._tensor.base import in_standard_mode
from uopc.dtype import dtypes
from uopc.nn.optim._base import Optimizer, OptimizerGroup, check_below
from uopc.tensor import Tensor

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


def _members(optimizer: Optimizer) -> list[Optimizer]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a schedule needs an Optimizer, not {type(optimizer).__name__}")
    if isinstance(optimizer, OptimizerGroup):
        return [member for each in optimizer.optimizers for member in _members(each)]
    return [optimizer]


def _for_each(optimizer: Optimizer, name: str, setting: Any) -> list[Any]:
    count = len(_members(optimizer))
    items = list(setting) if isinstance(setting, list | tuple) else [setting] * count
    if len(items) != count:
        raise ValueError(f"{name} has {len(items)} items for {count} optimizers")
    return items


def _check_count(least: int, **counts: float) -> None:
    for name, count in counts.items():
        if not least <= count < 2**30 or count % 1:
            raise ValueError(f"{name} must be a whole number from {least} to 2**30, not {count}")


def _check_choice(name: str, given: str, *choices: str) -> None:
    if given not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}")


def _stored(value: float, like: Tensor) -> Tensor:
    """As data: a number would be compiled into a kernel, anew for each value."""
    return Tensor([value], like.device, like.dtype, requires_grad=False)


def _counter(like: Tensor) -> Tensor:
    return Tensor([0], like.device, dtypes.int32)


def _power(gamma: float, count: Tensor) -> Tensor:
    """Rounding gamma first would put an error in each of the factors."""
    return (count * math.log2(gamma)).exp2() if gamma else (count == 0).cast(count.dtype)


def _haversine(share: Tensor) -> Tensor:
    """(1 - cos(pi * share)) / 2, which keeps its digits near 0."""
    return (share * (math.pi / 2)).sin().square()


class _Rates:
    def __init__(self, optimizer: Optimizer):
        # Not the optimizers, whose weights would then be in a schedule's state dict too.
        self.lrs = [each.lr for each in _members(optimizer)]

    def get_last_lr(self) -> list[float]:
        """The rate that each optimizer has now."""
        return [float(lr.item()) for lr in self.lrs]


class LRScheduler(_Rates):
    """Sets the rate for epoch 0 when it is made, and for the next at each step().

    A subclass defines rate(). `last_epoch` counts the steps, and `base_lrs` are the rates that the
    optimizers had when they were first given a schedule.
    """

    @in_standard_mode
    def __init__(self, optimizer: Optimizer):
        super().__init__(optimizer)
        for each in _members(optimizer):
            vars(each).setdefault("initial_lr", each.lr.item())
        self.base_lrs = list(map(_stored, self._bases(optimizer), self.lrs))
        self.last_epoch = _counter(self.lrs[0])
        self._set_rates()

    def rate(self, base: Tensor, epoch: Tensor, index: int) -> Tensor:
        """That of the optimizer at `index`. `epoch` is an int32 tensor of one element."""
        raise NotImplementedError(f"{type(self).__name__} does not define rate()")

    @in_standard_mode
    def step(self) -> None:
        """Goes on to the next epoch."""
        self.last_epoch += 1
        self._set_rates()

    def _bases(self, optimizer: Optimizer) -> list[float]:
        return [vars(each)["initial_lr"] for each in _members(optimizer)]

    def _set_rates(self) -> None:
        for index, (lr, base) in enumerate(zip(self.lrs, self.base_lrs, strict=True)):
            lr.assign(self.rate(base, self.last_epoch.to(lr.device), index))
        self.last_epoch.realize(*self.lrs, *self.base_lrs)


class _Scaling(LRScheduler):
    """Scales a rate's height above `eta_min`, and goes on from a rate that something else has set.

    Multiplying by each step's ratio would do that too, but would add up rounding errors.
    """

    eta_min = 0.0

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        raise NotImplementedError

    def _bases(self, optimizer: Optimizer) -> list[float]:
        return self.get_last_lr()

    def rate(self, base: Tensor, epoch: Tensor, index: int) -> Tensor:
        return self.eta_min + (base - self.eta_min) * self._factor(epoch, base)

    @in_standard_mode
    def step(self) -> None:
        for index, (lr, base) in enumerate(zip(self.lrs, self.base_lrs, strict=True)):
            epoch = self.last_epoch.to(lr.device)
            implied = self.eta_min + (lr - self.eta_min) / self._factor(epoch, base)
            was_set = lr.ne(self.rate(base, epoch, index)) & implied.isfinite()
            base.assign(was_set.where(implied, base))
        super().step()


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1):
        _check_count(1, step_size=step_size)
        check_below(math.inf, gamma=gamma)
        self.step_size, self.gamma = int(step_size), gamma
        super().__init__(optimizer)

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        return _power(self.gamma, (epoch // self.step_size).cast(like.dtype))


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float):
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1):
        check_below(math.inf, gamma=gamma)
        self.milestones, self.gamma = tuple(milestones), gamma
        super().__init__(optimizer)

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        passed = sum((epoch >= milestone for milestone in self.milestones), epoch.const_like(0))
        return _power(self.gamma, passed.cast(like.dtype))


class ConstantLR(_Scaling):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5):
        check_below(math.inf, factor=factor)
        _check_count(0, total_iters=total_iters)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer)

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        return (epoch < self.total_iters).where(like.const_like(self.factor), 1)


class LinearLR(_Scaling):
    """Scales the rate by a factor that goes evenly from start to end in `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ):
        check_below(math.inf, start_factor=start_factor, end_factor=end_factor)
        _check_count(0, total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        done, total = epoch.minimum(self.total_iters).cast(like.dtype), self.total_iters or 1
        return (total - done) / total * self.start_factor + done / total * self.end_factor


class CosineAnnealingLR(_Scaling):
    """Follows a cosine, which is at its lowest, `eta_min`, after `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0):
        _check_count(1, T_max=T_max)
        check_below(math.inf, eta_min=eta_min)
        self.T_max, self.eta_min = int(T_max), eta_min
        super().__init__(optimizer)

    def _factor(self, epoch: Tensor, like: Tensor) -> Tensor:
        return _haversine((self.T_max - epoch % (2 * self.T_max)).cast(like.dtype) / self.T_max)


class LambdaLR(LRScheduler):
    """Scales the rate by `lr_lambda(epoch)`, which may be a list of functions.

    They are given a Python int, so a TinyJit function that calls step() is not replayed.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ):
        self.lr_lambdas = _for_each(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer)

    def rate(self, base: Tensor, epoch: Tensor, index: int) -> Tensor:
        return base * _stored(float(self.lr_lambdas[index](epoch.item())), base)


class OneCycleLR(LRScheduler):
    """Rises from `max_lr / div_factor` to `max_lr`, or a list of them, in `pct_start` of the run.

    It then falls to the first rate over `final_div_factor`, and stays there. With `three_phase` it
    first falls back as fast as it rose. Unlike PyTorch's, it leaves the momentum alone.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = False,
        *,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ):
        if cycle_momentum:
            raise ValueError("cycle_momentum must be False: momentum is a constant of the kernels")
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        _check_count(1, total_steps=total_steps)
        _check_choice("anneal_strategy", anneal_strategy, "cos", "linear")
        if not (0 <= pct_start <= 1 and div_factor > 0 and final_div_factor > 0):
            raise ValueError("pct_start must be from 0 to 1, and the div_factors above 0")
        self.max_lrs = _for_each(optimizer, "max_lr", max_lr)
        for rate in self.max_lrs:
            check_below(math.inf, max_lr=rate)
        peak, low = pct_start * total_steps - 1, 1 / div_factor
        back = [(2 * peak, low)] if three_phase else []
        # The epochs at which the phases meet, each with its share of max_lr.
        self.corners = (0, low), (peak, 1.0), *back, (total_steps - 1, low / final_div_factor)
        self.anneal_strategy = anneal_strategy
        super().__init__(optimizer)

    def _bases(self, optimizer: Optimizer) -> list[float]:
        return self.max_lrs

    def rate(self, base: Tensor, epoch: Tensor, index: int) -> Tensor:
        now, share = epoch.cast(base.dtype), base.const_like(self.corners[-1][1])
        for (start, first), (end, last) in reversed(list(itertools.pairwise(self.corners))):
            behind, ahead = (now - start) / (end - start or 1), (end - now) / (end - start or 1)
            if self.anneal_strategy == "cos":
                behind, ahead = _haversine(behind), _haversine(ahead)
            share = (now < end).where(ahead * first + behind * last, share)
        return base * share


class SequentialLR(LRScheduler):
    """Follows each of the `schedulers` in turn, from its epoch 0, changing at the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ):
        starts = [0, *milestones]
        if len(starts) != len(schedulers) or starts != sorted(starts):
            raise ValueError(
                f"{len(schedulers)} schedulers need one milestone fewer, in rising order, "
                f"not {milestones}"
            )
        for each in schedulers:
            if not isinstance(each, LRScheduler):
                raise TypeError(f"SequentialLR cannot follow a {type(each).__name__}")
            if list(map(id, each.lrs)) != [id(member.lr) for member in _members(optimizer)]:
                raise ValueError(f"the {type(each).__name__} belongs to another optimizer")
        self.schedulers, self.starts = tuple(schedulers), tuple(map(int, starts))
        super().__init__(optimizer)

    def rate(self, base: Tensor, epoch: Tensor, index: int) -> Tensor:
        rate = base
        for each, start, end in zip(
            self.schedulers, self.starts, (*self.starts[1:], 2**31), strict=True
        ):
            # A Python function is asked only about its own epochs.
            own_epoch = (epoch - start).minimum(end - start - 1).maximum(0)
            own_base = base if isinstance(each, _Scaling) else each.base_lrs[index]
            rate = (epoch >= start).where(each.rate(own_base, own_epoch, index), rate)
        return rate


class ReduceLROnPlateau(_Rates):
    """Multiplies the rate by `factor` once more than `patience` epochs have not beaten the best.

    To beat it, a metric must be lower (or higher, if `mode` is "max") by `threshold`, which is a
    share of the best unless `threshold_mode` is "abs". The `cooldown` epochs after a cut do not
    count. No cut goes below `min_lr`, which may be a list, or is made if it is at most `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ):
        _check_choice("mode", mode, "min", "max")
        _check_choice("threshold_mode", threshold_mode, "rel", "abs")
        check_below(1, factor=factor)
        _check_count(0, patience=patience, cooldown=cooldown)
        super().__init__(optimizer)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown = factor, patience, int(cooldown)
        self.min_lrs, self.eps = _for_each(optimizer, "min_lr", min_lr), eps
        self.best = _stored(math.inf if mode == "min" else -math.inf, self.lrs[0])
        self.num_bad_epochs, self.cooldown_counter = _counter(self.best), _counter(self.best)

    @in_standard_mode
    def step(self, metrics: Tensor | float) -> None:
        """Ends an epoch, whose metric is one number."""
        best, bad, cooling = self.best, self.num_bad_epochs, self.cooldown_counter
        metric = metrics if isinstance(metrics, Tensor) else _stored(float(metrics), best)
        if metric.numel() != 1:
            raise ValueError(f"the metric must be one number, not of shape {metric.shape}")
        metric = metric.detach().reshape(1).to(best.device).cast(best.dtype)
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        is_better = metric < goal if self.mode == "min" else metric > goal
        waited = (is_better | (cooling > 0)).where(0, bad + 1)
        is_due = waited > self.patience
        for lr, least in zip(self.lrs, self.min_lrs, strict=True):
            lower = (lr * self.factor).maximum(least)
            lr.assign((is_due.to(lr.device) & (lr - lower > self.eps)).where(lower, lr))
        best.assign(is_better.where(metric, best))
        bad.assign(is_due.where(0, waited))
        cooling.assign(is_due.where(self.cooldown, (cooling - 1).maximum(0)))
        best.realize(bad, cooling, *self.lrs)
