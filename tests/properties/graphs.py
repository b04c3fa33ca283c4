"""Random graphs keep their value when simplified, interpreted and compiled, within their bounds."""

import math
import random

import numpy as np

from uopc import Device, UOp, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite, sym
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops, exec_alu, graph_rewrite, symbolic_simple
from uopc.renderer import ProgramSpec
from uopc.tensor import _to_np_dtype

FLOATS = (dtypes.half, dtypes.float, dtypes.double)
REALS = (
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.5,
    -3.25,
    0.1,
    1e-7,
    6e4,
    1e-40,
    math.inf,
    -math.inf,
    math.nan,
)
INTEGER_OPS = [Ops.ADD] * 4 + [Ops.MUL, Ops.IDIV, Ops.MOD] * 2
INTEGER_OPS += [Ops.SUB, Ops.MAX, Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR]


def fitted(value, dtype):
    return exec_alu(Ops.WHERE, dtype, (True, value, value))


def evaluate(nodes, variables):
    values = {}
    for node in nodes:
        operands = [values[source] for source in node.src]
        if node.op is Ops.DEFINE_VAR:
            values[node] = variables[node]
        elif node.op in (Ops.CONST, Ops.CAST):
            values[node] = fitted(node.arg if node.op is Ops.CONST else operands[0], node.dtype)
        elif operands:
            values[node] = exec_alu(node.op, node.dtype, operands)
    return values


def same(a, b):
    return (a != a and b != b) or (a == b and math.copysign(1, a) == math.copysign(1, b))


