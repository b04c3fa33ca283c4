"""Sorting and searching."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import along
from uopc._numpy.table import computes
from uopc.tensor import Tensor


@computes(np.sort, is_for_gradients=True)
def _sort(a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    np.sort([0], kind=kind, stable=stable)
    return Tensor.sort(*along(a, axis))[0].clone()
