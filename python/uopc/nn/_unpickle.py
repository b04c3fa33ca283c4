"""Reads a pickle as data: nothing that it names is imported or called.

A restricted pickle.Unpickler would not do. That lets a file set the attributes of whatever it is
allowed to name, allocate by a memo index, and overflow the C stack with a nested key.
"""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import numpy as np

from uopc.nn._bytes import counts

_DEEPEST, _LARGEST_KEY = 500, 256
_COPIES_OF_A_BYTE = 16  # the memo lets a few bytes ask for another copy of anything before them
_SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
_LITERALS = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|BYTES|UNICODE)\d?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTIES: dict[str, type] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Placeholder:
    """Stands for a class, function or object that a checkpoint names, and keeps what was saved.

    The object's attributes are this one's, and so are its items if it was a dict or a list.
    """

    __slots__ = "pickled_name", "pickled_args", "pickled_state", "pickled_items", "__dict__"

    def __init__(self, name: str, args: tuple[Any, ...] | None = None):
        self.pickled_name, self.pickled_args = name, args
        self.pickled_state: Any = None  # unless it is a dict of attributes
        self.pickled_items: Any = None

    def __getitem__(self, key: Any) -> Any:
        if self.pickled_items is None:
            raise TypeError(f"{self!r} has no items")
        return self.pickled_items[key]

    def __repr__(self) -> str:
        return f"<placeholder for {self.pickled_name}>"


def _key(key: Any) -> Any:
    """To hash a tuple takes recursion, and time that can be exponential in its pickle's size."""
    pending, size = [key], 0
    while pending:
        if isinstance(item := pending.pop(), tuple | frozenset):
            if (size := size + len(item)) > _LARGEST_KEY:
                raise ValueError("a key is too large or nested too deeply")
            pending += item
    return key


def _keys(items: Iterable[Any] = ()) -> list[Any]:
    return [_key(item) for item in _plain(items)]


def _plain(items: Any) -> Any:
    if not isinstance(items, _SIZED):
        raise ValueError(f"a {type(items).__name__} is where a collection should be")
    return items


