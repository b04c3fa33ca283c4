"""Small functions of numbers and containers."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from uopc._core import UOp

_T = TypeVar("_T")
_U = TypeVar("_U")


def prod(values: Iterable[Any]) -> Any:
    """The product, which is 1 for no values. They may be symbolic."""
    return math.prod(values)


def all_same(items: Sequence[object]) -> bool:
    return all(item == items[0] for item in items)


def flatten(groups: Iterable[Iterable[_T]]) -> list[_T]:
    return [item for group in groups for item in group]


def all_int(t: Iterable[object]) -> bool:
    return all(isinstance(item, int) for item in t)


def _is_nested(value: Any) -> bool:
    is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return is_sequence and not isinstance(value, str) and getattr(value, "shape", None) != ()


def fully_flatten(l: Any) -> list[Any]:  # noqa: E741
    """The items of sequences and arrays that are nested to any depth."""
    if not _is_nested(l):
        return [l[()] if getattr(l, "shape", None) == () else l]
    return flatten(map(fully_flatten, l))


def get_shape(x: Any) -> tuple[int, ...]:
    """The shape of nested sequences, which must not be ragged."""
    if not _is_nested(x):
        return ()
    shapes = dedup(map(get_shape, x))
    if len(shapes) > 1:
        raise ValueError(f"inhomogeneous shape: the items have shapes {shapes[0]} and {shapes[1]}")
    return (len(x), *flatten(shapes))


def dedup(x: Iterable[_T]) -> list[_T]:
    """The first of each value, in order."""
    return list(dict.fromkeys(x))


def argfix(*x: Any) -> tuple[Any, ...]:
    """The arguments as a tuple, whether they came one by one or as one tuple or list."""
    if not x or not isinstance(x[0], tuple | list):
        return x
    if len(x) > 1:
        raise ValueError(f"expected one sequence or several values, not {x}")
    return tuple(x[0])


def argsort(x: Sequence[Any]) -> Sequence[int]:
    """The positions that would sort the items: a tuple for a tuple, and otherwise a list."""
    order = sorted(range(len(x)), key=x.__getitem__)
    return tuple(order) if isinstance(x, tuple) else order


def make_tuple(x: int | Iterable[int], cnt: int) -> tuple[int, ...]:
    """A number `cnt` times, or the items of a sequence."""
    return tuple(x) if isinstance(x, Iterable) else (x,) * cnt


def to_tuple(x: Any) -> tuple[Any, ...]:
    """A tuple as it is, and anything else in a tuple of one."""
    return x if isinstance(x, tuple) else (x,)


def partition(itr: Iterable[_T], fxn: Callable[[_T], object]) -> tuple[list[_T], list[_T]]:
    """The items for which the function is true, and the others."""
    chosen: list[_T] = []
    others: list[_T] = []
    for item in itr:
        (chosen if fxn(item) else others).append(item)
    return chosen, others


def merge_dicts(ds: Iterable[Mapping[_T, _U]]) -> dict[_T, _U]:
    """All the items. A key that comes twice must have the same value."""
    merged: dict[_T, _U] = {}
    for key, value in flatten(each.items() for each in ds):
        if merged.setdefault(key, value) is not value and merged[key] != value:
            raise RuntimeError(f"{key!r} has different values: {merged[key]!r} and {value!r}")
    return merged


def unwrap(x: _T | None) -> _T:
    """The value, which must not be None."""
    if x is None:
        raise AssertionError("expected a value, not None")
    return x


def get_single_element(x: Sequence[_T]) -> _T:
    """The item of a sequence that must have exactly one."""
    if len(x) != 1:
        raise AssertionError(f"expected one element, not {len(x)}")
    return x[0]


def get_child(obj: Any, key: str) -> Any:
    """Follows a path of attributes, keys and positions, such as "layers.0.weight"."""
    for step in key.split("."):
        if isinstance(obj, Mapping):
            obj = obj[int(step) if step.isdecimal() and step not in obj else step]
        else:
            obj = obj[int(step)] if step.isdecimal() else getattr(obj, step)
    return obj


def _floor_divide(num: Any, amt: Any) -> Any:
    """A UOp's // rounds toward zero, which is down only if nothing is negative."""
    is_symbolic = isinstance(num, UOp) or isinstance(amt, UOp)
    if is_symbolic and any(getattr(each, "vmin", each) < 0 for each in (num, amt)):
        num = num - (num % amt + amt) % amt
    return num // amt


def ceildiv(num: Any, amt: Any) -> Any:
    """The quotient rounded up. The numbers may be symbolic."""
    if isinstance(num, UOp) or isinstance(amt, UOp):
        if getattr(amt, "vmin", amt) > 0:  # this form has the tighter bounds
            return _floor_divide(num + amt - 1, amt)
        return -_floor_divide(-num, amt)
    quotient = num // amt + (num % amt != 0)  # negating would wrap an unsigned number
    return int(quotient) if isinstance(quotient, float) else quotient


def round_up(num: Any, amt: Any) -> Any:
    """The least multiple of `amt` that is at least `num`."""
    return ceildiv(num, amt) * amt


def round_down(num: Any, amt: Any) -> Any:
    """The greatest multiple of `amt` that is at most `num`."""
    return _floor_divide(num, amt) * amt


def next_power2(x: int) -> int:
    """The least power of two that is at least `x`."""
    return 1 << max(x - 1, 0).bit_length()


def polyN(x: Any, p: Iterable[float]) -> Any:
    """The polynomial at `x`, with the coefficient of the highest power first."""
    total: Any = 0.0
    for coefficient in p:
        total = total * x + coefficient
    return total


def temp(x: str, append_user: bool = False) -> str:
    """A path in the system's folder for temporary files. No file is made."""
    import getpass
    import tempfile

    return os.path.join(tempfile.gettempdir(), f"{x}.{getpass.getuser()}" if append_user else x)
