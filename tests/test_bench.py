"""The benchmarks check what they time, and wait for it. No time is judged here."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from optional import package

import uopc

BENCH = Path(__file__).parents[1] / "bench"


@pytest.fixture
def timing(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    return importlib.import_module("timing")


def measured(timing, sides, reference, **fields):
    workload = timing.Workload("job", sides, reference, [(8,)], **fields)
    return timing.measure(workload, {}, timing.Pace(1, 0, 0))


def script(name, *arguments):
    command = [sys.executable, BENCH / f"{name}.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("wrong", [lambda x: x * 1.01, lambda x: x[1:], lambda x: x * np.nan])
def test_a_wrong_result_is_not_timed(timing, wrong):
    sides = {"ours": lambda x: x.copy, "peer": lambda x: lambda: wrong(x)}
    with pytest.raises(AssertionError, match="job, in peer: the"):
        measured(timing, sides, "ours")


def test_later_runs_are_checked_too(timing):
    sides = {"ours": lambda x: iter([x, x, -x]).__next__}
    with pytest.raises(AssertionError, match="job, in ours: the result is wrong"):
        measured(timing, sides, lambda x: x.copy, checked_runs=3)


def test_a_run_may_time_itself(timing):
    sides = {"ours": lambda x: lambda: timing.Timed(x, 6.0)}
    assert measured(timing, sides, lambda x: x.copy, repeats=3)["ours"].seconds == 2.0


def test_each_run_is_waited_for(timing, monkeypatch):
    events = []

    def run(x):
        events.append("run")
        return uopc.Tensor(x).realize()

    monkeypatch.setattr(uopc.device.Compiled, "synchronize", lambda _: events.append("wait"))
    measured(timing, {"ours": lambda x: lambda: run(x)}, lambda x: x.copy)
    assert events == ["run", "wait"] * 2


def test_jax_is_waited_for(timing):
    x = package("jax").numpy.ones((512, 512))
    assert timing.timed(lambda: x @ x @ x).result.is_ready()


def test_two_builds_are_compared_on_the_workloads_that_are_named():
    patterns = "first result", "blur: uint16, tiled"
    done = script("against", Path(uopc.__file__).parents[1], *patterns, "--rounds=1")
    assert done.returncode == 0, done.stderr
    assert [line.split("  ")[0] for line in done.stdout.splitlines() if " MiB" in line] == [
        "latency/first result in a process",
        "func/blur: uint16, tiled",
    ]
    assert done.stdout.splitlines()[-3].split()[:2] == ["all", "2"]


def test_builds_that_disagree_are_not_compared(tmp_path):
    shutil.copytree(Path(uopc.__file__).parent, tmp_path / "uopc")
    with open(tmp_path / "uopc" / "__init__.py", "a") as file:
        file.write("Tensor.sum = Tensor.max\n")
    assert "the result is wrong" in script("against", tmp_path, "full sum: 100003").stderr


def test_mistaken_arguments_are_named(tmp_path):
    assert "no workload's name matches absent" in script("arrays", "absent").stderr
    assert "has no uopc with a built core" in script("against", tmp_path).stderr
