"""Differences, integrals and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import axis_of, part, require
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import spells


@spells(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = (), append: Any = ()) -> Any:
    require(is_deferred(a) and a.ndim and n > 0)
    axis = axis_of(axis, a.ndim)
    slab = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    given = [x for x in (prepend, a, append) if type(x) is not tuple or x]
    if len(given) > 1:
        a = np.concatenate([x if np.ndim(x) else np.broadcast_to(x, slab) for x in given], axis)
    for _ in range(n):
        later, earlier = part(a, axis, 1, None), part(a, axis, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a
