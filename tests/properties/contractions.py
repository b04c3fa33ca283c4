"""Products and convolutions agree with NumPy, however their operands lie in memory.

Values are small whole numbers, so that no order of summing changes a result.
"""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uopc import Device, Tensor
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps

from .programs import run_kernel, runnable

DTYPES = (np.float32, np.float32, np.float32, np.float64, np.int32)


class Operands:
    def __init__(self, seed, device):
        self.rng, self.data, self.device = random.Random(seed), np.random.default_rng(seed), device
        self.dtype = self.rng.choice(DTYPES)
        self.most_work = 100_000 if device == "INTERP" else 30_000_000

    def lengths(self, *choices):
        while True:
            lengths = [self.rng.choice(each) for each in choices]
            if np.prod(lengths) <= self.most_work:
                return lengths

    def make(self, *shape):
        order = list(range(len(shape)))
        if self.rng.random() < 0.4:
            self.rng.shuffle(order)
        stored = self.data.integers(-2, 3, [shape[axis] for axis in order]).astype(self.dtype)
        back = np.argsort(order).tolist()
        return stored.transpose(back), Tensor(stored, self.device).permute(back)

    def product(self):
        sides = (1, 2, 3, 7, 16, 23, 48, 65, 130, 301)
        batch, rows, inner, columns = self.lengths((1, 1, 2, 5), sides, (*sides, 700, 2100), sides)
        a, b = self.make(batch, rows, inner), self.make(self.rng.choice((1, batch)), inner, columns)
        return a[0] @ b[0], a[1] @ b[1]

    def convolution(self):
        channels, sides = (1, 2, 5, 16, 37, 70), (5, 7, 8, 14, 19, 40)
        batch, inputs, outputs, height, width, window, _ = self.lengths(
            (1, 1, 3), channels, channels, sides, sides, (1, 3, 3, 4), (3,)
        )
        stride, pad = self.rng.choice((1, 1, 2)), self.rng.choice((0, window // 2, window // 2))
        x, w = self.make(batch, inputs, height, width), self.make(outputs, inputs, window, window)
        padded = np.pad(x[0], ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
        expected = np.einsum("nchwij,ocij->nohw", windows, w[0], optimize=True)
        return expected, x[1].conv2d(w[1], stride=stride, padding=pad)

    def contraction(self):
        expected, tensor = self.rng.choice((self.product, self.convolution))()
        if self.rng.random() < 0.4:
            other = self.make(*(self.rng.choice((1, n)) for n in expected.shape))
            return np.maximum(expected + other[0], 0), (tensor + other[1]).relu()
        if self.rng.random() < 0.3:
            rows, columns = expected.shape[-2:]
            a, b = self.make(rows, 9), self.make(9, columns)
            return expected + a[0] @ b[0], tensor + a[1] @ b[1]
        return expected, tensor


def check_contractions(seed, device):
    expected, tensor = Operands(seed, device).contraction()
    np.testing.assert_array_equal(tensor.numpy(), expected)


def staged_schedule(rng, ast, renderer):
    kernel = Kernel(ast, renderer)
    steps = (OptOps.VECTOR, OptOps.UPCAST, OptOps.UPCAST, OptOps.PADTO, OptOps.SWAP, OptOps.SWAP)
    for op in (*steps, OptOps.THREAD, OptOps.THREAD, OptOps.STAGE, OptOps.STAGE):
        amounts = range(4) if op is OptOps.SWAP else (2, 4, 8) if op is OptOps.VECTOR else (1, 2, 3)
        try:
            kernel.apply_opt(Opt(op, rng.randrange(3), rng.choice(amounts)))
        except KernelOptError:
            continue
    return runnable(kernel)


def check_staging(seed, device):
    operands = Operands(seed, device)
    expected, tensor = operands.contraction()
    tensor, applied = tensor.contiguous(), []
    for item in tensor.schedule():
        # INTERP checks every access of the CPU's schedules.
        renderer = Device["CPU" if device == "INTERP" else device].renderer
        kernel = (
            Kernel(item.ast, renderer).hand_coded_optimizations()
            if operands.rng.random() < 0.4
            else staged_schedule(operands.rng, item.ast, renderer)
        )
        applied.append(kernel.applied_opts)
        run_kernel(kernel, item, device)
    np.testing.assert_array_equal(tensor.numpy(), expected, str(applied))
