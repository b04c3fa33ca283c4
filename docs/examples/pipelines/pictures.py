"""What the pipelines in this folder share: reading a picture, and writing the result.

Each has `pipeline(image, by_hand)`, which takes the planes `image[c, y, x]` of red, green and blue
in its `DTYPE`, and gives three such planes or a gray one. Floats are from 0 to 1, and integers
from 0 to 255.
"""

import argparse
from collections.abc import Callable

import numpy as np

from uopc import Device, dtypes
from uopc.dtype import DType
from uopc.func import Func, Param

LANES = 16 if "avx512" in Device[Device.DEFAULT].description else 8  # of 32 bits


def main(pipeline: Callable[[Param, bool], Func], dtype: DType, description: str | None) -> None:
    from PIL import Image, ImageOps

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("picture")
    parser.add_argument("result", help="the file to write, whose suffix gives its format")
    parser.add_argument("--no-schedule", action="store_true", help="leave the loops to uopc")
    options = parser.parse_args()

    with Image.open(options.picture) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I;16"):  # which convert() would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    planes = np.asarray(picture.convert("RGB")).transpose(2, 0, 1)
    scale = 255 if dtypes.is_float(dtype) else 1

    image = Param(dtype, 3, "image").set((planes / scale).astype(dtype.fmt))
    func = pipeline(image, not options.no_schedule)
    result = func.realize(planes.shape[-func.ndim :]).numpy()

    pixels = (result * scale).round().clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels.transpose(1, 2, 0) if func.ndim == 3 else pixels).save(options.result)
