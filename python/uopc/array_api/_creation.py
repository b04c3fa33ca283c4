"""New arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._core import DType
from uopc.array_api._array import Array, array, default_float, number_type, promoted
from uopc.dtype import to_dtype
from uopc.tensor import Tensor

__all__ = """
    arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like
    tril triu zeros zeros_like
""".split()

_Shape = int | tuple[int, ...]


def _holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_holds_tensor, data))
    return isinstance(data, Tensor)


def _shared(x: Array, source: Any) -> Array:
    own = x._as_array(False)
    if x.numel() and (own is None or not np.may_share_memory(own, source)):
        raise ValueError(f"this array needs a copy to be on {x.device}, but copy is False")
    return x


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: str | None = None, copy: bool | None = None
) -> Array:
    if isinstance(obj, bytes | bytearray):
        obj = memoryview(obj)
    if not isinstance(obj, Tensor) and copy is False:
        source = np.asarray(obj, copy=False)
        obj = _shared(Array.from_dlpack(source, device), source)
    if isinstance(obj, Tensor):
        x = array(obj)
        result = x.to(device or x.device)._cast(x.dtype if dtype is None else to_dtype(dtype))
        if copy is False and result is not x:
            raise ValueError("another dtype or device needs a copy, but copy is False")
        return result._alias() if copy else result
    if _holds_tensor(obj):
        rows = (asarray(x, dtype=dtype) if isinstance(x, list | tuple) else x for x in obj)
        return asarray(Array.stack(*promoted(*rows)), dtype=dtype, device=device)
    if not isinstance(obj, int | float | complex | list | tuple | range):
        return Array(obj if hasattr(obj, "__array__") else np.asarray(obj), device, dtype)
    return Array(obj, device, dtype or number_type(obj, device))


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    result = Array.from_dlpack(x, device)
    if copy is False and result.__dlpack_device__() != tuple(x.__dlpack_device__()):
        raise BufferError(f"this array needs a copy to be on {result.device}, but copy is False")
    return result.clone() if copy else result


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, Tensor) else value


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    start, stop, step = map(_number, (start, stop, step))
    dtype = dtype or number_type([start, 0 if stop is None else stop, step], device)
    return Array.arange(start, stop, step, dtype, device=device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    count, dtype = num + (not endpoint and num > 0), dtype or default_float(device)
    return Array.linspace(_number(start), _number(stop), count, dtype=dtype, device=device)[:num]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    frame = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    return frame._diagonal_numbers().eq(k).cast(frame.dtype)


def full(
    shape: _Shape, fill_value: Any, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    if isinstance(fill_value, Tensor):
        return asarray(fill_value, dtype=dtype, device=device).expand(shape)._alias()
    return Array.full(shape, fill_value, dtype or number_type(fill_value, device), device)


def zeros(shape: _Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return full(shape, 0, dtype=dtype or default_float(device), device=device)


def ones(shape: _Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return full(shape, 1, dtype=dtype or default_float(device), device=device)


def full_like(
    x: Tensor, /, fill_value: Any, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    x = array(x)
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    return full_like(x, 1, dtype=dtype, device=device)


# A constant takes no memory, so nothing is cheaper.
empty, empty_like = zeros, zeros_like


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Array, ...]:
    return Array.meshgrid(*map(array, arrays), indexing=indexing) if arrays else ()


def tril(x: Tensor, /, *, k: int = 0) -> Array:
    return array(x).tril(k)


def triu(x: Tensor, /, *, k: int = 0) -> Array:
    return array(x).triu(k)
