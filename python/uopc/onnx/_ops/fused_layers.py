"""The other layers of transformers that ONNX Runtime's optimisers write."""

from __future__ import annotations

from uopc import Tensor, dtypes
from uopc.onnx._ops.norms import rms_norm
from uopc.onnx._table import op


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@op("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _biased(x, bias).gelu("none")


@op("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return _biased(x, bias).gelu("tanh")


@op("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).sigmoid()


@op("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, is_transposed: int, has_rows_first: int) -> Tensor:
        x = x.permute(*range(1, x.ndim - 1), 0, -1) if has_rows_first else x
        return x.transpose(-1, -2) if is_transposed and x.ndim > 1 else x

    y = arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


@op("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> tuple[Tensor, ...]:
    total = _biased(x._widened() + skip, bias)
    y = _biased(total.layernorm(-1, epsilon) * gamma, beta).cast(x.dtype)
    if outputs == 1:
        return (y,)
    variance, mean = total.var_mean(-1, keepdim=True, correction=0)
    return y, mean.float(), (variance + epsilon).rsqrt().float(), total.cast(x.dtype)


@op("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _biased(x._widened() + skip, bias)
    y, inverse = rms_norm(total, gamma, epsilon=epsilon, outputs=2)
    return y, inverse.zeros_like(), inverse, total.cast(x.dtype)


@op("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    if position_ids is None:
        position_ids = Tensor.arange(ids.shape[1], device=ids.device)
    total = words[ids] + places[position_ids]
    if segments is not None and segment_ids is not None:
        total = total + segments[segment_ids]
    lengths = (ids.zeros_like() if mask is None else mask == 1).sum(1, dtype=dtypes.int32)
    return total.layernorm(-1, epsilon) * gamma + beta, lengths, total
