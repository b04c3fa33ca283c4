"""Values for other libraries, for pickles and for people to read."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from uopc._core import JitError, TensorBase, UOp, in_standard_float_mode, relabel_dlpack, sym_infer
from uopc._tensor.base import T
from uopc.device import Device
from uopc.dtype import ConstType, dtypes

_DLPACK_CPU = (1, 0)
_EDGE_ITEMS = 3


class _Producer:
    """Offers NumPy another library's array, with bfloat16 labelled as uint16."""

    def __init__(self, source: Any):
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bfloat16 = relabel_dlpack(capsule, False)
        return capsule


class Exchange(TensorBase):
    @classmethod
    def from_dlpack(cls: type[T], x: Any, device: str | None = None) -> T:
        """A tensor that reads the host memory of another library's array, and never writes to it.

        On a device with memory of its own, it is a copy.
        """
        if not hasattr(x, "__dlpack__"):
            raise TypeError(f"a {type(x).__name__} does not offer DLPack")
        producer = _Producer(x)
        array = x if isinstance(x, np.ndarray) else np.from_dlpack(producer)
        return cls._over_array(array, Device.canonicalize(device), producer.is_bfloat16)

    def _exported(self: T, copy: bool | None, refusal: type[Exception]) -> np.ndarray[Any, Any]:
        array = self._as_array(copy is not False)
        if array is None:
            raise refusal(f"this tensor of shape {self.shape} on {self.device} needs a copy")
        return array.copy() if copy else array

    def __dlpack__(self: T, *, copy: bool | None = None, **options: Any) -> Any:
        array = self._exported(copy, BufferError)
        if copy is None and min(array.strides, default=0) < 0:
            array = array.copy()  # PyTorch and JAX cannot take negative strides
        capsule = array.__dlpack__(**options)
        if self.dtype is dtypes.bfloat16:
            relabel_dlpack(capsule, True)
        return capsule

    def __dlpack_device__(self: T) -> tuple[int, int]:
        return _DLPACK_CPU

    def __array__(self: T, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = self._exported(copy, ValueError)
        array.flags.writeable = bool(copy)
        if self.dtype is dtypes.bfloat16:
            array = array.view(importlib.import_module("ml_dtypes").bfloat16)
        return np.asarray(array, dtype, copy=False if copy is False else None)

    def data(self: T) -> memoryview:
        """The elements as a read-only memoryview of this shape, in row-major order."""
        return memoryview(self.contiguous())  # type: ignore[arg-type]

    def item(self: T) -> ConstType:
        """The one element, as a Python number."""
        if math.prod(map(_bound, self.shape)) != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        value: ConstType = in_standard_float_mode(self.numpy().item)
        return value

    def __float__(self: T) -> float:
        return float(self.item())

    def __int__(self: T) -> int:
        return int(self.item())

    def tolist(self: T) -> Any:
        """The value as nested lists."""
        return in_standard_float_mode(self.numpy().tolist)

    def __reduce__(self: T) -> tuple[Any, ...]:
        from uopc._pickle import load_tensor

        fields = (self._exported(None, ValueError), self.dtype, self.device, self.requires_grad)
        return load_tensor, (1, type(self), *fields, self.grad), vars(self) or None

    def _shown_values(self: T, prefix: str) -> str:
        """Of a large tensor, only what is shown leaves the device."""
        shape = [_bound(size) for size in self.shape]
        is_long = math.prod(shape) > np.get_printoptions()["threshold"]
        shown = self.detach()
        for axis, size in enumerate(shape):
            if is_long and size > 2 * _EDGE_ITEMS:
                ends = [*range(_EDGE_ITEMS), *range(size - _EDGE_ITEMS - 1, size)]
                shown = shown[(slice(None),) * axis + (ends,)]
        limits: Any = {"threshold": 0, "edgeitems": _EDGE_ITEMS} if is_long else {}
        return np.array2string(shown._alias().numpy(), separator=", ", prefix=prefix, **limits)

    def __repr__(self: T) -> str:
        prefix = f"{type(self).__name__}("
        try:
            values = self._shown_values(prefix)
        except (JitError, ValueError):  # while TinyJit records, or if a Variable has no value
            values = "..."
        shape = ", ".join(n.render() if isinstance(n, UOp) else str(n) for n in self.shape)
        details = (
            f"shape=({shape}{',' * (self.ndim == 1)}), dtype={self.dtype}, device={self.device!r}"
        )
        gap = "\n" + " " * len(prefix) if "\n" in values else " "
        return (
            f"{prefix}{values},{gap}{details}{', requires_grad=True' * bool(self.requires_grad)})"
        )


def _bound(size: int | UOp) -> int:
    return sym_infer(size, None) if isinstance(size, UOp) else size
