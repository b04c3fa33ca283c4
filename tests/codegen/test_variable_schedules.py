"""A size that is a Variable gets the schedule that a constant gets, and the same values."""

import numpy as np
import pytest

from uopc import Device, Tensor, Variable
from uopc.codegen.kernel import Kernel, OptOps
from uopc.ops import UOp, sym_infer


def banded(length):
    top = 1 << (length - 1).bit_length()
    return Variable("n", top // 2 + 1, top).bind(length)


def value_of(size):
    return sym_infer(size, None) if isinstance(size, UOp) else size


def drawn(*shape, device=None):
    numbers = np.random.default_rng(len(shape)).standard_normal([value_of(n) for n in shape])
    return Tensor(numbers.astype(np.float32), device).reshape(shape).realize()


def kernels(tensor):
    renderer = Device["CPU"].renderer
    return [Kernel(item.ast, renderer).hand_coded_optimizations() for item in tensor.schedule()]


def transforms(tensor):
    return [{opt.op for opt in kernel.applied_opts} for kernel in kernels(tensor)]


@pytest.mark.parametrize(
    "build",
    [
        lambda n: drawn(512, n, device="CPU").softmax(),
        lambda n: drawn(4, n, 256, device="CPU").layernorm(),
        lambda n: (x := drawn(2, 8, n, 64, device="CPU")).scaled_dot_product_attention(x, x),
    ],
)
def test_rows_are_joined(build):
    (applied,) = transforms(build(banded(200)))
    assert {OptOps.COMPUTE_AT, OptOps.VECTOR} <= applied


def test_a_long_sum_is_split():
    assert len(kernels(drawn(banded(200_000), device="CPU").sum())) == 2


def test_axes_that_are_walked_as_one_are_one_loop():
    n = banded(20)
    (kernel,) = kernels(drawn(3, n, n, device="CPU").sqrt())
    assert kernel.name == f"E_{3 * 32 * 32}"


def test_a_loop_is_cut_where_its_offset_would_divide():
    (kernel,) = kernels(drawn(banded(20), 5, device="CPU").T.flatten().sqrt())
    assert kernel.name == "E_5_32"


def attend(n):
    x = drawn(2, n, 16).reshape(2, n, 2, -1).transpose(1, 2)
    return x.scaled_dot_product_attention(x, x, is_causal=True).transpose(1, 2).reshape(-1, 16)


PROGRAMS = {
    "attention": attend,
    "cat": lambda n: (x := drawn(n, 3)).cat(x).roll(2, 0),
    "differences": lambda n: (x := drawn(n, 3))[1:] - x[:-1],
    "reflection": lambda n: drawn(2, n).pad((1, 2), mode="reflect").var(1),
    "convolution": lambda n: drawn(1, 2, n, n).conv2d(drawn(4, 2, 3, 3), padding=1),
    "pool": lambda n: drawn(1, 2, n, 6).max_pool2d(ceil_mode=True),
    "resampling": lambda n: drawn(2, n).interpolate((8,)),
}


@pytest.mark.parametrize("bounds", [(17, 32), (8, 2**31 - 1)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_methods_take_variables_of_any_bounds(name, bounds):
    wanted = PROGRAMS[name](21).numpy()
    found = PROGRAMS[name](Variable("n", *bounds).bind(21))
    np.testing.assert_allclose(found.reshape(wanted.shape).numpy(), wanted, rtol=1e-4, atol=1e-5)
