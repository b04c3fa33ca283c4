"""The table of bench/ops.py covers Tensor, and its report says what its times say."""

import importlib
import json
import re

import pytest
from test_bench import script, timing  # noqa: F401

from uopc import Tensor


@pytest.fixture
def cases(timing):  # noqa: F811
    return importlib.import_module("op_cases")


def test_each_method_has_a_line_or_a_reason(cases):
    public = {name for name in dir(Tensor) if not name.startswith("_")}
    timed = {name for line in cases.LINES for name in re.findall(r"\.(\w+)", line.code["uopc"])}
    assert public - timed - set(cases.UNTIMED) == set()
    assert set(cases.UNTIMED) <= public


def test_cases_have_names_of_their_own(cases):
    assert len({workload.name for workload in cases.WORKLOADS}) == len(cases.WORKLOADS)


def test_a_batch_is_checked_and_skips_the_sides_that_are_known(cases, timing):  # noqa: F811
    (update,) = (each.beside("NumPy") for each in cases.WORKLOADS if each.name == "x += y: 16 x 64")
    update, pace = update._replace(reference="NumPy"), timing.Pace(1, 0, 0)
    found = timing.measure_batch([update], pace, {update.name: ["NumPy"]})
    assert list(found[update.name]) == ["uopc"]
    wrong = update._replace(sides={**update.sides, "uopc": lambda: lambda: Tensor.ones(16, 64)})
    with pytest.raises(AssertionError, match="in uopc: the result is wrong"):
        timing.measure_batch([wrong], pace, {update.name: ["NumPy"]})


def test_only_a_long_case_is_a_loss(tmp_path):
    times = {
        "short": {"uopc": 4e-6, "NumPy": 1e-6},
        "lost": {"uopc": 2e-3, "PyTorch": 9e-3, "NumPy": 1e-3},
        "won": {"uopc": 1e-3, "PyTorch": 8e-3},
    }
    (tmp_path / "times.json").write_text(json.dumps(times))
    table, means, losses = re.split(
        "geometric mean|are under", script("ops", "--load", tmp_path / "times.json").stdout
    )
    assert re.findall("short|lost|won", table) == ["short", "lost", "won"]
    assert re.search(r"all +3 +1.00", means) and re.search(r"over 100 us +2 +2.00", means)
    assert re.findall("short|lost|won", losses) == ["lost"]
