"""tinygrad's decorator for functions of Tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from uopc._tensor.grad_fxn import Call, with_grad_fxn
from uopc._trees import leaves_of, rebuilt
from uopc.tensor import Tensor

__all__ = ["function"]


def _tensors_in(arguments: Any) -> list[Tensor]:
    """Each once."""
    from uopc.nn.state import get_parameters

    leaves = leaves_of(arguments)
    for leaf in leaves:
        if not isinstance(leaf, Tensor) and get_parameters(leaf):
            raise NotImplementedError(
                f"grad_fxn cannot cover the Tensors inside a {type(leaf).__name__}: pass them as "
                "arguments"
            )
    return get_parameters(leaves)


def function(
    fxn: Callable[..., Any] | None = None,
    *,
    precompile: bool = False,
    precompile_backward: bool = False,
    allow_implicit: bool = False,
    grad_fxn: Callable[..., Any] | None = None,
) -> Any:
    """The same function, with the gradient that `grad_fxn` states, as for `Tensor.custom_kernel`.

    The other options change nothing: kernels that repeat are compiled once in any case, and a
    function may always close over Tensors. With options only, this returns a decorator.
    """
    if fxn is None:
        return functools.partial(function, grad_fxn=grad_fxn)
    if not callable(fxn):
        raise TypeError(f"function() needs something to call, not {type(fxn).__name__}")
    if grad_fxn is None:
        return fxn

    @functools.wraps(fxn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors, results = _tensors_in((args, kwargs)), []

        def compute(given: Sequence[Tensor]) -> tuple[list[Any], Call]:
            own = dict(zip(map(id, tensors), given, strict=True))
            leaves = [own.get(id(leaf), leaf) for leaf in leaves_of((args, kwargs))]
            positional, named = rebuilt((args, kwargs), iter(leaves))
            described = Call.of(fxn, given, given)
            results.append(fxn(*positional, **named))
            return leaves_of(results), described

        plain, ruled = with_grad_fxn(Tensor, compute, tensors, grad_fxn)
        return rebuilt(results[0], iter([ruled.get(i, x) for i, x in enumerate(plain)]))

    return call
