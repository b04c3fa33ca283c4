"""Threads that work together: shuffles in reductions, shared scans, and atomic scatters."""

import random

import numpy as np
import pytest
from test_gpu_schedules import GPU, interpreted, zeros

from uopc import Device, Tensor, Variable, dtypes
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.engine.realize import get_kernel
from uopc.ops import Ops, UOp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def programs_of(result, device=GPU):
    items = [item for item in result.schedule() if item.ast.op is not Ops.COPY]
    return [get_kernel(Device[device].renderer, item.ast).to_program() for item in items]


def count(op, program):
    return sum(node.op is op for node in program.uops)


def scheduled(*opts):
    def schedule(ast):
        kernel = Kernel(ast, Device[GPU].renderer)
        for opt in opts:
            kernel.apply_opt(opt)
        return kernel

    return schedule


@pytest.mark.parametrize(
    ("name", "spelling", "width"),
    [
        ("PTX:99", "shfl.sync.bfly", 32),
        ("CUDA:99", "__shfl_xor_sync", 32),
        ("HIP:99", "ds_bpermute", 64),
        ("METAL:99", "simd_shuffle_xor", 32),
    ],
)
def test_a_reduction_within_a_subgroup_needs_no_barrier(name, spelling, width):
    (program,) = programs_of(zeros(4096, 4 * 4 * width).sum(1), name)
    assert program.local_size[0] == width
    assert count(Ops.BARRIER, program) == count(Ops.DEFINE_LOCAL, program) == 0
    assert program.src.count(spelling) == np.log2(width)


def test_a_whole_group_meets_at_one_barrier_for_each_reduction():
    (program,) = programs_of(zeros(512, 4096).softmax())
    assert program.local_size == [256, 1, 1]
    assert (count(Ops.SHUFFLE, program), count(Ops.BARRIER, program)) == (10, 2)


def test_a_device_with_no_subgroups_uses_shared_memory():
    (program,) = programs_of(zeros(4096, 512).sum(1), "CL:99")
    assert count(Ops.BARRIER, program) and not count(Ops.SHUFFLE, program)
    (shuffling,) = programs_of(zeros(4096, 512).sum(1))
    with pytest.raises(RuntimeError, match="no subgroups"):
        Device["CL:99"].renderer.render("k", shuffling.uops)


def test_a_shuffle_cannot_leave_its_subgroup():
    (program,) = programs_of(zeros(4096, 1024).sum(1), "HIP:99")
    with pytest.raises(ValueError, match="by 32 leaves its subgroup"):
        Device[GPU].renderer.render("k", program.uops)
    with pytest.raises(RuntimeError, match="mask"):
        Device[GPU].renderer.render(
            "k", [UOp(Ops.SHUFFLE, dtypes.int, (UOp.const(dtypes.int, 1),))]
        )


def test_reductions_in_groups_of_every_shape():
    rng = random.Random(0)
    x = whole_numbers((37, 203), np.float32)
    for _ in range(40):
        opts = [
            Opt(OptOps.LOCAL, 0, rng.choice((2, 3, 4, 8, 10))),
            Opt(OptOps.GROUP, 0, rng.choice((2, 6, 8, 16, 24, 32, 64, 96))),
        ]
        rng.shuffle(opts)
        schedule = scheduled(*opts, Opt(OptOps.THREAD, 0, rng.choice((1, 2))))
        np.testing.assert_array_equal(interpreted(Tensor(x, GPU).sum(1), schedule), x.sum(1), opts)


@pytest.mark.parametrize(("widest", "shuffles"), [(96, 5), (100, 0)])
def test_a_stage_shuffles_only_if_the_widest_fills_its_subgroups(widest, shuffles):
    x = whole_numbers((6, 203), np.int32)
    schedule = scheduled(
        Opt(OptOps.COMPUTE_AT, 0, 2),
        Opt(OptOps.GROUP, 0, 32, stage=1),
        Opt(OptOps.LOCAL, 1, widest, stage=2),
    )
    t = Tensor(x, GPU)
    result = t - t.max(1, keepdim=True)
    np.testing.assert_array_equal(interpreted(result, schedule), x - x.max(1, keepdims=True))
    t = Tensor(x, GPU)
    program = schedule((t - t.max(1, keepdim=True)).schedule()[-1].ast).to_program()
    assert count(Ops.SHUFFLE, program) == shuffles


