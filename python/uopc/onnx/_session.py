"""A model as a function of NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uopc.nn._bytes import Source
from uopc.onnx._inputs import NodeArg, node_arg
from uopc.onnx._runner import OnnxRunner


def _arrays(value: Any) -> Any:
    return (
        [*map(_arrays, value)]
        if isinstance(value, list)
        else value
        if value is None
        else np.array(value)
    )


class InferenceSession:
    def __init__(self, path_or_bytes: Source | bytes):
        self._runner = OnnxRunner(path_or_bytes)

    def get_inputs(self) -> list[NodeArg]:
        return [
            node_arg(x)
            for x in self._runner._model.graph.input
            if x.name in self._runner.graph_inputs
        ]

    def get_outputs(self) -> list[NodeArg]:
        return [*map(node_arg, self._runner._model.graph.output)]

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        results = self._runner(input_feed)
        return [_arrays(results[name]) for name in output_names or self._runner.graph_outputs]
