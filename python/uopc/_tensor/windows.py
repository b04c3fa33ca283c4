"""Convolutions, pools and resampling, over any number of trailing axes.

A stride or dilation is one number, or one for each axis. So is padding, which may also be flat
pairs that start from the last axis, as in pad().
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from uopc._core import Ops, TensorBase, TensorError, UOp, convolve, is_gpu, mark_windows, resample
from uopc._tensor.base import (
    FLOATS,
    T,
    accumulator,
    gathered,
    most,
    numbers,
    plain,
    result_type,
    smaller,
)
from uopc._tensor.taps import MODES, NEAREST, Grid, cubic, filtered, linear_bytes, picked, turn_of
from uopc.dtype import ConstType, DType, DTypeLike, dtypes, least_upper_dtype

_Sizes = int | Sequence[int]
_Pairs = list[tuple[int, int]]
_ANTIALIAS_SLOPE = -0.5  # of the cubic, as in PyTorch and Pillow


def _each(given: _Sizes, count: int, name: str, least: int = 1) -> tuple[int, ...]:
    if type(given) is int and given >= least and count:
        return (given,) * count
    sizes = tuple(map(operator.index, gathered(given, ())))
    if len(sizes) not in (1, count) or min(sizes) < least:
        raise TensorError(f"{name} must be 1 or {count} integers of at least {least}, not {given}")
    return sizes * (count // len(sizes))


def _padding(given: _Sizes, count: int) -> _Pairs:
    if type(given) is int:
        return [(given, given)] * count
    sizes = tuple(map(operator.index, gathered(given, ())))
    if len(sizes) == 2 * count:
        return list(zip(sizes[-2::-2], sizes[::-2], strict=True))
    if len(sizes) not in (1, count):
        raise TensorError(f"padding must be 1, {count} or {2 * count} integers, not {given}")
    return [(size, size) for size in sizes * (count // len(sizes))]


class _Windows(NamedTuple):
    lengths: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: _Pairs

    @classmethod
    def of(
        cls, kernel: _Sizes, stride: _Sizes | None, dilation: _Sizes, padding: _Sizes
    ) -> _Windows:
        count = len(kernel) if isinstance(kernel := plain(kernel), (tuple, Sequence)) else 2
        lengths = _each(kernel, count, "the kernel's size")
        strides = lengths if stride is None else _each(stride, count, "stride")
        return cls(lengths, strides, _each(dilation, count, "dilation"), _padding(padding, count))

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * d + 1 for n, d in zip(self.lengths, self.dilations, strict=True)]

    def check_fit(self, shape: tuple[int, ...]) -> None:
        first = len(shape) - len(self.lengths)
        fits = first >= 0
        for size, n, gap, (before, after) in zip(
            shape[first:], self.lengths, self.dilations, self.padding, strict=False
        ):
            fits &= most(size) + before + most(after) > (n - 1) * gap
        if not fits:
            raise TensorError(
                f"a window that spans {tuple(self.spans)} does not fit in the shape "
                f"{shape} padded by {self.padding}"
            )

    @property
    def slides(self) -> tuple[tuple[int, ...], ...]:
        """For each axis: the stride, the dilation, and the padding before and after."""
        axes = zip(self.strides, self.dilations, self.padding, strict=True)
        return tuple([(step, gap, *pair) for step, gap, pair in axes])

    def covered(self, counts: Sequence[int]) -> tuple[int, ...]:
        """The sizes, without padding, over which as many windows as the last `counts` run."""
        axes = zip(
            counts[-len(self.lengths) :], self.strides, self.spans, self.padding, strict=True
        )
        return tuple((count - 1) * step + span - sum(pair) for count, step, span, pair in axes)

    def rounded_up(self, shape: tuple[int, ...]) -> _Windows:
        """With padding for a last, partial window, unless that would start in the padding."""
        padding = []
        for size, span, step, (before, after) in zip(
            shape[-len(self.lengths) :], self.spans, self.strides, self.padding, strict=False
        ):
            last = smaller(
                (size + before + after - span + step - 1) // step, (size + before - 1) // step
            )
            padding.append((before, -smaller(-after, size + before - span - last * step)))
        return self._replace(padding=padding)


def _grid(old: int, new: int, mode: str, align_corners: bool) -> Grid:
    if mode in NEAREST:
        return 2 * old, old if mode == "nearest-exact" else 0, 2 * new
    return (old - 1, 0, max(new - 1, 1)) if align_corners else (2 * old, old - new, 2 * new)


def _antialiased(x: T, axis: int, new: int, grid: Grid, mode: str) -> T:
    step, start, unit = map(operator.index, grid)
    units = x.arange(new, device=x.device, dtype=dtypes.int64) * step + start
    slope = _ANTIALIAS_SLOPE if mode == "cubic" else None
    return filtered(x, axis, units.cast(x.dtype) / unit, slope, max(step / unit, 1), True)


def _averaged(x: T, axis: int, new: int) -> T:
    if new == 1:
        return x.mean(axis, keepdim=True)
    old = operator.index(x.shape[axis])
    if old % new == 0:
        return x.unflatten(axis, (new, old // new)).mean(axis + 1)
    bounds = x.arange(new, device=x.device, dtype=dtypes.int64).unsqueeze(1) * old
    starts, ends = bounds.idiv(new), (bounds + (old + new - 1)).idiv(new)
    taps = starts + x.arange(old // new + 2, device=x.device)
    after = (1,) * (x.ndim - 1 - axis)
    read = picked(x, axis, taps.flatten()).unflatten(axis, taps.shape)
    sums = (taps < ends).reshape(taps.shape + after).where(read, 0).sum(axis + 1)
    return sums / (ends - starts).cast(x.dtype).reshape(new, *after)


class Windows(TensorBase):
    def _windows(self: T, windows: _Windows, fill: ConstType = 0) -> T:
        """The trailing axes count windows, and as many more run over each."""
        windows.check_fit(self.shape)
        x = self._unfolded(windows)
        # Filled after unfolding, a padded copy is never worth storing.
        if fill != 0 and any(pair != (0, 0) for pair in windows.padding):
            inside = self._full(self.device, dtypes.bool, True, self.shape)._unfolded(windows)
            is_size = isinstance(fill, UOp)
            x = inside.where(x, fill if is_size else self._full(self.device, self.dtype, fill, ()))
        return mark_windows(x, self, windows.slides)

    def _pool(self: T, k_: Sequence[int], stride: _Sizes = 1, dilation: _Sizes = 1) -> T:
        """_windows() with no padding, under the name by which tinygrad's models call it."""
        return self._windows(_Windows.of(k_, stride, dilation, 0))

    def _unfolded(self: T, windows: _Windows) -> T:
        x, first = self, self.ndim - len(windows.lengths)
        if any(pair != (0, 0) for pair in windows.padding):
            x = x._padded([(0, 0)] * first + windows.padding)
        for axis, window in enumerate(zip(*windows[:3], strict=True), first):
            x = x._move(Ops.UNFOLD, (axis, *window))
        return x

    def _check_filters(self: T, weight: T, groups: int, is_transposed: bool) -> None:
        if not (
            self.ndim == weight.ndim >= 3
            and groups > 0
            and weight.shape[0] % groups == 0
            and self.shape[1] == (weight.shape[0] if is_transposed else weight.shape[1] * groups)
        ):
            raise TensorError(
                f"weights of shape {weight.shape} in {groups} groups do not suit an input of "
                f"shape {self.shape}"
            )

    def conv2d(
        self: T,
        weight: T,
        bias: T | None = None,
        groups: int = 1,
        stride: _Sizes = 1,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        dtype: DTypeLike | None = None,
        *,
        acc_dtype: DTypeLike | None = None,
    ) -> T:
        """Correlates (batch, channels, ...) with weights of (outputs, channels / groups, ...).

        The batch axis may be left out.
        """
        dtype = result_type(dtype, acc_dtype)
        x, w, result = self._factors(weight, dtype)
        if x.ndim == w.ndim - 1 >= 2:
            arguments = (weight, bias, groups, stride, dilation, padding, dtype)
            return self.unsqueeze(0).conv2d(*arguments)[0]
        self._check_filters(weight, groups, is_transposed=False)
        windows = _Windows.of(w.shape[2:], stride, dilation, padding)
        windows.check_fit(x.shape)
        if bias is not None and dtype is None:
            result = least_upper_dtype(result, bias.dtype)
        geometry = (operator.index(groups), is_gpu(x.device), *windows.slides)
        return convolve(x, w, geometry, False)._biased(bias, result)

    def _biased(self: T, bias: T | None, result: DType) -> T:
        if bias is None:
            return self._cast(result)
        outputs = self.shape[1]
        if bias.shape != (outputs,):
            raise TensorError(f"a bias of shape {bias.shape} does not suit {outputs} outputs")
        return (self + bias._move(Ops.RESHAPE, (outputs, *[1] * (self.ndim - 2))))._cast(result)

    def conv_transpose2d(
        self: T,
        weight: T,
        bias: T | None = None,
        groups: int = 1,
        stride: _Sizes = 1,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        output_padding: _Sizes = 0,
    ) -> T:
        """The transpose of conv2d(), with weights of (channels, outputs / groups, ...)."""
        if self.ndim == weight.ndim - 1 >= 2:
            arguments = (weight, bias, groups, stride, dilation, padding, output_padding)
            return self.unsqueeze(0).conv_transpose2d(*arguments)[0]
        self._check_filters(weight, groups, is_transposed=True)
        windows = _Windows.of(weight.shape[2:], stride, dilation, padding)
        extra = _each(output_padding, self.ndim - 2, "output_padding", least=0)
        cropped = zip(windows.padding, extra, strict=True)
        windows = windows._replace(padding=[(pair[0], pair[1] - more) for pair, more in cropped])
        x, w, result = self._factors(weight, None)
        result = result if bias is None else least_upper_dtype(result, bias.dtype)
        geometry = (operator.index(groups), is_gpu(x.device), *windows.slides)
        return convolve(x, w, geometry, True)._biased(bias, result)

    def avg_pool2d(
        self: T,
        kernel_size: _Sizes = (2, 2),
        stride: _Sizes | None = None,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> T:
        """The mean of each window. `ceil_mode` keeps windows that run over the end."""
        given = _Windows.of(kernel_size, stride, dilation, padding)
        windows = given.rounded_up(self.shape) if ceil_mode else given
        axes = range(-len(given.lengths), 0)
        x = self._widened()._windows(windows)
        if count_include_pad and windows == given:
            return self._narrowed(x.mean(axes))
        counted = self._full(self.device, x.dtype, 1, self.shape[axes[0] :])
        counted = counted._padded(given.padding, count_include_pad)
        overrun = [(0, a[1] - b[1]) for a, b in zip(windows.padding, given.padding, strict=True)]
        counts = counted._windows(windows._replace(padding=overrun)).sum(axes)
        return self._narrowed(x.sum(axes) / counts)

    def adaptive_avg_pool2d(self: T, output_size: _Sizes) -> T:
        """The means of as many windows as `output_size` says, which cover the last axes evenly."""
        sizes = (
            numbers(output_size) if isinstance(plain(output_size), Sequence) else (output_size,) * 2
        )
        if not 0 < len(sizes) <= self.ndim or min(map(most, sizes + self.shape[-len(sizes) :])) < 1:
            raise TensorError(f"cannot pool the shape {self.shape} to {sizes}")
        x = self._widened()
        for axis, new in enumerate(sizes, self.ndim - len(sizes)):
            x = _averaged(x, axis, new)
        return self._narrowed(x)

    def max_pool2d(
        self: T,
        kernel_size: _Sizes = (2, 2),
        stride: _Sizes | None = None,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest value of each window, and on request its flat index in the pooled axes.

        Of equal values, the first is taken, and gets the whole gradient. Of NaNs, the index is
        that of the last, as in PyTorch.
        """
        windows = _Windows.of(kernel_size, stride, dilation, padding)
        windows = windows.rounded_up(self.shape) if ceil_mode else windows
        x = self._windows(windows, dtypes.min(self.dtype))
        axes = tuple(range(self.ndim, x.ndim))
        peaks = x._first_wins()._reduce(Ops.MAX, axes)
        values = peaks._move(Ops.RESHAPE, x.shape[: self.ndim])
        if not return_indices:
            return values
        image = self.shape[-len(axes) :]
        places = self._full(self.device, dtypes.bool, True, (math.prod(image),))._positions(0)
        nowhere = dtypes.max(places.dtype)
        places = places.reshape(image)._windows(windows, nowhere)
        if self.dtype not in FLOATS:
            return values, x.eq(peaks).where(places, nowhere).min(axes)
        least = x.isnan().where(~places, x.eq(peaks).where(places, nowhere)).min(axes)
        return values, (least < 0).where(~least, least)

    def max_unpool2d(
        self: T,
        indices: T,
        kernel_size: _Sizes = (2, 2),
        stride: _Sizes | None = None,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> T:
        """Puts the values of max_pool2d() back at their indices, among zeros."""
        windows = _Windows.of(kernel_size, stride, dilation, padding)
        count = len(windows.lengths)
        if indices.shape != self.shape or self.ndim < count:
            raise TensorError(f"cannot unpool the shape {self.shape} by indices of {indices.shape}")
        sizes = (
            windows.covered(self.shape) if output_size is None else numbers(output_size)[-count:]
        )
        zeros = self._full(self.device, self.dtype, 0, (*self.shape[:-count], math.prod(sizes)))
        return zeros.scatter(-1, indices.flatten(-count), self.flatten(-count)).unflatten(-1, sizes)

    def fold(
        self: T,
        output_size: _Sizes,
        kernel_size: _Sizes,
        dilation: _Sizes = 1,
        padding: _Sizes = 0,
        stride: _Sizes = 1,
    ) -> T:
        """Adds up windows of (..., channels * kernel, windows) into images of `output_size`."""
        image = (
            numbers(output_size) if isinstance(plain(output_size), Sequence) else (output_size,) * 2
        )
        kernel, area = _each(kernel_size, len(image), "the kernel's size"), math.prod(image)
        places = self._full(self.device, dtypes.bool, True, (area,))._positions(0).reshape(image)
        # What falls in the padding goes to one more element.
        places = places._windows(_Windows.of(kernel, stride, dilation, padding), area)
        places = places.flatten(len(image)).flatten(0, -2).T
        if self.ndim < 2 or self.shape[-2] % places.shape[0] or self.shape[-1] != places.shape[1]:
            raise TensorError(
                f"the shape {self.shape} does not hold {places.shape[1]} windows of {kernel}"
            )
        planes = (*self.shape[:-2], self.shape[-2] // places.shape[0])
        values = self._cast(accumulator(self.dtype)).reshape(*planes, places.numel())
        sums = self._full(self.device, values.dtype, 0, (*planes, area + 1))
        sums = sums.scatter(-1, places.flatten().expand(values.shape), values, "add")
        return sums[..., :area].unflatten(-1, image)._cast(self.dtype)

    def interpolate(
        self: T,
        size: _Sizes,
        mode: str = "linear",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> T:
        """Resamples the last axes to `size`, by "linear", "cubic", "nearest" or "nearest-exact".

        "bilinear", "trilinear" and "bicubic" name the first two too. Integers are rounded and
        saturate. As in PyTorch, "linear" rounds uint8 after each axis, from the last to the first.
        With `antialias`, a shrinking axis is filtered over all that each new element covers.
        """
        sizes = numbers(size)
        if mode not in MODES:
            raise TensorError(f"mode must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
        mode, blends = MODES[mode], mode not in NEAREST
        if (align_corners or antialias) and not blends:
            option = "align_corners" if align_corners else "antialias"
            raise TensorError(f"{option} needs the mode 'linear' or 'cubic', not {mode!r}")
        if not 0 < len(sizes) <= self.ndim or min(map(most, sizes + self.shape[-len(sizes) :])) < 1:
            raise TensorError(f"cannot resample the shape {self.shape} to {sizes}")
        in_bytes = mode == "linear" and self.dtype is dtypes.uint8 and not antialias
        in_floats = blends and not in_bytes
        passes = list(enumerate(sizes, self.ndim - len(sizes)))
        if in_bytes:
            passes.reverse()
        else:
            passes.sort(key=lambda job: turn_of(self, *job))
        x, stores = (self._widened() if in_floats else self)._alias(), False
        for axis, new in passes:
            if (old := self.shape[axis]) == new:
                continue
            job = (x.contiguous() if stores else x, axis, new, _grid(old, new, mode, align_corners))
            if antialias:
                x = _antialiased(*job, mode)
            elif mode == "cubic":
                x = cubic(*job)
            else:
                x = linear_bytes(*job) if in_bytes else resample(*job, blends)
            stores = blends or most(new) > most(old)
        return (x.round() if in_floats and self.dtype not in FLOATS else x)._cast(self.dtype)