def test_scans_in_groups_of_every_shape():
    rng = random.Random(0)
    for _ in range(60):
        x = whole_numbers((11, rng.choice((97, 128, 515, 1100))), rng.choice(("f4", "i8")))
        opts = [
            Opt(OptOps.LOCAL, 1, rng.choice((2, 6, 8, 24, 32, 64, 96))),
            Opt(rng.choice((OptOps.LOCAL, OptOps.UPCAST, OptOps.VECTOR)), 0, rng.choice((2, 4))),
        ]
        rng.shuffle(opts)
        schedule = scheduled(*opts, Opt(OptOps.THREAD, 0, rng.choice((1, 2))))
        found = interpreted(Tensor(x, GPU).cumsum(1), schedule)
        np.testing.assert_array_equal(found, x.cumsum(1), opts)


@pytest.mark.parametrize("make", [lambda: zeros(9, 99).cumprod(1), lambda: zeros(9, 32).cumsum(1)])
def test_scans_that_must_go_in_order_get_one_thread(make):
    with pytest.raises(KernelOptError, match="in order"):
        scheduled(Opt(OptOps.LOCAL, 1, 8))(make().schedule()[-1].ast)


def test_a_warp_scans_a_row_in_one_pass_of_whole_vectors():
    (program,) = programs_of(zeros(4096, 1024).cumsum(1))
    assert program.local_size == [32, 8, 1] and program.global_size == [512, 1, 1]
    assert (count(Ops.SHUFFLE, program), count(Ops.BARRIER, program)) == (5, 0)
    assert program.src.count("ld.global") == program.src.count("ld.global.v4") == 1
    assert program.src.count("st.global") == program.src.count("st.global.v4") == 1


def test_a_group_scans_a_long_row_with_one_barrier_a_trip():
    (program,) = programs_of(zeros(128, 1 << 15).cumsum(1))
    assert program.local_size == [256, 1, 1] and count(Ops.BARRIER, program) == 1


@pytest.mark.parametrize(("dtype", "most"), [(np.int64, 3), (np.float32, 5)])
def test_one_long_row_takes_few_launches_and_fills_the_gpu(dtype, most):
    programs = programs_of(zeros(1 << 22, dtype=dtype).cumsum())
    assert len(programs) <= most
    assert np.prod(programs[0].global_size + programs[0].local_size) >= 1 << 17


@pytest.mark.parametrize("shape", [(3, 1031), (70001,), (2100, 17)])
def test_a_running_sum_never_falls_and_a_zero_never_moves_it(gpu, shape):
    rng, axis = np.random.default_rng(0), int(np.argmax(shape))
    x = (rng.random(shape) * rng.integers(0, 2, shape)).astype(np.float32)
    found = Tensor(x).cumsum(axis).numpy()
    steps = np.diff(found, axis=axis, prepend=0)
    assert (steps >= 0).all() and (steps[x == 0] == 0).all()
    np.testing.assert_allclose(found, x.cumsum(axis, np.float64), 1e-6)


def test_a_nan_reaches_only_what_follows_it(gpu):
    x = whole_numbers((5, 1201), np.float32)
    x[np.arange(4), [0, 3, 700, 1200]] = np.nan
    t = Tensor(x)
    np.testing.assert_array_equal(t.cumsum(1).numpy(), x.cumsum(1))
    np.testing.assert_array_equal(t.cummax(1)[0].numpy(), np.maximum.accumulate(x, 1))
    np.testing.assert_array_equal(t.max(1).numpy(), x.max(1))


def test_a_scan_of_any_length(gpu):
    x = whole_numbers((3, 2500), np.int32)
    for length in (1, 33, 1024, 2499):
        found = Tensor(x)[:, : Variable("n", 1, 2500).bind(length)].cumsum(1)
        np.testing.assert_array_equal(found.numpy(), x[:, :length].cumsum(1))


