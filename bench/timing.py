"""What a workload is, and how it is checked and timed.

Run as a script, this is the process of one side of a workload. It imports no library but NumPy,
so that each has only its own in its time and its memory.
"""

from __future__ import annotations

import importlib
import itertools
import math
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

import numpy as np

# tinygrad reads this too, and would otherwise take any OpenCL driver that it finds.
os.environ.setdefault("DEV", "CPU")

Array = np.ndarray[Any, Any]
Shapes = Sequence[tuple[int, ...]]
Run = Callable[[], Any]  # what is timed: it starts all of the work, and returns the result
Program = Callable[..., Run]  # takes the inputs as arrays, and does all that is not timed


def normal(shapes: Shapes, dtype: Any = np.float32) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, dtype) for shape in shapes]


class Workload(NamedTuple):
    """One job, with a program for each side. The first side is the one that ratios are about.

    The first `checked_runs` results of each side must match those of `reference`, which is a
    program or the name of a side. It is None only where the result is no array, and the programs
    check their own. "together" times the sides in this process, and "apart" each in its own.
    "cold" times only the checked runs, in new processes with empty caches.
    """

    name: str
    sides: Mapping[str, Program]
    reference: Program | str | None
    shapes: Shapes = ()
    draw: Callable[[Shapes], list[Array]] = normal
    how: Literal["together", "apart", "cold"] = "together"
    checked_runs: int = 1
    tolerance: float = 1e-4
    peers_leeway: float = 10  # times the tolerance
    repeats: int = 1  # of the job in one run
    compared: Callable[[Array], Array] = np.asarray  # what of each result must match

    def beside(self, *peers: str) -> Workload:
        return self._replace(sides={side: self.sides[side] for side in ("uopc", *peers)})


class Timed(NamedTuple):
    """What a run returns if only a part of it counts."""

    result: Any
    seconds: float


class Pace(NamedTuple):
    rounds: int = 3
    turn_seconds: float = 0.3
    # A library's threads spin for a while after its call, and would slow whichever is timed next.
    settle_seconds: float = 0.25
    patience_seconds: float = math.inf  # after which two rounds are enough
    least_runs: int = 1  # in a turn


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int  # of the side's process
    grown_bytes: int  # what the runs added to that
    first_seconds: float = math.nan


def tensors_in(result: Any) -> Sequence[Any]:
    """A result may be several."""
    is_several = isinstance(result, tuple | list) and result and hasattr(result[0], "shape")
    return result if is_several else (result,)


def waiter(result: Any) -> Callable[[Any], object]:
    """What waits for the kernels behind such a result, which most libraries only queue."""
    result = tensors_in(result)[0]
    library = type(result).__module__.partition(".")[0]
    if library in ("jax", "jaxlib"):
        return sys.modules["jax"].block_until_ready
    if library == "torch" and result.is_cuda:
        return lambda _: sys.modules["torch"].cuda.synchronize()
    if library in ("uopc", "tinygrad") and type(result).__name__ == "Tensor":
        device = sys.modules[library].Device[result.device]
        return lambda _: device.synchronize()
    return lambda _: None


def timed(run: Run) -> Timed:
    """Runs it once, and waits for it."""
    start = time.perf_counter()
    result = run()
    if isinstance(result, Timed):
        return result
    waiter(result)(result)
    return Timed(result, time.perf_counter() - start)


def as_array(result: Any) -> Array:
    if type(result).__module__ == "torch":
        result = result.detach().cpu()
    if "bfloat16" in str(getattr(result, "dtype", "")):
        result = result.float()
    return np.array(result.numpy() if hasattr(result, "numpy") else result)


