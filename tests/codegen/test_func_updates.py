"""Updates of a Func over a reduction domain, against loops in NumPy."""

import random
import re

import numpy as np
import pytest

from uopc import Tensor, TinyJit, dtypes
from uopc.codegen.kernel import KernelOptError
from uopc.func import Func, Param, RDom, Var, argmax, argmin, constant_exterior

x, y, i = map(Var, "xyi")
pytestmark = pytest.mark.usefixtures("device")


def given(array, name="image"):
    return Param(Tensor(array).dtype, array.ndim, name).set(array)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def whole(image):
    return RDom([(0, size) for size in reversed(image.shape)])


def histogram(array):
    image, counts = given(array), Func("counts")
    r = whole(image)
    counts[i] = 0
    counts[image[r.y, r.x]] += 1
    return counts, r, [r.x, r.y], np.bincount(array.ravel(), minlength=256)


def filtered_down(array):
    image, f = given(array), Func("f")
    r = RDom([(1, image.shape[0] - 1)])
    f[y, x] = image[y, x].cast(dtypes.int32)
    f[r, x] = f[r - 1, x] // 2 + f[r, x]
    expected = array.astype(np.int32)
    for row in range(1, len(array)):
        expected[row] += expected[row - 1] // 2
    return f, r, [r.x, x], expected


def filtered_leftward(array):
    image, f = given(array), Func("f")
    r = RDom([(1, image.shape[1] - 1)])
    at = image.shape[1] - 1 - r
    f[y, x] = image[y, x].cast(dtypes.int32)
    f[y, at] = f[y, at + 1] // 2 + image.clamped(y - 1, at - 1).cast(dtypes.int32)
    expected = array.astype(np.int32)
    shifted = np.pad(array, 1, "edge")
    for column in reversed(range(array.shape[1] - 1)):
        expected[:, column] = expected[:, column + 1] // 2 + shifted[:-2, column]
    return f, r, [r.x, y], expected


def wavefront(array):
    image, f = given(array), Func("f")
    r = RDom([(1, image.shape[1] - 1), (1, image.shape[0] - 1)])
    r.where(image[r.y, r.x] > 40)
    f[y, x] = image[y, x].cast(dtypes.int32)
    f[r.y, r.x] = (f[r.y - 1, r.x] + f[r.y, r.x - 1] * 3 + f[r.y, r.x]) % 1000
    e = array.astype(np.int32)
    for a, b in np.ndindex(array.shape):
        if a and b and array[a, b] > 40:
            e[a, b] = (e[a - 1, b] + e[a, b - 1] * 3 + e[a, b]) % 1000
    return f, r, [r.x, r.y], e


