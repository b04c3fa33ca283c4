"""Spreads a picture's brightness evenly from black to white, by its histogram."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, RDom, Var

DTYPE = dtypes.uint8


def pipeline(image: Param, by_hand: bool) -> Func:
    c, y, x, i, yi = map(Var, ["c", "y", "x", "i", "yi"])
    gray, rows, counts, below, change, even = map(
        Func, ["gray", "rows", "counts", "below", "change", "even"]
    )
    _, height, width = image.shape
    red, green, blue = (image[plane, y, x].cast(dtypes.uint16) for plane in range(3))
    gray[y, x] = ((red * 77 + green * 150 + blue * 29) >> 8).cast(dtypes.uint8)

    across, down, levels = RDom([(0, width)]), RDom([(0, height)]), RDom([(0, 256)])
    rows[y, i] = 0
    rows[y, gray[y, across.x].int()] += 1
    counts[i] = 0
    counts[i] += rows[down.x, i]
    below[i] = 0
    below[levels.x] = below[levels.x - 1] + counts[levels.x]

    change[i] = (below[i].float() * 255 / (height.float() * width.float())).int() - i
    changed = image[c, y, x].int() + change[gray[y, x].int()]
    even[c, y, x] = changed.clamp(0, 255).cast(dtypes.uint8)

    if by_hand:
        gray.compute_root().vectorize(x, 2 * LANES).parallel(y, 16)
        rows.compute_root().vectorize(i, LANES)
        rows.update().split(y, y, yi, 4).reorder(yi, across.x).unroll(yi).parallel(y)
        counts.compute_root().vectorize(i, LANES)
        counts.update().reorder(i, down.x).vectorize(i, LANES)
        below.compute_root()
        change.compute_root()
        even.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, LANES).parallel(y, 16)
    return even


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
