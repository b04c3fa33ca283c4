"""The fused form that scaled_dot_product_attention takes on a processor."""

from __future__ import annotations

from typing import Any

from uopc import Tensor
from uopc._tensor.attention import Attention
from uopc._torch._ops.common import gradients, widened
from uopc._torch._table import op
from uopc.dtype import dtypes


def _attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Attention[Tensor]:
    dropped, is_causal, mask, scale = options
    if dropped or 0 in query.shape + key.shape or (mask is not None and mask.dtype is dtypes.bool):
        raise NotImplementedError("PyTorch refuses dropout, no elements or a mask of bools here")
    if query.shape[1] != key.shape[1]:
        key, value = query._for_each_head(key), query._for_each_head(value)
    return Attention(query, key, value, mask, is_causal, 0, scale)


@op("_scaled_dot_product_flash_attention_for_cpu")
def attention(like: Any, *arguments: Any) -> Any:
    attended = _attention(*arguments)
    return attended.result(), attended.log_total().squeeze(-1)


@op("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(like: Any, gradient: Tensor, *arguments: Any) -> list[Tensor]:
    inputs, known, options = arguments[:3], widened(arguments[3]), arguments[5:]
    return gradients(lambda *x: _attention(*x, *options).result(known), inputs, gradient)
