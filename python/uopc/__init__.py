"""A tensor and kernel compiler with a C core and tinygrad's interface."""

from uopc._core import version as __version__
from uopc.device import Device
from uopc.dtype import dtypes
from uopc.engine.jit import TinyJit
from uopc.helpers import Context, GlobalCounters, getenv
from uopc.ops import UOp
from uopc.tensor import Tensor

Variable = UOp.variable

__all__ = [
    "Context",
    "Device",
    "GlobalCounters",
    "Tensor",
    "TinyJit",
    "UOp",
    "Variable",
    "__version__",
    "dtypes",
    "getenv",
]
