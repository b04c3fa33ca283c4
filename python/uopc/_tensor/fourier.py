"""Fourier transforms. A complex tensor has its real and imaginary parts in a last axis of 2."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from uopc._core import TensorBase, TensorError
from uopc._tensor.base import T, in_standard_mode

_Array = np.ndarray[Any, Any]
# The longest transforms that are one product with a matrix.
_DIRECT, _DIRECT_PRIME = 32, 256


@in_standard_mode
def _roots(powers: _Array, n: int) -> _Array:
    """Of exp(-2 pi i / n), as pairs. Quarter turns are exact, so zeros come out as zeros."""
    quarters, rest = np.divmod(powers % n * 4, n)
    roots = np.exp(rest * (-0.5j * np.pi / n)) * np.array([1, -1j, -1, 1j])[quarters]
    return np.stack([roots.real, roots.imag], -1)


@in_standard_mode
def _beside(x: T, table: _Array) -> T:
    """Rounded on the host, since a device may lack float64."""
    return x._as_tensor(table.astype(x.dtype.fmt))


def _conjugate(x: T) -> T:
    return x._positions(x.ndim - 1).eq(0).where(x, -x)


def _times(x: T, y: T) -> T:
    turned = _conjugate(y).flip(-1)
    return x * y if x.shape[-1] == 1 else x[..., :1] * y + x[..., 1:] * turned


def _transform(x: T) -> T:
    """Of (signals, n, 2), or of (signals, n, 1) if they are real."""
    count, n, parts = x.shape
    rows = next(size for size in range(math.isqrt(n), 0, -1) if n % size == 0)
    if n <= (_DIRECT_PRIME if rows == 1 else _DIRECT):
        roots = _roots(np.outer(np.arange(n), np.arange(n)), n)
        matrix = np.stack([roots, roots[..., ::-1] * [-1, 1]][:parts], 1).reshape(n * parts, n * 2)
        return (x.flatten(1).contiguous() @ _beside(x, matrix)).reshape(count, n, 2)
    if rows == 1:
        return _by_convolution(x)
    # Cooley and Tukey's: transform down a matrix, turn each element, and transform across.
    columns = n // rows
    x = x.reshape(count, rows, columns, parts).transpose(1, 2)
    x = _transform(x.flatten(0, 1)).reshape(count, columns, rows, 2)
    turns = _roots(np.outer(np.arange(columns), np.arange(rows)), n)
    x = _times(x, _beside(x, turns)).transpose(1, 2)
    x = _transform(x.flatten(0, 1)).reshape(count, rows, columns, 2)
    return x.transpose(1, 2).flatten(1, 2)


def _by_convolution(x: T) -> T:
    """Bluestein's, for a prime length: a convolution with a chirp, at a power of two."""
    n = x.shape[1]
    length = 1 << (2 * n - 2).bit_length()
    chirp = _beside(x, _roots(np.arange(n) ** 2, 2 * n)).unsqueeze(0)
    response = _conjugate(chirp.pad_to(None, length - n + 1, None).cat(chirp[:, 1:].flip(1), dim=1))
    spectrum = _times(_transform(_times(x, chirp).pad_to(None, length, None)), _transform(response))
    return _times(_inverse(spectrum)[:, :n], chirp)


def _inverse(x: T) -> T:
    return _conjugate(_transform(_conjugate(x))) / x.shape[1]


class Fourier(TensorBase):
    def _signals_last(self: T, dim: int, parts: int) -> tuple[T, int]:
        """With the axis `dim` swapped to just before the parts, and that axis."""
        if self.ndim < 2 or self.shape[-1] != parts:
            raise TensorError(f"complex signals have a last axis of 2, unlike {self.shape}")
        axis = self[..., 0]._axis(dim)
        return self._widened().transpose(axis, -2), axis

    def _transformed(self: T, n: int | None, is_inverse: bool) -> T:
        *batch, old, parts = self.shape
        if (n := operator.index(old if n is None else n)) < 1:
            raise TensorError(f"a Fourier transform needs a length of at least 1, not {n}")
        x = self.reshape(math.prod(batch), old, parts).pad((None, (0, n - old), None))
        return (_inverse(x) if is_inverse else _transform(x)).reshape(*batch, n, 2)

    def fft(self: T, n: int | None = None, dim: int = -1) -> T:
        """The Fourier transform of complex signals, which have their parts in a last axis of 2.

        `dim` does not count that axis. They are first cut, or padded with zeros, to `n` values.
        """
        x, axis = self._signals_last(dim, 2)
        return self._narrowed(x._transformed(n, False).transpose(axis, -2))

    def ifft(self: T, n: int | None = None, dim: int = -1) -> T:
        """The inverse of fft()."""
        x, axis = self._signals_last(dim, 2)
        return self._narrowed(x._transformed(n, True).transpose(axis, -2))

    def rfft(self: T, n: int | None = None, dim: int = -1) -> T:
        """The first `n // 2 + 1` values of fft() for real signals. It adds the axis of parts."""
        self._length(dim)
        x, axis = self.unsqueeze(-1)._signals_last(dim, 1)
        x = x._transformed(n, False)
        return self._narrowed(x[..., : x.shape[-2] // 2 + 1, :].transpose(axis, -2))

    def irfft(self: T, n: int | None = None, dim: int = -1) -> T:
        """The inverse of rfft(): real signals of `n` values, by default an even number."""
        x, axis = self._signals_last(dim, 2)
        n = 2 * (x.shape[-2] - 1) if n is None else operator.index(n)
        # Each value but the first and the middle one stands for its mirror image too.
        x = x[..., : n // 2 + 1, :]
        places = x._positions(x.ndim - 2)
        x = (places.eq(0) | (places * 2).eq(n)).where(x, x * 2)
        return self._narrowed(x._transformed(n, True).transpose(axis, -2)[..., 0])
