"""Copies, conversions and selections of elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._numpy.functions.common import as_data, common_dtype, promoted, require, tensor_of
from uopc._numpy.operations import TYPE_CODES
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor


@computes(np.ndarray.copy)
@computes(np.copy, is_elementwise=True)
def _copy(a: Tensor) -> Tensor:
    return a


@computes(np.astype, is_elementwise=True)
def _converted(a: Tensor, dtype: Any) -> Tensor:
    if not (dtype := np.dtype(dtype)).isnative or dtype.char not in TYPE_CODES:
        raise NotImplementedError(f"uopc lacks {dtype}")
    return a.cast(dtype)


@spells(np.ndarray.astype)
def _astype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return a if not copy and a.dtype == dtype else np.astype(a, dtype)


def _choices(condition: Any, x: Any, y: Any) -> tuple[Any, ...]:
    dtype = common_dtype(x, y)
    return condition, as_data(x, dtype), as_data(y, dtype)


@computes(np.where, is_elementwise=True, prepare=_choices)
def _where(condition: Any, x: Any, y: Any) -> Tensor:
    return tensor_of(condition, bool).where(*promoted(x, y))


@computes(np.ndarray.flatten)
def _flatten(a: Tensor, order: str = "C") -> Tensor:
    require(order in ("C", "F"))
    return (a if order == "C" else a.permute(*reversed(range(a.ndim)))).reshape(-1)
