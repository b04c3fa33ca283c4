"""A back end for einops, whose functions look for one among the subclasses of its own."""

from __future__ import annotations

from typing import Any

from uopc._imports import when_imported
from uopc.tensor import Tensor


def _register(backends: Any) -> None:
    class UopcBackend(backends.AbstractBackend):  # type: ignore[misc]
        framework_name = "uopc"
        from_numpy = staticmethod(Tensor)
        to_numpy = staticmethod(Tensor.numpy)
        arange = staticmethod(Tensor.arange)
        transpose = staticmethod(Tensor.permute)
        add_axis = staticmethod(Tensor.unsqueeze)
        tile = staticmethod(Tensor.repeat)
        is_float_type = staticmethod(Tensor.is_floating_point)
        einsum = staticmethod(Tensor.einsum)

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def reduce(self, x: Tensor, operation: str, axes: tuple[int, ...]) -> Any:
            return getattr(x, operation)(axes)

        def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
            return Tensor.stack(*tensors)

        def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
            return Tensor.cat(*tensors, dim=axis)

    backends._uopc_backend = UopcBackend  # a class's list of subclasses does not keep them alive


when_imported("einops._backends", _register)
