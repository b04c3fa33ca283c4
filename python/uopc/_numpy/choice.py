"""Whether calls of one kind go to kernels or to NumPy, from how long each has taken."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

_MARGIN = 1.1  # by which NumPy must win
_SURE = 1.25  # times the least that NumPy could take, under which it is not even tried
_CLOSE = 1.25  # times the winner's time, under which the loser is tried again
# What a first call may lose to empty caches and new pages, if its work is mostly on whole arrays.
_COLD_FACTOR, _COLD_SECONDS = 3, 300e-6
_LEAST_ARRAY_SECONDS, _LEAST_ARRAY_SHARE = 10e-6, 0.05
_FIRST_REVIEW, _REVIEW_GROWTH = 4, 8


class Choice:
    def __init__(self) -> None:
        self.plain_calls: Iterator[bool] = iter(())  # that need no timing
        self.seconds = {True: math.inf, False: math.inf}  # the least, deferred and plain
        self.obstacle: str | None = None
        self._calls, self._deferred_calls, self._review = 0, 0, _FIRST_REVIEW
        self._least_plain, self._has_large_steps = 0.0, False

    @property
    def is_new(self) -> bool:
        return not self._deferred_calls

    def _favours_deferring(self) -> bool:
        return self.seconds[True] <= self.seconds[False] * _MARGIN

    def defers_next(self) -> bool:
        self._calls += 1
        deferred, plain = self.seconds.values()
        if deferred == math.inf or deferred <= self._least_plain * _SURE:
            return True
        if plain == math.inf:
            return False
        if self._calls < self._review:
            return self._favours_deferring()
        self._review = self._calls * _REVIEW_GROWTH
        if self._favours_deferring():
            # Small steps seldom beat NumPy by much, so its one timing may have been disturbed.
            return self._has_large_steps and plain > deferred * _CLOSE
        is_on_arrays = self._least_plain > max(_LEAST_ARRAY_SECONDS, plain * _LEAST_ARRAY_SHARE)
        if self._deferred_calls == 1 and is_on_arrays and self._has_large_steps:
            return deferred < plain * _COLD_FACTOR + _COLD_SECONDS
        return deferred < plain * _CLOSE

    def note_deferred(self, seconds: float, least_plain: float, has_large_steps: bool) -> None:
        self._deferred_calls += 1
        self._least_plain, self._has_large_steps = least_plain, has_large_steps
        self._note(True, seconds)

    def note_plain(self, seconds: float) -> None:
        self._note(False, seconds)

    def note_obstacle(self, obstacle: str) -> None:
        """It is looked for again at the next review."""
        self.obstacle, self._review = obstacle, self._calls * _REVIEW_GROWTH
        self._skip_to_review()

    def _note(self, is_deferred: bool, seconds: float) -> None:
        self.seconds[is_deferred], self.obstacle = min(self.seconds[is_deferred], seconds), None
        if not self._favours_deferring():
            self._skip_to_review()

    def _skip_to_review(self) -> None:
        count = max(self._review - self._calls - 1, 0)
        self.plain_calls, self._calls = itertools.repeat(True, count), self._calls + count

    def why_plain(self) -> str:
        deferred, plain = (f"{seconds * 1e6:,.1f} µs" for seconds in self.seconds.values())
        if self.obstacle or self._favours_deferring():
            return self.obstacle or f"to compare its time with the kernels' {deferred}"
        return f"it takes {plain}, and with kernels {deferred}"
