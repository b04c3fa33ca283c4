"""Gradients through memory: each program's inputs and outputs, and what each write replaced.

Each block of memory that depends on the arguments is *active*, and has a twin that holds its
gradient. A view of one is the same view of the other. Going back, writes are undone, so that each
program finds its inputs as they were.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from uopc._numpy.array import Scalar
from uopc._numpy.door import translated
from uopc._numpy.handing import mapped
from uopc._numpy.table import name_of
from uopc.device import Device
from uopc.tensor import Tensor

_Array = np.ndarray[Any, Any]


class _Step(NamedTuple):
    description: Any  # None if nothing active is computed
    inputs: Sequence[Any]
    active: list[int]  # of the inputs
    outputs: Sequence[_Array]
    replaced: _Array | None  # of the one output


def _block_of(array: Any) -> Any:
    """The array that all its views lead to. Those with any strides have an object between."""
    while isinstance(base := array.base, np.ndarray) or hasattr(base, "base"):
        array = base
    return array


def _add_at(view: _Array, values: _Array) -> None:
    """Several of the view's elements may have one place."""
    reach = 0
    for step, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1 and step <= reach:
            break
        reach += step * (size - 1)
    else:
        view += values
        return
    np.add.at(view, tuple(np.indices(view.shape, sparse=True)), values)


class Tape:
    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._active: dict[int, Any] = {}  # each block, by its id
        self._gradients: dict[int, _Array] = {}
        self._private: dict[int, Any] = {}  # the blocks that nothing can use unseen

    def own(self, array: _Array, is_active: bool = False) -> None:
        block = _block_of(array)
        self._private[id(block)] = block
        if is_active:
            self._active[id(block)] = block

    def is_active(self, array: Any) -> bool:
        is_real = type(array) is np.ndarray and array.dtype.kind == "f"
        return is_real and id(_block_of(array)) in self._active

    def refuse_if_active(self, array: Any, use: str) -> None:
        if self.is_active(array):
            raise TypeError(f"uopc.grad cannot differentiate {use}")

    def scalar(self, array: Any) -> Any:
        return array._deferral.wrap_as(Scalar, array)

    def lend(self, array: _Array) -> None:
        self.refuse_if_active(array, "what is done to a plain ndarray, or by another library")
        if self._private.pop(id(block := _block_of(array)), None) is not None:
            self._keep(block)

    def _keep(self, array: _Array) -> None:
        if array.flags.writeable:
            self._steps.append(_Step(None, (), [], [array], array.copy()))

    def watched(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        arrays: list[_Array],
        is_work: bool,
    ) -> Any:
        """NumPy may take views of active arrays, and work out integers and text from them."""
        before = [array.copy() for array in arrays if is_work]
        active, use = [x for x in arrays if x.size and self.is_active(x)], name_of(function)
        result = function(*args, **kwargs)
        if active and is_work and result is None:  # it writes, if only what was there already
            self.refuse_if_active(active[0], use)
        for array, old in zip(arrays, before, strict=False):
            if array.tobytes() != old.tobytes():
                for source in active:
                    self.refuse_if_active(source, use)
                self._steps.append(_Step(None, (), [], [array], old))

        def check(value: Any) -> Any:
            is_exact = isinstance(value, int | str | None) or np.asarray(value).dtype.kind in "biu"
            if active and not (is_exact or self.is_active(value) or not np.size(value)):
                self.refuse_if_active(active[0], use)
            return value

        return mapped(check, result)

    def __call__(
        self, description: Any, inputs: Sequence[Any], outputs: Sequence[_Array], is_write: bool
    ) -> None:
        active = [i for i, array in enumerate(inputs) if self.is_active(array)]
        floats = [array for array in outputs if array.dtype.kind == "f"]
        if is_write and id(_block_of(outputs[0])) not in self._private:
            if active and floats:
                self.refuse_if_active(inputs[active[0]], "a write to an array that it did not make")
            return
        for array in outputs:
            self.own(array, bool(active) and array.dtype.kind == "f")
        if is_write or (active and floats):
            replaced = outputs[0].copy() if is_write else None
            self._steps.append(
                _Step(active and floats and description, inputs, active, outputs, replaced)
            )

    def gradient(self, array: _Array) -> _Array:
        """A view of its block's."""
        block = _block_of(array)
        low, high = byte_bounds(block)
        if id(block) not in self._gradients:
            self._gradients[id(block)] = np.zeros(high - low, np.uint8)
        offset = array.__array_interface__["data"][0] - low
        return np.ndarray(
            array.shape, array.dtype, self._gradients[id(block)], offset, array.strides
        )

    def run_back(self, result: _Array) -> None:
        if self.is_active(result):
            self.gradient(result)[...] = 1
        while self._steps:
            step = self._steps.pop()
            reached = (id(_block_of(x)) in self._gradients for x in step.outputs)
            given = {i: self.gradient(step.outputs[i]) for i, is_so in enumerate(reached) if is_so}
            if step.replaced is None:
                for array in step.outputs:
                    self._gradients.pop(id(_block_of(array)), None)
                    self._active.pop(id(_block_of(array)), None)
                    self._private.pop(id(_block_of(array)), None)
            else:
                step.outputs[0][...] = step.replaced
                if given:
                    given[0], kept = given[0].copy(), given[0]
                    kept[...] = 0
            if given and step.description:
                self._pull_back(step, given)

    def _pull_back(self, step: _Step, given: dict[int, _Array]) -> None:
        def lifted(array: Any) -> Tensor:
            return Tensor._over_array(np.asarray(array), Device.DEFAULT, None, True)

        inputs = [*map(lifted, step.inputs)]
        targets = [inputs[i] for i in step.active]
        for target in targets:
            target.requires_grad = True
        outputs = translated(step.description, inputs)
        terms = [
            (outputs[i] * lifted(x)).sum()
            for i, x in given.items()
            if outputs[i].is_floating_point()
        ]
        if not terms:
            return
        found = sum(terms[1:], terms[0]).gradient(*targets)
        del outputs, terms
        Tensor.realize(*found)
        for i, gradient in zip(step.active, found, strict=True):
            _add_at(self.gradient(step.inputs[i]), np.asarray(gradient))
