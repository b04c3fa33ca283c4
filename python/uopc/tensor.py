"""The lazy Tensor."""

from __future__ import annotations

import builtins
import math
import os
from typing import Any

import numpy as np

from uopc._core import DType, TensorError, UOp
from uopc._tensor.activations import Activations
from uopc._tensor.base import FLOATS, Base, in_standard_mode
from uopc._tensor.bits import Bits
from uopc._tensor.calls import Calls
from uopc._tensor.creation import Creation
from uopc._tensor.decompositions import Decompositions
from uopc._tensor.elementwise import Elementwise
from uopc._tensor.exchange import Exchange, is_pytorch_tensor
from uopc._tensor.files import Files, is_file_name, storage_type
from uopc._tensor.fixed_point import FixedPoint
from uopc._tensor.formulas import Formulas
from uopc._tensor.fourier import Fourier
from uopc._tensor.functions import Functions
from uopc._tensor.indexing import Indexing
from uopc._tensor.joining import Joining
from uopc._tensor.layers import Layers
from uopc._tensor.losses import Losses
from uopc._tensor.matrices import Matrices
from uopc._tensor.movement import Movement
from uopc._tensor.reductions import Reductions
from uopc._tensor.sampling import Sampling
from uopc._tensor.scans import Scans
from uopc._tensor.sorting import Sorting
from uopc._tensor.updates import Updates
from uopc._tensor.warps import Warps
from uopc._tensor.windows import Windows
from uopc.device import Device
from uopc.dtype import (
    _ML_NAMES,
    ConstType,
    DTypeLike,
    _from_np_dtype,
    _to_np_dtype,
    dtypes,
    to_dtype,
)
from uopc.engine.schedule import ScheduleItem, create_schedule
from uopc.helpers import NO_GRAD, TRAINING, Context, ContextVar

__all__ = ["Tensor", "TensorError", "_from_np_dtype", "_to_np_dtype"]


def _array_of(data: Any, dtype: DType | None) -> tuple[np.ndarray[Any, Any], DType | None]:
    """The data as an array, and the type that it is then to be cast to."""
    if isinstance(data, np.generic) and dtype is not None:
        return _array_of_numbers(data, dtype)
    if hasattr(data, "__array__") or isinstance(data, memoryview):
        return np.asarray(data), dtype
    if not isinstance(data, list | tuple | range):
        raise TypeError(f"cannot make a Tensor from a {type(data).__name__}")
    return _array_of_numbers(data, dtype)


@in_standard_mode
def _array_of_numbers(data: Any, dtype: DType | None) -> tuple[np.ndarray[Any, Any], DType]:
    """Unlike an array, which is cast, numbers must be in the range of their type."""
    array = np.array(data)
    if array.dtype.kind not in "biufO" and array.dtype.name not in _ML_NAMES.values():
        raise TypeError(f"a Tensor's elements must be bools, integers or floats, not {array.dtype}")
    ends = _finite_ends(array)
    if dtype not in FLOATS and array.dtype.kind == "f" and max(map(abs, ends), default=0) >= 2**53:
        array = np.array(data, object)  # NumPy may have rounded integers
    if array.dtype.kind == "O":
        ends = list(array.flat)
        if not all(isinstance(end, ConstType | np.number | np.bool_) for end in ends):
            raise TypeError("a Tensor's elements must be bools, integers or floats")
    if dtype is None:
        dtype = dtypes.from_py(ends)
    elif array.dtype.kind == "f" and dtype not in FLOATS:
        ends += array[~np.isfinite(array)][:1].tolist()
    elif array.dtype.kind == "f" and dtype.max < np.inf:
        ends += array[np.isinf(array)][:1].tolist()
    for end in ends:
        Tensor._full(Device.DEFAULT, dtype, end, ())
    return array.astype(_to_np_dtype(dtype) or np.float64), dtype


def _finite_ends(array: np.ndarray[Any, Any]) -> list[Any]:
    """The least and the greatest finite value, if there are any."""
    if array.dtype.kind == "O":
        return []
    finite = array.ravel() if array.dtype.kind in "biu" else array[np.isfinite(array)]
    return finite[[finite.argmin(), finite.argmax()]].tolist() if finite.size else []


class _Switch:
    def __init__(self, setting: ContextVar):
        self._setting = setting

    def __get__(self, instance: object, owner: object) -> bool:
        return bool(self._setting)

    def __set__(self, instance: object, value: bool) -> None:
        self._setting.value = value


class _State(int):
    """The truth of NO_GRAD, which is also called as PyTorch's no_grad is."""

    def __call__(self) -> Context:
        return Context(NO_GRAD=1)

    def __repr__(self) -> str:
        return repr(bool(self))


class _NoGradSwitch(_Switch):
    def __get__(self, instance: object, owner: object) -> _State:  # type: ignore[override]
        return _State(bool(self._setting))


