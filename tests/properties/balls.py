"""What each op may give, by docs/arithmetic.rst, if its operands are known only within bounds.

A rule takes Balls. It returns one, and a function from that one's gradient to those of the
operands. Bounds count a whole epsilon for each rounding, half of which is for NumPy's own.
"""

import math
from typing import NamedTuple

import numpy as np

# Gradients are judged only where every factor is below this, so no way of multiplying overflows.
LARGEST_FACTOR = 2.0**40


class Ball(NamedTuple):
    """A radius of 0 asks for the very bits of the centre. An infinite one, or NaN, asks nothing."""

    centre: np.ndarray
    radius: np.ndarray | float = 0.0

    @property
    def is_exact(self):
        return isinstance(self.radius, float) and not self.radius

    def wide(self):
        return Ball(np.asarray(self.centre, float), self.radius)

    def reach(self):
        return abs(self.centre) + self.radius

    def radii(self):
        return np.broadcast_to(self.radius, np.shape(self.centre))

    def times(self, other, multiply=np.multiply):
        """With no rounding."""
        radius = 0.0 if other.is_exact else multiply(abs(self.centre), other.radius)
        radius = radius + (0.0 if self.is_exact else multiply(self.radius, other.reach()))
        return Ball(multiply(self.centre, other.centre), radius)

    def through(self, monotone):
        centre = monotone(self.centre)
        ends = (monotone(self.centre + side * self.radius) for side in (-1, 1))
        return Ball(centre, 0.0 if self.is_exact else np.maximum(*(abs(e - centre) for e in ends)))

    def inverse(self):
        inverse = self.through(np.reciprocal)
        if self.is_exact:
            return inverse
        return Ball(
            inverse.centre, np.where(self.radius < abs(self.centre), inverse.radius, np.inf)
        )

    def holds(self, found):
        bits = f"u{found.itemsize}"
        holds = found.view(bits) == self.centre.view(bits)
        if holds.all():
            return holds
        is_near = (self.radius > 0) & (abs(found.astype(float) - self.centre) <= self.radius)
        return holds | is_near | np.isnan(found) & np.isnan(self.centre) | ~np.isfinite(self.radius)


ONE, MINUS_ONE = Ball(1.0), Ball(-1.0)


def step(gap, radius, below, at):
    """A slope that becomes 1 as the gap passes 0."""
    slope = np.where(gap == 0, at, np.where(gap > 0, 1.0, below))
    return Ball(slope, np.where((radius == 0) | (abs(gap) > radius), 0.0, 2.0))


def maximum(a, b):
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))  # +0 is above -0


def shares(a, b):
    gap, radius = a.centre - b.centre, a.radius + b.radius
    return step(gap, radius, 0.0, 0.5), step(-gap, radius, 0.0, 0.5)


def quotient_slopes(a, b):
    inverse = b.inverse()
    return inverse, a.times(inverse).times(inverse).times(MINUS_ONE)


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def is_whole(array):
    return bool((array == np.trunc(array)).all())


class Op(NamedTuple):
    function: object
    slopes: object = None  # gives a Ball for each operand that holds the slopes at all its values
    ulps: int = 0  # from the exact result, unless it has NumPy's bits
    slope_ulps: int = 0  # of 1, for a slope that may be computed from the result


