"""ONNX's ops as Tensor calls, in a module for each topic. `_table` says how they are written."""

from uopc.onnx._ops import (  # noqa: F401
    activations,
    arithmetic,
    byte_products,
    constants,
    convolutions,
    folds,
    indexing,
    losses,
    norms,
    pools,
    products,
    quantization,
    reductions,
    regions,
    resizing,
    sampling,
    shapes,
    signals,
)
