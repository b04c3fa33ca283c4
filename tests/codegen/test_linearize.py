"""Lowering and linearizing hand-built graphs, and what the programs then compute."""

import itertools
import math

import numpy as np
import pytest
from handbuilt import barrier, compiled, integer, linear, local, loop, parameter, run, special

from uopc import Device, UOp, Variable, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.ops import GroupOp, KernelInfo, Ops, PatternMatcher, UPat, spec
from uopc.renderer import Renderer
from uopc.tensor import _to_np_dtype

out, source, other = parameter(0), parameter(1), parameter(2)


def ops_of(uops):
    return [node.op for node in uops]


def blocks(uops, op):
    """What lies inside each block that `op` opens. Checks the order and nesting of the whole."""
    seen, opened, found = set(), [], []
    for at, node in enumerate(uops):
        assert node.op is Ops.DEFINE_ACC or seen.issuperset(node.src)
        seen.add(node)
        if node.op in (Ops.ENDIF, Ops.ENDRANGE):
            start = opened.pop()
            assert node.src == (uops[start],)
            found += [uops[start + 1 : at]] * (uops[start].op is op)
        elif node.op in (Ops.IF, Ops.RANGE):
            opened.append(at)
    assert not opened and Ops.SINK not in ops_of(uops)
    return found


def total(value, *loops):
    accumulator = UOp(Ops.DEFINE_ACC, value.dtype, (value.const_like(0), *loops), (loops[0].arg,))
    return accumulator.assign(accumulator + value)


def test_rewriting_keeps_the_sink_and_its_unstored_values():
    value = source.index(0).load()
    sink = UOp(Ops.SINK, dtypes.void, (value + 0, integer(2) + 3), KernelInfo(upcasted=1))
    assert full_graph_rewrite(sink) is sink.replace(src=(value, integer(5)))


def test_unused_constants_are_listed_in_ascending_order():
    assert [node.arg for node in linear(*map(integer, (7, -2, 30, 0)))] == [-2, 0, 7, 30]


def test_vectors_are_split_only_where_the_target_has_none(device):
    class Scalar(Renderer):
        supports_float4 = False

    vector = source.index(0).load(dtype=dtypes.int.vec(4))
    store = out.index(0).store(vector * UOp.const(vector.dtype, (3, 5, 7, 9)) + 1)
    for renderer, lanes in ((None, 1), (Scalar(), 1), (Device[device].renderer, 4)):
        uops = linear(store, renderer=renderer)
        assert {node.dtype.count for node in uops if node.op in GroupOp.ALU} == {lanes}
        assert Ops.VCONST not in ops_of(uops)
        assert all(node.dtype.count == 1 for node in uops if node.op is Ops.CONST)
    assert run(compiled(device, store), [0] * 4, [1, 2, 3, 4])[0] == [4, 11, 22, 37]


