"""A model as a function of Tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx.inliner

from uopc import Device, Tensor
from uopc.nn._bytes import Source
from uopc.onnx._file import ModelFile
from uopc.onnx._graph import Pass, load
from uopc.onnx._inputs import checked_inputs, described
from uopc.onnx._values import as_tensor


def all_tensors(value: Any, device: str) -> Any:
    if isinstance(value, list):
        return [all_tensors(item, device) for item in value]
    return as_tensor(value, device)


class OnnxRunner:
    """Runs an ONNX model on Tensors. Its results are lazy, and have gradients."""

    def __init__(self, model_path: Source | bytes):
        file, self.device = ModelFile(model_path), Device.DEFAULT
        if file.model.functions:
            file.model = onnx.inliner.inline_local_functions(file.model)
        self._graph, self._model = load(file), file.model
        proto = file.model.graph
        self._inputs = {each.name: described(each) for each in proto.input}
        self._defaults = [each.name for each in proto.initializer if each.name in self._inputs]
        self.graph_inputs = {n: each for n, each in self._inputs.items() if n not in self._defaults}
        self.graph_outputs = self._graph.outputs

    def __call__(self, inputs: Mapping[str, Any], debug: int = 0) -> dict[str, Tensor]:
        given = checked_inputs(inputs, self._inputs, self._defaults, self.device)
        outputs = all_tensors(Pass(self.device).run(self._graph, given), self.device)
        return dict(zip(self.graph_outputs, outputs, strict=True))
