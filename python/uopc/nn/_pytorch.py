"""PyTorch's checkpoints: a pickle whose tensors are views of storages that lie beside it."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Callable
from typing import IO, Any, cast

from uopc._tensor.exchange import PYTORCH_DTYPES
from uopc._tensor.files import checked_shape
from uopc.dtype import DType, dtypes
from uopc.nn._bytes import (
    ByteOrder,
    Bytes,
    Source,
    TensorIO,
    UnknownDTypeError,
    bytes_of,
    counts,
    loaded,
    part,
    reading,
)
from uopc.nn._members import Zip, check_inflation, is_plain_tar, tar_members
from uopc.nn._unpickle import Placeholder, Table, Unpickler
from uopc.tensor import Tensor

_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_HARMLESS_PICKLE = 1 << 20  # bytes; a pickle is far slower to read than a storage
_STORAGES = {
    "BoolStorage": dtypes.bool,
    "CharStorage": dtypes.int8,
    "ByteStorage": dtypes.uint8,
    "UntypedStorage": dtypes.uint8,
    "ShortStorage": dtypes.int16,
    "IntStorage": dtypes.int32,
    "LongStorage": dtypes.int64,
    "HalfStorage": dtypes.float16,
    "BFloat16Storage": dtypes.bfloat16,
    "FloatStorage": dtypes.float32,
    "DoubleStorage": dtypes.float64,
}


def _dtype_of(kind: Any) -> DType:
    """Of a dtype or a class of storage."""
    if isinstance(kind, DType):
        return kind
    if (name := kind.pickled_name.rpartition(".")[2]) not in _STORAGES:
        raise UnknownDTypeError(f"the checkpoint has a {kind.pickled_name}, which has no dtype")
    return _STORAGES[name]


def _strided(storage: Any, offset: Any, shape: Any, strides: Any) -> Tensor:
    """Reads the storage's memory, so that neither shared nor repeated elements take more."""
    if not isinstance(storage, Tensor) or storage.ndim != 1:
        raise ValueError("a tensor's storage is not one")
    shape, strides = checked_shape(counts(shape, "a shape")), counts(strides, "a stride")
    (offset,) = counts([offset], "an offset")
    if 0 in shape:
        return Tensor.empty(shape, dtype=storage.dtype)
    if offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) >= len(storage):
        raise ValueError(
            f"a view of shape {shape} with the strides {strides} and the offset {offset} is "
            f"outside its storage of {len(storage)} elements"
        )
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -strides[axis])
    sizes, steps = [shape[axis] for axis in order], [strides[axis] for axis in order]
    if steps == [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]:
        view = storage[offset : offset + math.prod(sizes)].reshape(sizes)
    else:
        view = storage[offset:]
        for at, (size, step) in enumerate(zip(sizes, steps, strict=True)):
            inner = zip(sizes[at + 1 :], steps[at + 1 :], strict=True)
            span = 1 + sum((n - 1) * stride for n, stride in inner)
            view = view[..., : (size - 1) * step + span].unfold(-1, span, step)
        view = view.reshape(sizes)
    view = view.permute([order.index(axis) for axis in moving])
    view = view.reshape([size if axis in moving else 1 for axis, size in enumerate(shape)])
    return Tensor(view.expand(shape))  # no longer a view, so tensors change apart


def _tensor_v2(
    storage: Any, offset: Any, shape: Any, strides: Any, *flags_and_hooks: Any
) -> Tensor:
    tensor = _strided(storage, offset, shape, strides)
    bits = flags_and_hooks[2] if len(flags_and_hooks) > 2 else None
    return -tensor if bits and bits.get("neg") else tensor


def _first(data: Any = NotImplemented, *rest: Any) -> Any:
    return data


