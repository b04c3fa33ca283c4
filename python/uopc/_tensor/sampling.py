"""Random tensors. Each element is a hash of its index, keyed by the seed and the draw's number.

Keywords that are not listed are `device`, `dtype` and `requires_grad`, as in Tensor().
"""

from __future__ import annotations

import math
import operator
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from uopc import _core
from uopc._core import DType, Ops, TensorBase, TensorError
from uopc._tensor.base import FLOATS, UNSIGNED, T, accumulator, in_standard_mode, most, numbers
from uopc._tensor.constants import LN_2
from uopc._tensor.creation import shape_of
from uopc.device import Device
from uopc.dtype import DTypeLike, dtypes, to_dtype

if TYPE_CHECKING:
    from uopc.tensor import Tensor

_core.manual_seed(int.from_bytes(os.urandom(8), "little"))


def _fan_in(shape: tuple[Any, ...]) -> int:
    return max(math.prod(shape_of(shape)[1:]), 1)


def _float_type(dtype: DTypeLike | None) -> DType:
    chosen = dtypes.default_float if dtype is None else to_dtype(dtype)
    if chosen not in FLOATS:
        raise TensorError(f"this distribution makes floats, not {chosen}")
    return chosen


class Sampling(TensorBase):
    @staticmethod
    def manual_seed(seed: int = 0) -> None:
        """Restarts the random numbers. One seed gives the same bits on every device."""
        _core.manual_seed(seed)

    @classmethod
    def get_rng_state(cls: type[T]) -> T:
        """The seed and the number of draws since it was set, as 16 bytes for set_rng_state()."""
        state = np.array(_core.get_draws(), "<u8").view(np.uint8)
        return cls._from_array(state, Device.DEFAULT)

    @staticmethod
    def set_rng_state(state: Tensor) -> None:
        """Has the random numbers go on from where get_rng_state() was called, in any process."""
        if not isinstance(state, TensorBase):
            raise TypeError(f"a random state is a Tensor, not {type(state).__name__}")
        if state.dtype is not dtypes.uint8 or state.shape != (16,):
            raise TensorError(
                f"get_rng_state() gives 16 of uint8, not the shape {state.shape} of {state.dtype}"
            )
        _core.set_draws(*np.frombuffer(state.numpy().tobytes(), "<u8").tolist())

    @classmethod
    def _random_bits(cls: type[T], shape: tuple[Any, ...], device: str | None) -> T:
        like = cls._full(Device.canonicalize(device), dtypes.bool, False, shape_of(shape))
        return like._bits_from(cls._random_key(like.device))

    def _bits_from(self: T, key: T) -> T:
        """The uint64 that the key gives each place of this shape."""
        sizes = [most(size) for size in self.shape]
        counters = self._iota(self.device, dtypes.uint64, math.prod(sizes))
        counters = counters._move(Ops.RESHAPE, sizes)
        is_whole = all(type(size) is int for size in self.shape)
        return (counters if is_whole else counters.shrink_to(self.shape)).threefry(key)

    def _fraction(self: T, dtype: DType) -> T:
        """The leading bits of uint64 values as floats in [0, 1)."""
        exponent, mantissa = dtypes.finfo(dtype)
        bits = (self >> 64 - mantissa)._cast(UNSIGNED[dtype.itemsize])
        return (bits | (1 << exponent - 1) - 1 << mantissa).bitcast(dtype) - 1

    # Devices may differ in the last bit of log() and sin(). These two spell out every rounding, so
    # that a seed means the same everywhere.
    def _odd_series(self: T, coefficients: list[float]) -> T:
        square = self * self
        total = square._multiply_add(coefficients[-1], coefficients[-2])
        for coefficient in coefficients[-3::-1]:
            total = total._multiply_add(square, coefficient)
        return total * self

    def _exact_log(self: T) -> T:
        """Of normal, positive floats."""
        whole, mantissa = f"int{8 * self.dtype.itemsize}", dtypes.finfo(self.dtype)[1]
        bits = self.bitcast(whole)
        exponent = bits - self.const_like(math.sqrt(0.5)).bitcast(whole) >> mantissa
        near_one = (bits - (exponent << mantissa)).bitcast(self.dtype)
        series = [2 / (2 * k + 1) for k in range(11 if self.dtype is dtypes.float64 else 5)]
        rest = ((near_one - 1) / (near_one + 1))._odd_series(series)
        return exponent.cast(self.dtype)._multiply_add(LN_2, rest)

    @in_standard_mode
    def _bell(self: T, more: T, real: DType) -> T:
        """Standard normal floats, from the leading bits of these uint64 values and of `more`."""
        radius = ((1 - self._fraction(real))._exact_log() * -2).sqrt()
        angle = (more._fraction(real) - 0.5) * math.pi
        terms = 11 if real is dtypes.float64 else 7
        series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(terms)]
        return radius * angle._odd_series(series)

    def _high_product(self: T, factor: int | T) -> T:
        """The upper 64 bits of the product of uint64 values and a factor of at most 2**64."""
        mask = 2**32 - 1
        low, high = self & mask, self >> 32
        if isinstance(factor, int) and factor <= mask:
            return high * factor + (low * factor >> 32) >> 32
        middle = high * (factor & mask) + (low * (factor & mask) >> 32)
        crossed = low * (factor >> 32) + (middle & mask)
        return high * (factor >> 32) + (middle >> 32) + (crossed >> 32)

    @classmethod
    def rand(
        cls: type[T],
        *shape: Any,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        contiguous: bool = True,
        requires_grad: bool | None = None,
    ) -> T:
        """Floats spread evenly over [0, 1). Unless `contiguous`, they may be fused into readers."""
        chosen = _float_type(dtype)
        values = cls._random_bits(shape, device)._fraction(chosen)
        return (values.contiguous() if contiguous else values)._as_leaf(requires_grad)

    def rand_like(self: T, **kwargs: Any) -> T:
        """rand() of this shape, and by default of this dtype and device."""
        return self.rand(self.shape, **self._like(kwargs))

    @classmethod
    @in_standard_mode
    def uniform(
        cls: type[T],
        *shape: Any,
        low: float = 0.0,
        high: float = 1.0,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """Values spread evenly from `low` to `high`."""
        chosen = dtypes.default_float if dtype is None else to_dtype(dtype)
        low, high = numbers((low, high))
        if not low <= high:
            raise TensorError(f"cannot draw from {low} up to {high}")
        real = accumulator(chosen) if chosen in FLOATS else dtypes.float32
        values: T = cls._random_bits(shape, device)._fraction(real)._multiply_add(high - low, low)
        # Rounding can reach the upper end, which is excluded.
        values = (values if chosen in FLOATS else values.floor()).cast(chosen)
        is_inside: T = values < high
        values = is_inside.where(values, values.const_like(low))
        return values.contiguous()._as_leaf(requires_grad)

    @classmethod
    @in_standard_mode
    def normal(
        cls: type[T],
        *shape: Any,
        mean: float = 0.0,
        std: float = 1.0,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """Floats from a normal distribution."""
        chosen = _float_type(dtype)
        if not std >= 0:
            raise TensorError(f"the standard deviation cannot be {std}")
        real, bits = accumulator(chosen), cls._random_bits(shape, device)
        more = cls._random_bits(shape, device) if real is dtypes.float64 else bits << 32
        values = bits._bell(more, real)._multiply_add(std, mean)
        return values.cast(chosen).contiguous()._as_leaf(requires_grad)

    @classmethod
    def randn(cls: type[T], *shape: Any, dtype: DTypeLike | None = None, **kwargs: Any) -> T:
        """Floats from the standard normal distribution."""
        return cls.normal(*shape, dtype=dtype, **kwargs)

    def randn_like(self: T, dtype: DTypeLike | None = None, **kwargs: Any) -> T:
        """randn() of this shape, and by default of this dtype and device."""
        return self.randn(self.shape, **self._like({"dtype": dtype, **kwargs}))

    @classmethod
    def randint(
        cls: type[T],
        *shape: Any,
        low: int = 0,
        high: int = 10,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> T:
        """Integers from `low` up to but not including `high`."""
        chosen = dtypes.default_int if dtype is None else to_dtype(dtype)
        low, high = operator.index(low), operator.index(high)
        holder = dtypes.int64 if chosen in FLOATS else chosen
        if not dtypes.min(holder) <= low < high <= dtypes.max(holder) + 1:
            raise TensorError(f"cannot draw {chosen} from {low} up to {high}")
        bits, count = cls._random_bits(shape, device), high - low
        values = bits._high_product(count)
        if 2**32 < count < 2**64:
            # 64 bits would favour some values of so wide a range, so the fraction gets 64 more.
            rest = bits * count
            values = values + (rest + cls._random_bits(shape, device)._high_product(count) < rest)
        values = (values + low).cast(holder).cast(chosen)
        return values.contiguous()._as_leaf(requires_grad)

    @classmethod
    def randperm(
        cls: type[T],
        n: int,
        device: str | None = None,
        dtype: DTypeLike = dtypes.int32,
        requires_grad: bool | None = None,
    ) -> T:
        """The integers below `n` in random order."""
        cls.full((), max(n - 1, 0), dtype=dtype)  # raises if it does not fit
        return cls._random_bits((n,), device).argsort().cast(dtype)._as_leaf(requires_grad)

    @classmethod
    @in_standard_mode
    def scaled_uniform(cls: type[T], *shape: Any, **kwargs: Any) -> T:
        """uniform() within plus or minus `1 / sqrt(numel)`."""
        bound = max(math.prod(shape_of(shape)), 1) ** -0.5
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    @in_standard_mode
    def glorot_uniform(cls: type[T], *shape: Any, **kwargs: Any) -> T:
        """uniform() within plus or minus `sqrt(6 / (shape[0] + prod(shape[1:])))`."""
        bound = math.sqrt(6 / (sum(shape_of(shape)[:1]) + _fan_in(shape)))
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    @in_standard_mode
    def kaiming_uniform(cls: type[T], *shape: Any, a: float = 0.01, **kwargs: Any) -> T:
        """He's uniform weights for a leaky relu of slope `a`. Axis 0 is the output."""
        bound = math.sqrt(6 / (1 + a * a) / _fan_in(shape))
        return cls.uniform(*shape, low=-bound, high=bound, **kwargs)

    @classmethod
    @in_standard_mode
    def kaiming_normal(cls: type[T], *shape: Any, a: float = 0.01, **kwargs: Any) -> T:
        """He's normal weights for a leaky relu of slope `a`. Axis 0 is the output."""
        return cls.normal(*shape, std=math.sqrt(2 / (1 + a * a) / _fan_in(shape)), **kwargs)

    def multinomial(self: T, num_samples: int = 1, replacement: bool = False) -> T:
        """Draws indices along the last axis, with chances in proportion to these weights.

        Weights that are negative, not finite or all 0 raise ValueError when the result is read.
        """
        if self.ndim not in (1, 2) or num_samples < 1 or not most(self.shape[-1]):
            raise TensorError(f"cannot draw {num_samples} samples from the shape {self.shape}")
        weights = self.detach()._widened()
        low, high = weights.min(-1, keepdim=True), weights.max(-1, keepdim=True)
        if replacement and num_samples > 1:
            drawn = (weights / high)._searched(num_samples)
        else:
            # The first of exponential clocks to ring is each one with a chance of its rate.
            waits = -weights.rand_like(contiguous=False).maximum(math.ldexp(1, -60)).log()
            scores = (weights > 0).where(weights / high / waits, -1)
            drawn = scores.argmax(-1, True) if num_samples == 1 else scores.topk(num_samples)[1]
        if 0 in self.shape:
            return drawn
        if num_samples > 1 and not replacement:
            fewest = (weights > 0).sum(-1).min()
            message = f"cannot draw {num_samples} different samples from {{}} weights above 0"
            drawn = drawn._checked((fewest < num_samples).stack(fewest), ValueError, message)
        is_good = (low >= 0) & (high > 0) & high.isfinite()
        shown = is_good.where(math.inf, low).min(), is_good.where(-math.inf, high).max()
        message = "weights must be finite, not negative and not all 0, but they run from {} to {}"
        return drawn._checked((~is_good).any().stack(*shown), ValueError, message)

    def _searched(self: T, count: int) -> T:
        """Draws with replacement, by a binary search of the running sums of weights up to 1."""
        bits, axis = most(self.shape[-1]).bit_length(), self.ndim - 1
        # As integers the sums are exact, so each weight keeps its share however many there are.
        sums = (self * 2 ** (63 - bits)).cast(dtypes.uint64).cumsum(-1)
        shape = (*self.shape[:-1], count)
        targets = self._random_bits(shape, self.device)._high_product(sums[..., -1:]).contiguous()
        found = targets.zeros_like(dtype=dtypes.int32)
        for bit in reversed(range(bits)):
            further = found + (1 << bit)
            is_past = (further < self.shape[-1]) & (sums._take(axis, further - 1) <= targets)
            found = is_past.where(further, found).contiguous()
        return found
