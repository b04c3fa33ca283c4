"""Sums of products of bytes are exact, however the bytes lie and whatever unpacks them."""

import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from uopc import Device, Tensor, Variable
from uopc.engine.realize import lower_schedule_item
from uopc.ops import Ops

from .programs import random_schedule, run_kernel

BYTES = (np.int8, np.uint8)
EXTREMES = (0x80, 0xFF, 0x7F)


def cast(x, dtype):
    return x.astype(dtype) if isinstance(x, np.ndarray) else x.cast(np.dtype(dtype).name)


def joined(a, b):
    return np.concatenate([a, b], -1) if isinstance(a, np.ndarray) else a.cat(b, dim=-1)


def chosen(condition, a, b):
    return (np if isinstance(a, np.ndarray) else Tensor).where(condition, a, b)


def count(x, length):
    if isinstance(x, np.ndarray):
        return np.arange(length, dtype=x.dtype)
    return Tensor.arange(length, dtype=x.dtype, device=x.device)


def planes(x, bits):
    """Each run of `bits` bits of the bytes in turn."""
    fields = (x[..., None, :] >> (count(x, 8 // bits) * bits)[:, None]) & (2**bits - 1)
    return fields.reshape(*x.shape[:-1], -1)


def interleaved(x):
    return joined((x & 15)[..., None], (x >> 4)[..., None]).reshape(*x.shape[:-1], -1)


# For each, the values that it makes of a byte, and a function of two arrays of bytes and a number
# from 1 to 7. Some give values that fit no byte, and must be left alone.
UNPACKINGS = {
    "low bits": (1, lambda x, y, k: x & (2**k - 1)),
    "right shift": (1, lambda x, y, k: x >> k),
    "left shift": (1, lambda x, y, k: x << k),
    "wide left shift": (1, lambda x, y, k: cast(x & 15, np.int32) << k),
    "shift of a wide value": (1, lambda x, y, k: (cast(x, np.int32) * 4 + 3) >> k),
    "shift by a row's count": (1, lambda x, y, k: x >> (y[..., :1] & 15)),
    "left shift by a row's count": (1, lambda x, y, k: x << (y[..., :1] >> k)),
    "shift by each count": (1, lambda x, y, k: x >> (y & 7)),
    "quotient": (1, lambda x, y, k: x // 2 ** (k - 1)),
    "remainder": (1, lambda x, y, k: x % 2 ** (k - 1)),
    "wide remainder": (1, lambda x, y, k: (cast(x, np.int32) + k) % 256),
    "odd quotient": (1, lambda x, y, k: x // 3 % (k + 2)),
    "multiple": (1, lambda x, y, k: x * 2 ** (k - 1)),
    "wrapping sum": (1, lambda x, y, k: x + y),
    "wrapping difference": (1, lambda x, y, k: x - y),
    "small sum": (1, lambda x, y, k: (x & 15) + (y & 3) * 16),
    "high bit": (1, lambda x, y, k: (x & 15) | (((y >> k) & 1) << 4)),
    "flipped": (1, lambda x, y, k: x ^ y ^ 0x55),
    "zero point": (1, lambda x, y, k: cast(x & 15, np.int8) - 8),
    "wide zero point": (1, lambda x, y, k: cast(x, np.int32) - 2**k),
    "row's zero point": (
        1,
        lambda x, y, k: cast(x & 63, np.int16) - cast(y[..., :1] & 31, np.int16),
    ),
    "signed": (1, lambda x, y, k: cast(x, np.int8)),
    "unsigned": (1, lambda x, y, k: cast(x, np.uint8)),
    "signed nibble": (1, lambda x, y, k: cast(x << 4, np.int8) >> 4),
    "through floats": (1, lambda x, y, k: cast(cast(x, np.float32), np.int32)),
    "comparison": (1, lambda x, y, k: cast(x < y, np.uint8)),
    "row's choice": (1, lambda x, y, k: chosen(y[..., :1] < 64, x, y >> k)),
    "each choice": (1, lambda x, y, k: chosen(y < 64, x, y)),
    "halves": (2, lambda x, y, k: joined(x & 15, x >> 4)),
    "halves by division": (2, lambda x, y, k: joined(x % 16, x // 16)),
    "two arrays": (2, lambda x, y, k: joined(x, y)),
    "interleaved": (2, lambda x, y, k: interleaved(x)),
    "nibbles": (2, lambda x, y, k: planes(x, 4)),
    "pairs of bits": (4, lambda x, y, k: planes(x, 2)),
}


class Operands:
    """Each method returns an array and a Tensor that should equal it."""

    def __init__(self, seed, device, most_work):
        self.rng, self.data, self.device = random.Random(seed), np.random.default_rng(seed), device
        self.most_work, self.notes, self.length = most_work, [], None
        self.dtype = self.choice("int16", "int32", "int32", "int32", "uint32", "int64")

    def choice(self, *options):
        self.notes.append(self.rng.choice(options))
        return self.notes[-1]

    def lengths(self, *choices):
        while True:
            lengths = [self.rng.choice(each) for each in choices]
            if np.prod(lengths) <= self.most_work:
                self.notes.append(lengths)
                return lengths

    def stored(self, dtype, shape):
        values = self.choice(range(256), range(256), EXTREMES, [self.rng.choice(EXTREMES)])
        array = self.data.choice(np.array(values, np.uint8), shape).view(dtype)
        if self.device not in ("CPU", "CLANG") or self.rng.random() < 0.7:
            return array, Tensor(array, self.device)
        start = self.choice(1, 2, 3)  # of an address, modulo 4
        moved = np.empty(array.size + start, dtype)[start:].reshape(shape)
        moved[...] = array
        return array, Tensor.from_dlpack(moved).to(self.device)

    def laid_out(self, dtype, *shape):
        layout = self.choice(
            *["plain"] * 6, "offset", "offset", "turned", "flipped", "padded", "strided"
        )
        *outer, length = shape
        if layout == "offset":
            before, after = self.choice((4, 0), (4, 4), (1, 3), (0, 1), (2, 0), (16, 16))
            pair = self.stored(dtype, (*outer, before + length + after))
            return [x[..., before : before + length] for x in pair]
        if layout == "turned":
            array, tensor = self.stored(dtype, shape[::-1])
            return array.T, tensor.permute(*reversed(range(len(shape))))
        if layout == "padded" and length > 8:
            margins = [(0, 0)] * len(outer) + [self.choice((4, 4), (0, 4), (1, 3), (0, 1))]
            array, tensor = self.stored(dtype, (*outer, length - sum(margins[-1])))
            return np.pad(array, margins), tensor.pad(margins)
        step = {"flipped": -1, "strided": 2}.get(layout, 1)
        return [x[..., ::step] for x in self.stored(dtype, (*outer, length * abs(step)))]

    def make(self, *shape, unpacks=0.3):
        dtype = self.choice(*BYTES)
        each, unpack = 1, lambda x, y, k: x
        if self.rng.random() < unpacks:
            each, unpack = UNPACKINGS[
                self.choice(*(k for k, v in UNPACKINGS.items() if shape[-1] % v[0] == 0))
            ]
        x, y = (self.laid_out(dtype, *shape[:-1], shape[-1] // each) for _ in "xy")
        k = self.choice(*range(1, 8))
        return [unpack(x[i], y[i], k) for i in range(2)]

    def summed(self, a, b):
        """The product of a and b's transpose, in one of the ways to write it."""
        expected = (a[0].astype(np.int64) @ b[0].astype(np.int64).T).astype(self.dtype)
        x, y = a[1].cast("int32"), b[1].cast("int32")
        if self.choice("dot", "sum") == "dot":
            return expected, a[1].cast(self.dtype) @ b[1].cast(self.dtype).T
        return expected, (x[:, None] * y).sum(-1, dtype=self.dtype)

    def product(self):
        sides = (1, 1, 2, 7, 16, 23, 48, 65, 130)
        rows, columns, depth = self.lengths(sides, sides, (4, 8, 12, 30, 32, 64, 100, 256, 1028))
        return self.summed(self.make(rows, depth), self.make(columns, depth, unpacks=0.7))

    def long_product(self):
        """Long enough, where there is time, for extreme values to overflow 32 bits."""
        rows, columns, depth = self.lengths(
            (1, 2), (1, 3), (4100, 33028, 2**17 + 4, 2**18, 300_001)
        )
        return self.summed(self.make(rows, depth), self.make(columns, depth))

    def variable_product(self):
        rows, columns, depth = self.lengths((5, 40), (3, 33), (16, 64, 200))
        a, b = self.make(rows, depth, unpacks=0), self.make(columns, depth, unpacks=0)
        varied = self.choice("rows", "depth", "words", "start")
        most = {"rows": rows, "depth": depth, "words": depth // 4, "start": depth // 4 - 2}[varied]
        self.length = self.rng.randint(1, most)
        lengths = self.length, Variable("n", 1, most).bind(self.length)

        def cut(x, n):
            step = 4 if depth > 16 else 1
            return (
                x[:, n * step : n * step + 8]
                if varied == "start"
                else x[:, : n * (4 if varied == "words" else 1)]
            )

        if varied == "rows":
            expected, result = self.summed([x[:n] for x, n in zip(a, lengths, strict=True)], b)
            return expected.max(0), result.max(0)
        return self.summed(
            *([cut(x, n) for x, n in zip(pair, lengths, strict=True)] for pair in (a, b))
        )

    def convolution(self):
        inputs, outputs, height, width, window, _ = self.lengths(
            (1, 3, 4, 16, 36), (1, 5, 16, 33), (5, 8), (4, 7, 20), (1, 3, 4), (4,)
        )
        stride, pad = self.choice(1, 1, 2, 4), self.choice(0, window // 2, 4)
        x, w = self.make(2, inputs, height, width), self.make(outputs, inputs, window, window)
        if self.choice("channels first", "channels last") == "channels last":
            array, tensor = self.make(2, height, width, inputs)
            x = array.transpose(0, 3, 1, 2), tensor.permute(0, 3, 1, 2)
        padded = np.pad(x[0].astype(np.int64), ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        windows = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
        expected = np.einsum("nchwyx,ocyx->nohw", windows, w[0].astype(np.int64))
        result = x[1].cast(self.dtype).conv2d(w[1].cast(self.dtype), stride=stride, padding=pad)
        return expected.astype(self.dtype), result

    def blocks(self):
        """A short sum in a sum of floats, whose scales keep that exact."""
        rows, columns, blocks, size = self.lengths(
            (1, 1, 3, 20), (1, 7, 16, 48), (1, 2, 9), (4, 6, 16, 32, 32, 64, 256, 260)
        )
        x, w = self.make(rows, 1, blocks, size), self.make(columns, blocks, size, unpacks=0.8)
        real = np.float32 if blocks * size <= 64 or self.device == "WEBGPU" else np.float64
        scales = self.data.integers(-1, 2, (columns, blocks)).astype(real)
        sums = (x[0].astype(np.int64) * w[0]).sum(-1).astype(np.int32)
        if abs(sums).sum(-1).max() >= 2**24 and real is np.float32:
            scales[:, 1:] = 0
        result = (x[1].cast("int32") * w[1].cast("int32")).sum(-1, dtype="int32")
        return (sums.astype(real) * scales).sum(-1), (
            cast(result, real) * Tensor(scales, self.device)
        ).sum(-1)

    def blocks_with_headers(self):
        """Each block's scale is a byte beside its codes."""
        rows, columns, blocks, size = self.lengths((1, 3, 20), (1, 7, 32), (1, 2, 7), (4, 16, 32))
        before, after = self.choice((4, 0), (4, 0), (8, 0), (2, 0), (0, 4), (0, 1), (4, 3))
        place = self.choice(*range(-after, before))
        x = self.make(rows, 1, blocks, size, unpacks=0)
        w = self.laid_out(self.choice(*BYTES), columns, blocks, before + size + after)

        def product(x, w):
            terms = cast(x, np.int32) * cast(w[..., before : before + size], np.int32)
            return (cast(terms.sum(-1), np.float32) * cast(w[..., place] & 1, np.float32)).sum(-1)

        return product(x[0], w[0]), product(x[1], w[1])

    def shared_operand(self):
        """One buffer is both operands, or is also read a byte at a time."""
        rows, depth = self.lengths((1, 5, 20), (8, 32, 68))
        a = self.make(rows, depth)
        b = self.choice("itself", "shifted", "another")
        if b == "shifted":
            return self.summed([x[:, :-4] for x in a], [x[:, 1:-3] for x in a])
        expected, result = self.summed(a, a if b == "itself" else self.make(rows, depth))
        if self.choice("alone", "with bytes") == "alone":
            return expected, result
        return expected + cast(a[0][:, 1:2], self.dtype), result + cast(a[1][:, 1:2], self.dtype)

    def any(self):
        kinds = ["product"] * 4 + ["blocks"] * 3 + ["blocks_with_headers"]
        kinds += ["long_product", "variable_product", "convolution", "shared_operand"]
        return getattr(self, self.choice(*kinds))()


def check_byte_products(seed, device):
    operands = Operands(seed, device, 20_000 if device == "INTERP" else 2_000_000)
    expected, result = operands.any()
    if (
        operands.length is None
        and not Device[device].renderer.has_local
        and operands.rng.random() < 0.3
    ):
        result = result.contiguous()
        for item in result.schedule():
            if item.ast.op is Ops.SINK:
                run_kernel(
                    random_schedule(operands.rng, item.ast, Device[device].renderer), item, device
                )
            else:
                lower_schedule_item(item).run()
    np.testing.assert_array_equal(result.numpy(), expected, f"seed {seed}: {operands.notes}")
