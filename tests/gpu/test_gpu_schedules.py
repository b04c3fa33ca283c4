"""The schedules of GPUs. INTERP runs them here, and checks every access and every barrier."""

import random

import numpy as np
import pytest
import samples
from properties.programs import Program

from uopc import Device, Tensor, dtypes
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner, ExecItem, get_kernel
from uopc.ops import Ops
from uopc.renderer import ProgramSpec

GPU = "PTX:99"  # absent everywhere, so it has every feature


def interpreted(result, schedule=lambda ast: get_kernel(Device[GPU].renderer, ast), values=None):
    """The value of a tensor on the absent GPU."""
    twins = {}
    for item in result.schedule():
        for buffer in set(item.bufs) - set(twins):
            twins[buffer] = Buffer("INTERP", buffer.size, buffer.dtype).allocate()
            if buffer.is_allocated():
                twins[buffer].copyin(buffer.as_buffer())
        if item.ast.op is Ops.COPY:
            twins[item.bufs[0]].copyin(twins[item.bufs[1]].as_buffer())
            continue
        spec = ProgramSpec("k", "", "INTERP", schedule(item.ast).linearize().uops)
        given = {variable: values for variable in spec.vars}
        CompiledRunner(spec).exec([twins[item.bufs[number]] for number in spec.globals], given)
    data = twins[item.bufs[0]].as_buffer()
    return np.frombuffer(data, result.dtype.fmt).reshape(result.shape)


def kernels_of(result, device=GPU):
    return [get_kernel(Device[device].renderer, item.ast) for item in result.schedule()]


def zeros(*shape, dtype=np.float32):
    return Tensor(np.zeros(shape, dtype), GPU)


def source_of(result):
    (kernel,) = kernels_of(result)
    return kernel.to_program().src


def test_every_kind_of_kernel(gpu):
    samples.check_all(gpu)


@pytest.mark.parametrize("name", samples.CASES)
def test_every_kind_of_kernel_stays_in_its_memory(name):
    result, expected = samples.prepared(name, GPU)
    found = interpreted(result, values=samples.BOUND_LENGTH)
    np.testing.assert_allclose(found, expected, *[samples.CASES[name].tolerance] * 2)


def test_the_largest_tiles(gpu):
    x, w = np.random.default_rng(0).integers(-2, 3, (2, 136, 72)).astype(np.float16)
    result = Tensor(x) @ Tensor(w.T.copy())
    (item,) = result.schedule()
    kernel = Kernel(item.ast)
    kernel.apply_opt(Opt(OptOps.TC if kernel.opts.tensor_cores else OptOps.TILE, 0, 128))
    ExecItem(CompiledRunner(kernel.to_program()), list(item.bufs)).run()
    np.testing.assert_array_equal(result.numpy(), x @ w.T)


@pytest.mark.parametrize(
    ("shape", "compute"),
    [
        ((733, 727), lambda x: x[:, 1:] + 1),
        ((300, 1021), lambda x: x.sum(0)),
        ((130, 4100), lambda x: x - x.max(1).reshape(-1, 1)),
        ((3, 70001, 2), lambda x: x.sum(1)),
    ],
)
def test_kernels_that_fill_a_large_gpu(shape, compute):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    np.testing.assert_array_equal(interpreted(compute(Tensor(x, GPU))), compute(x))


def test_random_programs():
    for seed in range(200):
        with np.errstate(over="ignore"):
            program = Program(seed, GPU)
        if program.array.size:
            np.testing.assert_array_equal(interpreted(program.tensor.clone()), program.array, seed)


@pytest.mark.parametrize("op", [OptOps.TILE, OptOps.TC])
@pytest.mark.parametrize("side", [32, 64, 128])
def test_tiles_of_every_size_and_layout(op, side):
    rng, data = random.Random(side), np.random.default_rng(side)

    def tiled(ast):
        kernel = Kernel(ast, Device[GPU].renderer)
        kernel.apply_opt(Opt(op, 0, side))
        return kernel

    for flips in ((0, 0), (0, 1), (1, 0), (1, 1)):
        rows, columns = (rng.choice((24, side - 8, side, side + 1)) for _ in range(2))
        depth = rng.choice((8, 33, 72))
        x, w = (data.integers(-2, 3, (n, depth)).astype(np.float16) for n in (rows, columns))
        left, right = (
            Tensor(a.T.copy(), GPU).T if flip else Tensor(a, GPU)
            for a, flip in zip((x, w), flips, strict=True)
        )
        np.testing.assert_array_equal(
            interpreted((left @ right.T).relu(), tiled), (x @ w.T).clip(0)
        )