def check(name: str, got: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """Raises unless the error is small beside the largest expected value."""
    expected = np.asarray(expected, np.float64)
    if np.shape(got) != expected.shape:
        raise AssertionError(f"{name}: the shape is {np.shape(got)}, not {expected.shape}")
    error = np.abs(got - expected).max(initial=0)
    if not error <= tolerance * np.abs(expected).max(initial=0):
        raise AssertionError(f"{name}: the result is wrong, by up to {error:.3g}")


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux getrusage() starts from the parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


class Side:
    """A program that is ready to run."""

    def __init__(self, workload: Workload, program: Program, inputs: list[Array]):
        self._workload, self._run = workload, program(*inputs)
        self._floor, self._seconds, self._first_seconds = peak_bytes(), math.inf, math.nan

    def first_results(self) -> list[Array]:
        results, times = [], []
        for _ in range(self._workload.checked_runs):
            result, seconds = timed(self._run)
            self._wait = waiter(result)
            times.append(seconds)
            if self._workload.reference is not None:
                results += [self._workload.compared(as_array(x)) for x in tensors_in(result)]
        self._first_seconds = times[0]
        if self._workload.how == "cold":
            self._seconds = median(times)
        return results

    def take_turn(self, seconds: float, least_runs: int) -> None:
        """Keeps the least time. Short runs are timed a millisecond's worth at once."""
        run, wait, deadline = self._run, self._wait, time.perf_counter() + seconds
        for runs in itertools.count(1):
            count, start = max(int(1e-3 / self._seconds), 1), time.perf_counter()
            for _ in range(count):
                result = None  # its memory is free for the next one
                wait(result := run())
            end = time.perf_counter()
            taken = result.seconds if isinstance(result, Timed) else (end - start) / count
            self._seconds = min(self._seconds, taken)
            if end >= deadline and runs >= least_runs:
                return

    def measured(self) -> Measured:
        peak = peak_bytes()
        seconds = self._seconds / self._workload.repeats
        return Measured(seconds, peak, peak - self._floor, self._first_seconds)


class Address(NamedTuple):
    """How another process finds a side, and the folder that it imports uopc from."""

    suite: str
    workload: str
    side: str
    folder: Path


class RemoteSide:
    """Has the methods of a Side that is in another process."""

    def __init__(self, process: subprocess.Popen[bytes]):
        self._process = process

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            self._process.stdin.write(pickle.dumps((method, arguments)))
            self._process.stdin.flush()
            if not self._process.stdout.peek(1):
                raise subprocess.CalledProcessError(self._process.wait(), self._process.args)
            return pickle.load(self._process.stdout)

        return call


@contextmanager
def in_new_process(address: Address) -> Iterator[RemoteSide]:
    usual_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    paths = filter(None, [str(address.folder), os.environ.get("PYTHONPATH")])
    with tempfile.TemporaryDirectory() as empty:
        owners = "UOPC", "NUMBA", "POCL", "TORCHINDUCTOR"
        caches = "XDG_CACHE_HOME", *(f"{owner}_CACHE_DIR" for owner in owners)
        environment = {
            "HF_HOME": str(usual_cache / "huggingface"),  # weights are downloaded only once
            **os.environ,
            **dict.fromkeys(caches, empty),
            "PYTHONPATH": os.pathsep.join(paths),
        }
        command = [sys.executable, __file__, address.suite, address.workload, address.side]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
            yield RemoteSide(process)


def serve(suite: str, name: str, side_name: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among them
    (workload,) = (each for each in importlib.import_module(suite).WORKLOADS if each.name == name)
    side = Side(workload, workload.sides[side_name], workload.draw(workload.shapes))
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(side, method)(*arguments), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


@contextmanager
def checked_sides(
    workload: Workload, addresses: Mapping[str, Address]
) -> Iterator[dict[str, Side | RemoteSide]]:
    is_local = workload.how == "together"
    inputs = workload.draw(workload.shapes) if is_local or callable(workload.reference) else []
    sides, results = {}, {}
    with ExitStack() as processes:
        for name, program in workload.sides.items():
            if is_local:
                sides[name] = Side(workload, program, inputs)
            else:
                sides[name] = processes.enter_context(in_new_process(addresses[name]))
            results[name] = sides[name].first_results()
        if callable(workload.reference):
            expected = Side(workload, workload.reference, inputs).first_results()
        else:
            expected = results.pop(workload.reference, [])
        for name in list(results):
            leeway = 1 if name == next(iter(sides)) else workload.peers_leeway
            for pair in zip(results.pop(name), expected, strict=True):
                check(f"{workload.name}, in {name}", *pair, workload.tolerance * leeway)
        yield sides


def rounds(pace: Pace) -> Iterator[int]:
    deadline = time.perf_counter() + pace.patience_seconds
    for number in range(pace.rounds):
        if number < 2 or time.perf_counter() < deadline:
            yield number


def measure(
    workload: Workload, addresses: Mapping[str, Address], pace: Pace
) -> dict[str, Measured]:
    """The sides take turns, so that noise falls on all alike."""
    if workload.how == "cold":
        samples: dict[str, list[Measured]] = {name: [] for name in workload.sides}
        for _ in rounds(pace):
            with checked_sides(workload, addresses) as sides:
                for name, side in sides.items():
                    samples[name].append(side.measured())
        return {
            name: Measured(*map(median, zip(*each, strict=True))) for name, each in samples.items()
        }
    with checked_sides(workload, addresses) as sides:
        return take_turns([sides], pace)[0]


def take_turns(
    jobs: Sequence[Mapping[str, Side | RemoteSide]], pace: Pace
) -> list[dict[str, Measured]]:
    """A side's turn covers all of the jobs, so that it is waited for only once."""
    names = list(dict.fromkeys(name for sides in jobs for name in sides))
    for number in rounds(pace):
        for name in reversed(names) if number % 2 else names:
            time.sleep(pace.settle_seconds)
            for sides in jobs:
                if name in sides:
                    sides[name].take_turn(pace.turn_seconds, pace.least_runs)
    return [{name: side.measured() for name, side in sides.items()} for sides in jobs]


def measure_batch(
    workloads: Sequence[Workload], pace: Pace, skipped: Mapping[str, Container[str]]
) -> dict[str, dict[str, Measured]]:
    """For many short workloads in this process. `skipped` has the sides of each not to time."""
    with ExitStack() as stack:
        jobs = {}
        for workload in workloads:
            sides = stack.enter_context(checked_sides(workload, {}))
            jobs[workload.name] = {n: sides[n] for n in sides if n not in skipped[workload.name]}
        return dict(zip(jobs, take_turns([*jobs.values()], pace), strict=True))


if __name__ == "__main__":
    importlib.import_module("timing").serve(*sys.argv[1:])  # whose classes the suites use
