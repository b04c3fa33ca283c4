"""The rules by which optimizers update a parameter."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from uopc.nn.optim._base import Optimizer, check_below
from uopc.tensor import Tensor

_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315


def _trust(weight_norm: Tensor, update_norm: Tensor, ratio: Tensor) -> Tensor:
    return ((weight_norm > 0) & (update_norm > 0)).where(ratio, 1.0)


class _Decaying(Optimizer):
    weight_decay: float

    @property
    def wd(self) -> float:
        """Another name for `weight_decay`."""
        return self.weight_decay

    @wd.setter
    def wd(self, value: float) -> None:
        self.weight_decay = value


class LARS(_Decaying):
    """SGD whose rate for each tensor is scaled by `tcoef * |w| / (|grad| + weight_decay * |w|)`.

    A `tcoef` of 0, or a norm of 0, leaves the rate alone. `classic` applies the rate to what enters
    the momentum, and otherwise it applies to what leaves it, as in PyTorch. The decay adds
    to the gradient if `pre_wd` is set, and is otherwise applied apart. `ns_steps` is as in Muon.
    """

    # For pickles that lack them.
    ns_steps, pre_wd = 0, True

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        nesterov: bool = False,
        classic: bool = True,
        tcoef: float = 0.001,
        device: str | None = None,
        fused: bool = False,
        *,
        ns_steps: int = 0,
        ns_coefficients: Sequence[float] | None = None,
        pre_wd: bool = True,
    ):
        if nesterov not in (False, True) or classic not in (False, True):
            raise TypeError(
                f"nesterov and classic must be True or False, not {nesterov!r} and {classic!r}: "
                "give what follows weight_decay by name"
            )
        check_below(math.inf, momentum=momentum, weight_decay=weight_decay)
        check_below(math.inf, tcoef=tcoef, ns_steps=ns_steps)
        super().__init__(params, lr, device, fused)
        self.momentum, self.weight_decay, self.tcoef = momentum, weight_decay, tcoef
        self.nesterov, self.classic = nesterov, classic
        self.ns_steps, self.pre_wd = ns_steps, pre_wd
        self.ns_coefficients = None if ns_coefficients is None else tuple(ns_coefficients)
        self.velocities = self._new_optim_param() if momentum else []

    @property
    def b(self) -> list[Tensor]:
        """Another name for `velocities`."""
        return self.velocities

    @b.setter
    def b(self, value: list[Tensor]) -> None:
        self.velocities = value

    def _state(self) -> list[Tensor]:
        return self.velocities

    def _update(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        rate, decay = lr, self.weight_decay
        if self.tcoef:
            size, slope = weight.norm(), grad.norm()
            rate = lr * _trust(size, slope, self.tcoef * size / (slope + decay * size))
        update = grad + weight * decay if decay and self.pre_wd else grad
        update = rate * update if self.classic else update
        if self.velocities:
            velocity = self.velocities[index]
            velocity.assign(velocity * self.momentum + update)
            update = update + velocity * self.momentum if self.nesterov else velocity
        if self.ns_steps:
            matrix = update.reshape(math.prod(grad.shape[:1]), math.prod(grad.shape[1:]))
            matrix = matrix.newton_schulz(self.ns_steps, self.ns_coefficients or _NEWTON_SCHULZ)
            update = matrix.reshape(grad.shape)
        update = update if self.classic else rate * update
        return update + weight * (lr * decay) if decay and not self.pre_wd else update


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
        device: str | None = None,
        fused: bool = False,
    ):
        super().__init__(params, lr, momentum, weight_decay, nesterov, classic, 0.0, device, fused)


class LAMB(_Decaying):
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
        device: str | None = None,
        fused: bool = False,
    ):
        check_below(1, b1=b1, b2=b2)
        check_below(math.inf, eps=eps, weight_decay=weight_decay)
        super().__init__(params, lr, device, fused)
        self.b1, self.b2, self.eps, self.weight_decay, self.adam = b1, b2, eps, weight_decay, adam
        self.m = self._new_optim_param()
        self.v = self._new_optim_param()
        # 1 - b1**steps and 1 - b2**steps. As moving averages of 1, they lose no digits.
        self.corrections = self._new_optim_param((2,))

    @property
    def b1_t(self) -> Tensor:
        """A copy of `b1 ** steps`, for the parameter that has taken the most."""
        return self._power(0)

    @property
    def b2_t(self) -> Tensor:
        """The same of `b2`."""
        return self._power(1)

    def _power(self, which: int) -> Tensor:
        both = Tensor.stack(*[each.to(self.lr.device) for each in self.corrections])
        return 1 - both[:, which].max(keepdim=True)

    def _state(self) -> list[Tensor]:
        return [*self.m, *self.v, *self.corrections]

    def _update(self, index: int, weight: Tensor, grad: Tensor, lr: Tensor) -> Tensor:
        m, v, both = self.m[index], self.v[index], self.corrections[index]
        m.assign(m * self.b1 + grad * (1 - self.b1))
        v.assign(v * self.b2 + grad * grad * (1 - self.b2))
        is_second = Tensor.arange(2, device=both.device) == 1
        both.assign(is_second.where(both * self.b2 + (1 - self.b2), both * self.b1 + (1 - self.b1)))
        update = m * (1 / both[0]) / ((v * (1 / both[1])).sqrt() + self.eps)
        if self.weight_decay:
            update = update + weight * self.weight_decay
        if not self.adam:
            size, length = weight.norm(), update.norm()
            lr = lr * _trust(size, length, size / length)
        return lr * update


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
        device: str | None = None,
        fused: bool = False,
    ):
        super().__init__(params, lr, b1, b2, eps, weight_decay, True, device, fused)


class Adam(LAMB):
    """Steps by the gradient's moving average over the root of that of its square."""

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        device: str | None = None,
        fused: bool = False,
    ):
        super().__init__(params, lr, b1, b2, eps, 0.0, True, device, fused)


class Muon(LARS):
    """Momentum whose direction is made orthogonal by Tensor.newton_schulz(), with AdamW's decay.

    A tensor counts as a matrix with its first axis for rows. The rate does not depend on its shape.
    """

    # For pickles that lack them.
    classic, pre_wd, tcoef = False, False, 0.0

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        momentum: float = 0.95,
        weight_decay: float = 0.1,
        ns_steps: int = 5,
        ns_coefficients: Sequence[float] = _NEWTON_SCHULZ,
        nesterov: bool = True,
        device: str | None = None,
        fused: bool = False,
    ):
        settings = momentum, weight_decay, nesterov, False, 0.0, device, fused
        super().__init__(
            params, lr, *settings, ns_steps=ns_steps, ns_coefficients=ns_coefficients, pre_wd=False
        )
