"""Building kernels from UOps, and running them on arrays."""

import gc

import numpy as np

from uopc import Device, UOp, _core, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.device import Buffer
from uopc.dtype import to_dtype
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops
from uopc.renderer import ProgramSpec


def live_nodes():
    gc.collect()
    return _core.live_nodes()


def parameter(number, dtype=dtypes.int):
    return UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), number)


def local(name, length, dtype=dtypes.int):
    return UOp(Ops.DEFINE_LOCAL, dtype.ptr(local=True), (), (name, length))


def special(name, extent):
    return UOp(Ops.SPECIAL, dtypes.int, (), (name, extent))


def loop(end, number=0):
    return UOp.range(dtypes.int, 0, end, number)


def integer(value):
    return UOp.const(dtypes.int, value)


def barrier(*stores):
    return UOp(Ops.BARRIER, dtypes.void, stores)


def linear(*results, renderer=None):
    return linearize_uop(full_graph_rewrite(UOp.sink(*results), renderer))


def spec_of(device, *results, name="kernel"):
    renderer = Device[device].renderer
    uops = linear(*results, renderer=renderer)
    return ProgramSpec(name, renderer.render(name, uops), device, uops)


def compiled(device, *results, name="kernel"):
    return CompiledRunner(spec_of(device, *results, name=name))


def buffer_of(device, values, dtype=np.int32):
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype)
    return Buffer(device, array.size, to_dtype(array.dtype)).allocate().copyin(array.data)


def contents(buffer):
    return np.frombuffer(buffer.as_buffer(), buffer.dtype.fmt)


def run(runner, *arrays, values=None):
    """What each array holds after the kernel has run, as lists. Lists are taken as int32."""
    buffers = [buffer_of(runner.device, array) for array in arrays]
    runner.exec(buffers, values)
    return [contents(buffer).tolist() for buffer in buffers]
