"""Products of quantised tensors.

Sums of products of raw bytes become dot product instructions, so zero points are taken out of the
sums afterwards, and not out of the factors.
"""

from __future__ import annotations

from typing import Any

from uopc import Tensor, dtypes
from uopc.onnx._ops.quantization import zero_point
from uopc.onnx._table import op


def _of_rows(parameter: Tensor) -> Tensor:
    return parameter.unsqueeze(-1) if parameter.ndim == 1 else parameter


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Any = None, b_zero: Any = None) -> Tensor:
    if a.ndim == 1:
        return matmul_integer(
            a.unsqueeze(0), b.unsqueeze(-1) if b.ndim == 1 else b, a_zero, b_zero
        )[(..., 0, 0 if b.ndim == 1 else slice(None))]
    if b.ndim == 1:
        return matmul_integer(a, b.unsqueeze(-1), a_zero, b_zero).squeeze(-1)
    a, b = a.int(), b.int()
    y = a.dot(b, dtypes.int32)
    if (b_zero := zero_point(b_zero, b)) is not None:
        y = y - a.sum(-1, keepdim=True, dtype=dtypes.int32) * b_zero.int()
    if (a_zero := zero_point(a_zero, a)) is not None:
        columns = b if b_zero is None else b - b_zero.int()
        y = y - _of_rows(a_zero).int() * columns.sum(-2, keepdim=True, dtype=dtypes.int32)
    return y
