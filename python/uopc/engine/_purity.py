"""What TinyJit's guards know of bytecode, and of the parts of Python and NumPy that are in C.

Whatever is not listed here is unknown, and a function that reaches it is not replayed.
"""

from __future__ import annotations

import array
import builtins
import collections
import dis
import enum
import functools
import operator
import re
import sys
import types
import weakref
from typing import Any

import numpy as np

from uopc import _core

# In the order of Trust and of Verdict, in csrc/bindings/jit/walk.h.
USER, LIBRARY, TRUSTED = range(3)
UNKNOWN, IMPURE, CONSTANT, REFLECTS, CALLS, INERT, NUMBER, ARRAY, CONTAINER = range(9)

_TRUSTED = re.compile(
    r"uopc\.(_tensor|_control|_transforms|_trees|_torch|onnx)\b"
    r"|uopc\.(function|tensor|engine\.jit)\b|typing(_extensions)?$"
    r"|numpy\b(?!\.(random|_core\.memmap|ctypeslib|testing|lib\._?(npyio|format|datasource)))"
)
_PURE_MODULES = frozenset(
    "builtins math math.integer _math_integer cmath operator _operator functools _functools "
    "itertools collections _collections _bisect _heapq _struct _abc typing _typing types re _sre "
    "_contextvars contextvars _weakref weakref _string unicodedata array ml_dtypes".split()
)
# Of those modules, NumPy and the core: what reads or changes something that no guard can see.
_IMPURE = frozenset(
    "print input open eval exec compile globals locals breakpoint id __import__ __subclasses__ "
    "cache_info cache_clear copy_context Context getweakrefs getweakrefcount _abc_register "
    "fromfile tofile dump memmap datetime64 seterr geterr seterrcall set_printoptions "
    "get_printoptions info show_config show_runtime Buffer Program Trace counter "
    "synchronize release_device clear_programs live_nodes run_schedule fail_allocation "
    "set_profiling reset array2string _array_repr_implementation _array_str_implementation "
    "cache_directory memory_by_device FileMapping".split()
)
_REFLECTING = frozenset(
    "getattr hasattr setattr delattr vars dir attrgetter methodcaller __getattribute__ __setattr__ "
    "__delattr__ __reduce__ __reduce_ex__ __getstate__".split()
)
_CALLING = frozenset(
    "map filter iter sorted partial reduce call defaultdict property _lru_cache_wrapper".split()
)
_CONSTANTS = (
    *(np.dtype, re.Pattern, types.CodeType, types.GenericAlias, types.UnionType),
    *(_core.DType, _core.UOp, _core.View, _core.ShapeTracker, type(...), type(NotImplemented)),
)
# A lazy import gives way to its value when it is used, which is a change like any other.
_NEWER_CONSTANTS = ("builtins", "sentinel"), ("builtins", "lazy_import")
_CONTAINERS: tuple[type, ...] = (
    *(set, frozenset, slice, property, staticmethod, classmethod, functools.partial),
    *(collections.deque, collections.OrderedDict, collections.defaultdict),
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, types.SimpleNamespace),
    *(operator.itemgetter, type(functools.cache(abs))),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_METHODS = types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType
_FIELDS = types.GetSetDescriptorType, types.MemberDescriptorType
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_INERT = "_tuplegetter", "_lru_list_elem", "_abc_data"


@functools.lru_cache(1024)
def trust(module: str) -> int:
    """TRUSTED code reads nothing but its arguments and the settings in a recording's key."""
    if _TRUSTED.match(module):
        return TRUSTED
    package = module.partition(".")[0]
    is_library = package in sys.stdlib_module_names or package in ("uopc", "numpy")
    is_library |= module.startswith("namedtuple_")  # the code that collections generates
    return LIBRARY if is_library else USER


def trust_function(module: str, name: str) -> int:
    found = trust(module)
    return LIBRARY if found == TRUSTED and module[:5] == "numpy" and name in _IMPURE else found


def may_run_unseen(module: str, name: str) -> bool:
    """Whether code that the walk never reached can be taken for part of trusted code's work."""
    return trust_function(module, name) == trust(module) != USER


def is_immutable(value: object) -> bool:
    return isinstance(
        value, (type, enum.Enum, bytes, complex, range, np.number, np.bool_, *_CONSTANTS)
    )


def _by_name(module: object, name: str) -> int:
    if not isinstance(module, str) or name in _IMPURE:
        return IMPURE
    if name in _REFLECTING:
        return REFLECTS
    if name in _CALLING or module == "itertools":
        return CALLS
    is_pure = module in _PURE_MODULES or module.startswith("uopc.") or trust(module) == TRUSTED
    return CONSTANT if is_pure else IMPURE


def _of_class(kind: type) -> int:
    # An extension's class that names no module seems to be of builtins, whose own are static.
    is_disguised = kind.__module__ == "builtins" and kind.__flags__ & _HEAP_TYPE
    if is_disguised and getattr(builtins, kind.__name__, None) is not kind:
        return IMPURE
    return _by_name(kind.__module__, kind.__name__)


def _of_method(owner: type, name: str) -> int:
    owner = next((kind for kind in owner.__mro__ if name in vars(kind)), owner)
    return IMPURE if _of_class(owner) == IMPURE else _by_name(owner.__module__, name)


def judge_builtin(function: Any, owner: Any) -> int:
    """`owner` is the module, class or instance that the function is bound to."""
    if owner is None or type(owner) is types.ModuleType:
        return _by_name(function.__module__, function.__name__)
    is_class = issubclass(type(owner), type) and not hasattr(type, function.__name__)
    return _of_method(owner if is_class else type(owner), function.__name__)