def test_cheaper_ops_come_only_with_a_renderer(device):
    x, y = source.index(0).load(), source.index(1).load()
    cases = [(x * 8, Ops.SHL), (x // 8, Ops.SHR), (-x, Ops.NEG), (x - y, Ops.SUB)]
    for value, cheap in cases:
        assert cheap not in ops_of(linear(value))
        lowered = ops_of(linear(value, renderer=Device[device].renderer))
        assert cheap in lowered and not {Ops.MUL, Ops.IDIV} & set(lowered)
    assert {Ops.MUL, Ops.IDIV} <= set(ops_of(linear(x * 6, x // 6, renderer=Renderer())))


def test_a_shift_for_a_division_still_rounds_toward_zero(device):
    values = [-(2**31), -17, -16, -15, -1, 0, 15, 16, 2**31 - 1]
    i = loop(len(values))
    divide = compiled(device, out.index(i).store(source.index(i).load() // 16))
    assert run(divide, values, values)[0] == [math.trunc(value / 16) for value in values]
    natural = ops_of(linear(Variable("n", 0, 99) // 16, renderer=Device[device].renderer))
    assert [op for op in natural if op in GroupOp.ALU] == [Ops.SHR]


def test_a_renderers_extra_matcher_has_the_last_word():
    class NoSubtraction(Renderer):
        extra_matcher = PatternMatcher(
            [(UPat(Ops.SUB, name="x"), lambda x: x.src[0] + (x.src[1] ^ -1) + 1)]
        )

    difference = source.index(0).load() - source.index(1).load()
    lowered = ops_of(linear(difference, renderer=NoSubtraction()))
    assert Ops.XOR in lowered and Ops.SUB not in lowered


def test_decided_gates_disappear():
    i = loop(4)
    assert Ops.IF not in ops_of(linear(out.index(i).store(i, i < 4)))
    assert Ops.STORE not in ops_of(linear(out.index(i, i < 0).store(i)))
    assert linear(source.index(i, i < 0).load()) == [integer(0)]


def test_stores_that_share_a_gate_share_an_if_that_holds_nothing_else(device):
    i = special("gidx0", 5)
    early, late = i < 2, i > 2
    stores = [
        out.index(i * 3).store(i + 10, early),
        other.index(i).store(i * i),
        source.index(4 - i, early).store(i + 20),
        out.index(i * 3 + 1).store(i + 30, late),
    ]
    inside = blocks(linear(*stores), Ops.IF)
    assert sorted(map(ops_of, inside)) == [[Ops.STORE], [Ops.STORE] * 2]
    assert run(compiled(device, *stores), [0] * 15, [0] * 5, [0] * 5) == [
        [10, 0, 0, 11, 0, 0, 0, 0, 0, 0, 33, 0, 0, 34, 0],
        [0, 0, 0, 21, 20],
        [0, 1, 4, 9, 16],
    ]


def test_stores_to_one_place_keep_their_order(device):
    i = loop(4)
    place = out.index(i)
    stores = place.store(integer(1), i < 3), place.store(integer(2), i < 2)
    last = out.index(i // 2).store(integer(3), i < 3)
    assert run(compiled(device, *stores, last), [0] * 4)[0] == [3, 3, 1, 0]


def test_gated_loads_touch_nothing_and_give_zero_or_their_fallback(device):
    i = loop(4)
    far = i * 2**28
    plain = source.index(far, i < 1).load()
    with_fallback = source.index(far).load(integer(-5), i < 1)
    under_if = source.index(far).load(UOp(Ops.IF, dtypes.void, (i < 1,)))
    stores = (out.index(i + 4 * k).store(v) for k, v in enumerate((plain, with_fallback, under_if)))
    assert run(compiled(device, *stores), [9] * 12, [7])[0] == [
        7,
        0,
        0,
        0,
        7,
        -5,
        -5,
        -5,
        7,
        0,
        0,
        0,
    ]


def test_loops_nest_and_invariants_are_hoisted(device):
    row, column = loop(3, 0), loop(4, 1)
    scale, element = other.index(row).load(), source.index(row * 4 + column).load()
    store = out.index(row).store(total(element * scale, column))
    inner, outer = blocks(linear(store), Ops.RANGE)
    assert scale in outer and scale not in inner and Ops.ASSIGN in ops_of(inner)
    assert Ops.DEFINE_ACC not in ops_of(inner) and Ops.STORE not in ops_of(inner)
    assert run(compiled(device, store), [0] * 3, range(12), [1, 10, 100])[0] == [6, 220, 3800]


def test_one_reduction_can_feed_the_next(device):
    first, second = loop(4, 0), loop(4, 1)
    mean = total(source.index(first).load(), first) // 4
    distance = source.index(second).load() - mean
    store = out.index(0).store(total(distance * distance, second))
    assert all(Ops.RANGE not in ops_of(block) for block in blocks(linear(store), Ops.RANGE))
    assert run(compiled(device, store), [0], [1, 3, 5, 11])[0] == [56]


def test_the_ends_of_a_loop_can_be_variables_counters_and_data(device):
    n = Variable("n", 0, 5)
    i = loop(n, 0)
    j = UOp.range(dtypes.int, i, source.index(i).load(), 1)
    runner = compiled(device, out.index(i).store(total(j, j)))
    ends = [4, 0, 5, 3, 6]
    for count in (0, 2, 5):
        expected = [sum(range(k, ends[k])) if k < count else -1 for k in range(5)]
        assert run(runner, [-1] * 5, ends, values={n: count})[0] == expected


@pytest.mark.parametrize("dtype", [dtypes.uint8, dtypes.half, dtypes.double], ids=repr)
def test_local_memory_holds_what_was_stored_before_a_barrier(device, dtype):
    table, order = local("table", 3, dtype), local("order", 1)
    data = parameter(1, dtype)
    filled = barrier(
        *(table.index(k).store(data.index(k).load()) for k in range(3)),
        order.index(0).store(other.index(0).load()),
    )
    chosen = table.index(order.index(0).load(filled)).load()
    runner = compiled(device, parameter(0, dtype).index(0).store(chosen))
    values = np.array([11, 22, 33], _to_np_dtype(dtype))
    assert [run(runner, values[:1], values, [k])[0] for k in (2, 1)] == [[33], [22]]


def test_each_work_group_has_its_own_local_memory(device):
    group, shared = special("gidx0", 64), local("shared", 1)
    stored = barrier(shared.index(0).store(group * 3))
    runner = compiled(device, out.index(group).store(shared.index(0).load(stored)))
    assert run(runner, [0] * 64)[0] == list(range(0, 192, 3))


def test_work_groups_cover_three_axes(device):
    x, y, z = (special(f"gidx{axis}", extent) for axis, extent in enumerate((2, 3, 4)))
    runner = compiled(device, out.index(x * 12 + y * 4 + z).store(x * 100 + y * 10 + z))
    expected = [100 * i + 10 * j + k for i, j, k in np.ndindex(2, 3, 4)]
    assert run(runner, [0] * 24)[0] == expected


def test_threads_of_a_group_meet_at_a_barrier(device):
    group, thread, shared = special("gidx0", 3), special("lidx0", 4), local("shared", 4)
    met = barrier(shared.index(thread).store(source.index(group * 4 + thread).load()))
    k, first = loop(4), UOp(Ops.IF, dtypes.void, (thread < 1, met))
    stores = (
        out.index(group * 4 + thread).store(shared.index(3 - thread).load(met)),
        other.index(group).store(total(shared.index(k).load(first), k), first),
    )
    if not Device[device].renderer.has_local:
        with pytest.raises(ValueError, match="no work groups"):
            compiled(device, *stores)
        return
    mirrored, _, sums = run(compiled(device, *stores), [0] * 12, range(12), [0] * 3)
    assert mirrored == [3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8] and sums == [6, 22, 38]


FLOATS, INTEGERS, BOOLS = [-2.5, 0.0, 0.75, 3.0], [-7, 1, 2, 9], [False, True]
COMMON = {Ops.ADD: np.add, Ops.MUL: np.multiply, Ops.MAX: np.maximum}
COMMON |= {Ops.CMPLT: np.less, Ops.CMPNE: np.not_equal, Ops.WHERE: np.where}
NUMERIC = {Ops.SUB: np.subtract, Ops.NEG: np.negative, Ops.MULACC: lambda a, b, c: a * b + c}
BITWISE = {Ops.AND: np.bitwise_and, Ops.OR: np.bitwise_or, Ops.XOR: np.bitwise_xor}
REAL = {Ops.EXP2: np.exp2, Ops.LOG2: np.log2, Ops.SIN: np.sin, Ops.SQRT: np.sqrt}
REAL |= {Ops.RECIP: np.reciprocal, Ops.FDIV: np.divide}
WHOLE = {Ops.IDIV: lambda a, b: np.trunc(a / b), Ops.MOD: np.fmod}
WHOLE |= {Ops.SHL: np.left_shift, Ops.SHR: np.right_shift}


@pytest.mark.parametrize(
    ("dtype", "values", "oracles"),
    [
        (dtypes.float, FLOATS, COMMON | NUMERIC | REAL),
        (dtypes.half, FLOATS, COMMON | NUMERIC),
        (dtypes.int, INTEGERS, COMMON | NUMERIC | BITWISE | WHOLE),
        (dtypes.bool, BOOLS, COMMON | BITWISE),
    ],
    ids=["float", "half", "int", "bool"],
)
def test_each_op_on_loaded_and_on_constant_operands(device, dtype, values, oracles):
    data, results, expected = np.array(values, _to_np_dtype(dtype)), [], []
    loaded = [parameter(1, dtype).index(k).load() for k in range(len(values))]
    constants = [UOp.const(dtype, value) for value in values]
    for (op, oracle), nodes in itertools.product(oracles.items(), (loaded, constants)):
        arity = 1 + (op not in GroupOp.Unary) + (op in GroupOp.Ternary)
        for first, step in itertools.product(range(len(values)), (0, 1)):
            chosen = [(first + step * k) % len(values) for k in range(arity)]
            head, *rest = (nodes[k] for k in chosen)
            results.append((head.ne(0) if op is Ops.WHERE else head).alu(op, *rest))
            with np.errstate(all="ignore"):
                expected.append(float(oracle(*data[chosen])))
    wide = parameter(0, dtypes.double)
    stores = (wide.index(k).store(value.cast(dtypes.double)) for k, value in enumerate(results))
    found = run(compiled(device, *stores), np.zeros(len(results)), data)[0]
    np.testing.assert_allclose(found, expected, rtol=2e-7)


ONE, REAL_ONE = integer(1), UOp.const(dtypes.float, 1)
ILL_TYPED = {
    "mixed operands": ONE + REAL_ONE,
    "float IDIV": REAL_ONE // REAL_ONE,
    "integer SQRT": ONE.sqrt(),
    "float CLZ": REAL_ONE.alu(Ops.CLZ),
    "32-bit THREEFRY": ONE.threefry(ONE),
    "integer comparison": UOp(Ops.CMPLT, dtypes.int, (ONE, ONE)),
    "integer condition": ONE.where(ONE, ONE),
    "missing source": UOp(Ops.ADD, dtypes.int, (ONE,)),
    "fractional integer": UOp(Ops.CONST, dtypes.int, (), 1.5),
    "short VCONST": UOp(Ops.VCONST, dtypes.int.vec(3), (), (1, 2)),
    "short VECTORIZE": UOp(Ops.VECTORIZE, dtypes.int.vec(3), (ONE, ONE)),
    "missing lane": UOp(Ops.GEP, dtypes.int, (ONE.broadcast(2),), (2,)),
    "resizing BITCAST": ONE.bitcast(dtypes.double),
    "float offset": out.index(REAL_ONE),
    "integer gate": out.index(ONE, ONE),
    "LOAD of another type": out.index(0).load(dtype=dtypes.float),
    "STORE of another type": out.index(0).store(REAL_ONE),
    "STORE without INDEX": out.store(ONE),
    "ASSIGN to a constant": ONE.assign(ONE),
    "scalar parameter": UOp(Ops.DEFINE_GLOBAL, dtypes.int, (), 0),
    "global DEFINE_LOCAL": UOp(Ops.DEFINE_LOCAL, dtypes.int.ptr(), (), ("shared", 4)),
    "negative length": local("shared", -1),
    "negative extent": special("gidx0", -1),
    "float RANGE": UOp.range(dtypes.float, 0, 4, 0),
}


@pytest.mark.parametrize("case", ILL_TYPED)
def test_what_spec_rejects_cannot_be_linearized(case):
    node = ILL_TYPED[case]
    assert not spec.rewrite(node)
    with pytest.raises(RuntimeError, match=f"ill-typed {node.op}"):
        linearize_uop(node.sink())
    assert linearize_uop(node.sink(), skip_check=True)[-1] is node


def test_what_spec_accepts():
    count = UOp.const(dtypes.uint, 1)
    tile = REAL_ONE.broadcast(4)
    unnamed = UOp(Ops.DEFINE_VAR, dtypes.float)
    for node in (ONE << count, UOp(Ops.WMMA, tile.dtype, (tile,) * 3, ("tile",)), unnamed):
        assert spec.rewrite(node) is True and linearize_uop(node.sink())[-1] is node


def test_a_barrier_in_a_loop_waits_for_a_store_that_was_hoisted_out_of_it(device):
    shared, step = local("shared", 2), loop(3)
    first, second = shared.index(integer(0)), shared.index(integer(1))
    met = barrier(first.store(integer(7)), second.store(step))
    total = first.load(met) + second.load(met)
    assert run(compiled(device, parameter(0).index(step).store(total)), [0] * 3) == [[7, 8, 9]]


def accumulator(first, counter, number):
    return UOp(Ops.DEFINE_ACC, dtypes.int, (integer(first), counter), (number,))


def test_a_chain_of_accumulators_reads_the_old_values(device):
    i = loop(20)
    a, b, c = (accumulator(0, i, number) for number in range(3))
    last = a.assign(i), b.assign(a), c.assign(b)
    stores = [out.index(k).store(value) for k, value in enumerate(last)]
    assert run(compiled(device, *stores), [0] * 3)[0] == [19, 18, 17]


@pytest.mark.parametrize("values", [[1, 2, 0, 4], [0, 2, 3, 4], [1, 9, 3, 4], [1, 2, 3, 4]])
def test_a_gate_ends_a_loop_before_its_trip_takes_effect(device, values):
    i = loop(4)
    value, sum_so_far = source.index(i).load(), accumulator(0, i, 0)
    closer = UOp(Ops.ENDRANGE, dtypes.void, (i, (value > 0) & (value < 9)))
    end = UOp(Ops.END, dtypes.void, (UOp.sink(out.index(i).store(value), closer), i))
    results = end, other.index(0).store(sum_so_far.assign(sum_so_far + value))
    if device not in ("CPU", "CLANG", "INTERP"):
        with pytest.raises(ValueError, match="only on the host"):
            compiled(device, *results)
        return
    made = list(itertools.takewhile(lambda value: 0 < value < 9, values))
    stored, _, summed = run(compiled(device, *results), [-1] * 4, values, [-1])
    assert stored == made + [-1] * (4 - len(made)) and summed == [sum(made)]
