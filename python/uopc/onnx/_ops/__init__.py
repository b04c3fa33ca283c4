"""ONNX's ops as Tensor calls, in a module for each topic. `_table` says how they are written."""

from uopc.onnx._ops import (  # noqa: F401
    activations,
    arithmetic,
    constants,
    folds,
    indexing,
    reductions,
    byte_products,
    convolutions,
    losses,
    norms,
    pools,
    products,
    quantization,
    sampling,
    shapes,
)
