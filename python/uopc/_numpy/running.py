"""One call of a function on deferred arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from uopc._numpy.arguments import Arguments, Settling, expose_shared
from uopc._numpy.handing import Call, deferred_in, is_deferred
from uopc._numpy.reach import Reach
from uopc._numpy.rebinding import Rebinding

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Running:
    """If there is an `obstacle`, the function is to be given true arrays instead."""

    def __init__(self, call: Call, function: Callable[..., Any], args: Any, kwargs: Any):
        self._call, self._function, kept = call, function, set[int]()
        while True:  # a list that it has by another name too is not copied
            self._arguments = arguments = Arguments(call, kept)
            self._given: list[Any] = [
                [*map(arguments.given, args)],
                {k: arguments.given(v) for k, v in kwargs.items()},
            ]
            self._reach = Reach(function, arguments.others)
            shared = self._reach.seen.keys() & map(id, arguments.changed())
            if not shared:
                break
            kept |= shared
        is_resumable = getattr(getattr(function, "__code__", None), "co_flags", 0) & _RESUMABLE
        self.obstacle = "it is a generator or a coroutine" if is_resumable else self._reach.obstacle

    def result(self, convert: Callable[[Any], Any] | None = None) -> Any:
        call, reach = self._call, self._reach
        if not call.tape:  # whose arguments are copies
            expose_shared(call, self._arguments, reach)
        rebinding = Rebinding(call, reach.home, reach.assigned)
        call.rebound, results = rebinding.rebound, []
        try:
            results.append(rebinding.rebound(self._function)(*self._given[0], **self._given[1]))
            if convert:
                results[0] = convert(results[0])
            call.store(*deferred_in(results))
        finally:
            rebinding.end()
            self._settle(results)
        return results[0]

    def _settle(self, results: list[Any]) -> None:
        call, arguments = self._call, self._arguments
        call.rebound = None
        call.loans.clear()
        arguments.copy_back()
        call.finish()
        settling = Settling(self._reach.home, arguments.originals)
        changed, others = arguments.changed(), arguments.others
        if len(results) == 1 and is_deferred(results[0]):
            results[0] = settling.settled(results[0])
        else:
            settling.settled(results)
        for container in changed:
            settling.settled(container)
        has_copies = bool(changed)
        del self._given, self._arguments, arguments
        if call.live_count or has_copies:
            settling.settled([self._function, *self._reach.functions, *others])
