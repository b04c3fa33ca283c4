"""Searching, sorting and sets. Sorts are always stable, and distinct values come in order."""

from __future__ import annotations

from typing import Any, NamedTuple

from uopc._core import TensorError
from uopc.array_api._array import Array, Axes, array, default_int, indices_like, promoted
from uopc.dtype import dtypes
from uopc.tensor import Tensor

__all__ = """
    argmax argmin argsort count_nonzero isin nonzero searchsorted sort unique_all unique_counts
    unique_inverse unique_values where
""".split()


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return indices_like(array(x).argmax(axis, keepdims))


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return indices_like(array(x).argmin(axis, keepdims))


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    x = array(x)
    return x.cast(dtypes.bool).sum(axis, keepdims, default_int(x.device))


def nonzero(x: Tensor, /) -> tuple[Array, ...]:
    x = array(x)
    if not x.ndim:
        raise TensorError("nonzero() needs at least one axis")
    return tuple(map(indices_like, x._true_places(None)._unravelled(x.shape)))


def searchsorted(
    x1: Tensor, x2: Any, /, *, side: str = "left", sorter: Tensor | None = None
) -> Array:
    ordered, wanted = promoted(x1, x2)
    return indices_like((ordered if sorter is None else ordered[sorter]).searchsorted(wanted, side))


def where(condition: Tensor, x1: Any, x2: Any, /) -> Array:
    chosen = array(condition)
    _, a, b = promoted(chosen.cast(dtypes.bool), x1, x2)
    return chosen.where(a, b)


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    return indices_like(array(x).argsort(axis, descending))


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return array(array(x).sort(axis, descending)[0])


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    wanted, known = (x.detach() for x in promoted(x1, x2))
    if not known.numel():
        return wanted.const_like(invert, dtypes.bool)
    known = sort(known.flatten())
    nearest = known._gather([known.searchsorted(wanted).minimum(len(known) - 1)])
    return nearest.ne(wanted) if invert else nearest.eq(wanted)


def unique_all(x: Tensor, /) -> UniqueAll:
    """Unlike in Tensor.unique(), each NaN is distinct."""
    x = array(x)
    values, order = x.flatten().sort()
    is_first = values[1:].ne(values[:-1]).pad((min(len(values), 1), 0), value=True)
    starts = is_first._true_places(None)
    ends = starts[1:].pad((0, min(len(starts), 1)), value=len(values))
    inverse = order.zeros_like().scatter(0, order, is_first.cumsum() - 1).reshape(x.shape)
    places = order._gather([starts]), inverse, ends - starts
    return UniqueAll(array(values._gather([starts])), *map(indices_like, places))


def unique_counts(x: Tensor, /) -> UniqueCounts:
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Tensor, /) -> Array:
    return unique_all(x).values
