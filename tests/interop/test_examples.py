"""The tour, and the examples that run in several processes of this machine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from optional import package, program

import uopc
from uopc.nn.state import safe_load

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(uopc.__file__).parents[1]))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def run(example, *arguments, launcher=()):
    command = [*launcher, sys.executable, DOCS / "examples" / example, *arguments]
    return subprocess.check_output(command, text=True, timeout=300)


def test_the_tour_runs_and_shows_its_pictures():
    client = package("nbclient").NotebookClient
    notebook = package("nbformat").read(DOCS / "tour.ipynb", 4)
    client(notebook, timeout=300).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    pages = "".join(data.get("text/html", "") for data in shown)
    assert any("image/svg+xml" in data for data in shown)
    assert "<iframe" in pages and "<table" in pages and "Source for" in pages


def test_a_jitted_function_runs_on_a_dask_cluster():
    package("distributed")
    assert run("dask_blocks.py") == "7 blocks match NumPy\n"


def test_two_ranks_train_as_one_process_does(monkeypatch):
    package("mpi4py")
    monkeypatch.setenv("UCX_TLS", "self,sm")  # shared memory, and no network
    monkeypatch.setenv("HYDRA_LOCALHOST", "127.0.0.1")
    for ranks in "12":
        printed = run("data_parallel.py", ranks, launcher=[program("mpiexec"), "-n", ranks])
        first, last = map(float, re.findall(rf"loss (.*), ranks: {ranks}", printed))
        assert last < first / 20
    one, two = safe_load("1"), safe_load("2")
    assert len(one) == len(two) == 4
    for name in one:
        assert_allclose(two[name].numpy(), one[name].numpy(), atol=1e-4)
