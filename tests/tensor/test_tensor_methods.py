"""Every case of tensor_cases.py, against NumPy, finite differences and PyTorch."""

import numpy as np
import pytest
from optional import package
from tensor_cases import CASES, evaluate

from uopc import Tensor, dtypes

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.ours)


def ours(case, inputs):
    return evaluate(case.ours, inputs, Tensor=Tensor, lift=Tensor)


def computed(tensors):
    """In one schedule, because a C compiler takes about as long for many kernels as for one."""
    if tensors:
        Tensor.realize(*tensors)
    return [tensor.numpy() for tensor in tensors]


def with_numpy(case, arrays):
    with np.errstate(all="ignore"):
        return [np.asarray(array) for array in evaluate(case.numpy, arrays, lift=np.asarray)]


def assert_all_close(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=False)


def random_like(arrays, seed):
    random = np.random.default_rng(seed)
    return [random.standard_normal(array.shape) for array in arrays]


def weighted_sum(results, lift):
    """One number that depends on every float result, or None."""
    pairs = zip(results, random_like(results, 1), strict=True)
    terms = [(a * lift(weights)).sum() for a, weights in pairs if a.is_floating_point()]
    return sum(terms) if terms else None


def derivatives(case, arrays):
    """The gradients, and the gradients of a weighted sum of those."""
    inputs = [Tensor(array) for array in arrays]
    total = weighted_sum(ours(case, inputs), Tensor)
    if total is None:
        return [], []
    first = total.gradient(*inputs)
    both = computed(first + weighted_sum(first, Tensor).gradient(*inputs))
    return both[: len(first)], both[len(first) :]


differentiable = pytest.mark.parametrize(
    "case",
    [c for c in CASES if weighted_sum(ours(c, map(Tensor, c.arrays())), Tensor) is not None],
    ids=lambda case: case.ours,
)


@every_case
def test_values(case, device):
    results = ours(case, [Tensor(array.astype(np.float32)) for array in case.arrays()])
    assert all(r.dtype is dtypes.float32 for r in results if r.is_floating_point())
    assert_all_close(computed(results), with_numpy(case, case.arrays()), 2e-5)


@every_case
def test_doubles_keep_their_precision(case):
    results = ours(case, [Tensor(array) for array in case.arrays()])
    assert_all_close(computed(results), with_numpy(case, case.arrays()), 1e-13)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_short_floats_stay_short(dtype):
    for case in CASES:
        results = ours(case, [Tensor(array, dtype=dtype) for array in case.arrays()])
        assert all(r.dtype is dtype for r in results if r.is_floating_point()), case.ours


@differentiable
def test_two_orders_of_gradient_match_finite_differences(case):
    arrays, step = case.arrays(), 1e-6
    direction = random_like(arrays, 1)
    ends = [
        [array + sign * step * d for array, d in zip(arrays, direction, strict=True)]
        for sign in (1, -1)
    ]
    first, second = derivatives(case, arrays)
    high, low = (weighted_sum(ours(case, map(Tensor, end)), Tensor).item() for end in ends)
    slope = sum((gradient * d).sum() for gradient, d in zip(first, direction, strict=True))
    assert slope == pytest.approx((high - low) / (2 * step), rel=1e-6, abs=1e-6)
    high, low = (derivatives(case, end)[0] for end in ends)
    assert_all_close(second, [(a - b) / (2 * step) for a, b in zip(high, low, strict=True)], 1e-5)


@every_case
def test_values_and_gradients_match_pytorch(case):
    torch, arrays = package("torch"), case.arrays()
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    results = evaluate(case.torch, inputs, torch=torch, F=torch.nn.functional, lift=torch.tensor)
    expected = [result.detach().numpy() for result in results]
    assert_all_close(computed(ours(case, map(Tensor, arrays))), expected, 1e-12)
    if (total := weighted_sum(results, torch.tensor)) is not None:
        gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
        assert_all_close(derivatives(case, arrays)[0], [g.numpy() for g in gradients], 1e-9)


VIEWS = (
    "diagonal",
    "unflatten",
    "split",
    "chunk",
    "unfold",
    "shrink_to",
    "rearrange",
    "x[1, ...",
    "x[::-1",
)


def test_results_do_not_follow_later_updates_of_the_inputs():
    for case in CASES:
        if not any(name in case.ours for name in VIEWS):
            inputs = [Tensor(array) for array in case.arrays()]
            results = ours(case, inputs)
            for tensor in inputs:
                tensor += 1
            assert_all_close(computed(results), with_numpy(case, case.arrays()), 1e-13)
