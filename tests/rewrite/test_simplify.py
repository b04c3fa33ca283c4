"""What the simplifier makes of expressions and views. test_rules.py checks that rules are sound."""

import itertools
import math
import random

import numpy as np
import pytest
from handbuilt import parameter
from numpy.lib.stride_tricks import sliding_window_view
from properties.symbolic_views import indexed, with_values

from uopc import Device, Tensor, UOp, Variable, dtypes
from uopc.codegen.uopgraph import sym
from uopc.engine.realize import get_kernel
from uopc.ops import Ops, graph_rewrite, sym_infer, symbolic, symbolic_simple
from uopc.shape.shapetracker import ShapeTracker
from uopc.tensor import _to_np_dtype

of = ShapeTracker.from_shape
a, b, c = Variable("a", 0, 9), Variable("b", 0, 3), Variable("c", 0, 1)
x, y, s = Variable("x", 0, 999), Variable("y", 0, 99), Variable("s", -50, 50)
n, m = Variable("n", 3, 10), Variable("m", 3, 8)
i, j = UOp.range(dtypes.int, 0, n, 0), UOp.range(dtypes.int, 0, m, 1)
p, q = (Variable(name, False, True, dtypes.bool) for name in "pq")
f = Variable("f", -math.inf, math.inf, dtypes.float)
wide = Variable("wide", 0, 2**31 - 1)


def table(text):
    """A test for each line `expression -> result`."""
    rows = [line.strip().split(" -> ") for line in text.strip().splitlines()]
    return pytest.mark.parametrize("given, expected", rows, ids=[row[0] for row in rows])


def assert_simplifies(given, expected, matcher=symbolic):
    before = eval(given)
    after = graph_rewrite(before, matcher)
    assert after.render(simplify=False) == expected
    assert after.dtype is before.dtype
    rng = random.Random(0)
    for _ in range(0 if f in before.toposort else 30):
        values = {v: rng.randint(v.vmin, v.vmax) for v in (a, b, c, x, y, s, n, m, wide)}
        values |= {p: rng.random() < 0.5, q: rng.random() < 0.5}
        counters = {i: rng.randrange(values[n]), j: rng.randrange(values[m])}
        found = {sym_infer(form.substitute(counters), values) for form in (before, after)}
        assert len(found) == 1, values


def divisions(*nodes):
    """Those that are made for each element, and not once for a size."""
    return [
        node.render(simplify=False)
        for node in UOp.sink(*nodes).toposort
        if node.op in (Ops.IDIV, Ops.MOD) and any(part.op is Ops.RANGE for part in node.toposort)
    ]


@table("""
    a.const_like(7) // 2 * 3 - 1 -> 8
    a.const_like(300).cast(dtypes.uchar) -> 44
    (a + 0) * 1 // 1 -> a
    a * 0 + a % 1 -> 0
    a.cast(dtypes.int) -> a
    p.logical_not().logical_not() -> p
    p.where(a, a) -> a
    b + a + a -> ((b+a)+a)
""")
def test_the_simple_matcher_folds_constants_and_identities_and_no_more(given, expected):
    assert_simplifies(given, expected, symbolic_simple)


def test_a_bitcast_of_a_constant_stays():
    assert UOp.const(dtypes.int, 1).bitcast(dtypes.float).simplify().op is Ops.BITCAST


@table("""
    3 + b + a -> ((a+b)+3)
    2 * (b * a) * 3 -> ((a*b)*6)
    (b + 1) + (a + 2) -> ((a+b)+3)
    a * 2 + b + a * 3 -> ((a*5)+b)
    a * b - b * a -> 0
    (a + b) * 2 - a * 2 -> (b*2)
    (a + b) * 3 -> ((a+b)*3)
    n * 2 * n * 3 -> ((n*n)*6)
    a & 3 & 5 -> (a&1)
    1 | a | 4 -> (a|5)
    a ^ 1 ^ 3 -> (a^2)
    b.maximum(a).maximum(b) -> max(a, b)
    a.maximum(3).maximum(5) -> max(a, 5)
""")
def test_order_like_terms_and_constant_chains(given, expected):
    assert_simplifies(given, expected)


