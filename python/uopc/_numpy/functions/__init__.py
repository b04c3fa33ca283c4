"""Importing each topic fills the table."""

from uopc._numpy.functions import (  # noqa: F401
    calculus,
    copies,
    elementwise,
    joining,
    matrices,
    padding,
    places,
    products,
    reductions,
    sorting,
    statistics,
    views,
)
from uopc._numpy.table import FUNCTIONS

__all__ = ["FUNCTIONS"]
