"""Layers: plain objects that hold tensors, under PyTorch's names and in its layouts.

A new layer's weights are not computed until something reads them, so loading others costs nothing.
"""

from uopc.dtype import dtypes as dtypes  # tinygrad's programs take it, and Tensor, from here
from uopc.nn import datasets, optim, state, utils
from uopc.nn._layers import (
    Conv1d,
    Conv2d,
    ConvTranspose1d,
    ConvTranspose2d,
    Embedding,
    Linear,
    LSTMCell,
)
from uopc.nn._norms import (
    BatchNorm,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    LayerNorm2d,
    RMSNorm,
)
from uopc.tensor import Tensor as Tensor

__all__ = [
    "BatchNorm",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "Embedding",
    "GroupNorm",
    "InstanceNorm",
    "LSTMCell",
    "LayerNorm",
    "LayerNorm2d",
    "Linear",
    "RMSNorm",
    "datasets",
    "optim",
    "state",
    "utils",
]
