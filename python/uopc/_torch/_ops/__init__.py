"""Importing each topic fills the table."""

from uopc._torch._ops import (  # noqa: F401
    activations,
    attention,
    convolutions,
    creation,
    dropout,
    elementwise,
    embeddings,
    indexing,
    norms,
    pieces,
    products,
    reductions,
    sorting,
    views,
)
from uopc._torch._table import OPS

__all__ = ["OPS"]
