"""Random operands: mostly index arithmetic as views make it, and some that is about to wrap."""

import math

from uopc import UOp, dtypes
from uopc.ops import Ops
from uopc.shape.shapetracker import ShapeTracker

from .numbers import SCALARS, is_real, limits, telling_values

SIZES = (2, 2, 3, 4, 4, 5, 6, 8)


class Expressions:
    """The operands of one instance. They share variables and factors, or few rules would apply."""

    def __init__(self, rng):
        self.rng, self.variables, self.wholes = rng, {}, {}
        a, b, c = self.sizes = [rng.choice(SIZES) for _ in range(3)]
        self.factors = [1, 1, 1, a, a, b, c, a * b, a * b, a * b * c, a + 1, a - 1, -1, -a]
        self.is_extreme = rng.random() < 0.3
        self.names = 0

    def telling(self, dtype):
        return self.rng.choice(telling_values(dtype.scalar())).item()

    def number(self, dtype):
        rng, kind = self.rng, self.rng.random()
        if is_real(dtype):
            unrounded = (0.1, 1 + 1e-12, 1e-320, -1e-320, 1e300, -1e300)
            plain = (0.0, -0.0, 1.0, -1.0, 0.5, 4.0, -math.inf, math.nan)
            return self.telling(dtype) if kind < 0.4 else rng.choice(plain + unrounded)
        if dtype.scalar() is dtypes.bool or kind < (0.4 if self.is_extreme else 0.02):
            return self.telling(dtype)
        if kind > 0.97:
            return rng.choice((256, 257, -129, 65537, -(2**31) - 1, 2**32, 2**63, -1))
        return rng.choice(self.factors) if kind < 0.75 else rng.randint(-9, 40)

    def constant(self, dtype):
        return UOp.const(dtype, self.number(dtype))

    def bounds(self, dtype):
        rng = self.rng
        if is_real(dtype):
            ends = sorted(rng.sample((-math.inf, -2.5, -0.0, 0.0, 0.0, 1.0, 3.0, math.inf), 2))
            return rng.choice((ends, (-math.inf, math.inf)))
        if dtype.scalar() is dtypes.bool:
            return rng.choice([(False, True)] * 9 + [(False, False), (True, True)])
        (least, most), length = limits(dtype), rng.choice((*self.sizes, *self.sizes, 1, 2, 13, 50))
        if not self.is_extreme or rng.random() < 0.4:
            start = max(rng.choice((0, 0, 0, 0, 0, 0, 1, 2, 9, -1, -5)), least)
            return start, start + length - 1
        edge = most // rng.choice((1, 1, *self.sizes))
        ends = sorted((self.telling(dtype), self.telling(dtype)))
        return rng.choice(((least, most), (0, edge), (edge - 3, edge), (least, least + 5), ends))

    def fresh(self, op, dtype):
        """An operand that nothing uses yet."""
        self.names += 1
        name, rng = f"v{self.names}", self.rng
        if op is Ops.SPECIAL:
            return UOp(op, dtype, arg=(name, rng.choice((1, *self.sizes))))
        if op is Ops.RANGE:
            number, start = self.names, rng.choice((0, 0, 0, 0, 1))
            end = rng.choice((1, *self.sizes, self.length(dtype), self.length(dtype) + -1))
            return UOp.range(dtype, start, end, number)
        variable = UOp.variable(name, *self.bounds(dtype), dtype)
        return variable.bind(variable.arg[1]) if op is Ops.BIND else variable

    def length(self, dtype):
        """A symbolic size."""
        return UOp.variable(
            f"n{SCALARS.index(dtype.scalar())}x{dtype.count}", self.sizes[0] // 2, 7, dtype
        )

    def variable(self, dtype):
        pool = self.variables.setdefault(dtype, [])
        if len(pool) < 3 and (not pool or self.rng.random() < 0.7):
            is_loop = dtype in dtypes.ints and self.rng.random() < 0.2
            pool.append(self.fresh(Ops.RANGE if is_loop else Ops.DEFINE_VAR, dtype))
            return pool[-1]
        return self.rng.choice(pool)

    def index(self, dtype, depth=0):
        rng, terms = self.rng, []
        for _ in range(rng.choice((1, 1, 2, 2, 2, 3))):
            is_nested = depth > 0 and rng.random() < 0.5
            term = self.digit(dtype, depth - 1) if is_nested else self.variable(dtype)
            factor = rng.choice(self.factors)
            terms.append(term if factor == 1 else term * factor)
        total = sum(terms[1:], terms[0])
        return total + self.constant(dtype) if rng.random() < 0.4 else total

    def whole(self, dtype):
        """The index that most of the instance is about."""
        if dtype not in self.wholes:
            self.wholes[dtype] = self.index(dtype)
        return self.wholes[dtype]

    def digit(self, dtype, depth):
        rng, (a, b, c) = self.rng, self.sizes
        x = self.whole(dtype) if rng.random() < 0.6 else self.index(dtype, depth)
        near = x + rng.choice((0, 0, 0, 1, a))
        n = self.length(dtype) * rng.choice((1, 1, a)) if self.rng.random() < 0.8 else x
        return rng.choice(
            (
                lambda: x // rng.choice((a, b, a * b)),
                lambda: x % rng.choice((a, b, a * b)),
                lambda: x // a % b,
                lambda: near % a + x // a * a,
                lambda: near % a + x // a % b * a,
                lambda: x // a % b + x // (a * b) % c * b,
                lambda: x + near // a * -a,
                lambda: x // a + near // (a * b) * -b,
                lambda: sum((x + k) // a for k in range(rng.choice((0, 0, 1)), a)),
                lambda: self.variable(dtype) * n + rng.choice((x % n, x, self.variable(dtype))),
                lambda: (self.variable(dtype) * n + self.variable(dtype)) // n,
                lambda: near % n + x // n * n,
                lambda: x // n % b * n + near % n,
                lambda: x // a % n * a + near % a,
                lambda: x // a % n + near // (n * a) * n,
                lambda: x % (n * b),
                lambda: UOp.range(dtype, 0, n * a + rng.choice((0, 0, 1)), 91) // n,
                lambda: UOp.range(dtype, 0, (n + a - rng.choice((0, 1))) // a, 92) * a % n,
                lambda: self.variable(dtype) * n + UOp.range(dtype, 0, n, 93),
                lambda: x.maximum(self.constant(dtype)),
            )
        )()

    def clause(self, dtype):
        rng = self.rng
        x = rng.choice((self.whole, self.whole, self.variable, self.value))(dtype)
        limit = rng.choice((*[self.constant] * 6, self.value, self.length, self.length))(dtype)
        return rng.choice((x < limit, x < limit, x > limit, x >= limit, x != limit))

    def gate(self, dtype):
        known = [t for t in self.wholes if t.count == dtype.count]
        compared = self.rng.choice(known or [self.rng.choice(dtypes.ints).vec(dtype.count)])
        gate = self.clause(compared)
        while self.rng.random() < 0.4:
            gate = gate & self.clause(compared)
        return gate

    def value(self, dtype):
        rng, kind = self.rng, self.rng.random()
        if kind < 0.15:
            return self.constant(dtype)
        if kind < 0.35:
            return self.variable(dtype)
        if kind < 0.38:
            return self.variable(rng.choice(SCALARS).vec(dtype.count)).cast(dtype)
        if kind < 0.41:
            condition = self.variable(dtypes.bool.vec(dtype.count))
            return condition.where(self.value(dtype), self.constant(dtype))
        if is_real(dtype):
            op = rng.choice((Ops.ADD, Ops.MUL, Ops.MAX))
        elif dtype.scalar() is dtypes.bool:
            op = rng.choice((Ops.AND, Ops.OR, Ops.XOR)) if kind < 0.55 else None
        else:
            bitwise = (Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR, Ops.MUL, Ops.MAX)
            op = rng.choice(bitwise) if kind < 0.48 or dtype.count > 1 else None
        if op:
            return self.variable(dtype).alu(op, rng.choice((self.variable, self.constant))(dtype))
        if dtype.scalar() is dtypes.bool:
            return self.gate(dtype)
        if kind < 0.52:
            return self.length(dtype) * rng.choice((1, self.sizes[0]))
        return self.index(dtype, rng.choice((0, 0, 1))) if kind < 0.8 else self.digit(dtype, 1)

    def tracker(self):
        """Of 24 elements, which lie among 24."""
        rng, tracker = self.rng, ShapeTracker.from_shape((24,))
        for _ in range(rng.randint(0, 2)):
            tracker = tracker.reshape(rng.choice(((4, 6), (2, 12), (8, 3))))
            rows, columns = tracker.shape
            tracker = rng.choice(
                (
                    tracker.permute((1, 0)),
                    tracker.stride((-1, 1)),
                    tracker.pad(((1, 0), (0, 0))).shrink(((0, rows), (0, columns))),
                    tracker.shrink(((1, 2), (0, columns))).expand((rows, columns)),
                )
            )
        return tracker
