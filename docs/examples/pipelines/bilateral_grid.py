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
    gray, nearest, grid, blur_z, blur_x, blur_y, row, smooth = map(
        Func, ["gray", "nearest", "grid", "blur_z", "blur_x", "blur_y", "row", "smooth"]
    )
    red, green, blue = (image.clamped(plane, y, x) for plane in range(3))
    gray[y, x] = (red * 0.299 + green * 0.587 + blue * 0.114).clamp(0, 1)

    # Each pixel is added to its nearest cell, which has a sum at c = 0 and a count at c = 1.
    nearest[y, x] = (gray[y, x] * LEVELS + 0.5).int().clamp(0, LEVELS).cast(dtypes.uint8)
    r = RDom([(-CELL // 2, CELL), (-CELL // 2, CELL)])
    pixel = (y * CELL + r.y, x * CELL + r.x)
    grid[c, z, y, x] = 0.0
    grid[c, nearest[pixel].int().clamp(0, LEVELS), y, x] += (c == 0).where(gray[pixel], 1)

    blur_z[c, z, y, x] = bell(lambda d: grid[c, z + d, y, x])
    blur_x[c, z, y, x] = bell(lambda d: blur_z[c, z, y, x + d])
    blur_y[c, z, y, x] = bell(lambda d: blur_x[c, z, y + d, x])

    # Each pixel then takes its value from the eight cells around it.
    above, under = (blur_y[c, z, y // CELL + d, x] for d in range(2))
    row[c, z, y, x] = between(above, under, (y % CELL).float() / CELL)
    level = gray[y, x] * LEVELS
    lower = level.int().clamp(0, LEVELS)

    def along_x(c, z):
        left, right = (row[c, z, y, x // CELL + d] for d in range(2))
        return between(left, right, (x % CELL).float() / CELL)

    total, count = (
        between(along_x(c, lower), along_x(c, lower + 1), level - lower.float()) for c in range(2)
    )
    smooth[y, x] = total / count

    if by_hand:
        for stage in (gray, nearest):
            stage.compute_root().vectorize(x, LANES).parallel(y, 16)
        for stage in (grid, blur_z, blur_x, blur_y):
            stage.compute_root().bound(c, 0, 2).reorder(x, y, c, z).vectorize(x, LANES).parallel(z)
        grid.update().reorder(c, x, r.x, r.y, y).unroll(c).parallel(y)
        row.compute_at(smooth, y).vectorize(x, LANES)
        smooth.vectorize(x, LANES).parallel(y, 16)
    return smooth


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
