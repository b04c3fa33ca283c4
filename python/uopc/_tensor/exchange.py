"""Values for other libraries, for pickles and for people to read."""

from __future__ import annotations

import importlib
import math
import operator
import sys
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, ClassVar

import numpy as np

from uopc import _core
from uopc._core import (
    DType,
    JitError,
    TensorBase,
    TensorError,
    UOp,
    in_standard_float_mode,
    sym_infer,
)
from uopc._tensor.base import T, gathered
from uopc._tensor.files import FileDevice, checked_shape, storage_type
from uopc.device import Device
from uopc.dtype import _ML_NAMES, ConstType, DTypeLike, dtypes, to_dtype

_DLPACK_CPU = (1, 0)
_CUDA, _ROCM = 2, 10
_HOST_READS = {1, 3, 11, 13}  # plain, pinned and managed memory
# As the array API numbers them: the stream that uopc works in, and the numbers that it forbids.
OWN_STREAM = {_CUDA: 1, _ROCM: 0}
_NO_STREAMS = {_CUDA: (0,), _ROCM: (1, 2)}
_EDGE_ITEMS = 3
PYTORCH_DTYPES: dict[str, DType] = {
    f"torch.{name}": to_dtype(name)
    for name in "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 "
    "float64 float8_e4m3fn float8_e5m2".split()
}
# NumPy's operators come here as these ufuncs, and are answered by Tensor's.
_REFLECTED: dict[np.ufunc, str] = {
    getattr(np, pair.partition(":")[0]): f"__{pair.partition(':')[2]}__"
    for pair in "add:radd subtract:rsub multiply:rmul divide:rtruediv floor_divide:rfloordiv "
    "remainder:rmod power:rpow matmul:rmatmul bitwise_and:rand bitwise_or:ror bitwise_xor:rxor "
    "left_shift:rlshift right_shift:rrshift less:gt less_equal:ge greater:lt greater_equal:le "
    "equal:eq not_equal:ne".split()
}
_FIRST_ADDRESS = 4096  # no system maps the first page


class _Producer:
    """Offers NumPy another library's array, with the floats that it lacks labelled as unsigned."""

    def __init__(self, source: Any, options: dict[str, Any]):
        self.source, self.options = source, options
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options | self.options)
        self.dtype = _core.relabel_dlpack(capsule)
        return capsule


def _is_dense(array: np.ndarray[Any, Any]) -> bool:
    """Whether it is row-major in some order of its axes."""
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    return array.transpose(axes).flags.c_contiguous


def device_at(place: tuple[int, int]) -> str:
    """The default device, unless another is needed to read a GPU's memory where it is."""
    if place[0] in OWN_STREAM and _core.dlpack_device(Device.DEFAULT) != place:
        for kind in ("CUDA", "PTX") if place[0] == _CUDA else ("HIP",):
            if not Device[name := f"{kind}:{place[1]}"].why_absent:
                return Device.canonicalize(name)
    return Device.DEFAULT


def is_pytorch_tensor(value: object) -> bool:
    return hasattr(value, "__torch_function__") and hasattr(value, "resolve_neg")


def check_pytorch_tensor(x: Any) -> None:
    if x.is_meta or str(x.dtype) not in PYTORCH_DTYPES:
        raise TypeError(f"a Tensor cannot hold PyTorch's {x.dtype} on {x.device}")


