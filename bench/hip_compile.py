"""How long comgr takes over a generated kernel, beside the same one by hand. It needs no GPU."""

from __future__ import annotations

from functools import partial

from report import command_line, report
from timing import Run, Workload

from uopc import Device, Tensor
from uopc.engine.realize import get_kernel
from uopc.runtime.support.hip_comgr import compile_hip

BY_HAND = """
extern "C" __attribute__((global)) void add(int *sum, const int *a, const int *b) {
  int i = __builtin_amdgcn_workitem_id_x();
  sum[i] = a[i] + b[i];
}
"""


def compiling(source: str) -> Run:
    if not compile_hip(source).startswith(b"\x7fELF"):
        raise AssertionError(f"comgr made no object file of:\n{source}")
    return partial(compile_hip, source)


def generated() -> Run:
    a, b = (Tensor(list(range(64)), "HIP") for _ in range(2))
    kernel = get_kernel(Device["HIP"].renderer, (a + b).schedule()[-1].ast)
    return compiling(kernel.to_program().src)


SIDES = {"generated": generated, "by hand": partial(compiling, BY_HAND)}
WORKLOADS = [Workload("compile a + b, 64 elements", SIDES, reference=None)]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
