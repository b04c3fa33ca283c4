"""Each op has one meaning, which docs/arithmetic.rst states: folded, scalar or in vectors."""

import functools
import itertools
import math
import operator
import random

import numpy as np
import pytest
from elementwise import bits, evaluate, storage, widened
from oracle import (
    ALL_TYPES,
    FLOATS,
    boundary_values,
    cast,
    cast_values,
    compute,
    distinct,
    fit,
    meanings,
    result_type,
    width,
)

from uopc import Device, Tensor, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.engine.realize import CompiledRunner
from uopc.ops import GroupOp, Ops, UOp, exec_alu
from uopc.renderer import ProgramSpec

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

each_type = pytest.mark.parametrize("dtype", ALL_TYPES, ids=lambda dtype: dtype.name)


def stored(dtype, values):
    """An input for `evaluate`, from values that `dtype` holds exactly."""
    if dtype == dtypes.bfloat16:
        return dtype, (bits(np.array(values, np.float32)) >> 16).astype(np.uint16)
    return dtype, np.array(values, storage(dtype))


def assert_same(label, operands, got, wanted):
    """The type and the sign of zero count; one NaN is as good as another."""
    wrong = [row for row in zip(operands, got, wanted, strict=True) if repr(row[1]) != repr(row[2])]
    assert not wrong, f"{label}: {len(wrong)} wrong, as (operands, got, wanted): {wrong[:4]}"


def check_kernel(device, lanes, types, rows, checks):
    """Each check is (label, result type, function of the loads, wanted value for each row)."""
    inputs = [stored(*column) for column in zip(types, zip(*rows, strict=True), strict=True)]
    results = evaluate(device, lambda *x: [check[2](*x) for check in checks], inputs, lanes)
    for (label, dtype, _, wanted), got in zip(checks, results, strict=True):
        assert_same(label, rows, widened(dtype, got).tolist(), wanted)


def apply(op, *nodes):
    return nodes[0].alu(op, *nodes[1 : meanings(nodes[0].dtype.scalar())[op][0]])


@functools.cache
def triples(dtype):
    """Every pair of boundary values, and random ones whose third cancels the rounded product."""
    rng, values = random.Random(0), boundary_values(dtype)
    rows = [(a, b, rng.choice(values)) for a, b in itertools.product(values, values)]
    for _ in range(60):
        a, b = (
            fit(dtype, rng.uniform(-9, 9) if dtypes.is_float(dtype) else rng.getrandbits(size))
            for size in (64, rng.randint(1, width(dtype)))
        )
        rows.append((a, b, fit(dtype, -a * b)))
    if dtype == dtypes.float32:  # a tie only after the sum has been rounded to a double
        rows.append((1 + 2**-23, 2**-24 - 2**-47, 1 + 2**-23))
    if dtype == dtypes.int32:  # bytes whose products saturate 16 bits, and totals that wrap
        words = [fit(dtype, x) for x in (0x80808080, 0x7F7F7F7F, 0xFFFFFFFF, 0x80FF7F01)]
        rows += itertools.product(words, words, (dtypes.min(dtype), dtypes.max(dtype)))
    return rows


@functools.cache
def op_checks(dtype):
    rows = triples(dtype)
    return [
        (
            op,
            result_type(op, dtype),
            functools.partial(apply, op),
            [compute(op, dtype, *x) for x in rows],
        )
        for op in meanings(dtype)
    ] + [
        (
            Ops.WHERE,
            dtype,
            lambda a, b, c: a.ne(b).where(b, c),
            [b if a != b else c for a, b, c in rows],
        )
    ]


@functools.cache
def cast_checks(dtype):
    return [
        (to, to, operator.methodcaller("cast", to), [cast(to, x) for x in cast_values(dtype)])
        for to in ALL_TYPES
    ]


def vector_casts(checks, lanes):
    return [(to, to, operator.methodcaller("cast", to.vec(lanes)), x) for to, _, _, x in checks]


def folded_lanes(node):
    node = node.simplify()
    assert node.op in (Ops.CONST, Ops.VCONST)
    return node.arg if node.op is Ops.VCONST else [node.arg] * node.dtype.count


@each_type
def test_ops_fold(dtype):
    rows = triples(dtype)
    vectors = [UOp.const(dtype.vec(len(rows)), column) for column in zip(*rows, strict=True)]
    for op, result, build, wanted in op_checks(dtype):
        scalars = [build(*(UOp.const(dtype, x) for x in row)).simplify().arg for row in rows]
        assert_same(op, rows, scalars, wanted)
        assert_same(op, rows, folded_lanes(build(*vectors)), wanted)
        if op is not Ops.WHERE:
            arity = meanings(dtype)[op][0]
            assert_same(op, rows, [exec_alu(op, result, row[:arity]) for row in rows], wanted)


