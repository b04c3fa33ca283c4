"""Matrix products and convolutions on a GPU: their values, and what can be counted without one."""

import collections
import re
import subprocess

import numpy as np
import optional
import pytest
from properties.byte_products import Operands
from samples import convolved
from test_gpu_schedules import GPU, interpreted, kernels_of

from uopc import Device, Tensor, Variable, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.ops import Ops


def filter_gradient(x, w, given):
    w.requires_grad = True
    return x.conv2d(w, padding=1).gradient(w, gradient=given)[0]


def expected_filter_gradient(x, w, given):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    return np.einsum("nchwyx,nohw->ocyx", windows, given)


def bound(x, length, least=1, most=4200):
    return Variable("n", least, most).bind(length) if isinstance(x, Tensor) else length


def padded(x, amounts):
    return x.pad(amounts) if isinstance(x, Tensor) else np.pad(x, amounts)


# For each: the shapes, a function of Tensors, and one of arrays if it differs.
CASES = {
    "three stages": ([(40, 200), (200, 72)], lambda x, w: x @ w),
    "both transposed": ([(136, 40), (48, 136)], lambda x, w: x.T @ w.T),
    "offset views": ([(41, 108), (108, 50)], lambda x, w: x[1:, 2:102] @ w[3:103, 1:]),
    "padded operand": ([(30, 96), (112, 40)], lambda x, w: padded(x, ((1, 2), (8, 8))) @ w),
    "ragged padding": ([(30, 104), (112, 40)], lambda x, w: padded(x, ((0, 0), (3, 5))) @ w),
    "fused": ([(33, 104), (104, 40), (40,)], lambda x, w, b: ((x + 1) @ w + b) * b),
    "two rows": ([(2, 136), (72, 136)], lambda x, w: x @ w.T),
    "thin batches": ([(2, 15, 37), (2, 37, 67)], lambda x, w: x @ w),
    "three columns": ([(70, 72), (72, 3), (70, 1)], lambda x, w, b: x @ w - b),
    "split": ([(4096, 16), (4096, 24)], lambda x, w: x.T @ w),
    "thin split with a rest": ([(5, 1051), (1051, 64)], lambda x, w: x @ w + 1),
    "variable sum": (
        [(3, 4200), (4200, 64)],
        lambda x, w: x[:, : bound(x, 1111)] @ w[: bound(x, 1111)],
    ),
    "variable pieces": (
        [(3, 1500), (1500, 64)],
        lambda x, w: x[:, : bound(x, 1111, 1000, 1500)] @ w[: bound(x, 1111, 1000, 1500)],
    ),
    "variable rows": ([(4200, 104), (104, 24)], lambda x, w: (x[: bound(x, 37)] @ w).sum(0)),
    "convolution": (
        [(1, 16, 5, 7), (20, 16, 3, 3)],
        lambda x, w: x.conv2d(w, padding=1),
        convolved,
    ),
    "split filters": (
        [(4, 2, 32, 32), (16, 2, 3, 3), (4, 16, 32, 32)],
        filter_gradient,
        expected_filter_gradient,
    ),
}


def prepared(name, device, dtype):
    shapes, *functions = CASES[name]
    random = np.random.default_rng(0)
    arrays = [random.integers(-1, 2, shape).astype(dtype) for shape in shapes]
    result = functions[0](*(Tensor(array, device) for array in arrays))
    return result.contiguous(), functions[-1](*(array.astype(np.float64) for array in arrays))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("name", CASES)
def test_products_stay_in_their_memory(name, dtype):
    result, expected = prepared(name, GPU, dtype)
    length = 37 if name == "variable rows" else 1111
    np.testing.assert_array_equal(interpreted(result, values=length), expected)


