"""Loops skip what a comparison of positions hides, and no value changes."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from properties.rows import run_placed

from uopc import Device, Tensor
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner, get_kernel
from uopc.ops import Ops
from uopc.renderer import ProgramSpec

SEEN = {
    "lower": lambda i, j: j <= i,
    "upper": lambda i, j: j > i + 3,
    "window": lambda i, j: (j <= i) & (j > i - 21),
    "steep": lambda i, j: 3 * j < 2 * i - 30,
    "falling": lambda i, j: i + j < 70,
    "either": lambda i, j: (j < 4) | (j > i),
    "blocks": lambda i, j: j // 8 <= i // 8,
}
PROGRAMS = {
    "rows": lambda where, seen, a, b: where(seen, a @ b.T, 0).sum(1),
    "columns": lambda where, seen, a, b: where(seen, a[:, :1] + b[:, 0], -99).max(0),
    "outputs": lambda where, seen, a, b: where(seen, a @ b.T, 7),
    "terms": lambda where, seen, a, b: where(seen, a[:, :1] - b[:, 1], 0) @ b,
}


def numbers(*shape):
    return np.random.default_rng(len(shape) + shape[0]).integers(-3, 4, shape).astype(np.int32)


def positions(arange, rows, columns):
    return arange(rows).reshape(rows, 1), arange(columns)


def tensor_and_array(program, seen, rows, columns):
    a, b = numbers(rows, 20), numbers(columns, 20)
    return (
        program(Tensor.where, seen(*positions(Tensor.arange, rows, columns)), Tensor(a), Tensor(b)),
        program(np.where, seen(*positions(np.arange, rows, columns)), a, b),
    )


@pytest.mark.parametrize("seen", SEEN)
@pytest.mark.parametrize("program", PROGRAMS)
def test_values(device, program, seen):
    for rows, columns in ((67, 131), (128, 40)):
        tensor, array = tensor_and_array(PROGRAMS[program], SEEN[seen], rows, columns)
        assert_array_equal(tensor.numpy(), array)


def both_products(where, seen, a, b):
    """Two outputs read one masked square, along its rows and down its columns."""
    square = where(seen, (a[:, :, None] * b[:, None]).sum(3), 0)
    terms = where(seen[..., None], square[..., None], 0)
    return (terms * b[:, None]).sum(2), (terms * a[:, :, None]).sum(1)


@pytest.mark.parametrize("seen", SEEN)
def test_several_outputs_wherever_their_producers_are(device, seen):
    rng = random.Random(seen)
    for rows, columns in ((67, 131), (200, 96)):
        a, b = numbers(4, rows, 3).astype(np.float32), numbers(4, columns, 3).astype(np.float32)
        wanted = both_products(np.where, SEEN[seen](*positions(np.arange, rows, columns)), a, b)
        for is_default in (True, False, False):
            mask = SEEN[seen](*positions(Tensor.arange, rows, columns))
            found = [x.clone() for x in both_products(Tensor.where, mask, Tensor(a), Tensor(b))]
            for item in [] if is_default else Tensor.schedule(*found):
                run_placed(rng, item, device)
            Tensor.realize(*found)
            for own, other in zip(found, wanted, strict=True):
                assert_array_equal(own.numpy(), other)


def test_a_float_product_with_a_masked_factor_still_reads_the_other(device):
    b = np.ones((64, 32), np.float32)
    b[-1] = np.inf
    product = (Tensor(np.ones((64, 64), np.float32)).tril() @ Tensor(b)).numpy()
    assert np.isnan(product[:-1]).all()


@pytest.mark.parametrize("program", ["outputs", "terms"])
def test_loops_are_split_at_the_mask(program):
    def loop_count(seen):
        a = Tensor.empty(96, 96, dtype="int32", device="CPU")
        mask = seen(*positions(lambda length: Tensor.arange(length, device="CPU"), 96, 96))
        result = mask.where(a @ a, 0) if program == "outputs" else mask.where(a, 0).T.sum(0)
        uops = get_kernel(Device["CPU"].renderer, result.schedule()[-1].ast).to_program().uops
        return sum(node.op is Ops.RANGE for node in uops)

    assert loop_count(SEEN["lower"]) > loop_count(lambda i, j: i != j)


def interpret_schedules_of_the_cpu(items):
    """The interpreter raises if an access leaves its memory."""
    for item in items:
        uops = get_kernel(Device["CPU"].renderer, item.ast).linearize().uops
        program = ProgramSpec("k", "", "INTERP", uops)
        buffers = [Buffer("INTERP", buffer.size, buffer.dtype).allocate() for buffer in item.bufs]
        for buffer in buffers:
            buffer.copyin(memoryview(bytearray(buffer.nbytes)))
        CompiledRunner(program).exec([buffers[number] for number in program.globals])


@pytest.mark.parametrize("seen", ["lower", "upper", "window", "steep", "falling"])
def test_shortened_loops_stay_in_their_memory(seen):
    a, b = (Tensor.empty(2, length, 3, device="CPU") for length in (147, 117))
    mask = SEEN[seen](*positions(lambda length: Tensor.arange(length, device="CPU"), 147, 117))
    interpret_schedules_of_the_cpu(Tensor.schedule(*both_products(Tensor.where, mask, a, b)))


def test_the_tail_of_a_masked_sum_stays_in_its_memory():
    x = Tensor.empty(2, 131, 131, device="CPU")
    seen = SEEN["lower"](*positions(lambda length: Tensor.arange(length, device="CPU"), 131, 131))
    weights = (x - seen.where(x, -np.inf).max(2, True)).exp()
    interpret_schedules_of_the_cpu(seen.where(weights, 0).sum(2).schedule(weights))


@pytest.mark.parametrize("pads", [((0, 0), (1, 0)), ((3, 9), (0, 0)), ((2, 0), (0, 5))])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_of_padded_values_stays_in_its_memory(pads, axis):
    x = Tensor.empty(40, 47, device="CPU")
    interpret_schedules_of_the_cpu((x + 1).pad(pads).sum(axis).schedule())
