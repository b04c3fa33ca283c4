"""How fast whole models run, and in how much memory, beside PyTorch.

Each library runs each model in a process of its own, so that its peak memory is its alone.
uopc runs under TinyJit. The weights of GPT-2 and ResNet-18 are downloaded on first use.
"""

from __future__ import annotations

import argparse
import json
import os
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from latency import in_new_process
from timing import best_times, check, duration, print_setting, print_table

from uopc import Tensor, TinyJit, nn

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
ROUNDS = 2
NEW_TOKENS = 32

Run = Callable[[], Any]


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def random(*shape: int) -> Any:
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape, np.float32)


def prompt_of(length: int) -> list[int]:
    return [int(token) for token in np.random.default_rng(0).integers(5000, size=length)]


def gpt2_in_uopc(length: int) -> Run:
    model = example("gpt2")["pretrained"]()
    return lambda: list(model.generate(prompt_of(length), NEW_TOKENS))


def gpt2_in_pytorch(length: int) -> Run:
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()

    @torch.inference_mode()
    def run() -> list[int]:
        tokens, cache, made = torch.tensor([prompt_of(length)]), None, []
        for _ in range(NEW_TOKENS):
            output = model(tokens, cache, logits_to_keep=1)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            made.append(tokens.item())
        return made

    return run


def resnet_in_uopc(batch: int, side: int) -> Run:
    model, images = TinyJit(example("resnet")["pretrained"]()), Tensor(random(batch, 3, side, side))
    return lambda: model(images).numpy()


def resnet_in_pytorch(batch: int, side: int) -> Run:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    weights = load_file(hf_hub_download(example("resnet")["REPOSITORY"], "model.safetensors"))
    images = torch.tensor(random(batch, 3, side, side))

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    @torch.inference_mode()
    def run() -> Any:
        x = functional.max_pool2d(layer(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for name in (f"layer{stage}.{block}" for stage in "1234" for block in "01"):
            stride = 2 if f"{name}.downsample.0.weight" in weights else 1
            y = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            y = layer(y, f"{name}.conv2", f"{name}.bn2")
            if stride > 1:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = y.add_(x).relu_()
        return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()

    return run


def training_data(batch: int, channels: int, side: int) -> tuple[Any, Any, list[Any]]:
    """Images, labels, and the weights of two 3 x 3 convolutions and a linear layer."""
    shapes = (32, channels, 3, 3), (64, 32, 3, 3), (10, 64 * (side // 4) ** 2)
    weights = [random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for shape in shapes]
    return random(batch, channels, side, side), np.arange(batch) % 10, weights


def training_in_uopc(*sizes: int) -> Run:
    images, labels, arrays = training_data(*sizes)
    weights = [Tensor(array, requires_grad=True) for array in arrays]
    optimizer, inputs = nn.optim.SGD(weights, 0.01, momentum=0.9), (Tensor(images), Tensor(labels))

    @TinyJit
    @Tensor.train()
    def step(x: Tensor, labels: Tensor) -> Tensor:
        for weight in weights[:2]:
            x = x.conv2d(weight, padding=1).relu().max_pool2d(2)
        optimizer.zero_grad()
        loss = (x.flatten(1) @ weights[2].T).cross_entropy(labels).backward()
        optimizer.step()
        return loss

    return lambda: step(*inputs).item()


def training_in_pytorch(*sizes: int) -> Run:
    import torch
    from torch.nn import functional

    images, labels, arrays = training_data(*sizes)
    weights = [torch.tensor(array, requires_grad=True) for array in arrays]
    optimizer = torch.optim.SGD(weights, 0.01, momentum=0.9)
    images, labels = torch.tensor(images), torch.tensor(labels)

    def step() -> float:
        x = images
        for weight in weights[:2]:
            x = functional.max_pool2d(functional.conv2d(x, weight, padding=1).relu_(), 2)
        optimizer.zero_grad()
        loss = functional.cross_entropy(x.flatten(1) @ weights[2].T, labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


# For each: the programs of the two libraries, and their arguments.
CASES: dict[str, tuple[Callable[..., Run], Callable[..., Run], tuple[int, ...]]] = {
    **{
        f"GPT-2, {NEW_TOKENS} tokens after {length}": (gpt2_in_uopc, gpt2_in_pytorch, (length,))
        for length in (1, 13, 97, 970)
    },
    **{
        f"ResNet-18, {batch} x 3 x {side} x {side}": (
            resnet_in_uopc,
            resnet_in_pytorch,
            (batch, side),
        )
        for batch, side in ((1, 224), (3, 211), (32, 61), (10, 224))
    },
    **{
        f"training step, {batch} x {channels} x {side} x {side}": (
            training_in_uopc,
            training_in_pytorch,
            (batch, channels, side),
        )
        for batch, channels, side in ((32, 1, 8), (64, 1, 28), (37, 3, 31), (640, 1, 28))
    },
}


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def measure(case: str, library: int) -> dict[str, Any]:
    *programs, arguments = CASES[case]
    run = programs[library](*arguments)
    results = [np.asarray(run()).tolist() for _ in range(3)]
    seconds = best_times({case: run}, rounds=2, turn_seconds=0.7)[case]
    return {"results": results, "seconds": seconds, "peak": peak_bytes()}


def main(words: list[str]) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    os.environ["HF_HUB_CACHE"] = HF_HUB_CACHE  # new processes have empty caches otherwise
    print_setting("torch", "transformers")
    rows = []
    for case in CASES:
        if words and not any(word in case for word in words):
            continue
        print(case, flush=True)
        runs = [in_new_process(__file__, "--only", case, library) for library in "01" * ROUNDS]
        check(case, runs[0]["results"], runs[1]["results"], 0 if "GPT" in case else 1e-3)
        ours, theirs = (min(run["seconds"] for run in runs[i::2]) for i in (0, 1))
        peaks = (f"{max(run['peak'] for run in runs[i::2]) >> 20} MiB" for i in (0, 1))
        rows.append([case, duration(ours), duration(theirs), f"{theirs / ours:.2f}", *peaks])
    print_table(["model", "uopc", "PyTorch", "ratio", "uopc's peak", "PyTorch's peak"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the models that have one in their name")
    parser.add_argument("--only", nargs=2, metavar=("MODEL", "LIBRARY"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options.only[0], int(options.only[1]))))
    else:
        main(options.words)