def boundary_integer(rng, dtype):
    low, high = dtypes.min(dtype), dtypes.max(dtype)
    choices = (
        rng.randint(-4, 9),
        rng.randint(-70, 70),
        1 << rng.randrange(64),
        rng.randint(low, high),
    )
    return min(max(rng.choice((*choices, *choices[:2], low, high, high // 2)), low), high)


def sample(rng, variable):
    if dtypes.is_float(variable.dtype):
        return fitted(rng.choice(REALS), variable.dtype)
    low, high = variable.vmin, variable.vmax
    near_zero = min(max(rng.randint(-2, 2), low), high)
    return fitted(rng.choice((low, high, near_zero, *[rng.randint(low, high)] * 3)), variable.dtype)


class Graph:
    """Grows a pool of nodes for each of a few dtypes, so that parts get shared."""

    def __init__(self, rng):
        self.rng, self.variables = rng, []
        types = [*rng.sample(dtypes.ints, 2), rng.choice(FLOATS), dtypes.bool]
        self.pools = {dtype: [self.variable(dtype) for _ in range(2)] for dtype in types}
        # A device may fuse a float product into a sum, so no such sum is made.
        self.products = set()

    def variable(self, dtype):
        bounds = dtypes.min(dtype), dtypes.max(dtype)
        if dtypes.is_int(dtype) and self.rng.random() < 0.8:
            bounds = sorted(boundary_integer(self.rng, dtype) for _ in range(2))
        self.variables.append(UOp.variable(f"v{len(self.variables)}", *bounds, dtype))
        return self.variables[-1]

    def pick(self, dtype, constant=0.1):
        rng = self.rng
        if rng.random() >= constant:
            return rng.choice(self.pools[dtype][-rng.choice((2, 5, 100)) :])
        if dtypes.is_int(dtype):
            return UOp.const(dtype, boundary_integer(rng, dtype))
        return UOp.const(dtype, rng.choice(REALS if dtypes.is_float(dtype) else (False, True)))

    def arithmetic(self, dtype):
        rng, x, y = self.rng, self.pick(dtype), self.pick(dtype, 0.5)
        if dtype is dtypes.bool:
            return x.alu(rng.choice((Ops.ADD, Ops.MUL, Ops.MAX, Ops.AND, Ops.OR, Ops.XOR)), y)
        if dtypes.is_int(dtype):
            unary = rng.choice((Ops.NEG, Ops.CLZ, Ops.CTZ, Ops.POPCOUNT))
            return x.alu(unary) if rng.random() < 0.05 else x.alu(rng.choice(INTEGER_OPS), y)
        sums = () if self.products & {x, y} else (Ops.ADD, Ops.SUB) * 2
        op = rng.choice((Ops.MUL, Ops.FDIV, Ops.MAX, Ops.NEG, Ops.SQRT, Ops.RECIP, *sums))
        return x.alu(op) if op in (Ops.NEG, Ops.SQRT, Ops.RECIP) else x.alu(op, y)

    def grow(self):
        rng = self.rng
        dtype, kind = rng.choice(list(self.pools)), rng.random()
        if kind < 0.08:
            node = self.pick(dtype).cast(rng.choice(list(self.pools)))
        elif kind < 0.16:
            node = self.pick(dtypes.bool).where(self.pick(dtype, 0.4), self.pick(dtype, 0.4))
        elif kind < 0.3:
            x, y = rng.sample([self.pick(dtype), self.pick(dtype, 0.6)], 2)
            node = rng.choice((x < y, x != y, x >= y))
        else:
            node = self.arithmetic(dtype)
        if node.op in (Ops.MUL, Ops.FDIV) or self.products & set(node.src):
            self.products.add(node)
        self.pools[node.dtype].append(node)
        return node


class Compiled:
    """A kernel that stores each root in a buffer of its own."""

    def __init__(self, roots, device, is_rewritten):
        stores = [
            UOp(Ops.DEFINE_GLOBAL, root.dtype.ptr(), arg=i).index(0).store(root)
            for i, root in enumerate(roots)
        ]
        renderer, sink = Device[device].renderer, UOp.sink(*stores)
        uops = linearize_uop(full_graph_rewrite(sink, renderer) if is_rewritten else sink)
        self.runner = CompiledRunner(ProgramSpec("k", renderer.render("k", uops), device, uops))
        self.buffers = [Buffer(device, 1, root.dtype).allocate() for root in roots]

    def __call__(self, variables):
        self.runner.exec(self.buffers, variables)
        return [np.frombuffer(b.as_buffer(), _to_np_dtype(b.dtype)).item() for b in self.buffers]


def check_roots(rng, roots, variables, device, trials):
    forms = [
        [graph_rewrite(root, symbolic_simple) for root in roots],
        [root.simplify() for root in roots],
        [graph_rewrite(root, sym) for root in roots],
    ]
    nodes = UOp.sink(*roots, *(root for form in forms for root in form)).toposort
    nodes.popitem()
    kernels = [Compiled(roots, device, is_rewritten) for is_rewritten in (False, True)]
    for _ in range(trials):
        given = {variable: sample(rng, variable) for variable in variables}
        values = evaluate(nodes, given)
        context = {variable.arg: value for variable, value in given.items()}
        for node, value in values.items():
            unbounded = node.vmin == -math.inf and node.vmax == math.inf
            assert unbounded or node.vmin <= value <= node.vmax, (node.render(False), context)
        results = [[values[root] for root in form] for form in forms] + [
            run(given) for run in kernels
        ]
        for way, found in enumerate(results):
            for root, value in zip(roots, found, strict=True):
                assert same(value, values[root]), (
                    way,
                    root.render(False),
                    root.render(),
                    root.dtype,
                    value,
                    values[root],
                    context,
                )


def check_graphs(seed, device):
    rng = random.Random(seed)
    graph = Graph(rng)
    roots = [graph.grow() for _ in range(60)]
    check_roots(rng, roots[::2], graph.variables, device, trials=8)


def check_index_arithmetic(seed, device):
    """Sums of multiples, cut by division and joined again, as views make them."""
    rng = random.Random(seed)
    dtype = rng.choice(
        (dtypes.int, dtypes.int, dtypes.long, dtypes.int8, dtypes.uint8, dtypes.uint)
    )
    sizes = [rng.choice((2, 3, 4, 5, 6, 8)) for _ in range(3)]
    factors = [1, 1, *sizes, sizes[0] * sizes[1], sizes[1] * sizes[2], -1, -sizes[0], 7]
    starts = (0, 0, 0, 1) if dtypes.is_unsigned(dtype) else (0, 0, 0, 0, 1, -3)
    variables = []
    for name in "abcd":
        start = rng.choice(starts)
        variables.append(UOp.variable(name, start, start + rng.choice((*sizes, 20)) - 1, dtype))
    pool, roots = list(variables), []
    for _ in range(24):
        terms = [
            rng.choice(pool[: rng.choice((4, 100))]) * rng.choice(factors)
            for _ in range(rng.randint(1, 3))
        ]
        x = sum(terms[1:], terms[0]) + rng.choice((0, 0, 1, -1, rng.randint(-20, 40)))
        c, d, limit = abs(rng.choice(factors)), rng.choice(sizes), rng.randint(-5, 40)
        n = rng.choice(variables) + 1
        shapes = (
            x // c,
            x % c,
            x // c % d,
            x % c + x // c * c,
            x // c % d * c + x % c,
            (x * n + terms[0]) // n,
            (x * n + terms[0]) % n,
            sum((x + k) // d for k in range(d)),
        )
        pool.append(rng.choice(shapes))
        roots += [pool[-1], rng.choice((x < limit, x > limit, pool[-1] < limit, x < terms[0]))]
    check_roots(rng, roots, variables, device, trials=8)
