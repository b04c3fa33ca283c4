"""A linear program with its inputs, to be run on a device or as bare machine code."""

from dataclasses import dataclass, field

import numpy as np
from elementwise import bits, storage, widened

from uopc import Device, _core, dtypes
from uopc.device import Buffer
from uopc.engine.realize import CompiledRunner
from uopc.ops import Ops
from uopc.renderer import ProgramSpec


def stored_array(dtype, values):
    if dtype == dtypes.bfloat16:
        return (np.array(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return np.array(values, storage(dtype))


@dataclass
class Case:
    uops: list
    arrays: dict  # by parameter number
    values: dict = field(default_factory=dict)

    def __post_init__(self):
        self.spec = ProgramSpec("case", "", "INTERP", self.uops)
        types = {node.arg: node.dtype.base for node in self.uops if node.op is Ops.DEFINE_GLOBAL}
        self.inputs = [(types[number], self.arrays[number]) for number in self.spec.globals]

    def on_device(self, device):
        source = Device[device].renderer.render("case", self.uops)
        buffers = [Buffer(device, x.size, t).allocate().copyin(x.data) for t, x in self.inputs]
        CompiledRunner(ProgramSpec("case", source, device, self.uops)).exec(buffers, self.values)
        return [
            np.frombuffer(buffer.as_buffer(), x.dtype)
            for buffer, (_, x) in zip(buffers, self.inputs, strict=True)
        ]

    def on_processor(self, processor, isa, guards_end=True):
        code, scratch_bytes, _ = _core.machine_code(self.uops, isa)
        values = b"".join(
            np.float64(self.values[variable]).tobytes()
            if dtypes.is_float(variable.dtype)
            else (self.values[variable] % 2**64).to_bytes(8, "little")
            for variable in self.spec.vars
        )
        arrays, grid = [x for _, x in self.inputs], self.spec.global_size or (1, 1, 1)
        return processor.run(code, scratch_bytes, arrays, values, grid, guards_end)

    def check(self, results, wanted=None):
        """Compares bit for bit, by default with INTERP. One NaN is as good as another."""
        wanted = wanted or self.on_device("INTERP")
        for number, (dtype, _), a, b in zip(
            self.spec.globals, self.inputs, results, wanted, strict=True
        ):
            x, y = widened(dtype, a), widened(dtype, b)
            (wrong,) = np.nonzero((bits(a) != bits(b)) & ((x == x) | (y == y)))
            assert not wrong.size, f"buffer {number} at {wrong}: {x[wrong]}, not {y[wrong]}"
