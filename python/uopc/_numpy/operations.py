"""What a pending value is the result of, in the form that csrc/bindings/numpy reads."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from uopc._core import DeferredArray
from uopc._numpy.table import Entry, name_of
from uopc._numpy.ufuncs import ONLY_FOR_FLOATS, UFUNCS
from uopc.dtype import to_dtype
from uopc.tensor import Tensor, _to_np_dtype

TYPE_CODES = frozenset("?bBhHiIlLqQefd")
_BY_LAST_OPERAND = np.power, np.floor_divide, np.remainder, np.left_shift, np.right_shift
_MOST_CONSTANTS = 64  # for each ufunc and dtypes; any others are data
_SAMPLE_LENGTH = 3  # of each axis
_OPERAND = object()


class Operation(NamedTuple):
    compute: Callable[..., Tensor]
    numpy: Callable[..., Any]
    name: str
    dtype: np.dtype[Any]
    operand_types: tuple[np.dtype[Any], ...]
    shape: tuple[int, ...] | None = None  # None for an elementwise one
    order: tuple[int, ...] | None = None  # in which NumPy stores the axes
    is_view: bool = False
    is_checked: bool = False
    is_array: bool = False  # even with no axes


COPY = Operation(lambda x: x, np.copy, "np.copy", np.dtype(bool), ())


def _elementwise(ufunc: np.ufunc, types: Sequence[Any], *constants: Any) -> Operation:
    *given, result = types
    function = UFUNCS[ufunc]
    given = given[: len(given) - len(constants)]
    exact = [types[-2].type(constant).item() for constant in constants]
    return Operation(
        lambda *xs: function(*map(Tensor.cast, xs, given), *exact).cast(result),
        lambda *xs: ufunc(*xs, *constants),
        name_of(ufunc),
        result,
        tuple(given),
        is_checked=ufunc is np.power and result.kind == "i" and not constants,
    )


def _by_last_operand(ufunc: np.ufunc, types: Sequence[Any]) -> Callable[[Any], Operation]:
    """A constant exponent is a few products, and a constant divisor of integers is one."""
    general, special = _elementwise(ufunc, types), dict[Any, Operation]()
    is_whole = types[-1].kind in "iu"

    def chosen(last: Any) -> Operation:
        if type(last) not in (int, float):
            return general
        if last not in special and len(special) < _MOST_CONSTANTS:
            if 0 < last <= np.iinfo(types[-1]).max if is_whole else last * 2 in range(-16, 17):
                special[last] = _elementwise(ufunc, types, last)
        return special.get(last, general)

    return chosen if is_whole or ufunc is np.power else lambda _: general


def for_ufunc(ufunc: np.ufunc, *kinds: Any) -> Operation | Callable[[Any], Operation] | None:
    """A kind is a dtype, or `int` or `float` for Python's numbers."""
    if ufunc not in UFUNCS or len(kinds) != ufunc.nin:
        return None
    try:
        types = ufunc.resolve_dtypes((*kinds, None))
    except TypeError:
        return None
    known = [kind for kind in (*kinds, *types) if isinstance(kind, np.dtype)]
    if any(kind.char not in TYPE_CODES for kind in known) or len(set(types[:-1])) > 1:
        return None
    if ufunc in ONLY_FOR_FLOATS and types[-1].kind != "f":
        return None
    return (_by_last_operand if ufunc in _BY_LAST_OPERAND else _elementwise)(ufunc, types)


def is_operand(value: object) -> bool:
    return type(value) is np.ndarray or issubclass(
        type(value), DeferredArray | np.floating | np.bool_
    )


def strides_of(operand: Any) -> Any:
    return operand._strides if issubclass(type(operand), DeferredArray) else operand.strides


def frozen(value: Any, operands: list[Any]) -> Any:
    """All that decides an operation, as a key. The arrays in it are added to `operands`."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if kind is tuple or kind is list:
        return kind, *[frozen(item, operands) for item in value]
    if kind is dict:
        return kind, *value, frozen([*value.values()], operands)
    if is_operand(value):
        operands.append(value)
        return value.dtype, value.shape, strides_of(value)
    return kind, repr(value) if kind is float or kind is slice else value


def _replaced(value: Any, is_place: Callable[[Any], bool], items: Iterator[Any]) -> Any:
    if type(value) is dict:
        return {name: _replaced(item, is_place, items) for name, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)([_replaced(item, is_place, items) for item in value])
    return next(items) if is_place(value) else value


def _called(function: Callable[..., Any], template: Any, *operands: Any) -> Any:
    args, kwargs = _replaced(template, lambda value: value is _OPERAND, iter(operands))
    return function(*args, **kwargs)


def storage_order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def is_row_major(operand: Any) -> bool:
    steps = [abs(s) for n, s in zip(operand.shape, strides_of(operand), strict=True) if n > 1 and s]
    return steps == sorted(steps, reverse=True)


def small_like(operand: Any) -> Any:
    """Zeros whose axes are stored in the same order."""
    order = storage_order(strides_of(operand))
    zeros = np.zeros([min(operand.shape[axis], _SAMPLE_LENGTH) for axis in order], operand.dtype)
    return zeros.transpose([order.index(axis) for axis in range(len(order))])


def _laid_out(operation: Operation, operands: Sequence[Any], shape: tuple[int, ...]) -> Operation:
    """How NumPy stores a result decides whether a reshape of it is a view, so it is asked."""
    operation = operation._replace(shape=shape, order=tuple(range(len(shape))))
    if shape and sum(size > 1 for size in shape) < 2:
        return operation
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            sample = operation.numpy(*map(small_like, operands))
    except Exception:
        sample = None
    if sample is not None and sample.ndim == len(shape):
        order = storage_order(sample.strides)
        return operation._replace(order=order, is_array=type(sample) is np.ndarray)
    if not all(map(is_row_major, operands)):
        raise NotImplementedError("an array is not in row-major order")
    return operation


def for_function(
    function: Any, entry: Entry, arguments: Any, operands: Sequence[Any], device: str
) -> Operation | str:
    """Or the reason why there is none. `arguments` are those by position and those by name."""
    if any(operand.dtype.char not in TYPE_CODES or not operand.size for operand in operands):
        return "an array is empty, or has a dtype that uopc lacks"
    template = _replaced(arguments, is_operand, iter(lambda: _OPERAND, None))
    compute = functools.partial(_called, entry.function, template)
    numpy = functools.partial(_called, function, template)
    types = tuple(operand.dtype for operand in operands)
    try:
        unreadable = (
            Tensor._empty(device, to_dtype(operand.dtype), operand.shape).as_param(slot)
            for slot, operand in enumerate(operands)
        )
        result = compute(*unreadable)
        if not result.numel():
            return "its result is empty"
        dtype, name = np.dtype(_to_np_dtype(result.dtype)), name_of(function)
        operation = Operation(compute, numpy, name, dtype, types, is_checked=entry.is_checked)
        if (
            entry.is_elementwise
            and result.shape == np.broadcast_shapes(*(x.shape for x in operands)) != ()
        ):
            return operation
        return _laid_out(operation, operands, result.shape)
    except Exception as error:
        return str(error) or "it has no kernel for these arguments"
