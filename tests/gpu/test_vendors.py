"""CUDA, PTX and HIP with no GPU: against the vendors' headers and compilers, and on doubles."""

import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optional
import pytest

from uopc import Device, Tensor
from uopc.device import CompileError
from uopc.engine.realize import get_kernel
from uopc.runtime.support.hip_comgr import compile_hip

HERE = Path(__file__).parent
DOUBLES, CSRC = HERE / "doubles", HERE.parents[1] / "csrc"
HIP_HEADER = "/usr/include/hip/hip_runtime_api.h"

# Two types pass alike if they have one size and go in one kind of register. What a pointer leads to
# must have one size too, unless our side leaves that open.
COMPARISON = """
#include <cstddef>
#include <cstdint>
#include <type_traits>
template <class Ours, class Theirs> constexpr bool alike() {
  using Pointee = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) return std::is_same_v<Ours, Theirs>;
  else if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<Pointee>)
    return std::is_pointer_v<Theirs> && alike<Pointee, std::remove_pointer_t<Theirs>>();
  else return sizeof(Ours) == sizeof(Theirs) &&
              std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}
template <class R, class... A> struct Like {
  template <class S, class... B> static constexpr bool is(S (*)(B...)) {
    if constexpr (sizeof...(A) != sizeof...(B)) return false;
    else return alike<R, S>() && (alike<A, B>() && ...);
  }
};
#define FUNCTION(result, name, ...) static_assert(Like<result, __VA_ARGS__>::is(name), #name);
#define CONSTANT(name, value) if ((intptr_t)name != value) return 1;
#define SAME_PLACE(a, b) \\
  static_assert(offsetof(KernelNode, a) == offsetof(CUDA_KERNEL_NODE_PARAMS_v1, b));
"""

CUDA_TABLES = """
#define TWINS(name, cuda, hip, ...) FUNCTION(int, cuda, __VA_ARGS__)
#include "runtime/gpu/twins.def"
#include "runtime/gpu/cuda.def"
#include "runtime/gpu/nvrtc.def"
#include "runtime/gpu/cuda_node.h"
static_assert(sizeof(KernelNode) == sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
SAME_PLACE(function, func) SAME_PLACE(groups, gridDimX) SAME_PLACE(threads, blockDimX)
SAME_PLACE(dynamic_shared_bytes, sharedMemBytes) SAME_PLACE(arguments, kernelParams)
"""

HIP_TABLES = """
#define TWINS(name, cuda, hip, ...) FUNCTION(int, hip, __VA_ARGS__)
#include "runtime/gpu/twins.def"
#include "runtime/gpu/hip.def"
#include "runtime/gpu/comgr.def"
"""


def cuda_headers():
    folder = Path(optional.program("ptxas")).resolve().parents[1] / "include"
    return [optional.file(folder / name) for name in ("cuda.h", "nvrtc.h")]


def agrees(folder, headers, tables):
    macros = "__CUDA_API_VERSION_INTERNAL __HIP_PLATFORM_AMD__ CL_TARGET_OPENCL_VERSION=120"
    macros += " __HIP_DISABLE_CPP_FUNCTIONS__"
    command = [optional.program("g++"), "-xc++", "-", "-std=c++17", "-o", folder / "check"]
    command += ["-I", CSRC, *(f"-D{macro}" for macro in macros.split())]
    includes = "".join(f'#include "{optional.file(header)}"\n' for header in headers)
    source = f"{includes}{COMPARISON}int main() {{\n{tables}\n}}"
    return not (
        subprocess.run(command, input=source.encode()).returncode
        or subprocess.run([folder / "check"]).returncode
    )


def test_declarations_agree_with_nvidias_headers(tmp_path):
    assert agrees(tmp_path, cuda_headers(), CUDA_TABLES)


def test_declarations_agree_with_amds_headers(tmp_path):
    assert agrees(tmp_path, [HIP_HEADER, "/usr/include/amd_comgr.h"], HIP_TABLES)


def test_declarations_agree_with_opencls_header(tmp_path):
    headers = ["/usr/include/CL/opencl.h"]
    assert agrees(tmp_path, headers, '#include "runtime/gpu/opencl.def"')
    for wrong in ("CONSTANT(CL_DEVICE_NAME, 1)", "FUNCTION(int, clFinish, unsigned)"):
        assert not agrees(tmp_path, headers, wrong)


def in_parallel(function, items):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


