"""Joining, padding and slicing: values, gradients, and costs that grow as the work does."""

import numpy as np
import pytest

from uopc import Tensor, TinyJit, Variable, scan


def numbers(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).integers(-9, 10, shape).astype(dtype)


def pieces_of(count, shape, axis, dtype="float32"):
    lengths = [(1, 7, 0, 3, 19)[i % 5] for i in range(count)]
    shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    return [numbers(*own, dtype=dtype, seed=i) for i, own in enumerate(shapes)]


@pytest.mark.parametrize("count", [2, 8, 40])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float32", "int8", "float64"])
def test_cat_of_unequal_pieces(device, count, axis, dtype):
    arrays = pieces_of(count, (5, 3, 9), axis, dtype)
    joined = Tensor.cat([Tensor(a, device) for a in arrays], dim=axis)
    np.testing.assert_array_equal(joined.numpy(), np.concatenate(arrays, axis))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_threads_share_a_large_stack(axis):
    arrays = [numbers(131, 67, seed=i) for i in range(37)]
    stacked = Tensor.stack([Tensor(a) for a in arrays], dim=axis)
    np.testing.assert_array_equal(stacked.numpy(), np.stack(arrays, axis))


def test_many_stored_pieces_take_one_step():
    pieces = [Tensor(numbers(4, 8, seed=i), "CPU").realize() for i in range(1000)]
    assert len(Tensor.cat(pieces, dim=1).contiguous().schedule()) == 1


def stores_a_value(tensor):
    first, *rest = tensor.schedule()
    return bool(rest) or any(node.op.name == "CONTIGUOUS" for node in first.ast.toposort)


def test_only_a_long_cat_of_columns_is_stored_before_a_sum():
    arrays = [numbers(100, 100, seed=i) for i in range(4)]
    pieces = [Tensor(a, "CPU").realize() for a in arrays]
    assert not stores_a_value(Tensor.cat(pieces).max(1))
    assert not stores_a_value(Tensor.stack(pieces, dim=2).max(2))
    largest = Tensor.cat(pieces, dim=1).max(1)
    assert stores_a_value(largest)
    np.testing.assert_array_equal(largest.numpy(), np.hstack(arrays).max(1))


def test_cat_in_a_loop_copies_each_piece_once():
    arrays = [numbers(3, 50, seed=i) for i in range(300)]
    pieces = [Tensor(a, "CPU").realize() for a in arrays]
    whole = pieces[0]
    for piece in pieces[1:]:
        whole = whole.cat(piece)
    assert len(whole.schedule()) == 1
    np.testing.assert_array_equal(whole.numpy(), np.concatenate(arrays))


def test_cats_that_differ_only_in_their_nesting(device):
    a, b, c = (Tensor(numbers(n), device) for n in (2, 3, 4))
    left, right = a.cat(b).cat(c), a.cat(b.cat(c))
    left.realize(right)
    assert left.tolist() == right.tolist() == a.tolist() + b.tolist() + c.tolist()


@pytest.mark.parametrize("count", [3, 20])
def test_each_piece_gets_its_part_of_the_gradient(device, count):
    arrays = pieces_of(count, (4, 0), 1)
    pieces = [Tensor(a, device, requires_grad=True) for a in arrays]
    joined = Tensor.cat(pieces, dim=1)
    slopes = (joined * joined).sum().gradient(*pieces)
    np.testing.assert_array_equal(Tensor.cat(slopes, dim=1).numpy(), 2 * np.hstack(arrays))


def test_many_pieces_of_a_variable_length(device):
    array = numbers(30, 9)
    join = TinyJit(lambda x, n: Tensor.cat([x[:, :n]] * 12, dim=1).sum(1).realize())
    for n in (0, 4, 9, 1):
        got = join(Tensor(array, device), Variable("n", 0, 9).bind(n))
        np.testing.assert_array_equal(got.numpy(), 12 * array[:, :n].sum(1))


def test_cat_in_the_body_of_a_loop(device):
    rows = numbers(6, 2)
    _, got = scan(lambda h, row: (h, Tensor.cat([row] * 10)), 0.0, Tensor(rows, device))
    np.testing.assert_array_equal(got.numpy(), np.tile(rows, 10))


def added_at(shape, indices):
    counts = np.zeros(shape, np.float32)
    for index in indices:
        np.add.at(counts, index, 1)
    return counts


