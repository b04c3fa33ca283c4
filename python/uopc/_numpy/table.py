"""The table from NumPy's functions to functions of Tensors.

A function that `computes` one of NumPy's gets the same arguments, with a Tensor for each array and
for each of NumPy's floats and bools. It returns a Tensor, of NumPy's shape and dtype. It may
read no value, and so is traced once for all arrays of the same shapes. The result is given memory
of its own, so clone() would only cost a copy.

One that `spells` it gets the arguments as they are, and calls other functions of NumPy's on them.
That suits views, several results, and shapes that depend on values.

Either declines by raising NotImplementedError, or TypeError for an argument that it lacks. NumPy
then does the work, as it does after any other error of the first kind. `out` is seen to elsewhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


class Entry(NamedTuple):
    function: Callable[..., Any]
    is_spelling: bool = False
    is_elementwise: bool = False  # over its arrays, which broadcast
    is_checked: bool = False  # it can fail for some values, and so is computed at once
    is_for_gradients: bool = False  # NumPy is quicker, and is used unless they are needed
    # From its arguments to others for the same call: a Python number that becomes a 0-d array is
    # data, so that each value does not need a program.
    prepare: Callable[..., tuple[Any, ...]] | None = None


# Methods that no function stands for are under their descriptors, such as np.ufunc.reduce.
FUNCTIONS: dict[Any, Entry] = {}


def computes(*functions: Any, **traits: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(functions, Entry(function, **traits)))
        return function

    return register


def spells(*functions: Any, **traits: Any) -> Callable[[_F], _F]:
    return computes(*functions, is_spelling=True, **traits)


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", "a call")
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{name}".replace("numpy", "np", 1).replace("_operator", "operator")
