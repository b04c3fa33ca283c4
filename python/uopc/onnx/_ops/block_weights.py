"""Weights of a few bits, with a scale for each block. They are unpacked where they are used."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from uopc import Tensor, dtypes
from uopc.onnx._ops.quantization import dequantize
from uopc.onnx._table import one_of, op
from uopc.onnx._values import dtype_of, unpacked


def _gguf_format(name: str) -> Any:
    from uopc.llm.formats import FORMATS, Format

    forms = (form for form in FORMATS.values() if isinstance(form, Format))
    return next((form for form in forms if name == f"gguf:{form.name.lower()}"), None)


@op(
    "DequantizePacked",
    check=lambda a: None if _gguf_format(a.get("format", "")) else f"format={a.get('format')!r}",
)
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    form = _gguf_format(format)
    blocks = math.prod(shape) // form.length
    if shape[-1] % form.length or x.shape != (blocks * form.size,):
        raise ValueError(f"bytes of the shape {x.shape} are not {format} of {tuple(shape)}")
    values: Tensor = form.decode(x.reshape(blocks, 1, form.size)).values()
    return values.reshape(tuple(shape)).cast(dtype_of(output_dtype))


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
    """There is a product for each field of a byte, so that the bytes are read in order."""
    if a.shape[-1:] != (K,):
        raise ValueError(f"weights for {K} terms do not suit the shape {a.shape}")
    blocks, fields = -(-K // block_size), 8 // bits
    margin, packed = (0, blocks * block_size - K), b.reshape(N, blocks, block_size // fields).int()
    terms = a.float().pad(margin).unflatten(-1, (1, *packed.shape[1:], fields))
    terms = terms.permute(-1, *range(terms.ndim - 1)).contiguous()
    if zeros is not None and zeros.dtype == dtypes.uint8:
        zeros = unpacked(zeros, bits).int()

    def of_field(parameter: Tensor, field: int) -> Tensor:
        parameter = parameter.reshape(N, -1)[:, :blocks]
        if blocks_of_terms is None:
            return parameter.unsqueeze(-1)
        return parameter[:, blocks_of_terms[:K].pad(margin)[field::fields].reshape(blocks, -1)]

    def product(field: int) -> Tensor:
        codes = packed >> field * bits & (1 << bits) - 1
        steps = codes - (1 << bits - 1 if zeros is None else of_field(zeros, field))
        return (steps.float() * of_field(scales, field).float() * terms[field]).sum((-2, -1))

    y = functools.reduce(Tensor.add, map(product, range(fields)))
    return (y if bias is None else y + bias).cast(a.dtype)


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
