import copy
import math
import operator
import pickle
import weakref

import numpy as np
import pytest
from handbuilt import integer, live_nodes, loop, parameter, special

from uopc import Tensor, UOp, Variable, dtypes
from uopc.codegen.kernel import Kernel
from uopc.ops import GroupOp, KernelInfo, Ops, exec_alu, resolve, sym_infer
from uopc.shape.shapetracker import ShapeTracker
from uopc.uop.ops import smax, smin, ssimplify

a, b = Variable("a", 0, 9), Variable("b", -4, 4)
x, y = (Variable(name, -math.inf, math.inf, dtypes.float) for name in "xy")
flag = Variable("flag", False, True, dtypes.bool)
TRUE = UOp.const(dtypes.bool, True)


def node(op, *sources):
    return UOp(op, dtypes.bool if op in (Ops.CMPLT, Ops.CMPNE) else sources[-1].dtype, sources)


def evaluated(text):
    return eval(text, {"UOp": UOp, "Ops": Ops, "dtypes": dtypes, "KernelInfo": KernelInfo})


def test_ops_are_integers_that_print_by_name():
    assert isinstance(Ops.ADD, int)
    assert str(Ops.ADD) == repr(Ops.ADD) == f"{Ops.ADD}" == "Ops.ADD"
    assert pickle.loads(pickle.dumps(Ops.WMMA)) is Ops.WMMA


def test_groups_of_ops():
    def ops(names):
        return {Ops[name] for name in names.split()}

    assert GroupOp.Unary >= ops("EXP2 LOG2 SIN SQRT RECIP NEG CLZ CTZ POPCOUNT")
    assert GroupOp.Binary >= ops("ADD SUB MUL FDIV IDIV MOD MAX AND OR XOR SHL SHR THREEFRY")
    assert GroupOp.Binary >= ops("CMPLT CMPNE") and GroupOp.Ternary == ops(
        "WHERE MULACC SDOT USDOT"
    )
    assert GroupOp.ALU == GroupOp.Unary | GroupOp.Binary | GroupOp.Ternary
    assert GroupOp.Commutative == ops("ADD MUL MAX CMPNE AND OR XOR")
    assert not GroupOp.ALU & ops("CAST BITCAST GEP VECTORIZE WMMA LOAD CONST")


@pytest.mark.parametrize(
    ("op", "dtype", "operands", "expected"),
    [
        (Ops.MUL, dtypes.uint8, (20, 20), 144),
        (Ops.ADD, dtypes.int8, (1000, 0), -24),
        (Ops.IDIV, dtypes.uint8, (600, 3), 200),
        (Ops.IDIV, dtypes.int, (-9, 2), -4),
        (Ops.MOD, dtypes.int, (-9, 2), -1),
        (Ops.MOD, dtypes.int, (9, -2), 1),
        (Ops.IDIV, dtypes.int, (9, 0), 0),
        (Ops.MOD, dtypes.int, (9, 0), 0),
        (Ops.ADD, dtypes.bool, (True, True), True),
        (Ops.MUL, dtypes.bool, (True, False), False),
        (Ops.CMPLT, dtypes.bool, (1.25, 1.5), True),
        (Ops.CMPLT, dtypes.bool, (-1, 2**64 - 1), True),
        (Ops.WHERE, dtypes.float, (False, 1, 2), 2.0),
        (Ops.RECIP, dtypes.float, (4,), 0.25),
        (Ops.RECIP, dtypes.float, (0,), math.inf),
        (Ops.RECIP, dtypes.float, (-0.0,), -math.inf),
        (Ops.LOG2, dtypes.float, (0,), -math.inf),
        (Ops.LOG2, dtypes.float, (2**100,), 100.0),
        (Ops.LOG2, dtypes.float, (-1,), math.nan),
        (Ops.SQRT, dtypes.double, (-1,), math.nan),
        (Ops.ADD, dtypes.half, (2048, 1), 2048.0),
        (Ops.SUB, dtypes.uint8.vec(3), ((0, 5, 9), 5), (251, 0, 4)),
        (Ops.CMPNE, dtypes.bool.vec(2), ((1, 2), (1, 3)), (False, True)),
    ],
)
def test_exec_alu(op, dtype, operands, expected):
    assert repr(exec_alu(op, dtype, operands)) == repr(expected)


