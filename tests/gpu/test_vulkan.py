"""VULKAN, on lavapipe unless there is a GPU. conftest.py adds the checks of vulkan_checks.py."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest
import samples
import vulkan_checks
from elementwise import bits, evaluate
from handbuilt import compiled, integer, loop, parameter, run, special
from test_vendors import CSRC, DOUBLES, agrees, in_parallel

from uopc import Device, Tensor, UOp, Variable, dtypes
from uopc.device import CompileError
from uopc.engine.realize import get_kernel
from uopc.ops import Ops

TESTS = Path(__file__).parents[1]
HEADER, GRAMMARS = "/usr/include/vulkan/vulkan_core.h", Path("/usr/include/spirv/unified1")
ABSENT = "VULKAN:99"  # its renderer has every type, but no float16 arithmetic

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def vulkan():
    for library in ("vulkan", "vulkan_lvp", "VkLayer_khronos_validation"):
        optional.library(library)
    optional.program("spirv-val")
    assert Device["VULKAN"].why_absent is None
    before, Device.DEFAULT = Device.DEFAULT, "VULKAN"
    yield "VULKAN"
    Device.DEFAULT = before


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTEST_ADDOPTS": "-q -p no:cacheprovider --tb=short"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout


def passes(files, chosen, **environment):
    paths = (TESTS / name for name in files.split())
    output = python("-m", "pytest", "--device", "VULKAN", "-k", chosen, *paths, **environment)
    assert re.search(r"^\d+ passed", output, re.M), output


# With `--device VULKAN` the whole suite runs. These parts of it are cheap, and find the most.
PARTS = [
    (
        "codegen/test_arithmetic.py",
        "VULKAN-1- or rounds_once and VULKAN or in_kernels and VULKAN-8-half",
    ),
    (
        "gpu/test_gpu_runtime.py gpu/test_gpu_schedules.py "
        "codegen/test_func.py runtime/test_runtime.py",
        "VULKAN",
    ),
    ("codegen/test_transcendental.py", "VULKAN and dtypes.float"),
]


def test_parts_of_the_device_suite(vulkan):
    in_parallel(lambda part: passes(*part), PARTS)


def test_functions_and_constants_agree_with_the_header(tmp_path):
    assert agrees(tmp_path, [HEADER], '#include "runtime/gpu/vulkan/vulkan.def"')


def test_structures_agree_with_the_header(tmp_path):
    ours = (CSRC / "runtime/gpu/vulkan/structures.h").read_text()
    checks = []
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", ours, re.S):
        members = re.findall(r"\b(?!unused_)(\w+)(?:\[\d+\])?;", body)
        facts = ["sizeof({})", "alignof({})"]
        facts += [f"offsetof({{}}, {x})" for x in members] + [f"sizeof({{}}::{x})" for x in members]
        checks += [f"static_assert({x.format(name)} == {x.format(f'Our{name}')});" for x in facts]
    assert len(checks) > 300
    (tmp_path / "ours.h").write_text(ours.replace("Vk", "OurVk").replace("_Alignas", "alignas"))
    assert agrees(tmp_path, [HEADER, tmp_path / "ours.h"], "\n".join(checks))


def test_names_agree_with_the_grammar():
    core, glsl = (
        json.loads(Path(optional.file(GRAMMARS / f"{name}.grammar.json")).read_text())
        for name in ("spirv.core", "extinst.glsl.std.450")
    )
    known = {f"OPERAND(GLSL, {x['opname']}, {x['opcode']})" for x in glsl["instructions"]}
    for x in core["instructions"]:
        results = sum(operand["kind"].startswith("IdResult") for operand in x.get("operands", []))
        macro = ("STATEMENT", "DEFINITION", "VALUE")[results]
        known.add(f"{macro}({x['opname']}, {x['opcode']})")
    for kind in core["operand_kinds"]:
        start = "MODE(" if kind["kind"] == "ExecutionMode" else f"OPERAND({kind['kind']}, "
        for x in kind.get("enumerants", []):
            known.add(f"{start}{x['enumerant']}, {int(str(x['value']), 0)})")
    ours = re.findall(r"^\w.*", (CSRC / "render/spirv/names.def").read_text(), re.M)
    assert len(ours) > 100 and set(ours) <= known


@pytest.mark.parametrize("name", ["softmax", "bfloat product", "misaligned", "bytes"])
def test_source_is_what_khronos_would_assemble(name):
    def normal_form(code):
        text = subprocess.check_output([optional.program("spirv-dis"), "--raw-id", "-"], input=code)
        ids = {}
        text = re.sub(rb"%\d+", lambda x: b"%d" % ids.setdefault(x[0], len(ids)), text)
        return re.sub(rb";.*", b"", text).split()

    item = samples.prepared(name, ABSENT)[0].schedule()[-1]
    source = get_kernel(Device[ABSENT].renderer, item.ast).to_program().src
    ours = vulkan_checks.code_in(Device[ABSENT].compiler.compile(source))
    command = [optional.program("spirv-as"), "--target-env", "vulkan1.2", "-", "-o", "-"]
    assert normal_form(ours) == normal_form(subprocess.check_output(command, input=source.encode()))
    assert vulkan_checks.objection(ours) is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n\nOpNothing", "line 3 has an unknown instruction: OpNothing"),
        ("OpCapability Flight", "unknown operand: Flight"),
        ("OpBranch %nowhere", "does not define %nowhere"),
        ("%a = OpLabel\n%a = OpLabel", "second definition: %a"),
        ("OpLabel", "no result"),
        ("%a", "no = after"),
        ("%a = OpLoad", "unknown operand"),
        ('OpSourceExtension "open', "string with no end"),
        ("OpCapability 4294967296", "not one word"),
        ("", "no entry point"),
    ],
)
def test_bad_source_is_refused(source, message):
    with pytest.raises(CompileError, match=message):
        Device[ABSENT].compiler.compile(source)


INVALID_MODULE = """
from uopc import Tensor
from uopc.engine.realize import CompiledRunner, lower_schedule
(item,) = lower_schedule((Tensor([1], "VULKAN") + 1).schedule())
item.prg.p.src = item.prg.p.src.replace("OpCapability Int64", "")
CompiledRunner(item.prg.p).exec([buffer.ensure_allocated() for buffer in item.bufs])
"""


def test_both_checks_notice_an_invalid_module(vulkan, tmp_path):
    output = python("-c", INVALID_MODULE, UOPC_CACHE_DIR=str(tmp_path))
    assert "Int64" in vulkan_checks.fault("", tmp_path)
    assert "Int64" in vulkan_checks.fault(output, tmp_path)


def test_a_million_terms_are_all_reduced(vulkan):
    values = np.random.default_rng(0).integers(0, 4, 1_000_003, np.int32)
    x = Tensor(values)
    assert x.sum().item() == x.float().sum().item() == values.sum()
    assert (x + Tensor.arange(len(values))).max().item() == (values + np.arange(len(values))).max()
    assert x.reshape(-1, 1).expand(-1, 2).T.sum(1).tolist() == [values.sum()] * 2
    assert np.array_equal(x.cumsum().numpy(), values.cumsum())


def test_one_threads_long_loop_is_right_or_refused(vulkan):
    step, total = loop(length := Variable("n", 0, 10**6)), parameter(0).index(0)
    term = parameter(1).index(step).load()
    so_far = UOp(Ops.DEFINE_ACC, dtypes.int, (integer(0), step), (0,))
    count = compiled(vulkan, total.store(so_far.assign(so_far + term)))
    ones = np.ones(10**6, np.int32)
    for trips in (10**6, 65536, 65535, 65534, 65533, 65000, 0):
        try:
            assert run(count, [0], ones, values={length: trips})[0] == [trips]
        except RuntimeError as error:
            assert trips > 65000 and "lavapipe stops a thread's loops" in str(error)


def test_arguments_beyond_the_push_constants(vulkan):
    variables = [Variable(f"v{i}", 0, 99) for i in range(20)]
    total = sum(variables + [parameter(i).index(0).load() for i in range(1, 50)])
    add = compiled(vulkan, parameter(0).index(0).store(total))
    for value in (1, 2):
        found = run(add, *([i] for i in range(50)), values=dict.fromkeys(variables, value))
        assert found[0] == [sum(range(50)) + 20 * value]


def test_a_buffer_larger_than_a_descriptor_can_reach(vulkan):
    values = np.zeros(2**27 + 4099, np.uint8)
    values[::4099] = 7
    x = Tensor(values)
    assert (x[-9000:] + 1).tolist() == (values[-9000:] + 1).tolist()
    assert np.array_equal(x.numpy(), values)


def test_one_module_serves_every_size_of_group(vulkan):
    thread = special("lidx0", size := Variable("n", 1, 8))
    fill = compiled(vulkan, parameter(0).index(thread).store(size))
    for n in (3, 8, 3):
        assert run(fill, [0] * 8, values={size: n})[0] == [n] * n + [0] * (8 - n)


def test_too_many_groups_are_refused(vulkan):
    most = Device[vulkan].renderer.global_max[1]
    group = special("gidx1", most + 1)
    with pytest.raises(ValueError, match=f"allows {most}"):
        run(compiled(vulkan, parameter(0).index(0).store(group)), [0])


def test_zeros_that_the_driver_could_find_are_not_folded(vulkan):
    step = loop(3)
    term = step.cast(dtypes.float) * parameter(1, dtypes.float).index(step).load()
    store = parameter(0, dtypes.float).index(step).store(term)
    found = run(compiled(vulkan, store), *np.array([[0] * 3, [np.inf, 1, 1]], np.float32))[0]
    assert repr(found) == "[nan, 1.0, 2.0]"


def assert_same_bits(found, wanted):
    for x, y in zip(found, wanted, strict=True):
        assert ((bits(x) == bits(y)) | np.isnan(x) & np.isnan(y)).all()


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.float64], ids=str)
def test_rounding_is_exact_on_a_driver_that_approximates(vulkan, dtype, sign, monkeypatch):
    """Its divisions and square roots are made worse than Vulkan allows."""
    renderer, width = Device[vulkan].renderer, 8 * dtype.itemsize
    words = np.array([1 + sign * 6 * 2.0**-23], dtype.fmt).view(np.uint32)
    factor = f"%factor = OpConstant %f{width} {' '.join(f'!{word}' for word in words)}\n"

    def render(name, uops, exactly=renderer.render):
        source, count = re.subn(
            r"(%\w+) = (OpFDiv .*|OpExtInst .* Sqrt .*)",
            rf"\1_exact = \2\n\1 = OpFMul %f{width} \1_exact %factor",
            exactly(name, uops),
        )
        assert count >= 2
        return source.replace("%void = ", f"{factor}%void = ")

    monkeypatch.setattr(renderer, "render", render)
    rng, count = np.random.default_rng(0), 10_000
    a, b = np.frombuffer(rng.bytes(2 * count * dtype.itemsize), dtype.fmt).reshape(2, -1).copy()
    roots = rng.integers(1, 2**12, count // 4).astype(dtype.fmt)
    a[::4], b[::4] = roots * roots, roots
    quotient, root = evaluate(
        vulkan,
        lambda a, b: [a.alu(Ops.FDIV, b), a.alu(Ops.SQRT)],
        [(dtype, a), (dtype, b)],
    )
    assert_same_bits([quotient, root], [a / b, np.sqrt(a)])


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    """The environment in which the one device lacks some features."""
    folder = tmp_path_factory.mktemp("driver")
    optional.file(HEADER)
    command = [optional.program("gcc"), "-shared", "-fPIC", DOUBLES / "lesser_vulkan.c"]
    subprocess.check_call([*command, "-o", folder / "lesser.so", "-Wl,--no-as-needed,-lvulkan_lvp"])
    driver = {"library_path": str(folder / "lesser.so"), "api_version": "1.3.0"}
    (folder / "icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return lambda features: {"VK_ICD_FILENAMES": str(folder / "icd.json"), "LACKING": features}


def test_arithmetic_without_float16_or_float64(vulkan, lacking):
    chosen = "VULKAN and (ops_in_kernels and -1-half or rounds_once and float)"
    passes("codegen/test_arithmetic.py", chosen, **lacking("features.shaderFloat64 shaderFloat16"))


def test_float16_is_converted_exactly_with_integers(vulkan, monkeypatch):
    monkeypatch.setattr(Device[vulkan], "renderer", Device[ABSENT].renderer)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = halves.astype(np.float32)
    ties = bits(np.append((wide[1:] + wide[:-1]) / 2, np.float32(65520)))
    singles = (ties + np.resize([0, 1, -1, 0, 0], 2**16)).astype(np.uint32).view(np.float32)
    found = evaluate(
        vulkan,
        lambda h, f: [h.cast(dtypes.float.vec(4)), f.cast(dtypes.half.vec(4))],
        [(dtypes.half, halves), (dtypes.float, singles)],
        lanes=4,
    )
    assert_same_bits(found, [wide, singles.astype(np.float16)])


TRY_EACH_TYPE = """
from uopc import Tensor, dtypes
for name in ("bool", "int8", "int16", "float16", "float32", "float64"):
    try:
        print(name, Tensor([1], "VULKAN").cast(getattr(dtypes, name)).contiguous().tolist())
    except (TypeError, RuntimeError) as error:
        print(name, error)
"""


def test_what_the_device_lacks_is_refused(vulkan, lacking):
    features = "features.shaderFloat64 storageBuffer8BitAccess storageBuffer16BitAccess"
    output = python("-c", TRY_EACH_TYPE, **lacking(features))
    assert "bool the device cannot keep 8-bit values" in output and "float32 [1.0]" in output
    assert output.count("cannot compute with") == 4 and "Validation" not in output
    assert "lacks shaderInt64" in python("-c", TRY_EACH_TYPE, **lacking("features.shaderInt64"))
    assert "no Vulkan driver" in python("-c", TRY_EACH_TYPE, VK_ICD_FILENAMES=os.devnull)
