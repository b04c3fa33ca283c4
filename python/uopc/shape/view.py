"""One strided, masked window on memory."""

from uopc._core import View

__all__ = ["View"]