def test_exec_alu_without_truncation():
    assert exec_alu(Ops.MUL, dtypes.int8, (2**62, 2**62), truncate_output=False) == 2**124
    assert exec_alu(Ops.ADD, dtypes.half, (2048, 1), False) == 2049
    assert exec_alu(Ops.NEG, dtypes.uint8.vec(2), ((1, 2),), False) == (-1, -2)


def test_construction_neither_checks_nor_folds():
    assert (integer(1) + 2).src == (integer(1), integer(2))
    odd = UOp(Ops.SQRT, dtypes.bool, [a, x, flag], "anything")
    assert (odd.op, odd.dtype, odd.src, odd.arg) == (
        Ops.SQRT,
        dtypes.bool,
        (a, x, flag),
        "anything",
    )
    assert UOp(Ops.NOOP) is UOp(op=Ops.NOOP, dtype=dtypes.void, src=(), arg=None)


@pytest.mark.parametrize("field", ["op", "dtype", "src", "arg", "other"])
def test_nodes_are_immutable(field):
    with pytest.raises(AttributeError):
        setattr(a, field, None)


def test_equal_fields_give_one_node_which_is_held_weakly():
    before = live_nodes()
    made = a * 918273
    assert made is UOp(Ops.MUL, dtypes.int, iter([a, integer(918273)]))
    reference = weakref.ref(made)
    del made
    assert reference() is None and live_nodes() == before


@pytest.mark.parametrize("nest", [lambda v: v, lambda v: (v,), lambda v: ("k", (2, v))])
def test_args_compare_by_type_and_bits(nest):
    def nodes():
        values = [0, 0.0, -0.0, False, 1, 1.0, True, float("nan"), "1", None, Ops.NOOP, 2**70]
        return [UOp(Ops.NOOP, arg=nest(value)) for value in values]

    assert len(set(nodes())) == len(nodes()) and nodes() == nodes()


def test_args_compare_by_type_and_bits_in_named_tuples_too():
    infos = [KernelInfo(1), KernelInfo(True), KernelInfo(0.0), KernelInfo(-0.0), (1, 0, False)]
    sinks = [UOp(Ops.SINK, arg=info) for info in infos]
    assert [repr(sink.arg) for sink in sinks] == list(map(repr, infos))
    assert UOp(Ops.SINK, arg=KernelInfo(float("nan"))) is UOp(Ops.SINK, arg=KernelInfo(math.nan))


def test_equality_is_identity_and_inequality_is_a_node():
    assert (a == a) is True and (a == a + 0) is False and (integer(1) == 1) is False
    assert (a != b) is node(Ops.CMPNE, a, b) and (a != 3) is a.ne(3)
    assert len({a + 1, a + 1, 1 + a}) == 2


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (operator.add, Ops.ADD),
        (operator.mul, Ops.MUL),
        (operator.floordiv, Ops.IDIV),
        (operator.truediv, Ops.FDIV),
        (operator.mod, Ops.MOD),
        (operator.and_, Ops.AND),
        (operator.or_, Ops.OR),
        (operator.xor, Ops.XOR),
        (operator.lshift, Ops.SHL),
        (operator.rshift, Ops.SHR),
        (operator.lt, Ops.CMPLT),
    ],
)
def test_operators(function, op):
    for left in (x,) if op is Ops.FDIV else (a, a.cast(dtypes.uint8)):
        three = UOp.const(left.dtype, 3)
        assert function(left, three) is function(left, 3) is node(op, left, three)
        assert function(3, left) is function(np.int64(3), left) is node(op, three, left)


