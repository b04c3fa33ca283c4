"""Metal's source, with nothing of Apple's: clang checks it as C++, and it runs on the shim."""

import ctypes
import functools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import elementwise
import numpy as np
import optional
import pytest
import samples
from codegen import test_arithmetic as arithmetic
from handbuilt import parameter, spec_of
from oracle import ALL_TYPES, cast_values
from test_vendors import run_on_doubles

from uopc import Device, Tensor, Variable, dtypes
from uopc.device import Buffer, is_dtype_supported
from uopc.engine.realize import get_kernel
from uopc.func import Param
from uopc.ops import Ops, sym_infer

DOUBLES = Path(__file__).parent / "doubles"
EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


class Index(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


class HostedKernel(ctypes.Structure):
    _fields_ = [
        ("arity", ctypes.c_ulong),
        ("launch", ctypes.CFUNCTYPE(ctypes.c_bool, Index, Index, ctypes.c_void_p)),
    ]


def check_as_metal(source):
    """AArch64 is named since every clang has float16 there."""
    source = re.sub(r"^  threadgroup ", "  static threadgroup ", source, flags=re.M)
    options = "-xc++ - -std=c++14 -fsyntax-only -ffreestanding -w --target=aarch64"
    command = [optional.program("clang++"), *options.split(), "-I", DOUBLES]
    subprocess.run(command, input=source.encode(), check=True)


def launch(kernel, spec, arrays, value=None):
    values = dict.fromkeys(spec.vars, value)
    arguments = np.array([x.ctypes.data for x in arrays] + list(values.values()), np.uint64)
    sizes = (spec.global_size or [1] * 3, spec.local_size or [1] * 3)
    groups, threads = (Index(*(sym_infer(x, values) for x in size)) for size in sizes)
    assert kernel.launch(groups, threads, arguments.ctypes.data)


@pytest.fixture
def on_shim(tmp_path):
    """Compiles programs together, and gives a function of arrays for each."""

    def compile_all(specs):
        optional.program("g++")
        source = "".join(
            f"#define uopc_kernel k{number}\n{spec.src}#undef uopc_kernel\n"
            for number, spec in enumerate(specs)
        )
        check_as_metal(source)
        stem = tmp_path / str(len(os.listdir(tmp_path)))
        stem.write_text(source)
        translator = [sys.executable, DOUBLES / "translate.py"]
        subprocess.check_call([*translator, "METAL", stem, f"{stem}.so"])
        library = ctypes.CDLL(f"{stem}.so")
        return [
            functools.partial(launch, HostedKernel.in_dll(library, f"hosted_k{number}"), spec)
            for number, spec in enumerate(specs)
        ]

    return compile_all


def bytes_of(buffer):
    given = buffer.as_buffer() if buffer.is_allocated() else bytes(buffer.nbytes)
    return np.frombuffer(given, np.uint8).copy()


@pytest.mark.skipif(sys.platform == "darwin", reason="Metal may be there")
def test_its_absence_is_explained():
    assert "Metal framework cannot be loaded" in Device["metal"].why_absent
    assert "METAL" not in Device.get_available_devices()
    for action in (
        lambda: (Tensor([1], "METAL") + 1).tolist(),
        lambda: Buffer("METAL", 1, dtypes.int).allocate(),
        lambda: Device["METAL"].compiler.compile(""),
    ):
        with pytest.raises(RuntimeError, match="Metal framework cannot be loaded"):
            action()


@pytest.mark.skipif(sys.platform == "darwin", reason="the real framework is found first")
def test_the_driver_on_its_double(tmp_path):
    build = [optional.program("g++"), "-std=c++20", "-shared", "-fPIC", DOUBLES / "metal.cpp"]
    subprocess.check_call([*build, "-o", tmp_path / "Metal"])
    files = [DOUBLES.parent / name for name in ("on_metal_double.py", "test_gpu_runtime.py")]
    outcome = run_on_doubles(tmp_path, "--device", "METAL", *files)
    assert outcome.returncode == 0, outcome.stdout


def test_float64_is_refused():
    assert not is_dtype_supported(dtypes.float64, "METAL")
    place = parameter(0, dtypes.float64).index(0)
    with pytest.raises(TypeError, match="cannot compute with .*double"):
        spec_of("METAL", place.store(place.load() * 2))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [t for t in ALL_TYPES if t != dtypes.float64], ids=str)
