"""A loaded model: its graph, and what it takes and gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from uopc.nn._bytes import Source
from uopc.onnx._file import ModelFile
from uopc.onnx._functions import inlined
from uopc.onnx._graph import load
from uopc.onnx._inputs import checked_inputs, described, node_arg


class Model:
    def __init__(self, source: Source | bytes):
        file = ModelFile(source)
        file.model = inlined(file.model)
        self.graph, proto = load(file), file.model.graph
        self._mapped = list(file.mapped.values())
        self.weights = weights = {each.name for each in proto.initializer}
        # Before version 4 every weight had to be listed among the inputs.
        inputs = [x for x in proto.input if file.model.ir_version >= 4 or x.name not in weights]
        self.defaults = frozenset(x.name for x in inputs) & weights
        try:
            self.described = {x.name: described(x) for x in inputs}
            self.inputs = [node_arg(x) for x in inputs if x.name not in weights]
            self.outputs = [*map(node_arg, proto.output)]
        except TypeError as error:
            raise NotImplementedError(f"the model has what is not supported: {error}") from None

    def release(self) -> None:
        """Lets the pages of its files that have been read leave the process."""
        for file in self._mapped:
            file.release()

    def checked(self, inputs: Mapping[str, Any], device: str) -> dict[str, Any]:
        return checked_inputs(inputs, self.described, self.defaults, device)
