"""Runs a session's graph: with plain sizes, or with Variables for those that have varied."""

from __future__ import annotations

import threading
from typing import Any

from uopc import Tensor, TinyJit, Variable
from uopc.onnx._graph import Graph, Pass
from uopc.onnx._model import Model
from uopc.onnx._stages import shapes_of, stages_of, thawed
from uopc.onnx._values import as_tensor

_HOT_CALLS = 64  # in a row, after which a shape gets kernels of its own
_LONGEST = 1 << 14  # of a size that is a Variable, so that a product of four does not overflow


class _Symbolic(Pass):
    def read(self, name: str, tensor: Tensor) -> Any:
        raise ValueError(f"{name} is needed as plain numbers")


class Programs:
    def __init__(self, graph: Graph, model: Model, device: str):
        self._graph, self._described, self._device = graph, model.described, device
        self._stages, self._symbolic = stages_of(graph, model.defaults, device), None
        if len(self._stages) == 1:
            self._symbolic = TinyJit(lambda inputs: _Symbolic(device).outputs(graph, inputs))
        self._first_sizes: dict[object, int] = {}
        self._variables: dict[object, Any] = {}
        self._last_shapes: object = None
        self._repeats, self._lock = 0, threading.Lock()

    def _with_variables(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """None if no size has varied, or if two of one name differ."""
        bound: dict[object, tuple[int, Any]] = {}
        symbolic = dict(inputs)
        for name, value in inputs.items():
            if not isinstance(value, Tensor) or (labels := self._described[name].shape) is None:
                continue
            shape = list(value.shape)
            for axis, (label, size) in enumerate(zip(labels, value.shape, strict=True)):
                key = label if isinstance(label, str) else (name, axis)
                if self._first_sizes.setdefault(key, size) != size and key not in self._variables:
                    self._variables[key] = Variable(f"size{len(self._variables)}", 1, _LONGEST)
                # A size of 1 stays plain: in a product it would cost as much as a tile of rows.
                if key in self._variables and 1 < size <= _LONGEST:
                    if bound.setdefault(key, (size, self._variables[key].bind(size)))[0] != size:
                        return None
                    shape[axis] = bound[key][1]
            symbolic[name] = value.reshape(shape) if bound else value
        return symbolic if bound else None

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        shapes, program = shapes_of([*inputs.values()]), self._symbolic
        with self._lock:
            self._repeats = self._repeats + 1 if shapes == self._last_shapes else 0
            self._last_shapes = shapes
            symbolic = program and self._repeats < _HOT_CALLS and self._with_variables(inputs)
        if program and symbolic:
            try:
                return program(symbolic)
            except (ValueError, TypeError, IndexError, RuntimeError):
                pass
        values = dict(inputs)
        for stage in self._stages:
            values |= stage(values)
        if symbolic:  # the inputs were good, so it is the graph that needs plain numbers
            self._symbolic = None
        found = (
            values[n] if n in values else self._graph.constants[n] for n in self._graph.outputs
        )
        return dict(
            zip(self._graph.outputs, as_tensor(thawed([*found]), self._device), strict=True)
        )
