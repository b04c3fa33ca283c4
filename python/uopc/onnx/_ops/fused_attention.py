"""The forms of attention that ONNX Runtime's optimisers write."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from uopc import Tensor
from uopc._core import tensor_as_value
from uopc._tensor.base import smaller
from uopc.onnx._ops.attention import (
    after,
    as_heads,
    attend,
    merged,
    positions,
    rotary_embedding,
    rotated,
    window,
)
from uopc.onnx._ops.byte_products import matmul_to_float
from uopc.onnx._table import Check, one_of, op
from uopc.onnx._values import Known


def _only(outputs: int, **values: Any) -> Check:
    """A check that there are no more outputs, and that these attributes have these values."""
    check = one_of(**{name: (value,) for name, value in values.items()})
    return lambda given: (
        f"{given['outputs']} outputs" if given["outputs"] > outputs else check(given)
    )


def _unpadded(mask: Tensor, k: Tensor) -> Tensor:
    """From flags for keys, or from where each sequence ends and then perhaps where each starts."""
    batch = k.shape[0]
    if mask.ndim in (2, 3):
        return (mask > 0).reshape(mask.shape[0], 1, *(1, *mask.shape[1:])[-2:])
    if mask.shape == (batch,):
        return positions(k) < mask.reshape(-1, 1, 1, 1)
    if mask.shape != (2 * batch,):
        raise ValueError(f"a mask of the shape {mask.shape} is not supported")
    ends, starts = mask.reshape(2, -1, 1, 1, 1)
    return (positions(k) >= starts) & (positions(k) < ends)


def _masks(
    q: Tensor,
    k: Tensor,
    past: Tensor | None,
    padding: Tensor | None,
    bias: Tensor | None,
    is_causal: int,
    filler: float,
) -> list[Tensor]:
    masks = window(q, k, 0 if past is None else past.shape[-2], -1, 0 if is_causal else -1)
    if padding is not None:
        masks.append(_unpadded(padding, k).where(0.0, filler).cast(q.dtype))
    return masks if bias is None else [*masks, bias]


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    heads: int,
    widths: Sequence[int],
    is_causal: int,
    filler: float,
    scale: float,
    outputs: int,
) -> tuple[Tensor, ...]:
    parts = projected.split(list(widths), -1) if widths else projected.chunk(3, -1)
    q, k, v = (as_heads(part, heads) for part in parts)
    if past is not None:
        k, v = after(past[0], k), after(past[1], v)
    y = merged(attend(q, k, v, _masks(q, k, past, mask, bias, is_causal, filler), scale or None))
    return (y, k.stack(v)) if outputs > 1 else (y,)


@op("com.microsoft.Attention", check=_only(2, do_rotary=0, past_present_share_buffer=0))
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    options = num_heads, qkv_hidden_sizes, unidirectional, mask_filter_value, scale, outputs
    return _self_attention(x.linear(weights, bias), mask, past, attention_bias, *options)


@op("com.microsoft.QAttention", check=_only(2, do_rotary=0, past_present_share_buffer=0))
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Any = None,
    weight_zero: Any = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    options = num_heads, (), unidirectional, mask_filter_value, scale, outputs
    return _self_attention(projected, mask, past, None, *options)


@op("com.microsoft.MultiHeadAttention", check=_only(3))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    if key is None:
        query, key, value = (query[:, :, :, i].flatten(2) for i in range(3))
    elif value is None:
        key, value = (key[:, :, :, i].flatten(2) for i in range(2))
    if bias is not None:
        width = query.shape[2]
        query = query + bias[:width]
        if key.ndim == 3:  # those with heads come from a cache, and have their biases
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
    q = as_heads(query, num_heads)
    k, v = after(past_key, as_heads(key, num_heads)), after(past_value, as_heads(value, num_heads))
    masks = _masks(q, k, past_key, mask, attention_bias, unidirectional, mask_filter_value)
    return merged(attend(q, k, v, masks, scale or None)), k, v


def _size(value: Any, read: Callable[[], Known]) -> Any:
    """An expression of Variables that was cast to int32 is a Tensor, but need not be read."""
    if isinstance(value, Tensor):
        with contextlib.suppress(ValueError):
            return tensor_as_value(value.uop).ssimplify()
    return read().item()


def _cached(past: Tensor | None, new: Tensor, start: Tensor, length: Any) -> Tensor:
    """Each sequence's new rows follow the first `start` of its old ones, and zeros follow those."""
    row = Tensor.arange(length, device=new.device).unsqueeze(1) - start
    index = row.clip(0, new.shape[2] - 1).expand(*new.shape[:2], length, new.shape[3])
    rows = (row < new.shape[2]).where(new.gather(2, index), 0)
    return (row < 0).where(0 if past is None else past.pad_to(rows.shape), rows)


@op(
    "com.microsoft.GroupQueryAttention",
    check=_only(3, causal=1, qk_output=0, k_quant_type="NONE", v_quant_type="NONE"),
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total: Any,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    read: Callable[[int], Known],
) -> tuple[Tensor, Tensor, Tensor]:
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = as_heads(query, sum(counts)).split(counts, 1)
    else:
        q, k, v = as_heads(query, num_heads), *(as_heads(x, kv_num_heads) for x in (key, value))
    lengths = last_positions.reshape(-1, 1, 1, 1) + 1
    start = (lengths - q.shape[2]).maximum(0)  # a first prompt may be padded on the right
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables of cosines and sines")
        places = start.reshape(-1, 1) + positions(q) if position_ids is None else position_ids
        q, k = (rotated(x, cos[places], sin[places], rotary_interleaved) for x in (q, k))
    total = _size(total, lambda: read(6))
    capacity = total if past_key is None else -smaller(-total, -past_key.shape[2])
    k, v = _cached(past_key, k, start, capacity), _cached(past_value, v, start, capacity)
    masks = [*window(q, k, start, local_window_size - 1, 0), positions(k) < lengths]
    if attention_bias is not None:
        masks.append(attention_bias.pad((0, capacity - attention_bias.shape[-1])))
    if head_sink is None and smooth_softmax == 1:
        head_sink = Tensor.zeros(1, device=q.device)
    sink = head_sink if head_sink is None else head_sink.reshape(-1, 1, 1)
    return merged(attend(q, k, v, masks, scale or None, softcap, sink)), k, v


@op("com.microsoft.RotaryEmbedding", check=_only(1, is_packed_batching=0, scale=1.0))
def rotary_embedding_at(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    if position_ids.ndim < 2:  # it is that of the first
        position_ids = position_ids + Tensor.arange(x.shape[-2], device=x.device)
    return rotary_embedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[-1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )
