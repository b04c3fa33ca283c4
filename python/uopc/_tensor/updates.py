"""Changing a tensor, and its gradients. An assignment shows through every view of the tensor,
and never in what was computed from it before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from uopc._core import TensorBase, TensorError
from uopc._tensor.base import FLOATS, T
from uopc._tensor.files import FileDevice, is_file_name
from uopc.device import Device, DeviceLike
from uopc.dtype import dtypes


def _kind(tensor: TensorBase) -> int:
    return 2 if tensor.dtype in FLOATS else dtypes.is_int(tensor.dtype)


def _in_place(name: str) -> Callable[[T, Any], T]:
    method = f"__{name}__"

    def update(self: T, x: Any) -> T:
        value = getattr(self, method)(x)
        if value is NotImplemented:
            return NotImplemented  # type: ignore[no-any-return]
        if value.dtype is not self.dtype and _kind(value) > _kind(self):
            raise TypeError(f"cannot store a result of {value.dtype} in place in {self.dtype}")
        return self._assign(value)

    update.__name__ = f"__i{name}__"
    return update


class Updates(TensorBase):
    def assign(self: T, x: Any) -> T:
        """Overwrites the elements with `x`, broadcast and cast, and returns this tensor."""
        return self._assign(self._as_tensor(x, self.dtype))

    def replace(self: T, x: T) -> T:
        """Takes the value, dtype and device of `x`, which has the same shape. A view becomes a
        tensor of its own."""
        if self.shape != x.shape:
            raise TensorError(f"cannot replace a tensor of shape {self.shape} by one of {x.shape}")
        return self._become(x)

    def clone(self: T, device: str | None = None) -> T:
        """A copy with memory of its own, here or on another device."""
        moved = self if device is None else self.to(device)
        return self._clone() if moved is self else moved._alias()

    def to(self: T, device: DeviceLike) -> T:
        """The same value on another device, or this tensor if it is there already.

        One whose `requires_grad` was set to False stays so.
        """
        name = Device.canonicalize(device)
        if name == self.device and not is_file_name(name):
            return self
        if type(self.device) is FileDevice or is_file_name(name):
            return self._to_or_from_file(device)
        return self._copy_to(name)

    def to_device(self: T, device: DeviceLike, /, *, stream: None = None) -> T:
        """to(), by the Array API's name."""
        if stream is not None:
            raise ValueError(f"stream must be None, not {stream!r}")
        return self.to(device)

    def to_(self: T, device: DeviceLike) -> T:
        """Moves this tensor, and its gradient, to a device."""
        if is_file_name(device):
            raise ValueError(f"a tensor cannot move to a file in place: use to({device!r})")
        if Device.canonicalize(device) == self.device:
            return self
        if self.grad is not None:
            self.grad = self.grad.to(device)
        return self._become(self.to(device))

    def shard(self: T, devices: DeviceLike, axis: int | None = None) -> T:
        """to() the one device that is listed. Several raise NotImplementedError."""
        self._axes(axis)
        return self.to(devices)

    def shard_(self: T, devices: DeviceLike, axis: int | None = None) -> T:
        """shard() in place, as to_() is."""
        self._axes(axis)
        return self.to_(devices)

    def shard_like(self: T, y: T) -> T:
        """to() the device of `y`."""
        return self.to(y.device)

    @property
    def is_param(self: T) -> bool:
        """Whether an optimizer would train it, which is so unless `requires_grad` is False."""
        return self.requires_grad is not False

    @is_param.setter
    def is_param(self: T, is_param: bool) -> None:
        if not is_param:
            self.requires_grad = False
        elif self.requires_grad is False:
            self.requires_grad = None
            if self.requires_grad is False:  # a detached view is so until it stands alone
                self._become(self._alias())

    def is_param_(self: T, is_param: bool = True) -> T:
        """Sets `is_param`, and returns this tensor."""
        self.is_param = is_param
        return self

    def gradient(self: T, *targets: T, gradient: T | None = None) -> list[T]:
        """This tensor's gradient with respect to each target, which can be differentiated again.

        `gradient` is that of this tensor itself, and is needed unless it is one number.
        """
        return self._gradient(targets, gradient)

    __iadd__ = _in_place("add")
    __isub__ = _in_place("sub")
    __imul__ = _in_place("mul")
    __itruediv__ = _in_place("truediv")
    __ifloordiv__ = _in_place("floordiv")
    __imod__ = _in_place("mod")
    __ipow__ = _in_place("pow")
    __imatmul__ = _in_place("matmul")
    __iand__ = _in_place("and")
    __ior__ = _in_place("or")
    __ixor__ = _in_place("xor")
    __ilshift__ = _in_place("lshift")
    __irshift__ = _in_place("rshift")
