"""Reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import dtype_from, tensor_of
from uopc._numpy.table import computes
from uopc.tensor import Tensor


@computes(np.sum)
def _sum(a: Tensor, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    dtype = dtype_from(np.sum, a, dtype=dtype)
    return tensor_of(a, dtype).sum(axis, keepdims).cast(dtype)
