"""Patterns and matchers as Python describes them. The core compiles and runs them."""

from __future__ import annotations

import copyreg
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from uopc import _core
from uopc._core import DType, Ops, Rule, UOp
from uopc._stored import check_format, loader
from uopc.dtype import ConstType, dtypes

_FIELDS = ("op", "dtype", "src", "arg", "name", "allow_any_len", "location", "_choices")


def _caller() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_code.co_filename == _caller.__code__.co_filename and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _several(value: Any, kind: type) -> Any:
    if value is None:
        return None
    values = tuple(sorted(value)) if isinstance(value, set | frozenset) else value
    values = tuple(values) if isinstance(values, tuple | list) else (values,)
    if not all(isinstance(item, kind) for item in values):
        raise TypeError(f"expected one or more of {kind.__name__}, got {value!r}")
    return values


def _operator(op: Ops, reflected: bool = False) -> Callable[[UPat, UPat | ConstType], UPat]:
    def apply(self: UPat, other: UPat | ConstType) -> UPat:
        return self.ufix(other).alu(op, self) if reflected else self.alu(op, self.ufix(other))

    return apply


class UPat:
    """A pattern over UOps, in which None matches anything.

    `src` is a tuple to match in order, a list to match in any order, or one pattern for every
    source. A name captures the node, and must be the same node wherever it is repeated.
    """

    __slots__ = _FIELDS

    def __init__(
        self,
        op: Ops | Iterable[Ops] | None = None,
        dtype: DType | Iterable[DType] | None = None,
        src: tuple[UPat, ...] | list[UPat] | UPat | None = None,
        arg: Any = None,
        name: str | None = None,
        allow_any_len: bool = False,
    ):
        if name == "ctx":
            raise AssertionError("the name 'ctx' is reserved for the context of a rewrite")
        _several(src, UPat)
        self.op: tuple[Ops, ...] | None = _several(op, Ops)
        self.dtype: tuple[DType, ...] | None = _several(dtype, DType)
        self.src, self.arg, self.name, self.allow_any_len = src, arg, name, allow_any_len
        self.location = _caller()
        self._choices: tuple[UPat, ...] | None = None

    @staticmethod
    def var(name: str | None = None, dtype: DType | Iterable[DType] | None = None) -> UPat:
        """Any node."""
        return UPat(dtype=dtype, name=name)

    @staticmethod
    def cvar(
        name: str | None = None, dtype: DType | Iterable[DType] | None = None, vec: bool = True
    ) -> UPat:
        """Any CONST, or VCONST too if `vec`."""
        return UPat((Ops.CONST, Ops.VCONST) if vec else Ops.CONST, dtype, name=name)

    @staticmethod
    def const(dtype: DType | Iterable[DType] | None, b: ConstType) -> UPat:
        """The CONST with this value."""
        return UPat(Ops.CONST, dtype, arg=b)

    @staticmethod
    def any(*patterns: UPat) -> UPat:
        """Whichever of the patterns matches, with its own captures."""
        either = UPat()
        either._choices = _several(patterns, UPat)
        return either

    def named(self, name: str) -> UPat:
        """A copy that captures its node under another name."""
        copy = UPat(self.op, self.dtype, self.src, self.arg, name, self.allow_any_len)
        copy._choices = self._choices
        return copy

    def match(self, uop: UOp) -> list[dict[str, UOp]]:
        """The captures of each way in which the pattern matches the node."""
        found: list[dict[str, UOp]] = []
        PatternMatcher([(self, lambda **captures: found.append(captures))]).rewrite(uop)
        return found

    def const_like(self, b: ConstType) -> UPat:
        return UPat.const(self.dtype, b)

    def ufix(self, x: UPat | ConstType) -> UPat:
        return x if isinstance(x, UPat) else self.const_like(x)

    def alu(self, op: Ops, *src: UPat) -> UPat:
        sources = (self, *src)
        dtype = (
            dtypes.bool
            if op in (Ops.CMPLT, Ops.CMPNE)
            else sources[0 if op in (Ops.SHL, Ops.SHR) else -1].dtype
        )
        return UPat(op, dtype, list(sources) if _core.op_properties[op][1] else sources)

    __add__, __radd__ = _operator(Ops.ADD), _operator(Ops.ADD, True)
    __mul__, __rmul__ = _operator(Ops.MUL), _operator(Ops.MUL, True)
    __floordiv__, __rfloordiv__ = _operator(Ops.IDIV), _operator(Ops.IDIV, True)
    __truediv__, __rtruediv__ = _operator(Ops.FDIV), _operator(Ops.FDIV, True)
    __mod__, __rmod__ = _operator(Ops.MOD), _operator(Ops.MOD, True)
    __and__, __rand__ = _operator(Ops.AND), _operator(Ops.AND, True)
    __or__, __ror__ = _operator(Ops.OR), _operator(Ops.OR, True)
    __xor__, __rxor__ = _operator(Ops.XOR), _operator(Ops.XOR, True)
    __lshift__, __rlshift__ = _operator(Ops.SHL), _operator(Ops.SHL, True)
    __rshift__, __rrshift__ = _operator(Ops.SHR), _operator(Ops.SHR, True)
    __lt__, __gt__ = _operator(Ops.CMPLT), _operator(Ops.CMPLT, True)
    ne = _operator(Ops.CMPNE)
    maximum = _operator(Ops.MAX)

    def __ne__(self, other: Any) -> Any:
        return self.ne(other) if isinstance(other, UPat | ConstType) else NotImplemented

    def __neg__(self) -> UPat:
        return self.logical_not() if self.dtype == (dtypes.bool,) else self * -1

    def __sub__(self, other: UPat | ConstType) -> UPat:
        return self + -other

    def __rsub__(self, other: ConstType) -> UPat:
        return self.ufix(other) + -self

    def __le__(self, other: UPat | ConstType) -> UPat:
        return (self > other).logical_not()

    def __ge__(self, other: UPat | ConstType) -> UPat:
        return (self < other).logical_not()

    def logical_not(self) -> UPat:
        return self.ne(True)

    def eq(self, x: UPat | ConstType) -> UPat:
        return self.ne(x).logical_not()

    def minimum(self, x: UPat | ConstType) -> UPat:
        return -(-self).maximum(-self.ufix(x))

    def where(self, x: UPat | ConstType, y: UPat | ConstType) -> UPat:
        return self.alu(Ops.WHERE, UPat().ufix(x), UPat().ufix(y))

    def sqrt(self) -> UPat:
        return self.alu(Ops.SQRT)

    def sin(self) -> UPat:
        return self.alu(Ops.SIN)

    def exp2(self) -> UPat:
        return self.alu(Ops.EXP2)

    def log2(self) -> UPat:
        return self.alu(Ops.LOG2)

    def reciprocal(self) -> UPat:
        return self.alu(Ops.RECIP)

    def cast(self, dtype: DType | None = None) -> UPat:
        return UPat(Ops.CAST, dtype, (self,))

    def bitcast(self, dtype: DType | None = None) -> UPat:
        return UPat(Ops.BITCAST, dtype, (self,))

    def gep(self, i: int | tuple[int, ...]) -> UPat:
        return UPat(Ops.GEP, None, (self,), i if isinstance(i, tuple) else (i,))

    def index(self, idx: UPat, valid: UPat | None = None) -> UPat:
        return UPat(Ops.INDEX, self.dtype, (self, idx) if valid is None else (self, idx, valid))

    def load(self, *src: UPat, **fields: Any) -> UPat:
        return UPat(Ops.LOAD, src=(self, *src), **fields)

    def store(self, *src: UPat, **fields: Any) -> UPat:
        return UPat(Ops.STORE, dtypes.void, (self, *src), **fields)

    def assign(self, x: UPat) -> UPat:
        return UPat(Ops.ASSIGN, self.dtype, (self, x))

    def __repr__(self) -> str:
        if self._choices is not None:
            return f"UPat.any{self._choices!r}" + (f".named({self.name!r})" if self.name else "")
        given = ((name, getattr(self, name)) for name in _FIELDS[:5])
        fields = [f"{name}={value!r}" for name, value in given if value is not None]
        return f"UPat({', '.join(fields + ['allow_any_len=True'] * self.allow_any_len)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_pattern, (1, {name: getattr(self, name) for name in _FIELDS})


