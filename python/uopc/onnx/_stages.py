"""A graph under TinyJit, in stages that end wherever data decide a shape."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from uopc import Tensor, TinyJit
from uopc.onnx._graph import Graph, Node, Pass
from uopc.onnx._packing import is_pure

_MOST_SHAPES = 64  # that a stage keeps recordings for
_SIZE_READERS = "Shape", "Size"
_SHAPED_BY_DATA = "NonZero", "Compress", "Unique", "NonMaxSuppression"


def _decided_by_shapes(nodes: Sequence[Node], given: Iterable[str]) -> frozenset[str]:
    fixed = set(given)
    for node in nodes:
        if node.kind in _SIZE_READERS or (fixed.issuperset(node.needs()) and is_pure(node)):
            fixed.update(node.outputs)
    return frozenset(fixed)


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


class _Frozen(NamedTuple):
    """A Known, as something that a TinyJit can take and give."""

    dtype: str
    shape: tuple[int, ...]
    data: str


def _frozen(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_frozen, value)]
    is_known = isinstance(value, np.ndarray | np.generic)
    return _Frozen(value.dtype.name, value.shape, value.tobytes().hex()) if is_known else value


def thawed(value: Any) -> Any:
    if isinstance(value, _Frozen):
        return np.frombuffer(bytes.fromhex(value.data), value.dtype).reshape(value.shape)
    return [*map(thawed, value)] if isinstance(value, list) else value


def shapes_of(value: Any) -> object:
    if isinstance(value, list):
        return tuple(map(shapes_of, value))
    return value.shape if isinstance(value, Tensor) else value


class Stage:
    """A function between dicts of values, in which each Known is frozen."""

    def __init__(self, graph: Graph, variable: frozenset[str], device: str, is_replayed: bool):
        self.graph, self._variable, self._device, self._is_replayed = (
            graph,
            variable,
            device,
            is_replayed,
        )
        self.programs, self._lock = dict[object, Any](), threading.Lock()

    def _program(self, inputs: dict[str, Any]) -> Any:
        graph, device, known = self.graph, self._device, dict[str, Any]()
        given = (name for name, value in inputs.items() if isinstance(value, _Frozen))
        fixed = _decided_by_shapes(graph.nodes, [*given, *graph.constants.keys() - self._variable])

        def run(inputs: dict[str, Any]) -> list[Any]:
            values = {name: thawed(value) for name, value in inputs.items()}
            results = _Remembering(device, fixed, known).run(graph, values)
            if tensors := [result for result in results if isinstance(result, Tensor)]:
                Tensor.realize(*tensors)  # as a replay would, so that both have the same kernels
            return [*map(_frozen, results)]

        return run

    def __call__(self, values: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: values[name] for name in self.graph.inputs if name in values}
        key = tuple(inputs), shapes_of([*inputs.values()])
        with self._lock:
            if (program := self.programs.pop(key, None)) is None:
                program = self._program(inputs)
            elif self._is_replayed and not isinstance(program, TinyJit):
                program = TinyJit(program)  # which is slower at first, and most shapes come once
            self.programs[key] = program
            if len(self.programs) > _MOST_SHAPES:
                del self.programs[next(iter(self.programs))]
        return dict(zip(self.graph.outputs, program(inputs), strict=True))


def stages_of(graph: Graph, variable: frozenset[str], device: str) -> list[Stage]:
    """Nodes that read data get stages of their own. `variable` constants may be replaced."""
    fixed = _decided_by_shapes(graph.nodes, graph.constants.keys() - variable)
    groups: list[tuple[bool, list[Node]]] = []
    for node in graph.nodes:
        is_replayed = node.kind not in _SHAPED_BY_DATA and fixed.issuperset(node.read_inputs())
        if not groups or groups[-1][0] != is_replayed:
            groups.append((is_replayed, []))
        groups[-1][1].append(node)
    stages, needed = [], set(graph.outputs)
    for is_replayed, nodes in reversed(groups):
        made = dict.fromkeys(name for node in nodes for name in node.outputs)
        read = dict.fromkeys(name for node in nodes for name in node.needs())
        inputs = [n for n in read if n not in made and (n in variable or n not in graph.constants)]
        part = Graph(inputs, [name for name in made if name in needed], graph.constants, nodes)
        stages.append(Stage(part, variable, device, is_replayed))
        needed.update(inputs)
    return stages[::-1]
