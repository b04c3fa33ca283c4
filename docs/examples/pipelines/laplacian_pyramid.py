"""Brings out a picture's faint detail at every scale, in a Laplacian pyramid of its brightness."""

from pictures import LANES, main

from uopc import dtypes
from uopc.func import Func, Param, Var, repeat_edge

DTYPE = dtypes.float32
LEVELS, BOOST, FAINT = 5, 1.5, 0.02


def pipeline(image: Param, by_hand: bool) -> Func:
    c, y, x, yi = map(Var, ["c", "y", "x", "yi"])

    def halved(fine, name):
        def mean(at):
            return (at(-1) + (at(0) + at(1)) * 3 + at(2)) * (1 / 8)

        rows, coarse = Func(f"{name}_rows"), Func(name)
        rows[y, x] = mean(lambda d: fine[y * 2 + d, x])
        coarse[y, x] = mean(lambda d: rows[y, x * 2 + d])
        if by_hand:
            coarse.compute_root().split(y, y, yi, 8).parallel(y).vectorize(x, LANES)
            rows.compute_at(coarse, yi).vectorize(x, LANES)
        return coarse

    def doubled(coarse, name):
        def between(at, i):
            share = (i & 1).float() * -0.5 + 0.75
            return at((i - 1) >> 1) * (1 - share) + at((i + 1) >> 1) * share

        wide, fine = Func(f"{name}_wide"), Func(name)
        wide[y, x] = between(lambda i: coarse[y, i], x)
        fine[y, x] = between(lambda i: wide[i, x], y)
        return wide, fine

    edged = repeat_edge(image, [None, (0, image.shape[1]), (0, image.shape[2])])
    gray = Func("gray")
    gray[y, x] = edged[0, y, x] * 0.299 + edged[1, y, x] * 0.587 + edged[2, y, x] * 0.114
    gaussians = [gray]
    for level in range(1, LEVELS):
        gaussians.append(halved(gaussians[-1], f"gaussian{level}"))

    rebuilt, stages = gaussians[-1], []
    for level in reversed(range(LEVELS - 1)):
        wide_blur, blur = doubled(gaussians[level + 1], f"blur{level}")
        wide_base, base = doubled(rebuilt, f"base{level}")
        detail, rebuilt = gaussians[level][y, x] - blur[y, x], Func(f"rebuilt{level}")
        rebuilt[y, x] = base[y, x] + detail + detail.clamp(-FAINT, FAINT) * BOOST
        stages.append((rebuilt, wide_blur, wide_base))

    change, sharp = Func("change"), Func("sharp")
    change[y, x] = rebuilt[y, x] - gray[y, x]
    sharp[c, y, x] = image[c, y, x] + change[y, x]

    if by_hand:
        for stage, *wides in stages:
            consumer = sharp if stage is rebuilt else stage
            consumer.compute_root().split(y, y, yi, 16).parallel(y).vectorize(x, LANES)
            for wide in wides:
                wide.compute_at(consumer, y).vectorize(x, LANES)
        sharp.reorder(x, c, yi, y)
        change.compute_at(sharp, yi).vectorize(x, LANES)
    return sharp


if __name__ == "__main__":
    main(pipeline, DTYPE, __doc__)
