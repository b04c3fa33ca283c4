"""Reductions, running reductions, softmax and sorting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from uopc import Tensor, dtypes
from uopc.onnx._ops.shapes import axis_in
from uopc.onnx._table import op
from uopc.onnx._values import Ints

_Reduction = Callable[[Tensor, Ints, bool], Tensor]


def _reduction(name: str, function: _Reduction) -> None:
    @op(f"Reduce{name}")
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = {axis_in(axis, x.ndim) for axis in axes or ()}
        every = range(0 if noop_with_empty_axes else x.ndim)
        result = function(x, sorted(chosen or every), bool(keepdims))
        return result if result.dtype is x.dtype else result.cast(x.dtype)


def _real(x: Tensor) -> Tensor:
    return x._widened() if x.is_floating_point() else x.double()


def _wide(x: Tensor) -> Tensor:
    return x._widened() if x.is_floating_point() else x


def _mean(x: Tensor, axes: Ints, keepdim: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keepdim)
    return x.sum(axes, keepdim).idiv(math.prod(x.shape[axis] for axis in axes))


def _extreme(x: Tensor, axes: Ints, keepdim: bool, is_max: bool) -> Tensor:
    if any(x.shape[axis] == 0 for axis in axes):
        identity = dtypes.min(x.dtype) if is_max else dtypes.max(x.dtype)
        return x.sum(axes, keepdim).full_like(identity, x.dtype)
    return x.max(axes, keepdim) if is_max else x.min(axes, keepdim)


_reduction("Sum", Tensor.sum)
_reduction("Prod", Tensor.prod)
_reduction("Mean", _mean)
_reduction("Max", functools.partial(_extreme, is_max=True))
_reduction("Min", functools.partial(_extreme, is_max=False))
_reduction("L1", lambda x, *how: x.abs().sum(*how))
_reduction("L2", lambda x, *how: _real(x).norm(2, *how))
_reduction("SumSquare", lambda x, *how: _wide(x).square().sum(*how))
_reduction("LogSum", lambda x, *how: _real(x).sum(*how).log())
_reduction("LogSumExp", lambda x, *how: _real(x).logsumexp(*how))


def _place_of(name: str, first: Callable[[Tensor, int, bool], Tensor]) -> None:
    @op(name)
    def place(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = first(x.flip(axis) if select_last_index else x, axis, bool(keepdims))
        return (-found + (x.shape[axis] - 1) if select_last_index else found).cast(dtypes.int64)


_place_of("ArgMax", Tensor.argmax)
_place_of("ArgMin", Tensor.argmin)


def _running(name: str, scan: Callable[..., Tensor], identity: int) -> None:
    @op(name)
    def running(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = axis_in(axis, x.ndim)
        x = x.flip(axis) if reverse else x
        if exclusive:
            shift = [(int(i == axis), 0) for i in range(x.ndim)]
            x = x.pad(shift, value=identity).shrink_to(x.shape)
        totals = scan(x, axis, x.dtype)
        return totals.flip(axis) if reverse else totals


_running("CumSum", Tensor.cumsum, 0)
_running("CumProd", Tensor.cumprod, 1)


@op("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return x.logcumsumexp(axis)


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> range:
    """Until opset 13, all the axes from `axis` on count as one."""
    first = axis_in((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
    return range(first, x.ndim if opset < 13 else first + 1)


@op("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return x.softmax(_softmax_axes(x, axis, opset))


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    """The largest term is left out of the sum, since ONNX wants the digits of results near 0."""
    wide, axes = x._widened(), tuple(_softmax_axes(x, axis, opset))
    shifted = wide - wide._peak(axes)
    is_peak = shifted.eq(0).cast(wide.dtype)
    rest = (shifted.exp() - is_peak).sum(axes, True) + (is_peak.sum(axes, True) - 1)
    return x._narrowed(shifted - rest.log1p())


@op("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    axes = _softmax_axes(x, axis, opset)
    if 0 in x.shape:
        return x
    rows = x.flatten(axes[0], axes[-1])
    is_first_largest = rows._positions(axes[0]).eq(rows.argmax(axes[0], keepdim=True))
    return is_first_largest.cast(x.dtype).reshape(x.shape)


@op("TopK")
def top_k(
    x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    values, places = x.topk(k, axis, bool(largest))
    return values, places.cast(dtypes.int64)


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis_in(axis, x.ndim))
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True, dim=axis)
    firsts = inverse._first_places(len(counts))
    if not sorted:
        firsts, order = firsts.sort()
        values = values[(*[slice(None)] * axis, order)]
        inverse, counts = order.argsort()[inverse], counts[order]
    return values, *(each.cast(dtypes.int64) for each in (firsts, inverse, counts))
