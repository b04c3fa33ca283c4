"""Calls of Tensor's methods, each with the same computation in NumPy and in PyTorch.

A case is three expressions of the inputs `x`, `y` and `z`. One that is left out is the same as
uopc's. `torch` and `F` are PyTorch and its functional module.
"""

import itertools
import math
import zlib
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    inputs: tuple  # a shape for normal values, or (shape, low, high) for uniform ones
    ours: str
    numpy: str
    torch: str

    def arrays(self):
        random = np.random.default_rng(zlib.crc32(self.ours.encode()))
        drawn = [
            random.uniform(*spec[1:], spec[0])
            if spec and isinstance(spec[0], tuple)
            else random.standard_normal(spec)
            for spec in self.inputs
        ]
        return [array.astype(np.float32).astype(np.float64) for array in drawn]


CASES = []


def case(inputs, ours, numpy=None, torch=None):
    CASES.append(Case(tuple(inputs), ours, numpy or ours, torch or ours))


def evaluate(expression, inputs, **names):
    """The results, as a list."""
    result = eval(expression, {**globals(), **dict(zip("xyz", inputs, strict=False)), **names})
    return list(result) if isinstance(result, tuple | list) else [result]


inf = math.inf
erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, kernel, stride, dilation, padding, fill=0.0):
    x = np.pad(x, [(0, 0)] * (x.ndim - len(kernel)) + padding, constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, range(-len(kernel), 0))
    return view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def conv(x, w, stride, dilation, padding, groups=1):
    count = w.ndim - 2
    parts = np.split(windows(x, w.shape[2:], stride, dilation, padding), groups, 1)
    axes = [1, *range(-count, 0)]
    results = map(np.tensordot, parts, np.split(w, groups), [(axes, axes)] * groups)
    return np.moveaxis(np.concatenate(list(results), -1), -1, 1)


def conv_transposed(x, w, shape, *arguments):
    """By its definition: each element is the product of `x` with the conv of a unit input."""
    units = np.eye(math.prod(shape)).reshape(-1, *shape)
    return np.reshape([(conv(unit, w, *arguments) * x).sum() for unit in units], shape)


def resampled(x, size, align=False):
    old = x.shape[-1]
    at = np.linspace(0, old - 1, size) if align else (np.arange(size) + 0.5) * old / size - 0.5
    return np.apply_along_axis(lambda row: np.interp(at, np.arange(old), row), -1, x)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def sampled(rows, places):
    """Linearly, with zeros around each row."""
    distances = abs(((places + 1) * rows.shape[-1] - 1) / 2 - np.arange(rows.shape[-1]))
    return rows @ np.maximum(1 - distances, 0).mT


def attention(q, k, v, allowed=True, bias=0.0):
    scores = q @ np.swapaxes(k, -1, -2) / np.sqrt(q.shape[-1]) + bias
    return np.nan_to_num(softmax(np.where(allowed, scores, -inf))) @ v


def assigned(x, index, value):
    x = x * 1
    x[index] = value
    return x


def scattered(x, index, values, combine, include_self=True):
    """Along axis 1."""
    result = x.copy()
    for row, column in itertools.product(range(len(index)), range(x.shape[1])):
        given = [values[row, i] for i in np.flatnonzero(index[row] == column)]
        if given:
            result[row, column] = combine([x[row, column]] * include_self + given)
    return result


def newton_schulz(x, steps, params):
    u, s, v = np.linalg.svd(x / (np.linalg.norm(x) + 1e-7), full_matrices=False)
    for _ in range(steps):
        s = sum(p * s ** (2 * i + 1) for i, p in enumerate(params))
    return u * s @ v


def torch_newton_schulz(x, steps, params):
    x = x / (x.norm() + 1e-7)
    for _ in range(steps):
        x = sum(p * (x @ x.T).matrix_power(i) @ x for i, p in enumerate(params))
    return x


def unsigned(u, s, v):
    """What of an SVD does not depend on the signs of its vectors."""
    return u * u, s, v * v, u * s[..., None, :] @ v


M, CUBE, WIDE = (3, 4), (2, 3, 4), ((3, 7), -6, 6)
POSITIVE, UNIT, CHANCE = (M, 0.1, 4), ((3, 7), -0.95, 0.95), (M, 0.05, 0.95)
INDEX = np.array([[0, 3, 3], [2, 1, 2]])
DISTINCT = np.array([[0, 3, 1], [2, 1, 0]])
LABELS = np.array([2, 0, 3])
MASK = np.arange(12).reshape(M) % 3 == 1
SOME_ROWS = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)

