"""Classifies pictures with ResNet-18, and prints the numbers of the likeliest ImageNet classes.

pip install 'uopc[examples]' && python resnet.py photo.jpg
"""

import argparse

import numpy as np

from uopc import Tensor, nn

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Block:
    def __init__(self, inputs: int, outputs: int, stride: int):
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm(outputs), nn.BatchNorm(outputs)
        self.downsample = []
        if stride > 1:
            self.downsample = [nn.Conv2d(inputs, outputs, 1, stride, bias=False)]
            self.downsample.append(nn.BatchNorm(outputs))

    def __call__(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (x.sequential(self.downsample) + change).relu()


class ResNet18:
    def __init__(self, width: int = 64, classes: int = 1000):
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm(width)
        self.layer1 = [Block(width, width, 1), Block(width, width, 1)]
        self.layer2, self.layer3, self.layer4 = (
            [Block(size // 2, size, 2), Block(size, size, 1)]
            for size in (2 * width, 4 * width, 8 * width)
        )
        self.fc = nn.Linear(8 * width, classes)

    def __call__(self, images: Tensor) -> Tensor:
        """From (batch, 3, height, width) to logits."""
        x = self.bn1(self.conv1(images)).relu().max_pool2d(3, stride=2, padding=1)
        x = x.sequential(self.layer1 + self.layer2 + self.layer3 + self.layer4)
        return self.fc(x.mean((2, 3)))


def pretrained() -> ResNet18:
    from huggingface_hub import hf_hub_download

    model, path = ResNet18(), hf_hub_download(REPOSITORY, "model.safetensors")
    nn.state.load_state_dict(model, nn.state.safe_load(path), verbose=False)
    return model


def prepared(path: str) -> np.ndarray:
    """The middle of a picture, at the size and in the scale that the model was trained on."""
    from PIL import Image, ImageOps

    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    return ((np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def sample_pictures() -> list[str]:
    """Two photographs that come with scikit-learn."""
    from sklearn.datasets import load_sample_images

    return load_sample_images().filenames


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="*", help="by default, scikit-learn's two samples")
    paths, model = parser.parse_args().pictures or sample_pictures(), pretrained()
    for path in paths:
        chances = model(Tensor(prepared(path)[None])).softmax().numpy()[0]
        print(path, *(f"class {i}: {chances[i]:.1%}" for i in np.argsort(-chances)[:3]), sep="\n  ")
