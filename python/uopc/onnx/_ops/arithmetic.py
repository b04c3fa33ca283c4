"""Elementwise ops."""

from __future__ import annotations

from uopc import Tensor
from uopc.onnx._table import op


@op("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b
