"""Well-typed nodes made to match a pattern."""

import math

from uopc import UOp, dtypes
from uopc.ops import GroupOp, Ops, UPat, spec

from .expressions import Expressions
from .numbers import SCALARS, is_real, limits

ELEMENTWISE = GroupOp.ALU | {Ops.CAST, Ops.BITCAST}
COMPARISONS = (Ops.CMPLT, Ops.CMPNE)
EFFECTS = (Ops.STORE, Ops.SINK, Ops.END, Ops.BARRIER, Ops.IF)
FREE = UPat()


class Mismatch(Exception):
    """The choices that were made lead to no instance."""


def is_well_typed(root):
    return all(map(spec.rewrite, root.toposort))


def admitted(pattern, options):
    return [t for t in options if not pattern.dtype or t.scalar() in pattern.dtype]


def parts_of(pattern):
    return [pattern.src] if isinstance(pattern.src, UPat) else list(pattern.src or ())


class Builder:
    """Follows a pattern down, and leaves each decision to `choose`."""

    def __init__(self):
        self.captures = {}

    def choose(self, options):
        raise NotImplementedError

    def make(self, pattern, dtype, *ops):
        """`ops` are those that may stand in this place, unless any value may."""
        if pattern.name in self.captures:
            return self.captures[pattern.name]
        if not admitted(pattern, [dtype]):
            raise Mismatch
        if pattern.op or ops:
            op = self.choose([op for op in pattern.op or ops if not ops or op in ops])
            node = self.node(op, pattern, dtype)
        else:
            node = self.operand(dtype)
        if node.dtype is not dtype or not spec.rewrite(node):
            raise Mismatch
        if pattern.name:
            self.captures[pattern.name] = node
        return node

    def parts(self, pattern, count):
        """A pattern for each source. Those left open are all free, or all like the last."""
        parts = parts_of(pattern)
        missing = count - len(parts)
        if isinstance(pattern.src, UPat):
            return parts * count
        if missing < 0 or (missing and parts and not pattern.allow_any_len):
            raise Mismatch
        if missing and parts:
            last = parts[-1].named(None)
            return parts + [self.choose((FREE, last))] * missing
        return parts + [FREE] * missing

    def source_type(self, part, options):
        known = self.captures.get(part.name)
        return known.dtype if known is not None else self.choose(admitted(part, options))

    def literal(self, value, dtype):
        if is_real(dtype) and value == 0:
            value = self.choose((0.0, -0.0))
        return UOp.const(dtype, value)

    def elementwise(self, op, pattern, dtype):
        count = 3 if op in GroupOp.Ternary else 2 if op in GroupOp.Binary else 1
        parts, types = self.parts(pattern, count), [dtype] * count
        if op in (Ops.CAST, Ops.BITCAST, *COMPARISONS):
            options = admitted(parts[-1], [scalar.vec(dtype.count) for scalar in SCALARS])
            types = [self.source_type(parts[0], options)] * count
        elif op is Ops.WHERE:
            types[0] = dtypes.bool.vec(dtype.count)
        elif op in (Ops.SHL, Ops.SHR):
            types[1] = self.choose((dtype, dtypes.uint32.vec(dtype.count)))
        sources = [self.make(part, t) for part, t in zip(parts, types, strict=True)]
        if isinstance(pattern.src, list):
            sources = self.arranged(sources)
        return UOp(op, dtype, tuple(sources))


class Schema(Builder):
    """The plainest arithmetic instance that `path` picks, with a variable for every operand.

    `holes` are the variables that stand for constants, each with whether it may be a VCONST.
    """

    def __init__(self, path):
        super().__init__()
        self.path, self.fan_outs, self.holes, self.count = path, [], {}, 0

    def choose(self, options):
        if not options:
            raise Mismatch
        depth = len(self.fan_outs)
        self.fan_outs.append(len(options))
        return options[self.path[depth] if depth < len(self.path) else 0]

    def arranged(self, sources):
        return sources

    def operand(self, dtype):
        self.count += 1
        bounds = (-math.inf, math.inf) if is_real(dtype) else limits(dtype)
        return UOp.variable(f"v{self.count}", *bounds, dtype)

    def node(self, op, pattern, dtype):
        if op in ELEMENTWISE:
            return self.elementwise(op, pattern, dtype)
        if op is not Ops.CONST:
            raise Mismatch
        if pattern.arg is not None:
            return self.literal(pattern.arg, dtype)
        hole = self.operand(dtype)
        self.holes[hole] = Ops.VCONST in pattern.op
        return hole


def schemas(pattern):
    """Every op and dtype that the pattern admits, as pairs of a root and its holes."""
    paths, found = [()], {}
    while paths:
        schema = Schema(paths.pop())
        try:
            found[schema.make(pattern, schema.choose(SCALARS))] = schema.holes
        except Mismatch:
            pass
        taken = schema.path + (0,) * (len(schema.fan_outs) - len(schema.path))
        for depth in range(len(schema.path), len(schema.fan_outs)):
            paths += [(*taken[:depth], other) for other in range(1, schema.fan_outs[depth])]
    return list(found.items())


