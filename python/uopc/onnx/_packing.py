"""What a session does once, since its weights never change: folding, packing and layouts."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

from uopc import Device, Tensor, dtypes
from uopc.onnx._graph import Graph, Node, Pass
from uopc.onnx._model import Model
from uopc.onnx._ops.byte_products import Summed
from uopc.onnx._ops.convolutions import padding_of, windows_of
from uopc.onnx._values import as_tensor

_RANDOM = frozenset(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
    "Bernoulli Multinomial Dropout".split()
)
# These read an image whole, and are as fast or faster with its channels last.
_IMAGE_READERS = frozenset(
    "Conv MaxPool AveragePool GlobalAveragePool GlobalMaxPool ReduceMean ReduceMax Resize".split()
)
_LAYOUT_KEEPERS = _IMAGE_READERS | frozenset(
    "Add Sub Mul Div Relu LeakyRelu PRelu Clip Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Elu "
    "Mish BatchNormalization Concat Pad Identity Cast QuantizeLinear DequantizeLinear".split()
)
_RECURRENT = "RNN", "GRU", "LSTM"
# Which input of each product is usually a weight.
_WEIGHTS = {
    "Conv": 1,
    "MatMul": 1,
    "Gemm": 1,
    "MatMulInteger": 1,
    "QLinearMatMul": 3,
    "com.microsoft.MatMulIntegerToFloat": 1,
    "com.microsoft.DynamicQuantizeMatMul": 1,
    "com.microsoft.QGemm": 3,
    **dict.fromkeys(_RECURRENT, 2),
}
_SMALLEST_PACKED = 1024  # elements


def is_pure(node: Node) -> bool:
    """Whether its inputs alone decide its outputs."""
    return node.kind not in _RANDOM and not any(
        isinstance(x, Graph) for x in node.attributes.values()
    )


def _folded(graph: Graph, variable: Container[str], device: str) -> Graph:
    values = {name: value for name, value in graph.constants.items() if name not in variable}
    nodes, run = [], Pass(device)
    for node in graph.nodes:
        if is_pure(node) and all(name in values for name in node.needs()):
            run.step(node, values)
        else:
            nodes.append(node)
    return Graph(graph.inputs, graph.outputs, graph.constants | values, nodes)


def _in_panels(matrix: Tensor, run: int = 1) -> Tensor:
    """(terms, columns) as (panels, terms / run, columns of a panel, run).

    A product's tile then reads a panel in order, and need not copy it first.
    """
    lanes, columns = Device[matrix.device].renderer.vector_bytes // 4, matrix.shape[1]
    widths = range((4 if lanes >= 16 else 3) * lanes, 0, -lanes)
    width = next((width for width in widths if columns % width == 0), columns)
    return (
        matrix.reshape(-1, run, columns // width, width).permute(2, 0, 3, 1).contiguous().realize()
    )


def _from_panels(panels: Tensor) -> Tensor:
    return panels.permute(1, 3, 0, 2).reshape(panels.shape[1] * panels.shape[3], -1)


@functools.cache
def _with_panels(function: Callable[..., Any], place: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def product(*inputs: Any, column_sums: Tensor | None = None, **attributes: Any) -> Any:
        matrix = _from_panels(inputs[place])
        if column_sums is not None:
            matrix = Summed(matrix)
            matrix.column_sums = column_sums
        return function(*inputs[:place], matrix, *inputs[place + 1 :], **attributes)

    return product


def _channels_last(x: Tensor) -> Tensor:
    if x.ndim < 3:
        return x
    return x.permute(0, *range(2, x.ndim), 1).contiguous().permute(0, -1, *range(1, x.ndim - 1))


def _convolve(
    x: Tensor,
    panels: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: list[int],
    group: int,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """Conv with lanes along the channels. It has one group, or one for each channel."""
    rank, terms = len(kernel_shape), panels.shape[1] // math.prod(kernel_shape)
    if x.ndim != rank + 2 or x.shape[1] != terms * group:
        raise ValueError(f"filters for {terms * group} channels do not suit the shape {x.shape}")
    padding = padding_of(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)
    axes = range(1, rank + 1)
    windows = x.permute(0, *range(2, x.ndim), 1).contiguous().pad((0, 0, *padding))
    is_varying = not all(isinstance(size, int) for size in x.shape[2:])
    if group == 1 or is_varying:  # or each of its many reads would be gated
        windows = windows.contiguous()
    windows = windows_of(windows, kernel_shape, strides, dilations)
    if group == 1:
        windows = windows.permute(0, *axes, *range(-rank, 0), rank + 1).unsqueeze(rank + 1)
    else:
        windows = windows.unsqueeze(-1)
    filters = _from_panels(panels).T.unflatten(1, (*kernel_shape, terms))
    y = (windows * filters).sum(tuple(range(-rank - 1, 0)))
    return (y if bias is None else y + bias).permute(0, -1, *axes)


def _packed(node: Node, weight: Tensor) -> tuple[Node, Callable[[], Tensor], str] | None:
    """The node that reads its weight packed, what packs that, and a name for how."""
    attributes, is_float = node.attributes, weight.dtype is dtypes.float32
    if node.kind == "Conv" and weight.ndim in (3, 4) and is_float:
        group = attributes.get("group", 1)
        is_odd = tuple(attributes.get("kernel_shape", weight.shape[2:])) != weight.shape[2:]
        if is_odd or (group != 1 and weight.shape[:2] != (group, 1)):
            return None
        attributes = attributes | {"kernel_shape": list(weight.shape[2:]), "group": group}
        filters = weight.permute(*range(2, weight.ndim), 1, 0).reshape(-1, len(weight))
        pack = (
            _in_panels
            if group == 1
            else lambda x: x.reshape(1, len(x), -1, 1).contiguous().realize()
        )
        return (
            node._replace(function=_convolve, attributes=attributes),
            lambda: pack(filters),
            f"{group} groups",
        )
    if node.kind in _RECURRENT and weight.ndim == 3:  # or each step would transpose it
        return node, lambda: weight.transpose(1, 2).contiguous().realize().transpose(1, 2), "steps"
    if node.kind in ("Conv", *_RECURRENT) or weight.ndim != 2 or weight.numel() < _SMALLEST_PACKED:
        return None
    attributes = dict(attributes)
    matrix = weight.T if (is_turned := attributes.pop("transB", 0)) else weight
    is_of_bytes = node.kind not in ("MatMul", "Gemm") and weight.dtype in dtypes.int8s
    if is_of_bytes:
        attributes["column_sums"] = matrix.sum(0, dtype=dtypes.int32).realize()
    run = 4 if is_of_bytes and len(matrix) % 4 == 0 else 1
    function = _with_panels(node.function, _WEIGHTS[node.kind])
    node = node._replace(function=function, attributes=attributes)
    return node, lambda: _in_panels(matrix, run), f"{run} {is_turned}"


def _with_layouts(nodes: list[Node]) -> list[Node]:
    """Stores the images between convolutions with their channels last."""
    readers = defaultdict(list)
    for node in nodes:
        for name in node.inputs[:1]:
            readers[name].append(node)
    laid_out, turned = [], set[str]()
    for node in nodes:
        laid_out.append(node)
        name = node.outputs[0]
        if node.function is _convolve or (
            node.kind in _LAYOUT_KEEPERS and not turned.isdisjoint(node.inputs)
        ):
            turned.add(name)
            kinds = {reader.kind for reader in readers[name]}
            if kinds & _IMAGE_READERS:
                raw, label = f"{name}\0raw", node.name or name
                laid_out[-1] = node._replace(name=label, outputs=(raw, *node.outputs[1:]))
                laid_out.append(Node("Layout", label, _channels_last, (raw,), (name,), {}))
    return laid_out


def prepared(model: Model, device: str) -> Graph:
    """Its graph, given that only the weights that are inputs may be replaced. Takes the weights."""
    graph, variable = model.graph, model.defaults
    folded = _folded(graph, variable, device)
    graph.constants.clear()
    constants, nodes, uses = folded.constants, [], defaultdict[str, int](int)
    if not Device[device].renderer.vector_bytes or Device[device].renderer.has_local:
        return folded
    for name in [*folded.outputs, *(name for node in folded.nodes for name in node.needs())]:
        uses[name] += 1
    for node in folded.nodes:
        place = _WEIGHTS.get(node.kind, len(node.inputs))
        name = node.inputs[place] if place < len(node.inputs) else ""
        is_weight = name in constants and name not in variable
        if is_weight and (found := _packed(node, as_tensor(constants[name], device))):
            node, pack, how = found
            if (own := f"{name}\0{how}") not in constants:
                constants[own] = pack()
                model.release()
            node = node._replace(inputs=(*node.inputs[:place], own, *node.inputs[place + 1 :]))
            uses[name] -= 1
            if not uses[name]:  # so that a model is not in memory twice
                del constants[name]
        nodes.append(node)
    return Graph(folded.inputs, folded.outputs, constants, _with_layouts(nodes))
