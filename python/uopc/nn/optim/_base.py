"""What the optimizers share: the parameters, the rate, master weights and the course of a step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from uopc._core import DType
from uopc._tensor.base import in_standard_mode
from uopc.device import Device
from uopc.dtype import dtypes, least_upper_dtype
from uopc.nn.state import OptionalTensors
from uopc.tensor import Tensor


def _working_dtype(*params: Tensor) -> DType:
    """In 16 bits, a small squared gradient or epsilon would be 0."""
    return least_upper_dtype(dtypes.float32, *(param.dtype for param in params))


def _zeros_for(param: Tensor, device: str, shape: Sequence[int] | None = None) -> Tensor:
    shape = param.shape if shape is None else shape
    zeros = Tensor.zeros(shape, dtype=_working_dtype(param), device=device).contiguous()
    zeros.requires_grad = False
    return zeros


def check_below(limit: float, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < limit:
            raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")


class Optimizer:
    """What the optimizers share.

    `params` are the given float tensors, each once, with `requires_grad` switched on. Those that
    have it off, and those of other dtypes, are `buffers`: a step computes but never moves them.

    The state is kept, and the updates are computed, on `device`, or else beside each parameter.
    `fused` changes nothing. A subclass defines `_step(params, grads)`, which returns what to
    subtract from each parameter, and the tensors of its own that it has assigned to.
    """

    _state_device: str | None = None

    def __init__(
        self, params: Iterable[Tensor], lr: float, device: str | None = None, fused: bool = False
    ):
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
        if device is not None:
            self._state_device = Device.canonicalize(device)
        self.device, self.fused = self._state_device or self.params[0].device, fused
        vars(self)["lr"] = _zeros_for(max(self.params, key=Tensor.element_size), self.device, (1,))
        self.lr, self.param_dtype = lr, self.lr.dtype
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
                masters[index] = _zeros_for(param, param.device)
        return masters

    def _new_optim_param(self, shape: Sequence[int] | None = None) -> list[Tensor]:
        """Zeros for each parameter, by default of its shape."""
        return [_zeros_for(p, self._state_device or p.device, shape) for p in self.params]

    @property
    def lr(self) -> Tensor:
        """The learning rate, a tensor of one element. Setting it assigns, so replays see that."""
        rate: Tensor = vars(self)["lr"]
        return rate

    @lr.setter
    def lr(self, value: Tensor | float) -> None:
        if not isinstance(value, Tensor):
            check_below(math.inf, lr=value)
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
        self.lr.realize()
        masters, weights = self._keep_masters(), list(self.params)
        for index, master in masters.items():
            short = weights[index].detach()
            weights[index] = master.cast(short.dtype).ne(short).where(short.float(), master)
            weights[index].grad = self.params[index].grad
        updates, state = self._step(weights, [param.grad for param in self.params])
        if len(updates) != len(weights):
            raise ValueError(f"_step() gave {len(updates)} updates for {len(weights)} parameters")
        for index, update in enumerate(updates):
            if update is not None:
                moved = self._apply_update(weights[index], update)
                self.params[index].assign(
                    masters[index].assign(moved) if index in masters else moved
                )
        return [*self.params, *self.buffers, *masters.values(), *state]

    def _step(
        self, params: list[Tensor], grads: list[Tensor | None]
    ) -> tuple[Sequence[Tensor | None], Sequence[Tensor]]:
        """A parameter with no gradient has None in both lists. A 16-bit one is given in float32."""
        updates: list[Tensor | None] = [None] * len(params)
        rate = self.lr.reshape(())
        for index, (param, grad) in enumerate(zip(params, grads, strict=True)):
            if grad is not None:
                device, dtype = self._state_device or param.device, _working_dtype(param)
                operands = [x.to(device).cast(dtype) for x in (param.detach(), grad.detach(), rate)]
                updates[index] = self._update(index, *operands)
        return updates, self._state()

    def _apply_update(self, t: Tensor, up: Tensor) -> Tensor:
        return t.detach() - up.to(t.device)

    def _update(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        """What to subtract from the parameter at `index`. Assigns to its state."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for a step: define _step()")

    def _state(self) -> list[Tensor]:
        return []


class OptimizerGroup(Optimizer):
    """Several optimizers that step as one. Indexing gives each; setting `lr` sets it in all."""

    def __init__(self, *optimizers: Optimizer):
        if not optimizers:
            raise ValueError("an OptimizerGroup needs at least one optimizer")
        self.optimizers, self.device = optimizers, optimizers[0].device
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
