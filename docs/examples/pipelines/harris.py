"""Shows where a picture has corners, by the measure of Harris and Stephens."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, Var, repeat_edge

DTYPE = dtypes.float32
BRIGHTNESS = 100


def pipeline(image: Param, by_hand: bool) -> Func:
    y, x, yi = map(Var, ["y", "x", "yi"])
    gray, across, down, corners = map(Func, ["gray", "across", "down", "corners"])
    edged = repeat_edge(image, [None, (0, image.shape[1]), (0, image.shape[2])])
    gray[y, x] = edged[0, y, x] * 0.299 + edged[1, y, x] * 0.587 + edged[2, y, x] * 0.114

    def sobel(step):
        return (step(-1) + step(0) * 2 + step(1)) * (1 / 8)

    across[y, x] = sobel(lambda d: gray[y + d, x + 1] - gray[y + d, x - 1])
    down[y, x] = sobel(lambda d: gray[y + 1, x + d] - gray[y - 1, x + d])

    def window(f, g):
        first, *rest = (f[y + j, x + i] * g[y + j, x + i] for j in (-1, 0, 1) for i in (-1, 0, 1))
        return sum(rest, first)

    xx, yy, xy = window(across, across), window(down, down), window(across, down)
    corners[y, x] = (xx * yy - xy * xy - (xx + yy) * (xx + yy) * 0.04) * BRIGHTNESS

    if by_hand:
        corners.split(y, y, yi, 32).parallel(y).vectorize(x, LANES)
        for stage in (gray, across, down):
            stage.compute_at(corners, y).vectorize(x, LANES)
    return corners


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
