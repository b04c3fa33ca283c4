"""Stacks of views."""

from uopc._core import ShapeTracker, View

__all__ = ["ShapeTracker", "View"]
