"""Writes random Tensor programs as Python source, computing with NumPy what each line should give.

Any step suits any operands, or else writes nothing, so a program stays valid as steps are taken
out. Floats hold small whole numbers, so that no order of summing changes them. For gradients the
arrays are complex: the tiny imaginary part is the derivative along a random direction.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from uopc.dtype import least_upper_dtype, to_dtype

from .views import moved, random_move

TINY = 2.0**-100
INTEGERS = "bool int8 uint8 int16 uint16 int32 int32 uint32 int64 uint64".split()
DTYPES = [*INTEGERS, "float16", "float64", *["float32"] * 8]
LENGTHS = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 32, 40, 64, 67, 130, 256, 301, 1030)
LARGEST_FLOAT = 32  # that is an operand


@dataclass(frozen=True)
class Step:
    kind: str
    seed: int
    first: int  # the seeds of the steps that make the operands
    second: int


@dataclass
class Value:
    name: str
    array: np.ndarray
    is_exact: bool = True


class Writer:
    def __init__(self, size, has_tangents):
        self.size, self.has_tangents = size, has_tangents
        self.lines, self.inputs, self.values, self.by_step = [], {}, [], {}

    def write(self, step):
        self.rng, self.data = random.Random(step.seed), np.random.default_rng(step.seed)
        x = self.by_step.get(step.first) or self.input(self.random_shape())
        with np.errstate(all="ignore"):
            made = getattr(self, step.kind)(x, self.by_step.get(step.second, x))
        self.by_step[step.seed] = made if made and made.is_exact else x

    def random_shape(self):
        for _ in range(100):
            shape = self.rng.choices(LENGTHS, k=self.rng.choice((1, 2, 2, 2, 3, 3, 4)))
            if self.size / 8 <= math.prod(shape) <= self.size:
                return shape
        return [self.size]

    def random_dtype(self):
        return "float64" if self.has_tangents else self.rng.choice(DTYPES)

    def given(self, array):
        name = f"a{len(self.inputs)}"
        self.inputs[name] = array.copy()
        return Value(name, array)

    def input(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.random_dtype())
        reach = 2**63 if dtype.kind in "iu" and self.rng.random() < 0.2 else 3
        array = self.data.integers(-reach, reach, shape)
        if self.has_tangents:
            return self.given(np.array(array + 1j * TINY * self.data.uniform(-1, 1, shape)))
        return self.given(np.array(array > 0 if dtype.kind == "b" else array.astype(dtype)))

    def emit(self, source, array, is_view=False, is_exact=True):
        if not is_view:
            array = np.array(array, order="C")
            if self.has_tangents and is_exact:
                array.real = np.round(array.real)
        self.values.append(Value(f"v{len(self.values)}", array, is_exact))
        self.lines.append(f"{self.values[-1].name} = {source}")
        return self.values[-1]

    def tame(self, x):
        if x.array.dtype.kind not in "fc" or abs(x.array).max(initial=0) <= LARGEST_FLOAT:
            return x
        real = x.array.real
        kept = np.where(abs(real) < 3, x.array, np.sign(real)).astype(x.array.dtype)
        return self.emit(f"({x.name}.abs() < 3).where({x.name}, {x.name}.sign().detach())", kept)

    def partner(self, x, y):
        """A tame value that broadcasts to the shape of x."""
        shape, other = x.array.shape, y.array.shape
        pairs = zip(shape[::-1], other[::-1], strict=False)
        if len(other) <= len(shape) and all(b in (1, a) for a, b in pairs):
            if y is not x or self.rng.random() < 0.2:
                return self.tame(y)
        shape = [self.rng.choice((1, n, n)) for n in shape][self.rng.choice((0, 0, 1)) :]
        return self.input(shape, x.array.dtype if self.rng.random() < 0.7 else None)

    def promoted(self, *values):
        if self.has_tangents:
            return [value.array for value in values]
        common = least_upper_dtype(*(to_dtype(value.array.dtype) for value in values))
        return [value.array.astype(common.fmt) for value in values]

    def like(self, x, y):
        return y if y.array.dtype == x.array.dtype else self.cast(y, y, x.array.dtype)

    def move(self, x, _):
        if not x.array.size:
            return None
        shape = x.array.shape
        name, arg = random_move(self.rng, shape)
        if name in ("shrink", "stride"):
            spans = [slice(*span) if name == "shrink" else slice(None, None, span) for span in arg]
            return self.emit(f"{x.name}[{tuple(spans)}]", moved(x.array, name, arg), True)
        return self.emit(f"{x.name}.{name}({arg})", moved(x.array, name, arg), name != "pad")

    def pad(self, x, _):
        shape, mode = x.array.shape, self.rng.choice(("constant", "reflect", "replicate"))
        if not 0 < x.array.size <= 2 * self.size or not shape:
            return None
        widths = tuple(tuple(self.rng.choices(range(min(n, 3)), k=2)) for n in shape)
        if mode == "constant":
            padded = np.pad(x.array, widths, constant_values=1)
            return self.emit(f"{x.name}.pad({widths}, value=1)", padded)
        padded = np.pad(x.array, widths, "edge" if mode == "replicate" else mode)
        return self.emit(f"{x.name}.pad({widths}, {mode!r})", padded)

    def random_index(self, shape):
        def item(length):
            if length and self.rng.random() < 0.2:
                return self.rng.randrange(-length, length)
            ends = [self.rng.choice((None, None, self.rng.randint(-length, length))) for _ in "ab"]
            return slice(*ends, self.rng.choice((1, 1, 1, 2, -1, -3)))

        return (*map(item, shape[: self.rng.randint(0, len(shape))]), ...)

    def slice(self, x, _):
        index = self.random_index(x.array.shape)
        return self.emit(f"{x.name}[{index}]", x.array[index], True)

    def window(self, x, _):
        if not x.array.ndim or not 0 < x.array.size <= self.size:
            return None
        axis = self.rng.randrange(x.array.ndim)
        length, step = self.rng.randint(1, min(x.array.shape[axis], 4)), self.rng.randint(1, 3)
        windows = np.lib.stride_tricks.sliding_window_view(x.array, length, axis)
        windows = windows[(slice(None),) * axis + (slice(None, None, step),)]
        return self.emit(f"{x.name}.unfold({axis}, {length}, {step})", windows, True)

    def cast(self, x, _, dtype=None):
        if self.has_tangents:
            return None
        dtype, array = np.dtype(dtype or self.random_dtype()), x.array
        if array.dtype.kind == "f" and dtype.kind in "iu":
            x = self.tame(x)
            array = np.maximum(x.array, 0) if dtype.kind == "u" else x.array
        return self.emit(f"{x.name}.cast({dtype.name!r})", array.astype(dtype))

    def unary(self, x, _):
        x = self.tame(x)
        a, n = x.array, x.name
        if a.dtype == bool:
            return self.emit(f"~{n}", ~a)
        cases = [
            (f"-{n}", -a),
            (f"{n} * 3 + 1", a * a.dtype.type(3) + a.dtype.type(1)),
            (f"{n}.relu()", np.where(a.real > 0, a, 0)),
            (f"{n}.contiguous()", a),
            (f"{n}.detach() + 0", a.real.astype(a.dtype)),
        ]
        return self.emit(*self.rng.choice(cases))

    def binary(self, x, y):
        x = self.tame(x)
        y = self.partner(x, y)
        if self.rng.random() < 0.5:
            x, y = y, x
        a, b = self.promoted(x, y)
        if a.dtype.kind == "f" and max(abs(a).max(initial=0), abs(b).max(initial=0)) > 45:
            return None
        symbols = {"b": "& | ^ < ==", "i": "+ - * * // % & ^ < !=", "c": "+ - *"}
        symbols |= {"u": symbols["i"], "f": "+ + - * * < >="}
        symbol = self.rng.choice([*symbols[a.dtype.kind].split(), "where", "maximum"])
        if symbol == "where":
            chosen = np.where(a.real < b.real, a, b)
            return self.emit(f"({x.name} < {y.name}).where({x.name}, {y.name})", chosen)
        if symbol == "maximum":
            larger = np.where(a.real == b.real, (a + b) / 2, np.maximum(a, b))
            return self.emit(
                f"{x.name}.maximum({y.name})", larger if self.has_tangents else np.maximum(a, b)
            )
        return self.emit(f"{x.name} {symbol} {y.name}", eval(f"a {symbol} b", {"a": a, "b": b}))

    def summed(self, function, *arrays):
        dtype = arrays[0].dtype
        if dtype.kind in "fc":
            return function(*(a.astype(np.result_type(dtype, float)) for a in arrays)).astype(dtype)
        wide = f"{'u' if dtype.kind == 'u' else 'i'}{max(dtype.itemsize, 4)}"
        return function(*(a.astype(wide) for a in arrays)).astype(wide)

    def reduce(self, x, _, keeps=None):
        x = self.tame(x)
        a, keeps = x.array, keeps or self.rng.random() < 0.3
        axes = tuple(self.rng.sample(range(a.ndim), self.rng.randint(min(a.ndim, 1), a.ndim)))
        axes = self.rng.choice((axes, axes[:1], (a.ndim - 1,) if a.ndim else ()))
        name = self.rng.choice(("sum", "sum", "max", "min")) if a.size else "sum"
        if name == "sum":
            reduced = self.summed(lambda a: a.sum(axes, keepdims=keeps), a)
        elif self.has_tangents:
            wins = a.real == getattr(a.real, name)(axes, keepdims=True)
            reduced = (a * wins).sum(axes, keepdims=keeps) / wins.sum(axes, keepdims=keeps)
        else:
            reduced = getattr(a, name)(axes, keepdims=keeps)
        return self.emit(f"{x.name}.{name}({axes}, {keeps})", reduced)

    def centre(self, x, _):
        return self.binary(x, self.reduce(x, x, keeps=True))

    def along(self, x, _):
        if not x.array.ndim or not x.array.size:
            return None
        x, axis = self.tame(x), self.rng.randrange(x.array.ndim)
        a, n, name = x.array, x.name, self.rng.choice(("cumsum", "roll", "argmax", "sort", "tril"))
        if name == "cumsum":
            return self.emit(f"{n}.cumsum({axis})", self.summed(lambda a: a.cumsum(axis), a))
        if name == "roll":
            shift = self.rng.randint(-9, 9)
            return self.emit(f"{n}.roll({shift}, {axis})", np.roll(a, shift, axis))
        if name == "argmax" and not self.has_tangents:
            return self.emit(f"{n}.argmax({axis})", a.argmax(axis).astype(np.int32))
        if name == "sort" and a.shape[axis] < 20:
            order = a.real.argsort(axis, kind="stable")
            return self.emit(f"{n}.sort({axis})[0]", np.take_along_axis(a, order, axis))
        return self.emit(f"{n}.tril({axis})", np.tril(a, axis)) if a.ndim > 1 else None

    def join(self, x, y):
        if not x.array.ndim or x.array.size > self.size:
            return None
        if y.array.shape != x.array.shape or y.array.dtype != x.array.dtype:
            y = self.input(x.array.shape, x.array.dtype)
        name, axis = self.rng.choice(("cat", "stack")), self.rng.randrange(x.array.ndim)
        joined = (np.concatenate if name == "cat" else np.stack)((x.array, y.array), axis)
        return self.emit(f"{x.name}.{name}({y.name}, dim={axis})", joined)

    def positions(self, length, shape):
        """Indices of which some are out of range, and where those are that are not."""
        dtype = self.rng.choice((np.int32, np.int32, np.int64, np.int8, np.uint8, np.uint64))
        limits = np.iinfo(dtype)
        strays = np.array([limits.min, limits.max, limits.max // 2 + 1], dtype)
        at = self.data.integers(-length - 1, length + 1, shape).astype(dtype)
        at = np.where(self.data.random(shape) < 0.05, self.data.choice(strays, shape), at)
        is_inside = (at.astype(float) >= -length) & (at.astype(float) < length)
        return self.given(at), np.where(is_inside, at, 0).astype(int), is_inside

    def take(self, x, _):
        if not x.array.ndim or not x.array.size:
            return None
        axis = self.rng.randrange(x.array.ndim)
        length = x.array.shape[axis]
        given, at, is_inside = self.positions(length, self.rng.randint(1, length + 2))
        is_inside = is_inside.reshape(-1, *[1] * (x.array.ndim - 1 - axis))
        taken = np.where(is_inside, x.array.take(at, axis), x.array.dtype.type(0))
        return self.emit(f"{x.name}[{':, ' * axis}{given.name}]", taken)

    def put(self, x, _):
        if not x.array.ndim or not x.array.size or not x.array.flags.writeable or self.has_tangents:
            return
        given, at, is_inside = self.positions(len(x.array), self.rng.randint(1, 6))
        rows = self.input((len(at), *x.array.shape[1:]), x.array.dtype)
        x.array[at[is_inside]] = rows.array[is_inside]
        self.lines.append(f"{x.name}[{given.name}] = {rows.name}")

    def assign(self, x, y):
        if not x.array.flags.writeable or self.has_tangents and x.name in self.inputs:
            return
        if self.has_tangents and not x.array.flags.owndata:
            return  # it may be a view of an input, whose gradient would be lost
        index = self.random_index(x.array.shape)
        value = self.like(x, self.partner(Value("", x.array[index]), y))
        adds = x.array.dtype.kind in "iu" and self.rng.random() < 0.5
        x.array[index] = x.array[index] + value.array if adds else value.array.copy()
        self.lines.append(f"{x.name}[{index}] {'+=' if adds else '='} {value.name}")

    def realize(self, x, y):
        self.lines.append(f"{x.name}.realize({y.name * self.rng.randrange(2)})")

    def matmul(self, x, y):
        if not x.array.ndim or x.array.dtype == bool or not 0 < x.array.shape[-1] < 10_000:
            return None
        x, inner = self.tame(x), x.array.shape[-1]
        columns = self.rng.choice(LENGTHS)
        if max(x.array.size // inner, inner) * columns > 2 * self.size:
            columns = min(inner, 3)
        if y.array.shape[-1:] == (inner,) and y.array.ndim == 2 and len(y.array) <= 2 * columns:
            y = self.tame(self.like(x, self.tame(y)))
        else:
            y = self.input((columns, inner), x.array.dtype)
        if self.rng.random() < 0.5:
            source, other = f"{x.name} @ {y.name}.T", y.array.T
        else:
            y = self.input((inner, columns), x.array.dtype)
            source, other = f"{x.name} @ {y.name}", y.array
        product = self.summed(np.matmul, x.array, other).astype(x.array.dtype)
        return self.emit(f"({source}).cast({x.name}.dtype)", product)

    def normalise(self, x, _):
        """Its result is rounded, and so is nothing's operand."""
        if x.array.dtype.char not in "fdD" or not x.array.ndim or not x.array.size:
            return None
        x, axis = self.tame(x), self.rng.choice((-1, -1, 0))
        a = x.array.astype(np.result_type(x.array, float))
        if self.rng.random() < 0.6:
            powers = np.exp(a - a.real.max(axis, keepdims=True))
            source, a = f"{x.name}.softmax({axis})", powers / powers.sum(axis, keepdims=True)
        else:
            a = a - a.mean(axis, keepdims=True)
            a = a / np.sqrt((a * a).mean(axis, keepdims=True) + 1)
            source = f"{x.name}.layernorm({axis}, 1.0)"
        if self.rng.random() < 0.5 and a.shape[-1] < 2000:
            weights = self.input((a.shape[-1], min(a.shape[-1], 24)), x.array.dtype)
            source, a = f"{source} @ {weights.name}", a @ weights.array
        return self.emit(source, a.astype(x.array.dtype), is_exact=False)


KINDS = (
    "move move move slice pad window cast unary unary binary binary binary binary reduce reduce "
    "centre along join take put assign assign realize matmul matmul normalise"
).split()
