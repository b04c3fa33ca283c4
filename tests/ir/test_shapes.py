import copy
import itertools
import math
import pickle
import random

import numpy as np
import pytest
from properties.views import moved, random_move, read_through

from uopc import UOp, Variable, dtypes
from uopc.ops import Ops, sym_infer
from uopc.shape.shapetracker import ShapeTracker, View

of = ShapeTracker.from_shape
n = Variable("n", 1, 6)


def fields(view):
    return view.shape, view.strides, view.offset, view.mask, view.contiguous


def indexed(tracker, values=None):
    """Like read_through(), but from to_indexed_uops()."""
    values = values or {}
    shape = [sym_infer(size, values) for size in tracker.shape]
    axes = [Variable(f"i{axis}", 0, size - 1) for axis, size in enumerate(shape)]
    offset, valid = tracker.to_indexed_uops(axes)
    result = np.zeros(shape, int)
    for index in np.ndindex(*shape):
        at = {**values, **dict(zip(axes, index, strict=True))}
        result[index] = sym_infer(offset, at) + 1 if sym_infer(valid, at) else 0
    return result


def test_views_are_made_in_normal_form():
    assert fields(View.create((2, 3, 4))) == ((2, 3, 4), (12, 4, 1), 0, None, True)
    assert fields(View.create((2, 1), (1, 7))) == ((2, 1), (1, 0), 0, None, True)
    assert fields(View.create((4,), offset=2)) == ((4,), (1,), 2, None, False)
    assert fields(View.create(())) == ((), (), 0, None, True)
    assert View.create((2, 3), mask=((0, 2), (0, 3))) is View.create([2, np.int8(3)])
    one_row = ((2, 3), (0, 5))
    assert fields(View.create((4, 5), mask=one_row)) == ((4, 5), (0, 1), 10, one_row, False)
    empty = View.create((3, 0), (9, 9), 4, ((1, 2), (0, 0)))
    assert fields(empty) == ((3, 0), (0, 0), 0, None, True)


def test_views_and_trackers_are_values():
    tracker = of((n, 4)).permute((1, 0)).pad(((1, 1), (0, 0)))
    view = tracker.views[0]
    assert View(*fields(view)) == view and ShapeTracker((view,)) == tracker != of((n, 4))
    assert {view: 1, tracker: 2}[ShapeTracker([View(*fields(view))])] == 2
    for value in (view, tracker):
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        with pytest.raises(AttributeError):
            value.shape = ()


def test_minify():
    assert View.create((2, 1, 3, 4)).minify() == View.create((24,))
    assert View.create((2, 3, 4), (100, 4, 1)).minify() == View.create((2, 12), (100, 1))
    assert View.create((2, 3), (0, 0)).minify() == View.create((6,), (0,))
    assert View.create((4, 3), mask=((1, 3), (0, 3))).minify().mask == ((3, 9),)
    assert View.create((4, 3), mask=((0, 4), (1, 3))).minify().shape == (4, 3)


def test_each_movement():
    start = of((4, 6))
    assert fields(start.permute((1, 0)).views[0]) == ((6, 4), (1, 6), 0, None, False)
    assert fields(of((4, 1)).expand((4, 6)).views[0]) == ((4, 6), (1, 0), 0, None, False)
    assert fields(start.shrink(((1, 3), (2, 6))).views[0]) == ((2, 4), (6, 1), 8, None, False)
    assert fields(start.stride((-1, 4)).views[0]) == ((4, 2), (-6, 4), 18, None, False)
    padded = start.pad(((1, 0), (0, 2)))
    assert fields(padded.views[0]) == ((5, 8), (6, 1), -6, ((1, 5), (0, 6)), False)
    assert padded.shrink(((1, 5), (0, 6))) == start == start.stride((-1, -1)).stride((-1, -1))


