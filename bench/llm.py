"""Language models beside llama.cpp, on the same GGUF files and threads.

Build the peer for this machine first:

    CMAKE_ARGS=-DGGML_NATIVE=ON pip install --no-binary llama-cpp-python llama-cpp-python

The models are downloaded and converted on first use, into the folder that UOPC_BENCH_MODELS names,
or else ~/.cache/uopc-bench. The ratio is to the better of flash attention on and off.
"""

from __future__ import annotations

import argparse
import os
import pydoc_data.topics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from gguf_files import gguf_file
from report import command_line, print_table, report
from timing import Array, Run, Timed, Workload

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
KINDS = "F16", "Q8_0", "Q4_0", "Q4_K_M"
CONTEXT, STEPS = 2048, 32
THREADS = int(os.environ.get("UOPC_THREADS", len(os.sched_getaffinity(0))))

Model = Callable[[list[int]], Array]  # the next token's logits; it reuses what it saw last time


def ours(path: Path) -> Model:
    from uopc.llm.model import Transformer

    model = Transformer.from_gguf(path, CONTEXT)[0]
    return lambda tokens: model.logits(tokens).numpy()


def theirs(path: Path, **options: object) -> Model:
    import llama_cpp

    model = llama_cpp.Llama(
        str(path),
        n_ctx=CONTEXT,
        n_threads=THREADS,
        n_threads_batch=THREADS,
        verbose=False,
        **options,
    )
    seen: list[int] = []

    def logits(tokens: list[int]) -> Array:
        kept = min(len(seen), len(tokens) - 1)
        model.n_tokens = kept if seen[:kept] == tokens[:kept] else 0
        model.eval(tokens[model.n_tokens :])
        seen[:] = tokens
        address = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return np.ctypeslib.as_array(address, (model.n_vocab(),)).copy()

    return logits


LOADERS = {
    "uopc": ours,
    "llama.cpp": partial(theirs, flash_attn=False),
    "flash": partial(theirs, flash_attn=True),
}


def english(size: str) -> list[int]:
    """The tokens of some of Python's manual, kept so that no timed process loads a tokenizer."""
    path = gguf_file(MODELS[size], "F16").with_suffix(".tokens.npy")
    if not path.exists():
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(hf_hub_download(MODELS[size], "tokenizer.json"))
        text = " ".join(pydoc_data.topics.topics["types"].split())
        np.save(path, tokenizer.encode(text).ids[: 2 * CONTEXT])
    return np.load(path).tolist()


def generation(context: int, load: Callable[[], Model], text: list[int]) -> Run:
    model = load()

    def run() -> Timed:
        model(text[:context])
        start = time.perf_counter()
        for length in range(context + 1, context + STEPS + 1):
            (logits := model(text[:length])).argmax()
        return Timed(logits, time.perf_counter() - start)

    return run


def prompt(load: Callable[[], Model], text: list[int]) -> Run:
    model = load()

    def run() -> Timed:
        model([text[0] + 1])  # so that nothing is reused
        start = time.perf_counter()
        return Timed(model(text[:512]), time.perf_counter() - start)

    return run


def first_token(load: Callable[[], Model], text: list[int]) -> Run:
    def run() -> Timed:
        start = time.perf_counter()
        model = load()
        return Timed(model(text[:8]), time.perf_counter() - start)

    return run


def program(job: Callable[..., Run], side: str, size: str, kind: str) -> Run:
    __import__("uopc.llm.model" if side == "uopc" else "llama_cpp")  # which is not timed
    return job(partial(LOADERS[side], gguf_file(MODELS[size], kind)), english(size))


JOBS = {
    "a token": (partial(generation, 8), "apart", STEPS),
    "a token after 1,000": (partial(generation, 1000), "apart", STEPS),
    "a prompt of 512": (prompt, "apart", 1),
    "path to first token": (first_token, "cold", 1),
}
WORKLOADS = [
    Workload(
        f"{size} {kind}, {name}",
        {side: partial(program, job, side, size, kind) for side in LOADERS},
        reference="llama.cpp",
        how=how,
        tolerance=0.15,  # which is llama.cpp's own rounding: see --errors
        peers_leeway=1,
        repeats=repeats,
    )
    for size in MODELS
    for kind in KINDS
    for name, (job, how, repeats) in JOBS.items()
]


def errors(size: str, kind: str) -> list[str]:
    """Of each side's logits, from llama.cpp's on the dequantised weights, all in float32."""
    text, path = english(size), gguf_file(MODELS[size], kind)
    lengths = 5, 9, 17, 30, 48, 64, 100, 200, 512
    prompts = [text[97 * i :][: n + more] for i, n in enumerate(lengths) for more in range(3)]
    exact = theirs(gguf_file(MODELS[size], "F32", kind), type_k=0, type_v=0, flash_attn=False)
    expected = np.array([*map(exact, prompts)])
    found = (np.array([*map(load(path), prompts)]) for load in LOADERS.values())
    return [f"{np.sqrt(np.square(logits - expected).mean()):.2g}" for logits in found]


if __name__ == "__main__":
    own = argparse.ArgumentParser(add_help=False)
    own.add_argument("--errors", action="store_true", help="print those of the logits instead")
    options = command_line(__doc__, own).parse_args()
    if options.errors:
        rows = [[f"{size} {kind}", *errors(size, kind)] for size in MODELS for kind in KINDS]
        print_table(["root mean square error", *LOADERS], rows)
    else:
        for size in () if options.list else MODELS:  # or making them would count in a side's peak
            english(size), [gguf_file(MODELS[size], kind) for kind in KINDS]
        report(WORKLOADS, options, with_peaks=True)
