"""uopc.grad agrees with finite differences, or names what it cannot follow."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import uopc

DATA = np.linspace(0.5, 2, 12).reshape(3, 4)


def differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / 2e-6 for h in steps], x.shape)


def diffuses(u):
    for _ in range(5):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] * u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2])
        u[0], u[:, 1:] = u[1], u[:, :-1]
    return (u * DATA).sum()


def fills(x):
    y, total = np.zeros((2, 4)), 0.0
    y[0] = np.tanh(x).sum(0)
    np.multiply(y[0], x[1], out=y[1])
    for i in range(1, 4):
        y[0, i] = y[0, i - 1] * x[2, i]
        before = total
        total += y[0, i] ** 2
    y[1, 0] = 3
    return total + before + np.sum(y * y)


def branches(x):
    while x.max() < 5:
        x = x * x + 0.3
    return x.min() if x[0, 0] > 100 else np.log(x).mean()


def picks(x):
    x[x > 1.2] *= x[0, 0]
    x[[0, 2], [1, 1]] = x[1, :2] ** 2
    x[x < 0.3] = 0
    return x[x > 0.6].sum() + (x[np.argsort(x[:, 0])] * DATA).sum() + x[[0, 0]].prod()


def reuses(x):
    weights = np.ones((3, 4))
    first = (x * weights).sum()
    weights.fill(2)
    outside = DATA.copy()
    second = (x * x * outside).sum()
    outside[:] = 0
    return first * second + (x * weights).sum()


@pytest.mark.parametrize(
    "function",
    [
        *(diffuses, fills, branches, picks, reuses),
        lambda x: np.linalg.norm(x.T @ DATA - x.T.reshape(3, 4)[0]),
        lambda x: ((x[:, None] - x) ** 2).sum(-1)[1:].std() + np.broadcast_to(x[0], (5, 4)).sum(),
        lambda x: np.array([x[0, 0] * 2, np.sin(x[1, 1]), 1.0]) @ np.asarray(x)[:, 0],
        lambda x: sum(row @ row for row in x) + max(x[0]) + uopc.jit(np.exp)(x).sum(),
        lambda x: np.float64(3),
    ],
)
def test_gradients(function):
    x = np.random.default_rng(0).uniform(0.2, 1.5, (3, 4))
    before = x.copy()
    value, gradient = uopc.value_and_grad(function)(x)
    assert (x == before).all() and type(value) is np.float64 and type(gradient) is np.ndarray
    assert_allclose(value, function(before), 1e-12)
    assert_allclose(gradient, differences(function, x), 1e-5, 1e-7)


def test_several_arguments_and_containers():
    def loss(parameters, x, scale):
        return (x @ parameters["w"] + parameters["b"]).sum() * scale

    parameters = {"w": np.ones(4, np.float32), "b": 0.5}
    of_parameters, of_scale = uopc.grad(loss, (0, 2))(parameters, DATA, 2.0)
    assert_allclose(of_parameters["w"], np.float32(2 * DATA.sum(0)), 1e-6, strict=True)
    assert of_parameters["b"] == 6 and of_scale == pytest.approx(DATA.sum() + 1.5)


def writes_outside(x):
    outside = DATA * 0
    outside += x
    return outside.sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: math.exp(x.sum()), "float"),
        (lambda x: np.float64(x.tolist()[0][0]), "tolist"),
        (lambda x: np.linalg.eigvals(x[:, :3]).real.sum(), "eigvals"),
        (lambda x: np.abs(x * 1j).sum(), "mul"),
        (lambda x: np.polynomial.Polynomial(x[0])(2.0), "plain ndarray"),
        (lambda x: (DATA * 0).__setitem__(..., x), "plain ndarray"),
        (lambda x: np.asarray(memoryview(x)).sum(), "plain ndarray"),
        (lambda x: pickle.loads(pickle.dumps(x)).sum(), "pickling"),
        (lambda x: np.put(np.zeros(12), np.arange(12), x * 0), "put"),
        (writes_outside, "did not make"),
        (lambda x: x * 2, "one float"),
        (lambda x: uopc.grad(np.sum)(x).sum(), "inside another"),
    ],
)
def test_what_would_lose_a_gradient_is_named(function, message):
    with pytest.raises(TypeError, match=message):
        uopc.grad(function)(DATA)


def test_many_lent_arrays_leave_the_gradient_alone():
    def loss(x):
        lent = [memoryview(np.ones(2)) for _ in range(100)]
        return (x * len(lent)).sum()

    assert (uopc.grad(loss)(DATA) == 100).all()


def test_a_program_that_once_failed_to_compile_has_a_gradient(monkeypatch):
    def loss(x):
        return (x * x).sum()

    x = np.arange(37.0)
    with monkeypatch.context() as patch:
        patch.setattr("uopc._numpy.door.translated", lambda *_: 1 / 0)
        assert uopc.jit(loss)(x) == loss(x)
    assert_allclose(uopc.grad(loss)(x), 2 * x)


def test_integers_have_no_gradient():
    with pytest.raises(TypeError, match="not int64"):
        uopc.grad(np.sum)(np.arange(3))
