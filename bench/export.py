"""Exported C beside the same work inside Python, on the same threads.

The C is built by $CC, or else cc, with -O2 -march=native, and its parallel-for is OpenMP's.
"""

from __future__ import annotations

import ctypes
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from report import command_line, report
from timing import Array, Run, Workload

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
THREADS = int(os.environ.get("UOPC_THREADS", len(os.sched_getaffinity(0))))
DRIVER = """
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include "net.h"
static net_weights weights;
static void *workspace;
static void each(void *pool, uopc_task task, void *context, int64_t count) {
  #pragma omp parallel for schedule(guided) num_threads(THREADS)
  for (int64_t i = 0; i < count; i++) task(context, i, omp_get_thread_num());
}
static void *in_huge_pages(size_t bytes) { /* as uopc's own large buffers are */
  bytes += -bytes % (2 << 20);
  void *memory = aligned_alloc(2 << 20, bytes);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}
int start(const char *bytes) {
  void *aligned = memcpy(in_huge_pages(net_WEIGHTS_BYTES), bytes, net_WEIGHTS_BYTES);
  workspace = in_huge_pages(net_WORKSPACE_BYTES(THREADS));
  return net_load(&weights, aligned, net_WEIGHTS_BYTES);
}
int run(const void *input, void *output) {
  uopc_parallel parallel = {each, NULL, THREADS};
  return net_run(&weights, workspace, net_WORKSPACE_BYTES(THREADS), &parallel, SIZES input, output);
}
"""
Function = Callable[[Any], Any]


def resnet() -> Function:
    from uopc import Tensor

    Tensor.manual_seed(0)
    return runpy.run_path(str(EXAMPLES / "resnet.py"))["ResNet18"]()


def pipeline(name: str) -> Function:
    from uopc.func import Param

    sys.path.insert(0, str(EXAMPLES / "pipelines"))
    example = runpy.run_path(str(EXAMPLES / "pipelines" / f"{name}.py"))
    image = Param(example["DTYPE"], 3)
    func = example["pipeline"](image, by_hand=True)

    def function(picture: Any) -> Any:
        image.set(picture)
        return func.tensor(picture.shape[-func.ndim :])

    return function


def in_python(make: Callable[[], Function], values: Array) -> Run:
    from uopc import Tensor, TinyJit

    function, given = make(), Tensor(abs(values)).realize()
    replayed = TinyJit(lambda x: function(x).realize())
    return lambda: replayed(given)


def in_c(make: Callable[[], Function], varying: tuple[int, ...], values: Array) -> Run:
    """The varying axes become arguments, which can be up to twice as long."""
    from uopc import Tensor, Variable, export

    function, given = make(), Tensor(abs(values)).realize()
    shape = [
        Variable(f"axis{axis}", 1, 2 * size).bind(size) if axis in varying else size
        for axis, size in enumerate(values.shape)
    ]
    sizes = "".join(f"{values.shape[axis]}," for axis in varying)
    with tempfile.TemporaryDirectory() as folder:
        files = export(function, Tensor.zeros(shape), path=Path(folder, "net"))
        Path(folder, "driver.c").write_text(DRIVER.replace("SIZES", sizes))
        flags = f"-O2 -march=native -fopenmp -shared -fPIC -DTHREADS={THREADS} driver.c net.c -lm"
        subprocess.run([os.environ.get("CC", "cc"), *flags.split()], cwd=folder, check=True)
        library = ctypes.CDLL(str(Path(folder, "a.out")))
        assert not library.start(files.weights.read_bytes())
    # In memory that is aligned as the other side's is.
    arrays = np.from_dlpack(given), np.from_dlpack(function(given).zeros_like().clone().realize())
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]

    def run() -> Array:
        assert not library.run(*pointers)
        return arrays[1]

    return run


def workload(
    name: str, make: Callable[[], Function], *shape: int, varying: tuple[int, ...] = ()
) -> Workload:
    sides = {"exported": partial(in_c, make, varying), "in Python": partial(in_python, make)}
    return Workload(
        f"{name}: {' x '.join(map(str, shape))}", sides, "in Python", [shape], how="apart"
    )


WORKLOADS = [
    workload("ResNet-18", resnet, 1, 3, 224, 224),
    workload("ResNet-18, any batch", resnet, 4, 3, 224, 224, varying=(0,)),
    *(
        workload(name.replace("_", " "), partial(pipeline, name), 3, 1080, 1920)
        for name in (
            "unsharp_mask",
            "harris",
            "recursive_blur",
            "bilateral_grid",
            "laplacian_pyramid",
        )
    ),
    workload(
        "unsharp mask, any size", partial(pipeline, "unsharp_mask"), 3, 1080, 1920, varying=(1, 2)
    ),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