def test_a_long_product_is_summed_in_blocks():
    x, w = np.ones((16, 8200), np.float16), np.ones((8200, 16), np.float16)
    x[:, 0] = w[0] = 2**15  # one accumulator would lose all that follows
    found = interpreted(Tensor(x, GPU).dot(Tensor(w, GPU), dtypes.float32))
    assert (found >= 2**30 + 4096).all() and (found <= 2**30 + 8200).all()


def test_padding_a_tile_does_not_multiply_an_infinity_by_zero():
    x, w = np.ones((17, 19), np.float32), np.ones((19, 18), np.float32)
    x[3, 18] = np.inf
    found = interpreted((Tensor(x, GPU) + 1) @ Tensor(w, GPU).reciprocal())
    np.testing.assert_array_equal(found, (x + 1).sum(1, keepdims=True).repeat(18, 1))


@pytest.mark.parametrize(
    ("make", "opts", "reason"),
    [
        (lambda x: x.sum(1), [Opt(OptOps.TILE, 0)], "not a matrix product"),
        (lambda x: x @ x, [Opt(OptOps.TC, 0)], "float16"),
        (lambda x: x @ x, [Opt(OptOps.TILE, 0, 48)], "32, 64 or 128"),
        (lambda x: x @ x, [Opt(OptOps.UPCAST, 0, 2), Opt(OptOps.TILE, 0)], "only transform"),
        (lambda x: x @ x, [Opt(OptOps.TILE, 0), Opt(OptOps.UPCAST, 0, 2)], "tiled already"),
        (lambda x: x @ x, [Opt(OptOps.LOCAL, 0, 64), Opt(OptOps.GROUP, 0, 32)], "too large"),
    ],
)
def test_illegal_work_groups_are_refused(make, opts, reason):
    kernel = Kernel(make(zeros(64, 64)).schedule()[0].ast, Device[GPU].renderer)
    for opt in opts[:-1]:
        kernel.apply_opt(opt)
    with pytest.raises(KernelOptError, match=reason):
        kernel.apply_opt(opts[-1])


@pytest.mark.parametrize("name", ["broadcast", "elementwise", "softmax", "column sums", "product"])
def test_launches_keep_to_a_small_devices_limits(name):
    def schedule(ast):
        renderer = type(Device[GPU].renderer)(GPU)
        renderer.global_max, renderer.local_max = (7, 3, 2), (16, 4, 1)
        kernel = get_kernel(renderer, ast)
        program = kernel.to_program()
        assert np.less_equal(program.global_size, renderer.global_max).all()
        assert np.less_equal(program.local_size, renderer.local_max).all()
        return kernel

    result, expected = samples.prepared(name, GPU)
    np.testing.assert_allclose(interpreted(result, schedule), expected, 1e-5)


def test_large_kernels_use_vectors_tiles_and_tensor_cores():
    x, half = zeros(2048, 2048), zeros(2048, 2048, dtype=np.float16)
    for result in (x + x.T, x.sum(0), x.sum(1), x.softmax(), x @ x):
        source = source_of(result)
        assert "ld.global.v4" in source and "ld.global.b32" not in source
    source = source_of(x.layernorm())  # which first reads one element of its row
    assert "ld.global.v4" in source and source.count("ld.global.b32") == 1
    assert "ld.shared.v4" in source_of(x @ x) and "mma.sync" not in source_of(x @ x)
    assert source_of(half * half).count("mul.rn.f16x2") == 4
    assert source_of(half @ half).count("mma.sync") == 64
    first, _ = kernels_of(x.sum())
    assert first.to_program().global_size[0] == 1024


def test_only_what_is_computed_once_a_row_joins_the_rows_kernel():
    x = zeros(64, 64)
    assert len((x - x.max(1, keepdim=True)).schedule()) == 1
    assert len((x - x.max(0, keepdim=True)).schedule()) == 2
    assert len((x - x.max(1)).schedule()) == 2
    assert len((x.softmax() @ x).schedule()) > 1


def test_every_product_is_tiled_whatever_else_is_summed_beside_it():
    x, w, v = zeros(64, 64), zeros(64, 64), zeros(64, 64)
    for result in ((x @ w).silu() * (x @ v), (x @ w).exp() @ v / x.sum(1, keepdim=True)):
        tiled = [k for k in kernels_of(result) if k.applied_opts[0].op is OptOps.TILE]
        assert len(tiled) == 2
