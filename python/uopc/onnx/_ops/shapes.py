"""Constants, shapes and views."""

from __future__ import annotations

from uopc import Tensor
from uopc.onnx._table import op
from uopc.onnx._values import Known, sizes


@op("Shape")
def shape(data: Tensor, *, start: int = 0, end: int | None = None) -> Known:
    return sizes(list(data.shape[start:end]))
