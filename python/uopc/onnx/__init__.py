"""Runs ONNX models, with ONNX Runtime's interface."""

from uopc.onnx._session import InferenceSession

__all__ = ["InferenceSession"]