# Functions of each element
for name in "abs ceil floor round trunc sign exp exp2 sin cos tan sinh cosh tanh square".split():
    case([WIDE], f"x.{name}()", f"np.{name}(x)")
for name in "sqrt log log2 log10 reciprocal".split():
    case([POSITIVE], f"x.{name}()", f"np.{name}(x)")
for name, domain in dict(
    sin=UNIT, cos=UNIT, tan=WIDE, sinh=WIDE, cosh=(M, 1.1, 9), tanh=UNIT
).items():
    case([domain], f"x.a{name}()", f"np.arc{name}(x)")
case([POSITIVE], "x.rsqrt()", "x**-0.5")
case([WIDE], "x.neg()", "-x")
case([((3, 7), -3, 3)], "x.erf()", "erf(x)")
for power in (0, 1, 2, 3, -2, 13):
    case([M], f"x ** {power}")
for power in (0.5, -0.5, 1.7):
    case([POSITIVE], f"x ** {power}")
case([POSITIVE, (4,)], "x ** y")
case([M], "2.5 ** x")
case([M, (4,)], "x.maximum(y), x.minimum(y)", "np.maximum(x, y), np.minimum(x, y)")
case([M, POSITIVE], "x % y, x.fmod(y)", "x % y, np.fmod(x, y)")
case([M, (4,)], "x.copysign(y)", "np.copysign(x, y)")
case([M, (4,)], "x.logaddexp(y)", "np.logaddexp(x, y)")
case([M, (4,)], "x.atan2(y)", "np.arctan2(x, y)")
case([M], "x.cbrt()", "np.cbrt(x)", "x.sign() * x.abs() ** (1 / 3)")
case([M, (4,)], "x.hypot(y)", "np.hypot(x, y)")
case([M, (4,), CHANCE], "x.lerp(y, z), x.lerp(y, 0.7)", "x + (y - x) * z, x + (y - x) * 0.7")
case([M], "x.clip(-0.5, 0.7), x.clip(None, 0.1), x.clip(0.1, None), x.clip(1, -1)")
case([M], "x.masked_fill(lift(MASK), 2)", "np.where(MASK, 2, x)")

# Activations
case([WIDE], "x.relu()", "np.maximum(x, 0)")
case([((3, 7), -3, 9)], "x.relu6()", "x.clip(0, 6)", "F.relu6(x)")
case([M], "x.hardtanh()", "x.clip(-1, 1)", "F.hardtanh(x)")
case([M], "x.leaky_relu(0.2)", "np.maximum(x, 0.2 * x)", "F.leaky_relu(x, 0.2)")
case([WIDE], "x.sigmoid()", "sigmoid(x)")
case([WIDE], "x.quick_gelu()", "x * sigmoid(1.702 * x)", "x * (1.702 * x).sigmoid()")
case([WIDE], "x.gelu('none')", "x * (1 + erf(x / 2**0.5)) / 2", "F.gelu(x)")
case(
    [WIDE],
    "x.gelu()",
    "x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2",
    "F.gelu(x, approximate='tanh')",
)
for name, formula in {
    "logsigmoid": "np.log(sigmoid(x))",
    "hardswish": "x * (x + 3).clip(0, 6) / 6",
    "silu": "x * sigmoid(x)",
    "elu": "np.where(x > 0, x, np.expm1(x))",
    "softplus": "np.logaddexp(x, 0)",
    "mish": "x * np.tanh(np.logaddexp(x, 0))",
    "softsign": "x / (1 + abs(x))",
}.items():
    case([WIDE], f"x.{name}()", formula, f"F.{name}(x)")
case([WIDE], "x.hardsigmoid()", "(x / 6 + 0.5).clip(0, 1)", "F.relu6(x + 3) / 6")
case([WIDE], "x.celu(2)", "np.where(x > 0, x, 2 * np.expm1(x / 2))", "F.celu(x, 2)")
case(
    [WIDE],
    "x.selu()",
    "1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))",
    "F.selu(x)",
)
case([WIDE], "x.softplus(2)", "np.logaddexp(2 * x, 0) / 2", "F.softplus(x, 2)")