class Exchange(TensorBase):
    _doors: ClassVar[Any]  # from uopc._numpy_protocols

    @classmethod
    def _from_pytorch(cls: type[T], x: Any, device: str) -> T:
        """Its value, in memory that may still be PyTorch's."""
        check_pytorch_tensor(x)
        # DLPack has no word for gradients, sparse layouts or a pending negation.
        return cls.from_dlpack(x.detach().to_dense().resolve_neg(), device)

    @classmethod
    def from_blob(
        cls: type[T],
        ptr: int,
        shape: int | Sequence[int],
        *,
        dtype: DTypeLike | None = None,
        device: str | None = None,
    ) -> T:
        """A tensor that reads row-major host memory at an address, and never writes to it.

        The memory must outlast all that is computed from it lazily. On a GPU, this is a copy.
        """
        import ctypes

        cls.__new__(cls)._refuse_replay()
        chosen = dtypes.default_float if dtype is None else to_dtype(dtype)
        sizes, address = checked_shape(gathered(shape, ())), operator.index(ptr)
        length = math.prod(sizes) * chosen.itemsize
        if length and not _FIRST_ADDRESS <= address <= sys.maxsize - length:
            raise ValueError(f"there cannot be {length} bytes at the address {address:#x}")
        memory = (ctypes.c_char * length).from_address(address) if length else b""
        array = np.frombuffer(memory, storage_type(chosen)).reshape(sizes)
        return cls._over_array(array, Device.canonicalize(device), chosen)

    @classmethod
    def from_dlpack(cls: type[T], x: Any, device: str | None = None) -> T:
        """A tensor that reads the memory of another library's array, and never writes to it.

        An array on a CUDA or ROCm GPU stays there by default. On another device, it is a copy.
        """
        if not hasattr(x, "__dlpack__"):
            raise TypeError(f"a {type(x).__name__} does not offer DLPack")
        kind, index = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else _DLPACK_CPU
        device = device_at((kind, index)) if device is None else device
        if kind in OWN_STREAM and _core.dlpack_device(device) == (kind, index):
            try:
                capsule = x.__dlpack__(stream=OWN_STREAM[kind], max_version=(1, 0))
            except TypeError:  # it is from before DLPack 1
                capsule = x.__dlpack__(stream=OWN_STREAM[kind])
            tensor: T = _core.import_dlpack(cls, capsule, device)
            return tensor
        producer = _Producer(x, {} if kind in _HOST_READS else {"dl_device": _DLPACK_CPU})
        array = x if isinstance(x, np.ndarray) else np.from_dlpack(producer)
        return cls._over_array(array, Device.canonicalize(device), producer.dtype)

    def _exported(self: T, copy: bool | None, refusal: type[Exception]) -> np.ndarray[Any, Any]:
        array = self._as_array(copy is not False)
        if array is None:
            raise refusal(f"this tensor of shape {self.shape} on {self.device} needs a copy")
        return array.copy() if copy else array

    def _host_capsule(
        self: T, max_version: tuple[int, int] | None, copy: bool | None, prefers_dense: bool
    ) -> Any:
        is_versioned = max_version is not None and max_version[0] >= 1
        array = self._exported(False if copy is False else None, BufferError)
        is_copied = self._as_array(False) is None
        is_awkward = (
            min(array.strides, default=0) < 0  # which neither PyTorch nor JAX can take
            or (prefers_dense and not _is_dense(array))
            or not (is_versioned or array.flags.writeable)  # only a version has the flag for that
            or type(self.device) is FileDevice  # PyTorch ignores the flag, and a write would crash
        )
        if not is_copied and (is_awkward if copy is None else copy):
            array, is_copied = array.copy(), True
        capsule = array.__dlpack__(max_version=max_version)
        if self.dtype in _ML_NAMES:
            _core.relabel_dlpack(capsule, self.dtype)
        if is_copied:
            _core.flag_dlpack_as_copied(capsule)
        return capsule

    def _gpu_capsule(self: T, stream: int | None, is_versioned: bool, copy: bool | None) -> Any:
        kind, _ = _core.dlpack_device(self.device)
        if stream is not None and (operator.index(stream) < -1 or stream in _NO_STREAMS[kind]):
            raise ValueError(f"{stream} is not a stream of {self.device}")
        # JAX takes only dense arrays, and nothing here tells it from other consumers.
        capsule = None if copy else _core.export_dlpack(self, is_versioned, copy is None)
        if capsule is None and copy is not False:
            fresh = self.detach().clone()
            capsule = _core.export_dlpack(fresh, is_versioned, True)
            _core.flag_dlpack_as_copied(capsule)
        if capsule is None:
            raise BufferError(f"this tensor of shape {self.shape} on {self.device} needs a copy")
        if stream not in (None, -1, OWN_STREAM[kind]):
            Device[self.device].synchronize()
        return capsule

    def __dlpack__(
        self: T,
        *,
        stream: int | EllipsisType | None = ...,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | EllipsisType | None = ...,
        copy: bool | None = None,
    ) -> Any:
        own = _core.dlpack_device(self.device)
        if dl_device is None and stream is ...:
            dl_device = _DLPACK_CPU  # NumPy asks so, and can read nothing else
        place = own if dl_device is None or dl_device is ... else tuple(dl_device)
        if place == own != _DLPACK_CPU:
            is_versioned = max_version is not None and max_version[0] >= 1
            return self._gpu_capsule(None if stream is ... else stream, is_versioned, copy)
        if place != _DLPACK_CPU:
            raise BufferError(f"a tensor on {self.device} cannot go to DLPack's device {dl_device}")
        if stream not in (None, ...):
            raise ValueError(f"host memory has no streams, so stream must be None, not {stream!r}")
        # JAX refuses gaps and repeats. Unlike NumPy and PyTorch, it names a stream for the host.
        return self._host_capsule(max_version, copy, prefers_dense=stream is None)

    def __dlpack_device__(self: T) -> tuple[int, int]:
        return _core.dlpack_device(self.device)

    def __array__(self: T, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        array = self._exported(copy, ValueError)
        array.flags.writeable = bool(copy)
        if self.dtype in _ML_NAMES:
            array = array.view(getattr(importlib.import_module("ml_dtypes"), _ML_NAMES[self.dtype]))
        return np.asarray(array, dtype, copy=False if copy is False else None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc in _REFLECTED and not kwargs and args[1] is self:
            is_array = type(args[0]) is np.ndarray or isinstance(args[0], np.generic)
            if is_array and args[0].dtype.kind in "biufV":
                # A scalar that is compared has been made an array by now.
                left = args[0][()] if _REFLECTED[ufunc][2] != "r" else args[0]
                return getattr(self, _REFLECTED[ufunc])(left)
        return Exchange._doors.ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Exchange._doors.function(function, args, kwargs)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return Exchange._doors.namespace(api_version)

    def data(self: T) -> memoryview:
        """The elements as a read-only memoryview of this shape, in row-major order."""
        return memoryview(self.contiguous())  # type: ignore[arg-type]

    def item(self: T) -> ConstType:
        """The one element, as a Python number."""
        if math.prod(map(_bound, self.shape)) != 1:
            raise TensorError(f"a tensor of shape {self.shape} is not one number")
        value: ConstType = in_standard_float_mode(self.numpy().item)
        return value

    def __float__(self: T) -> float:
        return float(self.item())

    def __complex__(self: T) -> complex:
        return complex(self.item())

    def __int__(self: T) -> int:
        return int(self.item())

    def tolist(self: T) -> Any:
        """The value as nested lists."""
        return in_standard_float_mode(self.numpy().tolist)

    def __reduce__(self: T) -> tuple[Any, ...]:
        from uopc._pickle import load_tensor

        device = Device.canonicalize(self.device)  # a file's elements are stored, and not its name
        fields = (self._exported(None, ValueError), self.dtype, device, self.requires_grad)
        return load_tensor, (1, type(self), *fields, self.grad), vars(self) or None

    def _shown_values(self: T, prefix: str) -> str:
        """Of a large tensor, only what is shown leaves the device."""
        shape = [_bound(size) for size in self.shape]
        is_long = math.prod(shape) > np.get_printoptions()["threshold"]
        shown = self.detach()
        for axis, size in enumerate(shape):
            if is_long and size > 2 * _EDGE_ITEMS:
                ends = [*range(_EDGE_ITEMS), *range(size - _EDGE_ITEMS - 1, size)]
                shown = shown[(slice(None),) * axis + (ends,)]
        limits: Any = {"threshold": 0, "edgeitems": _EDGE_ITEMS} if is_long else {}
        return np.array2string(shown._alias().numpy(), separator=", ", prefix=prefix, **limits)

    def __repr__(self: T) -> str:
        prefix = f"{type(self).__name__}("
        try:
            values = self._shown_values(prefix)
        except (JitError, ValueError):  # while TinyJit records, or if a Variable has no value
            values = "..."
        shape = ", ".join(n.render() if isinstance(n, UOp) else str(n) for n in self.shape)
        details = (
            f"shape=({shape}{',' * (self.ndim == 1)}), dtype={self.dtype}, device={self.device!r}"
        )
        gap = "\n" + " " * len(prefix) if "\n" in values else " "
        return (
            f"{prefix}{values},{gap}{details}{', requires_grad=True' * bool(self.requires_grad)})"
        )


def _bound(size: int | UOp) -> int:
    return sym_infer(size, None) if isinstance(size, UOp) else size
