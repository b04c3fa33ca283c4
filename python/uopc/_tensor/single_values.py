"""Tensor's elementwise methods, on the single values of Funcs and custom kernels.

Each runs on tensors with no axes, and the ops that it made are read back.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from uopc._core import (
    Ops,
    UOp,
    add_uop_method,
    is_func_expression,
    tensor_as_value,
    value_as_tensor,
)
from uopc._tensor.activations import Activations
from uopc._tensor.elementwise import Elementwise
from uopc._tensor.fixed_point import FixedPoint
from uopc._tensor.functions import Functions
from uopc.tensor import Tensor

FUNCTIONS = [
    *"float half bfloat16 double short int long bool".split(),
    *(
        name
        for topic in (Activations, Elementwise, FixedPoint, Functions)
        for name in vars(topic)
        if name[0] != "_"
    ),
]


def borrowed(name: str, checked: Callable[[UOp], UOp]) -> Callable[..., UOp]:
    """The method for nodes, each of which goes through `checked` first."""

    def as_tensor(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            raise TypeError(f"{name}() of a single value takes an element, not a whole Tensor")
        return Tensor(value_as_tensor(checked(operand))) if isinstance(operand, UOp) else operand

    def method(self: UOp, *args: Any, **kwargs: Any) -> Any:
        options = {key: as_tensor(value) for key, value in kwargs.items()}
        result = getattr(as_tensor(self), name)(*map(as_tensor, args), **options)
        return result if result is NotImplemented else tensor_as_value(result.uop)

    method.__name__, method.__doc__ = name, getattr(Tensor, name).__doc__
    return method


def _in_func(value: UOp) -> UOp:
    if value.op not in (Ops.CONST, Ops.BIND) and not is_func_expression(value):
        raise TypeError(
            f"a UOp has Tensor's functions only in a Func, and this Ops.{value.op.name} "
            "has no Var or read in it"
        )
    return value


for _name in FUNCTIONS:
    add_uop_method(_name, borrowed(_name, _in_func))
