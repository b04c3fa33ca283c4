"""The pytest plugin and the runner for tinygrad's programs, each used from another project."""

import os
import re
import subprocess
import sys
import textwrap
from importlib import metadata
from pathlib import Path

import pytest

import uopc

IS_INSTALLED = bool(metadata.entry_points(group="pytest11", name="uopc"))


@pytest.fixture
def python(tmp_path):
    """Writes files into a new folder, and runs Python there, with no C compiler."""

    def run(*arguments, status=0, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        settings = {"PYTHONPATH": str(Path(uopc.__file__).parents[1]), "DEV": "INTERP"}
        settings |= {"UOPC_CC": "no-such-compiler", "PYTEST_ADDOPTS": "", "COLUMNS": "200"}
        settings |= {"PYTEST_PLUGINS": "" if IS_INSTALLED else "pytest_uopc"}
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


DOWNSTREAM = """
    import pytest
    from uopc import Device, Tensor

    def test_sum(uopc_device):
        total = Tensor([1, 2]).sum()
        assert total.device == uopc_device and total.item() == 3

    @pytest.mark.parametrize("uopc_device", ["interp:2"], indirect=True)
    def test_own_choice(uopc_device):
        assert Device.DEFAULT == "INTERP:2"

    def test_the_default_is_restored():
        assert Device.DEFAULT == "INTERP"
"""


def test_the_plugin_imports_nothing_until_it_is_used(python):
    inert = """
        import sys
        def test_inert():
            assert "pytest_uopc" in sys.modules and "uopc" not in sys.modules
    """
    assert "1 passed" in python("-m", "pytest", test_inert=inert)


def test_the_fixture_gives_the_chosen_devices_and_skips_absent_ones(python):
    output = python("-m", "pytest", "-v", test_it=DOWNSTREAM)
    assert re.findall(r"test_sum\[(.*)\] (\w+)", output) == [("INTERP", "PASSED")]
    choice = "--uopc-device=interp:1, clang", "--uopc-device=Interp:1"
    output = python("-m", "pytest", "-v", "-rs", *choice)
    assert re.findall(r"sum\[(.*)\] (\w+)", output) == [
        ("INTERP:1", "PASSED"),
        ("CLANG", "SKIPPED"),
    ]
    assert re.search("CLANG is absent: .*no-such-compiler", output)
    assert "3 passed, 1 error" in python("-m", "pytest", *choice, "--uopc-require", status=1)
    output = python("-m", "pytest", "--collect-only", "--uopc-device=all")
    assert re.findall(r"test_sum\[(.*)\]", output) == list(uopc.Device)
    assert "ABACUS" in python("-m", "pytest", "--uopc-device=abacus", status=4).upper()


PROGRAM = """
    import sys
    import tinygrad.engine.jit
    import uopc
    from tinygrad import Tensor
    from tinygrad.function import function
    from tinygrad.helpers import getenv
    from tinygrad.uop.ops import AxisType, KernelInfo, Ops, UOp
    from tinygrad.uop.symbolic import symbolic

    assert tinygrad.function is function and UOp is uopc.UOp
    assert Tensor is uopc.Tensor and tinygrad.engine.jit is uopc.engine.jit
    assert uopc.__spec__.name == "uopc" and uopc.helpers.__spec__.name == "uopc.helpers"
    if __name__ == "__main__":
        print(Tensor([1, 2]).sum().item(), sys.argv[1:])
        sys.exit(7)
"""


def test_the_runner_runs_a_script_or_a_module_with_its_arguments(python):
    expected = "3 ['-m', '--help', 'a b']\n"
    arguments = "-m", "--help", "a b"
    assert python("-m", "uopc", "run", "old.py", *arguments, status=7, old=PROGRAM) == expected
    assert python("-m", "uopc", "run", "-m", "old", *arguments, status=7) == expected


def test_a_script_imports_its_neighbours(python, tmp_path):
    (tmp_path / "inner").mkdir()
    files = {"inner/main": "import beside", "inner/beside": "print('found')"}
    assert python("-m", "uopc", "run", "inner/main.py", **files) == "found\n"


def test_the_runner_names_what_is_missing(python):
    assert "no file 'gone.py'" in python("-m", "uopc", "run", "gone.py", status=2)
    output = python("-m", "uopc", "run", "old.py", status=1, old="import tinygrad.viz.serve")
    assert "there is no module uopc.viz" in output


def test_a_suite_runs_with_its_conftest(python):
    files = {"conftest": PROGRAM, "test_it": DOWNSTREAM.replace("from uopc", "from tinygrad")}
    assert "3 passed" in python("-m", "pytest", "--uopc-as-tinygrad", **files)
