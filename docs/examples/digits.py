"""Trains a small convolutional net to read handwritten digits of 8 by 8 pixels.

pip install 'uopc[examples]' && python digits.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

import math

import numpy as np

from uopc import Tensor, TinyJit, nn

EPOCHS, BATCH, RATE = 10, 32, 0.01


class Net:
    def __init__(self, width: int = 16):
        self.layers = [
            *(nn.Conv2d(1, width, 3, padding=1, bias=False), nn.BatchNorm(width), Tensor.relu),
            *(nn.Conv2d(width, 2 * width, 3, bias=False), nn.BatchNorm(2 * width), Tensor.relu),
            Tensor.max_pool2d,
            lambda x: x.flatten(1).dropout(0.25),
            nn.Linear(2 * width * 3 * 3, 10),
        ]

    def __call__(self, images: Tensor) -> Tensor:
        return images.sequential(self.layers)


def load():
    """Images and labels to train on, and a random quarter that is held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = np.float32(digits.images[:, None] / 16), np.int32(digits.target)
    held, rest = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 4])
    return (Tensor(images[rest]), Tensor(labels[rest])), (
        Tensor(images[held]),
        Tensor(labels[held]),
    )


def train(model: Net, images: Tensor, labels: Tensor, steps: int, batch: int = BATCH):
    """Yields the loss of each step."""
    optimizer = nn.optim.AdamW(nn.state.get_parameters(model))

    @TinyJit
    @Tensor.train()
    def step() -> Tensor:
        chosen = Tensor.randint(batch, high=len(labels))
        optimizer.zero_grad()
        loss = model(images[chosen]).cross_entropy(labels[chosen]).backward()
        optimizer.step()
        return loss

    for done in range(steps):
        optimizer.lr = RATE * (1 + math.cos(math.pi * done / steps)) / 2
        yield step().item()


def accuracy(model: Net, images: Tensor, labels: Tensor) -> float:
    return (model(images).argmax(1) == labels).mean().item()


if __name__ == "__main__":
    from tqdm import tqdm

    Tensor.manual_seed(0)
    model, (training, held_out) = Net(), load()
    steps = EPOCHS * len(training[0]) // BATCH
    for loss in (bar := tqdm(train(model, *training, steps), total=steps, unit="step")):
        bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
    print(f"{accuracy(model, *held_out):.1%} of {len(held_out[0])} held-out digits are right")
