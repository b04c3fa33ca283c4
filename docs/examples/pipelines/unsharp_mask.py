"""Sharpens a picture, by taking a Gaussian blur of its brightness away from that brightness."""

import math

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, Var, mirror_interior

DTYPE = dtypes.float32
SIGMA, RADIUS = 1.5, 3
BELL = [math.exp(-0.5 * (d / SIGMA) ** 2) for d in range(RADIUS + 1)]
WEIGHTS = [height / (2 * sum(BELL) - BELL[0]) for height in BELL]


def gaussian(at):
    total = at(0) * WEIGHTS[0]
    for d in range(1, RADIUS + 1):
        total = total + (at(-d) + at(d)) * WEIGHTS[d]
    return total


def pipeline(image: Param, by_hand: bool) -> Func:
    c, y, x, yi = map(Var, ["c", "y", "x", "yi"])
    gray, columns, blur, gain, sharp = map(Func, ["gray", "columns", "blur", "gain", "sharp"])
    edged = mirror_interior(image, [None, (0, image.shape[1]), (0, image.shape[2])])
    gray[y, x] = edged[0, y, x] * 0.299 + edged[1, y, x] * 0.587 + edged[2, y, x] * 0.114
    columns[y, x] = gaussian(lambda d: gray[y + d, x])
    blur[y, x] = gaussian(lambda d: columns[y, x + d])
    gain[y, x] = (gray[y, x] * 2 - blur[y, x]) / gray[y, x].maximum(1 / 256)
    sharp[c, y, x] = image[c, y, x] * gain[y, x]

    if by_hand:
        sharp.split(y, y, yi, 32).reorder(x, c, yi, y).parallel(y).vectorize(x, LANES)
        gray.compute_at(sharp, y).vectorize(x, LANES)
        columns.compute_at(sharp, yi).vectorize(x, LANES)
        gain.compute_at(sharp, yi).vectorize(x, LANES)
    return sharp


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