def _pairs(items: Any = ()) -> list[tuple[Any, Any]]:
    pairs = items.items() if isinstance(items, dict) else map(_plain, _plain(items))
    return [(_key(key), value) for key, value in pairs]


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Protocol 2 and Python 2 both give bytes as text."""
    if encoding not in ("latin1", "latin-1") or not isinstance(data, str | bytes | bytearray):
        raise ValueError("bytes are stored in an unknown way")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C") -> Any:
    if not isinstance(dtype, np.dtype):
        return NotImplemented
    data, shape = _bytes(data), counts(shape, "an array's shape")
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{len(data)} bytes cannot be an array of shape {shape} and {dtype}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C").copy("K")


def _scalar(dtype: Any, data: Any) -> Any:
    return _array(data, dtype, ())[()] if isinstance(dtype, np.dtype) else NotImplemented


def _finished_dtype(args: tuple[Any, ...], state: Any) -> Any:
    """Objects, records and dates stay placeholders, and so do arrays of them."""
    if not re.fullmatch(r"[biufcSU][1-9]\d{0,5}", args[0]) or state[1] not in ("<", ">", "|", "="):
        return NotImplemented
    return np.dtype(state[1] + args[0])


def _finished_array(args: tuple[Any, ...], state: Any) -> Any:
    if len(state) != 5:
        return NotImplemented
    _, shape, dtype, is_fortran, data = state
    return _array(data, dtype, shape, "F" if is_fortran else "C")


# What stands in for a call, and for a call and the state that follows it. Each may return
# NotImplemented, to leave a placeholder.
Table = Mapping[str, Callable[..., Any]]
_CALLS: Table = {
    "builtins.set": lambda *items: set(_keys(*items)),
    "builtins.frozenset": lambda *items: frozenset(_keys(*items)),
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *data: bytearray(_bytes(*data)),
    "builtins.complex": complex,
    "builtins.slice": lambda *ends: slice(*map(_end, ends)),
    "_codecs.encode": _bytes,
    "collections.OrderedDict": lambda *items: collections.OrderedDict(_pairs(*items)),
    "collections.Counter": lambda *items: collections.Counter(dict(_pairs(*items))),
    "collections.defaultdict": lambda *factory: {},
    "collections.deque": lambda items=(), limit=None: list(_plain(items)),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": lambda *args: (
        _array(*args) if len(args) == 4 else NotImplemented
    ),
}
_BUILDS: Table = {
    "numpy.dtype": _finished_dtype,
    "numpy._core.multiarray._reconstruct": _finished_array,
}


def _end(value: Any) -> int | None:
    return None if value is None else int(value)


def _children(item: Any) -> Iterable[Any]:
    if isinstance(item, Placeholder):
        return item.pickled_args, item.pickled_state, item.pickled_items, *vars(item).values()
    if isinstance(item, dict):
        return *item, *item.values()
    return item if isinstance(item, list | tuple | set | frozenset) else ()


def _check_depth(root: Any) -> None:
    level, seen = [root], {id(root)}
    for _ in range(_DEEPEST):
        found = {id(x): x for item in level for x in _children(item) if id(x) not in seen}
        if not found:
            return
        level = list(found.values())
        seen.update(found)
    raise ValueError(f"it is nested more than {_DEEPEST} deep")


class Unpickler:
    """`values`, `calls` and `builds` add to the names that are known."""

    def __init__(
        self,
        stream: IO[bytes],
        persistent: Callable[[Any], Any] | None = None,
        values: Mapping[str, Any] | None = None,
        calls: Table | None = None,
        builds: Table | None = None,
    ):
        self._stream, self._persistent, self._values = stream, persistent, values or {}
        self._calls, self._builds = {**_CALLS, **(calls or {})}, {**_BUILDS, **(builds or {})}
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._memo_places: dict[int, int] = {}
        self._start, self._copied = stream.tell(), 0

    def load(self) -> Any:
        import pickletools

        steps = pickletools.genops(self._stream)
        while True:
            try:
                opcode, argument, _ = next(steps)
            except ValueError as error:
                raise ValueError(f"its pickle is truncated or damaged ({error})") from error
            if opcode.name == "STOP":
                _check_depth(self._stack[-1])
                return self._stack.pop()
            self._step(opcode.name, argument)

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _step(self, name: str, argument: Any) -> None:
        match name:
            case "BINPUT" | "LONG_BINPUT" | "PUT" | "MEMOIZE":
                place = len(self._memo) if argument is None else argument
                if not 0 <= place <= self._stream.tell():
                    raise ValueError(f"its pickle has the absurd memo index {place}")
                self._memo[place] = self._stack[-1]
                self._memo_places[id(self._stack[-1])] = place
            case "MARK":
                self._marked.append(self._stack)
                self._stack = []
            case "APPEND" | "APPENDS":
                self._append(self._last(1) if name == "APPEND" else self._since_mark())
            case "SETITEM" | "SETITEMS":
                self._set_items(self._last(2) if name == "SETITEM" else self._since_mark())
            case "ADDITEMS":
                items = self._since_mark()
                set.update(self._stack[-1], _keys(items))
            case "BUILD":
                self._build(self._stack.pop())
            case "POP" if self._stack:
                self._stack.pop()
            case "POP" | "POP_MARK":
                self._since_mark()
            case "PROTO" | "FRAME":
                pass
            case _:
                value = self._value(name, argument)
                self._stack.append(value)

    def _value(self, name: str, argument: Any) -> Any:
        match name:
            case "BINGET" | "LONG_BINGET" | "GET":
                if argument not in self._memo:
                    raise ValueError(f"its pickle has nothing at the memo index {argument}")
                return self._memo[argument]
            case "TUPLE":
                return tuple(self._since_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._last(int(name[-1])))
            case "LIST":
                return self._since_mark()
            case "DICT":
                items = self._since_mark()
                return dict(zip(_keys(items[::2]), items[1::2], strict=True))
            case "FROZENSET":
                return frozenset(_keys(self._since_mark()))
            case "BYTEARRAY8":
                return bytearray(argument)
            case "DUP":
                return self._stack[-1]
            case "GLOBAL":
                return self._named(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._named(*self._last(2))
            case "REDUCE" | "NEWOBJ":
                return self._call(*self._last(2))
            case "NEWOBJ_EX":
                kind, args, keywords = self._last(3)
                self._charge(args)
                return self._call(kind, (*args, keywords))
            case "INST":
                return self._call(self._named(*argument.split(" ", 1)), tuple(self._since_mark()))
            case "OBJ":
                kind, *args = self._since_mark()
                return self._call(kind, tuple(args))
            case "BINPERSID" | "PERSID" if self._persistent:
                return self._persistent(self._stack.pop() if argument is None else argument)
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _EMPTIES:
            return _EMPTIES[name]()
        if _LITERALS.fullmatch(name):
            return argument
        raise ValueError(f"its pickle has the instruction {name}, which a checkpoint never needs")

    def _charge(self, *parts: Any) -> None:
        self._copied += sum(len(part) for part in parts if isinstance(part, _SIZED))
        if self._copied > _COPIES_OF_A_BYTE * (self._stream.tell() - self._start + 4096):
            raise ValueError("its pickle copies the same data over and over, like a bomb")

    def _named(self, module: str, name: str) -> Any:
        if not isinstance(module, str) or not isinstance(name, str) or len(module + name) > 1000:
            raise ValueError("its pickle names a class with something that is not a name")
        module = _OLD_MODULES.get(module, module).replace("numpy.core.", "numpy._core.")
        full = f"{module}.{name}"
        return self._values[full] if full in self._values else Placeholder(full)

    def _call(self, function: Any, args: Any) -> Any:
        if not isinstance(function, Placeholder) or not isinstance(args, tuple):
            raise ValueError(f"its pickle calls a {type(function).__name__}")
        name = function.pickled_name
        if name == "copyreg._reconstructor":  # how the oldest protocols make any object
            return Placeholder(args[0].pickled_name, args[2:])
        if name in self._calls:
            self._charge(args, *args)
            if (made := self._calls[name](*args)) is not NotImplemented:
                return made
        return Placeholder(name, args)

    def _container(self, kind: type) -> Any:
        target = self._stack[-1]
        if isinstance(target, Placeholder):
            if target.pickled_items is None:
                target.pickled_items = kind()
            target = target.pickled_items
        if not isinstance(target, kind):
            raise ValueError(f"its pickle takes a {type(target).__name__} for a {kind.__name__}")
        return target

    def _append(self, items: list[Any]) -> None:
        self._container(list).extend(items)

    def _set_items(self, items: list[Any]) -> None:
        target = self._container(dict)
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[_key(key)] = value

    def _build(self, state: Any) -> None:
        target = self._stack[-1]
        if not isinstance(target, Placeholder):
            return  # such as the versions of modules that a state dict carries
        parts = state if isinstance(state, tuple) else (state,)
        self._charge(parts, *parts)
        if target.pickled_name in self._builds:
            made = self._builds[target.pickled_name](target.pickled_args, state)
            if made is not NotImplemented:
                self._stack[-1] = made
                if self._memo.get(place := self._memo_places.get(id(target), -1)) is target:
                    self._memo[place] = made
                return
        # A pair is the attributes in __dict__ and in slots.
        if len(parts) <= 2 and all(part is None or _are_attributes(part) for part in parts):
            for part in parts:
                vars(target).update(part or {})
        else:
            target.pickled_state = state


def _are_attributes(state: Any) -> bool:
    """Not special ones: NumPy would trust the address in an `__array_interface__`."""
    return isinstance(state, dict) and all(
        isinstance(key, str) and not key.startswith("__") for key in state
    )
