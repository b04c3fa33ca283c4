"""Ops that the user defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uopc._core import TensorBase, UOp, call_kernel, fill_slots, slot_like
from uopc._tensor.base import T
from uopc._tensor.grad_fxn import Call, with_grad_fxn


class Calls(TensorBase):
    def custom_kernel(
        self: T, *lst: T, fxn: Callable[..., UOp], grad_fxn: Callable[..., Any] | None = None
    ) -> list[T]:
        """What this tensor and the others hold after a hand-built kernel has run on copies of them.

        `fxn` gets a placeholder with the shape and dtype of each, and returns the kernel's SINK.
        `grad_fxn(gradient, call)` returns a gradient or None for each; they are `call.src[1:]`.
        """
        tensors = (self, *map(self._as_tensor, lst))
        sink = fxn(*[UOp.placeholder(x.shape, x.dtype, i) for i, x in enumerate(tensors)])
        written = call_kernel(sink, tensors)
        results = [type(x)(x) if y is None else y for x, y in zip(tensors, written, strict=True)]
        if grad_fxn is None:
            return results

        def compute(given: Sequence[Any]) -> tuple[list[Any], Call]:
            return [x if x is None else x.detach() for x in written], Call.of(sink, given, results)

        for place, value in with_grad_fxn(type(self), compute, tensors, grad_fxn)[1].items():
            results[place] = value
        return results

    def as_param(self: T, slot: int) -> T:
        """A stand-in, with this shape, dtype and device, for argument number `slot` of `call`."""
        return slot_like(self, slot)

    def call(self: T, *lst: T, fxn: T | UOp, grad_fxn: Callable[..., Any] | None = None) -> T:
        """The value of `fxn`, with this tensor and the others for the stand-ins of `as_param`.

        `grad_fxn` is as for `custom_kernel`. Without one, the gradient is the usual one.
        """
        tensors = (self, *map(self._as_tensor, lst))
        body = fxn.uop if isinstance(fxn, TensorBase) else fxn
        if grad_fxn is None:
            return fill_slots(body, tensors)

        def compute(given: Sequence[Any]) -> tuple[list[Any], Call]:
            return [fill_slots(body, given)], Call.of(body, given, given)

        (plain,), ruled = with_grad_fxn(type(self), compute, tensors, grad_fxn)
        result: T = ruled.get(0, plain)
        return result