@each_type
def test_casts_fold(dtype):
    values = cast_values(dtype)
    for to, _, build, wanted in cast_checks(dtype):
        assert_same(to, values, [build(UOp.const(dtype, x)).simplify().arg for x in values], wanted)
        vector = UOp.const(dtype.vec(len(values)), tuple(values))
        assert_same(to, values, folded_lanes(vector.cast(to.vec(len(values)))), wanted)


@each_type
@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_ops_in_kernels(device, dtype, lanes):
    check_kernel(device, lanes, [dtype] * 3, triples(dtype), op_checks(dtype))


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.float16, dtypes.float64], ids=str)
def test_ops_on_vectors_wider_than_a_register(device, dtype):
    check_kernel(device, 32, [dtype] * 3, triples(dtype), op_checks(dtype))


@functools.cache
def hard_fusions(dtype):
    """Sums that fall on or just beside a tie, and operands at every scale."""
    rng, (exponent_bits, fraction_bits) = random.Random(0), dtypes.finfo(dtype)
    top, ulp, rows = 2 ** (exponent_bits - 1), 2.0**-fraction_bits, []
    for _ in range(2000):
        few_bits = [1 + rng.randint(-3, 3) * ulp * 2 ** rng.choice([0, 11, 26]) for _ in range(3)]
        a, b, c = (rng.choice([1, -1]) * rng.choice([x, x, rng.random()]) for x in few_bits)
        c *= 2.0 ** (rng.randint(-2, 2) * fraction_bits + rng.randint(-2, 2))
        scale = 2.0 ** rng.choice([0, 0, top - 1, 2 - top, rng.randint(-top, top - 1)])
        rows.append(tuple(fit(dtype, x) for x in (a * scale, b, c * scale)))
    return rows, [compute(Ops.MULACC, dtype, *row) for row in rows]


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_mulacc_rounds_once(device, dtype):
    rows, wanted = hard_fusions(dtype)
    check = Ops.MULACC, dtype, functools.partial(apply, Ops.MULACC), wanted
    check_kernel(device, 4, [dtype] * 3, rows, [check])


@each_type
@pytest.mark.parametrize("lanes", [1, 4, 8])
def test_casts_in_kernels(device, dtype, lanes):
    rows = [(x,) for x in cast_values(dtype)]
    check_kernel(device, lanes, [dtype], rows, vector_casts(cast_checks(dtype), lanes))


@functools.cache
def constant_checks(dtype):
    def check(op, constant, order):
        return (
            (op, constant, order),
            result_type(op, dtype),
            lambda x: apply(op, *(x, x.const_like(constant))[::order]),
            [compute(op, dtype, *(x, constant)[::order]) for x in boundary_values(dtype)],
        )

    special = [-0.0, math.nan, math.inf] if dtypes.is_float(dtype) else [width(dtype)]
    constants = [fit(dtype, x) for x in (0, 1, -1, 4, -7, dtypes.min(dtype), *special)]
    binary = [op for op, (arity, _) in meanings(dtype).items() if arity == 2]
    return [
        check(op, constant, order)
        for op, constant, order in itertools.product(binary, distinct(constants), (1, -1))
        if order == 1 or op not in GroupOp.Commutative
    ]


@each_type
@pytest.mark.parametrize("lanes", [1, 8])
def test_ops_with_a_constant(device, dtype, lanes):
    """Rewrite rules and cheaper instructions take these over."""
    rows = [(x,) for x in boundary_values(dtype)]
    check_kernel(device, lanes, [dtype], rows, constant_checks(dtype))


@functools.cache
def chain_checks(dtype):
    def check(label, result, formula):
        wanted = [formula(lambda op, *x: compute(op, dtype, *x), *row) for row in triples(dtype)]
        return label, result, functools.partial(formula, apply), wanted

    def with_itself(op):
        return check((op, "x, x"), result_type(op, dtype), lambda do, a, b, c: do(op, a, a, a))

    def chained(first, second):
        return check(
            (first, second),
            result_type(second, dtype),
            lambda do, a, b, c: do(second, do(first, a, b), a),
        )

    ops = meanings(dtype)
    pairs = itertools.product(
        (Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG, Ops.SHL),
        (Ops.CMPLT, Ops.SUB, Ops.FDIV, Ops.IDIV, Ops.SHR),
    )
    may_fuse = dtype in (dtypes.float32, dtypes.float64)
    return [with_itself(op) for op in ops] + [
        chained(*pair)
        for pair in pairs
        if set(pair) <= set(ops) and not (may_fuse and pair == (Ops.MUL, Ops.SUB))
    ]


