"""Matrix products, triangles and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from uopc._core import DType, Ops, TensorBase, TensorError
from uopc._tensor.base import T, accumulator, most, not_a_tensor, plain, result_type, smaller
from uopc.dtype import DTypeLike, dtypes, least_upper_dtype, to_dtype


class Matrices(TensorBase):
    def _factors(self: T, other: T, dtype: DTypeLike | None) -> tuple[T, T, DType]:
        """Both in the type in which their products are summed, and the type of the result."""
        if not isinstance(other, Matrices):
            raise not_a_tensor(other)
        result = self.dtype
        if dtype is None and result is dtypes.float32 is other.dtype:
            return self, other, result
        result = least_upper_dtype(result, other.dtype) if dtype is None else to_dtype(dtype)
        wide = result if result is dtypes.bool else accumulator(result)
        return self._cast(result)._cast(wide), other._cast(result)._cast(wide), result

    def dot(
        self: T, w: T, dtype: DTypeLike | None = None, *, acc_dtype: DTypeLike | None = None
    ) -> T:
        """The matrix product. Leading axes broadcast, and a vector loses its axis."""
        left, right, result = self._factors(w, result_type(dtype, acc_dtype))
        return left._dot(right)._cast(result)

    def matmul(
        self: T,
        x: T,
        reverse: bool = False,
        dtype: DTypeLike | None = None,
        *,
        acc_dtype: DTypeLike | None = None,
    ) -> T:
        """`self @ x`, or `x @ self` if reversed."""
        dtype = result_type(dtype, acc_dtype)
        return x.dot(self, dtype) if reverse else self.dot(x, dtype)

    def __matmul__(self: T, other: T | np.ndarray[Any, Any]) -> T:
        return self.dot(self._as_tensor(other) if isinstance(other, np.ndarray) else other)

    def __rmatmul__(self: T, other: np.ndarray[Any, Any]) -> T:
        return self._as_tensor(other).dot(self)

    def _diagonal_numbers(self: T) -> T:
        if self.ndim < 2:
            raise TensorError(f"the shape {self.shape} is not that of a matrix")
        frame = self._full(self.device, dtypes.bool, True, self.shape[-2:])
        # Half as many int64 fill a vector, and a Variable of the widest bounds does not need them.
        counter = dtypes.int32 if max(map(most, frame.shape)) < 2**31 else dtypes.int64
        return frame._positions(1)._cast(counter) - frame._positions(0)._cast(counter)

    def triu(self: T, diagonal: int = 0) -> T:
        """Zeros below a diagonal of the last two axes. Those above the main one count upward."""
        return (self._diagonal_numbers() < diagonal).where(False, self)

    def tril(self: T, diagonal: int = 0) -> T:
        """Zeros above a diagonal of the last two axes. Those above the main one count upward."""
        return (self._diagonal_numbers() > diagonal).where(False, self)

    def diagonal(self: T, offset: int = 0, dim1: int = 0, dim2: int = 1) -> T:
        """A view of a diagonal of two axes, which are replaced by a last one."""
        if self.ndim < 2:
            raise TensorError(f"the shape {self.shape} is not that of a matrix")
        (first, second), offset = self._axes((dim1, dim2)), plain(offset)
        x = self
        if (first, second) != (self.ndim - 2, self.ndim - 1):
            others = [i for i in range(self.ndim) if i not in (first, second)]
            x = self._move(Ops.PERMUTE, [*others, first, second])
        if offset:
            x = x[..., max(-offset, 0) :, max(offset, 0) :]
        shape = x.shape
        square = (*shape[:-2], *[smaller(*shape[-2:])] * 2)
        return x._move(Ops.SHRINK, [(0, size) for size in square])._diagonal()

    def diag(self: T) -> T:
        """The matrix that has this vector as its diagonal, or a copy of this matrix's diagonal."""
        if self.ndim not in (1, 2):
            raise TensorError(f"diag() takes a vector or a matrix, not the shape {self.shape}")
        if self.ndim == 2:
            return self.diagonal()._alias()
        # Two inequalities, since loops are cut at those, and the gradient then skips the zeros.
        rows = self._move(Ops.RESHAPE, (*self.shape, 1))._move(Ops.EXPAND, self.shape * 2)
        numbers = rows._diagonal_numbers()
        return (numbers < 0).where(False, (numbers > 0).where(False, rows))