def _builtin_pattern(description: Any, location: tuple[str, int]) -> UPat:
    (ops, types, arg, name, allow_any_len), parts = description
    src = parts and type(parts)(_builtin_pattern(part, location) for part in parts)
    pattern = UPat(ops, types, src, arg, name, allow_any_len)
    pattern.location = location
    return pattern


def _own_pattern(rule: Rule) -> UPat:
    return _builtin_pattern(rule._description, rule.location)


def _compile(pattern: UPat, function: Callable[..., Any]) -> Rule:
    import inspect  # slow to import, and only users' own rules need it

    if not isinstance(pattern, UPat) or not callable(function):
        raise TypeError(f"a rule is a UPat and a function, not {pattern!r} and {function!r}")
    if isinstance(function, Rule):
        if pattern.location != function.location:
            raise ValueError(f"{function!r} can only be paired with its own pattern")
        return function
    takes_ctx = "ctx" in inspect.signature(function).parameters
    return Rule(
        pattern, function, takes_ctx, getattr(function, "__name__", "rule"), *pattern.location
    )


class PatternMatcher:
    """Rules, tried in order. Each is a UPat and a function that gets the captures as keywords, and
    `ctx` if it has such a parameter. It returns a replacement, or None to decline."""

    _name: str | None = None

    def __init__(self, patterns: Iterable[tuple[UPat, Callable[..., Any]]]):
        self.patterns = list(patterns)
        self._matcher = _core.Matcher([_compile(*pair) for pair in self.patterns])

    def rewrite(self, uop: UOp, ctx: Any = None) -> Any:
        """The first result for this node alone that is not None."""
        return self._matcher.rewrite(uop, ctx)

    def __add__(self, more: PatternMatcher) -> PatternMatcher:
        if not isinstance(more, PatternMatcher):
            return NotImplemented
        both = PatternMatcher([])
        both.patterns = self.patterns + more.patterns
        both._matcher = _core.Matcher(self._matcher.rules + more._matcher.rules)
        return both

    def __reduce__(self) -> tuple[Any, ...]:
        return load_matcher, (1, self._name or self.patterns)


