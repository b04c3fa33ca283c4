"""ONNX files beside ONNX Runtime, on the same threads.

On first use they are downloaded, or exported from PyTorch (with timm, transformers and onnxscript),
into the folder that UOPC_BENCH_MODELS names, or else ~/.cache/uopc-bench.
"""

from __future__ import annotations

import importlib
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf_files import FOLDER
from report import chosen, command_line, report
from timing import Array, Run, Timed, Workload

THREADS = int(os.environ.get("UOPC_THREADS", len(os.sched_getaffinity(0))))
Feed = dict[str, Array]


def download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(hf_hub_download(repository, file), path)


def export_from_timm(name: str, path: Path) -> None:
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name, pretrained="." in name).eval()
    options = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}}
    torch.onnx.export(model, (torch.rand(1, 3, 224, 224),), path, dynamo=False, **options)


def export_whisper(path: Path) -> None:
    import torch
    import transformers

    class Features(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny")

        def forward(self, audio: Any, tokens: Any) -> Any:
            return self.whisper(audio, decoder_input_ids=tokens, use_cache=False).last_hidden_state

    inputs = tuple(map(torch.from_numpy, speech(4).values()))
    torch.onnx.export(
        Features().eval(), inputs, path, input_names=["audio", "tokens"], external_data=False
    )


def sentence(length: int) -> Feed:
    ids = np.random.default_rng(length).integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def images(count: int) -> Feed:
    return {"image": np.random.default_rng(0).random((count, 3, 224, 224), np.float32)}


def speech(length: int) -> Feed:
    audio = np.random.default_rng(0).random((1, 80, 3000), np.float32)
    return {"audio": audio, "tokens": np.arange(1, length + 1)[None]}


def phonemes(length: int) -> Feed:
    """With no noise, so that the sides can be compared."""
    ids = np.random.default_rng(0).integers(1, 100, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}


MINILM = partial(download, "Xenova/all-MiniLM-L6-v2")
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# What makes each file, what makes its inputs, their size, and the tolerance.
MODELS: dict[str, tuple[Callable[[Path], None], Callable[[int], Feed], int, float]] = {
    "minilm": (partial(MINILM, "onnx/model.onnx"), sentence, 32, 1e-4),
    # An input that is rounded the other way changes all that follows.
    "minilm-quantized": (partial(MINILM, "onnx/model_quantized.onnx"), sentence, 32, 0.1),
    "piper": (partial(download, *VOICE), phonemes, 60, 1e-3),
    "resnet50": (partial(export_from_timm, "resnet50.a1_in1k"), images, 1, 1e-4),
    "mobilenetv2": (partial(export_from_timm, "mobilenetv2_100"), images, 1, 1e-4),
    "vit": (partial(export_from_timm, "vit_small_patch16_224"), images, 1, 1e-4),
    "whisper": (export_whisper, speech, 4, 1e-4),
}


def model_file(name: str) -> Path:
    if not (path := FOLDER / f"{name}.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        MODELS[name][0](unfinished := path.with_suffix(".partial"))
        unfinished.rename(path)
    return path


def opener(side: str, name: str) -> Callable[[], Any]:
    """Importing is not timed."""
    library, options = importlib.import_module("uopc.onnx" if side == "uopc" else side), None
    if side != "uopc":
        options = library.SessionOptions()
        options.intra_op_num_threads = THREADS
    return partial(library.InferenceSession, model_file(name), options)


def steady(side: str, name: str, sizes: list[int]) -> Run:
    session, feeds = opener(side, name)(), [*map(MODELS[name][1], sizes)]
    for feed in 3 * feeds:
        session.run(None, feed)
    return lambda: [session.run(None, feed)[0] for feed in feeds]


def first_result(side: str, name: str, sizes: list[int]) -> Run:
    open_session, feed = opener(side, name), MODELS[name][1](sizes[0])

    def run() -> Timed:
        start = time.perf_counter()
        session = open_session()
        return Timed(session.run(None, feed)[0], time.perf_counter() - start)

    return run


def workload(name: str, label: str, program: Callable[..., Run], sizes: list[int]) -> Workload:
    return Workload(
        f"{name}{label}",
        {side: partial(program, side, name, sizes) for side in ("uopc", "onnxruntime")},
        reference="onnxruntime",
        how="cold" if program is first_result else "apart",
        tolerance=MODELS[name][3],
        repeats=len(sizes),
    )


LENGTHS = np.random.default_rng(0).integers(5, 129, 24).tolist()
WORKLOADS = [
    *(workload(name, "", steady, [size]) for name, (_, _, size, _) in MODELS.items()),
    *(workload(name, ", 5 to 128 tokens", steady, LENGTHS) for name in MODELS if "minilm" in name),
    *(workload(name, ", first result", first_result, [model[2]]) for name, model in MODELS.items()),
]

if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    for each in chosen([w.name for w in WORKLOADS], options):  # outside the sides' processes
        model_file(each.partition(",")[0])
    report(WORKLOADS, options, with_peaks=True)
