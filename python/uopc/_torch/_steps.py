"""FX nodes as plain data, and their translation into Tensor calls."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from uopc import Tensor
from uopc._core import UOp
from uopc._tensor.exchange import PYTORCH_DTYPES
from uopc._torch._layouts import storage_order
from uopc._torch._ops import OPS
from uopc._torch._sizes import Size, Sizes, filled
from uopc._torch._table import Like, Op, name_of

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
DTYPES = {getattr(torch, name[6:]): dtype for name, dtype in PYTORCH_DTYPES.items()}
_OF_THE_RESULT = frozenset(
    "dtype out_dtype input_dtype layout device memory_format pin_memory non_blocking generator "
    "requires_grad".split()
)
READS_MEMORY = torch.ops.aten.as_strided.default, torch.ops.aten.as_strided_scatter.default
_PART = Op(lambda like, results, position: results[position], False)


class Declined(Exception):
    """Its argument has the reason for each node that PyTorch must run, by position."""


class _Value(NamedTuple):
    position: int


class _Step(NamedTuple):
    op: Op
    like: Any
    arguments: list[Any]


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


@functools.cache
def op_of(target: Any) -> Op | None:
    return _PART if target is operator.getitem else OPS.get(name_of(target))


@functools.cache
def _parameters(target: Any) -> list[tuple[int, str, Any]]:
    arguments = enumerate(target._schema.arguments)
    return [(i, a.name, a.default_value) for i, a in arguments if a.name not in _OF_THE_RESULT]


def arguments_of(node: Node) -> Any:
    given, named = node.args, node.kwargs
    if node.target is operator.getitem:
        return given
    parameters = _parameters(node.target)
    return [given[i] if i < len(given) else named.get(name, usual) for i, name, usual in parameters]


class Steps:
    """A run of nodes. Tracing it runs none of PyTorch's code, which would prevent replays."""

    _never_changes = True  # so no replay has to check its parts

    def __init__(self, inputs: list[Node], nodes: list[Node], outputs: list[Node], device: str):
        self.sizes, self._device = Sizes(), device
        self.numbers: dict[Node, Any] = {}
        self._positions = {node: i for i, node in enumerate(inputs + nodes)}
        self.input_shapes = [self._like(node.meta["val"]).shape for node in inputs]
        self._steps = [*map(self._step, nodes)]
        self._outputs = [(self._positions[n], storage_order(n.meta["val"])) for n in outputs]
        self.is_random = any(step.op.is_random for step in self._steps)

    def _like(self, example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            shape = tuple(map(self.sizes.lowered, example.shape))
            step = example.stride(1) if len(shape) > 3 else None
            return Like(shape, DTYPES[example.dtype], self._device, type(step) is int and step == 1)
        return example and tuple(map(self._like, example))

    def _lowered(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            if argument in self._positions:
                return _Value(self._positions[argument])
            return self.numbers.setdefault(argument, self.sizes.lowered(argument.meta["val"]))
        return [*map(self._lowered, argument)] if isinstance(argument, list | tuple) else argument

    def _step(self, node: Node) -> _Step:
        op = op_of(node.target)
        assert op
        arguments = self._lowered(arguments_of(node))
        if node.target in READS_MEMORY:
            arguments.append(storage_order(node.all_input_nodes[0].meta["val"]))
        return _Step(op, self._like(node.meta.get("val")), arguments)

    def run(
        self, inputs: list[Tensor], orders: dict[int, Any], atoms: Sequence[Any], seed: Any
    ) -> list[Tensor]:
        """Inputs and results have their axes as they are stored, which `orders` says of inputs."""
        sizes, values = self.sizes.worked_out(atoms), list[Any](inputs)
        for i, order in orders.items():
            inverse = sorted(range(len(order)), key=order.__getitem__)
            values[i] = values[i].permute(inverse).expand(filled(self.input_shapes[i], sizes))
        declined = {}
        for position, (op, like, lowered) in enumerate(self._steps):
            like, arguments = _sized(like, sizes) if sizes else like, _given(lowered, values, sizes)
            if op.is_random:
                arguments.insert(0, seed.const_like(position).threefry(seed))
            try:
                values.append(_fitted(op.function(like, *arguments), like))
            except Exception as error:
                declined[position] = str(error) or type(error).__name__
                values.append(_stand_in(like))  # so that one trace finds them all
        if declined:
            raise Declined(declined)
        return [values[i].detach().permute(order).contiguous() for i, order in self._outputs]


def _given(lowered: list[Any], values: list[Any], sizes: list[Any]) -> list[Any]:
    found = []
    for argument in lowered:
        kind = type(argument)
        if kind is _Value or kind is Size:
            argument = (values if kind is _Value else sizes)[argument.position]
        found.append(_given(argument, values, sizes) if kind is list else argument)
    return found


def _sized(like: Any, sizes: list[Any]) -> Any:
    if type(like) is Like:
        return Like(filled(like.shape, sizes), *like[1:])
    return like and tuple([_sized(part, sizes) for part in like])


def _stand_in(like: Any) -> Any:
    if type(like) is Like:
        return Tensor._full(like.device, like.dtype, 0, like.shape)
    return like and tuple(map(_stand_in, like))


def _fitted(result: Any, like: Any) -> Any:
    if type(like) is not Like:
        return like and [_fitted(*pair) for pair in zip(result, like, strict=True)]
    if result.shape != like.shape:
        pairs = zip(result.shape, like.shape, strict=True)
        if any(UOp not in (type(a), type(b)) and a != b for a, b in pairs):
            raise ValueError(f"its result has the shape {result.shape}, not {like.shape}")
        result = result.reshape(like.shape)  # the same sizes, spelled in another way
    return result._cast(like.dtype)
