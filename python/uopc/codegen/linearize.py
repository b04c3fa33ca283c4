"""From a graph to a list that can run."""

from uopc._core import linearize_uop

__all__ = ["linearize_uop"]
