"""A graph under TinyJit: with plain sizes, or with Variables for those that have varied."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from uopc import Tensor, TinyJit, Variable
from uopc.onnx._graph import Graph, Node, Pass
from uopc.onnx._model import Model
from uopc.onnx._packing import is_pure

_MOST_PROGRAMS = 64
_HOT_CALLS = 64  # in a row, after which a shape gets kernels of its own
_LONGEST = 1 << 14  # of a size that is a Variable, so that a product of four does not overflow
_SIZE_READERS = "Shape", "Size"


class _Remembering(Pass):
    """Reading a Tensor prevents replays, so what follows from shapes alone is read only once."""

    def __init__(self, device: str, fixed: frozenset[str], known: dict[str, Any]):
        super().__init__(device)
        self.fixed, self.known, self.shapes = fixed, known, list[Any]()

    def apply(self, node: Node, values: Mapping[str, Any]) -> tuple[Any, ...]:
        results = super().apply(node, values)
        if node.kind in _SIZE_READERS:
            self.shapes.append(results[0].tolist())
        return results

    def read(self, name: str, tensor: Tensor) -> Any:
        if name not in self.fixed:
            return tensor
        if name not in self.known or self.known[name][0] != self.shapes:
            self.known[name] = list(self.shapes), np.array(tensor)
        return self.known[name][1]


class _Symbolic(Pass):
    def read(self, name: str, tensor: Tensor) -> Any:
        raise ValueError(f"{name} is needed as plain numbers")


def _shapes_of(value: Any) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_shapes_of, value))
    return value.shape if isinstance(value, Tensor) else value


def _replayed(graph: Graph, device: str, fixed: frozenset[str] | None) -> TinyJit[list[Any]]:
    known: dict[str, Any] = {}

    def run(inputs: dict[str, Any], wanted: tuple[str, ...]) -> list[Any]:
        one = _Symbolic(device) if fixed is None else _Remembering(device, fixed, known)
        results = one.outputs(graph, inputs)
        return [results[name] for name in wanted]

    return TinyJit(run)


class Programs:
    def __init__(self, graph: Graph, model: Model, device: str):
        self._graph, self._described, self._device = graph, model.described, device
        fixed = set(graph.constants) - model.defaults
        for node in graph.nodes:
            if node.kind in _SIZE_READERS or (is_pure(node) and fixed.issuperset(node.needs())):
                fixed.update(node.outputs)
        self._fixed, self._plain = frozenset(fixed), dict[object, TinyJit[list[Any]]]()
        self._symbolic: TinyJit[list[Any]] | None = _replayed(graph, device, None)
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
                if key in self._variables and 1 <= size <= _LONGEST:
                    if bound.setdefault(key, (size, self._variables[key].bind(size)))[0] != size:
                        return None
                    shape[axis] = bound[key][1]
            symbolic[name] = value.reshape(shape) if bound else value
        return symbolic if bound else None

    def _for_shapes(self, shapes: object) -> TinyJit[list[Any]]:
        with self._lock:
            program = self._plain.pop(shapes, None) or _replayed(
                self._graph, self._device, self._fixed
            )
            self._plain[shapes] = program
            if len(self._plain) > _MOST_PROGRAMS:
                del self._plain[next(iter(self._plain))]
        return program

    def run(self, inputs: dict[str, Any], wanted: tuple[str, ...]) -> list[Any]:
        shapes, program = _shapes_of(list(inputs.items())), self._symbolic
        with self._lock:
            self._repeats = self._repeats + 1 if shapes == self._last_shapes else 0
            self._last_shapes = shapes
            symbolic = program and self._repeats < _HOT_CALLS and self._with_variables(inputs)
        if program and symbolic:
            try:
                return program(symbolic, wanted)
            except (ValueError, TypeError, IndexError, RuntimeError):
                pass
        results = self._for_shapes(shapes)(inputs, wanted)
        if symbolic:  # the inputs were good, so it is the graph that needs plain numbers
            self._symbolic = None
        return results
