"""Products."""

from __future__ import annotations

import numpy as np

from uopc._numpy.functions.common import promoted
from uopc._numpy.table import computes
from uopc.tensor import Tensor


@computes(np.matmul)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(a, b)
    return (a @ b).cast(a.dtype)