def _unpickled(
    stream: IO[bytes], file: Tensor, persistent: Callable[[Any], Any], order: ByteOrder = "<"
) -> Any:
    storages: dict[int, Any] = {}
    retyped: dict[tuple[int, DType], Tensor] = {}

    def noted(identity: Any) -> Any:
        storage = persistent(identity)
        return storages.setdefault(id(storage), storage)

    def tensor_v3(storage: Any, *args: Any) -> Tensor:
        """The newer dtypes have storages of bytes."""
        *layout, wants_gradient, hooks, kind = args[:6]
        if id(storage) not in storages:
            raise ValueError("a tensor's storage is not one")
        if (key := (id(storage), dtype := _dtype_of(kind))) not in retyped:
            data = storage.numpy().view("u1")
            count = data.size // dtype.itemsize
            retyped[key] = loaded(file, data[: count * dtype.itemsize], dtype, (count,), order)
        return _tensor_v2(retyped[key], *layout, wants_gradient, hooks, *args[6:])

    def subclass(rebuild: Any, kind: Any, args: Any, state: Any) -> Any:
        name = rebuild.pickled_name
        return tensors[name](*args) if name in tensors else NotImplemented

    tensors: Table = {
        "torch._utils._rebuild_tensor": _tensor_v2,
        "torch._utils._rebuild_tensor_v2": _tensor_v2,
        "torch._utils._rebuild_tensor_v3": tensor_v3,
    }
    calls: Table = {
        **tensors,
        "torch._tensor._rebuild_from_type": subclass,
        "torch._tensor._rebuild_from_type_v2": subclass,
        "torch._utils._rebuild_parameter": _first,
        "torch._utils._rebuild_parameter_with_state": _first,
        "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
        "torch.nn.parameter.Parameter": _first,
        "torch.Size": lambda sizes: counts(sizes, "a size"),
        "torch.device": _device,
    }
    # Before PyTorch 0.4, these were objects whose state began with a tensor.
    variables = "torch.nn.parameter.Parameter", "torch.autograd.variable.Variable"
    builds = dict.fromkeys(variables, lambda args, state: state[0])
    return Unpickler(stream, noted, PYTORCH_DTYPES, calls, builds).load()


def _device(kind: Any, *index: Any) -> str:
    return ":".join([kind, *map(str, counts(index, "a device's index"))])


def _name(key: Any) -> str:
    if not isinstance(key, str | int) or len(name := str(key)) > 1000:
        raise ValueError("a storage's key is not a name")
    return name


def _load_zip(file: Tensor) -> Any:
    archive = Zip(file)
    pickles = [name for name in archive.members if name.partition("/")[2] == "data.pkl"]
    if not pickles:
        raise ValueError("it is a zip archive without a data.pkl")
    folder = pickles[0].removesuffix("data.pkl")
    if folder + "constants.pkl" in archive.members:
        raise ValueError(
            "it is a TorchScript archive, which is code: save its state_dict() instead"
        )

    def record(name: str) -> Bytes:
        if folder + name not in archive.members:
            raise ValueError(f"it lacks {folder}{name}")
        return archive.read(archive.members[folder + name])

    byte_order = (
        record("byteorder").tobytes() if folder + "byteorder" in archive.members else b"little"
    )
    if byte_order not in (b"little", b"big"):
        raise ValueError(f"its byte order is {byte_order[:20]!r}")
    order: ByteOrder = "<" if byte_order == b"little" else ">"
    storages: dict[str, Tensor] = {}

    def storage(identity: Any) -> Tensor:
        _, kind, key, _, count = identity
        dtype, key = _dtype_of(kind), _name(key)
        if key not in storages:
            shape = counts([count], "a storage's size")
            storages[key] = loaded(file, record(f"data/{key}"), dtype, shape, order)
        return _checked(storages[key], dtype)

    member = archive.members[pickles[0]]
    check_inflation(member.file_size, member.compress_size, _HARMLESS_PICKLE)
    return _unpickled(io.BytesIO(record("data.pkl").data), file, storage, order)


def _checked(storage: Tensor, dtype: DType) -> Tensor:
    if len(storage) and storage.dtype is not dtype:
        raise ValueError(f"one storage is both {storage.dtype} and {dtype}")
    return storage if storage.dtype is dtype else storage.cast(dtype)


