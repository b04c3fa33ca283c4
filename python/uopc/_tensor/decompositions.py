"""Factorisations of the matrices in the last two axes, and systems of equations.

They are routines that call LAPACK (lapack.py), in float32 or float64.
"""

from __future__ import annotations

from collections.abc import Sequence

from uopc._core import DType, TensorBase, TensorError, routine
from uopc._tensor.base import T, broadcast_shape, least, most
from uopc.dtype import dtypes, least_upper_dtype


class Decompositions(TensorBase):
    def _sides(self: T) -> tuple[int, int, int]:
        """The rows, the columns, and the very one of the two that is fewer."""
        if self.ndim < 2:
            raise TensorError(f"the shape {self.shape} is not that of a matrix")
        rows, columns = self.shape[-2:]
        if rows is columns or least(rows) == most(rows) == least(columns) == most(columns):
            return rows, rows, rows
        if least(rows) >= most(columns):
            return rows, columns, columns
        if most(rows) > least(columns):
            raise TensorError("the Variables in its shape could make the matrix tall or wide")
        return rows, columns, rows

    def _side(self: T) -> int:
        if self.ndim < 2 or self.shape[-1] != self.shape[-2]:
            raise TensorError(f"the shape {self.shape} is not that of a square matrix")
        return self.shape[-1]

    def _for_each_matrix(self: T, *shape: int, dtype: DType | None = None) -> T:
        return self._full(self.device, dtype or self.dtype, 0, (*self.shape[:-2], *shape))

    def _lapack(self: T, name: str, outputs: list[T], *others: T) -> list[T]:
        """With nothing to factorise it gives zeros, whose gradients are zeros too."""
        operands = (self, *others)
        if all(0 not in operand.shape for operand in operands):
            return routine(name, outputs, operands)
        zero = type(self).cat(*(operand.flatten()[:0] for operand in operands)).sum()
        return [output.zeros_like() + zero.cast(output.dtype) for output in outputs]

    def _unless_faulty(self: T, faults: T, message: str) -> T:
        """These values, which cannot be read if there is a fault."""
        if 0 in self.shape:
            return self
        fault = faults.sum(dtype=dtypes.int32)
        return fault._checked(fault, TensorError, message).eq(0).where(self, 0)

    def qr(self: T, mode: str = "complete") -> tuple[T, T]:
        """An orthogonal Q and an upper triangular R whose product is this matrix.

        Q is square, or if `mode` is "reduced" has no more columns than this matrix.
        """
        if mode not in ("complete", "reduced"):
            raise TensorError(f"mode must be 'complete' or 'reduced', not {mode!r}")
        x, (rows, columns, count) = self._widened(), self._sides()
        inner = rows if mode == "complete" else count
        q, r = x._for_each_matrix(rows, inner), x._for_each_matrix(inner, columns)
        q, r, _ = x._lapack("qr", [q, r, x._for_each_matrix(count, dtype=dtypes.int8)])
        if not least(columns):  # with none, nothing is reflected
            q = (x._as_tensor(columns).eq(0) & q._diagonal_numbers().eq(0)).where(1, q)
        return self._narrowed(q), self._narrowed(r)

    def _completed(self: T) -> T:
        """These orthonormal columns, and as many more as make a square."""
        return self.cat(self.qr()[0][..., self.shape[-1] :], dim=-1)

    def svd(self: T, full_matrices: bool = True) -> tuple[T, T, T]:
        """U, the singular values from the largest down, and V transposed.

        U and V are square, or without `full_matrices` have a column for each value.
        """
        x, (rows, columns, count) = self._widened(), self._sides()
        shapes = (rows, count), (count,), (count, columns)
        u, values, vt = x._lapack("svd", [x._for_each_matrix(*shape) for shape in shapes])
        if full_matrices and count is not rows:
            u = u._completed()
        if full_matrices and count is not columns:
            vt = vt.transpose(-1, -2)._completed().transpose(-1, -2)
        return self._narrowed(u), self._narrowed(values), self._narrowed(vt)

    def eigh(self: T) -> tuple[T, T]:
        """The eigenvalues from the smallest up, and a column of eigenvector for each.

        The matrix is taken to be symmetric, and only its lower triangle is read.
        """
        x, side = self._widened(), self._side()
        values, vectors = x._lapack("eigh", [x._for_each_matrix(side), x])
        return self._narrowed(values), self._narrowed(vectors)

    def cholesky(self: T, upper: bool = False) -> T:
        """The lower triangular L for which this positive definite matrix is `L @ L.T`.

        Only its lower triangle is read. With `upper`, that is the upper one, and this gives L.T.
        """
        self._side()
        if upper:
            return self.transpose(-1, -2).cholesky().transpose(-1, -2)
        x = self._widened()
        lower, faults = x._lapack("cholesky", [x, x._for_each_matrix(dtype=dtypes.int32)])
        message = "cholesky() needs positive definite matrices, but got {} that are not"
        return self._narrowed(lower._unless_faulty(faults, message))._alias()

    def solve(self: T, b: T) -> T:
        """The x for which `self @ x` is `b`, which is a vector or has a column for each system.

        Leading axes broadcast.
        """
        b, side = self._as_tensor(b), self._side()
        if b.shape[-2:][:1] != (side,):
            raise TensorError(f"cannot solve systems of shape {self.shape} for {b.shape}")
        if b.ndim == 1:
            return self.solve(b.unsqueeze(-1)).squeeze(-1)
        if self.ndim == 2 < b.ndim:  # one factorisation serves all
            columns = b.transpose(-1, -2)
            found = self.solve(columns.flatten(0, -2).T)
            return found.T.reshape(columns.shape).transpose(-1, -2)
        given = self._cast(least_upper_dtype(self.dtype, b.dtype))
        batch, a = broadcast_shape(self.shape[:-2], b.shape[:-2]), given._widened()
        a, b = a.expand(*batch, side, side), b._cast(a.dtype).expand(*batch, *b.shape[-2:])
        x, faults = a._lapack("solve", [b, a._for_each_matrix(dtype=dtypes.int32)], b)
        message = "solve() needs matrices that are not singular, but got {} that are"
        return given._narrowed(x._unless_faulty(faults, message))._alias()

    def det(self: T) -> T:
        """The determinant. Its gradient is NaN where the matrix is singular."""
        x, side = self._widened(), self._side()
        (det,) = x._lapack("det", [x._for_each_matrix()])
        return self._narrowed(det if least(side) else x._as_tensor(side).eq(0).where(1, det))

    def newton_schulz(self: T, steps: int, params: Sequence[float], eps: float = 1e-07) -> T:
        """Approaches the nearest orthogonal matrix.

        After dividing by the Frobenius norm plus `eps`, each step applies the odd polynomial with
        the coefficients `params` to the singular values.
        """
        if self.ndim < 2 or not len(params):
            raise TensorError(f"expected a matrix and coefficients, not {self.shape} and {params}")
        if self.shape[-2] > self.shape[-1]:
            return self.transpose(-1, -2).newton_schulz(steps, params, eps).transpose(-1, -2)
        x = self._widened()
        x = x / (x.square().sum((-2, -1), keepdim=True).sqrt() + eps)
        for _ in range(steps):
            gram, total = x @ x.transpose(-1, -2), x * params[-1]
            for coefficient in params[-2::-1]:
                total = gram @ total + x * coefficient
            x = total
        return self._narrowed(x)
