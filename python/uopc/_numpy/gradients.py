"""Gradients of functions of NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uopc._numpy.door import new_call
from uopc._numpy.handing import is_deferred, mapped
from uopc._numpy.running import Running
from uopc._numpy.tape import Tape


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    given = [argnums] if isinstance(argnums, int) else [*argnums]
    if any(not -count <= position < count for position in given):
        raise TypeError(f"argnums is {argnums}, but the call has {count} positional arguments")
    return [position % count for position in given]


def _differentiable(value: Any) -> np.ndarray[Any, Any]:
    if is_deferred(value):
        raise TypeError("uopc.grad cannot be taken inside another, or inside uopc.jit")
    is_plain = type(value) in (np.ndarray, np.memmap, float) or isinstance(value, np.generic)
    if not is_plain or (array := np.array(value)).dtype.char not in "efd":
        kind = getattr(value, "dtype", "") if is_plain else type(value).__name__
        raise TypeError(f"uopc.grad differentiates arrays of floats and floats, not {kind}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives this one's result, which is one float, and its gradient.

    That is for the argument at `argnums`, or a tuple for several. Each may be an array or a float,
    or tuples, lists and dicts of those. The arguments are left as they were.
    """

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        positions, tape = _positions(argnums, len(args)), Tape()
        call, arrays = new_call(tape), dict[int, Any]()
        given, kwargs = mapped(
            lambda x: x.copy("K") if type(x) is np.ndarray else x, ([*args], kwargs)
        )
        for position in positions:
            arrays[position] = mapped(_differentiable, args[position])

        def activated(array: Any, original: Any) -> Any:
            tape.own(array, is_active=True)
            wrapped = call.wrap(array)
            return wrapped if isinstance(original, np.ndarray) else tape.scalar(wrapped)

        for position in arrays:
            given[position] = _paired(activated, arrays[position], args[position])
        running = Running(call, function, given, kwargs)
        del given
        if running.obstacle:
            raise TypeError(f"uopc.grad cannot follow the function: {running.obstacle}")
        result = running.result(_held)
        value = result[()]
        tape.run_back(result)

        def found(array: Any, original: Any) -> Any:
            gradient = tape.gradient(array).copy("K") if array.size else array
            return gradient if isinstance(original, np.ndarray) else gradient[()]

        gradients = tuple(_paired(found, arrays[i], args[i]) for i in positions)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def _paired(convert: Callable[[Any, Any], Any], arrays: Any, originals: Any) -> Any:
    leaves: list[Any] = []
    mapped(leaves.append, originals)
    remaining = iter(leaves)
    return mapped(lambda array: convert(array, next(remaining)), arrays)


def _held(result: Any) -> Any:
    """The array whose memory the tape knows."""
    array = result._array if is_deferred(result) else np.array(result)
    if array.shape != () or array.dtype.kind != "f":
        raise TypeError(
            f"uopc.grad needs a result that is one float, not {array.dtype}{[*array.shape]}"
        )
    return array


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """As value_and_grad(), for the gradient alone."""
    both = value_and_grad(function, argnums)
    return functools.wraps(function, updated=())(lambda *args, **kwargs: both(*args, **kwargs)[1])
