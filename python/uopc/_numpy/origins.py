"""Whose code something is, and what a function's code names."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

NUMPY, STANDARD, LIBRARY, USER = "NumPy", "standard", "library", "user"
# What tells a deferred array from an ndarray, or needs a function's true globals.
_TELLING_GLOBALS = frozenset("type id globals locals vars eval exec".split())
_TELLING_ATTRIBUTES = frozenset(
    "base owndata resize shuffle permuted nditer __array_interface__ __class__ "
    "as_ctypes Pool ProcessPoolExecutor Process".split()
)
_FILTERS = "simplefilter", "filterwarnings"
_DRAWS = frozenset("random standard_normal standard_exponential standard_gamma".split())


@functools.lru_cache(1024)
def _owner_of_module(name: str) -> str:
    package = name.partition(".")[0]
    if package == "numpy":
        return NUMPY
    if package in sys.stdlib_module_names or package == "uopc":
        return STANDARD
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file or file.endswith(".so")
    return LIBRARY if is_installed and package != "__main__" else USER


def module_of(value: Any) -> str:
    """That of a module, a class or a function itself, and of any other object's class."""
    kind = type(value)
    if kind is types.FunctionType:
        return str(value.__globals__.get("__name__"))
    if issubclass(kind, types.ModuleType):
        return str(value.__name__)
    if kind is types.BuiltinFunctionType and value.__module__ is None:
        return str(type(value.__self__).__module__)
    is_named = kind is types.BuiltinFunctionType or issubclass(kind, type)
    return str((value if is_named else kind).__module__)


def owner_of(value: Any, home: str) -> str:
    """`home` is the jitted function's package, which is the user's wherever it is installed."""
    owner = _owner_of_module(module := module_of(value))
    return USER if owner is LIBRARY and module.partition(".")[0] == home else owner


class Names(NamedTuple):
    """Of a function's code, and of the code inside it."""

    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    assigned: frozenset[str]  # globals and nonlocals
    can_be_rebound: bool  # it sets no global, and compares none by `is`
    obstacle: str | None


_names: weakref.WeakKeyDictionary[types.CodeType, Names] = weakref.WeakKeyDictionary()


def _codes(code: types.CodeType) -> list[types.CodeType]:
    inner = (x for x in code.co_consts if type(x) is types.CodeType)
    return [code, *(each for x in inner for each in _codes(x))]


def _compares_outer(steps: list[dis.Instruction], at: int) -> bool:
    if steps[at].opname != "IS_OP" or steps[at - 1].argval is None:
        return False
    return any(step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") for step in steps[max(at - 4, 0) : at])


def _draws_into(steps: list[dis.Instruction], at: int) -> bool:
    """As in `rng.random(out=x)`, which takes only a true array."""
    if type(name := steps[at].argval) is not str or name not in _DRAWS:
        return False
    arguments = itertools.takewhile(lambda step: "CALL" not in step.opname, steps[at : at + 20])
    return any(type(step.argval) is tuple and "out" in step.argval for step in arguments)


def _telling_uses(steps: list[dis.Instruction]) -> Iterator[str]:
    """Of names that are harmless in other uses."""
    for at, (step, after) in enumerate(itertools.pairwise(steps)):
        if type(name := step.argval) is not str:
            continue
        if _draws_into(steps, at):
            yield "out"
        elif name == "ndarray" and after.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield f"ndarray.{after.argval}"  # which takes only a true array
        elif name in _FILTERS and any(x.argval == "error" for x in steps[at : at + 3]):
            yield name  # kernels do not warn


def names_in(code: types.CodeType) -> Names:
    if (known := _names.get(code)) is not None:
        return known
    steps = [step for each in _codes(code) for step in dis.get_instructions(each)]

    def named(*kinds: str) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in kinds)

    loaded, attributes = named("LOAD_GLOBAL"), named("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    telling = {*(loaded & _TELLING_GLOBALS), *(attributes & _TELLING_ATTRIBUTES)}
    telling.update(_telling_uses(steps))
    if named("LOAD_BUILD_CLASS"):
        telling.add("class")
    stored = named("STORE_GLOBAL", "DELETE_GLOBAL")
    _names[code] = found = Names(
        loaded,
        attributes,
        named("IMPORT_NAME"),
        stored | (named("STORE_DEREF") & {*code.co_freevars}),
        not stored and not any(_compares_outer(steps, at) for at in range(len(steps))),
        f"{code.co_name}() uses `{min(telling)}`" if telling else None,
    )
    return found