def judge(value: Any) -> int:
    """How to guard a class that is written in C, or what such a class gives an instance."""
    kind = type(value)
    if issubclass(kind, type):
        return _of_class(value)
    if issubclass(kind, _CONTAINERS):
        return CONTAINER
    if issubclass(kind, np.ndarray | bytearray | array.array | memoryview):
        return ARRAY
    if issubclass(kind, np.number | np.bool_) and not issubclass(kind, np.timedelta64):
        return NUMBER
    if issubclass(kind, _CONSTANTS) or kind.__module__ == "typing":
        return CONSTANT
    if (kind.__module__, kind.__name__) in _NEWER_CONSTANTS:
        return CONSTANT
    if kind in _METHODS:
        return _of_method(value.__objclass__, value.__name__)
    if kind in _FIELDS or kind.__name__ in _INERT:
        return INERT
    if kind in (operator.attrgetter, operator.methodcaller):
        return REFLECTS
    if kind is np.ufunc:  # which np.frompyfunc makes too
        return CONSTANT if vars(np).get(value.__name__) is value else UNKNOWN
    if kind is type(np.sum):
        return _by_name(value.__module__, value.__name__)
    return UNKNOWN


_Names = tuple[tuple[str, ...], ...]
_names: weakref.WeakKeyDictionary[types.CodeType, _Names] = weakref.WeakKeyDictionary()
# getattr(x.y, "name", default), vars(x.y)["name"] and x.__dict__.get("name", default), in the
# letters of _letter(). None of them reads any attribute but the one that it spells out.
_SPELLED_OUT = re.compile(r"G[gv]a*(s)(?:2|[gvsc]3)|(?:V[gv]a*1|D)(?:(s)\[|m(s)(?:1|[gvsc]0?2))")
_PADDING = "EXTENDED_ARG", "PRECALL", "PUSH_NULL"
_LETTERS = {"getattr": "G", "hasattr": "G", "vars": "V"}
_BACK_DOORS = frozenset(
    "__globals__ __builtins__ __closure__ __subclasses__ tb_frame gi_frame cr_frame".split()
)


def _letter(step: dis.Instruction) -> str:
    if step.opname == "LOAD_GLOBAL":
        return _LETTERS.get(step.argval, "g")
    if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
        return "s" if isinstance(step.argval, str) else "c"
    if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and isinstance(step.argval, str):
        return "v"
    if _is_method(step):
        return "m" if step.argval in ("get", "setdefault") else "."
    if step.opname == "LOAD_ATTR":
        return "D" if step.argval == "__dict__" else "a"
    if step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]"):
        return "["
    is_call = step.opname in ("CALL", "CALL_FUNCTION", "CALL_METHOD")
    return str(min(step.argval, 9)) if is_call else "."  # the number of arguments


def _is_method(step: dis.Instruction) -> bool:
    has_flag = sys.version_info >= (3, 12) and step.opname == "LOAD_ATTR"
    return step.opname == "LOAD_METHOD" or (has_flag and bool((step.arg or 0) & 1))


def _takes_attribute(step: dis.Instruction) -> bool:
    is_dot = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
    return is_dot and step.argval != "__dict__" and step.argval not in _REFLECTING


def names_in(code: types.CodeType) -> _Names:
    """The groups that walk.c lists: globals, attributes, methods, names that are not followed by
    a dot, imports, what can read any attribute, and what cannot be guarded."""
    if code in _names:
        return _names[code]
    steps = [s for s in dis.get_instructions(code) if s.opname not in _PADDING]
    groups: list[dict[str, None]] = [{} for _ in range(7)]
    outer, attributes, methods, bare, imports, reflections, unguarded = groups
    matches = _SPELLED_OUT.finditer("".join(map(_letter, steps)))
    spelled = {match.start(): steps[match.start(match.lastindex or 0)].argval for match in matches}
    for at, step in enumerate(steps):
        name = step.argval
        if at in spelled:
            attributes[spelled[at]] = bare[spelled[at]] = None
        elif step.opname == "IMPORT_NAME":
            parts = step.argrepr.partition(" ")[0].split(".")
            imports |= dict.fromkeys((".".join(parts), parts[0]))
            attributes |= dict.fromkeys(parts[1:])
            bare |= dict.fromkeys((".".join(parts), *parts))
            if steps[at - 2].argval:
                unguarded["a relative import"] = None
        elif step.opname == "MATCH_CLASS":
            reflections[step.opname] = None
        elif step.opcode in dis.hasname:
            is_global = step.opname.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME"))
            (outer if is_global else methods if _is_method(step) else attributes)[name] = None
            if not any(map(_takes_attribute, steps[at + 1 : at + 2])):
                bare[name] = None
    # A frozen dataclass sets its fields with object.__setattr__(self, "name", value).
    if code.co_name == "__init__" and "__dataclass_builtins_object__" in code.co_freevars:
        methods.pop("__setattr__", None)
    # A member's `value` and `name` go through this, which only looks up the same name elsewhere.
    if code.co_name == "__get__" and code.co_filename == enum.__file__:
        outer.pop("getattr", None)
    for name in (*attributes, *methods):
        if name in _BACK_DOORS:
            unguarded[name] = None
        elif name == "__dict__" or name in _REFLECTING:
            reflections[name] = None
    for before, step in zip(steps, steps[1:], strict=False):
        if _takes_attribute(step) and step.argval in ("format", "format_map"):
            if _letter(before) == "s":  # "{0.name}" reads an attribute
                attributes |= dict.fromkeys(re.findall(r"\.(\w+)", before.argval))
            else:
                reflections[step.argval] = None
    _names[code] = tuple(tuple(map(sys.intern, group)) for group in groups)
    return _names[code]
