"""Gradients that are stated as tinygrad's `grad_fxn` states them.

Where tinygrad hands out nodes that have Tensor's methods, this hands out Tensors.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from uopc._core import TensorBase, UOp, with_rule
from uopc.dtype import dtypes

if TYPE_CHECKING:
    from uopc.tensor import Tensor


class _Argument:
    _afterwards: Tensor | None = None

    def after(self, call: Call) -> Tensor:
        """What it holds once the call is done."""
        if self._afterwards is None or not isinstance(call, Call):
            raise TypeError("after() is for an item of call.src, and takes that call")
        return self._afterwards


@functools.cache
def _argument_class(kind: type) -> type:
    return kind if issubclass(kind, _Argument) else type(kind.__name__, (_Argument, kind), {})


class Call(NamedTuple):
    """What a `grad_fxn` is told: `src` has the function, and then each argument."""

    src: tuple[Any, ...]

    @staticmethod
    def of(function: Any, before: Sequence[Tensor], after: Sequence[Tensor]) -> Call:
        arguments = [_argument_class(type(tensor))(tensor) for tensor in before]
        for argument, tensor in zip(arguments, after, strict=True):
            argument._afterwards = tensor
        return Call((function, *arguments))


def _gradients_taken(grad_fxn: Callable[..., Any], most: int) -> int:
    for count in range(most, 1, -1):
        try:
            inspect.signature(grad_fxn).bind(*[None] * count, call=None)
        except TypeError:
            continue
        return count
    return min(most, 1)


def _covered(grad_fxn: Callable[..., Any], outputs: Sequence[Any]) -> list[int]:
    """The places of the outputs whose gradients it gets: the floats, as far as it takes them."""
    places = [
        i for i, x in enumerate(outputs) if isinstance(x, TensorBase) and dtypes.is_float(x.dtype)
    ]
    return places[: _gradients_taken(grad_fxn, len(places))]


def _backward_of(
    kind: type[Tensor], grad_fxn: Callable[..., Any], call: Call
) -> Callable[[list[Tensor]], Any]:
    def backward(slopes: list[Tensor]) -> list[Any]:
        stated = grad_fxn(*slopes, call=call) if len(slopes) > 1 else grad_fxn(*slopes, call)
        if not isinstance(stated, tuple | list) or len(stated) != len(call.src) - 1:
            raise TypeError(
                f"grad_fxn must return a tuple with a gradient, or None, for each of "
                f"{len(call.src) - 1} tensors"
            )
        if not all(x is None or isinstance(x, TensorBase | UOp) for x in stated):
            raise TypeError("each gradient that grad_fxn returns must be a Tensor, a UOp or None")
        return [kind(x) if isinstance(x, UOp) else x for x in stated]

    return backward


def with_grad_fxn(
    kind: type[Tensor],
    compute: Callable[[Sequence[Tensor]], tuple[Sequence[Any], Call]],
    tensors: Sequence[Tensor],
    grad_fxn: Callable[..., Any],
) -> tuple[list[Any], dict[int, Any]]:
    """The outputs that `compute` makes of the tensors, and by their places, those that it covers
    again, with the stated gradient."""
    outputs: list[Any] = []
    places: list[int] = []

    backward: list[Callable[[list[Tensor]], Any]] = []

    def forward(given: list[Tensor]) -> list[Tensor]:
        values, call = compute(given)
        outputs.extend(values)
        places.extend(_covered(grad_fxn, values))
        backward.append(_backward_of(kind, grad_fxn, call))
        return [values[place] for place in places]

    values = with_rule(kind, forward, lambda slopes: backward[0](slopes), list(tensors))
    return outputs, dict(zip(places, values, strict=True))