@each_type
@pytest.mark.parametrize("lanes", [1, 8])
def test_every_step_wraps_or_rounds(device, dtype, lanes):
    check_kernel(device, lanes, [dtype] * 3, triples(dtype), chain_checks(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("lanes", [1, 8])
def test_choosing_between_compared_floats_keeps_nan_and_zero(device, dtype, lanes):
    rows = triples(dtype)
    checks = [
        (
            "min",
            dtype,
            lambda a, b, c: (a < b).where(a, b),
            [a if a < b else b for a, b, _ in rows],
        ),
        (
            "max",
            dtype,
            lambda a, b, c: (a < b).where(b, a),
            [b if a < b else a for a, b, _ in rows],
        ),
    ]
    check_kernel(device, lanes, [dtype] * 3, rows, checks)


@pytest.mark.parametrize("dtype", dtypes.ints, ids=str)
@pytest.mark.parametrize("lanes", [1, 8])
def test_shifts_by_a_uint32(device, dtype, lanes):
    counts = [0, 1, width(dtype) - 1, width(dtype), 256, 65537, 2**31, 2**32 - 1]
    rows = list(itertools.product(boundary_values(dtype), counts))
    checks = [
        (
            op,
            dtype,
            lambda x, count, op=op: UOp(op, x.dtype, (x, count)),
            [compute(op, dtype, *row) for row in rows],
        )
        for op in (Ops.SHL, Ops.SHR)
    ]
    check_kernel(device, lanes, [dtype, dtypes.uint32], rows, checks)


@pytest.mark.parametrize("lanes", [1, 8])
def test_bitcasts_keep_every_bit(device, lanes):
    rng, types = np.random.default_rng(0), ALL_TYPES[1:]
    inputs = [(t, np.frombuffer(rng.bytes(4096 * t.itemsize), storage(t))) for t in types]
    pairs = [(i, to) for i, t in enumerate(types) for to in types if to.itemsize == t.itemsize]
    results = evaluate(
        device, lambda *x: [x[i].bitcast(to.vec(lanes)) for i, to in pairs], inputs, lanes
    )
    for (i, to), got in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(bits(got), bits(inputs[i][1]), f"{types[i]} to {to}")


@pytest.mark.parametrize("lanes", [1, 4])
def test_threefry_gives_its_known_answers(device, lanes):
    t = dtypes.uint64
    rows = [(0, 0), (2**64 - 1, 2**64 - 1), (0x85A308D3243F6A88, 0x0370734413198A2E)]
    wanted = [0x99BA4EFE6B200159, 0xBB002BE71CB996FC, 0x483DF7A0C4923A9C]
    assert [exec_alu(Ops.THREEFRY, t, row) for row in rows] == wanted
    check_kernel(device, lanes, [t, t], rows, [(Ops.THREEFRY, t, UOp.threefry, wanted)])


def tensor_of(dtype, values):
    return Tensor(widened(*stored(dtype, values))).cast(dtype).realize()


def realized(tensors):
    Tensor.realize(*tensors)
    return [tensor.tolist() for tensor in tensors]


TENSOR_OPS = {
    Ops.NEG: operator.neg,
    Ops.SQRT: Tensor.sqrt,
    Ops.RECIP: Tensor.reciprocal,
    Ops.ADD: operator.add,
    Ops.SUB: operator.sub,
    Ops.MUL: operator.mul,
    Ops.FDIV: operator.truediv,
    Ops.IDIV: Tensor.idiv,
    Ops.MOD: Tensor.fmod,
    Ops.MAX: Tensor.maximum,
    Ops.AND: operator.and_,
    Ops.OR: operator.or_,
    Ops.XOR: operator.xor,
    Ops.SHL: operator.lshift,
    Ops.SHR: operator.rshift,
    Ops.CMPLT: operator.lt,
    Ops.CMPNE: operator.ne,
}


@each_type
def test_tensor_ops_and_casts(device, dtype):
    rows = triples(dtype)
    operands = [tensor_of(dtype, column) for column in zip(*rows, strict=True)]
    values = tensor_of(dtype, cast_values(dtype))
    cases = [
        (op, rows, TENSOR_OPS[op](*operands[: meanings(dtype)[op][0]]), wanted)
        for op, _, _, wanted in op_checks(dtype)
        if op in TENSOR_OPS
    ] + [(to, cast_values(dtype), values.cast(to), x) for to, _, _, x in cast_checks(dtype)]
    results = realized([case[2] for case in cases])
    for (label, given, _, wanted), got in zip(cases, results, strict=True):
        assert_same(label, given, got, wanted)


@pytest.mark.parametrize("dtype", [t for t in ALL_TYPES[1:] if t != dtypes.bfloat16], ids=str)
def test_tensor_operators_agree_with_numpy(device, dtype):
    rows = [row[:2] for row in triples(dtype)]
    arrays = [np.array(column, storage(dtype)) for column in zip(*rows, strict=True)]
    operators = [operator.floordiv, operator.mod, operator.le, operator.ge, operator.eq]
    operators.append(lambda a, b: abs(a))
    results = realized([function(*map(Tensor, arrays)) for function in operators])
    for function, got in zip(operators, results, strict=True):
        assert_same(function, rows, got, function(*arrays).tolist())


@pytest.mark.parametrize(
    "shape, axis",
    [
        ((1 << 22,), 0),
        ((60000,), 0),
        ((9, 2048), 1),
        ((64, 100003), 1),
        ((3, 1000003), 1),
        ((70001, 3), None),
    ],
)
def test_long_sums_are_as_accurate_as_numpys(device, shape, axis):
    if device == "INTERP":
        shape = tuple(size // 8 if size > 100000 else size for size in shape)
    # Equal terms are the hard case: their rounding errors do not cancel.
    for x in np.random.default_rng(0).random(shape, np.float32), np.full(shape, 0.1, np.float32):
        exact = x.sum(axis, np.float64)
        ours, numpys = (
            abs(y / exact - 1).max() for y in (Tensor(x).sum(axis).numpy(), x.sum(axis))
        )
        assert ours <= numpys + 2 * np.finfo(np.float32).eps


def test_sums_of_narrow_types_accumulate_in_wider_ones(device):
    sums = [
        Tensor(np.ones(5000, np.float16)).sum(),
        Tensor(np.ones(4096, np.float32)).cast(dtypes.bfloat16).realize().sum(),
        Tensor(np.full(5000, -128, np.int8)).sum(),
        Tensor(np.ones(5000, bool)).sum(),
        Tensor(np.full(5, 2**30, np.int32)).sum(),
    ]
    assert realized(sums) == [5000, 4096, -640000, 5000, 5 * 2**30]


def test_positions_beyond_32_bits(device):
    side, step = 100003, 999999937
    x = Tensor(np.arange(side, dtype=np.int32))
    rows = x.reshape(side, 1).expand(side, side).reshape(-1)
    columns = x.expand(side, side).reshape(-1)
    views = [
        rows[::step],
        columns[::-step],
        rows[2**32 - 3 : 2**32 + 3],
        x.pad(((2**32, 0),))[5 :: 2**31],
        Tensor.arange(2**33, dtype=dtypes.int64)[::step],
    ]
    assert realized([view.contiguous() for view in views]) == [
        [i // side for i in range(0, side**2, step)],
        [i % side for i in range(side**2 - 1, -1, -step)],
        [i // side for i in range(2**32 - 3, 2**32 + 3)],
        [0, 0, 5],
        list(range(0, 2**33, step)),
    ]


def test_offsets_beyond_32_bits(device):
    """Only the few pages that are touched get memory."""
    if Device[device].description.startswith("llvmpipe"):
        pytest.skip("lavapipe's buffers have at most 2 GiB")
    step, count = 2**30 + 1, 5
    big = Tensor.empty(step * (count - 1) + 1, dtype=dtypes.uint8).realize()
    i = UOp.range(dtypes.int64, 0, count, 0)
    pointer = UOp(Ops.DEFINE_GLOBAL, dtypes.uint8.ptr(), (), 0)
    store = pointer.index(i * step).store((i + 1).cast(dtypes.uint8))
    renderer = Device[device].renderer
    uops = linearize_uop(full_graph_rewrite(store.sink(), renderer))
    spec = ProgramSpec("far", renderer.render("far", uops), device, uops)
    CompiledRunner(spec).exec([big.lazydata.base.realized.ensure_allocated()])
    assert realized([big[::step] + 1, big[-1:] + 1]) == [[2, 3, 4, 5, 6], [6]]
