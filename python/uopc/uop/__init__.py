"""The graph layer under the names that it has in tinygrad 0.14."""

from uopc.ops import GroupOp, Ops

__all__ = ["GroupOp", "Ops"]
