"""Smooths a picture's brightness but keeps its edges, by blurring a grid of place and level."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, RDom, Var

DTYPE = dtypes.float32
CELL, LEVELS = 8, 10


def bell(at):
    return at(-2) + at(2) + (at(-1) + at(1)) * 4 + at(0) * 6


def between(low, high, share):
    return low + (high - low) * share


def pipeline(image: Param, by_hand: bool) -> Func:
    c, z, y, x = map(Var, "czyx")
    gray, grid, blur_z, blur_x, blur_y, smooth = map(
        Func, ["gray", "grid", "blur_z", "blur_x", "blur_y", "smooth"]
    )
    red, green, blue = (image.clamped(plane, y, x) for plane in range(3))
    gray[y, x] = red * 0.299 + green * 0.587 + blue * 0.114

    # Each pixel is added to its nearest cell, which has a sum at c = 0 and a count at c = 1.
    r = RDom([(-CELL // 2, CELL), (-CELL // 2, CELL)])
    value = gray[y * CELL + r.y, x * CELL + r.x].clamp(0, 1)
    grid[c, z, y, x] = 0.0
    grid[c, (value * LEVELS + 0.5).int().clamp(0, LEVELS), y, x] += (c == 0).where(value, 1)

    blur_z[c, z, y, x] = bell(lambda d: grid[c, z + d, y, x])
    blur_x[c, z, y, x] = bell(lambda d: blur_z[c, z, y, x + d])
    blur_y[c, z, y, x] = bell(lambda d: blur_x[c, z, y + d, x])

    level = gray[y, x].clamp(0, 1) * LEVELS
    lower = level.int().clamp(0, LEVELS)

    def along_x(c, z, row):
        left, right = (blur_y[c, z, row, x // CELL + d] for d in range(2))
        return between(left, right, (x % CELL).float() / CELL)

    def along_y(c, z):
        above, under = (along_x(c, z, y // CELL + d) for d in range(2))
        return between(above, under, (y % CELL).float() / CELL)

    total, count = (
        between(along_y(c, lower), along_y(c, lower + 1), level - lower.float()) for c in range(2)
    )
    smooth[y, x] = total / count

    if by_hand:
        gray.compute_root().vectorize(x, LANES).parallel(y, 16)
        for stage in (grid, blur_z, blur_x, blur_y):
            stage.compute_root().bound(c, 0, 2).reorder(x, y, c, z).vectorize(x, LANES).parallel(z)
        grid.update().reorder(c, r.x, r.y, x, y).unroll(c).parallel(y)
        smooth.vectorize(x, LANES).parallel(y, 16)
    return smooth


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
