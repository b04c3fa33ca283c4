"""Optimizers. All that changes from step to step is in tensors, so TinyJit can replay a step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from uopc._core import DType
from uopc._tensor.base import in_standard_mode
from uopc.dtype import dtypes, least_upper_dtype
from uopc.nn.state import OptionalTensors
from uopc.tensor import Tensor

__all__ = ["LAMB", "LARS", "SGD", "Adam", "AdamW", "Muon", "Optimizer", "OptimizerGroup"]


def _working_dtype(*params: Tensor) -> DType:
    """In 16 bits, a small squared gradient or epsilon would be 0."""
    return least_upper_dtype(dtypes.float32, *(param.dtype for param in params))


def _zeros_for(param: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    shape = param.shape if shape is None else shape
    zeros = Tensor.zeros(shape, dtype=_working_dtype(param), device=param.device).contiguous()
    zeros.requires_grad = False
    return zeros


def _check_below(limit: float, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")


def _norm(x: Tensor) -> Tensor:
    return x.square().sum().sqrt()


def _trust(weight_norm: Tensor, update_norm: Tensor, ratio: Tensor) -> Tensor:
    return ((weight_norm > 0) & (update_norm > 0)).where(ratio, 1.0)


def _accelerated(velocity: Tensor, push: Tensor, momentum: float, nesterov: bool) -> Tensor:
    velocity.assign(velocity * momentum + push)
    return push + velocity * momentum if nesterov else velocity


class Optimizer:
    """What the optimizers share.

    `params` are the given float tensors, each once, with `requires_grad` switched on. Those that
    have it off, and those of other dtypes, are `buffers`: a step computes but never moves them.
    """

    def __init__(self, params: Iterable[Tensor], lr: float):
        if isinstance(params, Tensor):
            raise TypeError("params must be a list of Tensors, not one Tensor")
        given = list(params)
        for item in given:
            if not isinstance(item, Tensor):
                raise TypeError(f"params must be Tensors, not {type(item).__name__}")
        self.params: list[Tensor] = []
        self.buffers: list[Tensor] = []
        for tensor in {id(tensor): tensor for tensor in given}.values():
            learns = tensor.is_floating_point() and tensor.requires_grad is not False
            (self.params if learns else self.buffers).append(tensor)
        if not self.params:
            raise ValueError(f"none of the {len(given)} tensors given can have gradients")
        vars(self)["lr"] = _zeros_for(max(self.params, key=Tensor.element_size), (1,))
        self.lr = lr
        for param in self.params:
            param.requires_grad = True
        self._keep_masters()

    @property
    def masters(self) -> OptionalTensors:
        """For the index of each 16-bit parameter, a float32 copy in which small steps add up.

        It counts only where the parameter is still its rounding, so it follows an assignment.
        """
        masters: OptionalTensors = vars(self).setdefault("masters", OptionalTensors())
        return masters

    def _keep_masters(self) -> OptionalTensors:
        """For the dtypes that the parameters have now, which loading can change."""
        masters = self.masters
        for index, param in enumerate(self.params):
            if param.dtype.itemsize > 2:
                masters.pop(index, None)
            elif index in masters:
                masters[index].to_(param.device)
            else:
                masters[index] = _zeros_for(param)
        return masters

    @property
    def lr(self) -> Tensor:
        """The learning rate, a tensor of one element. Setting it assigns, so replays see that."""
        rate: Tensor = vars(self)["lr"]
        return rate

    @lr.setter
    def lr(self, value: Tensor | float) -> None:
        if not isinstance(value, Tensor):
            _check_below(math.inf, lr=value)
        # As data: a number would be compiled into a kernel, anew for each value.
        self.lr.assign(value if isinstance(value, Tensor) else [value])

    def zero_grad(self) -> None:
        """Sets each parameter's `grad` to None."""
        for param in self.params:
            param.grad = None

    def step(self) -> None:
        """Moves each parameter that has a gradient, and computes all that changed together."""
        Tensor.realize(*self.schedule_step())

    @in_standard_mode
    def schedule_step(self) -> list[Tensor]:
        """step() without the computing. Returns the tensors to realize."""
        if not Tensor.training:
            raise RuntimeError("an optimizer steps only in training: use `with Tensor.train():`")
        if all(param.grad is None for param in self.params):
            raise RuntimeError("no parameter has a gradient: call backward() before step()")
        # Apart from the step, whose schedule then does not depend on how the rate was set.
        rate = self.lr.realize().reshape(())
        masters = self._keep_masters()
        for index, param in enumerate(self.params):
            if (grad := param.grad) is not None:
                dtype = _working_dtype(param)
                weight, lr = param.detach().cast(dtype), rate.to(param.device).cast(dtype)
                if (master := masters.get(index)) is not None:
                    weight = master.cast(param.dtype).ne(param.detach()).where(weight, master)
                moved = self._moved(index, weight, grad.detach().cast(dtype), lr)
                param.assign(moved if master is None else master.assign(moved))
        return [*self.params, *self.buffers, *masters.values(), *self._state()]

    def _moved(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        """The new value of the parameter at `index`. Assigns to the state that goes with it."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for a step")

    def _state(self) -> list[Tensor]:
        return []


class OptimizerGroup(Optimizer):
    """Several optimizers that step as one. Indexing gives each; setting `lr` sets it in all."""

    def __init__(self, *optimizers: Optimizer):
        if not optimizers:
            raise ValueError("an OptimizerGroup needs at least one optimizer")
        self.optimizers = optimizers
        self.params = [param for optimizer in optimizers for param in optimizer.params]
        self.buffers = [buffer for optimizer in optimizers for buffer in optimizer.buffers]
        if len(set(map(id, self.params))) < len(self.params):
            raise ValueError("a parameter is in more than one of the optimizers")

    def __getitem__(self, index: int) -> Optimizer:
        return self.optimizers[index]

    @property
    def lr(self) -> Tensor:
        """Only for setting: each optimizer has its own."""
        raise AttributeError("an OptimizerGroup has no one learning rate: read group[i].lr")

    @lr.setter
    def lr(self, value: Tensor | float) -> None:
        for optimizer in self.optimizers:
            optimizer.lr = value

    def schedule_step(self) -> list[Tensor]:
        """That of each optimizer that has a gradient."""
        ready = [each for each in self.optimizers if any(p.grad is not None for p in each.params)]
        return [tensor for each in ready or self.optimizers for tensor in each.schedule_step()]


class LARS(Optimizer):
    """SGD whose rate for each tensor is scaled by `tcoef * |w| / (|grad| + weight_decay * |w|)`.

    A `tcoef` of 0, or a norm of 0, leaves the rate alone. `classic` applies the rate to what enters
    the momentum, and otherwise it applies to what leaves it, as in PyTorch.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        nesterov: bool = False,
        classic: bool = True,
        tcoef: float = 0.001,
    ):
        _check_below(math.inf, momentum=momentum, weight_decay=weight_decay, tcoef=tcoef)
        super().__init__(params, lr)
        self.momentum, self.weight_decay, self.tcoef = momentum, weight_decay, tcoef
        self.nesterov, self.classic = nesterov, classic
        self.velocities = [_zeros_for(param) for param in self.params] if momentum else []

    def _state(self) -> list[Tensor]:
        return self.velocities

    def _moved(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        if self.tcoef:
            size, slope = _norm(weight), _norm(grad)
            lr = lr * _trust(size, slope, self.tcoef * size / (slope + self.weight_decay * size))
        if self.weight_decay:
            grad = grad + weight * self.weight_decay
        if not self.velocities:
            return weight - lr * grad
        push = lr * grad if self.classic else grad
        direction = _accelerated(self.velocities[index], push, self.momentum, self.nesterov)
        return weight - (direction if self.classic else lr * direction)


class SGD(LARS):
    """Gradient descent, with optional momentum. `weight_decay` adds to the gradient."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        classic: bool = False,
    ):
        super().__init__(params, lr, momentum, weight_decay, nesterov, classic, tcoef=0.0)


class LAMB(Optimizer):
    """AdamW whose update to each tensor is scaled to that tensor's norm, unless `adam` is set."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        adam: bool = False,
    ):
        _check_below(1, b1=b1, b2=b2)
        _check_below(math.inf, eps=eps, weight_decay=weight_decay)
        super().__init__(params, lr)
        self.b1, self.b2, self.eps, self.weight_decay, self.adam = b1, b2, eps, weight_decay, adam
        self.m = [_zeros_for(param) for param in self.params]
        self.v = [_zeros_for(param) for param in self.params]
        # 1 - b1**steps and 1 - b2**steps. As moving averages of 1, they lose no digits.
        self.corrections = [_zeros_for(param, (2,)) for param in self.params]

    def _state(self) -> list[Tensor]:
        return [*self.m, *self.v, *self.corrections]

    def _moved(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        m, v, both = self.m[index], self.v[index], self.corrections[index]
        m.assign(m * self.b1 + grad * (1 - self.b1))
        v.assign(v * self.b2 + grad * grad * (1 - self.b2))
        is_second = Tensor.arange(2, device=both.device) == 1
        both.assign(is_second.where(both * self.b2 + (1 - self.b2), both * self.b1 + (1 - self.b1)))
        update = m * (1 / both[0]) / ((v * (1 / both[1])).sqrt() + self.eps)
        if self.weight_decay:
            update = update + weight * self.weight_decay
        if not self.adam:
            size, length = _norm(weight), _norm(update)
            lr = lr * _trust(size, length, size / length)
        return weight - lr * update


class AdamW(LAMB):
    """Adam, with weight decay that is applied apart from the gradient."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ):
        super().__init__(params, lr, b1, b2, eps, weight_decay, adam=True)


class Adam(LAMB):
    """Steps by the gradient's moving average over the root of that of its square."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
    ):
        super().__init__(params, lr, b1, b2, eps, adam=True)


class Muon(Optimizer):
    """Momentum whose direction is made orthogonal by Tensor.newton_schulz(), with AdamW's decay.

    A tensor counts as a matrix with its first axis for rows. The rate does not depend on its shape.
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.95,
        weight_decay: float = 0.1,
        ns_steps: int = 5,
        ns_coefficients: Sequence[float] = (3.4445, -4.775, 2.0315),
        nesterov: bool = True,
    ):
        _check_below(math.inf, momentum=momentum, weight_decay=weight_decay, ns_steps=ns_steps)
        super().__init__(params, lr)
        self.momentum, self.weight_decay, self.nesterov = momentum, weight_decay, nesterov
        self.ns_steps, self.ns_coefficients = ns_steps, tuple(ns_coefficients)
        self.velocities = [_zeros_for(param) for param in self.params]

    def _state(self) -> list[Tensor]:
        return self.velocities

    def _moved(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        direction = _accelerated(self.velocities[index], grad, self.momentum, self.nesterov)
        matrix = direction.reshape(math.prod(grad.shape[:1]), math.prod(grad.shape[1:]))
        update = matrix.newton_schulz(self.ns_steps, self.ns_coefficients).reshape(grad.shape)
        return weight - lr * (update + weight * self.weight_decay)
