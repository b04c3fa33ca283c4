"""The built-in rules of algebra."""

from uopc.codegen.uopgraph import sym
from uopc.ops import symbolic, symbolic_simple

__all__ = ["sym", "symbolic", "symbolic_simple"]
