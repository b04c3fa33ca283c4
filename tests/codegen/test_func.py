"""uopc.func: definitions, bounds, schedules, and what is refused."""

import gc
import os
import runpy
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import uopc
from uopc import Context, Device, GlobalCounters, Tensor, UOp, Variable, _core, dtypes
from uopc.codegen.kernel import KernelOptError
from uopc.engine.realize import CompiledRunner
from uopc.func import Func, Param, Var
from uopc.ops import Ops, exec_alu

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
ON_DOUBLES = "DOUBLES_SOURCES" in os.environ  # of GPU drivers, which compile and run slowly
x, y, xo, yo, xi, yi = map(Var, ["x", "y", "xo", "yo", "xi", "yi"])
rng = np.random.default_rng(0)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def numbers(*shape, dtype=np.int32):
    return rng.integers(0, 100, shape).astype(dtype)


def define(axes, value, name="f"):
    func = Func(name)
    func[axes] = value
    return func


def add_one():
    source = Param(dtypes.int32, 2, "source")
    return source, define((y, x), source[y, x] + 1, "add_one")


def blur(read):
    rows = define((y, x), read(y, x) + read(y, x + 1) + read(y, x + 2), "rows")
    return rows, define((y, x), rows[y, x] + rows[y + 1, x] + rows[y + 2, x], "blur")


def blurred(image):
    return np.lib.stride_tricks.sliding_window_view(image, (3, 3)).sum((2, 3), image.dtype)


def test_leading_zeros_example(device, capsys):
    example("leading_zeros")["main"]()
    assert capsys.readouterr().out.count("are right") == 4


def test_many_kernels_example(device, capsys):
    before = GlobalCounters.kernel_count
    kernels = 4 if ON_DOUBLES else 70
    example("many_kernels")["main"](kernels)
    assert GlobalCounters.kernel_count - before == 3 * kernels
    assert "after release" in capsys.readouterr().out


def test_half_throughput_example(device, capsys):
    example("half_throughput")["main"](*[100_003] * (device == "INTERP" or ON_DOUBLES))
    assert "times as fast" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", dtypes.ints, ids=str)
def test_counting_bits(device, dtype):
    bits, name = 8 * dtype.itemsize, f"{'u' * dtypes.is_unsigned(dtype)}int{8 * dtype.itemsize}"
    patterns = [0, 2**bits - 1, *(1 << n for n in range(bits)), *(2**n - 1 for n in range(bits))]
    patterns += [int(n) >> 64 - bits for n in rng.integers(0, 2**64, 20, np.uint64)]
    values = np.array(patterns, np.uint64).astype(name)
    expected = {
        Ops.CLZ: [bits - n.bit_length() for n in patterns],
        Ops.CTZ: [(n & -n).bit_length() - 1 if n else bits for n in patterns],
        Ops.POPCOUNT: [n.bit_count() for n in patterns],
    }
    tensor, methods = Tensor(values), [op.name.lower() for op in expected]
    counts = [getattr(tensor[x], method)() for method in methods]
    func = define((y, x), (y < 1).where(counts[0], (y < 2).where(counts[1], counts[2])))
    assert func.realize((3, len(values))).tolist() == list(expected.values())
    stacked = Tensor.stack(*(getattr(tensor, method)() for method in methods))
    assert stacked.tolist() == list(expected.values())
    for method, (op, wanted) in zip(methods, expected.items(), strict=True):
        assert [exec_alu(op, dtype, (n,)) for n in values.tolist()] == wanted
        assert [int(getattr(UOp.const(dtype, n), method)()) for n in values.tolist()] == wanted


