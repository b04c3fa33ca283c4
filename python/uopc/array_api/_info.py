"""What the namespace says of itself."""

from __future__ import annotations

from typing import Any

from uopc._core import DType
from uopc.array_api import _dtypes
from uopc.array_api._array import default_float, default_int
from uopc.device import Device, is_dtype_supported

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()


class Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return Device.DEFAULT

    def devices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((Device.DEFAULT, *Device.get_available_devices())))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType | None]:
        return {
            "real floating": default_float(device),
            "complex floating": None,
            "integral": default_int(device),
            "indexing": default_int(device),
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        named = {name: getattr(_dtypes, name) for name in _NAMES}
        return {
            name: dtype
            for name, dtype in named.items()
            if is_dtype_supported(dtype, device) and (kind is None or _dtypes.isdtype(dtype, kind))
        }