@pytest.mark.parametrize("op", [Ops.ADD, Ops.MUL, Ops.MAX, Ops.AND, Ops.OR, Ops.XOR], ids=str)
def test_every_order_and_grouping_gives_one_node(op):
    forms = set()
    for first, second, third, fourth in itertools.permutations((x, y, s, x.const_like(5))):
        forms.add(first.alu(op, second).alu(op, third).alu(op, fourth).simplify())
        forms.add(first.alu(op, second).alu(op, third.alu(op, fourth)).simplify())
    assert len(forms) == 1


def test_a_long_sum_cancels():
    terms = [Variable(f"v{k}", 0, 9) for k in range(60)]
    assert (sum(terms) - sum(reversed(terms[1:]))).simplify() is terms[0]


@table("""
    a // 10 -> 0
    a.maximum(20) -> 20
    a.maximum(-1) -> a
    a.minimum(20) -> a
    (a < 20).where(a, b) -> a
    (a > 20).where(a, b) -> b
    a < a -> False
    f < f -> False
    q * p -> (p&q)
    q + p -> (p|q)
    f * 0 -> (f*0.0)
    f + 0 -> (f+0.0)
    f - f -> (f+(f*-1.0))
    f != f -> (f!=f)
""")
def test_what_bounds_decide(given, expected):
    assert_simplifies(given, expected)


@table("""
    (x * 4 + y) // 4 -> (x+(y//4))
    (x * 4 + y) % 4 -> (y%4)
    (x * 6 + y * 4) // 8 -> (((x*3)+(y*2))//4)
    (x * 2) % 4 -> ((x%2)*2)
    (x * 4 + b) // 8 -> (x//2)
    (x * 4 + b) % 8 -> (b+((x%2)*4))
    x // 2 // 3 -> (x//6)
    (x // 2 + 3) // 4 -> ((x+6)//8)
    x % 12 % 4 -> (x%4)
    (x % 8 + y) % 4 -> ((x+y)%4)
    (x * 13 + y) % 6 -> ((x+y)%6)
    (a + 20) % 10 -> a
    (b * 7) % 6 -> b
    (c * 5 + 2) // 3 -> (c*2)
    (39 - (a * 4 + b)) // 4 -> ((a*-1)+9)
""")
def test_division_and_remainder(given, expected):
    assert_simplifies(given, expected)


@table("""
    (s * 8 + 4) // 4 -> ((s*2)+1)
    s * 4 % 2 -> 0
    s // 2 // 3 -> (s//6)
    s % 4 + s // 4 * 4 -> s
    (s * 4 + b) // 4 -> ((b+(s*4))//4)
    (s + 8) % 4 -> ((s+8)%4)
    s // 4 < 0 -> (s<-3)
    wide * 4 // 4 -> ((wide*4)//4)
    wide + 1 < 5 -> ((wide+1)<5)
""")
def test_only_what_holds_for_negative_and_wrapping_values(given, expected):
    assert_simplifies(given, expected)


@table("""
    x % 4 + x // 4 * 4 -> x
    x // 4 * 12 + y + x % 4 * 3 -> ((x*3)+y)
    (x * 7 + y) % 6 + (x * 7 + y) // 6 * 6 -> ((x*7)+y)
    x % 4 + x // 4 % 5 * 4 -> (x%20)
    x % 4 + x // 4 % 5 * 4 + x // 20 * 20 -> x
    x - x // 4 * 4 -> (x%4)
    x // 2 + y + (x + 1) // 2 -> (x+y)
    sum((x + 3 + k) // 4 for k in range(4)) -> (x+3)
    sum((b + k) // 8 for k in range(8)) -> b
    sum((x + k) // 64 for k in range(64)) -> x
""")
def test_digits_join(given, expected):
    assert_simplifies(given, expected)


@table("""
    x + 3 < 10 -> (x<7)
    x * 4 + y * 8 < 10 -> ((x+(y*2))<3)
    (x + y) // 4 < 3 -> ((x+y)<12)
    x * 4 + b < 12 -> (x<3)
    x * 4 + b >= 12 -> ((x<3)!=True)
    x * 4 + b < 13 -> ((b+(x*4))<13)
    x * -4 < -10 -> (2<x)
    x < x + 1 -> True
    (x < 9) & (x < 5) -> (x<5)
    (x < 5) & (x > 9) -> False
""")
def test_comparisons(given, expected):
    assert_simplifies(given, expected)


