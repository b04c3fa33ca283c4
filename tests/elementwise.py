"""Runs many elementwise expressions as one hand-built kernel."""

import numpy as np

from uopc import Device, dtypes
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops, UOp
from uopc.renderer import ProgramSpec


def storage(dtype):
    """The NumPy type that holds `dtype`. bfloat16 is held as its bits."""
    return np.dtype("H" if dtype == dtypes.bfloat16 else dtype.fmt)


def bits(array):
    return array.view(f"u{array.itemsize}")


def widened(dtype, stored):
    """Stored values in a NumPy type that can compute with them."""
    if dtype != dtypes.bfloat16:
        return stored
    return (stored.astype(np.uint32) << 16).view(np.float32)


def evaluate(device, build, inputs, lanes=1, lowered_for=None):
    """The values of the nodes `build(*loads)`, for `inputs` of (dtype, array) of one length."""
    length = len(inputs[0][1])
    trips = -(-length // lanes)
    size = trips * lanes
    offset = UOp.range(dtypes.int32, 0, trips, 0) * lanes
    buffers, loads = [], []
    for number, (dtype, array) in enumerate(inputs):
        buffers.append(Buffer(device, size, dtype).allocate().copyin(np.resize(array, size).data))
        pointer = UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), number)
        loads.append(pointer.index(offset).load(dtype=dtype.vec(lanes)))

    nodes = build(*loads)
    rows, places, stores = {}, [], []
    for node in nodes:
        dtype = node.dtype.scalar()
        row = rows[dtype] = rows.get(dtype, -1) + 1
        pointer = UOp(Ops.DEFINE_GLOBAL, dtype.ptr(), (), len(inputs) + list(rows).index(dtype))
        stores.append(pointer.index(offset + row * size).store(node))
        places.append((dtype, row))
    outputs = {t: Buffer(device, (last + 1) * size, t).allocate() for t, last in rows.items()}
    buffers += outputs.values()

    uops = linearize_uop(
        full_graph_rewrite(UOp.sink(*stores), Device[lowered_for or device].renderer)
    )
    spec = ProgramSpec("check", Device[device].renderer.render("check", uops), device, uops)
    CompiledRunner(spec).exec([buffers[number] for number in spec.globals])
    results = {t: np.empty((last + 1, size), storage(t)) for t, last in rows.items()}
    for dtype, buffer in outputs.items():
        buffer.copyout(results[dtype].reshape(-1).data)
    return [results[dtype][row, :length] for dtype, row in places]