SCHEDULES = {
    "automatic": lambda f: f,
    "vectors": lambda f: f.vectorize(x, 8).parallel(y),
    "tiles": lambda f: f.tile(x, y, xo, yo, xi, yi, 16, 4).vectorize(xi, 8).parallel(yo),
    "inside out": lambda f: f.split(x, xo, xi, 7).reorder(xo, y, xi).unroll(y, 2),
    "gpu tiles": lambda f: f.gpu_tile(x, y, xi, yi, 16, 16),
    "gpu vectors": lambda f: f.vectorize(x, 4).gpu_tile(x, xi, 32).bind(y, "BLOCKIDX.Y"),
    "threads": lambda f: f.bind(x, "threadIdx.x"),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_one_kernel_serves_every_size(device, schedule):
    source, func = add_one()
    SCHEDULES[schedule](func)
    for number, shape in enumerate([(1, 1), (32, 32), (3, 301), (67, 5), (0, 4), (4, 0)]):
        image = numbers(*shape)
        source.set(image)
        with uopc.profile() as profile:
            result = func.realize(shape)
        assert_array_equal(result.numpy(), image + 1, strict=True)
        assert not number or not any(kernel.compile_seconds for kernel in profile.kernels)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("schedule", ["automatic", "tiles", "gpu tiles"])
def test_a_blur_with_clamped_reads(device, schedule, is_stored):
    source = Param(dtypes.int32, 2)
    rows, both = blur(lambda y, x: source.clamped(y - 1, x - 1))
    for func in (rows.compute_root(), both) if is_stored else (both,):
        SCHEDULES[schedule](func)
    for shape in (1, 1), (2, 17), (9, 100):
        source.set(image := numbers(*shape))
        before = GlobalCounters.kernel_count
        result = both.realize(shape)
        assert GlobalCounters.kernel_count - before == 1 + is_stored
        assert_array_equal(result.numpy(), blurred(np.pad(image, 1, "edge")))


def test_the_interior_of_a_clamped_loop_loads_whole_vectors():
    source = Param(dtypes.float32, 1)
    func = define(x, source.clamped(x - 3) + source.clamped(x + 20)).vectorize(x, 8)
    loads = [u for u in func.compile("CLANG").uops if u.op is Ops.LOAD]
    assert sorted(load.src[0].src[1].dtype.count for load in loads) == [1, 1, 8, 8]


def test_no_read_is_hoisted_out_of_a_loop_that_may_be_empty(device):
    source = Param(dtypes.int32, 1).set([7])
    for index in x, x.clamp(0, source.shape[0] - 1):
        for schedule in Func.unroll, Func.vectorize:
            func = schedule(define(x, source[index % 4 * 10**8]), x, 4)
            assert func.realize(1).tolist() == [7]
            depth = 0
            for node in func.compile().uops:
                depth += (node.op is Ops.RANGE) - (node.op is Ops.ENDRANGE)
                if node.op is Ops.LOAD and not depth:
                    _, offset, *gate = node.src[0].src
                    assert gate or offset.vmax == 0


def test_reductions(device):
    a, b = Param(dtypes.float32, 2), Param(dtypes.float32, 2)
    k = Var("k", a.shape[1])
    automatic, tiled = (define((y, x), (a[y, k] * b[k, x]).sum(k)) for _ in range(2))
    tiled.tile(x, y, xi, yi, 16, 3).vectorize(xi).unroll(yi).reorder(xi, yi, k, x, y)
    for rows, inner, columns in (7, 300, 37), (2, 1, 1), (2, 0, 3):
        left, right = numbers(rows, inner, dtype="f") % 5, numbers(inner, columns, dtype="f")
        a.set(left), b.set(right)
        for func in automatic, tiled:
            assert_array_equal(func.realize((rows, columns)).numpy(), left @ right)


def test_nested_reductions_are_made_once(device):
    scores = Tensor(values := rng.normal(size=(5, 33)).astype("f"))
    k = Var("k", 33)
    largest = scores[y, k].max(k)
    func = define(
        (y, x), (scores[y, x] - largest).exp2() / (scores[y, k] - largest).exp2().sum(k), "softmax"
    )
    expected = 2**values / (2**values).sum(1, keepdims=True)
    assert_allclose(func.vectorize(k, 8).realize(values.shape).numpy(), expected, rtol=1e-5)
    assert func.loop_nest().count("max over k") == 1


def test_scalars_products_and_a_reduction_over_threads(device):
    values, scale = Tensor(data := numbers(1000)), Param(dtypes.int32, 0)
    i, j, k = Var("i", 3), Var("j", 2), Var("k", 1000)
    total = define((), (values[k] * scale[()]).sum(k)).split(k, k, xi, 32).bind(xi, "threadIdx.x")
    for factor in 2, -3:
        scale.set(factor)
        assert total.realize().item() == factor * data.sum()
    assert define((), (i + j + 1).prod(i, j)).realize().item() == 1 * 2 * 2 * 3 * 3 * 4
    assert define(i, i * Variable("n", 0, 9).bind(4)).realize().tolist() == [0, 4, 8]
    assert define(i, 1.5).realize().tolist() == [1.5] * 3


def test_a_long_float_sum_is_as_accurate_as_numpys(device):
    source = Param(dtypes.float32, 1).set(np.full(1_000_003, 0.1, "f"))
    k = Var("k", source.shape[0])
    assert_allclose(define((), source[k].sum(k)).realize().item(), 100_000.3, rtol=2e-6)


def test_indices_that_are_read_have_bounds(device):
    pixels, table = numbers(50, dtype=np.uint8), numbers(256)
    lookup = define(x, Tensor(table)[Tensor(pixels)[x]])
    assert_array_equal(lookup.realize(50).numpy(), table[pixels])
    limited = define(x, Tensor(table)[x].clamp(0, 49)).compute_root()
    squares = define(x, x * x).compute_root()
    assert_array_equal(
        define(x, squares[limited[x]]).realize(9).numpy(), table[:9].clip(0, 49) ** 2
    )


def test_a_stored_func_can_start_below_zero_or_be_bound(device):
    for bound in None, (-20, 40):
        squares = define(x, x * x).vectorize(x, 4)
        if bound:
            squares.bound(x, *bound)
        result = define(x, squares[x - 7] - squares[2 - x]).realize(11)
        assert result.tolist() == [(n - 7) ** 2 - (2 - n) ** 2 for n in range(11)]
    far = define(x, x).compute_root()
    assert define(x, far[x + 2_000_000_000]).realize(2).tolist() == [2 * 10**9, 2 * 10**9 + 1]


def test_offsets_past_32_bits():
    image = Tensor.empty(70_000, 70_000, dtype=dtypes.uint8, device="CPU")  # pages stay untouched
    image[69_999, :40] = Tensor(row := numbers(40, dtype=np.uint8), "CPU")
    source = Param(dtypes.uint8, 2).set(image)
    func = define(x, source[69_999, x] + 1).vectorize(x, 16)
    assert_array_equal(func.realize(40).numpy(), row + 1)


def test_more_blocks_than_the_grid_has(device):
    func = define((y, x), y * 2 + x).bind(y, "blockIdx.y")
    assert_array_equal(func.realize((70_001, 2)).numpy().ravel(), np.arange(140_002))


def test_tensors_go_in_and_out_with_no_copy(device):
    source, func = add_one()
    image, out = Tensor(data := numbers(8, 8)), Tensor(numbers(8, 8))
    source.set(image)
    kernels, memory = GlobalCounters.kernel_count, GlobalCounters.mem_used
    assert func.realize(out) is out
    assert (GlobalCounters.kernel_count, GlobalCounters.mem_used) == (kernels + 1, memory)
    assert_array_equal(out.numpy(), data + 1)


def test_realizing_into_a_tensor_is_an_assignment(device):
    source, func = add_one()
    source.set(data := numbers(4, 4))
    out = Tensor(before := numbers(4, 4))
    doubled, row = out * 2, out[1]
    func.realize(out)
    assert_array_equal(doubled.numpy(), before * 2)
    assert_array_equal(row.numpy(), data[1] + 1)
    canvas = Tensor.zeros(6, 8, dtype=dtypes.int32).contiguous()
    func.realize(canvas[1:5, ::2])
    assert_array_equal(canvas.numpy()[1:5, ::2], data + 1)
    assert canvas.sum().item() == (data + 1).sum()
    line = Tensor(np.arange(100, dtype=np.int32))
    assert define(x, line[99 - x]).realize(line).tolist() == list(range(99, -1, -1))


def test_inputs_may_be_lazy_strided_or_symbolic_and_are_read_at_each_run(device):
    source, func = add_one()
    image = Tensor(data := numbers(6, 6))
    rows = Variable("rows", 1, 6).bind(4)
    for given, expected in (
        (image.T, data.T),
        (image * 2, data * 2),
        (image[2:, 1:4], data[2:, 1:4]),
        (image[:3], data[:3]),
        (image[:rows], data[:4]),
        (image[:, :rows], data[:, :4]),
        (Tensor.full((2, 3), 5), np.full((2, 3), 5)),
        (data[::-1].astype(">i4"), data[::-1]),
    ):
        source.set(given)
        assert_array_equal(func.realize(expected.shape).numpy(), expected + 1)
    source.set(image)
    image += 10
    assert_array_equal(func.realize((6, 6)).numpy(), data + 11)


def test_a_later_directive_takes_effect(device):
    source = Param(dtypes.int32, 2).set(image := numbers(7, 9))
    rows, both = blur(lambda y, x: source[y, x])
    for kernels in 1, 2:
        before = GlobalCounters.kernel_count
        result = both.realize((5, 7))
        assert GlobalCounters.kernel_count - before == kernels
        assert_array_equal(result.numpy(), blurred(image))
        rows.compute_root()


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_read_outside_an_input_raises_before_anything_runs(device, is_stored):
    source = Param(dtypes.int32, 2, "image").set(numbers(7, 9))
    rows, both = blur(lambda y, x: source[y, x])
    if is_stored:
        rows.compute_root()
    out, before = Tensor(zeros := np.zeros((5, 8), np.int32)), GlobalCounters.kernel_count
    message = r"Func 'rows' reads 2 to 9 along axis 1 of the input 'image', which has 0 to 8"
    with pytest.raises(IndexError, match=message):
        both.realize(out)
    assert GlobalCounters.kernel_count == before
    assert_array_equal(out.numpy(), zeros)


def test_other_reads_that_could_be_out_of_range():
    line, wide = Tensor(numbers(10)), Tensor(numbers(10, dtype=np.int64))
    empty = Param(dtypes.int32, 1).set(numbers(0))
    for value, message in (
        (line[x - 1], "reads -1 to 3"),
        (line[line[x]], "reads -2147483648 to 2147483647"),
        (line[x * 2**30 * 2 + x], "reads -2147483648 to 2147483647"),
        ((x < 1).where(line[x + 9], 0), "reads 9 to 13"),
        (empty.clamped(x), "which has nothing"),
        (define(x, x)[wide[x]], "which has -2147483648 to 2147483647"),
        (define(x, x).compute_root()[line[x]], "too much to store"),
        (define(x, x, "g").bound(x, 1, 9)[x], "reads 0 to 4 along axis 0 of the Func 'g'"),
        (define(Var("i", 3), 0)[x], "which has 0 to 2"),
    ):
        with pytest.raises(IndexError, match=message):
            define(x, value).realize(5)


ILLEGAL = [
    (lambda f: f.vectorize(xi, 4), r"vectorize to 'xi' of the Func 'sums'.*only \(y, x, k\)"),
    (lambda f: f.split(x, xo, xi, 0), "from 1 to 2"),
    (lambda f: f.split(x, xo, xi, 2**64), "64 bits"),
    (lambda f: f.split(x, xo, y, 4), "names that no other loop has"),
    (lambda f: f.split(x, xi, xi, 4), "names that no other loop has"),
    (lambda f: f.tile(x, y, xi, xi, 4, 4), "names that no other loop has"),
    (lambda f: f.vectorize(x, 6), "power of two"),
    (lambda f: f.vectorize(x, 128), "at most 64"),
    (lambda f: f.parallel(Var("k")), "would race"),
    (lambda f: f.bind(Var("k"), "blockIdx.x"), "would race"),
    (lambda f: f.bind(x, "warp"), "the axes are blockIdx.x"),
    (lambda f: f.reorder(x, x), "named twice"),
    (lambda f: f.bound(x, 0, 0), "must be positive"),
    (lambda f: f.bound(x, 2**31 - 2, 4), "fit in int32"),
    (lambda f: f.bound(Var("k"), 0, 4), "not one of the Func's axes"),
]
ILLEGAL_TOGETHER = [
    (lambda f: f.parallel(x).unroll(x), "has had parallel applied"),
    (lambda f: f.vectorize(x, 4).vectorize(y, 4), "'x.1' has had that applied"),
    (lambda f: f.bind(x, "threadIdx.x").bind(y, "threadIdx.x"), "'x' has had that applied"),
    (lambda f: f.split(x, xo, xi, 8).unroll(xi).split(xi, xi, yi, 2), "has had unroll applied"),
    (lambda f: f.vectorize(x), "known only at run time"),
    (lambda f: f.unroll(x, 64).unroll(y, 64), "unrolled too far"),
    (lambda f: f.split(x, xo, xi, 100).vectorize(xi), "100 iterations"),
    (lambda f: f.reorder(x, Var("k")), "inside the reduction over 'k'"),
    (lambda f: f.split(x, x, xi, 2**20).split(x, x, xo, 2**20).unroll(xi, 2**10), "unrolled too"),
    (
        lambda f: f.tile(x, y, xi, yi, 2, 2).parallel(x).parallel(y).parallel(xi).parallel(yi),
        "three",
    ),
]


def sums():
    k = Var("k", 4)
    return define((y, x), (x + y + k).sum(k), "sums")


@pytest.mark.parametrize(("directive", "message"), ILLEGAL)
def test_an_illegal_directive_raises_and_changes_nothing(directive, message):
    func = sums()
    with pytest.raises(KernelOptError, match=message):
        directive(func)
    assert func.loop_nest() == sums().loop_nest()


@pytest.mark.parametrize(("schedule", "message"), ILLEGAL_TOGETHER)
def test_an_illegal_schedule_raises_before_anything_runs(schedule, message):
    first, before = define((y, x), x).compute_root(), GlobalCounters.kernel_count
    k = Var("k", 4)
    with pytest.raises(KernelOptError, match=f"of the Func 'sums'.*{message}"):
        schedule(define((y, x), (first[y, x] + k).sum(k), "sums")).realize((3, 3))
    assert GlobalCounters.kernel_count == before


def test_a_work_group_must_fit_the_device():
    with pytest.raises(KernelOptError, match="threadIdx.x to 'xi'.*4096 iterations"):
        sums().gpu_tile(x, xi, 4096).compile("CUDA")
    with pytest.raises(KernelOptError, match="too large"):
        sums().gpu_tile(x, y, xi, yi, 64, 64).compile("CUDA")


def test_bad_definitions():
    source, func = add_one()
    k = Var("k", 3)
    for error, message, action in (
        (IndexError, "has 2 axes", lambda: func.__setitem__(x, x)),
        (ValueError, "read before it is defined", lambda: Func()[x] + 1),
        (ValueError, "has no definition", lambda: Func().realize(3)),
        (ValueError, "has no definition", lambda: Func().vectorize(x, 4)),
        (ValueError, "uses 'y', which is neither", lambda: define(x, x + y)),
        (ValueError, "uses 'k', which is neither", lambda: define(x, k + k.sum(k))),
        (ValueError, "no other loop can have", lambda: define((x, x), x)),
        (ValueError, "no other loop can have", lambda: define(k, k.sum(k))),
        (ValueError, "Vars that have an extent", lambda: x.sum(x)),
        (ValueError, "twice", lambda: x.sum(k, k)),
        (ValueError, "only on the sizes of inputs", lambda: Var("k", x + 1)),
        (ValueError, "negative", lambda: Var("k", -1)),
        (ValueError, "has no value", lambda: define(x, Variable("n", 0, 3))),
        (ValueError, "rank", lambda: Param(dtypes.int32, 10**12)),
        (TypeError, "must be a Var", lambda: define(x + 1, x)),
        (TypeError, "ill-typed Ops.ADD", lambda: define(x, x.alu(Ops.ADD, x.float()))),
        (TypeError, "cannot be part", lambda: define(x, x.broadcast(4))),
        (TypeError, "cannot be part", lambda: define(x, UOp.range(dtypes.int32, 0, 4, 0))),
        (
            TypeError,
            "a Func or of an input",
            lambda: define(x, source[x, x].replace(arg=(int, None))),
        ),
        (TypeError, "expected a Var", lambda: func.vectorize("x", 4)),
        (TypeError, "got slice", lambda: source[x, :]),
        (TypeError, "iterated", lambda: list(source)),
        (TypeError, "gpu_tile", lambda: func.gpu_tile(x, xi)),
        (IndexError, "has 2 axes, but is read with 1", lambda: source[x]),
        (IndexError, "must be integers", lambda: source[x, x.cast(dtypes.float32)]),
    ):
        with pytest.raises(error, match=message):
            action()


def test_bad_runs():
    source, func = add_one()
    with pytest.raises(ValueError, match="input 'source' has not been set"):
        func.realize((2, 2))
    source.set(Tensor(numbers(4, 4), "CPU"))
    for error, message, action in (
        (
            TypeError,
            "must hold dtypes.int, not dtypes.long",
            lambda: source.set(np.ones((2, 2), int)),
        ),
        (ValueError, r"cannot have the shape \(4,\)", lambda: source.set(numbers(4))),
        (ValueError, r"cannot have the shape \(4,\)", lambda: func.realize(4)),
        (ValueError, "needs a shape", func.realize),
        (ValueError, "from 0 to 2", lambda: func.realize((2, -1))),
        (ValueError, "from 0 to 2", lambda: func.realize((2, 2**31))),
        (TypeError, "the output holds dtypes.float", lambda: func.realize(Tensor.empty(2, 2))),
        (RuntimeError, "is on CPU, but", lambda: func.realize((2, 2), "INTERP")),
        (ValueError, "bound to 0 to 7", lambda: define(x, x).bound(x, 0, 8).realize(9)),
        (ValueError, "bound to 1 to 8", lambda: define(x, x).bound(x, 1, 8).realize(8)),
        (MemoryError, "memory|allocate", lambda: sums().realize((2**30, 2**30), "CPU")),
    ):
        with pytest.raises(error, match=message):
            action()


def test_the_loop_nest():
    source = Param(dtypes.int32, 2)
    k = Var("k", 3)
    rows = define((y, x), source[y, x + k].sum(k), "rows").vectorize(x, 8).parallel(y)
    both = define((y, x), rows[y, x] + rows[y + 1, x], "both").gpu_tile(x, y, xi, yi, 16, 4)
    assert both.loop_nest("CUDA").splitlines() == [
        "compute rows:",
        "  blockIdx.x y:",
        "    for x:",
        "      vectorized x.1 < 8:",
        "        sum over k < 3:",
        "        store rows[y, x]",
        "compute both:",
        "  blockIdx.y y:",
        "    blockIdx.x x:",
        "      threadIdx.y yi < 4:",
        "        threadIdx.x xi < 16:",
        "          store both[y, x]",
    ]
    assert both.compile("CUDA").local_size == [16, 4, 1]


def test_a_reduction_over_nothing_gives_its_identity(device):
    source, nothing = Param(dtypes.float32, 1).set(Tensor([1.0, 2, 3, 4])), Var("k", 0)
    func = define(x, source[x] + (nothing.cast(dtypes.float32) + source[x]).sum(nothing))
    assert func.realize((4,)).tolist() == [1, 2, 3, 4]


def test_an_unscheduled_func_gets_the_default_schedule():
    assert "vectorized" in add_one()[1].loop_nest("CLANG")
    with Context(NOOPT=1):
        assert "vectorized" not in add_one()[1].loop_nest("CLANG")


@pytest.mark.parametrize("name", list(Device))
def test_compiling_needs_no_hardware_and_names_stay_text(name):
    source = Param(dtypes.float32, 2, '"*/\n#error')
    first = define((y, x), source[y, x], "int main(){é").compute_root()
    func = define((y, x), first[x, y] + Var("k", 0).cast(dtypes.float32).sum(Var("k", 0)))
    programs = func.gpu_tile(x, xi, 32).compile_stages(name)
    assert [program.outs for program in programs] == [[1], [0]]
    assert all(program.src and "#error" not in program.src for program in programs)
    assert "main()" not in programs[0].src


def test_a_compiled_program_runs_on_buffers(device):
    values, out = Tensor(data := numbers(9)), Tensor(numbers(9))
    program = define(Var("i", 9), values[Var("i", 9)] * 3).compile()
    CompiledRunner(program).exec([t.lazydata.base.realized for t in (out, values)])
    assert_array_equal(out.numpy(), data * 3)


def test_long_pipelines_take_no_stack_and_no_exponential_time():
    func = define(x, x)
    for _ in range(20_000):
        func = define(x, func[x + 1])
    assert func.realize(2, "CPU").tolist() == [20_000, 20_001]
    func = define(x, x & 1)
    for _ in range(30):
        func = define(x, func[x] + func[x + 1])
    assert func.realize(2, "CPU").tolist() == [2**29] * 2
    for prime in range(3, 63, 2):
        func = define(x, func[x * prime % 1009] ^ func[(x ^ prime) % 1013])
    assert len(func.realize(2, "CPU").tolist()) == 2  # the default schedule stores some
    with pytest.raises(ValueError, match="compute_root"):
        func.unroll(x, 2).realize(2, "CPU")


def test_a_func_keeps_its_inputs_and_caches_do_not():
    image = Tensor(numbers(4))
    alive, func = weakref.ref(image), define(x, image[x] * image[3 - x])
    assert func.compile().globals == [0, 1]
    del image
    func.realize(4)
    assert alive() is not None
    del func
    assert alive() is None


def test_nothing_leaks():
    def work():
        source, func = add_one()
        source.set(numbers(3, 3))
        func.vectorize(x, 4).realize((3, 3))
        with pytest.raises(IndexError):
            func.realize((3, 4))
        _core.clear_programs()
        del source, func
        gc.collect()
        return _core.live_nodes(), GlobalCounters.mem_used

    assert work() == work()


def test_threads_can_share_a_func():
    func, wrong = sums().vectorize(x, 8).parallel(y), []

    def work(size):
        for n in range(size, size + 20):
            if not np.array_equal(func.realize((n, n)).numpy(), 4 * np.indices((n, n)).sum(0) + 6):
                wrong.append(n)

    threads = [threading.Thread(target=work, args=(size,)) for size in (1, 50, 100)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong


def test_an_unscheduled_product_packs_a_block_whatever_its_size():
    a, b = Param(dtypes.float32, 2), Param(dtypes.float32, 2)
    row, column, k = Var("row"), Var("column"), Var("k", 300)
    product = Func("product")
    product[row, column] = (a[row, k] * b[k, column]).sum(k)
    assert any(node.op is Ops.DEFINE_LOCAL for node in product.compile("CPU").uops)
    random = np.random.default_rng(0)
    for rows, columns in (3, 5), (70, 1500):
        left, right = (random.integers(-3, 4, s).astype("f") for s in ((rows, 300), (300, columns)))
        a.set(Tensor(left, "CPU"))
        b.set(Tensor(right, "CPU"))
        np.testing.assert_array_equal(product.realize((rows, columns), "CPU").numpy(), left @ right)


def through_a_func(expression, array):
    at, source, func = Var("at"), Param(Tensor(array).dtype, 1), Func()
    func[at] = eval(expression, {"e": source[at], "at": at, "np": np})
    source.set(array)
    return func.realize(len(array)).numpy()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float16, np.float32])