@pytest.fixture(scope="module")
def doubles(tmp_path_factory):
    """The folder that has the doubles, and that gets the source of every kernel that they load."""
    folder, compiler = tmp_path_factory.mktemp("doubles"), optional.program("g++")
    optional.file(HIP_HEADER)
    builds = {
        "libcuda.so.1": ["-std=c++20", "-I", cuda_headers()[0].parent, "cuda.cpp"],
        "libamdhip64.so.7": ["-std=c++20", "hip.cpp"],
        "libnvrtc.so.13": ["-xc", "compilers.c"],
        "libamd_comgr.so.3": ["-xc", "compilers.c"],
    }
    in_parallel(
        lambda name: subprocess.check_call(
            [compiler, "-shared", "-fPIC", *builds[name], "-o", folder / name], cwd=DOUBLES
        ),
        builds,
    )
    return folder


def environment_of(doubles):
    return {
        "LD_LIBRARY_PATH": os.pathsep.join([str(doubles), os.getenv("LD_LIBRARY_PATH", "/lib")]),
        "DOUBLES_SOURCES": str(doubles),
        "DOUBLES_PYTHON": sys.executable,
        "DOUBLES_TRANSLATOR": str(DOUBLES / "translate.py"),
        "PYTEST_ADDOPTS": "-qs -p no:cacheprovider --tb=short",
    }


def run_on_doubles(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "pytest", *arguments],
        env=os.environ | environment_of(folder),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture(scope="module")
def outcomes(doubles):
    """Of every op on every type, every kind of kernel, and the tests of the runtime."""
    files = [
        "../codegen/test_arithmetic.py",
        "../codegen/test_func.py",
        "test_gpu_schedules.py",
        "test_products.py",
        "test_collectives.py",
        "test_gpu_runtime.py",
        "on_doubles.py",
        "dlpack_on_doubles.py",
    ]
    chosen = "(in_kernels and -8-) or kind_of_kernel[ or largest_tiles or _runtime or on_doubles"
    chosen += " or _example[ or staged_products"
    chosen += " or kinds_of_float"

    def run(name):
        # PTX has no way to compile several kernels at once.
        wanted = f"({chosen}) and not seventy" if name == "PTX" else chosen
        return run_on_doubles(doubles, "--device", name, "-k", wanted, *(HERE / x for x in files))

    names = ["PTX", "CUDA", "HIP"]
    return dict(zip(names, in_parallel(run, names), strict=True))


def sources(doubles, language):
    found = sorted(doubles.glob(f"*.{language}"))
    assert len(found) > 26
    return found


@pytest.mark.parametrize("name", ["CUDA", "PTX", "HIP"])
def test_the_device_works_on_its_doubles(outcomes, name):
    assert outcomes[name].returncode == 0, outcomes[name].stdout
    assert int(re.search(r"(\d+) passed", outcomes[name].stdout)[1]) > 50


@pytest.mark.usefixtures("outcomes")
def test_nvrtc_compiles_what_ran_on_the_doubles(doubles):
    compiler = Device["CUDA:99"].compiler
    for image in in_parallel(lambda x: compiler.compile(x.read_text()), sources(doubles, "CUDA")):
        assert image.startswith(b"\x7fELF")
    with pytest.raises(CompileError, match='"missing" is undefined'):
        compiler.compile("__global__ void f() { missing(); }")


@pytest.mark.usefixtures("outcomes")
def test_ptxas_assembles_what_ran_on_the_doubles(doubles):
    def assemble(file):
        command = [optional.program("ptxas"), "-arch=sm_90", "-Werror", "--warn-on-spills", file]
        subprocess.check_call([*command, "-o", f"{file}.cubin"])

    in_parallel(assemble, sources(doubles, "PTX"))


@pytest.fixture(scope="module")
def comgr():
    """compile_hip in other processes: Debian's comgr and PoCL abort if they share one."""
    optional.library("amd_comgr")
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        yield lambda sources, arch: list(pool.map(compile_hip, sources, [arch] * len(sources)))


@pytest.mark.usefixtures("outcomes")
def test_comgr_compiles_what_ran_on_the_doubles(doubles, comgr):
    for image in comgr([file.read_text() for file in sources(doubles, "HIP")], "gfx90a"):
        assert image.startswith(b"\x7fELF") and b"uopc_kernel" in image


def test_compile_hip_takes_an_architecture_and_reports_errors(comgr):
    empty = ['extern "C" __attribute__((global)) void empty() {}']
    assert b"gfx1030" in comgr(empty, "gfx1030")[0]
    with pytest.raises(CompileError, match="does not know the architecture 'gfx1'"):
        comgr(empty, "gfx1")
    with pytest.raises(CompileError, match="undeclared identifier 'missing'"):
        comgr(["void f() { missing(); }"], None)


def hip_program(result):
    (item,) = result.schedule()
    return get_kernel(Device[result.device].renderer, item.ast).to_program()