LN2 = Ball(math.log(2))
OPS = {
    "add": Op(np.add, lambda a, b: (ONE, ONE)),
    "sub": Op(np.subtract, lambda a, b: (ONE, MINUS_ONE)),
    "mul": Op(np.multiply, lambda a, b: (b, a)),
    "truediv": Op(np.divide, quotient_slopes),
    "maximum": Op(maximum, shares),
    "floordiv": Op(np.floor_divide),
    "mod": Op(np.mod),
    "and": Op(np.bitwise_and),
    "or": Op(np.bitwise_or),
    "xor": Op(np.bitwise_xor),
    "invert": Op(np.invert),
    "neg": Op(np.negative, lambda a: [MINUS_ONE]),
    "abs": Op(np.abs, lambda a: [step(*a, -1.0, 0.0)]),
    "relu": Op(lambda a: np.where(a <= 0, 0, a), lambda a: [step(*a, 0.0, 0.0)]),
    "reciprocal": Op(lambda a: 1 / a, lambda a: quotient_slopes(ONE, a)[1:]),
    "sqrt": Op(np.sqrt, lambda a: [a.through(lambda x: 0.5 / np.sqrt(x))]),
    "exp": Op(np.exp, lambda a: [a.through(np.exp)], 1),
    "exp2": Op(np.exp2, lambda a: [a.through(np.exp2).times(LN2)], 1),
    "log": Op(np.log, lambda a: [a.inverse()], 2),
    "log2": Op(np.log2, lambda a: [a.times(LN2).inverse()], 1),
    "sin": Op(np.sin, lambda a: [Ball(np.cos(a.centre), a.radius)], 2),
    "cos": Op(np.cos, lambda a: [Ball(-np.sin(a.centre), a.radius)], 2),
    "tanh": Op(np.tanh, lambda a: [Ball(np.cosh(a.centre) ** -2, a.radius)], 6, 12),
    "sigmoid": Op(sigmoid, lambda a: [Ball(np.cosh(a.centre / 2) ** -2 / 4, a.radius)], 6, 6),
}