def _stream(file: Tensor) -> IO[bytes]:
    """Not buffered, since a buffer is allocated for whatever length the file claims."""
    return cast(IO[bytes], TensorIO(file))


def _read_storage(file: Tensor, stream: IO[bytes], dtype: DType) -> Tensor:
    """A count, and then as many elements."""
    data, start = bytes_of(file), stream.tell() + 8
    count = int.from_bytes(part(data, start - 8, 8, "a storage's size").tobytes(), "little")
    elements = part(data, start, count * dtype.itemsize, "a storage")
    stream.seek(start + elements.size)
    return loaded(file, elements, dtype, (count,))


def _piece(storage: Tensor, offset: Any, count: Any) -> Tensor:
    return _strided(storage, offset, (count,), (1,))


def _load_legacy(file: Tensor) -> Any:
    stream = _stream(file)
    try:
        magic = Unpickler(stream).load()
    except (ValueError, IndexError):
        magic = None
    if type(magic) is not int or magic != _LEGACY_MAGIC:
        raise ValueError("it does not begin like a file from torch.save")
    if (version := Unpickler(stream).load()) != _LEGACY_VERSION:
        raise ValueError(f"it is in PyTorch's format {_name(version)}, not {_LEGACY_VERSION}")
    Unpickler(stream).load()  # describes the machine, but storages are little-endian on any
    start, kinds = stream.tell(), {}

    def note(identity: Any) -> Any:
        if identity[0] == "module":  # a class, with its source code
            return identity[1]
        kinds[_name(identity[2])] = _dtype_of(identity[1])
        return Placeholder("storage")

    def storage(identity: Any) -> Any:
        if identity[0] == "module":
            return identity[1]
        _, kind, key, _, _, view = identity
        if _name(key) not in storages:
            raise ValueError(f"it lacks the storage {key}")
        whole = _checked(storages[_name(key)], _dtype_of(kind))
        return whole if view is None else _piece(whole, *view[1:])

    # The storages follow the pickle, and only the pickle tells how wide their elements are.
    Unpickler(stream, note).load()
    keys = Unpickler(stream).load()
    storages = {_name(key): _read_storage(file, stream, kinds[_name(key)]) for key in keys}
    stream.seek(start)
    return _unpickled(stream, file, storage)


def _load_tar(file: Tensor) -> Any:
    """The format of PyTorch 0.1, in which torchvision's first weights still are."""
    members, found = tar_members(file), {}
    if not {"storages", "tensors", "pickle"} <= members.keys():
        raise ValueError("it is a tar archive, but not of a checkpoint")
    stream = _stream(members["storages"])
    for _ in range(Unpickler(stream).load()):
        key, _, kind = Unpickler(stream).load()
        found[_name(key)] = _read_storage(members["storages"], stream, _dtype_of(kind))
    for key, whole, offset, count in Unpickler(stream).load():
        found[_name(key)] = _piece(found[_name(whole)], offset, count)
    stream = _stream(members["tensors"])
    for _ in range(Unpickler(stream).load()):
        key, storage, _ = Unpickler(stream).load()
        (rank,) = struct.unpack("<B7x", stream.read(8))
        *numbers, offset = struct.unpack(f"<{2 * rank + 1}q", stream.read(16 * rank + 8))
        found[_name(key)] = _strided(found[_name(storage)], offset, numbers[:rank], numbers[rank:])

    def saved(identity: Any) -> Any:
        return identity[0] if isinstance(identity, tuple) else found[_name(identity)]

    return _unpickled(_stream(members["pickle"]), file, saved)


def torch_load(t: Source) -> Any:
    """What `torch.save` wrote, with its tensors read into the memory of the default device.

    It needs no PyTorch, and runs no code from the file: an object of a class that it does not know
    becomes a `Placeholder`.
    """
    with reading(t, "a PyTorch checkpoint") as file:
        if bytes_of(file)[:2].tobytes() == b"PK":
            return _load_zip(file)
        is_pickle = bytes_of(file)[:1].tobytes() == b"\x80"
        return _load_tar(file) if is_plain_tar(file) and not is_pickle else _load_legacy(file)
