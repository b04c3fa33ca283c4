"""How fast kernels run beside the fastest of NumPy, PyTorch and JAX, in float32.

Each time is from the Python expression to its result in memory, with warm caches. JAX's functions
are jitted. Every library uses all the processors that the process may run on.
"""

from __future__ import annotations

from pathlib import Path

import workloads as work
from report import Results, command_line, report, speed

LENGTHS = 100_003, 1_000_000, 10_000_019, 100_000_000
MATRICES = (1024, 1024), (1021, 2053), (100_003, 24), (24, 100_003), (10_240, 10_240)
ROWS = (128, 768), (1024, 1024), (1021, 2053), (100_003, 24), (16, 50_257), (10_240, 4096)
PRODUCTS = (1021, 1021, 1021), (127, 2053, 509), (4096, 64, 4096), (64, 8192, 64), (8, 1024, 4096)
TRANSPOSED = (1024, 1024, 1024), (509, 1021, 251), (16, 768, 3072), (3072, 3072, 3072)
BATCHED = (32, 128, 64, 128), (13, 127, 131, 61), (4096, 16, 16, 16), (40, 512, 512, 512)
BY_VECTORS = (768, 3072), (2053, 1021), (100_003, 24), (10_240, 10_240)
DENSE = (1024, 1024, 1024), (127, 2053, 509), (4096, 64, 4096), (10_240, 1024, 1024)
HEADS = (8, 12, 128, 64), (1, 12, 1024, 64), (3, 5, 509, 37), (1, 2, 10_240, 64)
# The batch, the channels in and out, the side of the image and of the window, stride and groups.
CONVOLUTIONS = [
    (1, 64, 64, 56, 3),
    (1, 512, 512, 7, 3),
    (3, 37, 53, 29, 3),
    (1, 3, 16, 224, 3),
    (10, 128, 128, 28, 3),
    (1, 256, 64, 56, 1),
    (1, 2048, 512, 7, 1),
    (3, 37, 53, 29, 1),
    (10, 128, 512, 28, 1),
    (1, 3, 64, 224, 7, 2),
    (1, 256, 512, 14, 3, 2),
    (3, 37, 53, 29, 3, 2),
    (10, 64, 128, 56, 3, 2),
    (1, 32, 32, 112, 3, 1, 32),
    (1, 960, 960, 7, 3, 1, 960),
    (3, 37, 37, 29, 5, 1, 37),
    (10, 144, 144, 56, 3, 1, 144),
]

WORKLOADS = [
    workload.beside("NumPy", "PyTorch", "JAX")
    for workload in (
        *map(work.elementwise, LENGTHS),
        *map(work.total, LENGTHS),
        *(work.axis_sum(axis, *shape) for axis in (1, 0) for shape in MATRICES),
        *(work.transpose(*shape) for shape in MATRICES),
        *(work.softmax(*shape) for shape in ROWS),
        *(work.layer_norm(*shape) for shape in ROWS),
        *(work.matmul(n, n, n, kind="square matmul") for n in (128, 512, 1024, 4096)),
        *(work.matmul(*shape, kind="odd matmul") for shape in PRODUCTS),
        *(work.transposed_matmul(side, *each) for side in ("left", "right") for each in TRANSPOSED),
        *(work.matmul(*shape, kind="batched matmul") for shape in BATCHED),
        *(work.matrix_vector(side, *each) for side in ("left", "right") for each in BY_VECTORS),
        *(work.dense_layer(*shape) for shape in DENSE),
        *(work.convolution(*shape) for shape in CONVOLUTIONS),
        *(work.attention(*shape) for shape in HEADS),
    )
]


def draw(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    kinds, ratios = [name.partition(":")[0] for name in results], [*map(speed, results.values())]
    figure, axes = pyplot.subplots(figsize=(7, 0.3 * len(set(kinds)) + 1), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
    axes.scatter(ratios, kinds, c=colours, s=22, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(color="0.9")
    axes.set_xlabel("speed relative to the fastest peer (a dot is a size; red is slower)")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--chart", type=Path, help="draw the ratios in this image file")
    options = parser.parse_args()
    results = report(WORKLOADS, options, turn_seconds=0.15)
    if options.chart:
        draw(results, options.chart)
