"""Turns the lines of ops.table into workloads."""

from __future__ import annotations

import ast
import re
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from timing import Array, Run, Workload, tensors_in
from workloads import Lazy, functional, sizes, torch

uopc, ml_dtypes = Lazy("uopc"), Lazy("ml_dtypes")

LIBRARIES = "uopc", "PyTorch", "NumPy"
HOST_OPERANDS = "array", "random"  # which every library gets as they are drawn
UPDATE = r"(\[.*\] \W?=| \W=|\.(assign|replace|requires_grad))"  # after an operand's name
Sizes = tuple[tuple[str, int], ...]

COMPARISONS: dict[str, dict[str, Any]] = {
    "values": {},
    "magnitudes": {"compared": np.abs},
    "moments": {"compared": lambda x: np.array([x.mean(), x.std()]), "tolerance": 0.25},
}


class Line(NamedTuple):
    code: dict[str, str]  # by library
    operands: dict[str, str]  # how each is drawn
    all_sizes: list[Sizes]
    has_backward: bool
    comparison: str


def names_in(code: str) -> list[str]:
    return [node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)]


def read_table() -> tuple[list[Line], dict[str, str]]:
    """The ops, and the reason for each method that is not timed."""
    lines, untimed, draws, settings = [], {}, {}, {"compare": ["values"]}
    for text in Path(__file__).with_name("ops.table").read_text().splitlines():
        first, *rest = re.split(r" {2,}", text)
        if first in ("sizes", "passes", "compare"):
            settings[first] = rest
        elif first in ("let", "untimed"):
            (draws if first == "let" else untimed).update(dict.fromkeys(rest[0].split(), rest[1]))
        elif first and not first.startswith("#"):
            columns = zip(LIBRARIES, (first, *rest), strict=False)
            code = {name: first if cell == "=" else cell for name, cell in columns if cell != "-"}
            used = names_in("\n".join(code.values()))
            names, *cases = (cell.split(", ") for cell in settings["sizes"])
            operands = {name: draws[name] for name in used if name in draws}
            all_sizes = [tuple(zip(names, map(int, case), strict=True)) for case in cases]
            has_backward = settings["passes"] == ["both"]
            lines.append(Line(code, operands, all_sizes, has_backward, *settings["compare"]))
    return lines, untimed


@lru_cache(maxsize=32)
def drawn(name: str, code: str, lengths: Sizes) -> Any:
    random = np.random.default_rng(zlib.crc32(name.encode()))

    def positive_definite(size: int) -> Array:
        root = random.standard_normal((size, 2 * size), np.float32)
        return root @ root.T / size

    generators = {
        "normal": lambda *shape: random.standard_normal(shape, np.float32),
        "uniform": lambda low, high, *shape: random.uniform(low, high, shape).astype(np.float32),
        "integers": lambda low, high, *shape: random.integers(low, high, shape),
        "positive_definite": positive_definite,
    }
    return eval(code, {"np": np, "ml_dtypes": ml_dtypes, **generators, **dict(lengths)})


def function_of(code: str, parameters: list[str], names: dict[str, Any]) -> Callable[..., Any]:
    last = ast.parse(code).body[-1]
    target = re.match(r"\w*", ast.unparse(last))[0]
    body = f"return {code}" if isinstance(last, ast.Expr) else f"{code}; return {target}"
    exec(f"def op({', '.join(parameters)}): {body}", names)
    return names["op"]


def own_copy(library: str, value: Array | list[Array], requires_grad: bool = False) -> Any:
    if isinstance(value, list):
        return [own_copy(library, piece, requires_grad) for piece in value]
    if library == "NumPy":
        return value.copy()
    requires_grad = requires_grad and "float" in value.dtype.name
    if library == "uopc":
        return uopc.Tensor(value, requires_grad=requires_grad or None).realize()
    if value.dtype.name == "bfloat16":
        return torch.tensor(value.astype(np.float32)).bfloat16().requires_grad_(requires_grad)
    return torch.tensor(value, requires_grad=requires_grad)


@lru_cache(maxsize=32)
def shared_copy(library: str, name: str, code: str, lengths: Sizes, requires_grad: bool) -> Any:
    """For the cases that leave it unchanged, since new memory takes longer than most ops."""
    return own_copy(library, drawn(name, code, lengths), requires_grad)


def realizing(run: Run) -> Run:
    def realized() -> Any:
        result = run()
        if type(result) is tensor:
            return result.realize()
        if type(tensors_in(result)[0]) is tensor:
            tensor.realize(*result)
        return result

    tensor = uopc.Tensor
    return realized


def with_gradients(library: str, forward: Run, leaves: list[Any]) -> Run:
    """They are stored densely, as backward() would store them."""
    first = tensors_in(forward())[0]
    seed = shared_copy(library, "seed", f"np.asarray(normal(*{tuple(first.shape)}))", (), False)
    seed = seed.cast(first.dtype).realize() if library == "uopc" else seed.to(first.dtype)

    def in_uopc() -> Any:
        results = tensors_in(forward())
        gradients = results[0].gradient(*leaves, gradient=seed)
        results = (*results, *[gradient.contiguous() for gradient in gradients])
        uopc.Tensor.realize(*results)
        return results

    def in_pytorch() -> Any:
        results = tensors_in(forward())
        gradients = torch.autograd.grad(results[0], leaves, seed)
        return (*results, *[gradient.contiguous() for gradient in gradients])

    return in_uopc if library == "uopc" else in_pytorch


def program(library: str, line: Line, lengths: Sizes, is_backward: bool) -> Run:
    names = {"np": np, **dict(lengths)}
    if library == "uopc":
        names["Tensor"] = uopc.Tensor
    elif library == "PyTorch":
        names.update(torch=torch, F=functional)
    function = function_of(line.code[library], list(line.operands), names)
    operands, leaves = [], []
    for name, code in line.operands.items():
        value = drawn(name, code, lengths)
        if re.match(name + UPDATE, line.code["uopc"]):
            value = own_copy(library, value)
        elif name not in HOST_OPERANDS:
            value = shared_copy(library, name, code, lengths, is_backward and name[-1] != "_")
            leaves += [x for x in tensors_in(value) if is_backward and x.requires_grad]
        operands.append(value)
    run = partial(function, *operands)
    if is_backward:
        return with_gradients(library, run, leaves)
    return realizing(run) if library == "uopc" else run


def workloads_of(line: Line) -> Iterator[Workload]:
    is_narrow = any("float16" in code for code in (*line.operands.values(), line.code["uopc"]))
    tolerance = 2e-2 if is_narrow or ".half(" in line.code["uopc"] else 1e-3
    fields = {"tolerance": tolerance, "peers_leeway": 1, **COMPARISONS[line.comparison]}
    for is_backward in (False, True)[: 1 + line.has_backward]:
        libraries = [name for name in line.code if not (is_backward and name == "NumPy")]
        for lengths in line.all_sizes:
            name = f"{line.code['uopc']}{', backward' * is_backward}: "
            name += sizes(*dict(lengths).values())
            sides = {each: partial(program, each, line, lengths, is_backward) for each in libraries}
            yield Workload(name, sides, libraries[1] if libraries[1:] else None, **fields)


LINES, UNTIMED = read_table()
WORKLOADS = [workload for line in LINES for workload in workloads_of(line)]
