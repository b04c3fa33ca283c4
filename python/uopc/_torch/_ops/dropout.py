"""Dropout."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._torch._ops.common import widened
from uopc._torch._table import op
from uopc.dtype import dtypes


@op("native_dropout", is_random=True)
def dropout(like: Any, key: Tensor, x: Tensor, chance: float, is_training: bool | None) -> Any:
    if not 0 <= chance <= 1 or not x.is_floating_point():
        raise NotImplementedError("PyTorch refuses this chance or dtype")
    chance = 0 if is_training is False else chance
    is_kept = (x._bits_from(key)._fraction(dtypes.float32) >= chance).contiguous()
    return scaled(None, x, is_kept, 1 / (1 - chance or 1)), is_kept


@op("native_dropout_backward")
def scaled(like: Any, x: Tensor, is_kept: Tensor, scale: float) -> Tensor:
    x = widened(x)
    return x * (is_kept.cast(x.dtype) * scale)  # a NaN that is dropped stays one
