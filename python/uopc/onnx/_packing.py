"""What a session does once, since its weights never change: folding, packing and layouts."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

from uopc import Device, Tensor, dtypes
from uopc.onnx._graph import Graph, Node, Pass
from uopc.onnx._ops.convolutions import padding_of
from uopc.onnx._values import as_tensor

_RANDOM = frozenset(
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
    "Bernoulli Multinomial Dropout".split()
)
# These read an image whole, and are as fast or faster with its channels last.
_IMAGE_READERS = frozenset(
    "Conv MaxPool AveragePool GlobalAveragePool GlobalMaxPool Resize".split()
)
_LAYOUT_KEEPERS = _IMAGE_READERS | frozenset(
    "Add Sub Mul Div Relu LeakyRelu PRelu Clip Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Elu "
    "Mish BatchNormalization Concat Pad Identity Cast QuantizeLinear DequantizeLinear".split()
)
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
            values.update(zip(node.outputs, run.apply(node, values), strict=False))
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
def _with_panels(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def product(left: Tensor, panels: Tensor, *rest: Any, **attributes: Any) -> Any:
        return function(left, _from_panels(panels), *rest, **attributes)

    return product


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if x.ndim == 4 else x


def _convolve(
    x: Tensor,
    panels: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: list[int],
    group: int,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (1, 1),
) -> Tensor:
    """Conv with lanes along the channels. It has one group, or one for each channel."""
    terms = panels.shape[1] // math.prod(kernel_shape)
    if x.ndim != 4 or x.shape[1] != terms * group:
        raise ValueError(f"filters for {terms * group} channels do not suit the shape {x.shape}")
    left, right, top, bottom = padding_of(
        x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations
    )
    windows = x.permute(0, 2, 3, 1).contiguous().pad((None, (top, bottom), (left, right), None))
    if group == 1:  # or each of its many reads would be gated
        windows = windows.contiguous()
    for axis, length, stride, dilation in zip(
        (1, 2), kernel_shape, strides, dilations, strict=True
    ):
        windows = windows.unfold(axis, (length - 1) * dilation + 1, stride)[..., ::dilation]
    filters = _from_panels(panels).T.unflatten(1, (*kernel_shape, terms))
    windows = (
        windows.permute(0, 1, 2, 4, 5, 3).unsqueeze(3) if group == 1 else windows.unsqueeze(-1)
    )
    y = (windows * filters).sum((-3, -2, -1))
    return (y if bias is None else y + bias).permute(0, 3, 1, 2)


def _packed(node: Node, weight: Tensor) -> tuple[Node, Callable[[], Tensor], str] | None:
    """The node that reads its weight packed, what packs that, and a name for how."""
    attributes, is_float = node.attributes, weight.dtype is dtypes.float32
    if node.kind == "Conv" and weight.ndim == 4 and is_float:
        group = attributes.get("group", 1)
        is_odd = tuple(attributes.get("kernel_shape", weight.shape[2:])) != weight.shape[2:]
        if is_odd or (group != 1 and weight.shape[:2] != (group, 1)):
            return None
        attributes = attributes | {"kernel_shape": list(weight.shape[2:]), "group": group}
        filters = weight.permute(2, 3, 1, 0).reshape(-1, len(weight))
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
    if weight.ndim != 2 or weight.numel() < _SMALLEST_PACKED:
        return None
    is_turned = bool(attributes.get("transB"))
    if node.kind == "MatMulInteger" and len(weight) % 4 == 0:
        run = 4
    elif node.kind in ("MatMul", "Gemm") and dtypes.is_float(weight.dtype):
        run = 1
    else:
        return None
    attributes = {name: value for name, value in attributes.items() if name != "transB"}
    node = node._replace(function=_with_panels(node.function), attributes=attributes)
    return node, lambda: _in_panels(weight.T if is_turned else weight, run), f"{run} {is_turned}"


def _with_layouts(nodes: list[Node]) -> list[Node]:
    """Stores the images between convolutions with their channels last."""
    readers = defaultdict(list)
    for node in nodes:
        for name in node.inputs[:1]:
            readers[name].append(node)
    laid_out, turned = [], set()
    for node in nodes:
        laid_out.append(node)
        name = node.outputs[0]
        if node.function is _convolve or (
            node.kind in _LAYOUT_KEEPERS and not turned.isdisjoint(node.inputs)
        ):
            turned.add(name)
            kinds = {reader.kind for reader in readers[name]}
            if kinds & _IMAGE_READERS:
                laid_out.append(Node("Layout", node.name, _channels_last, (name,), (name,), {}))
    return laid_out


def prepared(graph: Graph, variable: Container[str], device: str) -> Graph:
    """The same graph, given that only the `variable` constants may be replaced. Empties `graph`."""
    folded = _folded(graph, variable, device)
    graph.constants.clear()
    constants, nodes, uses = folded.constants, [], defaultdict[str, int](int)
    if not Device[device].renderer.vector_bytes or Device[device].renderer.has_local:
        return folded
    for name in [*folded.outputs, *(name for node in folded.nodes for name in node.needs())]:
        uses[name] += 1
    for node in folded.nodes:
        name = node.inputs[1] if len(node.inputs) > 1 else ""
        is_weight = (
            name in constants
            and name not in variable
            and node.kind in ("Conv", "MatMul", "Gemm", "MatMulInteger")
        )
        if is_weight and (found := _packed(node, as_tensor(constants[name], device))):
            node, pack, how = found
            if (own := f"{name}\0{how}") not in constants:
                constants[own] = pack()
            node = node._replace(inputs=(node.inputs[0], own, *node.inputs[2:]))
            uses[name] -= 1
            if not uses[name]:  # so that a model is not in memory twice
                del constants[name]
        nodes.append(node)
    return Graph(folded.inputs, folded.outputs, constants, _with_layouts(nodes))
