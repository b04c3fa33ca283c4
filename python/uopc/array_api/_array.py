"""The Tensor that follows the standard where a plain one does not, and how to get one."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from uopc._core import DType, Ops, TensorError
from uopc._tensor.base import FLOATS
from uopc.device import is_dtype_supported
from uopc.dtype import dtypes, least_upper_dtype
from uopc.tensor import Tensor

Axes = int | tuple[int, ...] | None


class Array(Tensor):
    """A Tensor that has a truth value and can be an index, both of which compute it.

    Its integers become the namespace's default float in `/` and beside Python's floats.
    """

    def __bool__(self) -> builtins.bool:
        if self.numel() != 1:
            raise TensorError(f"the shape {self.shape} has no truth value: use any() or all()")
        return bool(self.item())

    def __index__(self) -> builtins.int:
        if self.ndim or not dtypes.is_int(self.dtype):
            raise TypeError(f"an index is one integer, not {self.dtype} of shape {self.shape}")
        return int(self.item())


def default_float(device: str | None) -> DType:
    return dtypes.float64 if is_dtype_supported(dtypes.float64, device) else dtypes.float32


def default_int(device: str | None) -> DType:
    return dtypes.int64 if is_dtype_supported(dtypes.int64, device) else dtypes.int32


def number_type(value: Any, device: str | None) -> DType:
    """Of a number, or of the highest kind in nested lists."""
    own = np.asarray(value).dtype
    if own.kind == "c":
        raise TypeError("a Tensor cannot hold complex numbers")
    if own.kind == "b":
        return dtypes.bool
    if own.kind in "iuO":
        return dtypes.uint64 if own == np.uint64 else default_int(device)
    return default_float(device)


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def array(x: Any, device: str | None = None) -> Array:
    """A view of a Tensor, or a copy of other data on `device`."""
    if isinstance(x, Array):
        return x
    if not isinstance(x, Tensor):
        is_typed = not isinstance(x, int | float | list | tuple | range)
        return Array(x, device, None if is_typed else number_type(x, device))
    view: Any = x._move(Ops.RESHAPE, x.shape)
    view.__class__ = Array
    return view  # type: ignore[no-any-return]


def floating(x: Any) -> Array:
    x = array(x)
    return x if x.dtype in FLOATS else x.cast(default_float(x.device))  # type: ignore[no-any-return]


def indices_like(x: Tensor) -> Array:
    return array(x.cast(default_int(x.device)))


def with_number(dtype: DType, number: Any, device: str | None) -> DType:
    """A Python number counts only if it is of a higher kind."""
    if dtype in FLOATS or isinstance(number, bool):
        return dtype
    if isinstance(number, float):
        return default_float(device)
    return default_int(device) if dtype is dtypes.bool else dtype


def promoted(*values: Any) -> list[Array]:
    device = next((x.device for x in values if isinstance(x, Tensor)), None)
    given: list[Any] = [x if is_number(x) else array(x, device) for x in values]
    dtype = least_upper_dtype(dtypes.bool, *(x.dtype for x in given if not is_number(x)))
    for number in filter(is_number, given):
        dtype = with_number(dtype, number, device)
    return [Array.full((), x, dtype, device) if is_number(x) else x._cast(dtype) for x in given]


def _operator(name: str) -> Callable[[Array, Any], Any]:
    method, divides = getattr(Tensor, name), "truediv" in name

    def apply(self: Array, other: Any) -> Any:
        is_tensor = isinstance(other, Tensor)
        if self.dtype not in FLOATS:
            meets_float = is_tensor and other.dtype in FLOATS
            if isinstance(other, float) or (divides and not meets_float):
                self = floating(self)
        result = method(self, other)
        return result if result is NotImplemented else array(result)

    apply.__name__ = name
    return apply


# With its own reflected operators, it also decides the result when a plain Tensor is on the left.
for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
    setattr(Array, f"__{_name}__", _operator(f"__{_name}__"))
    setattr(Array, f"__r{_name}__", _operator(f"__r{_name}__"))
for _name in "lt le gt ge eq ne".split():
    setattr(Array, f"__{_name}__", _operator(f"__{_name}__"))
