"""The datasets, from small files in their real formats on a local server."""

import gzip
import io
import struct
import tarfile

import numpy as np
import pytest
from local_server import serving_to_a_new_cache

from uopc import Device, dtypes, nn

rng = np.random.default_rng(0)


def examples(count, *shape):
    return rng.integers(0, 256, (count, *shape), np.uint8), rng.integers(0, 10, count, np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def cifar_archive(batches):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, contents in sorted(batches.items(), reverse=True):
            info = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return file.getvalue()


DIGITS = {name: (*examples(7, 28, 28), *examples(3, 28, 28)) for name in ("mnist", "fashion-mnist")}
IDX_NAMES = "train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"
IMAGES, LABELS = examples(12, 3, 32, 32)
ROWS = np.hstack([LABELS[:, None], IMAGES.reshape(12, -1)])
BATCHES = {f"data_batch_{n + 1}.bin": ROWS[2 * n : 2 * n + 2].tobytes() for n in range(5)}
BATCHES |= {"test_batch.bin": ROWS[10:].tobytes(), "readme.html": b"<html>"}
CIFAR = "/cifar-10/cifar-10-binary.tar.gz"


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving_to_a_new_cache(monkeypatch, tmp_path) as server:
        homes = {name: f"{server.url}/{name}" for name in nn.datasets._HOMES}
        monkeypatch.setattr(nn.datasets, "_HOMES", homes)
        for dataset, arrays in DIGITS.items():
            for name, array in zip(IDX_NAMES, arrays, strict=True):
                server.files[f"/{dataset}/{name}-ubyte.gz"] = gzip.compress(idx(array))
        server.files[CIFAR] = cifar_archive(BATCHES)
        yield server


def check(found, expected, device):
    for tensor, array in zip(found, expected, strict=True):
        assert (tensor.dtype, tensor.device) == (dtypes.uint8, device)
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_mnist_and_fashion_mnist(server):
    for device in (None, "INTERP"):
        for dataset, (x, y, test_x, test_y) in DIGITS.items():
            found = nn.datasets.mnist(device, fashion=dataset != "mnist")
            check(found, (x[:, None], y, test_x[:, None], test_y), Device.canonicalize(device))
    assert len(server.requests) == 8


def test_cifar(server, device):
    check(nn.datasets.cifar(device), (IMAGES[:10], LABELS[:10], IMAGES[10:], LABELS[10:]), device)


X, Y = DIGITS["mnist"][:2]
TRAIN_X, TRAIN_Y = (f"/mnist/{name}-ubyte.gz" for name in IDX_NAMES[:2])
DAMAGED = {
    "Not a gzipped": (TRAIN_X, b"<html>"),
    "not an IDX": (TRAIN_X, gzip.compress(idx(Y))),
    "with 1 axes": (TRAIN_Y, b""),
    r"shape \(28, 27\)": (TRAIN_X, gzip.compress(idx(X[..., 1:]))),
    "5487 bytes": (TRAIN_X, gzip.compress(idx(X)[:-1])),
    "4294967295": (TRAIN_Y, gzip.compress(idx(Y)[:4] + b"\xff" * 9)),
    "6 labels for 7": (TRAIN_Y, gzip.compress(idx(Y[1:]))),
    "label 10": (TRAIN_Y, gzip.compress(idx(np.full_like(Y, 10)))),
    "ended before": (CIFAR, cifar_archive(BATCHES)[:-9]),
    "CRC": (CIFAR, cifar_archive(BATCHES)[:-8] + bytes(8)),
    "lacks test_batch": (CIFAR, cifar_archive(dict(list(BATCHES.items())[:5]))),
    "has 3 bytes": (CIFAR, cifar_archive(BATCHES | {"test_batch.bin": b"abc"})),
    "label 255": (CIFAR, cifar_archive(BATCHES | {"test_batch.bin": b"\xff" * 3073})),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_refused_and_not_kept(server, cause):
    path, contents = DAMAGED[cause]
    load = nn.datasets.cifar if path == CIFAR else nn.datasets.mnist
    whole, server.files[path] = server.files[path], contents
    with pytest.raises(ValueError, match=f"{path} is damaged.*{cause}"):
        load()
    server.files[path] = whole
    assert load()[1].tolist() == (LABELS[:10] if path == CIFAR else Y).tolist()