def test_only_a_reshape_that_one_view_cannot_express_adds_another():
    turned = of((4, 6)).permute((1, 0))
    assert of((4, 6)).reshape((3, 8)) == of((3, 8))
    assert turned.reshape((2, 3, 1, 2, 2)).views == (
        View.create((2, 3, 1, 2, 2), (3, 1, 0, 12, 6)),
    )
    assert of((4,)).pad(((4, 4),)).reshape((3, 4)).views[-1].mask == ((1, 2), (0, 4))
    flat = turned.reshape((24,))
    assert flat.views == (turned.views[0], View.create((24,))) and flat.shape == (24,)
    assert len(flat.stride((2,)).pad(((1, 1),)).views) == 2
    assert flat.reshape((6, 4)).simplify() == turned
    assert flat.shrink(((4, 8),)).simplify().views == (View.create((4,), (6,), 1),)


def test_composing_and_inverting():
    turned = of((2, 3, 4)).permute((2, 0, 1))
    assert turned + of((4, 2, 3)).stride((1, -1, 1)) == turned.stride((1, -1, 1))
    for tracker in (turned, turned.stride((-1, 1, -1)), turned.reshape((8, 3))):
        assert (tracker + tracker.invert((2, 3, 4))) == of((2, 3, 4))
    assert of((4,)).stride((2,)).invert((4,)) is None
    assert of((4,)).shrink(((0, 3),)).invert((4,)) is None
    assert of((1,)).expand((4,)).invert((1,)) is None


def test_properties():
    start = of((4, 6))
    rows, columns = start.shrink(((1, 3), (0, 6))), start.shrink(((0, 4), (1, 3)))
    assert [
        (t.size, t.contiguous, t.consecutive, t.real_size()) for t in (start, rows, columns)
    ] == [
        (24, True, True, 24),
        (12, False, True, 18),
        (8, False, False, 21),
    ]
    assert of((3, 1)).expand((3, 50)).real_size() == 3 and start.stride((-1, -1)).real_size() == 24
    assert of((0, 5)).real_size() == 0 and of(()).real_size() == of(()).size == 1
    assert start.to_uop() is UOp(Ops.VIEW, dtypes.void, (), start)


def test_real_strides():
    padded = of((4, 6)).pad(((0, 0), (1, 1)))
    assert padded.real_strides() == (6, None) and padded.real_strides(ignore_valid=True) == (6, 1)
    assert [padded.axis_is_masked(axis) for axis in (0, 1)] == [False, True]
    assert of((2, 3, 4)).permute((0, 2, 1)).reshape((2, 12)).real_strides() == (12, None)


def test_default_indices_are_one_range_for_each_axis():
    offset, valid = of((4, 6)).permute((1, 0)).to_indexed_uops()
    first, second = UOp.range(dtypes.int, 0, 6, 0), UOp.range(dtypes.int, 0, 4, 1)
    assert offset.simplify() is (first + second * 6).simplify()
    assert valid is UOp.const(dtypes.bool, True)
    assert of((4, 6)).to_indexed_uops([2, 5])[0].arg == 17


def test_indices_are_64_bits_only_where_32_may_not_fit():
    assert of((1000, 1000)).to_indexed_uops()[0].dtype is dtypes.int32
    offset = of((2**20, 2**20)).permute((1, 0)).to_indexed_uops()[0]
    assert (offset.dtype, offset.vmax) == (dtypes.int64, 2**40 - 1)


