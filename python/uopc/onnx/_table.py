"""The table from ONNX ops to functions of Tensors.

A function gets the node's inputs by position, with None for those left out, and its attributes by
name. So a parameter can be an attribute in one opset and an input in the next. It returns a value,
or a tuple of them.

- An input arrives as a Tensor, unless its parameter is annotated `Known`, `Ints` (which is flat),
  `int`, `float` or `bool`, with or without `| None`. Those are read if they have to be. `Any` takes
  the value as it is.
- The keywords `opset`, `outputs` (how many the node has) and `device` are filled in if asked for.
  So is `read`, which gives the Known for the input at a position, for ops that seldom need that.
- A graph attribute arrives as a function from its inputs to a list of its outputs.
- An attribute that the function does not name makes the node unsupported, and so does a failed
  `check`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])
Check = Callable[[dict[str, Any]], str | None]
_HOST_KINDS = "Known", "Ints", "int", "float", "bool", "Any"


class Op(NamedTuple):
    function: Callable[..., Any]
    # Given the attributes, with `opset` and `outputs`, it says what is unsupported, or gives None.
    check: Check | None


# By op type. Those of another domain are like "com.microsoft.Gelu".
OPS: dict[str, Op] = {}
# The same ops on Known integers, in NumPy. One may decline by returning NotImplemented.
FOLDS: dict[str, Callable[..., Any]] = {}


def op(*names: str, check: Check | None = None) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        OPS.update(dict.fromkeys(names, Op(function, check)))
        return function

    return register


def one_of(**allowed: tuple[Any, ...]) -> Check:
    """The check that each of these attributes, if it is given, has one of these values."""

    def check(given: dict[str, Any]) -> str | None:
        bad = (name for name in allowed if name in given and given[name] not in allowed[name])
        return " and ".join(f"{name}={given[name]!r}" for name in bad) or None

    return check


class Signature(NamedTuple):
    kinds: tuple[str, ...]  # of the positional parameters: one of _HOST_KINDS, or "Tensor"
    is_variadic: bool  # the last kind repeats
    keywords: frozenset[str]


@functools.cache
def signature_of(function: Callable[..., Any]) -> Signature:
    parameters = inspect.signature(function).parameters.values()
    annotations = (
        str(p.annotation).removesuffix(" | None") for p in parameters if p.kind < p.KEYWORD_ONLY
    )
    return Signature(
        tuple(kind if kind in _HOST_KINDS else "Tensor" for kind in annotations),
        any(p.kind is p.VAR_POSITIONAL for p in parameters),
        frozenset(
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        ),
    )
