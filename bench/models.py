"""What running a model again costs, and GPT-2's first token and memory, beside tinygrad.

Both libraries run the same Python. GPT-2 runs in a new process with empty caches, and its weights
are downloaded on first use.
"""

from __future__ import annotations

import argparse
import importlib
import json
import resource
import runpy
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from latency import in_new_process
from timing import best_times, check, duration, print_setting, print_table
from transformer import Transformer

LIBRARIES = "uopc", "tinygrad"
GPT2 = Path(__file__).parents[1] / "docs" / "examples" / "gpt2.py"
PROMPT = [464, 3616, 286, 1204, 318]  # "The meaning of life is"
PROCESSES = 3


def repeated_calls(name: str) -> dict[str, Any]:
    library, model = importlib.import_module(name), Transformer()
    weights = {key: library.Tensor(value).realize() for key, value in model.weights.items()}
    arrays = np.random.default_rng(0).standard_normal((2, 64), np.float32)
    x, a, b = (library.Tensor(array).realize() for array in (model.input, *arrays))

    def forward(x: Any) -> Any:
        return model.on_tensors(weights, x).realize()

    calls = {
        "transformer again, no TinyJit": (partial(forward, x), model.expected()),
        "transformer under TinyJit": (partial(library.TinyJit(forward), x), model.expected()),
        "TinyJit call: a + b, 64 elements": (
            partial(library.TinyJit(lambda a, b: (a + b).realize()), a, b),
            arrays.sum(0),
        ),
    }
    for call, expected in calls.values():
        for _ in range(4):
            check(name, call().numpy(), expected, 1e-3)
    return {label: call for label, (call, _) in calls.items()}


def first_token(name: str, path: str) -> dict[str, Any]:
    library = importlib.import_module(name)
    sys.modules["uopc"] = library  # for the example to import
    model = runpy.run_path(str(GPT2))["GPT2"]()
    state = library.nn.state
    state.load_state_dict(model, state.safe_load(path), verbose=False)
    weights = state.get_parameters(model)
    library.Tensor.realize(*weights)
    tokens, start = model.generate(PROMPT, 40), time.perf_counter()
    token = next(tokens)
    seconds = time.perf_counter() - start
    if name == "uopc":  # so that the peak is that of a whole run
        list(tokens)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"token": token, "seconds": seconds, "peak": peak / sum(w.nbytes() for w in weights)}


def row(label: str, ours: float, theirs: float) -> list[str]:
    return [label, duration(ours), duration(theirs), f"{theirs / ours:.0f}"]


def main() -> None:
    from huggingface_hub import hf_hub_download

    print_setting("tinygrad")
    # First, because a new process starts with the peak memory of its parent.
    path = hf_hub_download("openai-community/gpt2", "model.safetensors")
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in LIBRARIES}
    for name in LIBRARIES * PROCESSES:
        runs[name].append(in_new_process(__file__, "--only", name, path))
    if len({run["token"] for name in LIBRARIES for run in runs[name]}) > 1:
        raise AssertionError(f"the first tokens differ: {runs}")
    seconds, peaks = (
        [median(run[key] for run in runs[name]) for name in LIBRARIES]
        for key in ("seconds", "peak")
    )
    calls = {name: repeated_calls(name) for name in LIBRARIES}
    rows = [
        row(label, *best_times({name: calls[name][label] for name in LIBRARIES}).values())
        for label in calls["uopc"]
    ]
    rows.append(row("GPT-2, first token", *seconds))
    rows.append(["GPT-2, process's peak memory / weights", *(f"{p:.2f}" for p in peaks), ""])
    print_table(["models", *LIBRARIES, "vs tinygrad"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, metavar=("LIBRARY", "WEIGHTS"))
    if only := parser.parse_args().only:
        print(json.dumps(first_token(*only)))
    else:
        main()
