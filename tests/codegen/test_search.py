"""BEAM looks for faster schedules, and changes no result."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uopc import Context, GlobalCounters, Tensor, Variable

LINE = re.compile(r"searching \w+ +(\d+) schedules: +([\d.]+) us -> +([\d.]+) us\n")


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def test_a_search_shows_progress_and_ends_no_worse_than_the_default(capsys):
    a, b = whole_numbers(37, 53), whole_numbers(53, 41)
    product = (Tensor(a, "CPU").realize() @ Tensor(b, "CPU").realize()).relu()
    kernels = GlobalCounters.kernel_count
    with Context(BEAM=2):
        assert_array_equal(product.numpy(), np.maximum(a @ b, 0))
    assert GlobalCounters.kernel_count == kernels + 1
    progress = capsys.readouterr().err
    ((tried, default, best),) = LINE.findall(progress)
    assert progress.count("\r") > 1 and int(tried) > 5 and 0 < float(best) <= float(default)


@pytest.mark.parametrize("name", ["CPU", "INTERP"])
def test_updates_and_symbolic_sizes_are_searched_too(name):
    data, length = whole_numbers(5, 9), Variable("length", 1, 9)
    x = Tensor(data, name)
    with Context(BEAM=1):
        x[1:3] = 7
        assert_array_equal(x[:, : length.bind(6)].sum(1).numpy()[1:4], [42, 42, data[3, :6].sum()])


def test_choices_are_saved_for_other_processes(tmp_path):
    program = (
        "from uopc import Tensor; print(Tensor.arange(600).reshape(20, 30).sum(0).max().item())"
    )
    settings = os.environ | {"BEAM": "1", "DEV": "CPU", "UOPC_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", program], env=settings, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stdout == second.stdout == "6280\n"
    assert "searching" in first.stderr and not second.stderr


@pytest.mark.parametrize("width", [-1, 1001])
def test_an_impossible_width_is_refused(width):
    with Context(BEAM=width), pytest.raises(ValueError, match="BEAM must be from 0 to 1000"):
        (Tensor([1]) + 1).realize()
