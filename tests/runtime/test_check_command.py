"""`python -m uopc check`."""

import re
import sys

import numpy as np
import pytest

from uopc import Device, Tensor, dtypes
from uopc.__main__ import main
from uopc._check import report
from uopc._check.cases import Case

VALUES = (np.array([1.0, 2.0]),)


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["uopc", "check", *arguments])
        return main(), capsys.readouterr().out

    return run


@pytest.fixture
def only(monkeypatch):
    monkeypatch.setattr(report, "SPEEDS", {})
    return lambda topic: monkeypatch.setattr(report, "TOPICS", {topic: report.TOPICS[topic]})


def totals(text):
    row = re.search(r"^all +(.*)", text, re.MULTILINE)[1]
    return dict(zip(report.OUTCOMES, map(int, row.split()), strict=True))


def test_the_cpu_passes(check):
    status, text = check("cpu", "--seconds", "1e6")
    assert status == 0 and totals(text)["right"] == sum(totals(text).values()) > 600
    assert Device["CPU"].description in text and "GFLOP/s" in text and "\npassed" in text


def test_a_maximum_that_drops_nan_is_found(check, only, monkeypatch):
    right = Tensor.maximum
    monkeypatch.setattr(
        Tensor, "maximum", lambda x, y: (x < y).where(y, x) if x.device == "CPU" else right(x, y)
    )
    only("ops")
    status, text = check("CPU", "--seconds", "1e6")
    assert status == 1 and totals(text)["wrong"] == 4 and "\nFAILED" in text
    assert re.search(r"wrong: maximum in float32: .* differ; .*, for ", text)


def test_a_wrong_product_is_not_timed(monkeypatch):
    monkeypatch.setattr(Tensor, "__matmul__", lambda x, y: x.matmul(y.T))
    with pytest.raises(ArithmeticError, match="64 x 64"):
        report.SPEEDS["float16 matmul"]("CPU", 0)


def test_what_had_no_time_is_counted(check):
    status, text = check("CPU", "--seconds", "1e-9")
    assert status == 1 and totals(text)["not reached"] == sum(totals(text).values())
    assert "\nincomplete" in text


@pytest.mark.parametrize("arguments", [["NOWHERE"], ["CUDA:99"], ["CPU", "--seconds", "0"]])
def test_a_bad_request_is_no_pass(check, arguments):
    with pytest.raises(SystemExit, match="2"):
        check(*arguments)


def test_a_lacking_dtype_is_neither_wrong_nor_an_error(monkeypatch):
    monkeypatch.setattr(Device["CPU"].renderer, "supported_dtypes", lambda: {dtypes.float32})
    for dtype in dtypes.float64, dtypes.float32:
        case = Case("widen", dtype, Tensor.double, VALUES)
        assert report.judge(case, "CPU") == ("unsupported", "float64")


def test_an_exception_is_an_error():
    case = Case("reshape", dtypes.float32, lambda x: x.reshape(2 + (x.device == "CPU")), VALUES)
    outcome, detail = report.judge(case, "CPU")
    assert outcome == "error" and detail.startswith("TensorError")


@pytest.mark.parametrize(
    ("found", "expected", "epsilons", "agrees"),
    [
        (1 + 2**-23, 1, 0, False),
        (1 + 2**-23, 1, 1, True),
        (1 + 2**-22, 1, 1, False),
        (-0.0, 0.0, 8, False),
        (0.0, 1e-40, 0, True),
        (0.0, 1e-37, 8, False),
        (np.nan, np.nan, 0, True),
        (np.nan, 1, 8, False),
        (3e38, np.inf, 8, False),
    ],
)
def test_what_counts_as_agreement(found, expected, epsilons, agrees):
    case = Case("neg", dtypes.float32, Tensor.neg, VALUES, epsilons)
    assert report.agreement(case, case.dtype, np.array(found), np.array(expected)) == agrees
