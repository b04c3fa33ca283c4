"""Tensors that Funcs read directly."""

from __future__ import annotations

from weakref import WeakValueDictionary

from uopc._core import Source, TensorBase


class _TensorInput(Source):
    def __repr__(self) -> str:
        return self.name


# An input keeps its tensor alive, so no other tensor can come to have the same id.
_inputs: WeakValueDictionary[tuple[object, ...], _TensorInput] = WeakValueDictionary()


def input_for(tensor: TensorBase) -> Source:
    """The one input that stands for the tensor, with its present shape as constants."""
    sizes = [size if isinstance(size, int) else None for size in tensor.shape]
    key = id(tensor), tensor.dtype, *sizes
    if (found := _inputs.get(key)) is None:
        found = _TensorInput()
        found._set_name("tensor")
        found._declare(tensor.dtype, sizes)
        found._stand_for(tensor)
        _inputs[key] = found
    return found