@table("""
    p.where(a, 0) + p.where(b, 1) -> ((a+b) if p else 1)
    p.where(2, a) * p.where(3, b) -> (6 if p else (a*b))
    p.where(a, b) + p.where(x, y) -> ((x if p else y)+(a if p else b))
    p.where(a, 0) + q.where(b, 1) -> ((a if p else 0)+(b if q else 1))
    p.logical_not().where(a, p.where(b, c)) -> (b if p else a)
""")
def test_choices(given, expected):
    assert_simplifies(given, expected)


@table("""
    i < n -> True
    (a * n + i) // n -> a
    (a * n + i) % n -> ridx0
    (a * n * m + i * m + j) // m % n -> ridx0
    (a * (n + 2) + i + 1) // (n + 2) -> a
    (x * 4 + b) // (n * 4) -> (x//n)
    (n * 4 + 4) // (n + 1) -> 4
    x // n // m -> (x//(m*n))
    x % (n * m) % n -> (x%n)
    x % (n * 4) // 4 -> ((x//4)%n)
    x % n + x // n * n -> x
    x % n + x // n % m * n -> (x%(m*n))
    (i * m + j) // n < m -> True
    a * n + i < n * 5 -> (a<5)
    (a * n + b) // n -> (a+(b//n))
    (s * n + i) // n -> (((n*s)+ridx0)//n)
""")
def test_symbolic_sizes(given, expected):
    assert_simplifies(given, expected)


def test_sym_distributes_and_folds_lanes():
    assert_simplifies("(a + b + 1) * 3", "(((a*3)+(b*3))+3)", sym)
    pair = parameter(0).index(a).load(dtype=dtypes.int.vec(2))
    gathered = UOp(Ops.VECTORIZE, pair.dtype, (pair.gep(0), pair.gep(1)))
    assert graph_rewrite(gathered, sym) is pair
    built = UOp(Ops.VECTORIZE, pair.dtype, (a, b))
    assert graph_rewrite(UOp(Ops.GEP, dtypes.int, (built,), (1,)), sym) is b


def test_sym_drops_decided_gates():
    memory = parameter(0)
    assert graph_rewrite(memory.index(a, a < 10).load(), sym) is memory.index(a).load()
    assert graph_rewrite(memory.index(a, a < 0).load(), sym) is a.const_like(0)
    kept = memory.index(b).store(a)
    assert graph_rewrite(memory.index(a, a < 0).store(b).sink(kept), sym) is kept.sink()


@table("""
    x % 8, x < 8 -> x
    x // 8, (x >= 16) & (x < 24) -> 2
    (a + b - 1) % 10, (a + b >= 1) & (a + b < 11) -> ((a+b)+-1)
    x % n + x // n * 4, x < n -> x
    (x - n) % m, (x >= n) & (x < n + m) -> ((n*-1)+x)
    x % 8, x < 9 -> (x%8)
    x % 8, (x < 8) | p -> (x%8)
    x % n, x < n + 1 -> (x%n)
""")
def test_an_address_may_assume_its_gate(given, expected):
    offset, gate = eval(given)
    _, found, kept_gate = graph_rewrite(parameter(0).index(offset, gate), sym).src
    assert found.render(simplify=False) == expected and kept_gate is graph_rewrite(gate, sym)


SIZES = pytest.mark.parametrize("rows, columns", [(6, 8), (7, 5), (n, 4), (n, m)], ids="abcd")


def assert_reads(tracker, shape, compute):
    for values in ({n: 3, m: 3}, {n: 10, m: 7}, {n: 5, m: 8}):
        known = with_values(shape, values)
        expected = compute(np.arange(1, math.prod(known) + 1).reshape(known))
        for form in (tracker, tracker.simplify()):
            np.testing.assert_array_equal(indexed(form, values), expected)


@SIZES
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_a_flat_transpose_and_its_inverse_cancel(rows, columns, order):
    shape, size = (4, rows, columns), 4 * rows * columns
    turned = of(shape).permute(order)
    flat = turned.reshape((size,))
    assert len(divisions(*flat.to_indexed_uops())) <= 4
    assert_reads(flat, shape, lambda array: array.transpose(order).ravel())
    assert not divisions(*flat.reshape(turned.shape).to_indexed_uops())
    back = flat.reshape(turned.shape).permute(tuple(map(order.index, range(3)))).reshape((size,))
    assert back.to_indexed_uops()[0].op is Ops.RANGE and back.simplify().contiguous


