"""ONNX models as functions of Tensors, under tinygrad's name."""

from uopc.onnx._runner import OnnxRunner

__all__ = ["OnnxRunner"]
