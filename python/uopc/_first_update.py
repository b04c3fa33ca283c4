"""`f[x] += e` on a Func that has no definition yet."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from uopc._core import Ops, UOp, make_var
from uopc._domain import OPERATORS
from uopc.dtype import dtypes


class Undefined:
    """An element of such a Func. `+= -= *= /=` define the Func, and any other use is an error."""

    def __init__(self, func: Any, indices: tuple[Any, ...], as_expression: Callable[[Any], UOp]):
        self._func, self._indices, self._as_expression = func, indices, as_expression

    def _refuse(self, *_: Any) -> NoReturn:
        raise ValueError(f"the Func {self._func.name!r} is read before it is defined")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return f"<an element of the Func {self._func.name!r}, which is not defined>"

    def _axes(self) -> tuple[UOp, ...]:
        axes: list[UOp] = []
        for number, index in enumerate(self._indices):
            is_pure = isinstance(index, UOp) and index.op is Ops.RANGE
            is_new = not any(index is axis for axis in axes)
            axes.append(index if is_pure and is_new else make_var(f"_{number}", None))
        return tuple(axes)

    def _fold(self, operation: Callable[[Any, Any], Any], start: int, term: Any) -> Any:
        def first(value: Any) -> UOp:
            dtype = self._as_expression(value).dtype
            dtype = dtypes.int32 if dtype is dtypes.bool else dtype
            is_promoted = operation is operator.truediv and not dtypes.is_float(dtype)
            return UOp.const(dtypes.default_float if is_promoted else dtype, start)

        is_several = isinstance(term, tuple | list)
        self._func[self._axes()] = tuple(map(first, term)) if is_several else first(term)
        return operation(self._func[self._indices], term)

    def __iadd__(self, term: Any) -> Any:
        return self._fold(operator.add, 0, term)

    def __isub__(self, term: Any) -> Any:
        return self._fold(operator.sub, 0, term)

    def __imul__(self, term: Any) -> Any:
        return self._fold(operator.mul, 1, term)

    def __itruediv__(self, term: Any) -> Any:
        return self._fold(operator.truediv, 1, term)


for _name in [*OPERATORS, "__getitem__", "__index__"]:
    setattr(Undefined, _name, Undefined._refuse)
