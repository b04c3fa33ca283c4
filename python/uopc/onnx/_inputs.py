"""What a model says of its inputs and outputs, and checking a call against that."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from uopc import Tensor
from uopc.dtype import DType, _to_np_dtype
from uopc.onnx._values import dtype_of


class NodeArg(NamedTuple):
    """As in ONNX Runtime. A size is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class Described(NamedTuple):
    """As in tinygrad. The shape is None if even the rank is unknown."""

    shape: tuple[int | str | None, ...] | None
    dtype: DType | None
    is_optional: bool
    is_sequence: bool


def _type_name(kind: onnx.TypeProto) -> str:
    if kind.HasField("optional_type"):
        return f"optional({_type_name(kind.optional_type.elem_type)})"
    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    return f"tensor({onnx.TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"


def described(value: onnx.ValueInfoProto) -> Described:
    """Raises TypeError for what no Tensor can hold."""
    kind = value.type
    if is_optional := kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if kind.WhichOneof("value") not in ("tensor_type", None):
        raise TypeError(f"the {kind.WhichOneof('value')} of {value.name}")
    tensor = kind.tensor_type
    sizes = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Described(
        tuple(sizes) if tensor.HasField("shape") else None, dtype, is_optional, is_sequence
    )


def node_arg(value: onnx.ValueInfoProto) -> NodeArg:
    return NodeArg(value.name, _type_name(value.type), list(described(value).shape or ()))


def _checked(name: str, value: Any, wanted: Described, device: str) -> Tensor:
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
        value = Tensor(value.astype(value.dtype.newbyteorder("="), copy=False), device)
    elif not isinstance(value, Tensor):  # Python's numbers have no dtype to be wrong
        array = np.asarray(value)
        kind = wanted.dtype and _to_np_dtype(wanted.dtype)
        if (
            kind
            and array.size
            and not np.can_cast(array.dtype, kind, "same_kind")
            and array.dtype.kind != "i"
        ):
            raise TypeError(f"the input {name!r} must hold {wanted.dtype}, not {array.dtype}")
        value = Tensor(array.tolist(), device, wanted.dtype)
    if wanted.dtype not in (None, value.dtype):
        raise TypeError(f"the input {name!r} must hold {wanted.dtype}, not {value.dtype}")
    if wanted.shape is not None and (
        len(wanted.shape) != value.ndim
        or any(
            isinstance(a, int) and a != b for a, b in zip(wanted.shape, value.shape, strict=True)
        )
    ):
        raise ValueError(
            f"the input {name!r} must have the shape {wanted.shape}, not {value.shape}"
        )
    result: Tensor = value.to(device) if value.device != device else value
    return result


def checked_inputs(
    given: Mapping[str, Any], wanted: Mapping[str, Described], defaults: Container[str], device: str
) -> dict[str, Any]:
    """Tensors, lists of them, or None for an optional input that is absent."""
    if not isinstance(given, Mapping):
        raise TypeError(f"the inputs must be a dict by name, not {type(given).__name__}")
    if unknown := [name for name in given if name not in wanted]:
        raise ValueError(f"the model has no input {unknown[0]!r}: it has {', '.join(wanted)}")
    inputs: dict[str, Any] = {}
    for name, each in wanted.items():
        if (value := given.get(name)) is None:
            if name not in defaults and not each.is_optional:
                raise ValueError(f"the input {name!r} is missing")
            inputs |= {} if name in defaults else {name: None}
        elif each.is_sequence:
            inputs[name] = [_checked(name, x, each._replace(shape=None), device) for x in value]
        else:
            inputs[name] = _checked(name, value, each, device)
    return inputs
