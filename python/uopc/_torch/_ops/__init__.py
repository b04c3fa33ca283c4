"""Importing each topic fills the table."""

from uopc._torch._ops import (  # noqa: F401
    activations,
    attention,
    bags,
    convolutions,
    creation,
    dropout,
    elementwise,
    embeddings,
    foreach,
    indexing,
    losses,
    norms,
    pieces,
    pools,
    products,
    reductions,
    resampling,
    sampling,
    sorting,
    statistics,
    strided,
    views,
)
from uopc._torch._table import OPS

__all__ = ["OPS"]
