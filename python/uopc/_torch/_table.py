"""The table from ATen ops to functions of Tensors.

A function gets a `Like` for its result, or a tuple of them if the op has several, and then all the
op's arguments in the order of its schema, with defaults filled in. Those that only describe the
result are left out: dtypes, layouts, devices, memory formats, generators and the like.

- A size or a number is a UOp where it varies.
- The result is cast to its `Like`'s dtype. Its strides are not the function's business.
- An op that raises anything runs in PyTorch instead, which then gives its own result or error. So
  does one that fails a check of its values. `NotImplementedError` is the way to decline.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from uopc._core import DType

_F = TypeVar("_F", bound=Callable[..., Any])


class Like(NamedTuple):
    shape: tuple[Any, ...]
    dtype: DType
    device: str
    has_channels_last: bool = False  # a hint of how to store the steps on the way


class Op(NamedTuple):
    function: Callable[..., Any]
    is_random: bool  # then a key of its own, for `_bits_from()`, follows the Like


# By names like "relu", "add.Tensor" and "prims.iota".
OPS: dict[str, Op] = {}


def op(names: str, is_random: bool = False) -> Callable[[_F], _F]:
    """`names` are separated by spaces."""

    def register(function: _F) -> _F:
        assert OPS.keys().isdisjoint(names.split()), f"one of {names} is in the table already"
        OPS.update(dict.fromkeys(names.split(), Op(function, is_random)))
        return function

    return register


def name_of(target: object) -> str:
    return str(target).removeprefix("aten.").removesuffix(".default")
