"""Runs the cases on a device and on INTERP, and prints what came of it."""

from __future__ import annotations

import itertools
import platform
import random
import time
from collections import Counter

import numpy as np

from uopc import Device, __version__
from uopc._check.cases import DTYPES, FORMATS, NAMES, TOPICS, Array, Case
from uopc._check.speeds import SPEEDS
from uopc.dtype import DType

OUTCOMES = ("right", "wrong", "error", "unsupported", "not reached")
_MOST_LISTED = 40
_SHARE_OF_SPEEDS = 0.25


def _evaluate(case: Case, device: str) -> tuple[Array, DType]:
    before, Device.DEFAULT = Device.DEFAULT, device
    try:
        result = case.run(device)
        return result.numpy(), result.dtype
    finally:
        Device.DEFAULT = before


def agreement(case: Case, dtype: DType, found: Array, expected: Array) -> Array:
    """Which elements of a result of this dtype are as right as the case asks."""
    if dtype not in FORMATS:
        return np.asarray(found == expected)
    exponent, fraction = FORMATS[dtype]
    smallest_normal = 2.0 ** (2 - 2 ** (exponent - 1))
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        size = np.where(np.isfinite(expected), np.abs(expected), 0)
        scale = np.maximum(size.max(initial=0) if case.is_sum else size, smallest_normal)
        allowed = case.epsilons * 2.0**-fraction * scale
        is_near = (found == expected) | (np.abs(found - expected) <= allowed)
    is_flushed = (found == 0) & (size > 0) & (size < smallest_normal)
    has_sign = case.is_sum | (np.signbit(found) == np.signbit(expected))
    return np.asarray((is_near | is_flushed) & has_sign | np.isnan(found) & np.isnan(expected))


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def judge(case: Case, device: str) -> tuple[str, str]:
    """One of OUTCOMES, and what there is to say about it."""
    supported = Device[device].renderer.supported_dtypes()
    if case.dtype not in supported:
        return "unsupported", NAMES[case.dtype]
    expected, dtype = _evaluate(case, "INTERP")
    if dtype not in supported:
        return "unsupported", NAMES[dtype]
    try:
        found, _ = _evaluate(case, device)
    except Exception as error:  # whatever a driver does, the report goes on
        for lacking in (kind for kind in DTYPES if kind not in supported):
            if str(error).endswith(f"cannot compute with {lacking}"):
                return "unsupported", NAMES[lacking]
        return "error", _described(error)
    if found.shape != expected.shape:
        return "wrong", f"the shape is {found.shape}, not {expected.shape}"
    places = np.flatnonzero(~agreement(case, dtype, found, expected))
    if not places.size:
        return "right", ""
    at = places[0]
    detail = (
        f"{places.size} of {found.size} differ; [{at}] is {found.flat[at]}, not {expected.flat[at]}"
    )
    if case.inputs and all(x.ndim == 1 and x.shape == found.shape for x in case.inputs):
        detail += f", for {' and '.join(str(x[at]) for x in case.inputs)}"
    return "wrong", detail


def _in_turns() -> list[tuple[str, Case]]:
    """So that a short run meets every topic, and many dtypes."""
    topics = [[(topic, case) for case in cases()] for topic, cases in TOPICS.items()]
    for cases in topics:
        random.Random(0).shuffle(cases)
    return [entry for turn in itertools.zip_longest(*topics) for entry in turn if entry]


def _line(label: str, text: str) -> None:
    print(f"{label:16}{text}", flush=True)  # a driver that crashes leaves what is known so far


def _print_speeds(device: str, seconds: float) -> int:
    """Returns how many raised an error."""
    deadline, errors = time.monotonic() + seconds, 0
    for name, measure in SPEEDS.items():
        try:
            is_late = time.monotonic() > deadline
            _line(name, "not reached" if is_late else measure(device, seconds / 60))
        except Exception as error:
            errors += 1
            _line(name, _described(error))
    return errors


def report(device: str, seconds: float) -> int:
    """Returns the exit status. The device must be present."""
    start = time.monotonic()
    supported = Device[device].renderer.supported_dtypes()
    _line("uopc", f"{__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    _line("system", platform.platform())
    _line("device", f"{device}: {Device[device].description}")
    _line("dtypes lacking", " ".join(NAMES[t] for t in DTYPES if t not in supported) or "none")
    print()
    errors = _print_speeds(device, seconds * _SHARE_OF_SPEEDS)

    counts = {topic: Counter[str]() for topic in TOPICS}
    faults = []
    for topic, case in _in_turns():
        is_late = time.monotonic() > start + seconds
        outcome, detail = ("not reached", "") if is_late else judge(case, device)
        counts[topic][outcome] += 1
        if outcome in ("wrong", "error"):
            faults.append(f"{outcome}: {case.name} in {NAMES[case.dtype]}: {detail}")

    total = sum(counts.values(), Counter[str]())
    print()
    _line("against INTERP", "".join(f"{outcome:>13}" for outcome in OUTCOMES))
    for topic, count in (*counts.items(), ("all", total)):
        _line(topic, "".join(f"{count[outcome]:13}" for outcome in OUTCOMES))
    print()
    for fault in faults[:_MOST_LISTED]:
        print(fault)
    if len(faults) > _MOST_LISTED:
        print(f"and {len(faults) - _MOST_LISTED} more")
    has_failed = bool(faults or errors)
    verdict = "FAILED" if has_failed else "incomplete" if total["not reached"] else "passed"
    advice = f"; {total['not reached']} cases need more --seconds" if total["not reached"] else ""
    print(f"{verdict} in {time.monotonic() - start:.0f} s{advice}")
    return int(has_failed or not total["right"])