@SIZES
def test_padding_a_flat_transpose_by_whole_rows_needs_no_division(rows, columns):
    flat = of((rows, columns)).permute((1, 0)).reshape((rows * columns,))
    padded = flat.pad(((rows, rows),)).reshape((columns + 2, rows))
    assert not divisions(*padded.to_indexed_uops())
    assert_reads(padded, (rows, columns), lambda array: np.pad(array.T, ((1, 1), (0, 0))))


@SIZES
def test_a_flat_padded_image_is_cut_once(rows, columns):
    flat = of((rows, columns)).pad(((1, 1), (2, 0))).reshape(((rows + 2) * (columns + 2),))
    assert len(divisions(*flat.to_indexed_uops())) == 2
    assert_reads(flat, (rows, columns), lambda array: np.pad(array, ((1, 1), (2, 0))).ravel())


def windows(tracker, size, stride, dilation):
    """Axes (tap, place) for each axis: a repeated row, read with longer rows, slides along."""

    def each(entries):
        return tuple(item for length in lengths for item in entries(length))

    def places(length):
        return (length - dilation * (size - 1) + stride - 1) // stride

    lengths, repeats = tracker.shape, size * dilation + 1
    return (
        tracker.reshape(each(lambda k: (1, k)))
        .expand(each(lambda k: (repeats, k)))
        .reshape(each(lambda k: [repeats * k]))
        .shrink(each(lambda k: [(0, size * (k + dilation))]))
        .reshape(each(lambda k: (size, k + dilation)))
        .shrink(each(lambda k: ((0, size), (0, places(k) * stride))))
        .reshape(each(lambda k: (size, places(k), stride)))
        .shrink(each(lambda k: ((0, size), (0, places(k)), (0, 1))))
        .reshape(each(lambda k: (size, places(k))))
    )


@SIZES
@pytest.mark.parametrize(
    "size, stride, dilation, padding",
    [(3, 1, 1, 0), (3, 1, 1, 1), (3, 2, 1, 1), (2, 2, 1, 0), (2, 1, 2, 0), (3, 3, 2, 2)],
)
def test_convolution_windows_need_no_division(rows, columns, size, stride, dilation, padding):
    def expected(array):
        spans = sliding_window_view(np.pad(array, padding), [dilation * (size - 1) + 1] * 2)
        return spans[::stride, ::stride, ::dilation, ::dilation].transpose(2, 0, 3, 1)

    tracker = windows(of((rows, columns)).pad(((padding, padding),) * 2), size, stride, dilation)
    assert not divisions(*tracker.to_indexed_uops())
    assert padding or len(tracker.simplify().views) == 1
    assert_reads(tracker, (rows, columns), expected)


@pytest.mark.parametrize("dtype", dtypes.ints, ids=str)
def test_division_by_a_constant_becomes_multiplication(device, dtype):
    low, high = dtypes.min(dtype), dtypes.max(dtype)
    divisors = [d for d in (3, 7, 8, 100, high, high // 2 + 2, -2, -7, low) if d >= low and d]
    near = [0, low, high] + [end // d * d for d in divisors for end in (low, high, 3 * d, -3 * d)]
    values = sorted({v + step for v in near for step in (-1, 0, 1) if low <= v + step <= high})
    given = Tensor(np.array(values, _to_np_dtype(dtype))).realize()

    def packed(divide):
        """One kernel for all divisors, each in a row of its own."""
        rows = [divide(given, d).reshape(1, -1) for d in divisors]
        return sum(row.pad(((k, len(rows) - 1 - k), (0, 0))) for k, row in enumerate(rows))

    quotients = [[abs(v) // abs(d) * (-1 if v * d < 0 else 1) for v in values] for d in divisors]
    remainders = [
        [v - quotient * d for v, quotient in zip(values, row, strict=True)]
        for d, row in zip(divisors, quotients, strict=True)
    ]
    for divide, expected in ((Tensor.idiv, quotients), (Tensor.fmod, remainders)):
        assert packed(divide).tolist() == expected
        uops = (
            get_kernel(Device[device].renderer, packed(divide).schedule()[-1].ast).linearize().uops
        )
        assert not {Ops.IDIV, Ops.MOD} & {node.op for node in uops}
