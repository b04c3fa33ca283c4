"""Funcs under TinyJit. A Param's tensor is an input or an effect, and a schedule is state."""

import numpy as np
import pytest

from uopc import Tensor, TinyJit, dtypes
from uopc.func import Func, Param, Var

x = Var("x")


def doubling():
    source, func = Param(dtypes.int32, 1, "source"), Func()
    func[x] = source[x] * 2
    return source, func


@pytest.mark.parametrize("method", ["realize", "tensor"])
def test_a_param_that_the_function_sets(method, device):
    source, func = doubling()
    run = getattr(func, method)

    @TinyJit
    def double(given):
        source.set(given)
        return run(given.shape) + 1

    for turn in range(4):
        for length in (2, 3):
            assert double(Tensor([turn] * length)).tolist() == [2 * turn + 1] * length
            assert (double.why_not_replayed is None) == (turn >= 2)
            assert func.realize(length).tolist() == [2 * turn] * length


def test_a_param_that_is_set_between_calls(device):
    source, func = doubling()
    double = TinyJit(lambda: func.realize(2))
    for turn in range(4):
        source.set(Tensor([turn, 1]))
        assert double().tolist() == [2 * turn, 2]
    assert double.why_not_replayed is None
    source.set(Tensor([5, 6, 7]))
    assert double().tolist() == [10, 12]
    assert double.why_not_replayed == "the input 'source' has changed"
    source.set(Tensor([5]))
    with pytest.raises(Exception, match="source"):
        double()


def test_a_param_that_is_read_and_then_set():
    source, func = doubling()
    source.set(Tensor([1]))

    @TinyJit
    def advance():
        source.set(result := func.realize(1))
        return result

    assert [advance().item() for _ in range(5)] == [2, 4, 8, 16, 32]
    assert advance.why_not_replayed is None


def test_a_tensor_that_is_indexed_directly_and_is_the_output(device):
    state, func = Tensor([1, 2, 3]), Func()
    func[x] = state[2 - x] + 1
    advance, expected = TinyJit(lambda: func.realize(state)), np.array([1, 2, 3])
    for _ in range(5):
        expected = expected[::-1] + 1
        assert advance() is state and state.tolist() == expected.tolist()
    assert advance.why_not_replayed is None


def test_a_func_that_the_function_defines():
    weight = Tensor([1, 1])

    @TinyJit
    def scale(given):
        func = Func()
        func[x] = given[x] * weight[x]
        return func.realize(2)

    for turn in range(5):
        weight.assign(turn)
        assert scale(Tensor([turn, 1])).tolist() == [turn * turn, turn]
    assert scale.why_not_replayed is None


def test_a_new_schedule_for_any_stage_is_recorded_again():
    source, inner = doubling()
    outer = Func()
    outer[x] = inner[x] + 1
    source.set(Tensor([1, 2]))
    run = TinyJit(lambda: outer.realize(2))
    for kernels in (1, 2):
        assert [run().tolist() for _ in range(3)] == [[3, 5]] * 3
        assert run.why_not_replayed is None and len(run.jit_cache) == kernels
        inner.compute_root()
