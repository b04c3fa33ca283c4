"""`python -m uopc onnx FILE`: runs a model on made-up inputs, and prints where the time goes."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from uopc import Tensor, dtypes, profile
from uopc.onnx._inputs import Described
from uopc.onnx._session import InferenceSession

_BATCH, _OTHER_SIZE = 1, 32
_SHOWN_KERNELS = 15


def _made_up(name: str, wanted: Described, sizes: Mapping[str, int]) -> Any:
    if wanted.is_optional:
        return None
    if wanted.shape is None or wanted.dtype is None:
        raise ValueError(f"the model does not give the shape and type of its input {name!r}")
    shape = [
        size if isinstance(size, int) else sizes.get(size or "", _OTHER_SIZE if axis else _BATCH)
        for axis, size in enumerate(wanted.shape)
    ]
    # 1 is a valid token, length and mask.
    value = Tensor.rand(shape) if dtypes.is_float(wanted.dtype) else Tensor.ones(shape)
    array = np.array(value.cast(wanted.dtype))
    return [array] if wanted.is_sequence else array


def report(path: str, sizes: Mapping[str, int], seconds: float = 1) -> None:
    start = time.perf_counter()
    session = InferenceSession(path)
    loaded = time.perf_counter() - start
    described = {x.name: session._model.described[x.name] for x in session.get_inputs()}
    if unknown := sizes.keys() - {size for x in described.values() for size in x.shape or ()}:
        raise ValueError(f"no input has a size named {min(unknown)!r}")
    inputs = {name: _made_up(name, wanted, sizes) for name, wanted in described.items()}
    times, deadline = list[float](), time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        outputs = session.run(None, inputs)
        times.append(time.perf_counter() - start)
    with profile() as profiled:
        session.run(None, inputs)

    named = zip((x.name for x in session.get_outputs()), outputs, strict=True)
    for role, pairs in ("input ", inputs.items()), ("output", named):
        for name, value in pairs:
            is_array = isinstance(value, np.ndarray)
            print(role, name, f"{value.dtype} {value.shape}" if is_array else type(value).__name__)
    print(
        f"\nload {loaded * 1e3:.1f} ms, first run {times[0] * 1e3:.1f} ms, "
        f"fastest {min(times) * 1e3:.3f} ms\n"
    )
    kernels = sorted(profiled.kernels, key=lambda kernel: -kernel.run_seconds)
    total = sum(kernel.run_seconds for kernel in kernels)
    print(f"{'ms':>9} {'share':>6} {'calls':>6}  kernel")
    for kernel in kernels[:_SHOWN_KERNELS]:
        share = kernel.run_seconds / (total or 1)
        print(f"{kernel.run_seconds * 1e3:9.3f} {share:6.1%} {kernel.calls:6}  {kernel.name}")
    print(
        f"{total * 1e3:9.3f} {1:6.0%} {sum(k.calls for k in kernels):6}  all {len(kernels)} kernels"
    )
