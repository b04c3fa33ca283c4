"""For the tests that show one pass: a small graph goes in, and what comes out is printed."""

import inspect

import numpy as np

from uopc import Device, Tensor
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.ops import Ops

text = inspect.cleandoc
GPU = "METAL"  # whose limits come from no driver, and so are the same on every machine


def stored(*shape, dtype=np.float32, device="INTERP", **options):
    return Tensor(np.ones(shape, dtype), device, **options)


def formula(node):
    return node.render(simplify=False)


def kernels(*tensors):
    """A line for each, without the views of its buffers. Its first output is data0."""
    lines = (formula(item.ast).replace(", view()", "") for item in Tensor.schedule(*tensors))
    return "\n".join(lines)


def kernel(tensor, *transforms):
    """The tensor's one kernel, with only the transforms given, each as (name, axis, amount)."""
    (item,) = tensor.schedule()
    made = Kernel(item.ast, Device[tensor.device].renderer)
    for name, axis, amount in transforms:
        made.apply_opt(Opt(OptOps[name], axis, amount))
    return made


def accesses(made):
    """Where a kernel reads and writes, in order, as index(buffer, offset, [gate])."""
    nodes = [node for node in made.linearize().uops if node.op in (Ops.LOAD, Ops.STORE)]
    return "\n".join(f"{node.op.name} {formula(node.src[0])}" for node in nodes)


def listing(uops):
    return Device["INTERP"].renderer.render("", uops).partition("\n")[2].rstrip()
