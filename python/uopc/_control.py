"""Loops and branches that are nodes of the tensor graph, with the signatures of JAX's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from uopc import _core
from uopc._core import DType, UOp
from uopc._trees import children_of, leaves_of, outline, paired_with, rebuilt
from uopc.dtype import dtypes, least_upper_dtype
from uopc.tensor import Tensor

_NO_OPERAND: Any = object()


def _is_number(leaf: Any) -> bool:
    return type(leaf) in (bool, int, float)


def _device_of(*trees: Any) -> str | None:
    return next((leaf.device for leaf in leaves_of(trees) if isinstance(leaf, Tensor)), None)


def _tensor(leaf: Any, device: str | None, dtype: DType | None = None) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else Tensor(leaf, device, dtype)


def _tensors(tree: Any, device: str | None) -> list[Tensor]:
    return [_tensor(leaf, device) for leaf in leaves_of(tree)]


def _copied(tree: Any, tensors: list[Tensor]) -> Any:
    """The structure over Tensors of their own, which a function is free to assign to."""
    return rebuilt(tree, map(Tensor, tensors))


def _takes_dtype(leaf: Any, dtype: DType) -> bool:
    """Whether it is a Python number that an op with such a Tensor would give that dtype."""
    if isinstance(leaf, float):
        return _is_number(leaf) and dtypes.is_float(dtype)
    return type(leaf) is bool or type(leaf) is int and dtype != dtypes.bool


class _Widened(Exception):
    """Python numbers among the first values have taken the dtypes of the second."""


def _matched(tree: Any, tensors: list[Tensor], other: Any, message: str) -> list[Tensor]:
    """The leaves of `other`, which must be like `tensors`, the leaves of `tree`.

    `message` has {} for what each of the two is. Before _Widened is raised, `tensors` is changed.
    """
    paired = paired_with(tree, other)
    if paired is None:
        raise TypeError(message.format(f"the structure {outline(tree)}", outline(other)))
    found, is_widened = [], False
    for i, (first, (path, leaf)) in enumerate(zip(leaves_of(tree), paired, strict=True)):
        old = tensors[i]
        new = _tensor(leaf, old.device, old.dtype if _takes_dtype(leaf, old.dtype) else None)
        place = f" at {path}" if path else ""
        if new.shape != old.shape:
            raise TypeError(message.format(f"the shape {old.shape}{place}", new.shape))
        if new.dtype != old.dtype:
            if not _takes_dtype(first, new.dtype) or old.dtype != Tensor(first).dtype:
                raise TypeError(message.format(f"{old.dtype}{place}", new.dtype))
            tensors[i], is_widened = Tensor(first, old.device, new.dtype), True
        found.append(new)
    if is_widened:
        raise _Widened
    return found


def _check_unroll(unroll: int | bool | None) -> None:
    if unroll is not None and operator.index(unroll) < 0:
        raise ValueError(f"unroll cannot be negative, as {unroll} is")


def _predicate(value: Any, device: str | None, name: str) -> Tensor:
    if children_of(value) is not None:
        raise TypeError(f"{name} must be one number, not {outline(value)}")
    tensor = _tensor(value, device)
    if tensor.shape != ():
        raise TypeError(f"{name} must be one number, not of shape {tensor.shape}")
    return tensor if tensor.dtype == dtypes.bool else tensor.ne(0)


def _length_of(scanned: list[Tensor], length: int | UOp | None) -> int | UOp:
    if any(not x.ndim for x in scanned):
        raise ValueError("scan needs an axis to go along, but one of xs has the shape ()")
    lengths: list[int | UOp] = [x.shape[0] for x in scanned]
    if length is not None:
        lengths.append(length if isinstance(length, UOp) else operator.index(length))
    if not lengths:
        raise ValueError("scan needs xs or a length")
    for other in lengths:
        if (other,) != (lengths[0],):
            raise ValueError(f"scan was given the unequal lengths {lengths[0]} and {other}")
    return lengths[0]


def _scan(
    name: str,
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | UOp | None = None,
    reverse: bool = False,
    index: Tensor | None = None,
) -> tuple[Any, Any]:
    """With an index, `step` is given that, counted up on each trip, in place of rows."""
    device = _device_of(init, xs)
    states, scanned = _tensors(init, device), _tensors(xs, device)
    trips, count = _length_of(scanned, length), len(states)
    counters = [] if index is None else [index]
    rows: list[Any] = []

    def body(given: list[Tensor]) -> list[Tensor]:
        rest = given[count:]
        counted = [rest[0] + 1] if counters else []
        result = step(rebuilt(init, iter(given)), rest[0] if counters else rebuilt(xs, iter(rest)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"scan's body must return a state and a row, not {outline(result)}")
        rows[:] = [result[1]]
        message = f"the body of {name} changes its state from {{}} to {{}}"
        return _matched(init, states, result[0], message) + counted + _tensors(result[1], device)

    while True:
        try:
            values = _core.loop(Tensor, body, states + counters, scanned, trips, reverse)
        except _Widened:
            continue
        stacks = values[count + len(counters) :]
        return rebuilt(init, iter(values)), rebuilt(rows[0], iter(stacks))


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | UOp | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Runs `state, y = f(state, x)` for each row of `xs`. Gives the last state and the stacked ys.

    With `reverse` it starts from the last row, and each y keeps the place of its x. `unroll` has no
    effect.
    """
    _check_unroll(unroll)
    return _scan("scan", f, init, xs, length, reverse)


