"""The decorator."""

from __future__ import annotations

import functools
import time
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from uopc._core import call_signature
from uopc._numpy.choice import Choice
from uopc._numpy.door import new_call
from uopc._numpy.handing import Call, is_deferred
from uopc._numpy.report import handed_over, report
from uopc._numpy.running import Running
from uopc._pickle import reduce_jit

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_CHOICES, _FEW_PROGRAMS = 256, 40


class jit(Generic[_Arguments, _Result]):
    """Runs a function of NumPy arrays as fused kernels, with the results and effects that it has.

    NumPy does what has no kernel, on the same memory, and a whole call if that is quicker.
    """

    _is_jit = True

    def __init__(self, function: Callable[_Arguments, _Result]):
        if not callable(function):
            raise TypeError(f"expected a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._choices: dict[int, Choice] = {}
        self._latest: Call | Choice | None = None

    def __call__(self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        choice = self._choices.get(signature := call_signature(args, kwargs))
        if choice is not None and next(choice.plain_calls, False):
            self._latest = choice
            return self._function(*args, **kwargs)
        result: _Result = self._timed(signature, args, kwargs)
        return result

    def _timed(self, signature: int, args: Any, kwargs: Any) -> Any:
        for given in (*args, *kwargs.values()):
            if is_deferred(given) and (rebound := given._deferral.rebound):
                return rebound(self._function)(*args, **kwargs)  # as a part of its caller
        if len(self._choices) >= _MOST_CHOICES:
            self._choices.clear()
        choice = self._choices.get(signature) or self._choices.setdefault(signature, Choice())
        if not choice.defers_next():
            self._latest, start = choice, time.perf_counter()
            result = self._function(*args, **kwargs)
            choice.note_plain(time.perf_counter() - start)
            return result
        start = time.perf_counter()
        running = Running(call := new_call(), self._function, args, kwargs)
        if running.obstacle:
            choice.note_obstacle(running.obstacle)
            self._latest = choice
            return self._function(*args, **kwargs)
        if choice.is_new:  # its code has just been read
            start = time.perf_counter()
        self._latest = call
        result = running.result()
        keeps_compiling = call.new_programs > _FEW_PROGRAMS  # as where slices shrink in a loop
        seconds = time.perf_counter() - start - (0 if keeps_compiling else call.compile_seconds)
        choice.note_deferred(
            seconds, call.numpy_seconds, call.small_ops <= call.runs and not keeps_compiling
        )
        return result

    def explain(self) -> str:
        """Says what the latest call compiled, what it left to NumPy, and why."""
        if isinstance(latest := self._latest, Choice):
            return f"Run by NumPy as a whole: {latest.why_plain()}"
        return "It has not been called." if latest is None else report(latest)

    @property
    def why_not_replayed(self) -> str | None:
        """Why the latest call did more than run kernels that it already had, or None."""
        if not isinstance(latest := self._latest, Call):
            return None if latest is None else self.explain()
        return next(handed_over(latest), "its ops were new" if latest.new_programs else None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_jit(self, self._function)
