"""How long comgr takes over a generated kernel, beside the same one by hand. It needs no GPU."""

from __future__ import annotations

from functools import partial

from timing import best_times, duration, print_table

from uopc import Device, Tensor
from uopc.engine.realize import get_kernel
from uopc.runtime.support.hip_comgr import compile_hip

BY_HAND = """
extern "C" __attribute__((global)) void add(int *sum, const int *a, const int *b) {
  int i = __builtin_amdgcn_workitem_id_x();
  sum[i] = a[i] + b[i];
}
"""

if __name__ == "__main__":
    a, b = (Tensor(list(range(64)), "HIP") for _ in range(2))
    generated = get_kernel(Device["HIP"].renderer, (a + b).schedule()[-1].ast).to_program().src
    assert all(compile_hip(source).startswith(b"\x7fELF") for source in (generated, BY_HAND))
    ours, theirs = best_times(
        {"generated": partial(compile_hip, generated), "by hand": partial(compile_hip, BY_HAND)}
    ).values()
    print_table(
        ["Generated", "By hand", "Difference", "Target"],
        [[duration(ours), duration(theirs), f"{(ours - theirs) * 1e3:+.1f} ms", "<= 10 ms"]],
    )
