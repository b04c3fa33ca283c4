"""Replaces calls of functions by their bodies."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import onnx.inliner

from uopc.onnx import _ops  # noqa: F401  (it fills the table)
from uopc.onnx._table import OPS


def _standard_ops(graph: onnx.GraphProto) -> Iterator[str]:
    for node in graph.node:
        if not node.domain:
            yield node.op_type
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _standard_ops(attribute.g)


def _has_body(kind: str) -> bool:
    schema: Any = onnx.defs.get_schema(kind) if onnx.defs.has(kind) else None
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of the model's own functions, and of standard ops that are functions and not in the table."""
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise ValueError(f"the model's functions are damaged: {error}") from error
    if any(map(_has_body, {*_standard_ops(model.graph)} - OPS.keys())):
        # Some bodies depend on the types of their inputs. Without those the op stays unsupported.
        with contextlib.suppress(RuntimeError, onnx.shape_inference.InferenceError):
            typed, kept = onnx.shape_inference.infer_shapes(model), [("", kind) for kind in OPS]
            return onnx.inliner.inline_selected_functions(typed, kept, True, True)
    return model
