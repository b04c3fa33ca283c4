"""Devices and their memory."""

from __future__ import annotations

import atexit
from collections.abc import Iterator, Sequence
from functools import cached_property

from uopc import _core
from uopc._core import Buffer, CompileError
from uopc._settings import SharedName, getenv
from uopc.dtype import DTypeLike, dtypes, to_dtype
from uopc.renderer import Renderer, _DeviceRenderer

__all__ = [
    "DEV",
    "Allocator",
    "Buffer",
    "CompileError",
    "Compiled",
    "Compiler",
    "Device",
    "DeviceLike",
    "is_dtype_supported",
]

DeviceLike = str | tuple[str, ...] | list[str] | None


def _only(devices: Sequence[str]) -> str:
    if not devices:
        raise ValueError("there must be one device, and the list is empty")
    if len(devices) > 1:
        raise NotImplementedError(
            f"a tensor is on one device, and cannot be sharded over {tuple(devices)}: move layers "
            "to devices with to(), or run a process for each device, as data_parallel.py in the "
            "examples does"
        )
    return devices[0]


class Compiler:
    """Turns a device's source text into its binary form."""

    def __init__(self, device: str):
        self._device = device

    def compile(self, src: str) -> bytes:
        """What CompiledRunner takes as `precompiled`. Raises CompileError with the log."""
        return _core.compile_source(self._device, src)


class Allocator:
    """A device's memory as plain bytes. A block is freed when nothing refers to it."""

    def __init__(self, device: str):
        self._device = device

    def alloc(self, size: int) -> Buffer:
        return Buffer(self._device, size, dtypes.uint8).allocate()


class Compiled:
    """One device. Nothing here needs it to be present, except compiling and running."""

    def __init__(self, device: str):
        self.device = _core.checked_device(device)
        self.compiler = Compiler(self.device)
        self.allocator = Allocator(self.device)

    @cached_property
    def renderer(self) -> Renderer:
        return _DeviceRenderer(self.device)

    @property
    def description(self) -> str:
        return _core.device_details(self.device)[1]

    @property
    def why_absent(self) -> str | None:
        """Why the device cannot run here, or None if it can."""
        return _core.device_details(self.device)[2]

    def synchronize(self) -> None:
        """Waits for the device's kernels. Those that run on the host are done when they return."""
        _core.synchronize(self.device)

    def release(self) -> None:
        """Frees its context and the memory kept for reuse. Tensors and kernels stay valid."""
        _core.release_device(self.device)

    def __repr__(self) -> str:
        return f"<device {self.device}>"


class _Devices:
    """`Device[name]` is a device, and iterating gives the name of each kind."""

    def __init__(self) -> None:
        self._opened: dict[str, Compiled] = {}
        self._from_environment: str | None = None

    @property
    def DEFAULT(self) -> str:
        """Where tensors go unless told otherwise: the setting DEV, or else CPU."""
        if chosen := _core.chosen_device():
            return chosen
        if self._from_environment is None:
            self._from_environment = _core.checked_device(getenv("DEV", "CPU"))
        return self._from_environment

    @DEFAULT.setter
    def DEFAULT(self, name: str) -> None:
        DEV.value = _core.checked_device(self.canonicalize(name))

    @property
    def default(self) -> Compiled:
        """The device that DEFAULT names."""
        return self[self.DEFAULT]

    def canonicalize(self, device: DeviceLike) -> str:
        """The name in upper case and without ":0". None is the default device.

        A tuple or a list stands for the one device in it.
        """
        if type(device) is not str and isinstance(device, (tuple, list)):
            device = _only(device)
        return self.DEFAULT if device is None else _core.canonical_device(device)

    def __getitem__(self, name: str) -> Compiled:
        name = self.canonicalize(name)
        if name not in self._opened:
            self._opened[name] = Compiled(name)
        return self._opened[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_core.device_kinds())

    def get_available_devices(self) -> Iterator[str]:
        return (name for name in self if self[name].why_absent is None)


class _DeviceSetting(SharedName):
    """Until a device is chosen, it is the environment's, which is read as late as it can be."""

    def _read(self) -> str:
        return Device.DEFAULT


Device = _Devices()
DEV = _DeviceSetting("DEV", None, lambda name: _core.checked_device(name) if name else None)

# A driver whose threads are still at work can crash as the process is torn down.
atexit.register(_core.synchronize)


def is_dtype_supported(dtype: DTypeLike, device: str | None = None) -> bool:
    """Whether kernels on the device, or on the default one, can compute with the type."""
    return (
        to_dtype(dtype).scalar() in Device[Device.canonicalize(device)].renderer.supported_dtypes()
    )
