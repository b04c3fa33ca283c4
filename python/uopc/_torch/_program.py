"""An ATen graph as a function: stages that uopc computes, and PyTorch's calls between them."""

from __future__ import annotations

import logging
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from uopc._torch._exchange import on_pytorchs_threads
from uopc._torch._partition import is_view, partitioned
from uopc._torch._stage import Stage
from uopc._torch._steps import SYMBOLIC, Declined, is_number
from uopc._torch._table import name_of

_log = logging.getLogger("uopc.torch")
_WRITES_BACK = torch.ops.aten.copy_.default  # how a graph changes its inputs, as its last steps


def _is_handed_back(node: Node) -> bool:
    return not (node.target in (operator.getitem, _WRITES_BACK) or is_view(node) or is_number(node))


def _symbols_in(node: Node) -> Iterator[tuple[Any, int | None]]:
    """The symbols that its value tells, each with its axis, or None if it is the value itself."""
    example: Any = node.meta.get("val")
    is_tensor = isinstance(example, torch.Tensor)
    for axis, number in enumerate(example.shape) if is_tensor else [(None, example)]:
        if isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol:
            yield number.node.expr, axis


class _Run:
    """Steps, each with the values that are not needed after it."""

    def __init__(self, steps: list[Stage | Node], wanted: Collection[Node]):
        self._steps, needed = list[tuple[Any, list[Node], list[Any]]](), set(wanted)
        for step in reversed(steps):
            is_stage = isinstance(step, Stage)
            last_read = [
                n for n in (step.inputs if is_stage else step.all_input_nodes) if n not in needed
            ]
            needed.update(last_read)
            self._steps.append((step, last_read, [] if is_stage else [*_symbols_in(step)]))
        self._steps.reverse()
        self._replacements: dict[Stage, _Run] = {}
        nodes = (step for step in steps if isinstance(step, Node) and _is_handed_back(step))
        if names := sorted({name_of(node.target) for node in nodes}):
            _log.info("PyTorch runs these ops: %s", ", ".join(names))

    def __call__(self, values: dict[Node, Any], symbols: dict[Any, Any]) -> None:
        for step, last_read, told in self._steps:
            if type(step) is Stage:
                self._run_stage(step, values, symbols)
            else:
                values[step] = value = _called(step, values)
                for symbol, axis in told:
                    symbols[symbol] = value if axis is None else value.shape[axis]
            for node in last_read:
                values.pop(node, None)

    def _run_stage(self, stage: Stage, values: dict[Node, Any], symbols: dict[Any, Any]) -> None:
        if (run := self._replacements.get(stage)) is None:
            try:
                results = stage([values[node] for node in stage.inputs], symbols)
                values.update(zip(stage.outputs, results, strict=True))
                return
            except Declined as error:
                declined = {stage.nodes[position]: why for position, why in error.args[0].items()}
                for node, why in declined.items():
                    _log.debug("%s is declined: %s", name_of(node.target), why)
                steps = partitioned(stage.nodes, stage.outputs, declined)
                run = self._replacements[stage] = _Run(steps, stage.outputs)
            except (LookupError, TypeError, ValueError, RuntimeError) as error:
                # A stage has no effects, so PyTorch can decide, and raise its own error.
                _log.debug("a stage failed: %s", error)
                run = _Run(list(stage.nodes), stage.outputs)
        own = {node: values[node] for node in stage.inputs} | stage.numbers(symbols)
        run(own, symbols)
        values.update((node, own[node]) for node in stage.outputs)


def _called(node: Node, values: dict[Node, Any]) -> Any:
    target: Any = node.target
    arguments, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
    return target(*arguments, **keywords)


class Program:
    def __init__(self, module: GraphModule):
        self._boxed_call = True  # the caller gives up its inputs, which can then be freed early
        nodes: Sequence[Node] = list(module.graph.nodes)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._constants = {
            node: operator.attrgetter(str(node.target))(module)
            for node in nodes
            if node.op == "get_attr"
        }
        self._symbols = {s: (n, axis) for n in reversed(self._inputs) for s, axis in _symbols_in(n)}
        self._output = nodes[-1]
        calls = [node for node in nodes if node.op == "call_function"]
        wanted = self._output.all_input_nodes
        self._run = _Run(partitioned(calls, wanted), wanted)

    def __call__(self, arguments: list[Any]) -> Any:
        return on_pytorchs_threads(self._results, arguments)

    def _results(self, arguments: list[Any]) -> Any:
        values = dict(zip(self._inputs, arguments, strict=True)) | self._constants
        arguments.clear()
        symbols = {
            symbol: values[node] if axis is None else values[node].shape[axis]
            for symbol, (node, axis) in self._symbols.items()
        }
        self._run(values, symbols)
        return list(map_arg(self._output.args[0], values.get))
