"""The schedule that a kernel gets when nobody chooses one."""

from __future__ import annotations

from uopc._core import UOp
from uopc.codegen.kernel import Kernel
from uopc.helpers import NOOPT
from uopc.renderer import Renderer


def get_kernel(renderer: Renderer, ast: UOp) -> Kernel:
    """The kernel with its default schedule, or with none under NOOPT."""
    kernel = Kernel(ast, renderer)
    return kernel if NOOPT else kernel.hand_coded_optimizations()
