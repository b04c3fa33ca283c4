"""Attention and rotary embedding, on (batch, heads, positions, width)."""

from __future__ import annotations

import functools
import math
from typing import Any

from uopc import Tensor, dtypes
from uopc.onnx._table import op


def as_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, positions, heads * width), unless it has heads already."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ValueError(f"the shape {x.shape} cannot be cut into {heads} heads")
    return x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2)


def merged(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def after(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else past.cat(x, dim=2)


def positions(x: Tensor) -> Tensor:
    return Tensor.arange(x.shape[2], device=x.device)


def window(q: Tensor, k: Tensor, offset: Any, left: int, right: int) -> list[Tensor]:
    """Masks of the keys so near to each query, which stands at `offset` plus its index."""
    if left < 0 and right < 0:
        return []
    ahead = positions(k) - (positions(q).unsqueeze(1) + offset)
    return [ahead >= -left] * (left >= 0) + [ahead <= right] * (right >= 0)


def _joined(masks: list[Tensor]) -> Tensor | None:
    """Of bools that allow, and floats that are added."""
    allowed = [mask for mask in masks if mask.dtype == dtypes.bool]
    biases = [mask for mask in masks if mask.dtype != dtypes.bool]
    mask = functools.reduce(Tensor.bitwise_and, allowed) if allowed else None
    if not biases:
        return mask
    bias = functools.reduce(Tensor.add, biases)
    return bias if mask is None else mask.where(bias, -math.inf)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    if q.shape[1] % x.shape[1]:
        raise ValueError(f"{q.shape[1]} heads cannot share {x.shape[1]} heads of keys or values")
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def stages(
    q: Tensor,
    k: Tensor,
    masks: list[Tensor],
    scale: float | None,
    softcap: float = 0.0,
    sink: Tensor | None = None,
) -> list[Tensor]:
    """The scores, then capped, then masked, and the weights. A sink is a score with no value."""
    wide = dtypes.float64 if q.dtype == dtypes.float64 else dtypes.float32
    scores = q.dot(_for_each_head(k, q).transpose(2, 3), wide)
    scores = scores * (q.shape[3] ** -0.5 if scale is None else scale)
    masked = capped = (scores / softcap).tanh() * softcap if softcap else scores
    if (mask := _joined(masks)) is not None:
        masked = mask.where(capped, -math.inf) if mask.dtype == dtypes.bool else capped + mask
    top = masked.max(-1, keepdim=True).detach()
    top = (top == -math.inf).where(0, top) if sink is None else top.maximum(sink.detach())
    powers = (masked - top).exp()
    total = powers.sum(-1, keepdim=True) + (0 if sink is None else (sink - top).exp())
    weights = powers / (total == 0).where(1, total)
    return [stage.cast(q.dtype) for stage in (scores, capped, masked, weights)]


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    masks: list[Tensor],
    scale: float | None,
    softcap: float = 0.0,
    sink: Tensor | None = None,
) -> Tensor:
    if softcap or sink is not None:
        y = stages(q, k, masks, scale, softcap, sink)[-1] @ _for_each_head(v, q)
    else:
        is_grouped = q.shape[1] != k.shape[1]
        y = q.scaled_dot_product_attention(k, v, _joined(masks), enable_gqa=is_grouped, scale=scale)
    return y.cast(q.dtype)


@op("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    q, masks = as_heads(query, q_num_heads), []
    k = after(past_key, as_heads(key, kv_num_heads))
    v = after(past_value, as_heads(value, kv_num_heads))
    if mask is not None:
        mask, barred = (
            (mask, False) if mask.dtype == dtypes.bool else (mask.cast(q.dtype), -math.inf)
        )
        if mask.shape[-1:] != k.shape[2:3]:
            mask = mask.pad((0, k.shape[2] - mask.shape[-1]), value=barred)
        masks.append(mask)
    offset: Any = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        masks.append(positions(k) < lengths)
        offset = lengths - q.shape[2] if past_key is None else offset
    masks += window(q, k, offset, left_window_size, 0 if is_causal else right_window_size)
    wide = q.double() if softmax_precision == 11 else q  # it is otherwise float32 at least
    y = attend(wide, k, v, masks, scale, softcap).cast(q.dtype)
    results = y if query.ndim == 4 else merged(y), k, v
    if outputs < 4:
        return results
    return *results, stages(wide, k, masks, scale, softcap)[qk_matmul_output_mode].cast(q.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int, width: int = 0) -> Tensor:
    """Turns pairs among the first `width` columns. The tables are (batch, positions, pairs)."""
    half = width // 2 or cos.shape[-1]
    cos, sin = (table[..., :half].unsqueeze(-3) for table in (cos, sin))
    part = x[..., : 2 * half]
    a, b = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    y = (a * cos - b * sin).stack(a * sin + b * cos, dim=-1 if interleaved else -2).flatten(-2)
    return y if 2 * half == x.shape[-1] else y.cat(x[..., 2 * half :], dim=-1)


@op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    if position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    heads = as_heads(x, num_heads)
    y = rotated(heads, cos, sin, interleaved, rotary_embedding_dim or heads.shape[3])
    return y if x.ndim == 4 else merged(y)