def corner_doubled(array):
    image, f = given(array), Func("f")
    r = RDom([(1, image.shape[1] - 1), (0, image.shape[0] // 2)])
    f[y, x] = image[y, x].cast(dtypes.int32)
    f[r.y, r.x] = f[r.y, r.x] * 2 + image.clamped(r.y, r.x + 1).cast(dtypes.int32)
    e, rows = array.astype(np.int32), len(array) // 2
    e[:rows, 1:] = e[:rows, 1:] * 2 + np.pad(array, (0, 1), "edge")[:rows, 2:]
    return f, r, [r.x, r.y], e


def column_sums(array):
    image, f = given(array), Func("f")
    r = RDom([(0, image.shape[0])])
    f[x] = 7
    f[x] += image[r, x].cast(dtypes.int32)
    return f, r, [r.x, x], array.sum(0) + 7


def all_squared(array):
    image, f = given(array), Func("f")
    f[y, x] = image[y, x].cast(dtypes.int32)
    f[y, x] = f[y, x] * f[y, x] + image.clamped(y, x - 1).cast(dtypes.int32)
    return f, None, [x, y], array.astype(np.int32) ** 2 + np.pad(array, 1, "edge")[1:-1, :-2]


CASES = [
    histogram,
    filtered_down,
    filtered_leftward,
    wavefront,
    corner_doubled,
    column_sums,
    all_squared,
]


@pytest.mark.parametrize("case", CASES)
def test_updates_with_no_schedule(case):
    for shape in [(1, 1), (2, 3), (37, 70)]:
        f, _, _, expected = case(pixels(*shape))
        np.testing.assert_array_equal(f.realize(expected.shape).numpy(), expected)
        np.testing.assert_array_equal(f.tensor(expected.shape).numpy(), expected)
    for device in ["CUDA", "METAL", "WEBGPU"]:
        assert len(f.compile_stages(device)) >= 2


@pytest.mark.parametrize("shape", [(301, 257), (9, 9001), (70001, 1)])
def test_a_large_histogram_is_made_of_partial_ones(shape):
    array = pixels(*shape)
    counts, _, _, expected = histogram(array)
    r, last = whole(image := given(array)), Func("last")
    r.where(r.y % 7 != 3)
    last[i] = -5
    last[image[r.y, r.x]] = last[image[r.y, r.x]].maximum(r.y - 3)
    rows = np.where(np.arange(len(array)) % 7 != 3, np.arange(len(array)) - 3, -5)
    np.maximum.at(latest := np.full(256, -5), array, rows[:, None])
    for _ in range(2):
        np.testing.assert_array_equal(counts.realize(256).numpy(), expected)
        np.testing.assert_array_equal(last.tensor(256).numpy(), latest)
    assert len(counts.tensor(256).schedule()) > 2


def scramble(update, loops, rng):
    for number in range(rng.randint(1, 5)):
        loop, factor = rng.choice(loops), rng.choice([2, 3, 4, 8])
        verb = rng.choice(["split", "reorder", "vectorize", "unroll", "parallel"])
        try:
            if verb == "split":
                update.split(loop, loop, inner := Var(f"inner{number}"), factor)
                loops.append(inner)
            elif verb == "reorder":
                update.reorder(*rng.sample(loops, len(loops)))
            else:
                getattr(update, verb)(loop, factor)
        except KernelOptError as error:
            assert f"of the Func '{update.name}'" in str(error)


@pytest.mark.parametrize("case", CASES)
def test_every_schedule_gives_the_same_result(case):
    for seed in range(12):
        rng = random.Random(f"{case.__name__}{seed}")
        f, _, loops, expected = case(pixels(rng.randint(1, 20), rng.randint(1, 40), seed=seed))
        scramble(f.update(), loops, rng)
        result = f.realize(expected.shape).numpy()
        np.testing.assert_array_equal(result, expected, f.loop_nest())


def test_races_and_early_reads_are_refused():
    counts, r, _, _ = histogram(pixels(4, 4))
    for verb in ["parallel", "vectorize"]:
        with pytest.raises(KernelOptError, match=f"{verb} to 'r.y' of the Func 'counts'.*race"):
            getattr(counts.update(), verb)(r.y, 4)
    counts.update().reorder(r.y, r.x)  # sums commute
    f, r, _, _ = wavefront(pixels(4, 4))
    with pytest.raises(KernelOptError, match="'r.x' of the Func 'f'.*not yet computed"):
        f.update().reorder(r.y, r.x)
    with pytest.raises(KernelOptError, match="'i' of the Func 'f'.*not yet computed"):
        f.update().split(r.x, r.x, i, 2).reorder(r.x, i)
    with pytest.raises(IndexError, match="no update 1"):
        f.update(1)


def test_a_func_that_is_read_grows_to_hold_its_updates():
    array = pixels(9, 11)
    counts, _, _, expected = histogram(array)
    r, below, out = RDom([(0, 256)]), Func("below"), Func("out")
    below[i] = 0
    below[r] = below[r - 1] + counts[r]
    below[3] = -1
    out[x] = below[x + 2]
    assert out.realize(2).tolist() == [expected[:3].sum(), -1]
    assert out.realize(300).tolist()[2:] == [*expected.cumsum()[4:], *[0] * 46]


def test_an_empty_domain_changes_nothing():
    counts, _, _, _ = histogram(pixels(0, 5))
    assert counts.realize(256).tolist() == [0] * 256


def test_updates_of_a_scalar_and_of_single_elements():
    r, f, g = RDom([(1, 5)]), Func("f"), Func("g")
    f[()] = 1
    f[()] = f[()] * r + 1
    g[x] = x
    g[2] = g[0] + f[()]
    g[0] = g[0]
    g[r] = r
    g[1] = g[2] + f[()]
    assert g.realize(7).tolist() == [0, 328, 2, 3, 4, 5, 6]


def test_a_reduction_over_a_domain():
    array = pixels(5, 6).astype(np.int32)
    image, f = given(array), Func("f")
    r = whole(image)
    r.where(r.x < r.y)
    f[x] = (image[r.y, r.x] * x).sum(r)
    assert f.realize(3).tolist() == [np.tril(array, -1).sum() * n for n in range(3)]


def test_a_fused_update_that_counts_past_2_to_the_30_has_wide_indices():
    f = Func("f")
    f[y, x] = x.cast(dtypes.uint8)
    f[y, x] += 1
    f.update().split(y, y, i, 2**14).fuse(i, y, y).fuse(x, y, y)
    for rows, is_wide in (2**10, False), (2**15 + 1, True):  # the split rounds up by a half
        nodes = f.tensor((rows, 2**15 - 1)).schedule()[-1].ast.toposort
        assert any(node.dtype == dtypes.int64 for node in nodes) == is_wide


def test_the_extreme_of_no_points_is_nowhere():
    r, f = RDom([(0, 4)]), Func("f")
    f[()] = argmax(r.where(r > 9), r.float())
    assert [value.item() for value in f.realize(())] == [2**31 - 1, -np.inf]


def test_nested_domains_are_never_taken_for_each_other():
    array = pixels(4, 4).astype(np.int32)
    matrix, f = Tensor(array), Func("f")
    r, alike, s = RDom([(0, 4)]), RDom([(0, 4)]), RDom([(0, 4)], "s")
    f[()] = matrix[r, alike].sum(alike).max(r) + (matrix[s, 0].sum(s) * abs(-r)).max(r)
    assert f.realize(()).item() == array.sum(1).max() + array[:, 0].sum() * 3


def test_a_domain_stands_for_a_coordinate_that_fits_in_int32():
    with pytest.raises(OverflowError, match="'r.x' goes past the range of int32"):
        RDom([(2**31 - 2, 3)])
    r, f = RDom([(2**31 - 2, 2)]), Func("f")
    f[()] = abs(r).long().sum(r)
    assert f.realize(()).item() == 2**32 - 3
    with pytest.raises(ValueError, match="choose with where"):
        bool(RDom([(0, 2)]))


def test_mistakes_name_their_cause():
    counts, r, _, _ = histogram(pixels(4, 4))
    with pytest.raises(IndexError, match="'counts' writes 0 to 255 along axis 0.*has 0 to 99"):
        counts.realize(100)
    with pytest.raises(ValueError, match="must read the Func with just that"):
        counts[i] = counts[i - 1]
    with pytest.raises(ValueError, match="uses 'x'"):
        counts[0] = x
    with pytest.raises(TypeError, match="holds dtypes.int.*cannot give it dtypes.float"):
        counts[0] = 0.5
    with pytest.raises(ValueError, match="only one domain"):
        counts[r.x] = RDom([(0, 3)], "s")
    with pytest.raises(ValueError, match="the RDom 'r', which only an update or a reduction"):
        Func()[x] = r.x
    reader = Func("reader")
    reader[x] = counts[x]
    with pytest.raises(ValueError, match="another Func reads it already"):
        counts[0] = 1
    counts.compute_inline()
    with pytest.raises(KernelOptError, match="has updates"):
        reader.realize(3)


@pytest.mark.parametrize("by_hand", [False, True])
def test_several_values_are_updated_together(by_hand):
    array = pixels(9, 21).astype(np.float32) - 100.5
    image, best, out = given(array), Func("best"), Func("out")
    r = RDom([(0, image.shape[0])])
    best[x] = (-np.inf, -1, False)
    value, row, is_odd = best[x]
    wins = image[r, x] > value
    best[x] = (wins.where(image[r, x], value), wins.where(r, row), row % 2 != 0)
    out[x] = (best[x][0] * 2, best[x][1].cast(dtypes.float32))
    if by_hand:
        best.vectorize(x, 4).update().vectorize(x, 8).parallel(x)
        out.vectorize(x, 8)
    assert (best.ndim, best.dtype) == (1, (dtypes.float32, dtypes.int32, dtypes.bool))
    expected = [array.max(0), array.argmax(0), array[:-1].argmax(0) % 2 != 0]
    assert [plane.tolist() for plane in best.realize(21)] == [e.tolist() for e in expected]
    doubled, rows = out.tensor(21)
    assert (doubled.tolist(), rows.tolist()) == ((expected[0] * 2).tolist(), expected[1].tolist())
    with pytest.raises(TypeError, match="needs 2 values"):
        out[0] = 1.0


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
@pytest.mark.parametrize(("ours", "numpys"), [(argmax, np.argmax), (argmin, np.argmin)])
def test_argmin_and_argmax_find_the_first(dtype, ours, numpys):
    array = (pixels(7, 19) // 40).astype(dtype)
    if dtype is np.float32:
        array[3, 5] = array[3, 9] = array[5, 0] = np.nan
    image, rows, anywhere = given(array), Func("rows"), Func("anywhere")
    k, r = Var("k", image.shape[1]), whole(image)
    rows[y] = ours(k, image[y, k])
    places, values = rows.realize(7)
    np.testing.assert_array_equal(places.numpy(), numpys(array, 1))
    np.testing.assert_array_equal(values.numpy(), array[range(7), numpys(array, 1)])
    anywhere[()] = ours(r, image[r.y, r.x])
    column, row, _ = anywhere.realize(())
    assert (row.item(), column.item()) == divmod(numpys(array), 19)


@pytest.mark.parametrize("extent", [3, 4])
def test_domains_that_share_a_name_stay_apart(extent):
    line = given(np.arange(4, dtype=np.int32))
    inner, outer = RDom([(0, extent)]), RDom([(0, 4)])
    total, scaled, nearest = Func(), Func(), Func()
    total[()] = (line[inner] * outer).sum(inner).sum(outer)
    assert total.realize(()).item() == sum(range(extent)) * 6
    scaled[x] = 0
    scaled[outer] = (line[inner] * outer).sum(inner)
    assert scaled.realize(4).tolist() == [sum(range(extent)) * k for k in range(4)]
    outer.where((inner < outer).sum(inner) > 1)
    nearest[x] = -1
    nearest[outer] = argmin(inner, abs(inner - outer))[0]
    assert nearest.realize(4).tolist() == [-1, -1, 2, extent - 1]


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int8, np.uint64, np.float32])
def test_the_least_value_of_a_domain(dtype):
    array = np.array([[3, 1, 2], [0, 255, 128]]).astype(dtype)
    r, least = RDom([(0, 3)]), Func()
    least[y] = given(array)[y, r].min(r)
    np.testing.assert_array_equal(least.realize(2).numpy(), array.min(1), strict=True)


def test_reversed_and_strided_updates_do_not_race():
    r, f = RDom([(0, 9)]), Func()
    f[x] = 0
    f[17 - 2 * r] = abs(r - 8)
    f[16 - (r - 1)] += 100
    f.update(0).vectorize(r, 4)
    f.update(1).parallel(r)
    assert f.realize(18).tolist() == [k % 2 * (k // 2) + 100 * (k > 8) for k in range(18)]
    for number, index in enumerate([r * 0, r * 65536 * 65536, r - r], 2):
        f[index] = r
        with pytest.raises(KernelOptError, match="would race"):
            f.update(number).parallel(r)


def test_arithmetic_on_several_values_goes_value_by_value():
    r, f, g = RDom([(0, 4)]), Func(), Func()
    f[x] = (0, 0.0)
    f[r % 2] += (1, r * 0.5)
    with pytest.raises(TypeError, match="2 values cannot be combined with 3"):
        f[x] += (1, 2, 3)
    g[x] = 2 * constant_exterior(f, (-1, 9.0), [(0, 2)])[x]
    assert [value.tolist() for value in g.realize(3)] == [[4, 4, -2], [2, 4, 18]]


def test_an_index_that_is_cast_from_a_float_has_bounds():
    array = np.array([-np.inf, -3, 0.3, 0.5, 1, 7, np.inf, np.nan], np.float32)
    r, level, counts = RDom([(0, 8)]), Func(), Func()
    level[x] = given(array)[x].clamp(0.25, 1)
    counts[i] = 0
    counts[(level[r] * 4).cast(dtypes.int32)] += 1
    assert counts.realize(5).tolist() == [1, 3, 1, 0, 3]
    with pytest.raises(IndexError, match="writes 0 to 4"):
        counts.realize(4)
    for unbounded in (1 / (level[x] - 0.5), (level[x] - 0.5).sqrt(), level[x].tan()):
        f = Func()
        f[x] = given(array)[unbounded.cast(dtypes.int32)]
        with pytest.raises(IndexError, match="reads -2147483648 to 2147483647"):
            f.realize(8)


@pytest.mark.parametrize("scale", [0.37, -1.7])
@pytest.mark.parametrize("rounding", ["floor", "trunc", "round"])
def test_a_resize_computes_only_the_rows_that_it_reads(scale, rounding):
    rows, out, yi = Func("rows"), Func(), Var("yi")
    rows[y, x] = y * y + x
    row = getattr((y + 0.5) * scale - 2.5, rounding)().cast(dtypes.int32)
    out[y, x] = rows[row, x] + rows[row + 1, x]
    at = getattr(np, rounding)((np.arange(50, dtype=np.float32) + 0.5) * np.float32(scale) - 2.5)
    expected = (at**2 + (at + 1) ** 2)[:, None] + 2 * np.arange(3)
    out.split(y, y, yi, 8).bound(x, 0, 3)
    rows.compute_root()
    np.testing.assert_array_equal(out.realize((50, 3)).numpy(), expected)
    rows.compute_at(out, y)
    np.testing.assert_array_equal(out.realize((50, 3)).numpy(), expected)
    assert int(re.search(r"local\[(\d+)\]", out.loop_nest())[1]) <= 20 * 4
    rows.store_root().compute_at(out, yi)
    np.testing.assert_array_equal(out.realize((50, 3)).numpy(), expected)


@pytest.mark.parametrize("first", [0, -(2**29) + 300, 2**29 - 300])
def test_histograms_of_rows_whose_bins_start_anywhere(first):
    array, yi = pixels(11, 70), Var("yi")
    image, rows, moved = given(array), Func("rows"), Func("moved")
    r = RDom([(0, image.shape[1])])
    rows[y, i] = 0
    rows[y, image[y, r.x].int() + first] += 1
    rows.update().split(y, y, yi, 4).reorder(yi, r.x).unroll(yi)
    moved[y, i] = rows[y, i + first]
    expected = [np.bincount(row, minlength=256) for row in array]
    np.testing.assert_array_equal(moved.realize((11, 256)).numpy(), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32, np.uint32, np.uint64])
def test_each_way_to_limit_an_index_is_followed(dtype):
    array = np.array([0, 3, 9, 100, -1, -100]).astype(dtype)
    value, r = given(array)[x], RDom([(0, 6)])
    for index, expected in (
        (value.clamp(1, 9), array.clip(1, 9)),
        (value.mod(10), array % 10),
        (abs(value.clamp(0, 14).cast(dtypes.int32) - 5), abs(array.clip(0, 14).astype(int) - 5)),
        (abs(value.float()).minimum(9).cast(dtypes.int32), abs(array.astype(float)).clip(0, 9)),
    ):
        level, counts = Func(), Func()
        level[x] = index
        counts[i] = 0
        counts[level[r]] += 1
        assert counts.realize(10).tolist() == [int((expected == k).sum()) for k in range(10)]
        with pytest.raises(IndexError, match="writes [01] to 9"):
            counts.realize(9)


def test_a_fold_with_no_definition_starts_from_its_identity():
    array = pixels(5, 7) % 4 + 1
    image = given(array)
    r = RDom([(0, image.shape[1])])
    sums, less, products, shares, counts, large, both, diagonal = (Func() for _ in range(8))
    sums[y] += image[y, r].float()
    less[y] -= image[y, r].int()
    products[y] *= image[y, r].int()
    shares[y] /= image[y, r]
    counts[image[0, r].int().clamp(0, 4)] += 1
    large[y] += image[y, r] > 2
    both[y] += (1, image[y, r].float())
    diagonal[y, y] += y
    assert sums.dtype == dtypes.float32 and sums.realize(5).tolist() == array.sum(1).tolist()
    assert less.realize(5).tolist() == (-array.astype(int).sum(1)).tolist()
    assert products.realize(5).tolist() == array.prod(1).tolist()
    np.testing.assert_allclose(shares.realize(5).numpy(), 1 / array.prod(1), rtol=1e-5)
    assert counts.realize(5).tolist() == np.bincount(array[0], minlength=5).tolist()
    assert large.realize(5).tolist() == (array > 2).sum(1).tolist()
    assert [value.tolist() for value in both.realize(5)] == [[7] * 5, array.sum(1).tolist()]
    assert diagonal.realize((3, 3)).tolist() == np.diag(range(3)).tolist()


def test_any_other_read_of_an_undefined_func_is_refused():
    early = Func("early")[x]
    for use in (lambda: 1 + early, lambda: x * early, lambda: early.exp(), lambda: bool(early)):
        with pytest.raises(ValueError, match="'early' is read before it is defined"):
            use()
    with pytest.raises(ValueError, match="'early' is read before it is defined"):
        Func()[x] = early


@pytest.mark.parametrize("place", ["default", "inside", "reduction"])
def test_a_domain_follows_a_scalar_param(place):
    array, radius = pixels(40).astype(np.int32), Param(dtypes.int32, 0, "radius")
    image, box, out = given(array), Func("box"), Func("out")
    r = RDom([(-radius[()], 2 * radius[()] + 1)])
    if place == "reduction":
        box[x] = image.clamped(x + r).sum(r)
    else:
        box[x] += image.clamped(x + r)
    out[x] = box[x] + radius[()]
    if place == "inside":
        box.compute_at(out.split(x, x, i, 8), x)
    assert "compute out" in out.loop_nest()
    with pytest.raises(ValueError, match="'radius' has not been set"):
        out.realize(40)
    for size in (2, 0, 70, -3, 1):
        radius.set(size)
        sums = sum(array[(np.arange(40) + d).clip(0, 39)] for d in range(-size, size + 1))
        np.testing.assert_array_equal(out.realize(40).numpy(), sums + size)


def test_a_scalar_extent_is_checked_and_never_replayed_stale():
    image, count, total = given(np.arange(5)), Param(dtypes.int32, 0, "count"), Func("total")
    k = Var("k", count[()])
    total[()] = image[k].sum(Var("k", count[()]))
    count.set(6)
    with pytest.raises(IndexError, match="reads 0 to 5"):
        total.realize(())

    @TinyJit
    def run(n):
        count.set(n)
        return total.realize(())

    for n in range(6):
        assert run(Tensor(n)).item() == sum(range(n))


def test_a_domain_that_passes_int32_at_run_time_is_refused():
    image, last, steps = Param(dtypes.uint8, 1), Func("last"), Func("steps")
    r = RDom([(2**31 - 3, image.shape[0])])
    last[()] = r.max(r)
    steps[()] += r.cast(dtypes.int64)
    image.set(pixels(3))
    assert last.realize(()).item() == 2**31 - 1 and steps.realize(()).item() == 3 * 2**31 - 6
    image.set(pixels(4))
    for func in (last, steps):
        with pytest.raises(OverflowError, match=r"'r\.x' goes past the range of int32"):
            func.realize(())


def test_a_var_with_the_name_of_a_coordinate_is_another_var():
    r, k, f, g = RDom([(0, 3)]), Var("r.x", 3), Func("f"), Func("g")
    f[()] = (k * r).sum(r).sum(k)
    assert f.realize(()).item() == 9
    g[x] = 0
    with pytest.raises(ValueError, match=r"'r\.x'"):
        g[x] += k * r
    with pytest.raises(ValueError, match=r"'r\.x'"):
        g[k] += r
