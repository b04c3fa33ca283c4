"""Tensors that are computed from nothing. `device` and `dtype` default as in Tensor()."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import Any, TypeVar

from uopc import _core
from uopc._tensor.base import gathered
from uopc._tensor.elementwise import Elementwise
from uopc._tensor.movement import Movement
from uopc.device import Device
from uopc.dtype import ConstType, DTypeLike, dtypes, to_dtype

_Self = TypeVar("_Self", bound="Creation")

_BITS_OF = {2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}


_core.manual_seed(int.from_bytes(os.urandom(8), "little"))


def _shape(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return gathered(sizes[0], sizes[1:]) if sizes else ()


class Creation(Elementwise, Movement):
    @classmethod
    def full(
        cls: type[_Self],
        shape: int | Sequence[int],
        fill_value: ConstType,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> _Self:
        """A constant, which takes no memory."""
        chosen = dtypes.from_py(fill_value) if dtype is None else to_dtype(dtype)
        return cls._full(Device.canonicalize(device), chosen, fill_value, gathered(shape, ()))

    @classmethod
    def zeros(cls: type[_Self], *shape: Any, **kwargs: Any) -> _Self:
        """A float constant of 0."""
        return cls.full(_shape(shape), 0.0, **kwargs)

    @classmethod
    def ones(cls: type[_Self], *shape: Any, **kwargs: Any) -> _Self:
        """A float constant of 1."""
        return cls.full(_shape(shape), 1.0, **kwargs)

    def full_like(self: _Self, fill_value: ConstType, **kwargs: Any) -> _Self:
        """A constant of this shape, and by default of this dtype and device."""
        return self.full(
            self.shape, fill_value, **{"dtype": self.dtype, "device": self.device, **kwargs}
        )

    def zeros_like(self: _Self, **kwargs: Any) -> _Self:
        """full_like(0)."""
        return self.full_like(0, **kwargs)

    def ones_like(self: _Self, **kwargs: Any) -> _Self:
        """full_like(1)."""
        return self.full_like(1, **kwargs)

    @classmethod
    def empty(
        cls: type[_Self], *shape: Any, device: str | None = None, dtype: DTypeLike | None = None
    ) -> _Self:
        """New memory, holding whatever it held before."""
        return cls._empty(
            Device.canonicalize(device), to_dtype(dtype or dtypes.default_float), _shape(shape)
        )

    @classmethod
    def arange(
        cls: type[_Self],
        start: float,
        stop: float | None = None,
        step: float = 1,
        *,
        device: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> _Self:
        """The values from `start` up to but not including `stop`; with one argument, from 0."""
        if stop is None:
            start, stop = 0, start
        if step == 0:
            raise ValueError("the step of arange() cannot be 0")
        natural = dtypes.from_py((start, stop, step))
        chosen = natural if dtype is None else to_dtype(dtype)
        is_real = dtypes.is_float(natural)
        count = max(
            math.ceil((stop - start) / step)
            if is_real
            else -((int(start) - int(stop)) // int(step)),
            0,
        )
        ends = (start, start + (count - 1) * step) if count else (0,)
        if dtypes.is_int(chosen) and not dtypes.min(chosen) <= min(ends) <= max(ends) <= dtypes.max(
            chosen
        ):
            raise OverflowError(f"arange({start}, {stop}, {step}) does not fit in {chosen}")
        counter = (
            dtypes.int32
            if max(count, *map(abs, ends)) < 2**31
            else dtypes.int64
            if max(ends) < 2**63
            else dtypes.uint64
        )
        indices = cls._iota(Device.canonicalize(device), counter, count)
        if is_real:
            indices = indices.cast(dtypes.float64)
        return (indices * step + start).cast(chosen)

    @staticmethod
    def manual_seed(seed: int = 0) -> None:
        """Restarts the random numbers. One seed gives the same bits on every device."""
        _core.manual_seed(seed)

    @classmethod
    def rand(
        cls: type[_Self],
        *shape: Any,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        contiguous: bool = True,
    ) -> _Self:
        """Floats spread evenly over [0, 1). Unless `contiguous`, they may be fused into readers."""
        like = cls.zeros(*shape, device=device, dtype=dtype or dtypes.default_float)
        if not dtypes.is_float(like.dtype):
            raise ValueError(f"rand() makes floats, not {like.dtype}")
        key = cls._random_key(like.device)
        counters = cls._iota(like.device, dtypes.uint64, math.prod(like.shape))
        fraction = (counters.threefry(key) >> 64 - dtypes.finfo(like.dtype)[1]).cast(
            _BITS_OF[like.dtype.itemsize]
        )
        exponent = (1 << dtypes.finfo(like.dtype)[0] - 1) - 1 << dtypes.finfo(like.dtype)[1]
        values = ((fraction | exponent).bitcast(like.dtype) - 1).reshape(like.shape)
        return values.contiguous() if contiguous else values
