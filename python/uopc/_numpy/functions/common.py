"""NumPy's rules for dtypes and axes, and the means to decline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from uopc._numpy.handing import deferred_in, is_deferred
from uopc._numpy.operations import TYPE_CODES, is_row_major
from uopc._numpy.table import computes
from uopc.tensor import Tensor, _to_np_dtype


def dtype_of(x: Tensor) -> np.dtype[Any]:
    return np.dtype(_to_np_dtype(x.dtype))


def common_dtype(*values: Any) -> np.dtype[Any]:
    """Python's numbers take the dtype of the others."""

    def kind(value: Any) -> Any:
        if type(value) in (int, float):
            return value
        return dtype_of(value) if isinstance(value, Tensor) else _array(value).dtype

    return np.result_type(*map(kind, values))


def _array(value: Any, dtype: Any = None) -> Any:
    if type(value) in (tuple, list) and any(isinstance(item, Tensor) for item in value):
        raise NotImplementedError("it has a list of arrays in place of an array")
    return value if hasattr(value, "dtype") and dtype is None else np.asarray(value, dtype)


def tensor_of(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value if dtype is None else value.cast(np.dtype(dtype))
    array = _array(value, dtype)
    return Tensor(array if array.ndim else array.item(), dtype=array.dtype)


def promoted(*values: Any) -> list[Tensor]:
    dtype = common_dtype(*values)
    return [tensor_of(value, dtype) for value in values]


def dtype_from(function: Any, x: Tensor, **options: Any) -> Any:
    """That of what NumPy's function gives for such an array."""
    return function(np.ones(1, dtype_of(x)), **options).dtype


def strong(*values: Any) -> list[Tensor]:
    """As promoted(), for functions that first make an array of each number."""
    return promoted(*map(tensor_of, values))


def axis_of(axis: Any, rank: int) -> int:
    if isinstance(axis, bool):
        raise TypeError("an axis is a bool")
    return normalize_axis_index(axis, rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(rank))
    given = axis if type(axis) is tuple else (axis,)
    return normalize_axis_tuple([axis_of(item, rank) for item in given], rank)


def along(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """No axis stands for that of the flattened array."""
    return (x.reshape(-1), 0) if axis is None else (x, axis_of(axis, x.ndim))


def part(x: Any, axis: int, *ends: int | None) -> Any:
    return x[(slice(None),) * axis + (slice(*ends),)]


def require(condition: object, otherwise: str = "") -> None:
    if not condition:
        raise NotImplementedError(otherwise)


def are_plain(*values: Any) -> bool:
    """Whether each is a real number, or an array of them that NumPy treats in no special way."""
    return all(
        type(x) in (bool, int, float)
        or (
            (is_deferred(x) or type(x) is np.ndarray or isinstance(x, np.generic))
            and x.dtype.char in TYPE_CODES
        )
        for x in values
    )


def require_rows(a: Any) -> None:
    """For a spelling that would store the result for any other array unlike NumPy."""
    require(is_deferred(a) and are_plain(a))
    require(is_row_major(a) or a._deferral.tape, "an array is not in row-major order")


def as_data(value: Any, dtype: Any = None) -> Any:
    return np.array(value, dtype) if type(value) in (int, float) else value


def step_of(
    function: Any, by_numpy: Callable[..., Any], **traits: Any
) -> Callable[[Callable[..., Tensor]], Callable[..., Any]]:
    """As computes(), for a part of the function's spelling that NumPy has no name for."""
    by_numpy.__module__, by_numpy.__qualname__ = "numpy", function.__qualname__

    def register(compute: Callable[..., Tensor]) -> Callable[..., Any]:
        computes(by_numpy, **traits)(compute)
        return lambda *args: deferred_in(args)[0].__array_function__(by_numpy, (), args, {})

    return register
