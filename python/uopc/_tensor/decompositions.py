"""Matrix decompositions over the last two axes.

They take a fixed number of steps, and so stay lazy and can be differentiated. What changes from
step to step is given as data, so that all steps share their kernels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from uopc._core import TensorBase
from uopc._tensor.base import T
from uopc.dtype import dtypes


def _pairings(count: int) -> Iterator[np.ndarray[Any, Any]]:
    """Rounds in which every two indices are partners once. One without a partner has itself."""
    for total in range(count):
        yield ((total - np.arange(count)) % count).astype(np.int32)


class Decompositions(TensorBase):
    def _identity(self: T, rows: int, columns: int) -> T:
        identity = self.eye(rows, columns, dtype=self.dtype, device=self.device)
        return identity.expand(*self.shape[:-2], rows, columns)

    def _unit_scaled(self: T) -> tuple[T, T]:
        """Divided by its largest magnitude, so that squares stay in range; and that divisor."""
        if self.ndim < 2:
            raise ValueError(f"the shape {self.shape} is not that of a matrix")
        x = self._widened()
        scale = x.abs()._peak((x.ndim - 2, x.ndim - 1))
        scale = scale.where(scale, 1)
        return (x / scale).contiguous(), scale

    def _reflected(self: T, normal: T) -> T:
        return (self - 2 * normal * (normal * self).sum(-2, keepdim=True)).contiguous()

    def _householder(self: T, columns: int) -> tuple[T, T]:
        """So many columns of Q, and R."""
        r, normals = self, []
        rows = self._frame(-1, 1)._positions(self.ndim - 2)
        signs = rows.ones_like(dtype=self.dtype)
        for step in range(min(self.shape[-2:])):
            at = self._as_tensor(np.int32(step))
            column = (rows < at).where(0, r._take(self.ndim - 1, at.expand(rows.shape)))
            column, _ = column._unit_scaled()
            length = column.square().sum(-2, keepdim=True)._root_flat_at_zero()
            normal = rows.eq(at).where(column + (column < 0).where(-length, length), column)
            normal = normal.normalize(dim=-2).contiguous()
            # LAPACK does not reflect a column that is already reduced. Undoing it keeps the slope.
            is_reduced = ~(rows > at).where(column, 0).any(-2, keepdim=True) & length.ne(0)
            signs = (is_reduced & rows.eq(at)).where(-1, signs).contiguous()
            r = r._reflected(normal)
            normals.append(normal)
        q = self._identity(self.shape[-2], columns) * signs
        for normal in reversed(normals):
            q = q._reflected(normal)
        return q, (r * signs).triu()

    def qr(self: T) -> tuple[T, T]:
        """A square orthogonal Q and an upper triangular R whose product is this matrix."""
        x, scale = self._unit_scaled()
        q, r = x._householder(x.shape[-2])
        return self._narrowed(q), self._narrowed(r * scale)

    def _orthogonalized(self: T) -> tuple[T, T]:
        """Rotates pairs of rows until they are orthogonal. Also gives the whole rotation."""
        count, width = self.shape[-2:]
        both = self.cat(self._identity(count, count), dim=-1).contiguous()
        own = both._positions(self.ndim - 2)
        rounds = [self._as_tensor(partners).reshape(count, 1) for partners in _pairings(count)]
        for partners in rounds * (count.bit_length() + 7 if count > 1 else 0):
            other = both._take(self.ndim - 2, partners.expand(both.shape))
            x, y, places = both[..., :width], other[..., :width], own[..., :1]
            # Written so that partners compute exactly opposite angles.
            gap = ((x - y) * (x + y)).sum(-1, keepdim=True)
            overlap = places.eq(partners).where(0, 2 * (x * y).sum(-1, keepdim=True))
            size = gap.detach().abs().maximum(overlap.detach().abs())
            is_tiny = size < math.ldexp(1, 26 - 2 ** (dtypes.finfo(self.dtype)[0] - 1))
            size = is_tiny.where(1, size)
            is_larger = is_tiny | gap.eq(0).where(places < partners, gap > 0)
            gap, overlap = is_tiny.where(1, gap / size), is_tiny.where(0, overlap / size)
            radius = (gap * gap + overlap * overlap).sqrt()
            tangent = (overlap / (gap + is_larger.where(radius, -radius))).contiguous()
            both = ((both + tangent * other) / (1 + tangent * tangent).sqrt()).contiguous()
        return both[..., :width], both[..., width:]

    def svd(self: T, full_matrices: bool = True) -> tuple[T, T, T]:
        """U, the singular values from the largest down, and V transposed, by Jacobi's method.

        U and V are square, or without `full_matrices` have a column for each value.
        """
        x, scale = self._unit_scaled()
        rows, count = x.shape[-2:]
        if rows < count:
            v, values, u = self.transpose(-1, -2).svd(full_matrices)
            return u.transpose(-1, -2), values, v.transpose(-1, -2)
        # The rows of R are much nearer to orthogonal than the columns of the matrix are.
        q, r = x._householder(rows if full_matrices else count)
        rotated, rotation = r[..., :count, :]._orthogonalized()
        values, order = rotated.square().sum(-1)._root_flat_at_zero().sort(descending=True)
        order = order.unsqueeze(-1).expand(rotated.shape)
        rotated, rotation = (part._take(x.ndim - 2, order) for part in (rotated, rotation))
        # Dividing by the values would fail where they are 0.
        v, lengths = rotated.transpose(-1, -2)._householder(count)
        v = (lengths.diagonal(0, -2, -1).unsqueeze(-2) < 0).where(-v, v)
        u = (q[..., :count] @ rotation.transpose(-1, -2)).cat(q[..., count:], dim=-1)
        values = values * scale.squeeze(-1)
        return self._narrowed(u), self._narrowed(values), self._narrowed(v.transpose(-1, -2))

    def newton_schulz(self: T, steps: int, params: Sequence[float], eps: float = 1e-07) -> T:
        """Approaches the nearest orthogonal matrix.

        After dividing by the Frobenius norm plus `eps`, each step applies the odd polynomial with
        the coefficients `params` to the singular values.
        """
        if self.ndim < 2 or not len(params):
            raise ValueError(f"expected a matrix and coefficients, not {self.shape} and {params}")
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