def test_every_op_and_cast(dtype, on_shim, monkeypatch):
    class Runner:
        def __init__(self, spec):
            (self.kernel,) = on_shim([spec])

        def exec(self, buffers):
            self.kernel(arrays := list(map(bytes_of, buffers)))
            for buffer, array in zip(buffers, arrays, strict=True):
                buffer.copyin(array.data)

    monkeypatch.setattr(elementwise, "CompiledRunner", Runner)
    monkeypatch.setattr(elementwise, "Buffer", lambda _, *details: Buffer("INTERP", *details))
    rows, checks = arithmetic.triples(dtype), arithmetic.op_checks(dtype)
    arithmetic.check_kernel("METAL", 4, [dtype] * 3, rows, checks)
    casts = [check for check in arithmetic.cast_checks(dtype) if check[0] != dtypes.float64]
    arithmetic.check_kernel("METAL", 1, [dtype], [(x,) for x in cast_values(dtype)], casts)


def test_every_kind_of_kernel(on_shim):
    names = [name for name, case in samples.CASES.items() if case.dtype != "float64"]
    cases = {name: samples.prepared(name, "METAL") for name in names}
    schedules = {name: result.schedule() for name, (result, _) in cases.items()}
    items = [item for schedule in schedules.values() for item in schedule]
    specs = {
        item.ast: get_kernel(Device["METAL"].renderer, item.ast).to_program()
        for item in items
        if item.ast.op is not Ops.COPY
    }
    kernels = dict(zip(specs, on_shim(list(specs.values())), strict=True))
    memory = {buffer: bytes_of(buffer) for item in items for buffer in item.bufs}
    for item in items:
        arrays = [memory[buffer] for buffer in item.bufs]
        if item.ast.op is Ops.COPY:
            arrays[0][:] = arrays[1]
        else:
            kernels[item.ast]([arrays[i] for i in specs[item.ast].globals], samples.BOUND_LENGTH)
    for name, (result, expected) in cases.items():
        found = memory[schedules[name][-1].bufs[0]].view(result.dtype.fmt).reshape(result.shape)
        np.testing.assert_allclose(
            found, expected, *[samples.CASES[name].tolerance] * 2, True, name
        )


@pytest.mark.parametrize("count", [30, 31])
def test_arguments_beyond_the_slots_go_in_a_struct(count, on_shim):
    total = sum((parameter(i).index(0).load() for i in range(1, count)), Variable("n", 0, 999))
    spec = spec_of("METAL", parameter(0).index(0).store(total))
    assert max(map(int, re.findall(r"buffer\((\d+)\)", spec.src))) == (30 if count == 30 else 0)
    arrays = [np.array([i], np.int32) for i in range(count)]
    on_shim([spec])[0](arrays, 100)
    assert arrays[0].item() == 100 + sum(range(count))


def example(name, function):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))[function]


def test_the_leading_zeros_example(on_shim):
    build = example("leading_zeros", "leading_zeros")
    patterns = [0, 2**64 - 1, *(1 << i for i in range(64)), *(2**i - 1 for i in range(2, 64))]
    inputs = [np.array(patterns, np.uint64).astype(t) for t in ("i4", "u4", "i8", "u8")]
    kernels = on_shim([build(Tensor(x)).compile("METAL") for x in inputs])
    for kernel, x in zip(kernels, inputs, strict=True):
        kernel([counts := np.empty_like(x), x])
        bits = 8 * x.itemsize
        assert counts.tolist() == [bits - (n % 2**bits).bit_length() for n in x.tolist()]


def test_the_many_kernels_example(on_shim):
    build, source = example("many_kernels", "adder"), Param(dtypes.int32, 2)
    current, spare = np.zeros((2, 32, 32), np.int32)
    for kernel in on_shim([build(source, n + 1, True).compile("METAL") for n in range(70)]):
        kernel([spare, current], 32)
        current, spare = spare, current
    assert (current == 2485).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_half_throughput_example(dtype, on_shim):
    values = (np.arange(5003 + 1024) % 37).astype(dtype)
    spec = example("half_throughput", "product")(Tensor(values), True).compile("METAL")
    on_shim([spec])[0]([out := np.empty(5003, dtype), values])
    np.testing.assert_array_equal(out, values[:5003] * values[1024:])