class _BuiltinMatcher(PatternMatcher):
    """Its tables are read on first use, which keeps importing quick."""

    _name: str

    def __init__(self, name: str):
        self._name = name

    @cached_property
    def _matcher(self) -> _core.Matcher:  # type: ignore[override]
        return _core.builtin(self._name)

    @cached_property
    def patterns(self) -> list[tuple[UPat, Callable[..., Any]]]:  # type: ignore[override]
        return [(_own_pattern(rule), rule) for rule in self._matcher.rules]

    def __repr__(self) -> str:
        return f"<built-in PatternMatcher {self._name}>"


_builtins: dict[str, PatternMatcher] = {}


def builtin(name: str) -> PatternMatcher:
    return _builtins.setdefault(name, _BuiltinMatcher(name))


@loader
def load_pattern(version: int, fields: dict[str, Any]) -> UPat:
    check_format(version, "UPat")
    pattern = UPat()
    for name, value in fields.items():
        setattr(pattern, name, value)
    return pattern


@loader
def load_matcher(version: int, source: str | list[Any]) -> PatternMatcher:
    """`source` is the name of a built-in matcher, or a list of pairs."""
    check_format(version, "PatternMatcher")
    if isinstance(source, str):
        return builtin(source)
    # A built-in rule has today's pattern, whichever line of its table that is on.
    return PatternMatcher(
        (_own_pattern(rule) if isinstance(rule, Rule) else pattern, rule)
        for pattern, rule in source
    )


@loader
def load_rule(version: int, matcher: str, name: str) -> Rule:
    check_format(version, "rule")
    for _, rule in builtin(matcher).patterns:
        if isinstance(rule, Rule) and rule.name == name:
            return rule
    from pickle import UnpicklingError

    raise UnpicklingError(f"{matcher} has no rule {name!r}")


def _reduce_rule(rule: Rule) -> tuple[Any, ...]:
    for name in _core.builtin_names():
        if rule in _core.builtin(name).rules:
            return load_rule, (1, name, rule.name)
    raise TypeError(f"{rule!r} is not built in: pickle its PatternMatcher instead")


copyreg.pickle(Rule, _reduce_rule)