class Rules:
    """For the nodes of one program, in order."""

    def __init__(self, may_flush):
        self.may_flush = may_flush
        # A sum may take products before they are rounded, so it matters what rounding did to any.
        self.has_rounded_product = self.has_overflowed_product = False

    def tiny(self, dtype):
        limits = np.finfo(dtype)
        return float(limits.smallest_normal if self.may_flush else limits.smallest_subnormal)

    def stored(self, ball):
        if not self.may_flush or ball.centre.dtype.kind != "f":
            return ball
        tiny = self.tiny(ball.centre.dtype)
        is_subnormal = (ball.centre != 0) & (abs(ball.centre) <= tiny)
        return Ball(ball.centre, ball.radius + is_subnormal * tiny) if is_subnormal.any() else ball

    def rounded(self, centre, drift, ulps=0):
        """`drift` bounds how far the operands' own errors move the result before it is rounded."""
        if not ulps and not np.any(drift):
            return Ball(centre)
        if centre.dtype.kind != "f":
            return Ball(centre, np.where(drift == 0, 0.0, np.inf))
        limits, size = np.finfo(centre.dtype), abs(centre).astype(float) + drift
        radius = drift + max(ulps, 1) * (float(limits.eps) * size + self.tiny(centre.dtype))
        radius = np.where(size + radius < float(limits.max), radius, np.inf)
        is_exact = (drift == 0) & (~np.isfinite(centre) if ulps else True)
        return Ball(centre, np.where(is_exact, 0.0, radius))

    def handed_back(self, gradient, dtype, roundings):
        limits, size = np.finfo(dtype), gradient.reach()
        error = roundings * (float(limits.eps) * size + self.tiny(dtype) * LARGEST_FACTOR)
        return Ball(gradient.centre, gradient.radius + error)

    def elementwise(self, name, least_ulps, *operands):
        op, dtype = OPS[name], operands[0].centre.dtype
        centres, ulps = [operand.centre for operand in operands], least_ulps
        if op.ulps:
            centre = op.function(centres[0].astype(float)).astype(dtype)
            ulps = op.ulps + (4 if dtype == np.float64 else 1)  # the rest is NumPy's
        else:
            centre = op.function(*centres)
        centre, drift = np.asarray(centre), 0.0
        if dtype.kind == "f" and name in ("mul", "truediv"):
            self.note_product(name, centre, centres)
        if not all(operand.is_exact for operand in operands):
            drift = self.drift(name, operands)

        def pullback(gradient):
            wide = [operand.wide() for operand in operands]
            is_tame = gradient.reach() < LARGEST_FACTOR
            for factor in (*wide, Ball(centre), *(slopes := op.slopes(*wide))):
                is_tame = is_tame & (factor.reach() < LARGEST_FACTOR)
            for slope in slopes:
                slack = np.where(is_tame, op.slope_ulps * float(np.finfo(dtype).eps), np.inf)
                share = gradient.times(Ball(slope.centre, slope.radius + slack))
                yield self.handed_back(share, dtype, 4 + 2 * ulps)

        return self.rounded(centre, drift, ulps), pullback

    def note_product(self, name, product, factors):
        if not self.has_rounded_product:
            self.has_rounded_product = name != "mul" or not all(map(is_whole, factors))
        if not self.has_overflowed_product and (is_infinite := np.isinf(product)).any():
            is_new = is_infinite & np.isfinite(factors[0]) & np.isfinite(factors[1])
            self.has_overflowed_product = is_new.any()

    def drift(self, name, operands):
        radii = sum(operand.radius for operand in operands)
        if operands[0].centre.dtype.kind != "f" or name in "add sub neg abs relu maximum".split():
            return radii
        wide = [operand.wide() for operand in operands]
        pairs = zip(OPS[name].slopes(*wide), wide, strict=True)
        least = np.finfo(float).smallest_subnormal  # in case a slope, or the drift, underflows
        drift = sum((slope.reach() + least) * x.radius for slope, x in pairs if not x.is_exact)
        return np.where(radii == 0, 0.0, drift + least)

    def compare(self, function, a, b):
        centre, radius = np.asarray(function(a.centre, b.centre)), a.radius + b.radius
        if a.is_exact and b.is_exact:
            return Ball(centre), None
        is_sure = (radius == 0) | (abs(a.wide().centre - b.centre) > radius)
        return Ball(centre, np.where(is_sure, 0.0, np.inf)), None

    def where(self, condition, a, b):
        chosen, doubt = condition
        centre = np.where(chosen, a.centre, b.centre)
        radius = np.where(chosen, a.radius, b.radius) + doubt

        def pullback(gradient):
            sides = [np.where(side, gradient, 0.0) for side in (chosen, ~chosen)]
            return None, *(Ball(centre, radius + doubt) for centre, radius in sides)

        return Ball(centre, radius), lambda gradient: pullback(Ball(gradient[0], gradient.radii()))

    def cast(self, dtype, x):
        centre = x.centre.astype(dtype)
        if x.centre.dtype.kind == "f" and dtype.kind in "iu":
            limits, wide = np.iinfo(dtype), x.centre.astype(float)
            centre = np.where(wide >= float(limits.max), dtype.type(limits.max), centre)
            centre = np.where(wide <= float(limits.min), dtype.type(limits.min), centre)
            centre = np.where(np.isnan(wide), 0, centre)

        def pullback(gradient):
            doubt = np.where(gradient.reach() < LARGEST_FACTOR, 0.0, np.inf)
            share = Ball(gradient.centre, gradient.radius + doubt)
            return [self.handed_back(share, x.centre.dtype, 1)]

        return self.rounded(centre, x.radius), pullback

    def added_up(self, total, count, dtype, *factors):
        """`total` adds up products of the factors, `count` at a time and in any order."""
        centres = [factor.centre for factor in factors]
        if dtype.kind != "f":
            centre = np.asarray(total(*(c.astype(dtype) for c in centres))).astype(dtype)
            if all(factor.is_exact for factor in factors):
                return Ball(centre)
            doubts = total(*(1.0 + (factor.radii() != 0) for factor in factors))
            return self.rounded(centre, doubts - total(*(np.ones(c.shape) for c in centres)))
        limits, wide = np.finfo(dtype), [factor.wide() for factor in factors]
        centre, drift = np.asarray(total(*(x.centre for x in wide))), 0.0
        sizes = [abs(x.centre) for x in wide]
        if not np.isfinite(centre).all() and not self.has_overflowed_product:
            sizes = [np.where(np.isfinite(size), size, 0.0) for size in sizes]
        size = total(*sizes)
        for i, x in enumerate(wide):
            if not x.is_exact:
                others = [other.reach() for other in wide]
                drift = drift + total(*others[:i], x.radii(), *others[i + 1 :])
        epsilons = count * min(float(limits.eps), 2.0**-23) + float(limits.eps)
        radius = drift + epsilons * (size + drift) + (count + 1) * self.tiny(dtype)
        if not np.any(drift) and not self.has_rounded_product and all(map(is_whole, centres)):
            # No order rounds these, though it may decide the sign of a sum of zeros.
            radius = np.where((0 < size) & (size < 2**limits.nmant), 0.0, radius)
        radius = np.where(np.isfinite(centre), radius, np.where(drift == 0, 0.0, np.inf))
        radius = np.where(size + drift < float(limits.max) / 2, radius, np.inf)
        return Ball(centre.astype(dtype), radius)

    def sum(self, axes, dtype, x):
        count = math.prod(x.centre.shape[axis] for axis in axes)
        total = self.added_up(lambda a: a.sum(axes, keepdims=True), count, dtype, x)
        return total, lambda gradient: [gradient]

    def cumsum(self, axis, dtype, x):
        count = x.centre.shape[axis]

        def pullback(gradient):
            def total(a):
                return np.flip(np.flip(a, axis).cumsum(axis), axis)

            error = count * float(np.finfo(dtype).eps) * gradient.reach()
            return [Ball(total(gradient.centre), total(gradient.radius + error))]

        return self.added_up(lambda a: a.cumsum(axis), count, dtype, x), pullback

    def matmul(self, a, b):
        dtype = a.centre.dtype

        def product(left, right):
            centre, radius = left.times(right, np.matmul)
            size, count = left.reach() @ right.reach(), len(right.centre) + 1
            error = count * (float(np.finfo(dtype).eps) * size + self.tiny(dtype))
            return Ball(centre, np.where(size < LARGEST_FACTOR, radius + error, np.inf))

        def pullback(gradient):
            a_t, b_t = (Ball(x.wide().centre.T, x.radii().T) for x in (a, b))
            return product(gradient, b_t), product(a_t, gradient)

        return self.added_up(np.matmul, len(b.centre), dtype, a, b), pullback

    def contenders(self, axes, x, best):
        """The elements that may be the best, and where it is sure which of them are."""
        radius = x.radii().max(axes, keepdims=True)
        may_win = abs(x.wide().centre - best) <= 2 * radius
        count = may_win.sum(axes, keepdims=True)
        return may_win, count, (radius == 0) | (count == 1) & np.isfinite(radius)

    def extreme(self, name, axes, x):
        best = np.asarray(getattr(x.centre, name)(axes, keepdims=True))
        if best.dtype.kind == "f" and (best == 0).any():
            zero = best.dtype.type(0.0 if name == "max" else -0.0)
            has_zero = (x.centre == 0) & (np.signbit(x.centre) == np.signbit(zero))
            has_zero = has_zero.any(axes, keepdims=True)
            best = np.where(best == 0, np.where(has_zero, zero, -zero), best)
        radius = 0.0 if x.is_exact else x.radius.max(axes, keepdims=True)

        def pullback(gradient):
            may_win, count, is_sure = self.contenders(axes, x, best)
            doubt = np.where(np.isfinite(best + radius), may_win & ~is_sure, np.inf)
            return [self.handed_back(gradient.times(Ball(may_win / count, doubt)), best.dtype, 2)]

        return Ball(best, radius), pullback

    def argmax(self, axis, x):
        places = x.centre.argmax(axis, keepdims=True).astype(np.int32)
        if x.is_exact:
            return Ball(places), None
        *_, is_sure = self.contenders(axis, x, x.centre.max(axis, keepdims=True))
        return Ball(places, np.where(is_sure, 0.0, np.inf)), None

    def sort(self, axis, x):
        order = x.centre.argsort(axis, kind="stable")
        centre = np.take_along_axis(x.centre, order, axis)
        radius = x.radii().max(axis, keepdims=True)

        def pullback(gradient):
            are_apart = (np.diff(centre, axis=axis) > 2 * radius).all(axis, keepdims=True)
            doubt, back = np.where((radius == 0) | are_apart, 0.0, np.inf), order.argsort(axis)
            parts = gradient.centre, gradient.radius + doubt
            return [Ball(*(np.take_along_axis(part, back, axis) for part in parts))]

        return Ball(centre, radius), pullback

    def whatever_the_rounding(self, answer, axes, x):
        is_finite = np.isfinite(x.wide().reach()).all(axes, keepdims=True)
        return Ball(np.full(is_finite.shape, answer), np.where(is_finite, 0.0, np.inf)), None