def test_hip_divides_float16_with_the_exact_sequence(comgr, tmp_path):
    x = Tensor(np.ones(64, np.float16), "HIP:99")
    (tmp_path / "code").write_bytes(comgr([hip_program(x / x.flip(0)).src], "gfx90a")[0])
    command = [optional.program("llvm-objdump"), "-d", "--mcpu=gfx90a", tmp_path / "code"]
    listing = subprocess.check_output(command, text=True)
    assert "v_div_fmas_f32" in listing and "v_div_fixup_f16" not in listing


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("arch", ["gfx906", "gfx90a", "gfx1030"])
def test_hip_multiplies_bytes_four_at_a_time(comgr, tmp_path, arch, dtype):
    w, x = Tensor(np.ones((8, 256), dtype), "HIP:99"), Tensor(np.ones(256, np.int8), "HIP:99")
    (tmp_path / "code").write_bytes(comgr([hip_program(w.int() @ x.int()).src], arch)[0])
    command = [optional.program("llvm-objdump"), "-d", f"--mcpu={arch}", tmp_path / "code"]
    assert "v_dot4" in subprocess.check_output(command, text=True)


def test_hip_schedules_fewer_than_four_billion_threads_along_an_axis():
    program = hip_program((Tensor([1.0], "HIP:99").expand(2**35) + 1).contiguous())
    assert 2**24 < program.global_size[0] * program.local_size[0] < 2**32


PROBE = """
import re, sys
from uopc import Device, Tensor
for name in sys.argv[1:]:
    assert (Tensor([1, 2, 3], name) + 1).tolist() == [2, 3, 4]
    image = Device[name].compiler.compile("__global__ .entry")
    print(Device[name].description, *re.findall("// (NVRTC.*)", image.decode("latin1")))
print(*set(re.findall(r"/.*", open("/proc/self/maps").read())))
"""


@pytest.fixture
def installed(doubles, tmp_path):
    """Runs devices with only the named doubles on the loader's path."""

    def run(on_path, devices, **environment):
        for name in on_path:
            (tmp_path / name).symlink_to(doubles / name)
        environment = os.environ | environment_of(tmp_path) | environment
        command = [sys.executable, "-c", PROBE, *devices]
        return subprocess.check_output(command, env=environment, text=True)

    return run


def install_nvrtc_12(folder, capabilities):
    folder.mkdir(parents=True)
    for name in ("libnvrtc.so.12", "libnvrtc-builtins.so.12.1"):
        macros = ["-DMAJOR=12", f"-DCAPABILITIES={capabilities}"]
        command = [optional.program("gcc"), "-shared", "-fPIC", *macros, DOUBLES / "compilers.c"]
        subprocess.check_call([*command, "-o", folder / name])


NVIDIA = ["libcuda.so.1", "libnvrtc.so.13"]


def test_an_older_driver_gets_the_nvrtc_of_a_pip_package(installed, tmp_path):
    install_nvrtc_12(tmp_path / "site/nvidia/cuda_nvrtc/lib", "75,86")
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    output = installed(NVIDIA, ["CUDA"], DOUBLES_DRIVER_VERSION="12000", PYTHONPATH=path)
    assert "NVRTC 12 for sm_86" in output and "libnvrtc-builtins.so.12.1" in output


def test_a_gpu_that_is_newer_than_nvrtc_is_given_its_ptx(installed, tmp_path):
    install_nvrtc_12(tmp_path / "toolkit/lib64", "75,80,90")
    environment = {"DOUBLES_DRIVER_VERSION": "12040", "CUDA_HOME": str(tmp_path / "toolkit")}
    output = installed(NVIDIA, ["CUDA", "CUDA:1"], **environment)
    assert "Double 0 NVRTC 12 for compute_80\nDouble 1 NVRTC 12 for sm_75" in output


@pytest.mark.parametrize(
    ("capabilities", "driver", "reason"),
    [
        ("90", "12040", "cannot compile for sm_86"),
        ("80", "12000", "is newer than the driver, 12.0"),
    ],
)
def test_cuda_works_as_ptx_if_no_nvrtc_suits(installed, tmp_path, capabilities, driver, reason):
    install_nvrtc_12(tmp_path / "toolkit/lib", capabilities)
    environment = {"DOUBLES_DRIVER_VERSION": driver, "CUDA_PATH": str(tmp_path / "toolkit")}
    assert f"Double 0, through PTX: NVRTC 12.1 {reason}" in installed(
        NVIDIA, ["CUDA"], **environment
    )


def test_hip_is_found_in_rocm_path(installed, doubles, tmp_path):
    (tmp_path / "rocm").mkdir()
    (tmp_path / "rocm/lib").symlink_to(doubles)
    assert "Double 0" in installed([], ["HIP"], ROCM_PATH=str(tmp_path / "rocm"))
