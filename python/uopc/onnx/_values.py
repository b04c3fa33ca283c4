"""What flows between the nodes of a graph.

A value is a Tensor, a list for a sequence, None for an absent optional, or a small NumPy array that
is known without running anything, such as a shape. One of dtype object has int64 sizes, of which
some are expressions of Variables.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from uopc import Tensor, UOp, dtypes
from uopc.dtype import _NAMED, DType, to_dtype

Known = np.ndarray[Any, Any]
Ints = list[Any]  # integers, and perhaps expressions of Variables

_MOST_KNOWN_INTEGERS, _MOST_KNOWN_FLOATS, _MOST_KNOWN_ZERO_POINTS = 256, 8, 8192


_TYPE_NAMES = {number: name for name, number in onnx.TensorProto.DataType.items()}
_DTYPES = {
    number: dtype
    for number in _TYPE_NAMES.keys() - {onnx.TensorProto.UNDEFINED}
    if (dtype := _NAMED.get(onnx.helper.tensor_dtype_to_np_dtype(number).name))
}


def dtype_of(element_type: int) -> DType:
    """For a TensorProto.DataType. Raises TypeError if no Tensor has such elements."""
    if element_type not in _DTYPES:
        raise TypeError(f"the element type {_TYPE_NAMES.get(element_type, element_type)}")
    return _DTYPES[element_type]


def is_small(dtype: np.dtype[Any], size: int) -> bool:
    """Whether such a constant is kept as a Known."""
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return size <= _MOST_KNOWN_ZERO_POINTS
    return size <= (_MOST_KNOWN_INTEGERS if dtype.kind in "biuO" else _MOST_KNOWN_FLOATS)


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """Cuts the bytes along the last axis into fields, the lowest first."""
    shifts = Tensor.arange(0, 8, bits, dtype=dtypes.uint8, device=packed.device)
    return (packed.unsqueeze(-1) >> shifts & (1 << bits) - 1).flatten(-2)


def sizes(values: Any) -> Known:
    """Of nested lists of integers and expressions."""
    array = np.array(values, object)
    return array if any(isinstance(size, UOp) for size in array.flat) else array.astype(np.int64)


def as_tensor(value: Any, device: str) -> Any:
    """With each Known in it as a Tensor."""
    if isinstance(value, Tensor):
        return value if value.device == device else value.to(device)
    if isinstance(value, list):
        return [as_tensor(item, device) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    dtype = dtypes.int64 if value.dtype == object else to_dtype(value.dtype)
    if value.size == 1:  # kernels then have it as a constant
        number = value.item()
        if isinstance(number, UOp):
            return Tensor(number, device).cast(dtype).reshape(value.shape)
        return Tensor.full(value.shape, number, dtype=dtype, device=device)
    if value.dtype != object:
        return Tensor(np.asarray(value), device)
    return Tensor.stack(*(as_tensor(sizes(size), device) for size in value.flat)).reshape(
        value.shape
    )


def number_in(value: Any) -> Any:
    """That of a Known of one plain number, and otherwise None."""
    is_number = isinstance(value, np.ndarray) and value.size == 1 and value.dtype != object
    return value.item() if is_number else None
