"""The public names and keywords that tinygrad has and we lack are those that the manual lists."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
from pathlib import Path

import optional

import uopc.uop.ops

tinygrad = optional.package("tinygrad")

MODULES = "tensor dtype device helpers function engine.jit uop.ops nn nn.optim nn.state nn.datasets"
MODULES += " llm.gguf"
INSTANCES = {"dtypes": "dtypes", "DType": "dtypes.float32", "Device": "Device"}
# What they have belongs to the compiler, whose interface is another.
NOT_LOOKED_INTO = {"UOp", "UPat", "Ops", "GroupOp", "KernelInfo", "AxisType", "Buffer", "Compiled"}
NOT_LOOKED_INTO |= {
    "Allocator",
    "Compiler",
    "PatternMatcher",
    "AddrSpace",
    "Variable",
    "RewriteTrace",
}


def keywords(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return set(), True
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return names - {"self", "cls"}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def lacking_keywords(name, theirs, ours):
    if not callable(theirs) or not callable(ours):
        return set()
    known, takes_any = keywords(ours)
    return set() if takes_any else {f"{name}({word}=)" for word in keywords(theirs)[0] - known}


def lacking_members(owner, theirs, ours):
    lacking = set()
    for name in (name for name in dir(theirs) if name[0] != "_"):
        if not hasattr(ours, name):
            lacking.add(f"{owner}.{name}")
        elif inspect.isroutine(getattr(theirs, name)):
            lacking |= lacking_keywords(
                f"{owner}.{name}", getattr(theirs, name), getattr(ours, name)
            )
    return lacking


def own_names(module):
    """Its functions and classes, and for helpers its settings. The rest is imports and state."""
    for name, value in vars(module).items():
        is_defined = callable(value) and getattr(value, "__module__", None) == module.__name__
        is_setting = module is tinygrad.helpers and isinstance(value, module.ContextVar)
        is_exported = module is tinygrad and not inspect.ismodule(value)
        if name[0] != "_" and (is_defined or is_setting or is_exported):
            yield name, value


def lacking_names():
    lacking = set()
    for path in ["", *MODULES.split()]:
        theirs, ours = (
            importlib.import_module(f"{p}.{path}".strip(".")) for p in ("tinygrad", "uopc")
        )
        for name, value in own_names(theirs):
            if not hasattr(ours, name):
                lacking.add(f"{path}.{name}".strip("."))
            elif name not in NOT_LOOKED_INTO and name not in INSTANCES:
                lacking |= lacking_keywords(name, value, getattr(ours, name))
                if inspect.isclass(value):
                    lacking |= lacking_members(name, value, getattr(ours, name))
    for name, path in INSTANCES.items():
        pair = (eval(path, vars(importlib.import_module(p))) for p in ("tinygrad", "uopc"))
        lacking |= lacking_members(name, *pair)
    return lacking


def lacking_modules(folders, package):
    for module in pkgutil.iter_modules(folders):
        path = f"{package}.{module.name}"
        ours = importlib.util.find_spec(path)
        if module.name[0] == "_" or path == "uopc.runtime":
            continue
        if ours is None or (module.ispkg and not ours.submodule_search_locations):
            yield path.removeprefix("uopc.")
        elif module.ispkg:
            yield from lacking_modules([str(Path(folders[0], module.name))], path)


def listed(heading):
    """The names in the rows under a heading, each of which must give its reason."""
    manual = (Path(__file__).parents[2] / "docs" / "tinygrad.rst").read_text()
    section = re.split(r"\n[^\n]+\n[-~]{4,}\n", manual.partition(f"\n{heading}\n")[2])[0]
    names = set()
    for row in section.split("   * - ")[2:]:
        owner, members, reason = (cell.strip() for cell in re.split(r"\n     -", row))
        assert reason
        names |= {
            f"{owner.strip('`')}.{member}".removeprefix("uopc.")
            for member in re.findall(r"[\w.(=)]+", members)
        }
    return names


def test_the_manual_lists_each_name_and_keyword_that_we_lack():
    assert lacking_names() == listed("Names and keywords")


def test_context_takes_each_setting_by_the_key_that_tinygrad_has_for_it():
    for path in "helpers", "uop.ops":
        theirs = vars(importlib.import_module(f"tinygrad.{path}"))
        for name, setting in theirs.items():
            if isinstance(setting, tinygrad.helpers.ContextVar):
                home = uopc.helpers if hasattr(tinygrad.helpers, name) else uopc.uop.ops
                ours = getattr(home, name)
                assert ours.key == setting.key
                uopc.Context(**{setting.key: ours.value})


def test_names_are_also_where_programs_import_them_from():
    from uopc.nn import Tensor, dtypes
    from uopc.tensor import _from_np_dtype

    assert Tensor([1.0]).dtype is _from_np_dtype("float32") is dtypes.float32


def test_the_manual_lists_each_module_that_we_lack():
    assert set(lacking_modules(tinygrad.__path__, "uopc")) == listed("Modules")
