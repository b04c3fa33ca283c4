"""Writing a function, a Func or an ONNX model as C. See docs/export.rst."""

from __future__ import annotations

import inspect
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uopc import _core
from uopc._core import JitError
from uopc._trees import children_of, leaves_of, rebuilt
from uopc.func import Func
from uopc.ops import UOp
from uopc.tensor import Tensor


class Files(NamedTuple):
    """The paths that were written."""

    source: Path
    header: Path
    weights: Path


class Exportable(NamedTuple):
    """A function, with examples of its arguments and their names."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    names: Sequence[str]


def _of_function(function: Callable[..., Any], arguments: Sequence[Any]) -> Exportable:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a builtin may have none
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return Exportable(function, arguments, [*names, *[""] * len(arguments)][: len(arguments)])


def _of_func(func: Func, examples: Sequence[Any], shape: Any) -> Exportable:
    found = sorted(func._params(), key=lambda pair: pair[0]._serial)
    params = [param for param, _ in found]
    names = [param.name for param in params]
    if examples and len(examples) != len(params):
        raise TypeError(f"{func!r} needs an example for each of {names}, not {len(examples)}")
    tensors = []
    for param, value in zip(params, examples or [value for _, value in found], strict=True):
        if value is None:
            raise ValueError(f"the input {param.name!r} has no example, and has not been set")
        tensors.append(value if isinstance(value, Tensor) else param._as_tensor(value))

    def function(shape: Any, *inputs: Tensor) -> dict[str, Any]:
        for param, value in zip(params, inputs, strict=True):
            param.set(value)  # only for the recording
        return {func.name: func.tensor(shape)}

    return Exportable(function, [shape, *tensors], ["", *names])


def _named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    children = children_of(tree)
    if children is None:
        yield name.encode("ascii", "replace").decode().replace("\0", " "), tree
    for key, child in children or ():
        label = tree._fields[key] if hasattr(tree, "_fields") else key
        yield from _named_leaves(f"{name} {label}" if name or isinstance(label, str) else "", child)


def _contents(exported: Exportable, name: str) -> tuple[bytes, bytes, bytes]:
    function, arguments, names = exported
    leaves = [x for pair in zip(names, arguments, strict=True) for x in _named_leaves(*pair)]
    # New Tensors, since an example may be given twice, or be a weight too.
    tensors = [
        (label, value.detach().clone() if isinstance(value, Tensor) else Tensor(value))
        for label, value in leaves
        if isinstance(value, Tensor | np.ndarray)
    ]

    refusals: list[JitError] = []

    def call(*stand_ins: Tensor) -> list[tuple[str, Any]]:
        rest, given = iter(stand_ins), list(arguments)
        values = (next(rest) if isinstance(x, Tensor | np.ndarray) else x for x in leaves_of(given))
        try:
            results = list(_named_leaves("", function(*rebuilt(given, values))))
        except JitError as error:
            refusals.append(error)  # the recording raises its own, which cannot say where
            raise
        for _, result in results or [("", None)]:
            if not isinstance(result, Tensor):
                raise TypeError(f"the function must return Tensors, not {type(result).__name__}")
        return results

    sizes = [value for _, value in leaves if isinstance(value, UOp)]
    try:
        return _core.export(call, tensors, sizes, next(_named_leaves(name, 0))[0])
    except JitError as error:
        first = [*refusals, error][0]
        message = str(first).replace("a replay cannot", "exported code cannot")
        raise JitError(message).with_traceback(first.__traceback__) from None


def _write(files: Files, contents: Sequence[bytes]) -> None:
    """Replaces all of the files, or leaves them as they were."""
    with tempfile.TemporaryDirectory(prefix=".uopc-", dir=files.source.parent) as folder:
        moves = [
            (path, Path(folder, f"new{i}"), Path(folder, f"old{i}")) for i, path in enumerate(files)
        ]
        for (path, new, _), content in zip(moves, contents, strict=True):
            if path.is_dir():
                raise IsADirectoryError(f"cannot write {path}, which is a folder")
            with open(new, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, new)
        try:
            # Even if the process is killed, old files and new ones are never there together.
            for path, _, old in moves:
                if os.path.lexists(path):
                    os.replace(path, old)
            for path, new, _ in moves:
                os.replace(new, path)
        except BaseException:
            for path, new, old in moves:
                if os.path.lexists(old):
                    os.replace(old, path)
                elif not new.exists():
                    path.unlink()
            raise


def export(
    function: Callable[..., Any] | Func | str | bytes | os.PathLike[str],
    *example_arguments: Any,
    path: str | os.PathLike[str],
    name: str | None = None,
    shape: Sequence[int | UOp] | None = None,
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
) -> Files:
    """Writes a function of Tensors, a Func or an ONNX model as C, and returns the three paths.

    Those are `path` with .c, .h and .weights. The names in the header start with `name`, or else
    with that of the files. `shape` is that of a Func's result. `sizes` gives each named axis of an
    ONNX model a length, or the least and the most that it may have at run time.
    """
    stem = os.fspath(path).removesuffix(".c")
    if os.path.basename(stem) in ("", ".", ".."):
        raise ValueError(f"the path {os.fspath(path)!r} must end with a name for the files")
    files = Files(*(Path(stem + suffix) for suffix in (".c", ".h", ".weights")))
    if not files.source.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(files.source.parent)!r}")
    if not isinstance(name, str | None):
        raise TypeError(f"the name must be a str, not {type(name).__name__}")
    is_model = not isinstance(function, Func) and not callable(function)
    if shape is not None and not isinstance(function, Func):
        raise TypeError("only a Func takes a shape")
    if sizes and not is_model:
        raise TypeError("only an ONNX model takes sizes: give the examples bound Variables")
    if isinstance(function, Func):
        exported = _of_func(function, example_arguments, shape)
    elif callable(function):
        exported = _of_function(function, example_arguments)
    elif isinstance(function, str | bytes | os.PathLike):
        from uopc.onnx._export import exportable

        run, inputs = exportable(function, example_arguments, sizes or {})
        exported = Exportable(run, [inputs], [""])
    else:
        raise TypeError(
            f"expected a function, a Func or an ONNX file, not {type(function).__name__}"
        )
    _write(files, _contents(exported, files.source.stem if name is None else name))
    return files