def test_staged_products(gpu):
    chosen = [(name, np.float16) for name in ("three stages", "padded operand", "two rows")]
    chosen += [("thin split with a rest", np.float32), ("three columns", np.float32)]
    for name, dtype in chosen:
        result, expected = prepared(name, gpu, dtype)
        np.testing.assert_array_equal(result.numpy(), expected, name)


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_large_half_convolutions_and_their_gradients_have_channels_last(stride, groups):
    random = np.random.default_rng(0)
    shapes = (
        (2, 40 * groups, 25, 27),
        (32 * groups, 40, 3, 3),
        (2, 32 * groups, *-(-np.array([25, 27]) // stride)),
    )
    arrays = [random.integers(-1, 2, shape).astype(np.float16) for shape in shapes]

    def forms(device):
        x, w, given = (Tensor(array, device, requires_grad=True) for array in arrays)
        y = x.conv2d(w, padding=1, stride=stride, groups=groups)
        return [each.contiguous() for each in (y, *y.gradient(x, w, gradient=given))]

    assert "cp.async" in product_in(forms(GPU)[0]).src
    for form, expected in enumerate(forms("CPU")):
        np.testing.assert_array_equal(interpreted(forms(GPU)[form]), expected.numpy())


def test_a_wide_product_is_walked_in_bands():
    def smallest_tiles(ast):
        kernel = Kernel(ast, Device[GPU].renderer)
        kernel.apply_opt(Opt(OptOps.TC, 0, 32))
        return kernel

    random = np.random.default_rng(0)
    x, w = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((190, 8), (8, 1030)))
    found = interpreted(Tensor(x, GPU) @ Tensor(w, GPU), smallest_tiles)
    np.testing.assert_array_equal(found, x @ w)


def half(*shape):
    return Tensor(np.zeros(shape, np.float16), GPU)


def single(*shape):
    return Tensor(np.zeros(shape, np.float32), GPU)


def programs_of(result):
    return [kernel.to_program() for kernel in kernels_of(result)]


def product_in(result):
    tiles = (OptOps.TC, OptOps.TILE)
    (kernel,) = (k for k in kernels_of(result) if k.applied_opts[0].op in tiles)
    return kernel.to_program()


LARGE = {
    "half": lambda: half(2048, 2048) @ half(2048, 2048),
    "linear": lambda: (half(2000, 2056) @ half(2040, 2056).T + half(2040)).relu(),
    "long": lambda: half(2048, 9216) @ half(9216, 2048),
    "weights": lambda: half(32768, 256).T @ half(32768, 256),
    "single": lambda: single(2048, 2048) @ single(2048, 2048),
    "thin": lambda: half(4, 4096) @ half(4096, 4096).T,
    "thin single": lambda: single(12, 4096) @ single(4096, 4096),
    "convolution": lambda: half(16, 128, 56, 56).conv2d(half(128, 128, 3, 3), padding=1),
    "single convolution": lambda: single(16, 128, 56, 56).conv2d(single(128, 128, 3, 3), padding=1),
    "filters": lambda: filter_gradient(
        half(16, 128, 56, 56), half(128, 128, 3, 3), half(16, 128, 56, 56)
    ),
}
# A split sum takes one more, and so does each transposition.
LAUNCHES = {"weights": 2, "thin": 2, "thin single": 2, "convolution": 3, "filters": 4}


def counts_in_64_bits(program):
    return any(u.op is Ops.INDEX and u.src[1].dtype == dtypes.int64 for u in program.uops)


@pytest.mark.parametrize("name", LARGE)
def test_large_products_fill_the_gpu_and_count_in_32_bits(name):
    programs = programs_of(LARGE[name]())
    assert len(programs) == LAUNCHES.get(name, 1)
    assert np.prod(product_in(LARGE[name]()).global_size) >= 128
    assert not any(map(counts_in_64_bits, programs))


def test_a_result_past_32_bits_is_counted_in_64():
    (program,) = programs_of(half(2**16, 16) @ half(16, 2**16))
    assert counts_in_64_bits(program)


@pytest.mark.parametrize("rows", [2, 7, 15])
@pytest.mark.parametrize("make", [half, single])
def test_a_thin_product_reads_its_large_operand_once(make, rows):
    w = make(2048, 2048)
    for result in (make(rows, 2048) @ w, make(rows, 2048) @ w.T, w @ make(2048, rows)):
        first, _ = programs_of(result)
        read, trips = collections.Counter(), 1
        for u in first.uops:
            if u.op is Ops.RANGE and u.arg == 1:
                trips = u.vmax + 1
            if u.op is Ops.LOAD and u.src[0].src[0].op is Ops.DEFINE_GLOBAL:
                read[u.src[0].src[0]] += trips * u.dtype.count
        threads = np.prod(first.global_size + first.local_size)
        # Slices that are fetched past the end are counted here, although they are gated off.
        assert 2048**2 <= max(read.values()) * threads <= 1.25 * 2048**2


def test_computed_and_shared_operands_keep_their_tensor_cores():
    x, w = half(256, 256), half(256, 256)
    shared = sum(x @ half(256, 256) for _ in range(6))
    for result, count in (((x @ w).gelu() @ w, 2), ((x * w) @ w.relu(), 1), (shared, 6)):
        kinds = [kernel.applied_opts[0].op for kernel in kernels_of(result)]
        assert kinds.count(OptOps.TC) == count and OptOps.TILE not in kinds


def test_products_of_one_thin_input_are_each_tiled():
    x, w, v = half(4, 512), half(512, 512), half(512, 512)
    kinds = [kernel.applied_opts[0].op for kernel in kernels_of((x @ w).silu() * (x @ v))]
    assert kinds == [OptOps.TC] * 2


@pytest.mark.parametrize("name", ["half", "linear", "weights", "convolution"])
def test_the_inner_loop_only_copies_ahead_and_multiplies(name):
    source = product_in(LARGE[name]()).src
    loop = re.search(r"LOOP_(\w+):(.*)END_\1:", source, re.S)[2]
    opcodes = re.findall(r"^  (?:@\S+ )?([\w.]+) ", loop, re.M)
    counts = collections.Counter(".".join(opcode.split(".")[:3]) for opcode in opcodes)
    assert counts["mma.sync.aligned"] == 64 and counts["ldmatrix.sync.aligned"] == 16
    assert counts["cp.async.cg"] == 8 and counts["bar.sync"] == 1
    assert "cp.async.wait_group 1;" in loop and not re.search(r"\b(ld|st)\.", loop)


def test_filters_that_are_not_transposed_are_still_read_as_vectors():
    source = product_in(LARGE["single convolution"]()).src
    assert "ld.global.v4" in source


def test_halves_are_stored_in_whole_sectors():
    assert set(re.findall(r"st\.global\S+", product_in(LARGE["half"]()).src)) == {
        "st.global.v2.u32"
    }


def offsets_in_a_warp(offset):
    counters = [u for u in offset.toposort if u.op in (Ops.SPECIAL, Ops.RANGE)]
    for thread in range(32):
        given = {u: u.const_like(thread * (u.op is Ops.SPECIAL)) for u in counters}
        yield offset.substitute(given).simplify().arg


@pytest.mark.parametrize("size", [16, 512, 1024, 2048])
def test_fragments_and_their_copies_meet_no_bank_twice(size):
    x, w = half(size, 1024), half(1024, 2048)
    for result in (x @ w, half(1024, size).T @ half(2048, 1024).T):
        uops = programs_of(result)[0].uops
        indices = [u for u in uops if u.op is Ops.INDEX and u.src[0].op is Ops.DEFINE_LOCAL]
        assert indices
        for index in indices[::5]:
            # Eight threads at a time move 16 bytes each, over 128 bytes of banks.
            chunks = np.reshape(list(offsets_in_a_warp(index.src[1])), (4, 8)) // 8 % 8
            assert (np.sort(chunks) == np.arange(8)).all()


@pytest.mark.parametrize("name", LARGE)
def test_large_products_spill_no_registers(name, tmp_path):
    (tmp_path / "kernel.ptx").write_text(product_in(LARGE[name]()).src)
    for arch in ("sm_80", "sm_90"):
        command = [optional.program("ptxas"), f"-arch={arch}", "-Werror", "--warn-on-spills"]
        subprocess.check_call([*command, "kernel.ptx", "-o", "kernel.cubin"], cwd=tmp_path)


def bytes_on(device, *shape, dtype=np.int8):
    return Tensor(np.ones(shape, dtype), device).int()


@pytest.mark.parametrize("name", [GPU, "CUDA:99"])
@pytest.mark.parametrize(
    ("dtype", "instruction"), [(np.int8, "dp4a.s32.s32"), (np.uint8, "dp4a.u32.s32")]
)
def test_products_of_bytes_have_tiles_and_dp4a(name, dtype, instruction):
    x, w = (bytes_on(name, 256, 32, dtype=dtype) for _ in "xw")
    (kernel,) = kernels_of(x @ w.T, name)
    assert kernel.applied_opts[0].op is OptOps.TILE and instruction in kernel.to_program().src


def test_tiles_hold_no_words_where_no_instruction_multiplies_them():
    (kernel,) = kernels_of(bytes_on("METAL", 256, 64) @ bytes_on("METAL", 256, 64).T, "METAL")
    pointers = [x.dtype.base for x in kernel.linearize().uops if x.op is Ops.DEFINE_GLOBAL]
    assert kernel.applied_opts[0].op is OptOps.TILE and pointers[1:] == [dtypes.int8] * 2


def test_a_product_of_blocks_uses_each_word_for_several_rows():
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape, np.int8) for shape in ((1031, 1, 2, 4), (2, 1024, 4)))

    def product():
        sums = (Tensor(x, GPU).int() * Tensor(w, GPU).transpose(0, 1).int()).sum(-1)
        return sums.float().sum(-1)

    (kernel,) = kernels_of(product())
    assert any(opt.op is OptOps.UPCAST and opt.axis == 0 for opt in kernel.applied_opts)
    expected = (x.astype(int) * w.swapaxes(0, 1)).sum((2, 3))
    np.testing.assert_array_equal(interpreted(product()), expected)


def test_random_products_of_bytes_stay_in_their_memory():
    for seed in range(150):
        operands = Operands(seed, GPU, 200_000)
        expected, result = operands.any()
        found = interpreted(result.contiguous(), values=operands.length)
        np.testing.assert_array_equal(found, expected, f"seed {seed}: {operands.notes}")
