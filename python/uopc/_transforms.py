"""Functions that take a function of Tensors and give another, with the signatures of JAX's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from uopc import _core
from uopc._trees import leaves_of, outline, rebuilt, spread
from uopc.tensor import Tensor

_P = ParamSpec("_P")
_Result = TypeVar("_Result")


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Tensor)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_floating_point()


def _picked(tree: Any, is_picked: Callable[[Any], bool]) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if is_picked(leaf)]


def _replaced(tree: Any, is_picked: Callable[[Any], bool], tensors: Iterable[Tensor]) -> Any:
    rest = iter(tensors)
    return rebuilt(tree, iter([next(rest) if is_picked(x) else x for x in leaves_of(tree)]))


def checkpoint(fun: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """The same function, whose gradient keeps only its arguments and computes the rest again.

    The function itself runs once, so random draws and assignments in it are not repeated.
    """

    @functools.wraps(fun)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        results = []

        def body(given: list[Tensor]) -> list[Tensor]:
            positional, named = _replaced((args, kwargs), _is_tensor, given)
            results.append(fun(*positional, **named))
            return _picked(results, _is_float)

        values = _core.checkpoint(Tensor, body, _picked((args, kwargs), _is_tensor))
        result: _Result = _replaced(results[0], _is_float, values)
        return result

    return call


def _gradients_for(args: tuple[Any, ...], stated: Any) -> list[Tensor | None]:
    """One for each Tensor in the arguments."""
    holders = [arg for arg in args if _picked(arg, _is_tensor)]
    stated = stated if isinstance(stated, tuple | list) else [stated]
    if len(stated) not in (len(args), len(holders)):
        raise TypeError(
            f"a custom gradient must give one for each of {len(holders)} arguments, "
            f"not {outline(stated)}"
        )
    gradients = []
    for arg, own in zip(args if len(stated) == len(args) else holders, stated, strict=True):
        for leaf, gradient in zip(
            leaves_of(arg), spread(own, arg, "a custom gradient"), strict=True
        ):
            if _is_tensor(leaf):
                gradients.append(gradient)
    if wrong := [x for x in gradients if x is not None and not _is_tensor(x)]:
        raise TypeError(
            f"a custom gradient must be a Tensor or None, not {type(wrong[0]).__name__}"
        )
    return gradients


def custom_gradient(
    fun: Callable[_P, tuple[_Result, Callable[[Any], Any]]],
) -> Callable[_P, _Result]:
    """For a function that returns its value and a function from the value's gradient to those of
    its positional arguments. Gives one that returns the value, and has that gradient.
    """

    @functools.wraps(fun)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        if named := [name for name, value in kwargs.items() if _picked(value, _is_float)]:
            raise TypeError(
                f"a custom gradient takes float Tensors by position, and not as {named[0]}="
            )
        pair: list[Any] = []

        def forward(given: list[Tensor]) -> list[Tensor]:
            result = fun(*_replaced(args, _is_tensor, given), **kwargs)
            if not isinstance(result, tuple) or len(result) != 2 or not callable(result[1]):
                raise TypeError(
                    f"custom_gradient needs a value and a function, not {outline(result)}"
                )
            pair.extend(result)
            return _picked(pair[0], _is_float)

        def backward(given: list[Tensor]) -> list[Tensor | None]:
            rest = iter(given)
            slopes = [next(rest) if _is_float(leaf) else None for leaf in leaves_of(pair[0])]
            return _gradients_for(args, pair[1](rebuilt(pair[0], iter(slopes))))

        values = _core.with_rule(Tensor, forward, backward, _picked(args, _is_tensor))
        result: _Result = _replaced(pair[0], _is_float, values)
        return result

    return call


def _moved(x: Tensor, source: int, place: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(x._axis(place), order.pop(x._axis(source)))
    return x.permute(order)


def _rows(leaf: Any, axis: int) -> Tensor:
    tensor = leaf if isinstance(leaf, Tensor) else Tensor(leaf)
    if not tensor.ndim:
        raise ValueError("vmap cannot map over a value with no axes: give None for it in in_axes")
    return _moved(tensor, axis, 0)


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function for each row of its arguments, computed for all of them at once.

    `in_axes` gives the axis of the rows, or None for an argument that all rows share: one for all
    arguments, or one for each. Keyword arguments have their rows first. `out_axes` says the same of
    the results.
    """

    @functools.wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = leaves_of((args, kwargs))
        axes = spread(in_axes, args, "in_axes") + spread(0, kwargs, "in_axes")
        wholes = [_rows(x, axis) for x, axis in zip(leaves, axes, strict=True) if axis is not None]
        lengths = [whole.shape[:1] for whole in wholes]
        if not wholes:
            raise ValueError("vmap needs an argument to map over")
        if other := [length for length in lengths if length != lengths[0]]:
            raise ValueError(
                f"vmap was given the unequal lengths {lengths[0][0]} and {other[0][0]}"
            )
        results: list[Any] = []
        shapes: list[tuple[int, ...]] = []

        def body(rows: list[Tensor]) -> list[Tensor]:
            rest = iter(rows)
            given = [
                x if axis is None else next(rest) for x, axis in zip(leaves, axes, strict=True)
            ]
            positional, named = rebuilt((args, kwargs), iter(given))
            results.append(fun(*positional, **named))
            tensors = [wholes[0]._as_tensor(leaf) for leaf in leaves_of(results)]
            shapes.extend(tensor.shape for tensor in tensors)
            return tensors

        values = _core.map_rows(Tensor, body, wholes, lengths[0][0])
        placed = []
        places = spread(out_axes, results[0], "out_axes")
        for value, shape, axis in zip(values, shapes, places, strict=True):
            if axis is None and value.ndim > len(shape):
                raise ValueError("out_axes has None for a result that differs from row to row")
            placed.append(
                value if axis is None else _moved(value.expand(lengths[0] + shape), 0, axis)
            )
        return rebuilt(results[0], iter(placed))

    return call
