"""Counting how often a jitted function's Python runs. A counter inside would stop its replays."""

import sys


class Counted:
    def __init__(self, wrap, function):
        self.jitted, self.runs, self._code = wrap(function), 0, function.__code__

    def _observe(self, frame, event, argument):
        self.runs += frame.f_code is self._code

    def __call__(self, *args, **kwargs):
        outer = sys.gettrace()
        sys.settrace(self._observe)
        try:
            return self.jitted(*args, **kwargs)
        finally:
            sys.settrace(outer)

    def __getattr__(self, name):
        return getattr(self.jitted, name)
