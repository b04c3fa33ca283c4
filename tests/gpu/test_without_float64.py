"""A float32 program needs no float64, which METAL's renderer refuses."""

from fractions import Fraction

import numpy as np
import pytest
import tensor_cases

from uopc import Device, Tensor, dtypes
from uopc._tensor import creation
from uopc.engine.realize import get_kernel
from uopc.ops import Ops


def render(*results):
    for item in Tensor.schedule(*(x.contiguous() for x in results if isinstance(x, Tensor))):
        if item.ast.op is Ops.SINK:
            assert "f64" not in get_kernel(Device["METAL"].renderer, item.ast).to_program().src


@pytest.mark.parametrize("case", tensor_cases.CASES, ids=lambda case: case.ours)
def test_every_method(case, monkeypatch):
    def lift(array):
        array = np.asarray(array)
        return Tensor(array.astype(np.float32) if array.dtype == np.float64 else array, "CPU")

    monkeypatch.setattr(creation, "is_dtype_supported", lambda *_: False)
    inputs = list(map(lift, case.arrays()))  # on the host, since some methods read values
    render(*tensor_cases.evaluate(case.ours, inputs, Tensor=Tensor, dtypes=dtypes, lift=lift))


@pytest.mark.parametrize("maker", ["rand", "randn", "randint", "uniform", "normal", "randperm"])
def test_random_numbers(maker):
    render(getattr(Tensor, maker)(9, device="CPU"))


@pytest.mark.parametrize(
    ("maker", "arguments", "dtype"),
    [
        ("arange", (-1, 1, 0.1), "float32"),
        ("arange", (1e4, -3, -0.37), "float32"),
        ("arange", (0.5, 0), "float32"),
        ("arange", (0, 9, 0.7), "float16"),
        ("linspace", (-1, 1, 7), "float32"),
        ("linspace", (1e-30, 3e38, 1001), "float32"),
        ("linspace", (3e-30, 1e-33, 12), "float32"),
        ("linspace", (2, 5, 1), "float32"),
        ("linspace", (2, 2, 3), "float32"),
        ("linspace", (0, 10, 4), "int32"),
        ("linspace", (10, -3, 4), "int8"),
    ],
)
def test_progressions_have_the_values_that_float64_gives(maker, arguments, dtype, monkeypatch):
    def made(device):
        return getattr(Tensor, maker)(*arguments, dtype=dtype, device=device)

    render(made("METAL"))
    expected = made("CPU").numpy()
    monkeypatch.setattr(creation, "is_dtype_supported", lambda *_: False)
    np.testing.assert_array_equal(made("CPU").numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("start", "stop", "steps"),
    [(0, 2**40, 2**18 + 1), (0, 10**15, 100001), (-(10**15), 7, 9998), (-(2**63), 2**62, 7)],
)
def test_integer_progressions_are_exact(start, stop, steps, monkeypatch):
    monkeypatch.setattr(creation, "is_dtype_supported", lambda *_: False)
    exact = [int(start + Fraction((stop - start) * i, steps - 1)) for i in range(steps)]
    assert Tensor.linspace(start, stop, steps, dtype="int64", device="CPU").tolist() == exact
