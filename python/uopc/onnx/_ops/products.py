"""Products of matrices, and determinants."""

from __future__ import annotations

from uopc import Tensor
from uopc.onnx._table import op


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a.dot(b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.ndim != 2:
        raise ValueError(f"the shape {b.shape} is not that of a matrix")
    y = (a.transpose(-1, -2) if transA and a.ndim > 1 else a).dot(b.T if transB else b)
    if alpha != 1:
        y = y * _factor(alpha)
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * _factor(beta)).expand(y.shape)
    return y._cast(a.dtype)


def _factor(number: float) -> float:
    """A whole one keeps integers exact."""
    return int(number) if number.is_integer() and 0 < number < 2**31 else number


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return Tensor.einsum(equation, *operands)._cast(operands[0].dtype)


@op("Det")
def det(x: Tensor) -> Tensor:
    return x.det()