@pytest.mark.parametrize(
    "expression",
    [
        *(f"e {op} 0.299" for op in "+ - * /".split()),
        *(f"2.5 {op} e" for op in "+ - * /".split()),
        *(f"e {op} {number}" for op in "== != < <= > >=".split() for number in (7, 7.5, -1, 2**40)),
        *"7 == e, e == e, e == e * 2, e / 4, e / (e + 1), e / 100000, e * 2.0".split(", "),
        *"e * np.float32(0.5); e.sqrt(); e.reciprocal(); e.eq(7.5); e.ne(7.5)".split("; "),
        *"e.maximum(7.5); e.minimum(7.5); e.clamp(0.5, 7.5); e.clamp(1, 7.5)".split("; "),
        *"(e > 7).where(e, 0.5); (e > 7).where(0.5, e); (e == 7).where(1, 2.5)".split("; "),
        *"(e == 7) * 5; 1 - (e == 7); (e == 7) * 0.5; (e == 7) == 2".split("; "),
    ],
)
def test_numbers_meet_expressions_as_they_meet_tensors(expression, dtype):
    array = np.array([0, 1, 7, 8, 100, 254], dtype)
    on_tensors = expression.replace("np.float32", "")
    wanted = eval(on_tensors, {"e": Tensor(array)}).numpy()
    np.testing.assert_array_equal(through_a_func(expression, array), wanted, strict=True)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("e * 0.25", [0, 0.5, 63.75]),
        ("at * 0.5", [0, 0.5, 1]),
        ("e % 1.5", [0, 0.5, 0]),
        ("at == 1", [False, True, False]),
        ("e.cast(at.dtype) == at * 2", [True, True, False]),
        ("e == 258", [False] * 3),
        ("e >= -1", [True] * 3),
        ("e.clamp(-5, 300)", [0, 2, 255]),
        ("e.minimum(256).maximum(-1)", [0, 2, 255]),
        ("e >> 256", [0, 0, 0]),
        ("e + -1", [255, 1, 254]),
    ],
)
def test_numbers_keep_their_values(device, expression, wanted):
    assert through_a_func(expression, np.uint8([0, 2, 255])).tolist() == wanted


