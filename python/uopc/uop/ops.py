"""All of `uopc.ops`, and `Variable` as a type."""

from uopc import ops as _ops
from uopc.ops import *  # noqa: F403

Variable = _ops.UOp

__all__ = ["Variable"]
__all__ += _ops.__all__
