"""A model as a function of NumPy arrays."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uopc import Device
from uopc.dtype import _ML_NAMES
from uopc.onnx._inputs import NodeArg
from uopc.onnx._model import Model
from uopc.onnx._packing import prepared
from uopc.onnx._programs import Programs


def _arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_arrays, value)]
    if value is None:
        return None
    return np.array(value) if value.dtype in _ML_NAMES else value.numpy()


class InferenceSession:
    """Runs a model as ONNX Runtime's class does, on the default device.

    `sess_options`, `providers` and `provider_options` are accepted, and change nothing.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
    ):
        self._model, self._device = Model(path_or_bytes), Device.DEFAULT
        graph = prepared(self._model, self._device)
        self._programs = Programs(graph, self._model, self._device)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return list(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._model.outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,
    ) -> list[Any]:
        """The outputs with those names, or all, as NumPy arrays."""
        names = self._model.graph.outputs
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list of names or None, not {output_names!r}")
        if unknown := [name for name in output_names or () if name not in names]:
            raise ValueError(f"the model has no output {unknown[0]!r}: it has {', '.join(names)}")
        inputs = self._model.checked(input_feed, self._device)
        results = self._programs.run(inputs)
        return [_arrays(results[name]) for name in output_names or names]
