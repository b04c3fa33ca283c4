"""New tensors. `device`, `dtype` and `requires_grad` are as in Tensor()."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from uopc._core import TensorBase, TensorError, UOp
from uopc._tensor.base import T, gathered, in_standard_mode, numbers
from uopc._tensor.files import is_file_name
from uopc.device import Device, is_dtype_supported
from uopc.dtype import ConstType, DTypeLike, dtypes, to_dtype


def shape_of(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return numbers(sizes[0], sizes[1:]) if sizes else ()


class Creation(TensorBase):
    def _as_leaf(self: T, requires_grad: bool | None) -> T:
        if requires_grad is None:
            return self
        leaf = self._alias()
        leaf.requires_grad = requires_grad
        return leaf

    @classmethod
    def full(
        cls: type[T],
        shape: int | Sequence[int],
        fill_value: ConstType | UOp,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        buffer: bool = True,
        *,
        requires_grad: bool | None = None,
    ) -> T:
        """A constant. It takes no memory until it is updated, so `buffer` changes nothing."""
        if isinstance(fill_value, UOp):
            value = cls._from_uop(fill_value, Device.canonicalize(device))
            value = value.cast(value.dtype if dtype is None else dtype).expand(shape)
            return value._alias()._as_leaf(requires_grad)
        chosen = dtypes.from_py(fill_value) if dtype is None else to_dtype(dtype)
        filled = cls._full(Device.canonicalize(device), chosen, fill_value, gathered(shape, ()))
        return filled._as_leaf(requires_grad)

    @classmethod
    def const(cls: type[T], b: ConstType | UOp, dtype: DTypeLike | None = None) -> T:
        """A 0-d constant."""
        return cls.full((), b, dtype)

    @classmethod
    def zeros(cls: type[T], *shape: Any, **kwargs: Any) -> T:
        """A float constant of 0."""
        return cls.full(shape_of(shape), 0.0, **kwargs)

    @classmethod
    def ones(cls: type[T], *shape: Any, **kwargs: Any) -> T:
        """A float constant of 1."""
        return cls.full(shape_of(shape), 1.0, **kwargs)

    def full_like(
        self: T,
        fill_value: ConstType,
        dtype: DTypeLike | None = None,
        device: str | None = None,
        buffer: bool = True,
        *,
        requires_grad: bool | None = None,
    ) -> T:
        """A constant of this shape, and by default of this dtype and device."""
        dtype = self.dtype if dtype is None else dtype
        return self.full(
            self.shape, fill_value, dtype, device or self.device, requires_grad=requires_grad
        )

    def _like(self: T, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in kwargs.items() if value is not None}
        return {"dtype": self.dtype, "device": self.device, **given}

    def zeros_like(self: T, **kwargs: Any) -> T:
        """full_like(0)."""
        return self.full_like(0, **kwargs)

    def ones_like(self: T, **kwargs: Any) -> T:
        """full_like(1)."""
        return self.full_like(1, **kwargs)

    @classmethod
    def empty(
        cls: type[T],
        *shape: Any,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """New memory, holding whatever it held before, or on "disk:PATH" the start of a file."""
        chosen = dtypes.default_float if dtype is None else to_dtype(dtype)
        if device is not None and is_file_name(device):
            return cls.__new__(cls)._open_named(device, chosen, shape_of(shape))
        memory = cls._empty(Device.canonicalize(device), chosen, shape_of(shape))
        return memory._as_leaf(requires_grad)

    @classmethod
    @in_standard_mode
    def arange(
        cls: type[T],
        start: float,
        stop: float | None = None,
        step: float = 1,
        dtype: DTypeLike | None = None,
        *,
        device: str | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """The values from `start` up to but not including `stop`; with one argument, from 0."""
        if stop is None:
            start, stop = 0, start
        start, stop, step = numbers((start, stop, step))
        if step == 0:
            raise TensorError("the step of arange() cannot be 0")
        if isinstance(start, UOp) or isinstance(stop, UOp):
            length: Any = ((stop - start) * (1 if step > 0 else -1) + abs(step) - 1) // abs(step)
            places = cls.zeros(length.maximum(0), device=device)._positions(0)
            chosen = dtypes.default_int if dtype is None else to_dtype(dtype)
            values = places.mul(step).add(start)
            return values.cast(chosen)._as_leaf(requires_grad)
        is_real = isinstance(start, float) or isinstance(stop, float) or isinstance(step, float)
        count = max(math.ceil((stop - start) / step) if is_real else -((start - stop) // step), 0)
        count, step = int(count), step if count > 1 else 1
        ends = (start, start + (count - 1) * step) if count else (0, 0)
        natural = dtypes.default_float if is_real else dtypes.from_py((0, *ends))
        chosen = natural if dtype is None else to_dtype(dtype)
        device = Device.canonicalize(device)
        for end in ends:
            cls._full(device, chosen, end, ())  # raises if it does not fit
        counter = (
            dtypes.int32
            if max(count, abs(step), *map(abs, ends)) < 2**31
            else dtypes.int64
            if max(ends) < 2**63
            else dtypes.uint64
        )
        indices = cls._iota(device, counter, count)
        if is_real and not is_dtype_supported(dtypes.float64, device):
            from uopc._tensor.progressions import progression

            spaced: T = progression(indices, start if count else 0, step, chosen)
            return spaced._as_leaf(requires_grad)
        if is_real:
            indices = indices.cast(dtypes.float64)
        values = indices if step == 1 else indices.mul(step)
        values = values.add(start) if start and count else values
        return values.cast(chosen)._as_leaf(requires_grad)

    @classmethod
    @in_standard_mode
    def linspace(
        cls: type[T],
        start: float,
        stop: float,
        steps: int,
        *,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> T:
        """`steps` evenly spaced values from `start` to `stop` inclusive."""
        chosen = dtypes.default_float if dtype is None else to_dtype(dtype)
        if steps < 0 or chosen is dtypes.bool:
            raise TensorError(f"linspace() cannot make {steps} values of {chosen}")
        for end in start, stop:
            cls.full((), end, dtype=chosen)  # raises if it does not fit
        wants_gradient = kwargs.pop("requires_grad", None)
        steps = operator.index(steps)
        device = Device.canonicalize(kwargs.get("device"))
        if not is_dtype_supported(dtypes.float64, device):
            from fractions import Fraction

            from uopc._tensor.progressions import progression

            if not math.isfinite(start) or not math.isfinite(stop):
                raise TensorError(f"linspace() needs finite ends on {device}, which has no float64")
            first = Fraction(float(start))
            stride = (Fraction(float(stop)) - first) / max(steps - 1, 1)
            spaced: T = progression(cls.arange(steps, **kwargs), first, stride, chosen)
            return spaced._as_leaf(wants_gradient)
        at = cls.arange(steps, dtype=dtypes.float64, **kwargs)
        step = (float(stop) - float(start)) / max(steps - 1, 1)
        values = (at < steps / 2).where(at * step + start, (at - (steps - 1)) * step + stop)
        return values.cast(chosen)._as_leaf(wants_gradient)

    @classmethod
    def eye(
        cls: type[T],
        n: int,
        m: int | None = None,
        dtype: DTypeLike | None = None,
        *,
        device: str | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """The identity matrix of `n` rows, and `m` or as many columns."""
        frame = cls.zeros(n, n if m is None else m, device=device, dtype=dtype)
        return frame._positions(0).eq(frame._positions(1)).cast(frame.dtype)._as_leaf(requires_grad)

    def empty_like(self: T, dtype: DTypeLike | None = None, device: str | None = None) -> T:
        """New memory of this shape, and by default of this dtype and device."""
        dtype = self.dtype if dtype is None else dtype
        return self.empty(self.shape, dtype=dtype, device=device or self.device)
