"""Clipping gradients, between backward() and an optimizer's step, with which it is computed."""

from __future__ import annotations

import math
from collections.abc import Iterable

from uopc._tensor.base import in_standard_mode
from uopc.tensor import Tensor

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _grads(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Each once, though tied weights are listed twice."""
    grads: dict[int, Tensor] = {}
    for param in [parameters] if isinstance(parameters, Tensor) else parameters:
        if not isinstance(param, Tensor):
            raise TypeError(f"parameters must be Tensors, not {type(param).__name__}")
        if (grad := param.grad) is not None:
            grads[id(grad)] = grad
    return list(grads.values())


def _check_limit(name: str, limit: Tensor | float) -> None:
    if not isinstance(limit, Tensor) and not limit >= 0:
        raise ValueError(f"{name} must be at least 0, not {limit}")


@in_standard_mode
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: Tensor | float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their norm, taken as one vector, is at most `max_norm`.

    Returns the norm from before, in at least 32 bits. `error_if_nonfinite` reads it, which a
    TinyJit cannot replay. `foreach` changes nothing.
    """
    _check_limit("max_norm", max_norm)
    if not (order := float(norm_type)) > 0:
        raise ValueError(f"norm_type must be above 0, not {norm_type}")
    if not (grads := [grad for grad in _grads(parameters) if grad.numel()]):
        return Tensor(0.0)
    device = grads[0].device
    norms = [grad.detach()._widened().norm(order).to(device) for grad in grads]
    total = Tensor.stack(*norms).norm(order).contiguous()
    if error_if_nonfinite and not math.isfinite(value := total.item()):
        raise RuntimeError(f"the gradients cannot be clipped: their norm is non-finite ({value})")
    scale = (max_norm / (total + 1e-6)).minimum(1).reshape(()).contiguous()
    for grad in grads:
        wide = grad._widened()
        grad.assign(wide * scale.to(grad.device).cast(wide.dtype))
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: Tensor | float, foreach: bool | None = None
) -> None:
    """Brings each element of the gradients within `clip_value` of 0. `foreach` changes nothing."""
    _check_limit("clip_value", clip_value)
    for grad in _grads(parameters):
        grad.assign(grad.clamp(-clip_value, clip_value))