def scatter(target, index, values, how, device=None):
    index, values = (Tensor(x, device) if isinstance(x, np.ndarray) else x for x in (index, values))
    return Tensor(target, device).scatter_reduce(0, index, values, how)


@pytest.mark.parametrize(
    ("dtype", "how", "is_atomic"),
    [
        ("int32", "sum", True),
        ("uint64", "sum", True),
        ("int32", "amin", True),
        ("float32", "amax", True),
        ("float32", "sum", False),
        ("int64", "amax", False),
        ("int32", "prod", False),
    ],
)
def test_a_scatter_is_atomic_only_if_order_cannot_matter(dtype, how, is_atomic):
    target, index = np.zeros(50_000, dtype), np.zeros(100_000, np.int32)
    programs = programs_of(scatter(target, index, index.astype(dtype), how, GPU))
    atomic = [program for program in programs if "atom.global" in program.src]
    assert len(atomic) == is_atomic
    assert all(np.prod(x.global_size + x.local_size) >= 25_000 for x in atomic)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_integer_scatters_are_exact(gpu, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    target, values = (rng.integers(limits.min, limits.max, n, dtype) for n in (101, 3001))
    index = rng.integers(0, 100, 3001)
    for how, ufunc in (("sum", np.add), ("amax", np.maximum), ("amin", np.minimum)):
        expected = target.copy()
        ufunc.at(expected, index, values)
        np.testing.assert_array_equal(scatter(target, index, values, how).numpy(), expected, how)


def test_the_maximum_of_every_three_kinds_of_float(gpu):
    kinds = np.array([0, 1e-30, 2.5, np.inf, np.nan], np.float32)
    target, *values = (x.ravel() for x in np.meshgrid(*[np.concatenate([kinds, -kinds])] * 3))
    index = np.tile(np.arange(target.size), 2)
    found = scatter(target, index, np.concatenate(values), "amax").numpy()
    expected = np.max([target, *values], 0)
    np.testing.assert_array_equal(found, expected)
    is_positive = ~np.signbit([target, *values]).all(0)
    np.testing.assert_array_equal(~np.signbit(found)[expected == 0], is_positive[expected == 0])


def test_every_iteration_counts_even_if_all_store_alike():
    for opts in ([], [Opt(OptOps.UPCAST, 0, 3)], [Opt(OptOps.VECTOR, 0, 4)]):
        index = Tensor([2], GPU).expand(1001)
        result = scatter(np.zeros(4, np.int32), index, Tensor.ones_like(index), "sum", GPU)

        def schedule(ast, opts=opts):
            is_scatter = ast.src[0].src[-1].op is Ops.SCATTER
            return (
                scheduled(*opts)(ast)
                if is_scatter and opts
                else get_kernel(Device[GPU].renderer, ast)
            )

        np.testing.assert_array_equal(interpreted(result, schedule), [0, 0, 1001, 0])


def test_counts_and_the_last_writer(gpu):
    index = np.random.default_rng(0).integers(0, 19, 20_011).astype(np.int32)
    counts = scatter(np.zeros(19, np.int64), index, np.ones(index.size, np.int64), "sum").numpy()
    np.testing.assert_array_equal(counts, np.bincount(index))
    expected, order = np.zeros(19, np.int32), np.arange(index.size, dtype=np.int32)
    np.maximum.at(expected, index, order)
    found = Tensor.zeros(19, dtype=dtypes.int32).scatter(0, Tensor(index), Tensor(order))
    np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "uint64"])
def test_narrow_and_wide_types_pass_between_threads(gpu, dtype):
    x = (np.random.default_rng(0).integers(-99, 99, (4, 131)) * np.arange(131) // 131).astype(dtype)
    t = Tensor(x)
    np.testing.assert_array_equal(t.cummax(1)[0].numpy(), np.maximum.accumulate(x, 1))
    np.testing.assert_array_equal(t.max(1).numpy(), x.max(1))
