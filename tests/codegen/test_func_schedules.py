"""Fused loops, sliding windows, and the default schedule of a whole pipeline."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from uopc import Context, Device, Tensor, dtypes
from uopc.codegen.kernel import KernelOptError
from uopc.func import Func, Param, RDom, Var

x, y, xi, yi, t = map(Var, ["x", "y", "xi", "yi", "t"])


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(np.int32)


def chain(length, array, device):
    """Funcs that each add up three neighbours in the one before, and the values of the last."""
    image = Param(dtypes.int32, 2, "image").set(Tensor(array, device))
    funcs = [Func(f"f{i}") for i in range(length)]
    read, expected = image.clamped, np.pad(array, length, "edge")
    for func in funcs:
        func[y, x] = read(y - 1, x - 1) + read(y, x + 1) * 3 + read(y + 1, x)
        expected = expected[:-2, :-2] + expected[1:-1, 2:] * 3 + expected[2:, 1:-1]
        read = lambda *at, func=func: func[at]  # noqa: E731
    return funcs, expected


def test_fused_tiles_are_one_parallel_loop(device):
    (rows, out), expected = chain(2, numbers(37, 53), device)
    out.tile(x, y, xi, yi, 16, 8).fuse(x, y, t).parallel(t).vectorize(xi, 8)
    rows.compute_at(out, t)
    assert_array_equal(out.realize(expected.shape).numpy(), expected)
    assert out.loop_nest("CLANG").startswith(
        "compute f1:\n  parallel t:\n    compute f0 in local[180]"
    )


def test_what_cannot_be_fused():
    k, total = Var("k", 4), Func("total")
    total[y, x] = (x + y + k).sum(k)
    for loops, reason in [
        ((x, x, t), "named twice"),
        ((x, xi, t), "no such loop"),
        ((x, y, k), "a name that no other loop has"),
        ((k, x, t), "part of a reduction"),
    ]:
        with pytest.raises(KernelOptError, match=f"fuse to '.*' of the Func 'total'.*{reason}"):
            total.fuse(*loops)
    with pytest.raises(KernelOptError, match="'y' of the Func 'total': it has had parallel"):
        total.parallel(y).fuse(x, y, t)


@pytest.mark.parametrize("length", [2, 5])
def test_windows_slide_in_folded_memory(length, device):
    (*producers, out), expected = chain(length, numbers(45, 40), device)
    out.bound(x, 0, 40).split(y, y, yi, 16).parallel(y).vectorize(x, 8)
    for func in producers:
        func.store_at(out, y).compute_at(out, yi)
    assert_array_equal(out.realize(expected.shape).numpy(), expected)
    assert f"compute f{length - 2} in local[{4 * 42}]" in out.loop_nest("CLANG")
    for gpu in ("CUDA", "PTX", "CL"):
        assert out.compile(gpu).src


@pytest.mark.parametrize(
    "row", [lambda y: 20 - y, lambda y: y // 3, lambda y: y * 3, lambda y: y % 7]
)
def test_a_window_can_move_back_stay_or_jump(row, device):
    square, out = Func("square"), Func("out")
    square[y, x] = y * y + x
    out[y, x] = square[row(y), x] - square[row(y) + 1, x + 1] * 2
    square.store_root().compute_at(out, y)
    rows, columns = np.indices((20, 9))
    expected = row(rows) ** 2 + columns - ((row(rows) + 1) ** 2 + columns + 1) * 2
    assert_array_equal(out.realize((20, 9), device).numpy(), expected)


def test_storage_that_would_race_or_be_read_too_early_is_refused():
    (first, second, out), _ = chain(3, numbers(9, 9), "INTERP")
    out.split(y, y, yi, 4).parallel(yi)
    second.compute_at(out, yi)
    first.compute_at(second, y)
    for directive, message in [
        (first.store_root, "'f0' at the root: the iterations of 'yi' of 'f2'.* would race"),
        (lambda: first.store_at(out, y), "'f0' at 'y' of the Func 'f2':.*'yi'.* would race"),
        (
            lambda: first.store_at(second, x),
            "'f0' at 'x' of the Func 'f1':.* before it is computed",
        ),
        (lambda: first.store_at(out, xi), "'f0' at 'xi' of the Func 'f2': it has no such loop"),
        (lambda: first.compute_root().store_at(out, y), "not computed inside that loop"),
        (lambda: first.compute_inline().store_root(), "'f0' at the root: it is inlined"),
    ]:
        directive()
        with pytest.raises(KernelOptError, match=message):
            out.realize((9, 9))


def test_compute_inline_undoes_a_placement(device):
    (first, second, out), expected = chain(3, numbers(9, 9), device)
    second.compute_root().compute_inline()
    assert len(out.vectorize(x, 4).compile_stages()) == 1
    assert_array_equal(out.realize((9, 9)).numpy(), expected)
    first.compute_at(second, y)
    with pytest.raises(KernelOptError, match="'f0' at 'y' of the Func 'f1': that Func is inlined"):
        out.realize((9, 9))


def kernel_count(func, shape):
    return len(func.tensor(shape).schedule())


@pytest.mark.parametrize("shape", [(9, 9), (301, 203)])
def test_a_deep_pipeline_needs_no_schedule(shape, device):
    if device == "INTERP":
        shape = (9, 9)
    funcs, expected = chain(40, numbers(*shape), device)
    assert_array_equal(funcs[-1].realize(shape).numpy(), expected)
    assert sum(len(program.uops) for program in funcs[-1].compile_stages("CUDA")) < 20000


def test_stencils_share_the_strips_of_one_kernel():
    funcs, _ = chain(5, numbers(1024, 1024), "CLANG")
    assert kernel_count(funcs[-1], (1024, 1024)) == 1
    assert "compute f3 in local" in funcs[-1].loop_nest("CLANG")
    funcs[3].compute_inline()
    assert "f3" not in funcs[-1].loop_nest("CLANG")
    funcs[-1].vectorize(x, 8)
    assert funcs[-1].loop_nest("CLANG").count("compute") == 1


def test_a_table_gets_a_kernel_and_what_is_read_sparsely_does_not(device):
    array = numbers(200, 300).astype(np.uint8)
    image = Param(dtypes.uint8, 2).set(Tensor(array, device))
    table, mapped, sparse = Func("table"), Func("mapped"), Func("sparse")
    table[x] = (x / 255).exp().sin()
    mapped[y, x] = table[image[y, x]]
    sparse[y, x] = table[image[y, x].int() * 1000003]
    assert (kernel_count(mapped, array.shape), kernel_count(sparse, array.shape)) == (2, 1)
    assert_allclose(mapped.realize(array.shape).numpy(), np.sin(np.exp(array / 255)), atol=1e-6)


def test_only_what_is_read_is_stored_of_a_var_with_an_extent(device):
    array = numbers(5000)
    line, long = Param(dtypes.int32, 1).set(Tensor(array, device)), Var("long", 10**6)
    dear, out = Func("dear"), Func("out")
    dear[long] = sum(line[long + i] * i for i in range(9))
    out[x] = sum(dear[x + i] for i in range(9))
    expected = np.convolve(np.correlate(array, np.arange(9)), np.ones(9, int), "valid")
    assert kernel_count(out, expected.shape) == 2
    assert_array_equal(out.realize(expected.shape).numpy(), expected)


def test_beam_times_other_schedules_of_a_pipeline(capfd):
    funcs, expected = chain(4, numbers(300, 700), Device.DEFAULT)
    with Context(BEAM=3, DEBUG=2):
        assert_array_equal(funcs[-1].realize(expected.shape).numpy(), expected)
    assert re.search(r"searching func_f3 +\d+ schedules", "".join(capfd.readouterr()))


@pytest.mark.parametrize(
    "shape", [(41, 53, 3), (150, 301, 3), (70, 4500, 2), (150, 300, 4), (300, 301, 1)]
)
def test_interleaved_colours_need_no_schedule(shape, device):
    if device == "INTERP":
        shape = (41, 53, 3)
    array, c = numbers(*shape), Var("c")
    image = Param(dtypes.int32, 3).set(Tensor(array, device))
    rows, out = Func("rows"), Func("out")
    rows[y, x, c] = sum(image.clamped(y, x + i - 2, c) * i for i in range(5)) + image.clamped(
        y, x, 0
    )
    out[y, x, c] = sum(rows[y + i - 2, x, c] for i in range(5))
    padded = np.pad(array, [(2, 2), (2, 2), (0, 0)], "edge")
    expected = sum(padded[:, i : i + shape[1]] * i for i in range(5)) + padded[:, 2:-2, :1]
    expected = sum(expected[i : i + shape[0]] for i in range(5))
    assert_array_equal(out.realize(shape).numpy(), expected)


def test_a_scatter_with_a_float_index_needs_no_schedule(device):
    array, c, r = numbers(40, 37 * 4).astype(np.float32), Var("c"), RDom([(0, 4)])
    image = Param(dtypes.float32, 2).set(Tensor(array, device))
    doubled, cells = Func("doubled"), Func("cells")
    doubled[y, x] = image[y, x] * 2
    value = doubled[y, x * 4 + r.x].clamp(-8, 8)
    cells[c, t, y, x] = 0.0
    cells[c, (value * 0.5 + 4).int().clamp(0, 8), y, x] += (c == 0).where(value, 1)
    values = (array * 2).clip(-8, 8).reshape(40, 37, 4)
    is_in = values / 2 + 4 == np.arange(9).reshape(9, 1, 1, 1)
    expected = np.stack([(is_in * values).sum(-1), is_in.sum(-1)])
    assert_array_equal(cells.realize(expected.shape).numpy(), expected)
