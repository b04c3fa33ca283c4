"""Which nodes of a graph uopc computes, in which stages, and which are left to PyTorch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Node

from uopc._torch._exchange import device_for
from uopc._torch._layouts import is_dense
from uopc._torch._stage import Stage
from uopc._torch._steps import DTYPES, READS_MEMORY, arguments_of, is_number, op_of
from uopc._torch._table import name_of

_UNDECLARED_VIEWS = torch.ops.aten._unsafe_view.default, torch.ops.aten.unsafe_split.Tensor


@functools.cache
def _makes_views(target: Any) -> bool:
    return getattr(target, "is_view", False) or target in _UNDECLARED_VIEWS


def is_view(node: Node) -> bool:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return source.op == "call_function" and _makes_views(source.target)


def _is_arithmetic(node: Node) -> bool:
    """Whether it is a number that follows from sizes and other numbers alone."""
    is_size = name_of(node.target).startswith("sym_")
    return is_number(node) and (is_size or all(map(is_number, node.all_input_nodes)))


def _mutates(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def _tensors(node: Node) -> list[Any]:
    example = node.meta.get("val")
    return [x for x in example if x is not None] if isinstance(example, tuple | list) else [example]


def _is_plain(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.dtype in DTYPES
        and example.layout is torch.strided
        and not (example.is_neg() or example.is_nested)
    )


def _knows_memory(node: Node) -> bool:
    """Of an as_strided(). No guard says where in its memory an input of the graph starts."""
    base: Any = node.args[0]
    if not is_dense(base.meta["val"]):
        return False
    while is_view(base):
        base = base.args[0]
    start = arguments_of(node)[-1]
    return start is None or base.op == "call_function"


class _Partition:
    """Views and numbers cost PyTorch nothing, so each side works out those that it needs."""

    def __init__(self, declined: Collection[Node]):
        self._declined = declined
        self._places: dict[Node, Any] = {}  # of plain tensors; None for anything else
        self.devices: dict[Node, str] = {}  # of the nodes that uopc can compute
        self.groups: list[list[Node]] = [[]]  # of each, uopc's nodes run before PyTorch's
        self._latest_device: str | None = None
        self._group_of: dict[Node, list[Node]] = {}
        self._waiting: set[Node] = set()  # values that come only after the latest stage
        self._must_close = False
        self._device_for = functools.cache(device_for)

    def _place(self, node: Node) -> Any:
        if node not in self._places:
            examples = _tensors(node)
            places = {x.device for x in examples} if all(map(_is_plain, examples)) else ()
            self._places[node] = next(iter(places)) if len(places) == 1 else None
        return self._places[node]

    def _device(self, node: Node) -> str | None:
        if node.target is operator.getitem or not op_of(node.target) or node in self._declined:
            return None
        sources = [source for source in node.all_input_nodes if not is_number(source)]
        place = self._place(node)
        if place is None or node.kwargs.get("generator") or node.kwargs.get("pin_memory"):
            return None
        if any(self._place(source) != place for source in sources):
            return None
        if node.target in READS_MEMORY and not _knows_memory(node):
            return None
        return self._device_for(place)

    def add(self, node: Node) -> None:
        if node.target is operator.getitem and (whole := node.all_input_nodes[0]) in self.devices:
            self.devices[node] = self.devices[whole]
            self._group_of[whole].append(node)
            return
        waits = not self._waiting.isdisjoint(node.all_input_nodes)
        if (device := self._device(node)) is None:
            if waits or not _is_arithmetic(node):
                self._waiting.add(node)
            self._must_close |= _mutates(node)
        else:
            if waits or self._must_close or device != (self._latest_device or device):
                self.groups.append([])
                self._waiting, self._must_close = set(), False
            self.devices[node] = self._latest_device = device
            self._group_of[node] = self.groups[-1]
        self.groups[-1].append(node)


def partitioned(
    nodes: Sequence[Node], wanted: Collection[Node], declined: Collection[Node] = ()
) -> list[Stage | Node]:
    """Stages, and nodes for PyTorch, in the order in which they give the `wanted` values."""
    partition = _Partition(declined)
    for node in nodes:
        partition.add(node)
    needed, steps = set(wanted), list[Stage | Node]()  # by PyTorch; the steps are in reverse
    for group in reversed(partition.groups):
        outputs, inside, read = [], [], dict[Node, None]()
        for node in reversed(group):
            is_compiled = node in partition.devices
            is_output = is_compiled and node in needed and not is_view(node)
            if is_output and node.meta.get("val") is not None:
                outputs.append(node)
            elif not is_output and (node in needed or not (is_compiled or _is_arithmetic(node))):
                steps.append(node)
                needed.update(node.all_input_nodes)
            if is_output or (is_compiled and node in read):
                inside.append(node)
                read.pop(node, None)
                read.update(dict.fromkeys(node.all_input_nodes))
        if outputs:
            inputs = [node for node in reversed(read) if not is_number(node)]
            steps.append(Stage(inputs, inside[::-1], outputs[::-1], partition.devices[inside[0]]))
            needed.update(inputs)
    # A stage gives dense tensors, but copy() and the like keep the gaps of a view.
    given = (node for step in steps if isinstance(step, Stage) for node in step.outputs)
    if gapped := [node for node in given if not all(map(is_dense, _tensors(node)))]:
        wholes = (n.all_input_nodes[0] if n.target is operator.getitem else n for n in gapped)
        return partitioned(nodes, wanted, {*declined, *wholes})
    return steps[::-1]
