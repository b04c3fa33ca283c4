"""Fourier transforms, and reading images between their elements."""

import itertools

import numpy as np
import optional
import pytest
from tensor_cases import pairs

from uopc import GlobalCounters, Tensor, TinyJit


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("n", [1, 2, 33, 251, 257, 400, 514, 4096, 10007])
@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_transforms_of_any_length(n, dtype, error):
    z = normal(2, n, 2).astype(dtype)
    found, wanted = Tensor(z).fft().numpy(), pairs(np.fft.fft(z @ [1, 1j]))
    np.testing.assert_allclose(found, wanted, 0, error * abs(wanted).max())
    np.testing.assert_allclose(Tensor(z[..., 0]).rfft().irfft(n).numpy(), z[..., 0], 0, 5 * error)


@pytest.mark.parametrize("n", [2**16, 2**16 + 1])
def test_a_long_transform_is_not_quadratic(n):
    z = Tensor.randn(n, 2).realize()
    GlobalCounters.reset()
    z.fft().realize()
    assert n < GlobalCounters.global_ops < 1000 * n * np.log2(n)


def test_a_transform_replays():
    spectrum = TinyJit(lambda x: x.rfft().realize())
    for x in normal(4, 100):
        np.testing.assert_allclose(spectrum(Tensor(x)).numpy(), pairs(np.fft.rfft(x)), 0, 1e-12)


def test_grids_match_pytorch():
    torch = optional.package("torch")
    modes = ("bilinear", "bicubic", "nearest"), ("zeros", "border", "reflection"), (False, True)
    arrays = normal(2, 3, 4, 5), normal(2, 6, 3, 2) * 2
    for options in itertools.product(*modes):
        ours = [Tensor(a, requires_grad=True) for a in arrays]
        theirs = [torch.tensor(a, requires_grad=True) for a in arrays]
        found, wanted = (
            Tensor.grid_sample(*ours, *options),
            torch.nn.functional.grid_sample(*theirs, *options),
        )
        count = 1 if options[0] == "nearest" else 2
        slopes = torch.autograd.grad(wanted.square().sum(), theirs[:count])
        both = [found, *found.square().sum().gradient(*ours[:count])], [wanted.detach(), *slopes]
        for a, b in zip(*both, strict=True):
            np.testing.assert_allclose(a.numpy(), b, 0, 1e-11, err_msg=str(options))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_matches_pytorch(mode):
    torch, x = optional.package("torch"), normal(1, 2, 50, 9)
    for size in (4, 7), (31, 20):
        wanted = torch.nn.functional.interpolate(torch.tensor(x), size, mode=mode, antialias=True)
        found = Tensor(x).interpolate(size, mode, antialias=True)
        np.testing.assert_allclose(found.numpy(), wanted, 0, 1e-12)


def test_determinants_of_singular_and_empty_matrices():
    x = Tensor([[1.0, 2.0], [2.0, 4.0]])
    assert x.det().item() == 0 and x.det().gradient(x)[0].isnan().all().item()
    assert Tensor.zeros(2, 0, 0).det().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x.fft(), "last axis of 2"),
        (lambda x: x.rfft(0), "at least 1"),
        (lambda x: x.det(), "square"),
        (lambda x: x.grid_sample(x), "does not suit"),
        (lambda x: x.grid_sample(x[..., :1], padding_mode="wrap"), "padding_mode"),
        (lambda x: x.affine_grid((2, 1, 4, 4)), "cannot map"),
        (lambda x: x.fold((4, 4), 2), "does not hold 9 windows"),
        (lambda x: x.interpolate((2,), "nearest", antialias=True), "antialias needs"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(Tensor.ones(2, 3, 4))
