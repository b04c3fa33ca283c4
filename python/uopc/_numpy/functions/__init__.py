"""Importing each topic fills the table."""

from uopc._numpy.functions import (  # noqa: F401
    calculus,
    copies,
    elementwise,
    joining,
    products,
    reductions,
    sorting,
    views,
)
from uopc._numpy.table import FUNCTIONS

__all__ = ["FUNCTIONS"]
