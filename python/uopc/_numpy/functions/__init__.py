"""Importing each topic fills the table."""

from uopc._numpy.functions import copies, products, reductions  # noqa: F401
from uopc._numpy.table import FUNCTIONS

__all__ = ["FUNCTIONS"]
