"""A few seeds of each random check, and that those checks can fail."""

import functools
import random
from collections import Counter

import numpy as np
import pytest
from processes import in_new_process
from properties import CHECKS, check_against_numpy, check_growth, suits
from properties.contractions import staged_schedule
from properties.differential import SIZES, Program, random_case
from properties.programs import random_schedule

from uopc import Context, Device, Tensor, dtypes
from uopc.codegen.kernel import OptOps
from uopc.engine.realize import get_kernel
from uopc.ops import Ops


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_random_cases(check, device):
    if not suits(check, device):
        pytest.skip(f"not for {device}")
    for seed in range(80 if device in ("CPU", "INTERP") else 12):
        check(seed, device)


def test_many_random_programs():
    for seed in range(80, 1000):
        check_against_numpy(seed, "CPU")


@pytest.mark.parametrize("schedule", [random_schedule, staged_schedule])
def test_random_schedules_vary(schedule, device):
    (item,) = (Tensor.empty(12, 10) @ Tensor.empty(10, 16)).schedule()
    kernels = [schedule(random.Random(k), item.ast, Device[device].renderer) for k in range(40)]
    assert len({tuple(kernel.applied_opts) for kernel in kernels}) > 15
    kinds = {opt.op for kernel in kernels for opt in kernel.applied_opts}
    assert kinds >= {OptOps.UPCAST, OptOps.PADTO, OptOps.SWAP}


def test_nearly_every_output_is_held_to_a_tight_bound():
    """By the share of each output's elements, so that a few large ones cannot hide the rest."""
    exact, tight = [], []
    for seed in range(300):
        for centre, radius in Program(random_case(seed, "CPU"), "CPU").check():
            if centre.size:
                size = np.nanmax(abs(centre.astype(float)), initial=0)
                exact.append(np.mean(radius == 0))
                tight.append(np.mean((radius == 0) | np.isfinite(radius) & (radius <= size / 1000)))
    assert np.mean(exact) > 0.4 and np.mean(tight) > 0.85


def features_of_large_programs():
    for case in (random_case(seed, "CPU") for seed in range(1500)):
        if case.size < SIZES[-2] or case.mode != "plain":
            continue
        program, namespace = Program(case, "CPU"), {}
        exec(program.source, namespace)
        for item in Tensor.schedule(*namespace["program"](*program.tensors())):
            if item.ast.op is Ops.SINK:
                kernel = get_kernel(Device["CPU"].renderer, item.ast)
                yield from (opt.op.name for opt in kernel.applied_opts)


def test_large_programs_are_tiled_staged_threaded_and_joined():
    code = "import robustness.test_properties as t; print(*t.features_of_large_programs())"
    counts = Counter(in_new_process(code, UOPC_THREADS="2"))
    assert all(counts[name] >= 5 for name in "VECTOR UPCAST STAGE THREAD COMPUTE_AT".split()), (
        counts
    )


def fusing(patch):
    """A product keeps more bits than its dtype has until it is added to."""
    multiply, add, wide = Tensor.__mul__, Tensor.__add__, {}

    def product(x, y):
        result = multiply(x, y)
        if result.dtype is dtypes.float32 is x.dtype and isinstance(y, float):
            wide[id(result)] = result, multiply(x.double(), float(np.float32(y)))
        return result

    def total(x, y):
        is_fused = id(x) in wide and isinstance(y, float)
        return add(wide[id(x)][1], float(np.float32(y))).float() if is_fused else add(x, y)

    patch(Tensor, "__mul__", product)
    patch(Tensor, "__add__", total)
    return r"\* .* \+"


def drifting(patch):
    right = Tensor.cumsum
    patch(Tensor, "cumsum", lambda x, k: right(x, k) * (1.001 if x.is_floating_point() else 1))
    return "cumsum"


def coarse(patch):
    right = Tensor.exp
    patch(Tensor, "exp", lambda x: right(x) * (1 + 2**-19))
    return r"exp\(\)"


def inconstant(patch):
    """Each of two values of a sum is within the bound."""
    right_sum, right_contiguous, sums = Tensor.sum, Tensor.contiguous, {}

    def noted(x, *arguments):
        total = right_sum(x, *arguments)
        if x.dtype is dtypes.float32 and arguments:
            sums[id(total)] = total, right_sum(x.double(), *arguments).float()
        return total

    patch(Tensor, "sum", noted)
    patch(Tensor, "contiguous", lambda x: right_contiguous(sums.get(id(x), (x, x))[1]))
    return r"(?s)sum.*contiguous|scheduled"


def shallow(patch):
    """The value is right and the slope is not."""
    right = Tensor.sin
    patch(
        Tensor,
        "sin",
        lambda x: right(x.detach() - (x.detach() - x) * 0.999 if x.requires_grad else x),
    )
    return r"(?s)sin.*gradient"


@pytest.mark.parametrize("spoil", [fusing, drifting, coarse, inconstant, shallow])
def test_a_wrong_answer_is_found_and_shrunk(spoil, monkeypatch):
    with pytest.raises(AssertionError, match=spoil(monkeypatch.setattr)) as fault:
        for seed in range(2000):
            check_against_numpy(seed, "CPU")
    assert str(fault.value).count(" = ") <= 4, fault.value


def test_a_cost_that_grows_as_the_square_is_found(monkeypatch):
    right = Tensor.cat

    def one_by_one(*pieces):
        return functools.reduce(lambda whole, piece: right(whole, piece).contiguous(), pieces)

    monkeypatch.setattr(Tensor, "cat", one_by_one)
    with pytest.raises(AssertionError, match="(operations|bytes): .*pieces"):
        for seed in range(6):
            check_growth(seed, "CPU")


def test_a_kernel_with_no_schedule_is_found():
    with Context(NOOPT=1), pytest.raises(AssertionError, match="no schedule"):
        check_growth(0, "CPU")
