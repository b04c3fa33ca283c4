"""Blurs a picture with a box of 3 by 3, in 16-bit integers."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, Var, repeat_edge

DTYPE = dtypes.uint16


def pipeline(image: Param, by_hand: bool) -> Func:
    c, y, x, yi = map(Var, ["c", "y", "x", "yi"])
    edged, rows, blur = repeat_edge(image), Func("rows"), Func("blur")
    rows[c, y, x] = (edged[c, y, x - 1] + edged[c, y, x] + edged[c, y, x + 1]) // 3
    blur[c, y, x] = (rows[c, y - 1, x] + rows[c, y, x] + rows[c, y + 1, x]) // 3

    if by_hand:
        blur.split(y, y, yi, 32).parallel(y).vectorize(x, 2 * LANES)
        rows.compute_at(blur, y).vectorize(x, 2 * LANES)
    return blur


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
