"""A graph's nodes with their functions, and running them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from uopc import Tensor
from uopc._core import JitError
from uopc.onnx import _ops  # noqa: F401  (it fills the table)
from uopc.onnx._file import NARROW, ModelFile
from uopc.onnx._table import FOLDS, OPS, signature_of
from uopc.onnx._values import as_tensor

_OLDEST_OPSET = 7
# Only to these does it make no difference that integers of 2 or 4 bits are widened.
_DEQUANTIZERS = "DequantizeLinear", "GatherBlockQuantized"


class Node(NamedTuple):
    kind: str
    name: str
    function: Callable[..., Any]
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    captured: tuple[str, ...] = ()  # by its own graphs

    def needs(self) -> tuple[str, ...]:
        return (*filter(None, self.inputs), *self.captured)

    def read_inputs(self) -> list[str]:
        """Those that it needs on the host."""
        pairs = zip(self.inputs, signature_of(self.function).kinds, strict=False)
        return [name for name, kind in pairs if name and kind not in ("Tensor", "Any")]


class Graph:
    def __init__(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Any],
        nodes: list[Node],
    ):
        self.inputs, self.outputs, self.nodes = tuple(inputs), tuple(outputs), []
        needed, self.last_uses = set(outputs), list[list[str]]()
        for node in reversed(nodes):
            if needed.isdisjoint(node.outputs):
                continue
            self.nodes.append(node)
            self.last_uses.append([*{*(needs := node.needs()), *node.outputs} - needed])
            needed.update(needs)
        self.nodes.reverse()
        self.last_uses.reverse()
        self.constants = {name: constants[name] for name in sorted(constants.keys() & needed)}
        self.captured = needed.difference(inputs, constants, *(node.outputs for node in self.nodes))


def _ordered(nodes: list[Node], defined: set[str]) -> list[Node]:
    """Files should have each node after its inputs, and a few do not."""
    makers = {name: node for node in nodes for name in node.outputs if name}
    ordered, waiting, entered = [], nodes[::-1], set()
    while waiting:
        node = waiting[-1]
        missing = [name for name in node.needs() if name in makers and name not in defined]
        if missing and id(node) in entered:
            raise ValueError(f"the graph has a cycle, through {missing[0]!r}")
        entered.add(id(node))
        waiting += (makers[name] for name in missing)
        if not missing and not defined.issuperset(filter(None, waiting.pop().outputs)):
            ordered.append(node)
            defined.update(node.outputs)
    return ordered


class Loader:
    """Notes all that is unsupported, so that one error can list it."""

    def __init__(self, file: ModelFile):
        self.file, self.unsupported, self.narrow = file, set[str](), set[str]()
        self.opsets = {
            each.domain.removeprefix("ai.onnx"): each.version for each in file.model.opset_import
        }
        if self.opsets.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
            self.unsupported.add(f"opset {self.opsets['']}")

    def _constant(self, tensor: onnx.TensorProto, is_outermost: bool = False) -> Any:
        try:
            return self.file.constant(tensor, is_outermost)
        except TypeError as error:
            self.unsupported.add(str(error))

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._attribute, value)]
        if isinstance(value, onnx.GraphProto):
            return self.graph(value)
        if isinstance(value, onnx.TensorProto):
            return self._constant(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _node(self, proto: onnx.NodeProto) -> Node | None:
        domain = proto.domain.removeprefix("ai.onnx")
        kind = f"{proto.domain}.{proto.op_type}" if domain else proto.op_type
        read = onnx.helper.get_attribute_value
        attributes = {each.name: self._attribute(read(each)) for each in proto.attribute}
        if kind not in OPS:
            self.unsupported.add(kind)
            return None
        function, check = OPS[kind]
        signature, inputs = signature_of(function), list(proto.input)
        while inputs and not inputs[-1]:
            inputs.pop()
        context = {"opset": self.opsets.get(domain, 1), "outputs": len(proto.output)}
        reasons = [f"the attribute {name}" for name in attributes.keys() - signature.keywords]
        if len(inputs) > len(signature.kinds) and not signature.is_variadic:
            reasons.append(f"{len(inputs)} inputs")
        if proto.op_type not in _DEQUANTIZERS and not self.narrow.isdisjoint(inputs):
            reasons.append("integers of 2 or 4 bits")
        if check and (reason := check(attributes | context)):
            reasons.append(reason)
        self.unsupported.update(f"{kind} with {reason}" for reason in reasons)
        attributes = {name: context[name] for name in signature.keywords & {*context}} | attributes
        captured = (
            name for x in attributes.values() if isinstance(x, Graph) for name in x.captured
        )
        return Node(
            kind, proto.name, function, (*inputs,), (*proto.output,), attributes, (*captured,)
        )

    def graph(self, proto: onnx.GraphProto, is_outermost: bool = False) -> Graph:
        if proto.sparse_initializer:
            self.unsupported.add("sparse initializers")
        constants = {}
        for each in proto.initializer:
            if each.data_type in NARROW:
                self.narrow.add(each.name)
                constants[each.name] = self.file.widened(each, is_outermost)
            else:
                constants[each.name] = self._constant(each, is_outermost)
        nodes = []
        for each in proto.node:  # often half of them are constants
            if (
                each.op_type == "Constant"
                and [x.name for x in each.attribute] == ["value"]
                and each.output
            ):
                constants[each.output[0]] = self._constant(each.attribute[0].t)
            elif node := self._node(each):
                nodes.append(node)
        inputs = [each.name for each in proto.input]
        return Graph(
            inputs, [each.name for each in proto.output], constants, _ordered(nodes, set())
        )


def load(file: ModelFile) -> Graph:
    loader = Loader(file)
    graph = loader.graph(file.model.graph, is_outermost=True)
    if loader.unsupported:
        raise NotImplementedError(
            f"the model has what is not supported: {'; '.join(sorted(loader.unsupported))}"
        )
    if graph.captured:
        raise ValueError(f"the model is damaged: nothing makes {min(graph.captured)!r}")
    return graph


def _on_host(value: Any, kind: str) -> Any:
    array = np.asarray(value.detach()) if isinstance(value, Tensor) else value
    return array if kind == "Known" else array.ravel().tolist() if kind == "Ints" else array.item()


class Pass:
    """One run through a graph."""

    def __init__(self, device: str):
        self.device = device

    def read(self, name: str, tensor: Tensor) -> Any:
        """For a node that needs the value on the host: the Tensor, or else its Known."""
        return tensor

    def _known(self, name: str, value: Any, kind: str) -> Any:
        return _on_host(self.read(name, value) if isinstance(value, Tensor) else value, kind)

    def apply(self, node: Node, values: Mapping[str, Any]) -> tuple[Any, ...]:
        inputs, attributes = (
            [values[name] if name else None for name in node.inputs],
            node.attributes,
        )
        result: Any = NotImplemented
        if node.kind in FOLDS and all(x is None or isinstance(x, np.ndarray) for x in inputs):
            result = FOLDS[node.kind](*inputs, **attributes)
        if result is NotImplemented:
            kinds, _, keywords = signature_of(node.function)
            for i, value in enumerate(inputs):
                if (kind := kinds[min(i, len(kinds) - 1)]) == "Tensor":
                    inputs[i] = as_tensor(value, self.device)
                elif kind != "Any" and value is not None:
                    inputs[i] = self._known(node.inputs[i], value, kind)
            attributes = {
                name: self._callable(value, values) if isinstance(value, Graph) else value
                for name, value in attributes.items()
            }
            if "read" in keywords:
                attributes["read"] = lambda i: self._known(node.inputs[i], inputs[i], "Known")
            if "device" in keywords:
                attributes["device"] = self.device
            result = node.function(*inputs, **attributes)
        return result if isinstance(result, tuple) else (result,)

    def _callable(self, graph: Graph, values: Mapping[str, Any]) -> Callable[..., list[Any]]:
        outer, inner = {name: values[name] for name in graph.captured}, Pass(self.device)
        return lambda *inputs: inner.run(
            graph, outer | dict(zip(graph.inputs, inputs, strict=True))
        )

    def step(self, node: Node, values: dict[str, Any]) -> None:
        """Adds the node's outputs to the values."""
        try:
            results = self.apply(node, values)
            if extra := [*filter(None, node.outputs[len(results) :])]:
                raise ValueError(f"it has no value for its output {extra[0]!r}")
        except (ValueError, TypeError, IndexError, OverflowError, JitError) as error:
            kinds = IndexError, TypeError, JitError
            kind = next((k for k in kinds if isinstance(error, k)), ValueError)
            raise kind(
                f"in the {node.kind} node {node.name or node.outputs[0]!r}: {error}"
            ) from error
        values.update(zip(node.outputs, results, strict=False))

    def run(self, graph: Graph, given: Mapping[str, Any]) -> list[Any]:
        values = {**graph.constants, **given}
        for node, last_uses in zip(graph.nodes, graph.last_uses, strict=True):
            self.step(node, values)
            for name in last_uses:  # or their Tensors would have to be stored
                values.pop(name, None)
        return [values[name] for name in graph.outputs]

    def outputs(self, graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(graph.outputs, as_tensor(self.run(graph, given), self.device), strict=True))