# Reductions
case([CUBE], "x.sum(), x.sum((0, -1)), x.mean(1), x.prod(2)")
case([CUBE], "x.max(1), x.min((0, 2))", torch="x.amax(1), x.amin((0, 2))")
case([CUBE], "x.argmax(), x.argmax(1), x.argmin(-1)")
case([CUBE], "x.argmax(1, keepdim=True)", "x.argmax(1, keepdims=True)")
case([CUBE], "x.var(1), x.std()", "x.var(1, ddof=1), x.std(ddof=1)")
case(
    [CUBE],
    "x.var_mean((0, 2), correction=0)",
    "x.var((0, 2)), x.mean((0, 2))",
    "torch.var_mean(x, (0, 2), correction=0)",
)
case([M], "x.std_mean(0)", "x.std(0, ddof=1), x.mean(0)", "torch.std_mean(x, 0)")
case([CUBE], "x.softmax(1), x.log_softmax(-1)", "softmax(x, 1), np.log(softmax(x))")
case([M], "x.softmin(0)", "softmax(-x, 0)", "F.softmin(x, 0)")
case([CUBE], "x.logsumexp((0, 2))", "np.log(np.exp(x).sum((0, 2)))")
case([CUBE], "x.cumsum(1), x.cumprod(-1)")
case([(2, 7)], "x.logcumsumexp(1)", "np.logaddexp.accumulate(x, 1)")
for name, ufunc in ("max", "maximum"), ("min", "minimum"):
    places = f"np.array([x[:i + 1].arg{name}(0) for i in range(5)])"
    case([(5, 3)], f"x.cum{name}(0)", f"np.{ufunc}.accumulate(x), {places}")
for p in (1, 2, 3, inf):
    case([M], f"x.normalize({p})", f"x / np.linalg.norm(x, {p}, 1, True)", f"F.normalize(x, {p})")
case(
    [()],
    "x.sum(0), x.softmax(0), x.cumsum(0), x.argmax(), x.logsumexp(0), x.sort()[0]",
    "x, x * 0 + 1, x, 0, x, x",
)
case(
    [(0, 3)],
    "x.sum(0), x.prod(0), x.cumsum(0), x.softmax(0), x.argmax(1)",
    "x.sum(0), x.prod(0), x, x, x.argmax(1)",
)