def test_derived_operators():
    assert -a is a * -1 and -x is x * -1.0 and a - b is a + b * -1 and 2 - a is 2 + a * -1
    assert -flag is flag.logical_not() is node(Ops.CMPNE, flag, TRUE)
    assert (a > b) is (b < a) and a.eq(b) is a.ne(b).logical_not()
    assert (a <= b) is (b < a).logical_not() and (a >= b) is (a < b).logical_not()
    assert a.maximum(2) is node(Ops.MAX, a, integer(2))
    assert flag.where(x, 0) is node(Ops.WHERE, flag, x, x.const_like(0))
    assert flag.alu(Ops.WHERE, x, y).dtype is dtypes.float
    assert x.alu(Ops.CMPLT, y).dtype is dtypes.bool
    assert (x.broadcast(4) < 1).dtype is dtypes.bool.vec(4)
    methods = x.sqrt(), x.sin(), x.exp2(), x.log2(), x.reciprocal()
    assert methods == tuple(
        node(op, x) for op in (Ops.SQRT, Ops.SIN, Ops.EXP2, Ops.LOG2, Ops.RECIP)
    )


@pytest.mark.parametrize("compare", [operator.lt, operator.gt, operator.le, operator.ge])
def test_float_comparisons_are_pythons(compare):
    values = [math.nan, -math.inf, -0.0, 0.0, 1.5]
    for left in values:
        for right in values:
            assert bool(compare(UOp.const(dtypes.float, left), right)) == compare(left, right)


@pytest.mark.parametrize("dtype", [dtypes.bool, *dtypes.ints, dtypes.float], ids=repr)
def test_minimum_is_right_at_the_limits(dtype):
    values = [dtypes.min(dtype), 0, 1, dtypes.max(dtype)]
    for left in values:
        for right in values:
            assert UOp.const(dtype, left).minimum(right).ssimplify() == min(left, right)


def test_constants():
    vector = dtypes.int.vec(3)
    assert UOp.const(vector, (1, 2.5, True)) is UOp(Ops.VCONST, vector, (), (1, 2, 1))
    assert UOp.const(vector, (7, 7, 7)) is UOp.const(vector, 7) is UOp(Ops.CONST, vector, (), 7)
    assert UOp.const(dtypes.float.vec(2), (0.0, -0.0)).op is Ops.VCONST
    assert UOp.const(dtypes.int, a) is UOp.const(dtypes.int, a.bind(3)) is a
    assert x.const_like(2) is x.ufix(2) is UOp(Ops.CONST, dtypes.float, (), 2.0)
    assert x.ufix(a.bind(3)) is a.bind(3)


def test_leaves():
    assert a is UOp.variable("a", 0, 9) is UOp(Ops.DEFINE_VAR, dtypes.int, (), ("a", 0, 9))
    assert UOp.range(dtypes.int, 2, a, 5) is UOp(Ops.RANGE, dtypes.int, (integer(2), a), 5)
    first, second = (UOp.new_buffer("INTERP", 6, dtypes.half) for _ in range(2))
    assert first is not second and (first.op, first.dtype) == (Ops.BUFFER, dtypes.half.ptr())
    assert first.arg[1] == ("INTERP", 6, dtypes.half)


def test_builders():
    pointer = parameter(0, dtypes.float)
    address = pointer.index(a)
    assert address is UOp(Ops.INDEX, pointer.dtype, (pointer, a))
    assert UOp.index(pointer, a, flag).src == (pointer, a, flag)
    assert UOp.load(address, dtype=dtypes.float) is UOp(Ops.LOAD, dtypes.float, (address,))
    assert UOp.store(address, x, flag) is UOp(Ops.STORE, dtypes.void, (address, x, flag))
    assert UOp.sink(a, x) is UOp(Ops.SINK, dtypes.void, (a, x))
    assert a.cast(dtypes.half) is UOp(Ops.CAST, dtypes.half, (a,))
    assert a.bitcast(dtypes.float) is UOp(Ops.BITCAST, dtypes.float, (a,))
    assert a.broadcast(2) is UOp(Ops.VECTORIZE, dtypes.int.vec(2), (a, a)) and a.broadcast(1) is a
    total = UOp(Ops.DEFINE_ACC, dtypes.int, (integer(0), loop(3)), (0,))
    assert total.assign(a) is UOp(Ops.ASSIGN, dtypes.int, (total, a))


