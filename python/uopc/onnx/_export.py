"""A model as a function for uopc.export, prepared as a session's is."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from uopc import Tensor, Variable
from uopc.onnx._graph import Graph
from uopc.onnx._model import Model
from uopc.onnx._packing import prepared
from uopc.onnx._programs import _Symbolic
from uopc.onnx._stages import _decided_by_shapes, _Remembering

_DEVICE = "CPU"


def _length(label: str, given: int | tuple[int, int]) -> Any:
    least, most = map(operator.index, given if isinstance(given, Sequence) else (given, given))
    if not 1 <= least <= most < 2**31:
        raise ValueError(f"the size {label!r} must be positive, with its least first, not {given}")
    return most if least == most else Variable(label, least, most).bind(most)


def _inputs(model: Model, examples: Sequence[Any], sizes: Mapping[str, Any]) -> dict[str, Tensor]:
    """Only their shapes and dtypes matter."""
    names = [each.name for each in model.inputs]
    if examples and len(examples) != len(names):
        raise TypeError(f"the model needs an example for each of {names}, not {len(examples)}")
    for name in names:
        if model.described[name].is_sequence or model.described[name].is_optional:
            raise NotImplementedError(f"the input {name!r} is a sequence, or is optional")
    given = model.checked(dict(zip(names, examples, strict=True)), _DEVICE) if examples else {}
    lengths = {label: _length(label, size) for label, size in sizes.items()}
    inputs, unused = {}, set(sizes)
    for name in names:
        described, example = model.described[name], given.get(name)
        if example is None and (described.shape is None or described.dtype is None):
            raise ValueError(f"the model does not give the shape and type of its input {name!r}")
        shape = []
        for axis, size in enumerate(described.shape or ([] if example is None else example.shape)):
            label = size if isinstance(size, str) else f"{name}.{axis}"
            if not isinstance(size, int) and label in lengths:
                unused.discard(label)
                shape.append(lengths[label])
            elif example is not None or isinstance(size, int):
                shape.append(size if example is None else example.shape[axis])
            else:
                raise ValueError(
                    f"the size {label!r} of the input {name!r} needs a length or a range"
                )
        dtype = described.dtype if example is None else example.dtype
        inputs[name] = Tensor.ones(shape, dtype=dtype, device=_DEVICE)
    if unused:
        raise ValueError(f"no input has a size named {min(unused)!r}")
    return inputs


def _with_fixed_shapes(graph: Graph, inputs: dict[str, Tensor]) -> _Remembering:
    """A pass that has already read all that follows from shapes alone."""
    fixed, known = _decided_by_shapes(graph.nodes, graph.constants), dict[str, Any]()
    _Remembering(_DEVICE, fixed, known).run(graph, inputs)
    return _Remembering(_DEVICE, fixed, known)


def exportable(
    source: str | bytes | os.PathLike[str], examples: Sequence[Any], sizes: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Tensor]]:
    """The function, and an example of its one argument."""
    model = Model(source)
    inputs = _inputs(model, examples, sizes)
    model.defaults = frozenset()  # so they are weights like any other
    graph = prepared(model, _DEVICE)
    is_fixed = all(isinstance(size, int) for each in inputs.values() for size in each.shape)
    walk = _with_fixed_shapes(graph, inputs) if is_fixed else _Symbolic(_DEVICE)
    return lambda given: walk.outputs(graph, given), inputs
