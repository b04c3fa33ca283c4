"""Reading and adding at places that integers choose."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from uopc._numpy.functions.common import (
    along,
    are_plain,
    dtype_of,
    require,
    step_of,
    strong,
    tensor_of,
)
from uopc._numpy.handing import is_deferred
from uopc._numpy.table import computes, spells
from uopc.tensor import Tensor

_MOST_EDGES = 32  # that are uneven, and still quicker to search than the values are to sort
_COMBINATIONS: dict[Any, str] = {np.add: "sum", np.subtract: "sum", np.multiply: "prod"}
_COMBINATIONS |= {np.maximum: "amax", np.minimum: "amin"}


def _integers(indices: Any) -> Tensor:
    places = tensor_of(indices)
    require(dtype_of(places).kind in "iu" and np.can_cast(dtype_of(places), np.intp))
    return places


@computes(np.take, is_checked=True)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Tensor:
    (x, axis), places = along(tensor_of(a), axis), _integers(indices)
    require(mode in ("raise", "wrap", "clip"))
    if mode != "raise":
        size = x.shape[axis]
        places = places.long() % size if mode == "wrap" else places.long().clip(0, size - 1)
    taken: Tensor = x[(slice(None),) * axis + (places,)]
    return taken


@computes(np.take_along_axis, is_checked=True)
def _take_along_axis(arr: Tensor, indices: Tensor, axis: Any) -> Tensor:
    x, axis = along(arr, axis)
    require(indices.ndim == x.ndim)
    key = [
        Tensor.arange(size).reshape([-1 if j == i else 1 for j in range(x.ndim)])
        for i, size in enumerate(x.shape)
    ]
    key[axis] = _integers(indices)
    return x[tuple(key)]


@spells(np.ufunc.outer)
def _outer(ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    require(ufunc.nin == 2 and not ufunc.signature and are_plain(a, b))
    require(np.ndim(a) and np.ndim(b))
    return ufunc(a[(..., *[None] * b.ndim)], b)


def _copy_after_at(ufunc: np.ufunc, a: Any, key: Any, values: Any) -> Any:
    ufunc.at(a := a.copy(), key, values)
    return a


@step_of(np.ufunc.at, _copy_after_at, is_checked=True)
def _combined_at(ufunc: np.ufunc, a: Tensor, key: Any, values: Tensor) -> Tensor:
    places = Tensor.arange(a.numel()).reshape(a.shape)[key]
    values = values.cast(a.dtype).expand(places.shape).reshape(-1)
    values = -values if ufunc is np.subtract else values
    flat = a.reshape(-1).scatter_reduce(0, places.reshape(-1), values, _COMBINATIONS[ufunc])
    return flat.reshape(a.shape)


@spells(np.ufunc.at, is_for_gradients=True)
def _at(ufunc: np.ufunc, a: Any, key: Any, values: Any, /) -> None:
    require(ufunc in _COMBINATIONS and is_deferred(a) and a.dtype.kind == "f" and are_plain(values))
    a[...] = _combined_at(ufunc, a, key, values if hasattr(values, "dtype") else np.array(values))


def _totals(places: Tensor, weights: Tensor | None, length: int) -> Tensor:
    terms = tensor_of(1, np.intp) if weights is None else weights.double().reshape(-1)
    zeros = Tensor.zeros(length, dtype=terms.dtype)
    return zeros.scatter_reduce(0, places.reshape(-1), terms, "sum")


_counted = step_of(np.bincount, lambda *args: np.bincount(*args))(_totals)


@spells(np.bincount, is_for_gradients=True)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    require(is_deferred(weights) and are_plain(x, weights) and np.ndim(x) == 1 and x.size)
    require(x.shape == weights.shape and x.dtype.kind in "iu" and np.can_cast(x.dtype, np.intp))
    require(x.min() >= 0 and minlength >= 0)
    return _counted(x, weights, max(int(x.max()) + 1, operator.index(minlength)))


def _among_even(a: Tensor, edges: Tensor) -> Tensor:
    """As searchsorted() to the right, but NaN is first. A guess is at most one bin out."""
    low, high, count = edges[0].double(), edges[-1].double(), len(edges) - 1
    guess = ((a.double() - low) / (high - low) * count).detach()
    guess = (guess > 0).where(guess, 0).minimum(count).int().clip(0, count - 1)
    return a.isnan().where(0, guess + (a >= edges[guess]).int() + (a >= edges[guess + 1]).int())


@step_of(np.histogram, lambda a, edges, weights, _: np.histogram(a, edges, weights=weights)[0])
def _binned(a: Tensor, edges: Tensor, weights: Tensor | None, is_even: bool) -> Tensor:
    a, edges = strong(a, edges)
    # The first and last totals are of what is outside, and the last edge is inside.
    places = _among_even(a, edges) if is_even else edges.searchsorted(a, "right")
    places = (a == edges[-1]).where(len(edges) - 1, places)
    totals = _totals(places, weights, len(edges) + 1)[1:-1]
    return totals if weights is None else totals.cast(weights.dtype)


@spells(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    require(is_deferred(a) and are_plain(a) and a.size and a.dtype.kind != "b")
    require(not isinstance(bins, str), "its bins are estimated")
    is_even = isinstance(bins, int | np.integer)
    if weights is not None:
        require(is_even and are_plain(weights) and np.shape(weights) == a.shape)
        require(weights.dtype.kind == "f")
    ends = np.array([a.min(), a.max()] if is_even and range is None else [0], a.dtype)
    edges = bins if is_deferred(bins) else np.histogram_bin_edges(ends, bins, range)
    require(are_plain(edges) and edges.ndim == 1 and len(edges) > 1)
    require((edges[1:] >= edges[:-1]).all())
    require(is_even or len(edges) <= _MOST_EDGES or a._deferral.tape, "NumPy is quicker")
    if is_even:
        values = edges.astype(float)
        errors = values - np.linspace(values[0], values[-1], len(values))
        is_even = bool(abs(errors).max() < np.diff(values).min() / 4)
    counts = _binned(a, edges, weights, is_even)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
