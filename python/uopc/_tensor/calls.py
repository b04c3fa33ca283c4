"""Ops that the user defines."""

from __future__ import annotations

from collections.abc import Callable

from uopc._core import TensorBase, UOp, call_kernel
from uopc._tensor.base import T
from uopc._tensor.kernel_values import placeholder


class Calls(TensorBase):
    def custom_kernel(self: T, *others: T, fxn: Callable[..., UOp]) -> list[T]:
        """What this tensor and the others hold after a hand-built kernel has run on copies of them.

        `fxn` gets a placeholder with the shape and dtype of each, and returns the kernel's SINK.
        """
        tensors = (self, *map(self._as_tensor, others))
        places = [placeholder(x.shape, x.dtype, i) for i, x in enumerate(tensors)]
        return call_kernel(fxn(*places), tensors)
