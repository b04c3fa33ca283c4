"""Attention, spelled so that it needs no memory for the square of its weights."""

from __future__ import annotations

import math
from typing import Generic

from uopc._core import Ops, UOp, formula, is_gpu, loop
from uopc._tensor.base import T, most
from uopc.dtype import dtypes

# Keys for each element of a query's width. With few, weights are quicker to keep than to compute
# again. With many, and many weights, their memory matters more than a loop's copies and own plan.
_SHORT, _LONG, _MANY_WEIGHTS = 2, 8, 1 << 22
_GPU_WIDTH = 256  # of the widest heads whose products a GPU joins
# What weights, which are at most 1, are multiplied by so that small ones survive their rounding.
_HEADROOM = {dtypes.float16: 2.0**15, dtypes.bfloat16: 1.0}


class Attention(Generic[T]):
    """`dropped` is the chance of that for each weight. `scale` multiplies the scores."""

    def __init__(
        self,
        query: T,
        key: T,
        value: T,
        mask: T | None,
        is_causal: bool,
        dropped: float,
        scale: float | None,
    ):
        self.query, self.key, self.value, self.mask = query._widened(), key, value, mask
        # As in PyTorch. Tensor cores need both factors in 16 bits, and devices are to agree.
        self.rounded_to = query.dtype if query.dtype in _HEADROOM else None
        self.is_causal, self.dropped, self.scale = is_causal, dropped, scale

    def result(self, known: T | None = None) -> T:
        """Gradients need the result, which is not computed again for them if it is `known`."""
        query, key, value = self.query, self.key, self.value
        are_matrices = min(query.ndim, key.ndim, value.ndim) > 1
        width: int | UOp = query.shape[-1] if query.ndim else 0
        factor: T | float | None = self.scale
        if factor is None and isinstance(width, UOp):
            factor = query._full(query.device, query.dtype, 0, ())._alike(width).rsqrt()
        elif factor is None:
            factor = (int(width) or 1) ** -0.5
        scores = query.dot(key.transpose(-1, -2))
        random_key = query._random_key(query.device) if self.dropped else None
        seen = scores._diagonal_numbers() <= 0 if self.is_causal else None
        is_tracked = query.requires_grad or key.requires_grad or value.requires_grad
        is_fused = are_matrices and _suits(scores, value)
        keys_for_width = most(key.shape[-2]) / max(most(width), 1) if is_fused and is_tracked else 0
        # Where a GPU stores the weights, as it does for gradients, it tiles only plain products.
        on_gpu = is_gpu(query.device)
        if on_gpu and is_fused:
            is_wide = max(most(width), most(value.shape[-1])) > _GPU_WIDTH
            if is_wide or 0 < keys_for_width < _SHORT:
                is_fused, keys_for_width = False, 0
        if 0 < keys_for_width < _SHORT:
            scores = _product(query, key.transpose(-1, -2), seen, -1)
        sums, total, self._peak = self._weighed(scores * factor, value, seen, is_fused, random_key)
        self._total = total
        result = sums * total.reciprocal()
        if keys_for_width < _SHORT:
            return result

        # Gradients go through other nodes, which scale the query instead of the scores. So they
        # compute their own weights, and none need be kept for them. Each is stored with every head
        # of its own, so that no sum over heads and no reader is fused with it.
        query, key, value = (
            query._factors(x, None)[1].expand(like.shape[:-2] + x.shape[-2:]).contiguous_backward()
            for x, like in ((query, total), (key, total), (value, result))
        )
        query = query * factor
        if keys_for_width >= _LONG and math.prod(map(most, scores.shape)) > _MANY_WEIGHTS:
            query, key, value = _tied(query, key, value)
        scores = _product(query, key.transpose(-1, -2), None if on_gpu else seen, -1)
        result = result.contiguous() if known is None else known
        same_key = None if random_key is None else random_key._clone()
        sums, total, _ = self._weighed(scores, value, seen, not on_gpu, same_key)
        sums = formula("overwritten", sums, result * total)
        return formula("overwritten", sums * total.reciprocal(), result)

    def log_total(self) -> T:
        """After result(), and without dropping: the logsumexp of each query's scores."""
        headroom = _HEADROOM[self.value.dtype] if self.value.dtype is self.rounded_to else 1
        return (self._total / headroom).log() + self._peak

    def _weighed(
        self, scores: T, value: T, seen: T | None, is_fused: bool, random_key: T | None
    ) -> tuple[T, T, T]:
        """The weighted sums of the values, the total that is to divide them, and the top score.

        Each reduction says which of its terms are unseen, so that its loop can leave them out.
        """
        if self.mask is not None:
            is_flag = self.mask.dtype is dtypes.bool
            scores = self.mask.where(scores, -math.inf) if is_flag else scores + self.mask
        scores = _only(seen, scores, -math.inf)
        hint = seen if is_fused else None
        axes = (scores.ndim - 1,)
        peak = _only(hint, scores, -math.inf)._peak(axes)
        if self.mask is not None:
            peak = peak.ne(-math.inf).where(peak, 0)
        weights = (scores - peak).exp()
        total = _only(hint, weights, 0)._reduce(Ops.ADD, axes)._raised_to(1, False)
        if random_key is not None:
            draws = weights._bits_from(random_key)._fraction(dtypes.float32)
            weights = (draws >= self.dropped).where(weights, 0)
            total = total * (1 - self.dropped or 1)
        if value.dtype is self.rounded_to:
            weights, total = weights * _HEADROOM[value.dtype], total * _HEADROOM[value.dtype]
            weights = formula("overwritten", weights, weights.cast(value.dtype).cast(weights.dtype))
        return _product(weights, value, hint, -2), total, peak


def _suits(weights: T, value: T) -> bool:
    """Whether they can be multiplied. If not, dot() says why."""
    pairs = zip(weights.shape[-3::-1], value.shape[-3::-1], strict=False)
    return weights.shape[-1] == value.shape[-2] and all(a == b or 1 in (a, b) for a, b in pairs)


def _tied(*tensors: T) -> list[T]:
    """The same values, whose gradients are the outputs of one loop, and so are computed together.

    Otherwise the first that is read would store what the others share with it.
    """
    # A state that the body left alone would be taken out of the loop.
    states = loop(type(tensors[0]), lambda states: [x * 1 for x in states], tensors, [], 1, False)
    return [formula("overwritten", *pair) for pair in zip(states, tensors, strict=True)]


def _only(seen: T | None, x: T, otherwise: float) -> T:
    return x if seen is None else seen.where(x, otherwise)


def _product(left: T, right: T, seen: T | None, unmasked_axis: int) -> T:
    """`left @ right` without the unseen terms, whose axes are the rows, the columns and the sum.

    For gradients both factors are masked, so that their terms are too.
    """
    if seen is None:
        return left.dot(right)
    rows, columns, _ = left._factors(right, None)
    rows, columns = rows.unsqueeze(-2), columns.transpose(-1, -2).unsqueeze(-3)
    seen = seen.unsqueeze(unmasked_axis)
    if rows.requires_grad or columns.requires_grad:
        seen = seen.expand(*left.dot(right).shape, left.shape[-1])
        terms = seen.where(rows, 0) * seen.where(columns, 0)
    else:
        terms = seen.where(rows * columns, 0)
    shape = terms.shape[:-1]
    return terms._reduce(Ops.ADD, (len(shape),))._move(Ops.RESHAPE, shape)
