"""Convolutions, their transposes and two orders of their gradients agree with sums over taps.

Values are small whole numbers, so that no order of summing changes a result.
"""

import math
import random

import numpy as np

from uopc import Tensor

# Batches, channels of a group, sides and numbers of axes, for each way of arranging the sums.
KINDS = (
    ((1, 2, 3), (1, 2, 3, 9), (1, 2, 3, 5, 8, 13), (1, 2, 2, 3)),
    ((2, 5, 16), (8, 40, 70), (1, 2, 3, 7), (1, 2, 2)),
    ((1, 3, 37), (1, 3, 9), (11, 40, 67, 4507), (1, 2, 2)),
    ((1, 3), (16, 21), (6, 8, 9), (2, 2, 3)),
    ((1, 9), (90,), (3, 5), (2,)),
)
TAPS, STRIDES, GAPS = (1, 2, 3, 3, 3, 4, 5), (1, 1, 1, 2, 2, 3, 4), (1, 1, 1, 2, 3)
PADS = 0, 0, 1, 1, 1, 2, 4, -1


class Convolution:
    def __init__(self, images, filters, strides=1, before=0, after=0, dilations=1):
        sizes, self.taps = np.array(images[2:]), np.array(filters[2:])
        self.strides, self.before, self.after, self.dilations = (
            np.broadcast_to(each, len(sizes)) for each in (strides, before, after, dilations)
        )
        room = sizes + self.before + self.after - (self.taps - 1) * self.dilations - 1
        self.places, self.unread = divmod(room + self.strides, self.strides)
        self.images, self.filters, self.groups = images, filters, images[1] // filters[1]
        self.responses = images[0], filters[0], *self.places.tolist()

    @classmethod
    def drawn(cls, rng, most_work):
        while True:
            batches, channels, sides, counts = rng.choice(KINDS)
            count, groups = rng.choice(counts), rng.choice((1, 1, 1, 2, 5))
            sizes, taps, *slides = (
                rng.choices(choices, k=count)
                for choices in (sides, TAPS, STRIDES, PADS, PADS, GAPS)
            )
            inputs, outputs = rng.choices(channels, k=2)
            images = rng.choice(batches), groups * inputs, *sizes
            conv = cls(images, (groups * outputs, inputs, *taps), *slides)
            work = math.prod(conv.responses) * math.prod(conv.filters[1:])
            if conv.places.min() > 0 and max(work, math.prod(images)) <= most_work:
                return conv

    def options(self):
        pairs = np.stack([self.before, self.after], 1)[::-1]
        return None, self.groups, self.strides, self.dilations, pairs.flatten().tolist()

    def pairings(self):
        """For each tap, the slices of the images and of the responses that it joins."""
        for tap in np.ndindex(*self.taps):
            read, made = [...], [...]
            for axis, at in enumerate(tap):
                step, start = self.strides[axis], at * self.dilations[axis] - self.before[axis]
                first = max(-(start // step), 0)
                end = min((self.images[2 + axis] - 1 - start) // step + 1, self.places[axis])
                read.append(slice(start + first * step, start + (end - 1) * step + 1, step))
                made.append(slice(first, max(first, end)))
            if all(span.start < span.stop for span in made[1:]):
                yield (..., *tap), tuple(read), tuple(made)

    def expected(self, images=None, filters=None, responses=None):
        """The one that is not given."""
        given = images, filters, responses
        wanted = [part is None for part in given].index(True)
        shapes = self.images, self.filters, self.responses
        parts = [np.zeros(s) if a is None else a for a, s in zip(given, shapes, strict=True)]
        x, y = (a.reshape(len(a), self.groups, -1, *a.shape[2:]) for a in parts[::2])
        w = parts[1].reshape(self.groups, -1, *self.filters[1:])
        places = "uvw"[: len(self.taps)]
        names = [f"ngc{places}", "goc", f"ngo{places}"]
        result = names.pop(wanted)
        for tap, read, made in self.pairings():
            views = [x[read], w[tap], y[made]]
            total = views.pop(wanted)
            total += np.einsum(f"{','.join(names)}->{result}", *views, optimize=True)
        return parts[wanted]


def check_convolutions(seed, device):
    rng = random.Random(seed)
    check_forms(Convolution.drawn(rng, 20_000_000 if device == "CPU" else 20_000), rng, device)


def check_forms(conv, rng, device):
    data = np.random.default_rng(rng.getrandbits(32))
    dtype = rng.choice((np.float32, np.float32, np.float64))
    shapes = conv.images, conv.filters, conv.responses
    arrays = [data.integers(-2, 3, shape).astype(np.float64) for shape in shapes]
    tensors = [Tensor(array.astype(dtype), device) for array in arrays]
    if rng.random() < 0.3:
        made, value = 0, tensors[2].conv_transpose2d(tensors[1], *conv.options(), conv.unread)
    else:
        made, value = 2, tensors[0].conv2d(tensors[1], *conv.options())
    found = [(made, value)]
    for _ in range(2 if device in ("CPU", "INTERP") else 1):  # the others compile slowly
        others = [part for part in range(3) if part != made]
        gradients = value.gradient(*(tensors[part] for part in others), gradient=tensors[made])
        found += zip(others, gradients, strict=True)
        made, value = rng.choice(found[-2:])
    for made, value in found:
        expected = conv.expected(*(None if i == made else a for i, a in enumerate(arrays)))
        np.testing.assert_array_equal(value.numpy(), expected, str(vars(conv)))


def check_transposes(seed, device):
    """The gradient of a linear op is its transpose, which a scatter of the op's indices gives."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    conv = Convolution.drawn(rng, 20_000 if device == "INTERP" else 2_000_000)
    shape = (*conv.images[: rng.randrange(2)], *conv.images[2:])
    axis, taps, step = rng.randrange(len(shape)), conv.taps.tolist(), rng.choice((1, 2, 3, 5, 40))
    length, sizes = (
        rng.randint(1, min(shape[axis], 20)),
        rng.choices((1, 2, 6, 13, 26), k=len(taps)),
    )
    mode = rng.choice(("nearest", "nearest-exact"))
    op = rng.choice(
        (
            lambda x: x.unfold(axis, length, step),
            lambda x: x.max_pool2d(taps, *conv.options()[2:]).maximum(0),
            lambda x: x.interpolate(sizes, mode),
        )
    )
    # Every value differs, so each result says where it came from. Padding gives 0.
    names = data.permutation(math.prod(shape)).reshape(shape) + 1
    x = Tensor(names.astype(np.float32), device)
    y = op(x)
    seeds, again = (data.integers(-2, 3, each).astype(np.float32) for each in (y.shape, shape))
    weights = Tensor(seeds, device)
    (slope,) = y.gradient(x, gradient=weights)
    (curve,) = slope.gradient(weights, gradient=Tensor(again, device))
    sources = y.numpy().astype(int)
    totals = np.bincount(sources.ravel(), seeds.ravel(), names.size + 1)
    np.testing.assert_array_equal(slope.numpy(), totals[names])
    by_name = np.bincount(names.ravel(), again.ravel())
    np.testing.assert_array_equal(curve.numpy(), by_name[sources])