class _Modes(type):
    training = _Switch(TRAINING)
    no_grad = _NoGradSwitch(NO_GRAD)


class Tensor(
    Activations,
    Base,
    Calls,
    Bits,
    Creation,
    Decompositions,
    Elementwise,
    Exchange,
    Files,
    Formulas,
    Fourier,
    FixedPoint,
    Functions,
    Indexing,
    Joining,
    Layers,
    Losses,
    Matrices,
    Movement,
    Reductions,
    Sampling,
    Scans,
    Sorting,
    Updates,
    Warps,
    Windows,
    metaclass=_Modes,
):
    """An array whose value is computed when it is asked for, with ops fused into few kernels.

    `data` is a number, nested sequences, bytes or any library's array, and is copied. Python's
    numbers become `dtypes.default_int`, or 64 bits wide if they need to, or `dtypes.default_float`.
    An array keeps its type. A number that the dtype cannot hold raises OverflowError.
    A `pathlib.Path` gives the file's bytes, or elements of `dtype`, mapped and not copied.

    `Tensor.training` is the setting TRAINING. `Tensor.no_grad` is NO_GRAD, under which results
    carry no gradients; `Tensor.no_grad()` sets it for a `with` block or a decorated function.
    """

    # Makes the operators of other libraries' arrays defer to ours.
    __array_priority__ = 100

    def __init__(
        self,
        data: Any,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: builtins.bool | None = None,
    ):
        wanted = None if dtype is None else to_dtype(dtype)
        if device is not None and is_file_name(device):
            self._open_written(Tensor(data, dtype=wanted), device)
            return
        if isinstance(data, Tensor | UOp):
            source = (
                data
                if isinstance(data, Tensor)
                else self._from_uop(data, Device.canonicalize(device))
            )
            source = source if device is None else source.to(device)
        elif isinstance(data, ConstType) and not isinstance(data, np.generic):
            source = self.full((), data, device=device, dtype=wanted)
        elif isinstance(data, os.PathLike):
            if device is None and not requires_grad:
                self._open_path(data, wanted or dtypes.uint8)
                return
            source = Tensor(data, dtype=wanted).to(device)
        elif is_pytorch_tensor(data):
            source = self._from_pytorch(data, Device.canonicalize(device))
        elif isinstance(data, bytes | bytearray) and not isinstance(data, np.generic):
            array = np.frombuffer(data, storage_type(wanted or dtypes.uint8))
            source = self._from_array(array, Device.canonicalize(device), wanted)
        else:
            array, wanted = _array_of(data, wanted)
            source = self._from_array(array, Device.canonicalize(device))
        self._become(source if wanted is None else source.cast(wanted))
        if requires_grad is not None:
            self.requires_grad = requires_grad

    @staticmethod
    def train(mode: builtins.bool = True) -> Context:
        """Sets `Tensor.training` for a `with` block or a decorated function."""
        return Context(TRAINING=mode)

    def schedule(self, *lst: Tensor) -> list[ScheduleItem]:
        """The kernels that realize() would run for this tensor and the others.

        Checks of indices and labels are made now, unless the device is absent.
        """
        return create_schedule([tensor.lazydata for tensor in (self, *lst)])

    def numel(self) -> builtins.int:
        """The number of elements."""
        return math.prod(self.shape)

    def element_size(self) -> builtins.int:
        """The bytes in one element."""
        return self.dtype.itemsize

    def nbytes(self) -> builtins.int:
        """The bytes in all elements."""
        return self.numel() * self.element_size()

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a float."""
        return dtypes.is_float(self.dtype)

    def float(self) -> Tensor:
        """Cast to float32."""
        return self.cast(dtypes.float32)

    def half(self) -> Tensor:
        """Cast to float16."""
        return self.cast(dtypes.float16)

    def bfloat16(self) -> Tensor:
        """Cast to bfloat16."""
        return self.cast(dtypes.bfloat16)

    def double(self) -> Tensor:
        """Cast to float64."""
        return self.cast(dtypes.float64)

    def short(self) -> Tensor:
        """Cast to int16."""
        return self.cast(dtypes.int16)

    def long(self) -> Tensor:
        """Cast to int64."""
        return self.cast(dtypes.int64)

    def int(self) -> Tensor:
        """Cast to int32."""
        return self.cast(dtypes.int32)

    def bool(self) -> Tensor:
        """Cast to bool."""
        return self.cast(dtypes.bool)

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if self.max_numel() != 1:
            raise TypeError(f"the format {spec!r} is for one number, not the shape {self.shape}")
        return format(self.item(), spec)

    def __len__(self) -> builtins.int:
        if not self.ndim:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __bool__(self) -> builtins.bool:
        raise TypeError("a Tensor has no truth value: use item(), any() or all()")
