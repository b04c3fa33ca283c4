"""Losses and their gradients, against formulas and against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import package

from uopc import Tensor, dtypes

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 5, 4, 3), np.float32)
CHANCES = RNG.uniform(0.1, 0.9, X.shape).astype(np.float32)
LABELS = RNG.integers(0, 4, (5, 3))
WEIGHT = np.float32([0.5, 2, 0, 1])
REDUCTIONS = "mean", "sum", "none"


def check_against_pytorch(name, targets, **options):
    torch = package("torch")

    def run(make, loss):
        x = make(X, requires_grad=True)
        given = {k: make(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
        result = loss(x, make(targets), **given)
        result.sum().backward()
        return result.detach().numpy(), x.grad.numpy()

    ours = run(Tensor, getattr(Tensor, name))
    theirs = run(torch.tensor, getattr(torch.nn.functional, name))
    for got, expected in zip(ours, theirs, strict=True):
        assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_distances_are_pytorchs(name, reduction):
    targets = Y.copy()
    targets[0], targets[1] = X[0], X[1] + 1  # at the corners
    check_against_pytorch(name, targets, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["even", "weighted"])
def test_cross_entropy_is_pytorchs(weight, smoothing, reduction):
    options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
    check_against_pytorch("cross_entropy", CHANCES, **options)
    check_against_pytorch("cross_entropy", LABELS, ignore_index=1, **options)
    check_against_pytorch("cross_entropy", np.where(LABELS == 3, -100, LABELS), **options)


def test_losses_follow_their_formulas(device):
    x, y = Tensor([1.0, -2.0, 0.5], device), Tensor([0, 1, 0], device)
    assert x.mse_loss(y, "none").tolist() == [1, 9, 0.25]
    assert x.l1_loss(y).item() == 1.5
    assert x.huber_loss(y, "none", delta=2).tolist() == [0.5, 4, 0.125]
    logits = Tensor([[1.0, 3.0], [1.0, 1.0], [4.0, 1.0]], device).log()
    loss = logits.cross_entropy([1, 0, 7], weight=[3.0, 1.0], ignore_index=7)
    assert_allclose(loss.item(), -(np.log(0.75) + 3 * np.log(0.5)) / 4, rtol=1e-6)


def test_a_half_loss_is_summed_in_32_bits():
    x = Tensor([300.0, 0, 0, 0], dtype=dtypes.half)
    loss = x.mse_loss(x.zeros_like())
    assert (loss.dtype, loss.item()) == (dtypes.half, np.float16(22500))


@pytest.mark.parametrize("shape", [(), (3,), (5, 1, 1), (1, 4, 3)])
@pytest.mark.parametrize("name", ["mse_loss", "binary_crossentropy", "binary_crossentropy_logits"])
def test_targets_are_broadcast(name, shape):
    loss, targets = getattr(Tensor(CHANCES), name), Tensor(np.resize(CHANCES, shape))
    assert_allclose(loss(targets).item(), loss(targets.expand(X.shape)).item(), rtol=1e-6)


def test_labels_are_broadcast():
    loss, labels = Tensor(X).sparse_categorical_crossentropy, Tensor([[0, 2, -1, 1]])
    assert_allclose(loss(labels).item(), loss(labels.expand(5, 4)).item(), rtol=1e-6)


def test_mistakes_are_named():
    x = Tensor(X)
    with pytest.raises(ValueError, match="each value with every target"):
        Tensor.ones(4, 1).mse_loss(Tensor.ones(4))
    with pytest.raises(ValueError, match="do not suit the classes"):
        x.cross_entropy(Tensor(LABELS), weight=Tensor.ones(3))
    with pytest.raises(ValueError, match="ignore_index needs labels"):
        x.cross_entropy(Tensor(CHANCES), ignore_index=0)
    with pytest.raises(ValueError, match="delta"):
        x.huber_loss(x, delta=0)