# Views and joining
case([CUBE], "x.unflatten(2, (-1, 2)), x.flatten(1)", "x.reshape(2, 3, 2, 2), x.reshape(2, 12)")
case([(5, 3)], "x.split(2)", "np.split(x, [2, 4])")
case([(5, 3)], "x.split([1, 0, 2], -1)", "np.split(x, [1, 1], -1)")
case([(5, 2)], "x.chunk(4)", "np.split(x, [2, 4])")
case([(0, 2)], "x.chunk(2)", "x, x")
case([(7, 2)], "x.unfold(0, 3, 2)", "np.lib.stride_tricks.sliding_window_view(x, 3, 0)[::2]")
case([M], "x.shrink_to(2, None)", "x[:2]", "x[:2]")
case(
    [M],
    "x.pad_to(None, 6, value=3)",
    "np.pad(x, ((0, 0), (0, 2)), constant_values=3)",
    "F.pad(x, (0, 2), value=3)",
)
case([M], "x.pad((1, -1, 0, 2))", "np.pad(x[:, :3], ((0, 2), (1, 0)))", "F.pad(x, (1, -1, 0, 2))")
for mode, known_as in {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items():
    case(
        [CUBE],
        f"x.pad((3, 1, 0, 2), '{mode}')",
        f"np.pad(x, ((0, 0), (0, 2), (3, 1)), '{known_as}')",
        f"F.pad(x, (3, 1, 0, 2), '{mode}')",
    )
case(
    [CUBE], "x.pad((-1, 2), 'circular')", "x[..., [1, 2, 3, 1, 2]]", "F.pad(x, (-1, 2), 'circular')"
)
case(
    [M, (3, 0), (3, 2)],
    "x.cat(y, z, dim=-1)",
    "np.concatenate((x, y, z), -1)",
    "torch.cat((x, y, z), -1)",
)
case(
    [M, (3, 1)],
    "Tensor.cat([x, y] * 6, dim=1)",
    "np.hstack([x, y] * 6)",
    "torch.hstack([x, y] * 6)",
)
case([M, M], "x.stack(y, dim=1)", "np.stack((x, y), 1)", "torch.stack((x, y), 1)")
case([(), ()], "Tensor.stack(*[x, y] * 5)", "np.stack([x, y] * 5)", "torch.stack([x, y] * 5)")
case([M], "x.repeat(2, 1, 3)", "np.tile(x, (2, 1, 3))")
case([M], "x.repeat_interleave(2), x.repeat_interleave(3, 0)", "x.repeat(2), x.repeat(3, 0)")
case([M], "x.repeat_interleave(lift(LABELS), 0)", "x.repeat(LABELS, 0)")
case([M], "x.roll(5), x.roll((1, -6), (0, 1))", "np.roll(x, 5), np.roll(x, (1, -6), (0, 1))")
for order in ("ij", "xy"):
    call = f"meshgrid(x, y, z, indexing='{order}')"
    case([(2,), (3,), ()], f"Tensor.{call}", f"np.{call}", f"torch.{call}")
case(
    [CUBE],
    "x.rearrange('a b (c d) -> (d a) 1 b c', d=2)",
    *["x.reshape(2, 3, 2, 2).swapaxes(0, 3).swapaxes(1, 3).swapaxes(2, 3).reshape(4, 1, 3, 2)"] * 2,
)
case([CUBE], "x.rearrange('... c -> c (...)')", *["x.reshape(6, 4).T"] * 2)

# Indexing
case([CUBE], "x[1, ..., None, 1::2], x[:, -1], x[5:]")
case([CUBE], "x[::-1, 1, 3:0:-2]", torch="x.flip(0)[:, 1, [3, 1]]")
case([CUBE], "x[:, lift(INDEX) - 1], x[[1, 0], :, [-1, 2]], x[:, lift(MASK)]")
case([CUBE, (2,)], "assigned(x, (0, slice(1, 3), -1), y)")
case([M, (4,)], "assigned(x, lift(MASK), y), assigned(x, lift(MASK), y[0])")
case([M, (3, 1)], "assigned(x, (slice(None), lift(LABELS)), y)")
case([M], "x.gather(1, lift(INDEX))", "np.take_along_axis(x[:2], INDEX, 1)")
case([M, M], "x.scatter(1, lift(DISTINCT), y[:2, :3])", "scattered(x, DISTINCT, y, sum, False)")
case([M], "x.scatter(1, lift(INDEX), 2.0)", "scattered(x, INDEX, x * 0 + 2, max, False)")
case(
    [M, (2, 3)],
    "x.scatter(1, lift(INDEX), y, 'add')",
    "scattered(x, INDEX, y, sum)",
    "x.scatter_add(1, lift(INDEX), y)",
)
for how, own in itertools.product(("sum", "prod", "mean", "amax", "amin"), (True, False)):
    case(
        [M, (2, 3)],
        f"x.scatter_reduce(1, lift(INDEX), y, '{how}', include_self={own})",
        f"scattered(x, INDEX, y, np.{how}, {own})",
    )
case([CUBE], "x.masked_select(lift(MASK))", "x[:, MASK].ravel()")
case([CUBE], "(x > 0).nonzero()", "np.argwhere(x > 0)")
case([], "lift(INDEX).one_hot()", "np.eye(4, dtype=int)[INDEX]", "F.one_hot(lift(INDEX))")
case([(2, 7)], "x.sort()", "np.sort(x), x.argsort()")
case([(6, 2)], "x.argsort(0, descending=True)", "(-x).argsort(0)")
case([], "lift(INDEX).unique(True, True, True)", "np.unique(INDEX, False, True, True)")
case(
    [(3, 20)],
    "(x > 0).int().unique(return_counts=True, dim=1)",
    "np.unique((x > 0).astype(int), return_counts=True, axis=1)",
)
case([(2, 7)], "x.topk(3)", "-np.sort(-x)[:, :3], (-x).argsort()[:, :3]")
case([(5, 2)], "x.topk(2, 0, largest=False)", "np.sort(x, 0)[:2], x.argsort(0)[:2]")

# Matrices
for shapes in ((4,), (4,)), (CUBE, (4,)), ((3,), CUBE), ((2, 1, 2, 3), (3, 3, 2)), ((2, 0), (0, 3)):
    case(shapes, "x @ y")
case([CUBE, (4, 2), (2,)], "x.linear(y, z)", "x @ y + z", "F.linear(x, y.T, z)")
case([CUBE], "x.triu(1), x.tril(-1), x.tril(9)", "np.triu(x, 1), np.tril(x, -1), x")
case([CUBE], "x.diagonal(), x.diagonal(-1, 2, 1), x.diagonal(5)")
case([(3,), M], "x.diag(), y.diag()", "np.diag(x), np.diag(y)")
for formula, shapes in {
    "ij,jk": [M, (4, 2)],
    "ba": [M],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "...ij, ...j -> ...i": [CUBE, (5, 1, 4)],
    "ab,bc,cA->Aa": [M, (4, 2), (2, 5)],
    "i,j->": [(3,), (2,)],
    "ij,ij->j": [M, (1, 4)],
}.items():
    call = f"einsum('{formula}', {', '.join('xyz'[: len(shapes)])})"
    case(shapes, f"Tensor.{call}", f"np.{call}", f"torch.{call}")
for shape in (2, 3, 3), (2, 3):
    case([shape], "x.qr()", "np.linalg.qr(x, 'complete')", "torch.linalg.qr(x, 'complete')")
case([(2, 3, 3)], "x.det()", "np.linalg.det(x)")
for call in "fft()", "fft(5, 0)", "ifft(36)":
    case(
        [(3, 4, 2)],
        f"x.{call}",
        f"pairs(np.fft.{call.replace('(', '(x @ [1, 1j], ')})",
        f"torch.view_as_real(torch.fft.{call.replace('(', '(torch.view_as_complex(x), ')})",
    )
case([(2, 7)], "x.rfft()", "pairs(np.fft.rfft(x))", "torch.view_as_real(torch.fft.rfft(x))")
for n in None, 5:
    case(
        [(2, 4, 2)],
        f"x.irfft({n})",
        f"np.fft.irfft(x @ [1, 1j], {n})",
        f"torch.fft.irfft(torch.view_as_complex(x), {n})",
    )
case([(4, 2)], "x.qr('reduced')", "np.linalg.qr(x)", "torch.linalg.qr(x)")
for method, call in {"cholesky()": "cholesky({})", "solve(y)": "solve({}, y)"}.items():
    definite = "(x @ x.transpose(-1, -2))"
    case(
        [(2, 3, 8), (2, 3, 2)][: 1 + ("y)" in method)],
        f"{definite}.{method}",
        "np.linalg." + call.format("x @ x.mT"),
        "torch.linalg." + call.format(definite),
    )
case(
    [(3, 3)],
    "[part.abs() for part in (x + x.T).eigh()]",
    "[abs(part) for part in np.linalg.eigh(x + x.T)]",
    "[part.abs() for part in torch.linalg.eigh(x + x.T)]",
)
for shape in (2, 4, 3), (2, 3):
    case(
        [shape],
        "unsigned(*x.svd(False))",
        "unsigned(*np.linalg.svd(x, False))",
        "unsigned(*torch.linalg.svd(x, False))",
    )
case(
    [(4, 3)],
    "x.newton_schulz(2, (2, -1.5, 0.5))",
    "newton_schulz(x, 2, (2, -1.5, 0.5))",
    "torch_newton_schulz(x, 2, (2, -1.5, 0.5))",
)

# Windows
IMAGE, SQUARE = (2, 4, 5, 6), (-2, -1)
case(
    [IMAGE, (3, 4, 3, 2), (3,)],
    "x.conv2d(y, z, padding=(1, 0))",
    "conv(x, y, (1, 1), (1, 1), [(1, 1), (0, 0)]) + z[:, None, None]",
    "F.conv2d(x, y, z, padding=(1, 0))",
)
case(
    [IMAGE, (6, 2, 2, 2)],
    "x.conv2d(y, groups=2, stride=(2, 1), dilation=(1, 2), padding=(1, 2, 0, 1))",
    "conv(x, y, (2, 1), (1, 2), [(0, 1), (1, 2)], 2)",
    "F.conv2d(F.pad(x, (1, 2, 0, 1)), y, None, (2, 1), 0, (1, 2), 2)",
)
case(
    [(2, 7), (3, 2, 3)],
    "x.conv2d(y, stride=2)",
    "conv(x[None], y, (2,), (1,), [(0, 0)])[0]",
    "F.conv1d(x, y, stride=2)",
)
case(
    [(1, 2, 3, 3, 3), (2, 2, 2, 1, 2)],
    "x.conv2d(y)",
    "conv(x, y, (1,) * 3, (1,) * 3, [(0, 0)] * 3)",
    "F.conv3d(x, y)",
)
case(
    [(1, 4, 3, 2), (4, 1, 3, 2)],
    "x.conv_transpose2d(y, None, 2, (2, 3), (1, 2), (1, 0), (1, 0))",
    "conv_transposed(x, y, (1, 2, 6, 6), (2, 3), (1, 2), [(1, 1), (0, 0)], 2)",
    "F.conv_transpose2d(x, y, None, (2, 3), (1, 0), (1, 0), 2, (1, 2))",
)
case(
    [(1, 2, 6), (2, 3, 2)],
    "x.conv_transpose2d(y, padding=2)",
    "conv_transposed(x, y, (1, 3, 3), (1,), (1,), [(2, 2)])",
    "F.conv_transpose1d(x, y, padding=2)",
)
case(
    [IMAGE],
    "x.avg_pool2d()",
    "windows(x, (2, 2), (2, 2), (1, 1), [(0, 0)] * 2).mean(SQUARE)",
    "F.avg_pool2d(x, 2)",
)
case(
    [IMAGE],
    "x[..., :4, :5].adaptive_avg_pool2d(2)",
    "windows(x[..., :4, :5], (2, 3), (2, 2), (1, 1), [(0, 0)] * 2).mean(SQUARE)",
    "F.adaptive_avg_pool2d(x[..., :4, :5], 2)",
)
case(
    [IMAGE],
    "x.avg_pool2d(3, 2, padding=1, ceil_mode=True)",
    "np.nanmean(windows(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 2), (1, 1), "
    "[(0, 0), (0, 1)], np.nan), SQUARE)",
    "F.avg_pool2d(x, 3, 2, 1, True)",
)
case(
    [IMAGE],
    "x.avg_pool2d(3, 2, padding=1, count_include_pad=False)",
    "np.nanmean(windows(x, (3, 3), (2, 2), (1, 1), [(1, 1)] * 2, np.nan), SQUARE)",
    "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)",
)
case(
    [IMAGE],
    "x.max_pool2d(3, 2, padding=1, ceil_mode=True)",
    "windows(x, (3, 3), (2, 2), (1, 1), [(1, 1), (1, 2)], -inf).max(SQUARE)",
    "F.max_pool2d(x, 3, 2, 1, ceil_mode=True)",
)
case(
    [(2, 9)],
    "x.max_pool2d((2,), 1, 3)",
    "np.maximum(x[:, :-3], x[:, 3:])",
    "F.max_pool1d(x, 2, 1, 0, 3)",
)
case(
    [(1, 2, 4, 4)],
    "Tensor.max_unpool2d(*x.max_pool2d(return_indices=True))",
    "x * (x == x.reshape(1, 2, 2, 2, 2, 2).max((3, 5)).repeat(2, 2).repeat(2, 3))",
    "F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)",
)
for size, align in (7, False), (3, False), (6, True), (1, True):
    case(
        [CUBE],
        f"x.interpolate(({size},), align_corners={align})",
        f"resampled(x, {size}, {align})",
        f"F.interpolate(x, {size}, mode='linear', align_corners={align})",
    )
case(
    [IMAGE],
    "x.interpolate((7, 4))",
    "resampled(resampled(x, 4).swapaxes(2, 3), 7).swapaxes(2, 3)",
    "F.interpolate(x, (7, 4), mode='bilinear')",
)
for mode, picked in ("nearest", [0, 0, 1, 1, 2, 2, 3]), ("nearest-exact", [0, 0, 1, 2, 2, 3, 3]):
    case(
        [CUBE],
        f"x.interpolate((7,), '{mode}')",
        f"x[..., {picked}]",
        f"F.interpolate(x, 7, mode='{mode}')",
    )
case(
    [(1, 2, 1, 4)],
    "x.interpolate((1, 2), antialias=True)",
    "x @ np.array([[3, 3, 1, 0], [0, 1, 3, 3]]).T / 7",
    "F.interpolate(x, (1, 2), mode='bilinear', antialias=True)",
)
case(
    [CUBE, (2, 5, 1)],
    "x.grid_sample(y)",
    "sampled(x, y)",
    "F.grid_sample(x[:, :, None], F.pad(y, (0, 1))[:, None], align_corners=False)[:, :, 0]",
)
case(
    [(2, 2, 3)],
    "x.affine_grid((2, 1, 2, 3), True)",
    "np.array([[[u, v, 1] for u in (-1, 0, 1)] for v in (-1, 1)]) @ x.mT[:, None]",
    "F.affine_grid(x, (2, 1, 2, 3), True)",
)
case(
    [(2, 2, 3)],
    "x.fold((1, 4), (1, 2))",
    "(np.pad(x[:, 0], [(0, 0), (0, 1)]) + np.pad(x[:, 1], [(0, 0), (1, 0)]))[:, None, None]",
    "F.fold(x, (1, 4), (1, 2))",
)

# Layers and losses
case(
    [CUBE],
    "x.layernorm((1, 2))",
    "(x - x.mean(SQUARE, keepdims=True)) / np.sqrt(x.var(SQUARE, keepdims=True) + 1e-5)",
    "F.layer_norm(x, (3, 4))",
)
case(
    [CUBE, (2, 3), (3,)],
    "x.batchnorm(y[0], y[1], z, z.exp())",
    "((x.mT - z) * np.exp(z) * y[0] + y[1]).mT",
    "((x.mT - z) * z.exp() * y[0] + y[1]).mT",
)
for inputs, arguments, formula in (
    ([(2, 3, 5), (2, 4, 5), (2, 4, 2)], "", "attention(x, y, z)"),
    ([(3, 5), (4, 5), (4, 2)], "is_causal=True", "attention(x, y, z, np.tri(3, 4))"),
    ([(3, 5), (4, 5), (4, 2)], "lift(SOME_ROWS)", "attention(x, y, z, SOME_ROWS)"),
    ([(3, 5), (4, 5), (4, 2)], "x[:, :4]", "attention(x, y, z, bias=x[:, :4])"),
    (
        [(4, 3, 2), (2, 3, 2), (2, 3, 2)],
        "enable_gqa=True",
        "attention(x, y.repeat(2, 0), z.repeat(2, 0))",
    ),
):
    call = f"scaled_dot_product_attention(x, y, z, {arguments})"
    case(inputs, f"Tensor.{call}", formula, f"F.{call}")
case(
    [CHANCE, CHANCE],
    "x.binary_crossentropy(y)",
    "-(y * np.log(x) + (1 - y) * np.log(1 - x)).mean()",
    "F.binary_cross_entropy(x, y)",
)
case(
    [M, CHANCE],
    "x.binary_crossentropy_logits(y, 'none', lift(np.arange(4)))",
    "-(np.arange(4) * y * np.log(sigmoid(x)) + (1 - y) * np.log(sigmoid(-x)))",
    "F.binary_cross_entropy_with_logits(x, y, reduction='none', pos_weight=lift(np.arange(4)))",
)
case(
    [M],
    "x.nll_loss(lift(LABELS), ignore_index=0)",
    "-(x[0, 2] + x[2, 3]) / 2",
    "F.nll_loss(x, lift(LABELS), ignore_index=0)",
)
case(
    [M],
    "x.nll_loss(lift(LABELS), lift(np.arange(1, 5)))",
    "-np.average(x[range(3), LABELS], weights=LABELS + 1)",
    "F.nll_loss(x, lift(LABELS), torch.arange(1, 5).double())",
)
case(
    [(2, 4, 3)],
    "x.cross_entropy(lift(INDEX), 'none')",
    "-np.take_along_axis(np.log(softmax(x, 1)), INDEX[:, None], 1)[:, 0]",
    "F.cross_entropy(x, lift(INDEX), reduction='none')",
)
case(
    [M, CHANCE],
    "x.cross_entropy(y, 'sum', 0.2)",
    "-(np.log(softmax(x)) * (0.8 * y + 0.05)).sum()",
    "F.cross_entropy(x, y, reduction='sum', label_smoothing=0.2)",
)
case(
    [CUBE],
    "x.sparse_categorical_crossentropy(lift(INDEX), 3, 0.2)",
    "-(np.log(softmax(x)) * (0.8 * np.eye(4)[INDEX] + 0.05))[INDEX != 3].sum(1).mean()",
    "F.cross_entropy(x.mT, lift(INDEX), ignore_index=3, label_smoothing=0.2)",
)
