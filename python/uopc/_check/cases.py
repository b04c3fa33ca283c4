"""The computations that a device is checked with. Each is small enough to interpret."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from uopc import Tensor, TinyJit, Variable, dtypes
from uopc.dtype import DType

Array = np.ndarray[Any, Any]
Function = Callable[..., Tensor]

FLOATS = (dtypes.float32, dtypes.float16, dtypes.bfloat16, dtypes.float64)
INTEGERS = (
    dtypes.int32,
    dtypes.uint8,
    dtypes.int64,
    dtypes.int8,
    dtypes.uint32,
    dtypes.int16,
    dtypes.uint16,
    dtypes.uint64,
)
DTYPES = (*FLOATS, *INTEGERS, dtypes.bool)
_NAMES = "float32 float16 bfloat16 float64 int32 uint8 int64 int8 uint32 int16 uint16 uint64 bool"
NAMES = dict(zip(DTYPES, _NAMES.split(), strict=True))
# The bits of the exponent and of the fraction.
FORMATS = dict(zip(FLOATS, [(8, 23), (5, 10), (8, 7), (11, 52)], strict=True))


@dataclass(frozen=True)
class Case:
    """`function` of tensors of `dtype` that hold `inputs`, on the default device."""

    name: str
    dtype: DType
    function: Function
    inputs: tuple[Array, ...]
    epsilons: float = 0  # the error allowed in a float, relative to it
    is_sum: bool = False  # then that is relative to the largest result, since terms may cancel

    def run(self, device: str) -> Tensor:
        tensors = (Tensor(x, "INTERP").cast(self.dtype).realize() for x in self.inputs)
        return self.function(*(x.to(device).realize() for x in tensors))


def _edges(dtype: DType) -> Array:
    """No subnormals, which a GPU may flush."""
    if dtype is dtypes.bool:
        return np.array([False, True])
    if dtype in INTEGERS:
        limits, bits = np.iinfo(NAMES[dtype]), dtype.itemsize * 8
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, 100, bits - 1, bits, limits.max // 3]
        numbers += [limits.min, limits.min + 1, limits.max - 1, limits.max]
        return np.array([n for n in numbers if n >= limits.min], NAMES[dtype])
    exponent, fraction = FORMATS[dtype]
    bias, epsilon = 2 ** (exponent - 1) - 1, 2.0**-fraction
    sizes = [0, 0.1, 0.5, 1, 1 + epsilon, 2.5, 3, 10.7, 300, 40000, np.inf]
    sizes += [2.0 ** (1 - bias), 2.0**bias * (2 - epsilon)]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan])


def _pairs(dtype: DType) -> tuple[Array, Array]:
    edges = _edges(dtype)
    return np.repeat(edges, len(edges)), np.tile(edges, len(edges))


def _ops() -> Iterator[Case]:
    for dtype in DTYPES:
        binary, unary = "add mul lt eq maximum", ""
        if dtype in FLOATS:
            binary += " sub truediv fmod minimum"
            unary = "neg abs sqrt reciprocal trunc floor round isnan"
        elif dtype in INTEGERS:
            binary += " sub floordiv mod idiv fmod lshift rshift and_ or_ xor"
            unary = "neg abs clz popcount"
        for name in binary.split():
            function = getattr(operator, name, None) or getattr(Tensor, name)
            yield Case(name, dtype, function, _pairs(dtype))
        for name in unary.split():
            yield Case(name, dtype, getattr(Tensor, name), (_edges(dtype),))
        yield Case("where", dtype, lambda x, y: (x < y).where(x, y), _pairs(dtype))


def _functions() -> Iterator[Case]:
    for dtype in FLOATS:
        values = np.concatenate([_edges(dtype), np.linspace(-9, 9, 101)])
        epsilons = 8 if dtype.itemsize > 2 else 1
        for name in "exp exp2 log log2 sin cos tanh sigmoid erf asin atan".split():
            yield Case(name, dtype, getattr(Tensor, name), (values,), epsilons)
        yield Case("pow", dtype, operator.pow, _pairs(dtype), min(epsilons, 2))


def _casts() -> Iterator[Case]:
    for source, to in itertools.permutations(DTYPES, 2):
        edges = _edges(source)
        yield Case(f"cast to {NAMES[to]}", source, partial(Tensor.cast, dtype=to), (edges,))
        if source in FLOATS and to in INTEGERS and source.itemsize == to.itemsize:
            bitcast = partial(Tensor.bitcast, dtype=to)
            yield Case(f"bitcast to {NAMES[to]}", source, bitcast, (edges[:-1],))


def _on(
    kinds: tuple[DType, ...], name: str, function: Function, *shapes: tuple[int, ...], sums: bool
) -> Iterator[Case]:
    """The function of random inputs of these shapes, in each dtype."""
    random = np.random.default_rng(0)
    for dtype in kinds:
        inputs = tuple(
            random.standard_normal(shape) if dtype in FLOATS else random.integers(-99, 99, shape)
            for shape in shapes
        )
        epsilons = (64 if dtype.itemsize > 2 else 4) if sums else 0
        label = f"{name} of {', '.join('x'.join(map(str, shape)) for shape in shapes)}"
        yield Case(label, dtype, function, inputs, epsilons, sums)


_exact, _summed = partial(_on, sums=False), partial(_on, sums=True)
_SINGLE, _REAL = FLOATS[:1], FLOATS[:2]
_MIXED = (*_REAL, dtypes.int32, dtypes.uint8)


def _reductions() -> Iterator[Case]:
    for shape, axis in ((20011,), 0), ((7, 1030), 1), ((517, 33), 0), ((5, 9, 6), 1):
        yield from _summed(_MIXED, f"sum({axis})", partial(Tensor.sum, axis=axis), shape)
        for name in "max", "argmin":
            function = partial(getattr(Tensor, name), axis=axis)
            yield from _exact(_MIXED[::3], f"{name}({axis})", function, shape)
    for name in "softmax", "var", "layernorm", "logsumexp":
        yield from _summed(_REAL, name, partial(getattr(Tensor, name), axis=1), (9, 300))
    for dtype in FLOATS:
        yield Case("max of edges", dtype, lambda x, y: x.stack(y).max(0), _pairs(dtype))


def _products() -> Iterator[Case]:
    for m, k, n in (64, 64, 64), (33, 47, 65), (1, 300, 70), (5, 128, 96), (4, 2048, 8):
        yield from _summed((*FLOATS, dtypes.int32), "matmul", Tensor.matmul, (m, k), (k, n))
    yield from _summed(_REAL, "split matmul", Tensor.matmul, (8, 4096), (4096, 64))
    yield from _summed(_REAL, "x @ y.mT", lambda x, y: x @ y.transpose(1, 2), *[(3, 32, 24)] * 2)


def _convolutions() -> Iterator[Case]:
    image = (2, 8, 11, 12)
    for name, function, weights in (
        ("padded conv2d", partial(Tensor.conv2d, padding=1), (16, 8, 3, 3)),
        ("strided conv2d", partial(Tensor.conv2d, stride=2, dilation=2), (5, 8, 3, 2)),
        ("depthwise conv2d", partial(Tensor.conv2d, groups=8), (8, 1, 3, 3)),
        ("conv_transpose2d", partial(Tensor.conv_transpose2d, stride=2), (8, 3, 2, 2)),
    ):
        yield from _summed(_REAL, name, function, image, weights)
    yield from _exact(_REAL, "max_pool2d", Tensor.max_pool2d, image)
    yield from _summed(_REAL, "avg_pool2d", Tensor.avg_pool2d, image)


def _attention() -> Iterator[Case]:
    attend = Tensor.scaled_dot_product_attention
    for shape in (1, 2, 64, 32), (2, 1, 37, 16):
        yield from _summed(_REAL, "attention", attend, *[shape] * 3)
        yield from _summed(_REAL, "causal attention", partial(attend, is_causal=True), *[shape] * 3)
    yield from _summed(_REAL, "attention", attend, (1, 2, 1, 32), *[(1, 2, 130, 32)] * 2)


def _scans() -> Iterator[Case]:
    for shape, axis in ((5003,), 0), ((6, 300), 1), ((70, 9), 0):
        yield from _summed(_MIXED, f"cumsum({axis})", partial(Tensor.cumsum, axis=axis), shape)
    yield from _exact(INTEGERS[:1], "cumprod", lambda x: (x | 1).cumprod(1), (4, 40))
    yield from _summed(_SINGLE, "logcumsumexp", lambda x: x.logcumsumexp(1), (4, 40))


def _places(count: int, *shape: int) -> Tensor:
    return Tensor(np.random.default_rng(1).integers(0, count, shape, np.int32))


def _assigned(x: Tensor) -> Tensor:
    x[1::3, 2:] = x[:1, :-2] + 1
    return x


def _indexing() -> Iterator[Case]:
    shape = (13, 37)
    yield from _exact(_MIXED, "rows", lambda x: x[_places(13, 20)], shape)
    yield from _exact(_MIXED, "gather", lambda x: x.gather(1, _places(37, 13, 5)), shape)
    yield from _exact(_MIXED, "scatter", lambda x: x.scatter(1, _places(37, 13, 1), 7), shape)
    yield from _exact(_MIXED, "assign to a slice", _assigned, shape)
    yield from _exact(
        _MIXED, "pad, flip, cat", lambda x: x.pad((1, 2)).flip(0).cat(x, dim=1), shape
    )
    yield from _exact(_MIXED, "transpose", lambda x: x.T.contiguous(), (67, 130))
    yield from _exact(_SINGLE, "masked_select", lambda x: x.masked_select(x > 0), shape)
    yield from _summed(
        _MIXED[::2],
        "scatter_reduce",
        lambda x, y: x.scatter_reduce(1, _places(37, *shape), y, "sum"),
        shape,
        shape,
    )


def _sorting() -> Iterator[Case]:
    yield from _exact(_MIXED, "sort", lambda x: x.sort()[0], (3, 100))
    yield from _exact(_MIXED[::2], "argsort", Tensor.argsort, (257,))
    yield from _exact(_REAL, "topk", lambda x: x.topk(5)[0], (4, 90))


def _seeded(make: Callable[[], Tensor]) -> Tensor:
    Tensor.manual_seed(7)
    return make()


def _random() -> Iterator[Case]:
    for dtype in FLOATS:
        yield Case("rand", dtype, partial(_seeded, partial(Tensor.rand, 1001, dtype=dtype)), ())
    yield Case("randn", dtypes.float32, partial(_seeded, lambda: Tensor.randn(1001)), (), 64, True)
    yield Case("randint", dtypes.int32, partial(_seeded, lambda: Tensor.randint(99, high=50)), ())
    yield Case("randperm", dtypes.int32, partial(_seeded, lambda: Tensor.randperm(50)), ())


def _gradient(function: Function, *inputs: Tensor) -> Tensor:
    first, *others = (x.flatten() for x in function(*inputs).square().sum().gradient(*inputs))
    return first.cat(*others)


def _gradients() -> Iterator[Case]:
    losses: list[tuple[str, Function, list[tuple[int, ...]]]] = [
        ("a layer", lambda x, w: (x @ w).gelu(), [(17, 24), (24, 10)]),
        ("conv2d", lambda x, w: x.conv2d(w, padding=1), [(2, 3, 8, 8), (4, 3, 3, 3)]),
        ("max_pool2d", Tensor.max_pool2d, [(2, 3, 8, 8)]),
        ("cross_entropy", lambda x: x.cross_entropy(_places(10, 12)), [(12, 10)]),
        ("rows", lambda x: x[_places(9, 30)], [(9, 16)]),
        ("attention", Tensor.scaled_dot_product_attention, [(1, 2, 16, 8)] * 3),
    ]
    for name, function, shapes in losses:
        yield from _summed(_SINGLE, f"gradient of {name}", partial(_gradient, function), *shapes)


def _replayed(state: Tensor, steps: Tensor) -> Tensor:
    @TinyJit
    def step(x: Tensor) -> Tensor:
        state.assign(state + (x * 2).contiguous()).realize()
        return state.max(0).realize()

    return Tensor.stack(*(step(x.clone().realize()).clone().realize() for x in steps))


def _over_lengths(function: Function, x: Tensor) -> Tensor:
    step = TinyJit(lambda x, n: function(x[:n]).realize())
    lengths = (Variable("n", 1, 300).bind(n) for n in (5, 300, 1, 129, 64))
    return Tensor.stack(*(step(x, n).clone().realize() for n in lengths))


def _replays() -> Iterator[Case]:
    yield from _exact(_MIXED, "update in place", _replayed, (9, 20), (6, 9, 20))


def _variables() -> Iterator[Case]:
    yield from _summed(_MIXED, "sum of x[:n]", partial(_over_lengths, lambda x: x.sum(0)), (300, 5))
    yield from _summed(
        _REAL, "product of x[:n]", partial(_over_lengths, lambda x: x.T @ x), (300, 8)
    )


TOPICS: dict[str, Callable[[], Iterator[Case]]] = {
    "ops": _ops,
    "functions": _functions,
    "casts": _casts,
    "reductions": _reductions,
    "products": _products,
    "convolutions": _convolutions,
    "attention": _attention,
    "scans": _scans,
    "indexing": _indexing,
    "sorting": _sorting,
    "random": _random,
    "gradients": _gradients,
    "TinyJit": _replays,
    "Variables": _variables,
}
