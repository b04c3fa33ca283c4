"""Importing each topic fills the table."""

from uopc._torch._ops import (  # noqa: F401
    attention,
    convolutions,
    dropout,
    elementwise,
    embeddings,
    indexing,
    norms,
    products,
    sorting,
    views,
)
from uopc._torch._table import OPS

__all__ = ["OPS"]
