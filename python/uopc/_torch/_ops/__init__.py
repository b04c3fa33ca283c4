"""Importing each topic fills the table."""

from uopc._torch._ops import elementwise, indexing, products, sorting, views
from uopc._torch._table import OPS

__all__ = ["OPS", "elementwise", "indexing", "products", "sorting", "views"]
