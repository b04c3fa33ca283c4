"""What the modules export, and that the extension's stub describes the extension."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import uopc
from uopc import _core
from uopc.codegen.kernel import OptOps

STUB = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
STUB_CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}

PROMISED = {
    "": "Tensor UOp Variable dtypes Device Context GlobalCounters getenv",
    ".dtype": "DType PtrDType dtypes ConstType DTYPES_DICT least_upper_dtype least_upper_float "
    "truncate_fp16",
    ".ops": "Ops GroupOp UOp UPat PatternMatcher KernelInfo graph_rewrite exec_alu resolve "
    "sym_infer sint spec symbolic_simple symbolic _substitute",
    ".codegen.uopgraph": "full_graph_rewrite sym graph_rewrite",
    ".codegen.linearize": "linearize_uop",
    ".codegen.kernel": "Kernel Opt OptOps KernelOptError",
    ".renderer": "Renderer ProgramSpec",
    ".device": "Device Buffer is_dtype_supported",
    ".shape.view": "View",
    ".shape.shapetracker": "ShapeTracker View",
    ".engine.schedule": "create_schedule ScheduleItem to_si",
    ".engine.realize": "CompiledRunner Runner ExecItem lower_schedule_item lower_schedule "
    "run_schedule get_kernel",
    ".tensor": "Tensor _to_np_dtype",
    ".func": "Func Var Param",
    ".helpers": "Context ContextVar getenv CI DEBUG NOOPT BEAM JIT GlobalCounters Timing prod "
    "all_same flatten",
}


def defined_in(node):
    """The names that the statements of a module or class define, imports aside."""
    names = set()
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            names |= {
                part.id for t in targets for part in ast.walk(t) if isinstance(part, ast.Name)
            }
    return names


def without(prefix, names):
    return {name for name in names if not name.startswith(prefix)}


def test_the_stub_has_the_names_of_the_extension():
    assert without("_", defined_in(STUB)) == without("_", vars(_core))


@pytest.mark.parametrize("name", sorted(without("_", STUB_CLASSES) - {"Ops"}))
def test_the_stub_has_the_members_of_each_class(name):
    declared, actual = defined_in(STUB_CLASSES[name]), vars(getattr(_core, name))
    if name == "UOp":
        declared |= defined_in(STUB_CLASSES["_OfSingleValues"])
    assert without("__", declared) == without("__", actual)
    assert declared - {"__buffer__"} <= set(actual)  # which Python shows only from 3.12


def test_the_stub_has_the_members_of_each_enum():
    assert defined_in(STUB_CLASSES["Ops"]) == set(_core.Ops.__members__)
    assert defined_in(STUB_CLASSES["_OptOps"]) == set(OptOps.__members__)


@pytest.mark.parametrize("module", PROMISED)
def test_promised_names_are_exported(module):
    assert set(PROMISED[module].split()) <= set(importlib.import_module("uopc" + module).__all__)


@pytest.mark.parametrize(
    "name",
    ["uopc"]
    + [
        info.name for info in pkgutil.walk_packages(uopc.__path__, "uopc.") if "._" not in info.name
    ],
)
def test_a_public_module_defines_no_public_name_that_it_does_not_export(name):
    module = importlib.import_module(name)
    exported = set(getattr(module, "__all__", ()))
    assert without("_", defined_in(ast.parse(Path(module.__file__).read_text()))) <= exported
    assert all(hasattr(module, name) for name in exported)


def test_importing_uopc_leaves_the_rest_for_first_use():
    code = f"import sys; sys.path.insert(0, {str(Path(uopc.__file__).parents[1])!r}); import uopc"
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    )
    later = {"uopc.nn", "uopc._numpy", "uopc._profile", "uopc._display", "uopc._tinygrad"}
    later |= {"uopc.array_api", "einops"}
    assert "uopc.tensor" in loaded.split() and not later & set(loaded.split())
    assert set(uopc.__all__) <= set(dir(uopc)) and not hasattr(uopc, "absent")
