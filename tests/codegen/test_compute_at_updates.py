"""Funcs with updates inside other Funcs' loops, and producers inside updates, against NumPy."""

import random

import numpy as np
import pytest

from uopc import Device, Tensor, dtypes
from uopc.codegen.kernel import KernelOptError
from uopc.func import Func, Param, RDom, Var

x, y, xi, yi, yo, ro, ri = map(Var, ["x", "y", "xi", "yi", "yo", "ro", "ri"])
pytestmark = pytest.mark.usefixtures("device")


def given(array):
    return Param(Tensor(array).dtype, array.ndim, "image").set(array)


# Each of these updates the Func from `g`, and the array from the same values.
def window_sum(f, g, a, values):
    r = RDom([(0, 3)])
    f[y, x] += g[y, x + r]
    a += sum(values[:, d : d + a.shape[1]] for d in range(3))


def scan_along(f, g, a, values):
    r = RDom([(1, a.shape[1] - 1)])
    f[y, r] = f[y, r - 1] // 2 + g[y, r]
    for at in range(1, a.shape[1]):
        a[:, at] = a[:, at - 1] // 2 + values[:, at]


def scan_down(f, g, a, values):
    r = RDom([(1, len(a) - 1)])
    f[r, x] += f[r - 1, x] % 7 + g[r, x]
    for at in range(1, len(a)):
        a[at] += a[at - 1] % 7 + values[at, : a.shape[1]]


def histogram(f, g, a, values):
    r = RDom([(0, values.shape[1])])
    f[y, g[y, r].clamp(0, a.shape[1] - 1)] += 1
    np.add.at(a, (np.arange(len(a))[:, None], values.clip(0, a.shape[1] - 1)), 1)


def first_column(f, g, a, values):
    f[y, 0] = 5
    a[:, 0] = 5


def all_again(f, g, a, values):
    f[y, x] = 3
    a[:] = 3


def no_points(f, g, a, values):
    f[y, x] += RDom([(0, 0)]) + 1


STEPS = [window_sum, scan_along, scan_down, histogram, first_column, all_again, no_points]
OUTPUTS = [
    lambda out: (out.split(y, yo, yi, 4), [yo, yi, x]),
    lambda out: (out.split(y, yo, yi, 3).vectorize(x, 8).parallel(yo), [yo, yi]),
    lambda out: (out.tile(x, y, xi, yi, 8, 4).vectorize(xi, 4), [y, x, yi]),
    lambda out: (out.gpu_tile(x, y, xi, yi, 8, 4), [x]),
    lambda out: (out, [y]),
]


def random_pipeline(seed):
    choose = random.Random(seed)
    height, width = choose.choice([(2, 2), (3, 8), (11, 21), (17, 36)])
    array = np.random.default_rng(seed).integers(0, 9, (height, width + 2), np.int32)
    image, f, g, mid, out = given(array), *map(Func, ["f", "g", "mid", "out"])
    starts_alike = choose.random() < 0.6
    f[y, x] = 3 if starts_alike else image[y, x] + y
    a = np.full((height, width), 3) if starts_alike else array[:, :-2] + np.arange(height)[:, None]
    g[y, x] = image[y, x] * 2 + 1
    steps = choose.choices(STEPS, k=choose.randint(1, 3))
    for step in steps:
        step(f, g, a, array * 2 + 1)
    mid[y, x] = f[y, x] * 3 + f[y + 1, x]
    out[y, x] = mid[y, x] - mid[y, x + 1] * 2
    sums = a[:-1] * 3 + a[1:]

    loops = choose.choice(OUTPUTS)(out)[1]
    at = choose.randrange(len(loops))
    if is_nested := choose.random() < 0.3:
        mid.compute_at(out, loops[at])
    f.compute_at(*((mid, y) if is_nested else (out, loops[at])))
    if at and choose.random() < 0.5:
        f.store_at(out, loops[at - 1])
    if choose.random() < 0.4:
        f.vectorize(x, 4)
    for number, step in enumerate(steps):
        if step in (window_sum, scan_down, all_again) and choose.random() < 0.5:
            f.update(number).vectorize(x, 4)
    readers = [step for step in steps if step in STEPS[:4]]
    if len(readers) == 1 and choose.random() < 0.5:
        g.compute_at(f, x if readers == [scan_down] else y)
    elif readers and choose.random() < 0.5:
        g.compute_at(out, loops[choose.randint(0, at)])
    return out, sums[:, :-1] - sums[:, 1:] * 2


