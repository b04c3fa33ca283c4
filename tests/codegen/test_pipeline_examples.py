"""The pipelines of docs/examples, from a picture's file to another, against NumPy."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from optional import package

from uopc.func import Param

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "pipelines"


def gray_of(planes):
    return np.tensordot([0.299, 0.587, 0.114], planes, 1)


def filtered(array, down, across, step=1):
    """Only where the whole window fits."""
    windows = np.lib.stride_tricks.sliding_window_view(array, (len(down), len(across)), (-2, -1))
    return (windows * np.outer(down, across)).sum((-2, -1))[..., ::step, ::step]


def blur(planes):
    padded = np.pad(planes.astype(int), [(0, 0), (1, 1), (1, 1)], "edge")
    return filtered(filtered(padded, [1], [1, 1, 1]) // 3, [1, 1, 1], [1]) // 3


def unsharp_mask(planes):
    gray, bell = gray_of(planes), np.exp(-0.5 * (np.arange(-3, 4) / 1.5) ** 2)
    blurred = filtered(np.pad(gray, 3, "reflect"), bell / bell.sum(), bell / bell.sum())
    return planes * (2 * gray - blurred) / np.maximum(gray, 1 / 256)


def harris(planes):
    gray, slope, smooth = np.pad(gray_of(planes), 2, "edge"), [-1, 0, 1], [1 / 8, 2 / 8, 1 / 8]
    dx, dy = filtered(gray, smooth, slope), filtered(gray, slope, smooth)
    xx, yy, xy = (filtered(product, [1] * 3, [1] * 3) for product in (dx * dx, dy * dy, dx * dy))
    return 100 * (xx * yy - xy**2 - 0.04 * (xx + yy) ** 2)


def laplacian_pyramid(planes):
    taps, margin = np.array([1, 3, 3, 1]) / 8, 128

    def doubled(coarse, like):
        fine = np.pad(coarse.repeat(2, 0).repeat(2, 1), 2)
        return filtered(fine, *[[0.25, 0.5, 0.25]] * 2)[1:, 1:][: len(like), : like.shape[1]]

    def rebuilt(fine, levels):
        if levels == 1:
            return fine
        coarse = filtered(np.pad(fine, (1, 2)), taps, taps, 2)
        detail = fine - doubled(coarse, fine)
        return doubled(rebuilt(coarse, levels - 1), fine) + detail + 1.5 * detail.clip(-0.02, 0.02)

    gray = np.pad(gray_of(planes), margin, "edge")
    return planes + (rebuilt(gray, 5) - gray)[margin:-margin, margin:-margin]


def equalize(planes):
    red, green, blue = planes.astype(int)
    gray = (red * 77 + green * 150 + blue * 29) >> 8
    below = np.bincount(gray.ravel(), minlength=256).cumsum().astype(np.float32)
    level = (below * np.float32(255) / np.float32(gray.size)).astype(int)
    return (planes + level[gray] - gray).clip(0, 255)


def recursive_blur(planes):
    planes = planes.copy()
    for lines in (planes.swapaxes(0, 1), planes.transpose(2, 0, 1)):
        for ordered in (lines, lines[::-1]):
            for at in range(1, len(ordered)):
                ordered[at] = ordered[at - 1] * 0.9 + ordered[at] * 0.1
    return planes


def bilateral_grid(planes):
    gray, margin = gray_of(planes).clip(0, 1), 32
    padded = np.pad(gray, margin + 4, "edge")[:-4, :-4]
    rows, columns = np.indices(padded.shape) // 8
    grid = np.zeros((2, 16, rows.max() + 1, columns.max() + 1))
    for plane, weight in zip(grid, (padded, 1), strict=True):
        np.add.at(plane, ((padded * 10 + 0.5).astype(int) + 2, rows, columns), weight)
    for axis in (1, 2, 3):
        grid = sum(np.roll(grid, d - 2, axis) * w for d, w in enumerate([1, 4, 6, 4, 1]))
    at, total = np.array([gray * 10 + 2, *((np.indices(gray.shape) + margin) / 8)]), 0
    for corner in np.ndindex(2, 2, 2):
        cell = at.astype(int) + np.reshape(corner, (3, 1, 1))
        total = total + grid[:, cell[0], cell[1], cell[2]] * (1 - abs(at - cell)).prod(0)
    return total[0] / total[1]


REFERENCES = [
    blur,
    unsharp_mask,
    harris,
    laplacian_pyramid,
    equalize,
    recursive_blur,
    bilateral_grid,
]
each_example = pytest.mark.parametrize("reference", REFERENCES, ids=lambda f: f.__name__)


@pytest.fixture(autouse=True)
def _examples_find_each_other(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def example(reference, run_name=None):
    return runpy.run_path(str(EXAMPLES / f"{reference.__name__}.py"), run_name=run_name)


def pixels(height, width):
    return np.random.default_rng(0).integers(0, 256, (3, height, width), np.uint8)


def scale_of(names):
    return 255 if names["DTYPE"].fmt == "f" else 1


@each_example
@pytest.mark.parametrize("by_hand", [True, False], ids=["by_hand", "no_schedule"])
def test_a_pipeline_matches_numpy(reference, by_hand):
    names = example(reference)
    image = Param(names["DTYPE"], 3)
    func = names["pipeline"](image, by_hand)
    for size in (37, 101), (1, 1), (5, 2):
        planes = (pixels(*size) / scale_of(names)).astype(names["DTYPE"].fmt)
        image.set(planes)
        expected = reference(planes)
        np.testing.assert_allclose(func.realize(expected.shape).numpy(), expected, 1e-4, 1e-4)


@each_example
def test_a_picture_is_read_and_written(reference, tmp_path, monkeypatch):
    pillow, planes = package("PIL.Image"), pixels(20, 45)
    pillow.fromarray(planes.transpose(1, 2, 0)).convert("RGBA").save(tmp_path / "in.png")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "in.png"), str(tmp_path / "out.png")])
    names = example(reference, "__main__")
    scale = scale_of(names)
    expected = (reference((planes / scale).astype(names["DTYPE"].fmt)) * scale).clip(0, 255)
    with pillow.open(tmp_path / "out.png") as picture:
        written = np.asarray(picture)
    written = written.transpose(2, 0, 1) if written.ndim == 3 else written
    np.testing.assert_allclose(written, expected, atol=0.6)
