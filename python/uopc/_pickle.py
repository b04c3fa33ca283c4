"""What pickles call to come back. Stored data names these functions, so they must stay.

Each takes the version of its format first.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from uopc._core import DType, Ops, ShapeTracker, UOp, View
from uopc._patterns import load_matcher, load_pattern, load_rule  # noqa: F401
from uopc._stored import check_format
from uopc.dtype import dtypes

if TYPE_CHECKING:
    from uopc.tensor import Tensor

_GLOBAL, _LOCAL = 1, 2


def load_dtype(version: int, name: str, lanes: int, space: int, pointer_lanes: int) -> DType:
    check_format(version, "DType")
    dtype: DType = getattr(dtypes, name).vec(lanes)
    return (
        dtype.ptr(local=space == _LOCAL).vec(pointer_lanes) if space in (_GLOBAL, _LOCAL) else dtype
    )


def load_uop(version: int, rows: Sequence[tuple[Ops, DType, tuple[int, ...], Any]]) -> UOp:
    check_format(version, "UOp")
    nodes: list[UOp] = []

    def with_nodes(arg: Any) -> Any:
        if isinstance(arg, UOp):
            return nodes[arg.arg]
        return tuple(map(with_nodes, arg)) if type(arg) is tuple else arg

    for op, dtype, sources, arg in rows:
        nodes.append(UOp(op, dtype, tuple(map(nodes.__getitem__, sources)), with_nodes(arg)))
    return nodes[-1]


def load_tensor(
    version: int,
    kind: type[Tensor],
    array: np.ndarray[Any, Any],
    dtype: DType,
    device: str,
    requires_grad: bool | None,
    grad: Tensor | None,
) -> Tensor:
    """`array` holds the bits of a float that NumPy lacks."""
    check_format(version, "Tensor")
    tensor = kind._from_array(array, device, dtype)
    tensor.requires_grad, tensor.grad = requires_grad, grad
    return tensor


def load_view(version: int, views: Sequence[tuple[Any, ...]]) -> View:
    check_format(version, "View")
    return View(*views[0])


def load_tracker(version: int, views: Sequence[tuple[Any, ...]]) -> ShapeTracker:
    check_format(version, "ShapeTracker")
    return UOp.tracker(*views)


def load_jit(version: int, kind: Callable[[Any], object], function: object) -> object:
    check_format(version, "jitted function")
    return kind(function)


def reduce_jit(wrapper: Any, function: Any) -> tuple[Any, ...]:
    """Only the function is pickled, so the copy records anew.

    Functions are pickled by name, and a decorator has taken this one's. A twin of it is therefore
    kept, and named, as an attribute of the wrapper.
    """
    if isinstance(function, types.FunctionType):
        found: object = sys.modules.get(function.__module__)
        for name in function.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is wrapper and "_twin" not in vars(wrapper):
            twin = types.FunctionType(
                function.__code__,
                function.__globals__,
                function.__name__,
                function.__defaults__,
                function.__closure__,
            )
            twin.__dict__.update(function.__dict__)
            twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
            twin.__module__, twin.__qualname__ = (
                function.__module__,
                f"{function.__qualname__}._twin",
            )
            vars(wrapper)["_twin"] = twin
    return load_jit, (1, type(wrapper), vars(wrapper).get("_twin", function))
