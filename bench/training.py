"""A training step of ResNet-18 beside eager PyTorch: forward, backward, and SGD with momentum.

Batch norms use the batch's statistics and track them. uopc runs under TinyJit. Each library has a
process of its own, and the losses of their first steps must agree.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from networks import example, network, random
from report import command_line, report
from timing import Run, Workload
from workloads import functional, sizes, torch

RATE, MOMENTUM, CLASSES = 1e-4, 0.9, 1000


def initial(*shape: int) -> Any:
    return random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def batch_of(batch: int, side: int) -> tuple[Any, Any]:
    return random(batch, 3, side, side), np.arange(batch) * 37 % CLASSES


def step_in_uopc(batch: int, side: int) -> Run:
    from uopc import Tensor, TinyJit, nn

    model = example("resnet")["ResNet18"]()
    for weight in nn.state.get_parameters(model):
        if weight.ndim > 1:
            weight.assign(Tensor(initial(*weight.shape)))
    model.fc.bias.assign(Tensor(np.zeros(CLASSES, np.float32)))
    optimizer = nn.optim.SGD(nn.state.get_parameters(model), RATE, momentum=MOMENTUM)
    inputs = tuple(map(Tensor, batch_of(batch, side)))

    @TinyJit
    @Tensor.train()
    def step(images: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model(images).cross_entropy(labels).backward()
        optimizer.step()
        return loss

    return lambda: step(*inputs).item()


def step_in_pytorch(batch: int, side: int) -> Run:
    nn = torch.nn

    def layer(inputs: int, outputs: int, window: int, stride: int) -> Any:
        conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
        conv.weight.data = torch.tensor(initial(*conv.weight.shape))
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    def block(inputs: int, outputs: int) -> Any:
        stride = outputs // inputs
        change = layer(inputs, outputs, 3, stride), nn.ReLU(True), layer(outputs, outputs, 3, 1)
        bypass = layer(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        return nn.ModuleList([nn.Sequential(*change), bypass])

    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    stem, blocks, fc = (
        layer(3, 64, 7, 2),
        [*map(block, widths, widths[1:])],
        nn.Linear(512, CLASSES),
    )
    fc.weight.data, fc.bias.data = torch.tensor(initial(CLASSES, 512)), torch.zeros(CLASSES)
    optimizer = torch.optim.SGD(nn.ModuleList([stem, *blocks, fc]).parameters(), RATE, MOMENTUM)
    images, labels = map(torch.tensor, batch_of(batch, side))

    def step() -> float:
        x = functional.max_pool2d(stem(images).relu_(), 3, 2, 1)
        for change, bypass in blocks:
            x = change(x).add_(bypass(x)).relu_()
        optimizer.zero_grad()
        loss = functional.cross_entropy(fc(x.mean((2, 3))), labels)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def resnet(batch: int, side: int) -> Workload:
    name = f"ResNet-18 step: {sizes(batch, 3, side, side)}"
    return network(name, step_in_uopc, step_in_pytorch, batch, side)


WORKLOADS = [resnet(*each) for each in ((32, 32), (32, 64), (13, 97), (8, 224), (32, 224))]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args(), turn_seconds=0.7, with_peaks=True)
