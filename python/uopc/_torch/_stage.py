"""A run of nodes that uopc computes, as a function of PyTorch's tensors."""

from __future__ import annotations

import logging
from typing import Any

import torch
from torch.fx import Node

from uopc import Tensor, TinyJit
from uopc._torch._exchange import borrowed, given_back
from uopc._torch._layouts import lowered_layout
from uopc._torch._sizes import filled
from uopc._torch._steps import Declined, Steps
from uopc._torch._variables import Pattern, variables

_log = logging.getLogger("uopc.torch")
_HOT_CALLS = 64  # in a row, after which sizes get kernels of their own


class Stage:
    """The first sizes are compiled as they are. Others are Variables, which one replay serves."""

    def __init__(self, inputs: list[Node], nodes: list[Node], outputs: list[Node], device: str):
        self.inputs, self.nodes, self.outputs, self._device = inputs, nodes, outputs, device
        self._steps = Steps(inputs, nodes, outputs, device)
        self._replayed = TinyJit(self._steps.run)
        self._layouts = [lowered_layout(node.meta["val"], self._steps.sizes) for node in outputs]
        self._place = outputs[0].meta["val"].device
        self._first: Any = None
        self._last: Any = None
        self._pattern: Pattern | None = None  # for ops that plain Variables tell too little
        self._repeats, self._takes_variables = 0, True

    def __call__(self, tensors: list[Any], symbols: dict[Any, Any]) -> list[torch.Tensor]:
        atoms = self._steps.sizes.atom_values(symbols)
        results = self._computed(*borrowed(tensors, self._device), atoms, self._seed())
        layouts: Any = self._layouts
        if sizes := self._steps.sizes.worked_out(atoms):
            layouts = [(filled(shape, sizes), filled(strides, sizes)) for shape, strides in layouts]
        results.reverse()  # each is dropped once it is given, so that a twin needs no copy
        return [given_back(results.pop(), *layout) for layout in layouts]

    def numbers(self, symbols: dict[Any, Any]) -> dict[Node, Any]:
        """Those that its nodes read, for PyTorch to run them with."""
        sizes, lowered = self._steps.sizes, self._steps.numbers
        values = filled([*lowered.values()], sizes.worked_out(sizes.atom_values(symbols)))
        return dict(zip(lowered, values, strict=True))

    def _seed(self) -> Tensor | None:
        if not self._steps.is_random:
            return None
        bits = torch.randint(2**63 - 1, (), device=self._place).view(torch.uint64)
        return borrowed([bits], self._device)[0][0]

    def _computed(
        self, inputs: list[Tensor], orders: dict[int, Any], atoms: tuple[Any, ...], seed: Any
    ) -> list[Tensor]:
        if self._first is None:  # to be watched for a replay would delay the first result
            results = self._steps.run(inputs, orders, atoms, seed)
            Tensor.realize(*results)
            self._first = self._last = atoms
            return results
        self._repeats = self._repeats + 1 if atoms == self._last else 0
        self._last = atoms
        is_varying = atoms != self._first and self._repeats < _HOT_CALLS
        if not (is_varying and self._takes_variables):
            return self._replayed(inputs, orders, atoms, seed)
        while True:
            try:
                bound = self._pattern.variables(atoms) if self._pattern else variables(atoms)
                return self._replayed(self._reshaped(inputs, orders, bound), orders, bound, seed)
            except Exception as error:
                if self._pattern is None and isinstance(error, Declined):
                    self._pattern = Pattern(self._first)
                    continue
                results = self._replayed(inputs, orders, atoms, seed)
                _log.debug("a stage is compiled for each size: %s", error)
                self._takes_variables = False  # since the inputs were good
                return results

    def _reshaped(self, inputs: list[Tensor], orders: dict[int, Any], bound: Any) -> list[Tensor]:
        sizes, reshaped = self._steps.sizes.worked_out(bound), []
        for i, (tensor, lowered) in enumerate(zip(inputs, self._steps.input_shapes, strict=True)):
            if i in orders:
                pairs = zip(orders[i], tensor.shape, strict=True)
                lowered = [1 if size == 1 else lowered[axis] for axis, size in pairs]
            is_plain = lowered == tensor.shape
            reshaped.append(tensor if is_plain else tensor.reshape(filled(lowered, sizes)))
        return reshaped
