"""Loops that are cut where a gate, a clamp or a remainder changes."""

import random

import numpy as np
import pytest

from uopc import Tensor, Variable
from uopc.codegen.kernel import Kernel
from uopc.device import Device
from uopc.ops import Ops

MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padded(rng, x, want, axis):
    mode, pairs = rng.choice(list(MODES)), [(0, 0)] * want.ndim
    pairs[axis] = tuple(rng.randrange(min(want.shape[axis], 40)) for _ in range(2))
    return x.pad(pairs, mode), np.pad(want, pairs, MODES[mode])


def rolled(rng, x, want, axis):
    shift = rng.randrange(-99, 99)
    return x.roll(shift, axis), np.roll(want, shift, axis)


def shuffled(rng, x, want, axis):
    cuts = sorted(rng.randrange(want.shape[axis] + 1) for _ in range(rng.randrange(1, 6)))
    pieces = x.split(np.diff([0, *cuts, want.shape[axis]]).tolist(), axis)
    return (
        Tensor.cat(pieces[::-1], dim=axis),
        np.concatenate(np.split(want, cuts, axis)[::-1], axis),
    )


def gathered(rng, x, want, axis):
    length, shift = want.shape[axis], rng.randrange(50)
    at, plain = Tensor.arange(length + 9, device=x.device), np.arange(length + 9)
    if rng.random() < 0.5:
        at, plain = (at + shift).fmod(length), (plain + shift) % length
    else:
        at, plain = (at - shift).clip(0, length - 1), (plain - shift).clip(0, length - 1)
    return x[(slice(None),) * axis + (at,)], want.take(plain, axis)


def triangular(rng, x, want, axis):
    diagonal = rng.randrange(-30, 30)
    return (x.tril(diagonal), np.tril(want, diagonal)) if want.ndim > 1 else (x, want)


def flipped(rng, x, want, axis):
    return x.flip(axis), np.flip(want, axis)


def swapped(rng, x, want, axis):
    return x.transpose(0, axis), want.swapaxes(0, axis)


def reshaped(rng, x, want, axis):
    return x.reshape(want.shape[::-1]), want.reshape(want.shape[::-1])


MOVES = [padded, padded, rolled, shuffled, gathered, triangular, flipped, swapped, reshaped]
SHAPES = [(70_001,), (301, 259), (9000, 5), (3, 20_011), (40, 33, 31), (2, 130, 128), (900, 17, 3)]


@pytest.mark.parametrize("seed", range(40))
def test_random_movements_of_large_tensors(seed):
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "uint8", "float16", "int64"])
    want = np.random.default_rng(seed).integers(1, 100, rng.choice(SHAPES)).astype(dtype)
    x = Tensor(want, "CPU")
    if rng.random() < 0.3:
        length = rng.randrange(want.shape[-1] // 2, want.shape[-1]) + 1
        bound = Variable("n", 1, want.shape[-1]).bind(length)
        pairs = [(rng.randrange(3), rng.randrange(3)) for _ in want.shape]
        whole = x[..., :bound].cat(x, dim=-1).pad(pairs).contiguous()
        want = np.pad(np.concatenate([want[..., :length], want], -1), pairs)
        x = Tensor(whole.numpy(), "CPU")
    for _ in range(rng.randrange(1, 4)):
        x, want = rng.choice(MOVES)(rng, x, want, rng.randrange(want.ndim))
    np.testing.assert_array_equal(x.contiguous().numpy(), want)


def gated_loads(tensor):
    """The loads with a gate that is not a constant."""
    (item,) = tensor.schedule()
    kernel = Kernel(item.ast, Device["CPU"].renderer)
    kernel.hand_coded_optimizations()
    indices = [node.src[0] for node in kernel.linearize().uops if node.op is Ops.LOAD]
    gates = [index.src[2] for index in indices if len(index.src) > 2]
    return sum(any(node.op is Ops.RANGE for node in gate.toposort) for gate in gates)


@pytest.mark.parametrize("mode", MODES)
def test_a_padded_image_needs_no_gates(mode):
    images = Tensor.empty(64, 100, 100, device="CPU").realize()
    assert gated_loads(images.pad((2, 3, 1, 2), mode).contiguous()) == 0


def test_a_small_kernel_is_left_whole():
    image = Tensor.empty(20, 100, device="CPU").realize()
    assert gated_loads(image.pad((2, 3, 1, 2)).contiguous()) > 0