@pytest.mark.parametrize(
    "expression", ["e // 256", "e % 300", "e.maximum(256)", "e.minimum(-1)", "(e > 1).where(e, -1)"]
)
def test_a_number_that_would_be_lost_is_refused(expression):
    with pytest.raises(OverflowError, match="outside the range"):
        through_a_func(expression, np.uint8([1]))


@pytest.mark.parametrize("expression", ["1 if e == 1 else 0", "0 < at < 2", "at in (1, 2)"])
def test_python_cannot_branch_on_an_expression(expression):
    with pytest.raises(ValueError, match="choose with where"):
        through_a_func(expression, np.uint8([1]))


def test_a_sum_of_bools_counts():
    source, k, count = Param(dtypes.int32, 1), Var("k", 4), Func()
    count[()] = (source[k] == 3).sum(k)
    source.set([3, 1, 3, 3])
    assert count.realize().item() == 3


def test_expressions_are_keys_and_plain_nodes_keep_their_rules():
    at, real = Var("at"), Var("at") * 0.5
    assert {at: 1, real: 2}[Var("at") * 0.5] == 2 and real not in {at} and at not in (None, "at")
    plain = UOp.variable("plain", 0, 9)
    assert (plain == plain + 0, plain == 1, plain == plain) == (False, False, True)
    assert (plain * 0.5).dtype is dtypes.int32 and (plain == at).dtype is dtypes.bool


def test_long_chains_of_promoting_operators_are_built_quickly():
    for node in Var("at"), UOp.variable("plain", 0, 9):
        start = time.process_time()
        for _ in range(30_000):
            node = (node * 1.5).cast(dtypes.int32)
        assert time.process_time() - start < 5
