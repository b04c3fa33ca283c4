"""Running a function's kernels again without its Python."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from uopc._core import JitBase, JitError
from uopc.engine.schedule import ScheduleItem

if TYPE_CHECKING:
    from uopc.engine.realize import ExecItem

__all__ = ["JitError", "TinyJit"]

_Result = TypeVar("_Result")


class TinyJit(JitBase, Generic[_Result]):
    """Wraps a function of tensors. A call gives what a plain call would, already computed.

    The first call with some shapes, dtypes, other arguments and Python state runs the function, the
    second records it, and later ones replay the recording in C. A replay reads the current values
    of the tensors that the function captured, and repeats its assignments, gradients and random
    draws. A function that changes Python state, or reads any that cannot be checked, runs every
    time, and `why_not_replayed` says why.

    `prune` is accepted for tinygrad's programs, also as `@TinyJit(prune=True)`, and does nothing.
    """

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> _Result: ...

    def __new__(cls, *args: Any, **options: Any) -> Any:
        if options and not args and "fxn" not in options:
            return functools.partial(cls, **options)
        return super().__new__(cls)

    def __init__(self, fxn: Callable[..., _Result], prune: bool = False):
        self._use(fxn)
        self.fxn, self.prune = fxn, prune
        functools.update_wrapper(self, fxn, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> TinyJit[_Result]:
        """As a method, it has recordings for each instance, which go when the instance does."""
        if instance is None:
            return self
        bound = self.fxn.__get__(instance, owner)
        if not hasattr(instance, "__dict__"):
            raise TypeError(f"a {type(instance).__name__} has no __dict__ to keep recordings in")
        jits: dict[str, TinyJit[_Result]] = vars(instance)
        name = f"_jit_{self.fxn.__qualname__}"
        if name not in jits or jits[name].fxn != bound:  # a copy inherits the original's
            jits[name] = TinyJit(bound, self.prune)
        return jits[name]

    @property
    def captured(self) -> list[ScheduleItem] | None:
        """The schedule of the latest recording, or None until one has kernels."""
        return list(map(ScheduleItem._make, self._schedule())) or None

    @property
    def jit_cache(self) -> list[ExecItem]:
        """The kernels of the latest recording, over buffers that stand for those of any call."""
        from uopc.engine.realize import lower_schedule

        return list(lower_schedule(self.captured or []))

    def __reduce__(self) -> tuple[Any, ...]:
        from uopc._pickle import reduce_jit

        return reduce_jit(self, self.fxn)
