"""Random linear programs: loops, branches, accumulators, local memory and every kind of access.

Nothing simplifies or reorders them. Values stay live until their block ends, so most spill.
"""

import contextlib
import random

import numpy as np
from elementwise import storage
from oracle import ALL_TYPES, boundary_values, fit, meanings

from uopc import UOp, dtypes
from uopc.ops import Ops

from .cases import Case, stored_array

LENGTH = 256
LANES = (1, 2, 3, 4, 4, 5, 8, 8, 8, 12, 16, 16, 17, 32, 64)


class OutOfScope(Exception):
    """A node is listed once, so one that was made in a block that has ended cannot be used."""


class Builder:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.lanes = rng.choice(LANES)
        self.types = list(dict.fromkeys([*rng.sample(ALL_TYPES, 2), dtypes.int, dtypes.bool]))
        self.prelude, self.body, self.listed = [], [], set()
        self.blocks, self.pools, self.accumulators, self.counters = [set()], [[]], [], []
        self.arrays, self.values, self.results, self.serial = {}, {}, {}, 0
        self.memories = {t: [self.parameter(t, self.samples(t, LENGTH))] for t in self.types}
        for dtype in self.types:
            self.keep(variable := self.variable(dtype))
            self.values[variable] = self.sample(dtype)
        self.add_local(rng.choice(self.types))

    def sample(self, dtype):
        rng = self.rng
        if rng.random() < 0.15:
            return rng.choice(boundary_values(dtype))
        if dtypes.is_float(dtype):
            return fit(dtype, rng.randint(-999, 999) / 32)
        return fit(dtype, rng.getrandbits(1 if dtype == dtypes.bool else rng.choice((3, 7, 64))))

    def samples(self, dtype, count):
        choices = [self.sample(dtype) for _ in range(40)]
        return stored_array(dtype, self.rng.choices(choices, k=count))

    def parameter(self, dtype, array):
        self.arrays[number := len(self.arrays)] = array
        return UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), number)

    def variable(self, dtype):
        return UOp.variable(f"v{len(self.values)}", dtypes.min(dtype), dtypes.max(dtype), dtype)

    def add(self, node):
        if node in self.listed:
            if not any(node in block for block in self.blocks):
                raise OutOfScope
            return node
        for source in node.src[: 1 if node.op is Ops.DEFINE_ACC else None]:
            self.add(source)
        self.listed.add(node)
        (self.body if node.src else self.prelude).append(node)
        self.blocks[-1 if node.src else 0].add(node)
        return node

    def keep(self, node):
        self.pools[-1].append(self.add(node))
        return node

    def any_type(self):
        return self.rng.choice(self.types).vec(self.rng.choice((1, self.lanes, self.lanes)))

    def constant(self, dtype):
        lanes = [UOp.const(dtype.scalar(), self.sample(dtype.scalar())) for _ in range(dtype.count)]
        return self.vector(lanes if self.rng.random() < 0.3 else lanes[:1] * dtype.count)

    def vector(self, lanes):
        if len(lanes) == 1:
            return lanes[0]
        return UOp(Ops.VECTORIZE, lanes[0].dtype.vec(len(lanes)), tuple(lanes))

    def number(self, dtype, value):
        return self.vector([UOp.const(dtype.scalar(), value)] * dtype.count)

    def pick(self, dtype, constant=0.05):
        known = [node for pool in self.pools for node in pool if node.dtype == dtype]
        if self.rng.random() < constant:
            return self.constant(dtype)
        if not known:
            return self.keep(self.memories[dtype.scalar()][0].index(3).load(dtype=dtype))
        return self.rng.choice(known[-self.rng.choice((3, 1000)) :])

    def arithmetic(self):
        dtype = self.any_type()
        op, (arity, _) = self.rng.choice(list(meanings(dtype.scalar()).items()))
        if dtypes.is_int(dtype) and self.rng.random() < 0.1:
            op, arity = self.rng.choice((Ops.CLZ, Ops.CTZ, Ops.POPCOUNT)), 1
        operands = [self.pick(dtype, 0.3 if i else 0.05) for i in range(arity)]
        if op in (Ops.SHL, Ops.SHR) and self.rng.random() < 0.7:
            operands[1] &= self.number(dtype, self.rng.choice((7, 63)))
        elif dtypes.is_int(dtype) and self.rng.random() < 0.3:  # narrow bounds choose other code
            limits = [min(dtypes.max(dtype), 2**bits - 1) for bits in (7, 31, 32, 32)]
            operands = [x & self.number(dtype, self.rng.choice(limits)) for x in operands]
        node = operands[0].alu(op, *operands[1:])
        if op in (Ops.MUL, Ops.FDIV, Ops.RECIP) and dtypes.is_float(dtype):
            node = node.alu(Ops.MAX, self.pick(dtype, 0))  # a later sum could fuse with it
        self.keep(node)

    def exact_product(self):
        """Small enough that fusing it changes nothing."""
        dtype = self.any_type()
        small = dtypes.int8.vec(dtype.count)
        if dtype.scalar() in (dtypes.float, dtypes.double):
            a, b = (self.pick(dtypes.int.vec(dtype.count)).cast(small).cast(dtype) for _ in "ab")
            terms = self.rng.sample([a * b, self.pick(dtype)], 2)
            self.keep(terms[0].alu(self.rng.choice((Ops.ADD, Ops.SUB)), terms[1]))

    def dots(self):
        """A chain of them, whose masks may let 16 bits hold several."""
        dtype = dtypes.int.vec(self.any_type().count)
        if dtypes.int not in self.types:
            return
        total = self.pick(dtype, 0.3)
        for _ in range(self.rng.choice((1, 2, 5))):
            mask = self.number(dtype, self.rng.choice((-1, 0x7F7F7F7F, 0x3F3F3F3F, 0x0F0F0F0F)))
            op = self.rng.choice((Ops.SDOT, Ops.USDOT))
            total = (self.pick(dtype) & mask).alu(op, self.pick(dtype, 0.2), total)
            if self.rng.random() < 0.2:
                self.keep(total)
        self.keep(total)

    def choice(self):
        dtype = self.any_type()
        a, b = self.pick(dtype, 0.2), self.pick(dtype, 0.2)
        gates = self.pick(dtypes.bool.vec(dtype.count)), a < b, b < a, a.ne(b)
        gate = self.rng.choice(gates)
        if self.rng.random() < 0.3:
            gate = gate.ne(self.number(gate.dtype, True))
        self.keep(gate.where(a, b))

    def cast(self):
        node, to = self.pick(self.any_type()), self.rng.choice(self.types)
        is_alike = dtypes.is_int(node.dtype) and to.itemsize == node.dtype.scalar().itemsize
        op = Ops.BITCAST if is_alike and to != dtypes.bool else Ops.CAST
        self.keep(UOp(op, to.vec(node.dtype.count), (node,)))

    def shuffle(self):
        rng, scalar = self.rng, self.rng.choice(self.types)
        if self.lanes == 1:
            return
        if rng.random() < 0.4:
            lanes = [self.pick(scalar) for _ in range(rng.choice((1, self.lanes)))]
            self.keep(self.vector(lanes * (self.lanes // len(lanes))))
            return
        if rng.random() < 0.3:
            rows, lane = (
                [self.pick(scalar.vec(self.lanes)) for _ in range(4)],
                rng.randrange(self.lanes),
            )
            lanes = [UOp(Ops.GEP, scalar, (row,), (lane,)) for row in rows]
            self.keep(self.vector(rng.choices(lanes, k=self.lanes)))
            return
        count = rng.choice((1, 1, self.lanes, rng.randint(1, self.lanes)))
        chosen = tuple(rng.choices(range(self.lanes), k=count))
        self.keep(
            UOp(Ops.GEP, scalar.vec(len(chosen)), (self.pick(scalar.vec(self.lanes)),), chosen)
        )

    def offset(self):
        """A scalar below 128."""
        offset = UOp.const(dtypes.int, self.rng.randint(16, 40))
        for counter in self.counters:
            offset += counter.cast(dtypes.int) * self.rng.choice((0, 1, 1, 2, 3, 4, -1))
        return offset + (self.pick(dtypes.int) & 15) if self.rng.random() < 0.3 else offset

    def address(self, dtype, allows_scalar_gate):
        rng, count = self.rng, dtype.count
        memory, integers = rng.choice(self.memories[dtype.scalar()]), dtypes.int.vec(count)
        gate = self.pick(
            dtypes.bool.vec(rng.choice((1, count)) if allows_scalar_gate else count), 0.3
        )
        can_gate = allows_scalar_gate or count > 1
        offset, kind = self.offset(), rng.random()
        if kind < 0.15:
            stride = rng.choice((2, 2, 0.5, -0.2, 1.7))
            steps = [UOp.const(dtypes.int, int(lane * stride)) for lane in range(count)]
            offset = self.vector([offset] * count) + self.vector(steps)
        elif kind < 0.3:
            offset = self.pick(integers) & self.number(integers, LENGTH - 1)
            offset = offset.cast(rng.choice((dtypes.uint8, dtypes.int, dtypes.long)).vec(count))
        elif kind < 0.45 and can_gate:  # the lanes that are off are outside the memory
            offset = self.pick(integers)
            offset = offset.cast(rng.choice((dtypes.uint, dtypes.uint64)).vec(count))
            return memory.index(offset, offset < self.number(offset.dtype, LENGTH))
        return memory.index(offset, gate if can_gate and rng.random() < 0.4 else None)

    def load(self):
        dtype = self.any_type()
        value = self.keep(self.address(dtype, True).load(dtype=dtype))
        if dtype.count == 1:
            self.keep(self.vector([value] * self.lanes))

    def store(self):
        dtype = self.any_type()
        self.add(self.address(dtype, False).store(self.pick(dtype)))

    def assign(self):
        if self.accumulators:
            accumulator = self.rng.choice(self.accumulators)
            value = self.pick(accumulator.dtype)
            if self.rng.random() < 0.8:
                value = accumulator + value
            self.add(accumulator.assign(value))

    def report(self):
        """Stores what the innermost block has made."""
        for node in self.pools[-1]:
            dtype = node.dtype.scalar()
            pointer, used = self.results.get(dtype) or (self.parameter(dtype, None), 0)
            self.results[dtype] = pointer, used + node.dtype.count
            self.add(pointer.index(used).store(node))

    @contextlib.contextmanager
    def block(self, opener, closer):
        for source in opener.src:
            self.add(source)
        self.blocks.append(set())
        self.pools.append([])
        self.add(opener)
        yield
        self.report()
        self.body.append(UOp(closer, dtypes.void, (opener,)))
        self.listed.discard(opener if opener.op is Ops.IF else None)
        self.blocks.pop()
        self.pools.pop()

    def add_local(self, dtype):
        memory = UOp(Ops.DEFINE_LOCAL, dtype.ptr(local=True), (), ("shared", LENGTH))
        counter = UOp.range(dtypes.int, 0, LENGTH, 0)
        with self.block(counter, Ops.ENDRANGE):
            self.add(memory.index(counter).store(self.memories[dtype][0].index(counter).load()))
        self.memories[dtype].append(memory)

    def loop(self):
        rng, self.serial = self.rng, self.serial + 1
        dtype = rng.choice((dtypes.int, dtypes.int, dtypes.long, dtypes.uint8))
        start, end = (UOp.const(dtype, rng.choice(x)) for x in ((0, 0, 0, 1), (2, 3, 4)))
        if rng.random() < 0.2:
            start = self.add((self.pick(dtypes.int) & 3).cast(dtype))
        if rng.random() < 0.4:
            end = self.add((self.pick(dtypes.int) & rng.choice((1, 3))).cast(dtype))
        counter, outer = UOp(Ops.RANGE, dtype, (start, end), self.serial), len(self.accumulators)
        for i in range(rng.choice((0, 1, 2, 4, 20))):
            initial = self.pick(self.any_type(), 0.5)
            self.keep(UOp(Ops.DEFINE_ACC, initial.dtype, (initial, counter), (self.serial, i)))
        self.accumulators += [x for x in self.pools[-1] if x.src[1:] == (counter,) and x.arg]
        with self.block(counter, Ops.ENDRANGE):
            self.counters.append(counter)
            self.grow(rng.randint(1, 25))
            self.counters.pop()
            for _ in self.accumulators[outer:]:
                with contextlib.suppress(OutOfScope):
                    self.assign()
        del self.accumulators[outer:]

    def branch(self):
        opener = UOp(Ops.IF, dtypes.void, (self.pick(dtypes.bool),))
        if opener not in self.listed:
            with self.block(opener, Ops.ENDIF):
                self.grow(self.rng.randint(1, 12))

    def grow(self, count):
        steps = [self.arithmetic] * 8 + [self.load, self.choice, self.cast] * 3
        steps += [self.store, self.assign] * 2 + [self.shuffle, self.exact_product, self.dots]
        steps += [self.loop, self.branch] if len(self.blocks) < 4 else []
        for _ in range(count):
            with contextlib.suppress(OutOfScope):
                self.rng.choice(steps)()


def random_case(seed):
    builder = Builder(seed)
    builder.grow(builder.rng.choice((10, 30, 80)))
    builder.report()
    for dtype, (pointer, used) in builder.results.items():
        builder.arrays[pointer.arg] = np.zeros(used, storage(dtype))
    return Case(builder.prelude + builder.body, builder.arrays, builder.values)