@pytest.mark.parametrize("seed", range(24))
def test_updates_inside_a_consumer(seed):
    if seed == 17 and "PoCL" in Device[Device.DEFAULT].description:
        pytest.xfail("PoCL 3.1 gets this kernel wrong; 7.1 and Oclgrind do not")
    out, expected = random_pipeline(seed)
    try:
        result = out.realize(expected.shape)
    except KernelOptError as error:  # a whole box can be too much for a work group
        assert "local memory" in str(error) and Device.DEFAULT not in ("CPU", "CLANG", "INTERP")
    else:
        np.testing.assert_array_equal(result.numpy(), expected)


@pytest.mark.parametrize("seed", range(16))
def test_a_producer_inside_an_update(seed):
    choose = random.Random(seed)
    array = np.random.default_rng(seed).integers(0, 9, (13, 22), np.int32)
    image, f, g = given(array), Func("f"), Func("g")
    g[y, x] = image[y, x] * 2 + 1
    f[y, x] = 3
    a, step, r = np.full((13, 20), 3), STEPS[seed % 4], Var("r.x")
    step(f, g, a, array * 2 + 1)
    first_column(f, g, a, None)
    pure = x if step is scan_down else y
    loop = choose.choice([r, pure])
    if choose.random() < 0.5:
        f.update().split(r, ro, ri, 2)
        loop = choose.choice([ro, ri, pure])
    if choose.random() < 0.3:
        f.update().parallel(pure)
    elif choose.random() < 0.5:
        g.store_root()
    g.compute_at(f, loop)
    assert "compute g in local" in f.loop_nest()
    np.testing.assert_array_equal(f.realize(a.shape).numpy(), a)


def row_histograms():
    array = np.random.default_rng(0).integers(0, 256, (9, 70), np.uint8)
    image, counts, out = given(array), Func("counts"), Func("out")
    r = RDom([(0, image.shape[1])])
    counts[y, x] = (0, 0.0)
    counts[y, image[y, r]] += (1, r.float())
    out[y, x] = counts[y, x][0] + counts[y, x][1]
    return counts, out, [np.bincount(row, np.arange(1, 71), 256) for row in array]


def test_a_histogram_of_several_values_takes_the_memory_of_one_row():
    counts, out, expected = row_histograms()
    counts.bound(x, 0, 256).compute_at(out.parallel(y), y)
    np.testing.assert_array_equal(out.realize((9, 256)).numpy(), expected)
    assert out.loop_nest().count("compute counts in local[512]") == 1
    for gpu in ("CUDA", "METAL"):
        assert len(out.compile_stages(gpu)) == 1


def test_what_would_race_or_be_read_too_early_is_refused():
    counts, out, _ = row_histograms()
    counts.compute_at(out, y).update().parallel(y)
    with pytest.raises(KernelOptError, match="'counts' at 'y' of the Func 'out': 'y' of 'counts'"):
        out.realize((9, 256))
    counts, out, _ = row_histograms()
    counts.compute_at(out.parallel(y), y).store_root()
    with pytest.raises(KernelOptError, match=r"'counts' at the root: .* 'y' of 'out'.* race"):
        out.realize((9, 256))
    f, g, r = Func("f"), Func("g"), RDom([(0, 3)])
    g[x] = x * x
    f[x] = g[x]
    f[x] += g[x + r]
    g.compute_at(f, x)
    with pytest.raises(KernelOptError, match="'g' at 'x' of the Func 'f': another step of"):
        f.realize(5)


def test_an_ordered_loop_around_a_producer_is_not_shared_out():
    f, g, r = Func("f"), Func("g"), RDom([(1, 4999)])
    g[x] = x % 5
    f[x] = 0
    f[r] = f[r - 1] + g[r] + g[r + 1]
    g.compute_at(f, r)
    assert "parallel r.x" not in f.loop_nest() + f.loop_nest("CUDA")
    terms = np.arange(1, 5001) % 5
    np.testing.assert_array_equal(f.realize(5000).numpy()[1:], np.cumsum(terms[:-1] + terms[1:]))


def test_gradients_take_no_notice_of_where_updates_are():
    weights, count = Tensor([1.0, 2, 3, 4], requires_grad=True), Param(dtypes.int32, 0).set(2)
    signal, r = Param(dtypes.float32, 1).set(weights), RDom([(0, count[()])])
    sums, scan, out = Func("sums"), Func("scan"), Func("out")
    sums[x] += signal[x + r]
    scan[x] = 1
    scan[r + 1] += scan[r]
    out[x] = sums[x] * scan[x]
    sums.compute_at(out, x)
    scan.compute_at(out, x)
    result = out.tensor(3)
    result.sum().backward()
    assert result.tolist() == [3, 10, 21] and weights.grad.tolist() == [1, 3, 5, 3]
