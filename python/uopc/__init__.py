"""A tensor and kernel compiler with a C core and tinygrad's interface."""

import importlib as _importlib
import typing as _typing

from uopc import _einops, _numpy_protocols, _threadpoolctl  # noqa: F401
from uopc._control import cond, fori_loop, scan, while_loop
from uopc._core import version as __version__
from uopc._tensor import kernel_values as _kernel_values  # noqa: F401  (UOp's methods call it)
from uopc._transforms import checkpoint, custom_gradient, vmap
from uopc.device import Device
from uopc.dtype import dtypes
from uopc.engine.jit import TinyJit
from uopc.function import function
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
    "checkpoint",
    "cond",
    "custom_gradient",
    "dtypes",
    "export",
    "fetch",
    "fori_loop",
    "function",
    "getenv",
    "grad",
    "jit",
    "nn",
    "profile",
    "scan",
    "value_and_grad",
    "vmap",
    "while_loop",
]

if _typing.TYPE_CHECKING:
    from uopc import nn
    from uopc._export import export
    from uopc._fetch import fetch
    from uopc._numpy.gradients import grad, value_and_grad
    from uopc._numpy.jit import jit
    from uopc._profile import profile
else:
    # These load on first use, which keeps importing uopc quick.
    _HOMES = {
        "export": "uopc._export",
        "fetch": "uopc._fetch",
        "grad": "uopc._numpy.gradients",
        "value_and_grad": "uopc._numpy.gradients",
        "jit": "uopc._numpy.jit",
        "nn": "uopc.nn",
        "profile": "uopc._profile",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'uopc' has no attribute {name!r}")
        module = _importlib.import_module(_HOMES[name])
        return globals().setdefault(name, getattr(module, name, module))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