def test_gep():
    pair = dtypes.int.vec(2)
    assert UOp(Ops.VECTORIZE, pair, (a, b)).gep(1) is b
    assert UOp.const(pair, (4, 5)).gep(1) is UOp.const(pair, 5).gep(0) is integer(5)
    loaded = parameter(0).index(0).load(dtype=dtypes.int.vec(4))
    assert loaded.gep(2) is UOp(Ops.GEP, dtypes.int, (loaded,), (2,))
    assert loaded.gep((3, 0)) is UOp(Ops.GEP, pair, (loaded,), (3, 0))


def test_replace():
    total = a + b
    assert total.replace() is total and total.replace(op=Ops.MUL, src=(b, b)) is b * b
    assert a.replace(arg=None, dtype=dtypes.long) is UOp(Ops.DEFINE_VAR, dtypes.long)
    with pytest.raises(AssertionError, match="colour"):
        total.replace(colour=1)


def test_toposort_has_each_node_once_and_sources_first():
    shared = a + b
    assert list((shared * shared + a).toposort) == [
        a,
        b,
        shared,
        shared * shared,
        shared * shared + a,
    ]
    assert b in shared.toposort and x not in shared.toposort


def test_binding():
    bound = a.bind(9)
    assert bound is UOp(Ops.BIND, dtypes.int, (a, integer(9)))
    assert (bound.unbind(), bound.val, a.expr) == ((a, 9), 9, "a")
    for value in (-1, 10, 2**32, 2.5):
        with pytest.raises(AssertionError, match="'a'"):
            a.bind(value)
    for misuse in (a.unbind, lambda: a.val, lambda: bound.bind(1), lambda: (a + 1).expr):
        with pytest.raises(AssertionError):
            misuse()


def test_finding_variables():
    assert (b * 2 + a).vars() == {a, b} and integer(1).vars() == set()
    rows = Variable("rows", 1, 8)
    view = ShapeTracker.from_shape((rows, 3)).to_uop()
    store = parameter(0).store(view, parameter(1).load(view) + b * a.bind(2))
    assert store.variables() == [a, b, rows]


def test_device_and_const_arg():
    buffer = UOp.new_buffer("interp", 1, dtypes.int)
    constant = UOp(Ops.VIEW, dtypes.int, (buffer, integer(8)), ShapeTracker.from_shape(()))
    assert buffer.device == (a + constant).device == constant._device == "INTERP"
    assert constant.const_arg == integer(8).const_arg == 8 and a._device is None
    for misuse in (lambda: a.device, lambda: a.const_arg, lambda: buffer.const_arg):
        with pytest.raises(AssertionError):
            misuse()


