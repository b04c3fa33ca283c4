"""All of `uopc.ops`, `Variable` as a type, and the settings that tinygrad keeps here."""

from uopc import ops as _ops
from uopc._tuning import REWRITE_STACK_LIMIT, TRACK_MATCH_STATS
from uopc.ops import *  # noqa: F403

Variable = _ops.UOp

__all__ = ["REWRITE_STACK_LIMIT", "TRACK_MATCH_STATS", "Variable"]
__all__ += _ops.__all__
