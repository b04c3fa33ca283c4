"""Producers that are computed inside their consumer's loops: of tensors, and of Funcs."""

import contextlib
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from processes import in_new_process

import uopc
from uopc import Context, Device, Tensor, dtypes
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner, get_kernel, run_schedule
from uopc.func import Func, Param, Var
from uopc.ops import Ops, UOp
from uopc.renderer import ProgramSpec

GPU = "PTX:99"  # absent everywhere, so it has every feature
COMPUTE_AT = OptOps.COMPUTE_AT
x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])


def numbers(*shape, dtype=np.int32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def local_lengths(uops):
    return sorted(node.arg[1] for node in uops if node.op is Ops.DEFINE_LOCAL)


def centred(array, device=GPU):
    """An item with two producers, each with one value for a row, and its result."""

    def compute(a):
        a = a - a.max(-1).reshape(*a.shape[:-1], 1)
        return a - a.sum(-1).reshape(*a.shape[:-1], 1)

    (item,) = compute(Tensor(array, device)).schedule()
    return item, compute(array)


def run(kernel, item, array, device):
    uops = kernel.linearize().uops
    program = ProgramSpec("k", "", device, uops) if device == "INTERP" else kernel.to_program()
    buffers = [Buffer(device, buffer.size, buffer.dtype).allocate() for buffer in item.bufs]
    buffers[1].copyin(memoryview(array))
    CompiledRunner(program).exec(buffers)
    return np.frombuffer(buffers[0].as_buffer(), item.bufs[0].dtype.fmt).reshape(array.shape)


def test_softmax_norms_and_attention_are_one_kernel_on_a_processor():
    code = """if True:
        from uopc import Tensor
        x = Tensor.rand(8, 512, 64, device="CPU").realize()
        for y in (x.softmax(), x.layernorm(), x.scaled_dot_product_attention(x, x)):
            print(len(y.schedule()))
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["1", "1", "1"]


def test_a_producer_that_needs_wide_indices_is_still_computed_a_few_rows_at_a_time():
    code = """if True:
        from uopc import Device, Tensor, dtypes
        from uopc.engine.realize import get_kernel
        from uopc.ops import Ops
        for rows in (1 << 14, 1 << 20):  # the second has over 2**31 products
            x, w = (Tensor.empty(length, 64, device="CPU") for length in (rows, 64))
            (item,) = (x @ w).softmax().schedule()
            uops = get_kernel(Device["CPU"].renderer, item.ast).to_program().uops
            print(max(node.arg[1] for node in uops if node.op is Ops.DEFINE_LOCAL) < 100_000)
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["True", "True"]


def test_a_schedule_has_the_kernels_that_run():
    array = numbers(4096, 64, dtype=np.float32)
    source = Tensor(array, "CPU").realize()
    with uopc.profile() as realized:
        expected = source.softmax().realize()
    result = source.softmax()
    schedule = result.schedule()
    with uopc.profile() as by_hand:
        run_schedule(schedule)
    assert [k.name for k in by_hand.kernels] == [k.name for k in realized.kernels]
    assert_array_equal(result.numpy(), expected.numpy())
    with Context(NOOPT=1):
        assert len(source.softmax().schedule()) == 4


def test_a_scan_of_one_element_is_not_made_a_producer(device):
    array = numbers(64, 1, 768)
    sums = Tensor(array).cumsum(1, dtype=dtypes.int32)
    assert_array_equal(
        (sums - sums.max(-1, keepdim=True)).numpy(), array - array.max(-1)[..., None]
    )


def test_a_gpu_keeps_a_rows_values_in_registers():
    item, _ = centred(numbers(40, 64))
    assert sum(node.op is Ops.CONTIGUOUS for node in item.ast.toposort) == 2
    kernel = get_kernel(Device[GPU].renderer, item.ast)
    assert kernel.applied_opts[0] == Opt(COMPUTE_AT, 0, 0)
    assert kernel.full_shape == Kernel(item.ast, kernel.opts).full_shape == (40, 64, 64, 64)


@pytest.mark.parametrize(
    ("axis", "amount", "lengths"),
    [(0, 0, []), (0, 1, [1, 1]), (0, 7, [7, 7]), (0, 1000, [40, 40]), (None, 1, [40, 40])],
)
def test_every_place_gives_the_same_result(device, axis, amount, lengths):
    array = numbers(40, 64)
    item, expected = centred(array)
    kernel = Kernel(item.ast, Device[device].renderer)
    kernel.apply_opt(Opt(COMPUTE_AT, axis, amount))
    assert local_lengths(kernel.linearize().uops) == lengths
    assert_array_equal(run(kernel, item, array, device), expected)


def test_stages_share_a_work_group_whatever_threads_each_asks_for():
    array = numbers(40, 64)
    item, expected = centred(array)
    kernel = Kernel(item.ast, Device["INTERP"].renderer)
    for opt in (
        Opt(COMPUTE_AT, 0, 7),
        Opt(OptOps.THREAD, 0, 2),
        Opt(OptOps.GROUP, 0, 4, stage=1),
        Opt(OptOps.LOCAL, 0, 3, stage=1),
        Opt(OptOps.UNROLL, 0, 4, stage=2),
        Opt(OptOps.LOCAL, 1, 32, stage=3),
    ):
        kernel.apply_opt(opt)
    program = kernel.to_program()
    assert (program.global_size, program.local_size) == ([3, 1, 1], [32, 1, 1])
    assert_array_equal(run(kernel, item, array, "INTERP"), expected)


def test_random_transforms_of_stages_keep_to_their_memory_and_barriers():
    array = numbers(2, 5, 33)
    item, expected = centred(array)
    kinds = [*OptOps, OptOps.LOCAL, OptOps.GROUP, OptOps.THREAD]
    for seed in range(200):
        rng, kernel = random.Random(seed), Kernel(item.ast, Device["INTERP"].renderer)
        kernel.apply_opt(Opt(COMPUTE_AT, rng.choice((None, 0, 0, 0)), rng.randint(1, 5)))
        for _ in range(16):
            opt = Opt(rng.choice(kinds), rng.randint(0, 1), rng.randint(1, 4), rng.randint(0, 3))
            with contextlib.suppress(KernelOptError):
                kernel.apply_opt(opt)
        assert_array_equal(run(kernel, item, array, "INTERP"), expected, str(kernel.applied_opts))


@pytest.mark.parametrize(
    ("opts", "reason"),
    [
        ([Opt(COMPUTE_AT, 1, 4)], "do not each read their own rows"),
        ([Opt(COMPUTE_AT, 2, 4)], "no such axis"),
        ([Opt(COMPUTE_AT, 0, -1)], "negative"),
        ([Opt(COMPUTE_AT, None, 0)], "only one value of each producer"),
        ([Opt(COMPUTE_AT, 0, 10000)], "bytes of local memory"),
        ([Opt(COMPUTE_AT, 0, 4), Opt(COMPUTE_AT, 0, 2)], "no producer that lacks a place"),
        ([Opt(COMPUTE_AT, 0, 4), Opt(OptOps.UPCAST, 0, 2)], "name a stage"),
        ([Opt(COMPUTE_AT, 0, 4), Opt(OptOps.UPCAST, 0, 2, 4)], "no such stage"),
        ([Opt(COMPUTE_AT, 0, 4), Opt(OptOps.THREAD, 0, 1, 3)], "too many work groups"),
    ],
)
def test_illegal_places_are_refused(opts, reason):
    kernel = Kernel(centred(numbers(10000, 32))[0].ast, Device[GPU].renderer)
    for opt in opts[:-1]:
        kernel.apply_opt(opt)
    with pytest.raises(KernelOptError, match=reason):
        kernel.apply_opt(opts[-1])


def test_a_producer_must_be_read_through_a_view():
    (item,) = (Tensor(numbers(4), "CPU") + 1).schedule()
    (store,) = item.ast.src
    stored = UOp(Ops.CONTIGUOUS, dtypes.int32, store.src[2:])
    with pytest.raises(ValueError, match="must be under a VIEW"):
        Kernel(store.replace(src=(*store.src[:2], stored))).linearize()


def test_beam_searches_a_kernel_that_has_producers(capsys):
    array = numbers(4096, 16)
    source = Tensor(array, "CPU")
    with Context(BEAM=1):
        result = (source - source.max(1, keepdim=True)).realize()
    (tried,) = re.findall(
        r"searching \w+_fused2 +(\d+) schedules.*\n", capsys.readouterr().err.split("\r")[-1]
    )
    assert int(tried) > 10
    assert_array_equal(result.numpy(), array - array.max(1, keepdims=True))


def blur():
    image, wide, rows, out = Param(dtypes.int32, 2), Func("wide"), Func("rows"), Func("blur")
    wide[y, x] = image.clamped(y, x) * 3
    rows[y, x] = wide[y, x - 1] + wide[y, x] * 2 + wide[y, x + 1] * 4
    out[y, x] = rows[y - 1, x] + rows[y, x] * 5 + rows[y + 1, x] * 7
    return image, wide, rows, out


def blurred(image):
    wide = np.pad(image, 1, "edge") * 3
    rows = wide[:, :-2] + wide[:, 1:-1] * 2 + wide[:, 2:] * 4
    return rows[:-2] + rows[1:-1] * 5 + rows[2:] * 7


# Each has the local memory that it needs, where sizes are taken to be at most 2048.
BLURS = {
    "rows": (lambda wide, rows, out: rows.compute_at(out, y), [3 * 2048]),
    "points": (lambda wide, rows, out: rows.compute_at(out.reorder(x, y), x), [3]),
    "tiles": (
        lambda wide, rows, out: rows.vectorize(x, 8).compute_at(
            out.tile(x, y, xi, yi, 16, 4).vectorize(xi, 8).parallel(y), x
        ),
        [6 * 16],
    ),
    "lanes and copies": (
        lambda wide, rows, out: rows.compute_at(out.vectorize(x, 8).unroll(y, 2), x),
        [4 * 8],
    ),
    "gpu tiles": (
        lambda wide, rows, out: rows.compute_at(out.gpu_tile(x, y, xi, yi, 16, 8), x),
        [10 * 16],
    ),
    "two in a tile": (
        lambda wide, rows, out: (
            rows.compute_at(out.gpu_tile(x, y, xi, yi, 16, 8), x),
            wide.compute_at(out, x),
        ),
        [10 * 16, 10 * 18],
    ),
    "two depths": (
        lambda wide, rows, out: (
            rows.compute_at(out.tile(x, y, xi, yi, 16, 4), yi),
            wide.compute_at(out, x),
        ),
        [3 * 16, 6 * 18],
    ),
    "nested": (
        lambda wide, rows, out: (
            rows.compute_at(out.tile(x, y, xi, yi, 16, 4), x),
            wide.compute_at(rows, y),
        ),
        [18, 6 * 16],
    ),
}


@pytest.mark.parametrize("name", BLURS)
def test_a_stencil_computes_only_what_an_iteration_reads(device, name):
    image, *funcs = blur()
    schedule, lengths = BLURS[name]
    schedule(*funcs)
    (program,) = funcs[-1].compile_stages(device)
    assert local_lengths(program.uops) == lengths
    for shape in ((1, 1), (16, 32), (19, 37), (5, 131)):
        image.set(Tensor(numbers(*shape)))
        assert_array_equal(funcs[-1].realize(shape).numpy(), blurred(numbers(*shape)))


@pytest.mark.parametrize(
    ("index", "length"),
    [
        (lambda x, at: (x - 1).clamp(0, 40), 8),
        (lambda x, at: x * 3, 22),
        (lambda x, at: 50 - x, 8),
        (lambda x, at: x // 2, 4),
        (lambda x, at: x % 5, 5),
        (lambda x, at: at[x].clamp(2, 9), 8),
    ],
)
def test_regions_follow_the_index(device, index, length):
    places = Tensor(numbers(45))
    squares, out, plain = Func("squares"), Func("out"), Func("plain")
    squares[x] = x * x + 1
    out[x] = squares[index(x, places)]
    plain[x] = index(x, places)
    squares.compute_at(out.split(x, x, xi, 8), x)
    assert local_lengths(out.compile(device).uops) == [length]
    assert_array_equal(out.realize(45).numpy(), plain.realize(45).numpy() ** 2 + 1)


def test_a_clamped_stencil_needs_only_its_neighbours():
    squares, out = Func("squares"), Func("out")
    squares[x] = x * x
    out[x] = squares[(x - 1).clamp(0, 99)] + squares[(x + 1).clamp(0, 99)]
    squares.compute_at(out.split(x, x, xi, 8), x)
    assert local_lengths(out.compile().uops) == [10]
    at = np.arange(100)
    assert_array_equal(out.realize(100).numpy(), (at - 1).clip(0) ** 2 + (at + 1).clip(0, 99) ** 2)


def test_a_producer_can_reduce_and_be_read_in_a_reduction(device):
    array = numbers(13, 70, dtype=np.float32)
    source, peak, weights, out = (
        Param(dtypes.float32, 2),
        Func("peak"),
        Func("weights"),
        Func("out"),
    )
    k = Var("k", source.shape[1])
    peak[y] = source[y, k].max(k)
    weights[y, x] = (source[y, x] - peak[y]).exp2()
    out[y, x] = weights[y, x] / weights[y, k].sum(k)
    peak.compute_at(out, y)
    weights.compute_at(out, y)
    source.set(Tensor(array))
    assert len(out.compile_stages(device)) == 1
    assert_allclose(out.realize(array.shape).numpy(), 2**array / (2**array).sum(1)[:, None], 1e-5)


def test_a_consumer_is_not_inlined_and_a_later_directive_takes_effect():
    image, wide, rows, out = blur()
    wide.compute_at(rows, y)
    assert [program.name for program in out.compile_stages()] == ["func_rows", "func_blur"]
    image.set(Tensor(numbers(3, 4)))
    assert_array_equal(wide.realize((3, 4)).numpy(), numbers(3, 4) * 3)
    wide.compute_root()
    assert [program.name for program in out.compile_stages()] == ["func_wide", "func_blur"]


def test_a_producer_keeps_to_its_consumers_work_group():
    _, _, rows, out = blur()
    rows.compute_at(out.gpu_tile(x, y, xi, yi, 16, 8), x)
    assert out.compile(GPU).local_size == [16, 8, 1]


def reduced_consumer(wide, rows, out):
    k, total = Var("k", 4), Func("total")
    total[y] = wide[y, k].sum(k)
    wide.compute_at(total, k)
    return total


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda w, r, o: r.compute_at(o, xi) and o, "'rows' at 'xi' .* 'blur': .* only .y, x.$"),
        (lambda w, r, o: r.compute_at(w, x) and o, "'rows' at 'x' .* 'wide': .* does not read"),
        (lambda w, r, o: r.compute_at(r, x) and o, "'rows' at 'x' .* 'rows': .* does not read"),
        (lambda w, r, o: w.compute_at(o, x) and r, "'wide' at 'x' .* not part of what is"),
        (lambda w, r, o: w.compute_at(o, x) and r.compute_root() and o, "'rows' reads it outside"),
        (lambda w, r, o: w.compute_at(o, x) and r.compute_at(o, y) and o, "'rows' reads it outs"),
        (lambda w, r, o: r.compute_at(o.parallel(x), y) and o, "'x' of 'blur' would be inside"),
        (lambda w, r, o: r.parallel(y).compute_at(o, y) and o, "'y' of 'rows' would be inside"),
        (lambda w, r, o: r.compute_at(o.split(x, x, xi, 4).unroll(xi), xi) and o, "had unroll"),
        (lambda w, r, o: r.compute_at(o.split(y, y, yi, 64), y) and o, "'rows' at 'y'.* bytes of"),
        (reduced_consumer, "'wide' at 'k' of the Func 'total': .* part of a reduction"),
    ],
)
def test_an_illegal_place_names_the_func_and_the_loop(schedule, message):
    output = schedule(*blur()[1:])
    with pytest.raises(KernelOptError, match=f"^cannot compute the Func.*{message}"):
        output.compile(GPU)


def test_a_consumer_must_be_a_func_that_is_defined():
    image, _, rows, _ = blur()
    with pytest.raises(TypeError, match="must be a Func, not Param"):
        rows.compute_at(image, x)
    with pytest.raises(ValueError, match="'later' has no definition"):
        rows.compute_at(Func("later"), x)


def test_a_kernel_takes_64_producers():
    funcs = [Func(f"f{i}") for i in range(66)]
    funcs[0][x] = x
    for earlier, later in zip(funcs, funcs[1:], strict=False):
        later[x] = earlier[x] + earlier[x + 1] % 2
        earlier.compute_at(later, x)
    with pytest.raises(KernelOptError, match="at most 64"):
        funcs[-1].compile()
    assert len(funcs[-2].compile_stages()) == 1


def test_what_a_norm_keeps_for_its_gradient_is_a_second_output():
    code = """if True:
        from uopc import Tensor
        x = Tensor.empty(1024, 256, device="CPU")
        spread = x.square().mean(1, True).sqrt()
        print(*(len(item.outputs) for item in (x / spread).schedule(spread)))
    """
    assert in_new_process(code, UOPC_THREADS="2") == ["2"]
