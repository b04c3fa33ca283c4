"""A case for each op and cast on each type, at the values where they go wrong."""

import itertools

import numpy as np
from elementwise import storage
from handbuilt import linear, loop, parameter
from oracle import ALL_TYPES, boundary_values, cast_values, meanings

from uopc import Device, UOp, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.ops import Ops

from .cases import Case, stored_array


def elementwise_case(dtype, lanes, rows, build, is_lowered=False):
    trips = -(-len(rows) // lanes)
    offset, columns = loop(trips) * lanes, list(zip(*rows, strict=True))
    loads = [
        parameter(i, dtype).index(offset).load(dtype=dtype.vec(lanes)) for i in range(len(columns))
    ]
    arrays = [np.resize(stored_array(dtype, column), trips * lanes) for column in columns]
    result = build(*loads)
    store = parameter(len(arrays), result.dtype.scalar()).index(offset).store(result)
    arrays.append(np.zeros(trips * lanes, storage(result.dtype.scalar())))
    renderer = Device["CPU"].renderer
    uops = linear(store, renderer=renderer) if is_lowered else linearize_uop(store.sink())
    return Case(uops, dict(enumerate(arrays)))


def op_cases(dtype, lanes):
    """Pairs of a label and a case."""
    values = boundary_values(dtype)
    pairs = list(itertools.product(values, values))
    triples = [(a, b, values[i % 11 % len(values)]) for i, (a, b) in enumerate(pairs)]
    singles = [(x,) for x in cast_values(dtype)]
    arities = {op: arity for op, (arity, _) in meanings(dtype).items()}
    if dtypes.is_int(dtype):
        arities |= dict.fromkeys((Ops.CLZ, Ops.CTZ, Ops.POPCOUNT), 1)

    def case(rows, build, **options):
        return elementwise_case(dtype, lanes, rows, build, **options)

    for op, arity in arities.items():
        rows = (singles, pairs, triples)[arity - 1]
        yield op, case(rows, lambda x, *rest, op=op: x.alu(op, *rest))
    yield Ops.WHERE, case(triples, lambda a, b, c: a.ne(b).where(b, c))
    yield "least", case(pairs, lambda a, b: (a < b).where(a, b))
    yield "greatest", case(pairs, lambda a, b: (a < b).where(b, a))
    if dtype != dtypes.bool:
        yield "magnitude", case(singles, lambda x: x.alu(Ops.MAX, x.alu(Ops.NEG)))
    width = 8 * dtype.itemsize
    for left, right in [(3, width - 3), (3, width - 4)] if dtypes.is_int(dtype) else []:
        build = lambda x, a=left, b=right: (x << a) | (x >> b)  # noqa: E731
        yield ("two shifts", left, right), case(singles, build, is_lowered=True)
    for to in ALL_TYPES:
        yield to, case(singles, lambda x, to=to: UOp(Ops.CAST, to.vec(lanes), (x,)))
    for op, constant in itertools.product((Ops.SHL, Ops.SHR, Ops.IDIV, Ops.MAX), (0, 1, 7, 64)):
        if op in arities:
            build = lambda x, op=op, c=constant: x.alu(op, x.const_like(c))  # noqa: E731
            yield (op, constant), case(singles, build, is_lowered=True)
