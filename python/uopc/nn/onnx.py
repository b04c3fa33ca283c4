"""ONNX models as functions of Tensors, under tinygrad's name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from uopc import Device, Tensor, dtypes
from uopc.nn._bytes import Source
from uopc.onnx._graph import Pass
from uopc.onnx._model import Model
from uopc.onnx._values import as_tensor

__all__ = ["OnnxRunner"]


class OnnxRunner:
    """Runs an ONNX model on Tensors. Its results are lazy, and have gradients.

    `graph_values` has the model's float weights by name, to train or to replace. `graph_inputs`
    describes the inputs that have no default, and `graph_outputs` names the outputs.
    """

    def __init__(self, model_path: Source | bytes):
        model = Model(model_path)
        self.device, self.graph_outputs = Device.DEFAULT, model.graph.outputs
        self.graph_inputs = {x.name: model.described[x.name] for x in model.inputs}
        self.graph_values: dict[str, Tensor] = {}
        settings = {name for node in model.graph.nodes for name in node.read_inputs()}
        for name in sorted(model.weights.intersection(model.graph.constants) - settings):
            weight = as_tensor(value := model.graph.constants[name], self.device)
            if weight.ndim and dtypes.is_float(weight.dtype):
                self.graph_values[name] = weight if weight is value else weight.clone().realize()
                del model.graph.constants[name]
        self._model = model

    def to(self, device: str | None) -> OnnxRunner:
        """Moves the model, and returns it."""
        self.device = Device.canonicalize(device)
        for weight in self.graph_values.values():
            weight.to_(self.device)
        return self

    def __call__(self, inputs: Mapping[str, Any], debug: int = 0) -> dict[str, Tensor]:
        """The outputs by name. `debug` is accepted, and changes nothing: see `uopc.profile`."""
        given = self.graph_values | self._model.checked(inputs, self.device)
        return Pass(self.device).outputs(self._model.graph, given)
