"""Blurs a picture widely, with a running average that goes down, up, right and left."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, RDom, Var

DTYPE = dtypes.float32
NEW = 0.1  # the weight of each new pixel


def blurred_and_turned(source, height, by_hand: bool) -> Func:
    """Goes down and up the columns, then makes rows of them."""
    c, y, x, xi, yi = map(Var, ["c", "y", "x", "xi", "yi"])
    blur, turned, r = Func("blur"), Func("turned"), RDom([(1, height - 1)])
    down, up = r.x, height - 1 - r.x
    blur[c, y, x] = source[c, y, x]
    blur[c, down, x] = blur[c, down - 1, x] * (1 - NEW) + blur[c, down, x] * NEW
    blur[c, up, x] = blur[c, up + 1, x] * (1 - NEW) + blur[c, up, x] * NEW
    turned[c, y, x] = blur[c, x, y]

    if by_hand:
        blur.compute_root().vectorize(x, LANES).parallel(y, 16)
        for step in (blur.update(0), blur.update(1)):
            step.reorder(x, r.x, c).vectorize(x, LANES).parallel(c)
        turned.compute_root().tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi).parallel(y)
    return turned


def pipeline(image: Param, by_hand: bool) -> Func:
    _, height, width = image.shape
    return blurred_and_turned(blurred_and_turned(image, height, by_hand), width, by_hand)


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
