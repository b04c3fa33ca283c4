"""OpenCL under Oclgrind, which checks every access and looks for races."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest

from uopc import Device, Tensor
from uopc.engine.realize import get_kernel

HERE = Path(__file__).parent


@pytest.fixture
def oclgrind(tmp_path):
    """Runs a script whose CL is the simulator, and returns the simulator's complaints."""
    library = Path(optional.program("oclgrind")).parents[1] / "lib/oclgrind/liboclgrind-rt-icd.so"
    (tmp_path / "oclgrind.icd").write_text(f"{optional.file(library)}\n")
    log = tmp_path / "log"
    environment = {
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCLGRIND_LOG": str(log),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_UNIFORM_WRITES": "1",
        "OCLGRIND_CHECK_API": "1",
    }

    def run(script):
        setting = f"import sys, uopc; sys.path[:0] = {[str(HERE), str(HERE.parent)]}\n"
        setting += "assert 'Oclgrind' in uopc.Device['CL'].description\n"
        subprocess.check_call(
            [sys.executable, "-c", setting + script], env=os.environ | environment
        )
        return log.read_text()

    return run


def test_every_kind_of_kernel_is_free_of_races(oclgrind):
    assert oclgrind("import samples; samples.check_all('CL')") == ""


def test_funcs_are_free_of_races(oclgrind):
    script = """from properties import check_funcs
from codegen.test_func import example
uopc.Device.DEFAULT = "CL"
example("leading_zeros")["main"]()
example("many_kernels")["main"]()
example("half_throughput")["main"](5003)
for seed in range(30):
    check_funcs(seed, "CL")"""
    assert oclgrind(script) == ""


def test_sliding_windows_are_free_of_races(oclgrind):
    script = """from codegen.test_func_schedules import *
(*producers, out), expected = chain(3, numbers(21, 40), "CL")
out.tile(x, y, xi, yi, 16, 8).bind(x, "blockIdx.x").bind(y, "blockIdx.y").bind(xi, "threadIdx.x")
for func in producers:
    func.store_at(out, x).compute_at(out, yi)
assert_array_equal(out.realize(expected.shape).numpy(), expected)"""
    assert oclgrind(script) == ""


def test_updates_inside_other_funcs_are_free_of_races(oclgrind):
    script = """from codegen.test_compute_at_updates import *
uopc.Device.DEFAULT = "CL"
for seed in range(11):
    test_updates_inside_a_consumer(seed)
    test_a_producer_inside_an_update(seed)"""
    assert oclgrind(script) == ""


def test_a_race_would_be_found(oclgrind):
    script = """from handbuilt import *
run(compiled("CL", parameter(0).index(integer(0)).store(special("lidx0", 4))), [0])"""
    assert "data race" in oclgrind(script)


def test_packed_halves_are_valid_opencl():
    """No software driver has them, so the source is that for an absent device."""
    x = Tensor(np.ones(1 << 16, np.float16), "CL:99")
    (item,) = ((x + x.flip(0)) * x - x.sqrt()).schedule()
    source = get_kernel(Device["CL:99"].renderer, item.ast).to_program().src
    assert source.count("as_half2") == 6
    options = "-x cl -target spir64 -Xclang -finclude-default-header -fsyntax-only -"
    subprocess.run([optional.program("clang"), *options.split()], input=source.encode(), check=True)
