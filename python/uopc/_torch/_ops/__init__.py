"""Importing each topic fills the table."""

from uopc._torch._ops import elementwise, products, views
from uopc._torch._table import OPS

__all__ = ["OPS", "elementwise", "products", "views"]
