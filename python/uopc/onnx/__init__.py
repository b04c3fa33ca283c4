"""Runs ONNX models, with ONNX Runtime's interface."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ModuleNotFoundError("reading ONNX files needs `pip install 'uopc[onnx]'`", name="onnx")

from uopc.onnx._session import InferenceSession

__all__ = ["InferenceSession"]
