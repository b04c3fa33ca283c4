"""Sums of products of bytes become SDOT and USDOT. properties/byte_products.py has their values."""

import re

import numpy as np
import pytest
from printed import kernel, stored

from uopc import Context, Device, Tensor, TinyJit, UOp, _core, dtypes
from uopc.codegen.kernel import Kernel
from uopc.codegen.linearize import linearize_uop
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops
from uopc.renderer import ProgramSpec

GPU = "PTX:99"  # absent everywhere, and has the instructions


def signed(*shape):
    return stored(*shape, dtype=np.int8, device=GPU)


def unsigned(*shape):
    return stored(*shape, dtype=np.uint8, device=GPU)


def dot(a, b):
    return (a.int() * b.int()).sum(-1)


def summary(tensor):
    """The dot products of its one kernel, and the types that it loads."""
    uops = kernel(tensor).linearize().uops
    dots = [node.op.name for node in uops if node.op in (Ops.SDOT, Ops.USDOT)]
    return " ".join(dots + sorted(node.dtype.name for node in uops if node.op is Ops.LOAD))


def test_the_signs_choose_the_op():
    assert summary(dot(signed(64), signed(64))) == "SDOT int int"
    assert summary(dot(unsigned(64), signed(64))) == "USDOT int int"
    assert summary(dot(signed(64), unsigned(64))) == "USDOT int int"
    assert summary(dot(unsigned(64), unsigned(64))) == "USDOT USDOT int int"


def test_bytes_are_unpacked_in_whole_words():
    assert summary(dot(unsigned(64) >> 4, signed(64))) == "USDOT int int"
    assert summary(dot((unsigned(64) % 16).int() - 8, signed(64))) == "SDOT int int"
    assert (
        summary(dot(unsigned(64) & 15 | unsigned(64) // 64 * 16, signed(64))) == "USDOT int int int"
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: dot(signed(63), signed(63)),
        lambda: dot(signed(65)[1:], signed(64)),
        lambda: dot(signed(64).int() - 1, signed(64)),
        lambda: (signed(64) * signed(64)).sum(),
        lambda: signed(64).int() @ signed(64, 8).int(),
    ],
    ids=["no whole words", "not aligned", "nine bits", "products wrap", "gathered for one use"],
)
def test_other_sums_are_left_alone(build):
    assert "DOT" not in summary(build())


def test_the_sum_of_a_block_is_written_out_inside_a_sum_of_floats():
    assert (
        summary(dot(signed(5, 3, 8), signed(3, 8)).float().sum(-1)) == "SDOT SDOT int int int int"
    )


def test_a_byte_beside_the_words_is_cut_from_one_only_if_that_is_whole():
    def scaled(w):
        return dot(w[:, :4], signed(4)) * w[:, 4].int()

    assert "DOT" not in summary(scaled(signed(3, 8)))
    w = signed(3, 8)
    assert summary(dot(w[:, 4:], signed(4)) * w[:, 1].int()) == "SDOT int int int"


@pytest.mark.parametrize(
    "build",
    [
        lambda: dot(signed(20, 1, 32), signed(30, 32)),
        lambda: dot(signed(5, 3, 32).int() - 1, signed(3, 32)),
        lambda: dot(signed(5, 3, 30), signed(3, 30)),
    ],
    ids=["no blocks", "nine bits", "no whole words"],
)
def test_other_sums_of_integers_keep_their_own_kernel(build):
    assert len(build().float().sum(-1).schedule()) == 2


def instructions(tensor, isa):
    listing = _core.machine_code(kernel(tensor, ("VECTOR", 0, 8)).linearize().uops, isa)[2]
    return " ".join(re.findall(r"(?:\{vex\} )?vp(?:madd|dp)\w+", listing))


def test_the_instructions_of_x86():
    def product(first):
        return dot(first.transpose(0, 1), signed(2, 4)).float().sum(-1)

    whole, nibbles = (lambda: product(unsigned(2, 8, 4))), (lambda: product(unsigned(2, 8, 4) & 15))
    assert set(instructions(whole(), "avx512+vnni").split()) == {"vpdpbusd"}
    assert set(instructions(whole(), "avx2+vnni").split()) == {"{vex}", "vpdpbusd"}
    assert set(instructions(whole(), "avx2").split()) == {"vpmaddwd"}
    assert set(instructions(nibbles(), "avx2").split()) == {"vpmaddubsw", "vpmaddwd"}


def test_a_program_that_reads_words_takes_bytes_and_checks_how_many(device):
    (item,) = dot(Tensor(np.ones(64, np.int8)), Tensor(np.ones(64, np.int8))).schedule()[-1:]
    uops = Kernel(item.ast, Device[device].renderer).linearize().uops
    run = CompiledRunner(ProgramSpec("k", Device[device].renderer.render("k", uops), device, uops))
    total = Buffer(device, 1, dtypes.int64).allocate()
    lowest = Buffer(device, 64, dtypes.int8).allocate().copyin(memoryview(b"\x80" * 64))
    run.exec([total, lowest, lowest])
    assert total.as_buffer().cast("q")[0] == 64 * 128 * 128
    with pytest.raises(ValueError, match="has 63 elements, but needs 64"):
        run.exec([total, lowest, Buffer(device, 63, dtypes.int8).allocate()])
    with pytest.raises(TypeError, match="must hold dtypes.char"):
        run.exec([total, lowest, Buffer(device, 16, dtypes.int32).allocate()])


def test_only_bytes_can_be_read_as_words():
    wrong = UOp(Ops.DEFINE_GLOBAL, dtypes.int.ptr(), (UOp.const(dtypes.half, 0),), 0)
    with pytest.raises(RuntimeError, match="constant byte"):
        linearize_uop(wrong.index(0).store(UOp.const(dtypes.int, 1)).sink())


def test_replays_and_searches(device):
    random = np.random.default_rng(0)
    w = random.integers(0, 256, 255, np.uint8)
    held = Tensor(w).realize()
    product = TinyJit(lambda x: dot((x + 1).contiguous(), held[:252].reshape(7, 36)).realize())
    for call in range(4):
        x = random.integers(-128, 128, (3, 1, 36), np.int8)
        with Context(BEAM=int(call == 0 and device == "CPU")):
            found = product(Tensor(x)).numpy()
        np.testing.assert_array_equal(found, ((x + 1).astype(int) * w[:252].reshape(7, 36)).sum(-1))