def test_factors():
    cases = {integer(14): 14, a: 1, a * 6: 6, 6 * a: 6, a * 6 + b * 9: 3, a * 6 + 5: 1, a // 2: 1}
    assert {expression: expression.const_factor() for expression in cases} == cases
    assert (a * 6 + 9).divides(3).simplify() is (a * 2 + 3).simplify()
    assert integer(12).divides(4) is integer(3) and a.divides(1) is a
    assert (a * 6 + 4).divides(3) is a.divides(2) is a.divides(0) is None


def test_simplifying_and_evaluating():
    assert (a + 0).simplify() is (a * 1).ssimplify() is a and (a - a + 4).ssimplify() == 4
    assert (a * 2 + b).substitute({a: b, b: a}) is b * 2 + a
    assert sym_infer(a * 10 + b // 2, {a: 7, b: -3}) == 69 and sym_infer(5, {}) == 5
    with pytest.raises(ValueError, match="no value was given for the variable 'b'"):
        sym_infer(a + b, {a: 1})


def test_conversion_needs_one_value():
    assert bool(a < 10) is True and bool(a < 0) is False and int(a // 10 + 3) == 3
    assert float(UOp.const(dtypes.float, 3) * 0.5) == 1.5
    for convert, expression in ((bool, a < 5), (int, a), (float, x)):
        with pytest.raises(ValueError, match="one value"):
            convert(expression)
    assert resolve(a < 5) is True and resolve(a < 5, False) is False
    assert resolve(a < 10, False) is True and resolve(a < 0) is resolve(False) is False


def test_bounds_of_counters():
    def bounds(expression):
        return expression.vmin, expression.vmax

    assert bounds(loop(8)) == bounds(special("gidx0", 8)) == (0, 7)
    assert bounds(loop(a)) == (0, 8) and bounds(special("gidx0", a)) == (0, 9)
    assert bounds(UOp.const(dtypes.int.vec(3), (4, -2, 0))) == (-2, 4)
    assert bounds(parameter(0, dtypes.int8).index(0).load()) == (-128, 127)


def test_render():
    assert (a * 2 - 1).render() == "((a*2)+-1)" and (a // 4).render() == "(a//4)"
    assert (a >= 8).render() == "((a<8)!=True)" and a.maximum(b).render() == "max(a, b)"
    assert flag.where(x, y).render() == "(x if flag else y)" and loop(4, 7).render() == "ridx7"
    assert (a + 0).render() == "a" and (a + 0).render(simplify=False) == "(a+0)"


ARGS = [
    *(None, True, -(2**63), 2**64 - 1, 2**80, 0.1, -0.0, 5e-324, math.inf, -math.inf),
    *(math.nan, -math.nan, "", 'it\'s "x"\\\n\0\N{SNOWMAN}\ud800', b"\xff", (), (1,), a + 1),
    *(Ops.MAX, dtypes.half.vec(2).ptr(), KernelInfo(1, 2, True), (("n", math.nan), (a, a))),
    ShapeTracker.from_shape((a + 1, 3)).permute((1, 0)).pad(((1, 0), (0, 0))),
    ShapeTracker.from_shape((2, 3)).permute((1, 0)).reshape((2, 3)),
    ShapeTracker.from_shape((2, 3)).views[0],
]


@pytest.mark.parametrize("arg", ARGS, ids=range(len(ARGS)))
def test_repr_and_pickle_give_back_the_same_node(arg):
    made = UOp(Ops.NOOP, dtypes.int, (a,), arg)
    assert evaluated(repr(made)) is pickle.loads(pickle.dumps(made)) is copy.deepcopy(made) is made


def test_repr_names_shared_nodes_once():
    assert repr(a + b).startswith("UOp(Ops.ADD, dtypes.int, arg=None, src=(")
    doubled = x
    for _ in range(60):
        doubled = doubled * doubled
    assert len(repr(doubled)) < 60 * 250 and evaluated(str(doubled)) is doubled


def test_repr_of_whole_kernels(device):
    ast = (Tensor.empty(5, 9).pad(((1, 0), (0, 2))).exp() @ Tensor.empty(11, 20)).schedule()[-1].ast
    program = UOp.sink(*Kernel(ast).hand_coded_optimizations().linearize().uops)
    for graph in (ast, program):
        assert evaluated(repr(graph)) is pickle.loads(pickle.dumps(graph)) is graph


def test_deep_graphs_need_no_recursion():
    before, chain = live_nodes(), x
    for _ in range(100_000):
        chain = chain.sin()
    assert len(chain.toposort) == 100_001 and chain.vars() == {x} and chain._device is None
    assert pickle.loads(pickle.dumps(chain)) is chain.substitute({x: y}).substitute({y: x}) is chain
    assert repr(chain).count("Ops.SIN") == 100_000 == chain.render().lower().count("sin")
    del chain
    assert live_nodes() == before


def test_extremes_of_sizes():
    n = Variable("n", 2, 5)
    assert (smax(1, n), smin([n, 9]), smin(3, 4), smax(n, 7), ssimplify(n * 0)) == (n, n, 3, 7, 0)
    assert [sym_infer(smin(n, 4), {"n": value}) for value in (3, 5)] == [3, 4]


def test_the_buffer_of_a_tensor():
    x = Tensor([1, 2, 3]) + 1
    assert not x.uop.is_realized
    with pytest.raises(RuntimeError, match="has no buffer"):
        _ = x.uop.buffer
    assert x.realize().uop.buffer.as_buffer().cast("i").tolist() == [2, 3, 4]
    assert x[1:].uop.is_realized
    with pytest.raises(RuntimeError, match="is a view"):
        _ = x[1:].uop.buffer
