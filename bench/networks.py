"""How fast whole models run, and in how much memory, beside PyTorch.

Each library runs each model in a process of its own, so that its peak memory is its alone.
uopc runs under TinyJit. The weights of GPT-2 and ResNet-18 are downloaded on first use.
"""

from __future__ import annotations

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from report import command_line, report
from timing import Program, Run, Workload
from workloads import functional, sizes, torch

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
NEW_TOKENS = 32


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
    from uopc import Tensor, TinyJit

    model, images = TinyJit(example("resnet")["pretrained"]()), Tensor(random(batch, 3, side, side))
    return lambda: model(images).numpy()


def resnet_in_pytorch(batch: int, side: int) -> Run:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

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


def training_in_uopc(*lengths: int) -> Run:
    from uopc import Tensor, TinyJit, nn

    images, labels, arrays = training_data(*lengths)
    weights = [Tensor(array, requires_grad=True) for array in arrays]
    optimizer = nn.optim.SGD(weights, 0.01, momentum=0.9)
    inputs = Tensor(images), Tensor(labels)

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


def training_in_pytorch(*lengths: int) -> Run:
    images, labels, arrays = training_data(*lengths)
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


def network(name: str, ours: Program, theirs: Program, *lengths: int) -> Workload:
    sides = {"uopc": partial(ours, *lengths), "PyTorch": partial(theirs, *lengths)}
    return Workload(name, sides, "PyTorch", how="apart", checked_runs=4, tolerance=1e-3)


def gpt2(length: int) -> Workload:
    name = f"GPT-2: {NEW_TOKENS} tokens after {length}"
    workload = network(name, gpt2_in_uopc, gpt2_in_pytorch, length)
    return workload._replace(checked_runs=1, tolerance=0)  # one run has many replays


def resnet(batch: int, side: int) -> Workload:
    name = f"ResNet-18: {sizes(batch, 3, side, side)}"
    return network(name, resnet_in_uopc, resnet_in_pytorch, batch, side)


def training(batch: int, channels: int, side: int) -> Workload:
    name = f"training step: {sizes(batch, channels, side, side)}"
    return network(name, training_in_uopc, training_in_pytorch, batch, channels, side)


WORKLOADS = [
    *map(gpt2, (1, 13, 97, 970)),
    *(resnet(*each) for each in ((1, 224), (3, 211), (32, 61), (10, 224))),
    *(training(*each) for each in ((32, 1, 8), (64, 1, 28), (37, 3, 31), (640, 1, 28))),
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args(), turn_seconds=0.7, with_peaks=True)
