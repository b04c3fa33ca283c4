"""Borders, and what a Func's expressions borrow from Tensors."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Tensor, Variable, dtypes
from uopc._tensor.single_values import FUNCTIONS
from uopc.func import (
    Func,
    Param,
    Var,
    constant_exterior,
    mirror_image,
    mirror_interior,
    repeat_edge,
    repeat_image,
)
from uopc.ops import Ops

x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])
BORDERS = {
    "edge": repeat_edge,
    "wrap": repeat_image,
    "symmetric": mirror_image,
    "reflect": mirror_interior,
    "constant": lambda source, bounds=None: constant_exterior(source, 0, bounds),
}


def define(axes, value):
    func = Func()
    func[axes] = value
    return func


@pytest.mark.parametrize("mode", BORDERS)
def test_a_border_pads_as_numpy_does(device, mode):
    source = Param(dtypes.int16, 2)
    func = define((y, x), BORDERS[mode](source)[y - 7, x - 11])
    func.tile(x, y, xi, yi, 16, 4).vectorize(xi, 8)
    for shape in (1, 1), (2, 3), (3, 70):
        values = np.arange(1, 1 + np.prod(shape), dtype=np.int16).reshape(shape)
        expected = np.pad(values, [(7, 7), (11, 11)], mode)
        source.set(Tensor(values, device=device))
        assert_array_equal(func.realize(expected.shape).numpy(), expected)


@pytest.mark.parametrize("mode", BORDERS)
def test_a_func_has_a_border_where_its_bounds_say(mode):
    inner = define((y, x), y * 100 + x).compute_root()
    func = define((y, x), BORDERS[mode](inner, [None, (-2, 5)])[y - 1, x - 10])
    expected = np.pad(np.arange(-1, 2)[:, None] * 100 + np.arange(-2, 3), [(0, 0), (8, 9)], mode)
    assert_array_equal(func.realize(expected.shape).numpy(), expected)


@pytest.mark.parametrize("mode", ["wrap", "symmetric", "reflect"])
def test_a_border_goes_on_to_the_ends_of_int32(mode):
    values, far = np.arange(7), np.array([-(2**31), 1 - 2**31, 2**31 - 1], np.int32)
    func = define(x, BORDERS[mode](Tensor(values))[Tensor(far)[x]])
    period = {"wrap": 7, "symmetric": 14, "reflect": 12}[mode]
    assert_array_equal(func.realize(3).numpy(), np.pad(values, (0, 7), mode)[far % period])


@pytest.mark.parametrize("mode", BORDERS)
def test_the_interior_does_not_pay_for_the_border(mode):
    edged = BORDERS[mode](Param(dtypes.float32, 1))
    func = define(x, edged[x - 3] + edged[x + 20]).vectorize(x, 8)
    stored = [u.src[1] for u in func.compile("CLANG").uops if u.op is Ops.STORE]
    (interior,) = (
        value
        for value in stored
        if all(u.op is Ops.LOAD and u.src[0].src[1].dtype.count == 1 for u in value.src)
    )
    assert interior.op is Ops.ADD and interior.dtype.count == 8


@pytest.mark.parametrize("seed", range(15))
def test_no_schedule_changes_a_border(device, seed):
    random, mode = np.random.default_rng(seed), list(BORDERS)[seed % len(BORDERS)]
    height, width, near, far = map(int, random.integers(1, [12, 90, 4, 30]))
    values = random.integers(0, 99, (height, width)).astype(random.choice(["u1", "i4", "f4"]))
    source = Param(Tensor(values).dtype, 2).set(Tensor(values, device=device))
    inner = define((y, x), source[y, x] + 1)
    edged = BORDERS[mode](inner, [(0, size) for size in source.shape])
    middle = define((y, x), edged[y - near, x - far] + edged[y, x + near])
    func = define((y, x), middle[y, x] + middle[y + near, x >> 1])
    lanes = int(2 ** random.integers(1, 6))
    func.tile(x, y, xi, yi, 2 * lanes, 4).vectorize(xi, lanes).parallel(y)
    for stage in random.permutation(2)[: random.integers(3)]:
        (inner, middle)[stage].vectorize(x, lanes)
        if stage:
            middle.compute_at(func, (x, y, yi)[random.integers(3)])
    padded = np.pad(values + 1, 40, mode)

    def at(j, i):
        return padded[40 + j - near, 40 + i - far] + padded[40 + j, 40 + i + near]

    j, i = np.indices(values.shape)
    assert_array_equal(func.realize(values.shape).numpy(), at(j, i) + at(j + near, i >> 1))


@pytest.mark.parametrize("target", ["CUDA", "METAL", "WEBGPU"])
def test_borders_and_fixed_point_compile_for_gpus(target):
    source = Param(dtypes.int32, 2)
    total = source[y, x]
    for border in BORDERS.values():
        total = total.saturating_add(border(source)[y - 1, x + 1])
    assert define((y, x), total).gpu_tile(x, y, xi, yi, 8, 8).compile(target).local_size == [
        8,
        8,
        1,
    ]


def test_bad_borders():
    for error, message, source, bounds in (
        (TypeError, "needs bounds", define(x, x), None),
        (ValueError, "2 bounds do not suit", define(x, x), [None, None]),
        (OverflowError, "range of int32", define(x, x), [(0, 2**32 + 3)]),
        (OverflowError, "range of int32", define(x, x), [(2**31 - 2, 3)]),
        (TypeError, "not ndarray", np.zeros(3), None),
        (ValueError, "is empty", Tensor.zeros(0), None),
        (TypeError, "as an integer", define(x, x), [(0, 2.5)]),
        (TypeError, "must be integers", define(x, x), [(0, x.float())]),
    ):
        with pytest.raises(error, match=message):
            mirror_image(source, bounds)
    with pytest.raises(IndexError, match="which has nothing"):
        define(x, repeat_image(Param(dtypes.int32, 1).set(np.zeros(0, np.int32)))[x]).realize(1)


def assert_same(expression, *arrays):
    tensors = [Tensor(array) for array in arrays]
    expected = expression(*tensors)
    result = define(x, expression(*(tensor[x] for tensor in tensors))).realize(len(arrays[0]))
    assert result.dtype == expected.dtype
    assert_array_equal(result.numpy(), expected.numpy())


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_expressions_have_the_functions_of_tensors(dtype):
    a, b = np.array([[0, 0.5, 3, 200], [2, 0.25, 1, 100]]).astype(dtype)
    for name in "exp log tanh erf floor round abs sign sigmoid gelu isnan float long".split():
        assert name in FUNCTIONS
        assert_same(operator.methodcaller(name), a)
    for expression in (
        lambda p, q: p.atan2(q),
        lambda p, q: p.lerp(q, weight=0.25),
        lambda p, q: p**q + 2**p + q**2,
        lambda p, q: abs(p - q).clip(max_=7),
        lambda p, q: ~(p < q),
    ):
        assert_same(expression, a, b)


@pytest.mark.parametrize("pair", ["uint8 int8", "int32 float32", "bool uint16", "float16 float64"])
def test_unlike_expressions_promote_as_tensors_do(pair):
    a, b = (np.array([1, 0, 100, 27]).astype(dtype) for dtype in pair.split())
    for expression in (
        *(operator.add, operator.sub, operator.mul, operator.truediv),
        *(operator.lt, operator.le, operator.ge, operator.eq),
        lambda p, q: p.minimum(q),
        lambda p, q: p.maximum(q),
        lambda p, q: (p < 5).where(p, q),
    ):
        assert_same(expression, a, b[::-1].copy())
        assert_same(expression, b, a[::-1].copy())


def test_division_still_rounds_toward_zero():
    assert define(x, (x - 7) // (x * 0 + 2).long()).realize(1).tolist() == [-3]
    assert define(x, (x - 7).mod(2) * 10 + (x - 7) % 2).realize(1).tolist() == [9]


def test_other_nodes_do_not_borrow():
    with pytest.raises(TypeError, match="only in a Func"):
        Variable("n", 0, 3).exp()
    with pytest.raises(TypeError, match="not a whole Tensor"):
        x ** Tensor(2)
