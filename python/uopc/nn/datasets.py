"""Small image datasets, which are downloaded once and kept in the cache."""

from __future__ import annotations

import gzip
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from uopc import helpers
from uopc.tensor import Tensor

__all__ = ["cifar", "mnist"]

_HOMES = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist",
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
    ),
    "cifar-10": "https://www.cs.toronto.edu/~kriz",
}
_CLASSES = 10
_MOST_BYTES = 2**26  # more than any of the real files unpacks to
_CIFAR_IMAGE = 3, 32, 32
_CIFAR_BATCHES = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]

_Bytes = NDArray[np.uint8]
_Dataset = tuple[Tensor, Tensor, Tensor, Tensor]


@contextmanager
def _unzipped(dataset: str, name: str) -> Iterator[gzip.GzipFile]:
    """A file that turns out to be damaged leaves the cache, so that the next call gets another."""
    from uopc._archives import DAMAGE

    path = helpers.fetch(url := f"{_HOMES[dataset]}/{name}", name, dataset)
    with gzip.open(path) as stream:
        try:
            yield stream
            if len(stream.read(_MOST_BYTES)) == _MOST_BYTES:  # the checksum comes last
                raise ValueError("it is too long")
        except DAMAGE as error:
            path.unlink(missing_ok=True)
            raise ValueError(f"{url} is damaged, and has left the cache: {error}") from None


def _check_labels(labels: _Bytes) -> None:
    if labels.max(initial=0) >= _CLASSES:
        raise ValueError(f"it has the label {labels.max()}, but there are {_CLASSES} classes")


def _read_idx(stream: gzip.GzipFile, item_shape: tuple[int, ...]) -> _Bytes:
    rank = 1 + len(item_shape)
    header = stream.read(4 + 4 * rank)
    if header[:4] != bytes([0, 0, 8, rank]) or len(header) != 4 + 4 * rank:
        raise ValueError(f"it is not an IDX file of bytes with {rank} axes")
    shape = struct.unpack_from(f">{rank}I", header, 4)
    if shape[1:] != item_shape:
        raise ValueError(f"its items have the shape {shape[1:]}, not {item_shape}")
    data = stream.read(_MOST_BYTES)
    if len(data) != math.prod(shape):
        raise ValueError(f"it has {len(data)} bytes for the shape {shape}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _mnist_part(dataset: str, part: str, device: str | None) -> tuple[Tensor, Tensor]:
    with _unzipped(dataset, f"{part}-images-idx3-ubyte.gz") as stream:
        images = _read_idx(stream, (28, 28))
    with _unzipped(dataset, f"{part}-labels-idx1-ubyte.gz") as stream:
        _check_labels(labels := _read_idx(stream, ()))
        if len(labels) != len(images):
            raise ValueError(f"it has {len(labels)} labels for {len(images)} images")
    return Tensor(images[:, None], device=device), Tensor(labels, device=device)


def mnist(device: str | None = None, fashion: bool = False) -> _Dataset:
    """X_train, Y_train, X_test and Y_test of MNIST or Fashion-MNIST, all uint8.

    The images are (N, 1, 28, 28) and the labels (N,).
    """
    dataset = "fashion-mnist" if fashion else "mnist"
    return *_mnist_part(dataset, "train", device), *_mnist_part(dataset, "t10k", device)


def _read_batches(stream: gzip.GzipFile) -> list[_Bytes]:
    """Each row is a label and then an image."""
    import tarfile

    row, batches = 1 + math.prod(_CIFAR_IMAGE), {}
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if name in _CIFAR_BATCHES and member.isfile():
                if member.size % row or not 0 < member.size < _MOST_BYTES:
                    raise ValueError(f"{name} has {member.size} bytes, for rows of {row}")
                data = helpers.unwrap(archive.extractfile(member)).read()
                batches[name] = np.frombuffer(data, np.uint8).reshape(-1, row)
                _check_labels(batches[name][:, 0])
    if missing := [name for name in _CIFAR_BATCHES if name not in batches]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return [batches[name] for name in _CIFAR_BATCHES]


def _cifar_part(batches: list[_Bytes], device: str | None) -> tuple[Tensor, Tensor]:
    images = np.concatenate([rows[:, 1:] for rows in batches]).reshape(-1, *_CIFAR_IMAGE)
    labels = np.concatenate([rows[:, 0] for rows in batches])
    return Tensor(images, device=device), Tensor(labels, device=device)


def cifar(device: str | None = None) -> _Dataset:
    """X_train, Y_train, X_test and Y_test of CIFAR-10, all uint8.

    The images are (N, 3, 32, 32) and the labels (N,).
    """
    with _unzipped("cifar-10", "cifar-10-binary.tar.gz") as stream:
        *train, test = _read_batches(stream)
    return *_cifar_part(train, device), *_cifar_part([test], device)