class Instance(Builder):
    """A random instance, over vectors, expressions, memory and views too."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.expressions = rng, Expressions(rng)
        self.lanes = rng.choice((1, 1, 1, 1, 1, 1, 2, 4))

    def choose(self, options):
        if not options:
            raise Mismatch
        return self.rng.choice(options)

    def arranged(self, sources):
        return self.rng.sample(sources, len(sources))

    def operand(self, dtype):
        if dtype.scalar() is dtypes.void:
            return self.make(FREE, dtype, Ops.STORE, Ops.SINK)
        alike = [node for node in self.captures.values() if node.dtype is dtype]
        if alike and self.rng.random() < 0.1:
            earlier = self.rng.choice(alike)
            return self.rng.choice((earlier, earlier + self.expressions.constant(dtype)))
        value = self.expressions.value(dtype)
        return value.simplify() if self.rng.random() < 0.4 else value

    def root(self, pattern):
        op = self.choose(pattern.op or (Ops.ADD,))
        if op in EFFECTS:
            return self.make(pattern, dtypes.void, op)
        dtype = self.choose(admitted(pattern, (*SCALARS, *dtypes.ints, dtypes.int, dtypes.int8)))
        if op is Ops.INDEX:
            return self.make(pattern, dtype.ptr(), op)
        lanes = 1 if op is Ops.VIEW else self.lanes
        return self.make(pattern, (dtypes.bool if op in COMPARISONS else dtype).vec(lanes), op)

    def forms(self, op, dtype):
        """The lists of sources that the op can have, each source as the arguments of `make`."""
        void, scalar = dtypes.void, dtype.scalar()
        value = self.choose(SCALARS).vec(self.lanes) if dtype is void else dtype
        pointer = value.base.scalar().ptr()
        base, index = (pointer, Ops.DEFINE_GLOBAL), (pointer, Ops.INDEX)
        barrier, branch, stores = (void, Ops.BARRIER), (void, Ops.IF), (void, Ops.STORE, Ops.SINK)
        gate = (dtypes.bool.vec(self.choose((1, self.lanes))),)
        offset_type = self.choose((dtypes.int, dtypes.int, dtypes.long, dtypes.int8))
        offset = (offset_type.vec(self.choose((1, self.lanes))),)
        loop = (dtypes.int, Ops.RANGE, Ops.CONST)
        return {
            Ops.VECTORIZE: [[(scalar,)] * dtype.count],
            Ops.INDEX: [[base, offset], [base, offset, gate]],
            Ops.LOAD: [[index], [index, barrier], [index, branch], [index, (value,), gate]],
            Ops.STORE: [[index, (value,)], [index, (value,), gate], [index, (value,), branch]],
            Ops.IF: [[(dtypes.bool,)], [(dtypes.bool,), barrier]],
            Ops.SINK: [[], [], [], [stores], [stores, stores]],
            Ops.BARRIER: [[stores], [stores, stores]],
            Ops.END: [[stores, loop]],
            Ops.DEFINE_ACC: [[(dtype,), loop], [(dtype,), loop, loop]],
            Ops.VIEW: [[]] if dtype is void else [[(dtype,)]],
        }.get(op, [])

    def leaf(self, op, pattern, dtype):
        expressions = self.expressions
        if op is Ops.CONST and pattern.arg is not None:
            return self.literal(pattern.arg, dtype)
        if op is Ops.CONST:
            return expressions.constant(dtype)
        if op is Ops.VCONST:
            lanes = [expressions.constant(dtype).arg for _ in range(dtype.count)]
            return UOp(op, dtype, arg=tuple(lanes))
        if op is Ops.DEFINE_GLOBAL:
            return UOp(op, dtype, arg=self.choose((0, 1)))
        if op in (Ops.RANGE, Ops.SPECIAL) and dtype not in dtypes.ints:
            raise Mismatch
        return expressions.fresh(op, dtype)

    def node(self, op, pattern, dtype):
        if op in (Ops.CONST, Ops.VCONST, Ops.DEFINE_VAR, Ops.SPECIAL, Ops.RANGE, Ops.BIND):
            if dtype.scalar() is dtypes.void or dtype.base is not dtype:
                raise Mismatch
            return self.leaf(op, pattern, dtype)
        if op is Ops.DEFINE_GLOBAL:
            return self.leaf(op, pattern, dtype)
        if op in ELEMENTWISE:
            return self.elementwise(op, pattern, dtype)
        if op is Ops.GEP:
            (part,) = self.parts(pattern, 1)
            vector = self.make(
                part, self.source_type(part, [dtype.scalar().vec(n) for n in (2, 4)])
            )
            lanes = [self.choose((k, k, k + 1, 0)) % vector.dtype.count for k in range(dtype.count)]
            return UOp(op, dtype, (vector,), tuple(lanes))
        if op is Ops.ASSIGN:
            first, second = self.parts(pattern, 2)
            accumulator = self.make(first, dtype, Ops.DEFINE_ACC)
            update = self.make(second, dtype)
            return accumulator.assign(update if second.op else accumulator.maximum(update))
        forms = self.forms(op, dtype)
        if op is Ops.LOAD and any(Ops.VIEW in (part.op or ()) for part in parts_of(pattern)):
            forms = [[(dtype.ptr(), Ops.DEFINE_GLOBAL), (dtypes.void, Ops.VIEW)]]
        form = self.choose([form for form in forms if len(form) >= len(parts_of(pattern))])
        parts = self.parts(pattern, len(form))
        sources = [self.make(part, *place) for part, place in zip(parts, form, strict=True)]
        if op is Ops.VECTORIZE and self.rng.random() < 0.3:
            sources = sources[:1] * len(sources)
        arg = (
            self.expressions.tracker() if op is Ops.VIEW else (0,) if op is Ops.DEFINE_ACC else None
        )
        return UOp(op, dtype, tuple(sources), arg)


def random_instance(pattern, rng):
    """None if this attempt came to nothing."""
    try:
        root = Instance(rng).root(pattern)
    except Mismatch:
        return None
    return root if is_well_typed(root) else None
