"""The core as a C library: train.c, linked with no Python."""

import collections
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optional
import pytest
from numpy.testing import assert_allclose

import uopc

CORE = Path(__file__).parents[2] / "csrc"
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-fno-strict-aliasing", "-ffp-contract=off", "-I", CORE]
FLAGS.append(f'-DUOPC_VERSION="{uopc.__version__}"')


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder, compiler = tmp_path_factory.mktemp("library"), optional.program("cc")
    sources = [path for path in CORE.rglob("*.c") if CORE / "bindings" not in path.parents]
    sources.append(Path(__file__).with_name("train.c"))
    objects = [folder / f"{number}.o" for number in range(len(sources))]

    def build(source, target):
        subprocess.check_call([compiler, *FLAGS, "-c", source, "-o", target])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, sources, objects))
    subprocess.check_call([compiler, *objects, "-lm", "-ldl", "-lpthread", "-o", folder / "train"])
    return folder / "train"


@pytest.fixture
def found(program, device):
    lines = collections.defaultdict(list)
    for line in subprocess.check_output([program, device], text=True, timeout=120).splitlines():
        name, _, rest = line.partition(": ")
        lines[name].append(rest)
    return lines


def numbers(lines):
    return np.array(" ".join(lines).split(), float)


def batch(number):
    return ((np.arange(8) * 3 + number) % 5 - 2).reshape(4, 2)


def loss_and_slope(weights, x):
    error = x @ weights - 1
    return error @ error, 2 * error @ x


def test_a_graph_and_its_gradient(found):
    loss, slope = loss_and_slope(np.array([0.5, -1]), batch(0))
    assert_allclose(numbers(found["loss"] + found["slope"]), [loss, *slope])


def test_an_update_of_a_view_shows_in_its_root_and_not_in_an_earlier_value(found):
    assert_allclose(numbers(found["updated"]), (batch(0) + [[0], [10], [0], [0]]).ravel())
    assert_allclose(numbers(found["before"]), batch(0).ravel())


def test_a_step_is_recorded_once_and_replayed(found):
    weights, losses = np.array([0.5, -1]), []
    for number in range(5):
        loss, slope = loss_and_slope(weights, batch(number))
        weights = weights - slope / 32
        losses.append(loss)
    replayed = numbers(found["step"] + found["weights"] + found["grad"])
    assert_allclose(replayed, [*losses, *weights, *slope], rtol=1e-5)
    assert found["calls"] == ["1"]


def test_errors_name_their_causes_and_all_memory_is_given_back(found):
    assert found["error"] == [
        "the arguments are not like those that were recorded",
        "a replay cannot read the value of a tensor",
        "a tensor of dtypes.float with the shape (4, 2) takes 32 bytes, not 4",
        "a captured tensor has been freed or replaced",
    ]
    assert found["bytes"] == ["0"]