@pytest.mark.parametrize("seed", range(8))
def test_what_a_tracker_says_of_itself_is_true(seed):
    rng = random.Random(seed)
    for _ in range(25):
        tracker = of([rng.randint(1, 4) for _ in range(rng.randint(1, 3))])
        for _ in range(rng.randint(1, 5)):
            name, arg = random_move(rng, tracker.shape)
            if (after := getattr(tracker, name)(arg)).size <= 200:
                tracker = after
        offsets, last = read_through(tracker), tracker.views[-1]
        np.testing.assert_array_equal(indexed(tracker), offsets, repr(tracker))
        np.testing.assert_array_equal(
            read_through(ShapeTracker([last.minify()])).ravel(),
            read_through(ShapeTracker([last])).ravel(),
        )
        assert tracker.real_size() == offsets.max(), tracker
        for axis, stride in enumerate(tracker.real_strides()):
            along = np.moveaxis(offsets, axis, 0)
            if not tracker.axis_is_masked(axis):
                assert ((along > 0) == (along[0] > 0)).all(), tracker
            if stride is not None:
                assert (np.diff(along, axis=0)[along[1:] > 0] == stride).all(), tracker


SYMBOLIC_MOVES = {
    "permute": lambda n: [("permute", (1, 0))],
    "flatten": lambda n: [("permute", (1, 0)), ("reshape", (n * 4,))],
    "split": lambda n: [("reshape", (n, 2, 2)), ("permute", (2, 0, 1)), ("reshape", (2, n * 2))],
    "expand": lambda n: [("reshape", (n, 1, 4)), ("expand", (n, n, 4))],
    "pad": lambda n: [("pad", ((1, n), (0, 1)))],
    "shrink": lambda n: [("pad", ((2, 6), (0, 0))), ("shrink", ((n, n + 3), (1, 3)))],
    "stride": lambda n: [("pad", ((1, 0), (0, 0))), ("stride", (-2, 3))],
    "last row": lambda n: [("shrink", ((n - 1, n), (0, 4))), ("reshape", (2, 2))],
    "flat pad": lambda n: [("pad", ((0, 0), (1, 1))), ("reshape", (n * 6,)), ("stride", (-1,))],
}


@pytest.mark.parametrize("case", SYMBOLIC_MOVES)
def test_symbolic_trackers_agree_with_numpy_for_every_value(case):
    tracker = of((n, 4))
    for name, arg in SYMBOLIC_MOVES[case](n):
        tracker = getattr(tracker, name)(arg)
    assert tracker.vars() == {n}
    for value, form in itertools.product(range(1, 7), (tracker, tracker.simplify())):
        expected = np.arange(1, value * 4 + 1).reshape(value, 4)
        for name, arg in SYMBOLIC_MOVES[case](value):
            expected = moved(expected, name, arg)
        np.testing.assert_array_equal(indexed(form, {n: value}), expected)
        assert form.real_size() >= expected.max() and form.size >= math.prod(expected.shape)


def test_bound_variables():
    tracker = of((3, 4)).reshape((n.bind(3), 4)).permute((1, 0))
    assert tracker.shape == (4, n.bind(3)) and tracker.var_vals == {n: 3}
    assert tracker.unbind() == (of((n, 4)).permute((1, 0)), {n: 3})
    assert of((2, n)).real_strides() == (n, 1) and of((2, n)).size == 12
    with pytest.raises(ValueError, match="cannot reshape"):
        of((3, 4)).reshape((n.bind(2), 4))


def test_a_variable_has_one_value_in_a_tracker():
    with pytest.raises(ValueError, match="'n' is bound to both 2 and 3"):
        of((n.bind(2), 1)).expand((n.bind(2), n.bind(3))).unbind()


@pytest.mark.parametrize(
    ("name", "arg"),
    [
        ("reshape", (5, 5)),
        ("permute", (0, 0)),
        ("permute", (0, 2)),
        ("permute", (0,)),
        ("expand", (8, 6)),
        ("pad", ((0, -1), (0, 0))),
        ("pad", (1, 1)),
        ("shrink", ((0, 5), (0, 6))),
        ("shrink", ((3, 2), (0, 6))),
        ("stride", (0, 1)),
    ],
)
def test_an_impossible_movement_names_the_shape(name, arg):
    with pytest.raises(ValueError, match=rf"cannot {name} .*\(4, 6\)"):
        getattr(of((4, 6)), name)(arg)