def _while(
    name: str,
    test: Callable[[Any, list[Tensor]], Any],
    step: Callable[[Any, list[Tensor]], Any],
    init: Any,
    counters: list[Tensor],
) -> Any:
    """Both functions are given the state, and the counters, which go up on each trip."""
    device = _device_of(init, counters)
    states = _tensors(init, device)
    count = len(states)

    def with_guard(values: list[Tensor]) -> list[Tensor]:
        goes_on = test(_copied(init, values), values[count:])
        return [_predicate(goes_on, device, "the condition of while_loop"), *values]

    def body(given: list[Tensor]) -> list[Tensor]:
        counted = [counter + 1 for counter in given[1 + count :]]
        result = step(rebuilt(init, iter(given[1:])), given[1 + count :])
        message = f"the body of {name} changes its state from {{}} to {{}}"
        return with_guard(_matched(init, states, result, message) + counted)

    while True:
        try:
            values = _core.loop(Tensor, body, with_guard(states + counters), [], None, False)
        except _Widened:
            continue
        return rebuilt(init, iter(values[1:]))


def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Runs `state = body_fun(state)` for as long as `cond_fun(state)`. It has no gradient."""
    return _while("while_loop", lambda x, _: cond_fun(x), lambda x, _: body_fun(x), init_val, [])


def fori_loop(
    lower: int | UOp | Tensor,
    upper: int | UOp | Tensor,
    body_fun: Callable[[Tensor, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Runs `state = body_fun(i, state)` for each i from `lower` up to `upper`, as a Tensor.

    It has a gradient unless a bound is a Tensor. `unroll` has no effect.
    """
    _check_unroll(unroll)
    device = _device_of(init_val, lower, upper)
    start, end = _tensor(lower, device), _tensor(upper, device)
    for bound in start, end:
        if bound.shape != () or not dtypes.is_int(bound.dtype):
            raise TypeError(
                f"a bound must be one integer, not {bound.dtype} of shape {bound.shape}"
            )
    index = start.cast(least_upper_dtype(start.dtype, end.dtype))
    if isinstance(lower, Tensor) or isinstance(upper, Tensor):
        return _while(
            "fori_loop", lambda _, i: i[0] < end, lambda x, i: body_fun(i[0], x), init_val, [index]
        )
    first, last = (x if isinstance(x, UOp) else operator.index(x) for x in (lower, upper))
    span = last - first
    trips = span.maximum(0) if isinstance(span, UOp) else max(span, 0)
    return _scan(
        "fori_loop", lambda x, i: (body_fun(i, x), None), init_val, length=trips, index=index
    )[0]


def cond(
    pred: Any,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = _NO_OPERAND,
) -> Any:
    """`true_fun(*operands)` if `pred`, or else `false_fun(*operands)`. The other is not run."""
    if operand is not _NO_OPERAND:
        if operands:
            raise TypeError("cond takes either `operand` or operands by position, not both")
        operands = (operand,)
    device = _device_of(pred, operands)
    guard, given = _predicate(pred, device, "the predicate of cond"), _tensors(operands, device)
    returned: list[Any] = []

    def if_true() -> list[Tensor]:
        returned.append(true_fun(*_copied(operands, given)))
        return _tensors(returned[0], device)

    def if_false() -> list[Tensor]:
        result = false_fun(*_copied(operands, given))
        message = "the branches of cond differ: the true one gives {} and the false one {}"
        return _matched(returned[0], firsts, result, message)

    firsts = _core.branch(guard, if_true, [])
    while True:
        try:
            values = _core.branch(guard.logical_not(), if_false, firsts)
        except _Widened:
            continue
        return rebuilt(returned[0], iter(values))
