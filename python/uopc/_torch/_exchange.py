"""Handing PyTorch's memory and threads to uopc, and results back."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from uopc import Device, Tensor, _core
from uopc._tensor.exchange import OWN_STREAM, device_at

_DLPACK_KINDS = {"cpu": 1, "cuda": 10 if torch.version.hip else 2}


def device_for(place: torch.device) -> str | None:
    """A device that computes in that memory, if there is one."""
    if place.type == "cpu":
        return Device.canonicalize("CPU") if _core.is_gpu(Device.DEFAULT) else Device.DEFAULT
    wanted = _DLPACK_KINDS.get(place.type, 0), place.index or 0
    return found if _core.dlpack_device(found := device_at(wanted)) == wanted else None


def _gpu_capsule(tensor: torch.Tensor) -> object:
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current GPU
        return tensor.detach().__dlpack__(stream=OWN_STREAM[_DLPACK_KINDS["cuda"]])


def borrowed(tensors: Sequence[Any], device: str) -> tuple[list[Tensor], dict[int, Any]]:
    """Each as it lies in memory, and the order of axes of those that are not row-major."""
    capsule, take = _gpu_capsule if _core.is_gpu(device) else to_dlpack, _core.import_dlpack
    found, orders = list[Tensor](), {}
    for tensor in tensors:
        if not tensor.is_contiguous() or tensor.is_neg():
            strides = tensor.stride()
            order = tuple(sorted(range(len(strides)), key=strides.__getitem__, reverse=True))
            unrepeated = [n if s else min(n, 1) for n, s in zip(tensor.shape, strides, strict=True)]
            tensor = tensor.detach().as_strided(
                [unrepeated[axis] for axis in order], [strides[axis] for axis in order]
            )
            tensor, orders[len(found)] = tensor.resolve_neg().contiguous(), order
        found.append(take(Tensor, capsule(tensor), device, True))
    return found, orders


def given_back(tensor: Tensor, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    """Memory that nothing else has. It is no view, which autograd would refuse to change."""
    capsule = None if _core.is_gpu(tensor.device) else _core.export_dlpack(tensor, False, True)
    result: torch.Tensor = torch.from_dlpack(capsule or tensor)
    return result.as_strided_(shape, strides)


@functools.cache
def _openmp() -> list[int]:
    library = ctypes.CDLL(torch._C.__file__)  # in which the names of those that it needs are found
    functions = (getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num"))
    return [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in functions if f]


def on_pytorchs_threads(function: Callable[[Any], Any], argument: Any) -> Any:
    if len(addresses := _openmp()) < 2:
        return function(argument)
    parallel, thread_number = addresses
    return _core.in_openmp_team(
        parallel, thread_number, torch.get_num_threads(), function, argument
    )