SLICES = {
    "rows": lambda n: list(range(n)),
    "some rows twice": lambda n: [i // 3 * 2 for i in range(n)],
    "columns": lambda n: [np.s_[:, i] for i in range(n)],
    "overlapping": lambda n: [np.s_[i : i + 3] for i in range(n - 2)],
    "interleaved": lambda n: [np.s_[:, i :: n // 2] for i in range(n // 2)],
    "reversed": lambda n: [np.s_[i, ::-1] for i in range(n)],
    "rows and columns": lambda n: [np.s_[:, i] if i % 2 else i for i in range(n)],
    "gathered": lambda n: [[i, n - 1 - i, i] for i in range(n)],
}


@pytest.mark.parametrize("name", SLICES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gradient_through_many_slices(device, name, dtype):
    array, indices = numbers(14, 14, dtype=dtype), SLICES[name](14)
    x = Tensor(array, device, requires_grad=True)
    (slope,) = (x.sum() + sum((x[index] * x[index]).sum() for index in indices)).gradient(x)
    (curvature,) = slope.sum().gradient(x)
    counts = added_at(array.shape, indices)
    np.testing.assert_array_equal(slope.numpy(), 2 * counts * array + 1)
    np.testing.assert_array_equal(curvature.numpy(), 2 * counts)


def whole_passes(tensor):
    """The kernels that write all of something as large, or read it through padding."""
    stores = [item.ast.src[0] for item in tensor.schedule() if item.ast.op.name == "SINK"]
    masks = sum(str(store).count("mask=((") for store in stores)
    return masks + sum(
        store.src[2].op.name != "SCATTER" and store.src[1].arg.size >= tensor.numel()
        for store in stores
    )


@pytest.mark.parametrize("name", SLICES)
def test_many_slices_cost_no_pass_each(name):
    x = Tensor(numbers(60, 60), "CPU", requires_grad=True)
    (slope,) = sum(x[index].exp().sum() for index in SLICES[name](60)).gradient(x)
    assert whole_passes(slope) <= 2


def test_gradient_through_a_recurrence_of_assignments(device):
    x = Tensor(numbers(16, 20), device, requires_grad=True)
    sums = Tensor.zeros(16, 20, device=device)
    for i in range(16):
        sums[i] = sums[i - 1] + x[i]
    (slope,) = sums.sum().gradient(x)
    assert whole_passes(slope) <= 3
    np.testing.assert_array_equal(slope.numpy(), np.arange(16, 0, -1)[:, None].repeat(20, 1))


@pytest.mark.parametrize("between", [lambda x: x, lambda x: -x])
def test_a_long_chain_of_views_is_cut_into_short_ones(between):
    want = numbers(3, 4)
    x = y = Tensor(want, "CPU", requires_grad=True)
    for _ in range(24):
        rows, columns = want.shape
        want = between(np.pad(want, ((1, 0), (0, 1))).reshape(columns + 1, rows + 1).T)
        y = between(y.pad(((1, 0), (0, 1))).reshape(columns + 1, rows + 1).T)
    (slope,) = (y * y).sum().gradient(x)
    assert 5 <= len(y.schedule()) <= 12
    np.testing.assert_array_equal(y.numpy(), want)
    np.testing.assert_array_equal(slope.numpy(), 2 * x.numpy())


@pytest.mark.parametrize("index", [np.s_[:, 1::5], np.s_[::2, -3::-7], np.s_[7, ::6]])
def test_gradient_of_a_large_sparse_slice(device, index):
    x = Tensor(numbers(200, 203), device, requires_grad=True)
    (slope,) = (x[index] * x[index]).sum().gradient(x)
    np.testing.assert_array_equal(slope.numpy(), 2 * added_at(x.shape, [index]) * x.numpy())


@pytest.mark.parametrize("index", [lambda i: i // 2, lambda i: [i // 2, 0]])
def test_reads_between_assignments_keep_no_whole_copies(index):
    array, weights = numbers(24, 200), numbers(200)
    filled, total = Tensor.zeros(24, 200, device="CPU"), 0
    for i in range(24):
        filled[i] = Tensor(array[i], "CPU")
        total = total + filled[index(i)] * Tensor(weights, "CPU")
    items = [item for item in total.schedule() if item.ast.op.name == "SINK"]
    assert max(sum(buffer.size == array.size for buffer in item.bufs) for item in items) == 1
    np.testing.assert_array_equal(total.numpy(), sum(array[index(i)] * weights for i in range(24)))


def test_a_row_that_is_read_between_assignments_is_still_a_view():
    filled = Tensor.zeros(24, 200, device="CPU")
    for i in range(3):
        filled[i] = i
    row, same = filled[2], filled[2].realize()
    np.from_dlpack(row)[0] = 7
    assert filled[2, 0].item() == same[0].item() == 7
    row += 1
    assert filled[2].tolist() == [8] + [3] * 199
