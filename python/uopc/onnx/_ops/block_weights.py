"""Weights of a few bits, with a scale for each block. They are unpacked where they are used."""

from __future__ import annotations

from uopc import Tensor, dtypes
from uopc.onnx._ops.quantization import dequantize
from uopc.onnx._table import one_of, op
from uopc.onnx._values import unpacked


@op("com.microsoft.MatMulNBits", check=one_of(bits=(2, 4, 8), weight_prepacked=(0,)))
def matmul(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    blocks_of_terms: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # only a permission to round `a`
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    blocks = -(-K // block_size)

    def for_each_term(parameter: Tensor) -> Tensor:
        parameter = parameter.reshape(N, -1)[:, :blocks].float()
        if blocks_of_terms is not None:
            return parameter[:, blocks_of_terms[:K]]
        return parameter.repeat_interleave(block_size, 1)[:, :K]

    zero: Tensor | int = 1 << bits - 1
    if zeros is not None:
        zero = for_each_term(unpacked(zeros, bits) if zeros.dtype == dtypes.uint8 else zeros)
    codes = unpacked(b.reshape(N, blocks * block_size * bits // 8), bits)[:, :K]
    weights = (codes.float() - zero) * for_each_term(scales)
    return a.float().linear(weights.T, bias).cast(a.dtype)


@op("com.microsoft.GatherBlockQuantized", check=one_of(bits=(2, 4, 8)))
def gather(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    if data.dtype == dtypes.uint8:
        data = unpacked(data, bits)
        middle = scales.full_like(1 << bits - 1, dtype=dtypes.uint8)
        zeros = middle if zeros is None else unpacked(zeros, bits).shrink_to(scales.shape)
    axis, size = range(data.ndim)[quantize_axis], data.shape[gather_axis]
    scales = scales.expand(*data.shape[:axis], scales.shape[axis], *data.shape[axis + 1 :])
    table = dequantize(data, scales, zeros, axis=axis, block_size=block_size or data.shape[axis])
    before = range(data.ndim)[gather_axis]
    is_inside = (indices >= -size) & (indices < size)
    rows = table[(*[slice(None)] * before, is_inside.where(indices, 0))]
    return is_inside.reshape(*indices.shape, *[1] * (data.ndim - before - 1)).where(rows, 0)
