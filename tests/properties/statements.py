"""Writes random Tensor programs as Python source, and runs each line on the reference's Models.

Any step suits any operands, or else writes nothing, so a program stays valid as steps are taken
out.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from .reference import Tape, common_dtype
from .views import random_move

INTEGERS = "bool int8 uint8 int16 uint16 int32 int32 uint32 int64 uint64".split()
DTYPES = [*INTEGERS, *["float16"] * 2, *["float64"] * 3, *["float32"] * 15]
LENGTHS = (1, 1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 31, 32, 40, 64, 67, 130, 256, 301, 1030)
NUMBERS = (0.7, -0.1, 1.9, 1 / 3, math.pi, 0.044715, -2.3, 1e-5, 1e3 + 0.1, 100_000, 3, 0.5, 1, -1)
FUNCTIONS = "sqrt sqrt reciprocal exp exp exp2 log log2 sin cos tanh sigmoid".split()
# Whole numbers stay, because their sums are exact and so show one lost term among thousands.
TAME_VALUES = "normal normal normal normal scaled offset positive whole whole".split()
VALUES = [*TAME_VALUES, "wide", "wide", "special", "special"]


@dataclass(frozen=True)
class Step:
    kind: str
    seed: int
    first: int  # the seeds of the steps that make the operands
    second: int
    is_result: bool  # even if a later step uses it


def random_floats(data, kind, shape, dtype):
    if kind == "whole":
        return data.integers(-3, 4, shape).astype(dtype)
    limits = np.finfo(dtype)
    values = np.asarray(data.standard_normal(shape, np.result_type(dtype, np.float32)))
    if kind == "scaled":
        values *= 10 ** data.uniform(-4, 4)
    elif kind == "offset":
        values += data.uniform(-100, 100)
    elif kind == "positive":
        values = np.exp(values)
    elif kind == "wide":
        most = int(limits.maxexp * data.choice((0.15, 0.3, 1.05)))
        values = np.ldexp(values, data.integers(-most, most + 1, shape, np.int32))
    elif kind == "special" and values.size:
        ends = [0, np.inf, np.nan, 1, limits.max, limits.smallest_normal, limits.smallest_subnormal]
        count = data.integers(1, 2 + min(values.size // 3, 12))
        specials = data.choice(np.array(ends, float), count) * data.choice((-1, 1), count)
        values.flat[data.integers(values.size, size=count)] = specials
    return np.asarray(values).astype(dtype)


class Writer:
    def __init__(self, size, seed, has_gradients, may_stray, may_flush):
        self.size, self.has_gradients, self.may_stray = size, has_gradients, may_stray
        self.kinds_of_value = TAME_VALUES if has_gradients else VALUES
        self.usual_values = random.Random(seed).choice(self.kinds_of_value)
        self.tape, self.models, self.inputs, self.by_step = Tape(may_flush), {}, {}, {}
        self.lines, self.results, self.strays = [], [], {}

    def write(self, step):
        self.rng, self.data = random.Random(step.seed), np.random.default_rng(step.seed)
        x = self.by_step.get(step.first) or self.input(self.random_shape())
        made = getattr(self, step.kind)(x, self.by_step.get(step.second, x))
        self.by_step[step.seed] = made or x

    def random_shape(self):
        for _ in range(100):
            shape = self.rng.choices(LENGTHS, k=self.rng.choice((1, 2, 2, 2, 3, 3, 4)))
            if self.size / 8 <= math.prod(shape) <= self.size:
                return shape
        return [self.size]

    def random_dtype(self):
        return self.rng.choice(("float32", "float32", "float64") if self.has_gradients else DTYPES)

    def named(self, name, model):
        self.models[name], model.name = model, name
        return model

    def given(self, array):
        self.tape.line = name = f"a{len(self.inputs)}"
        self.inputs[name], model = array, self.tape.given(array)
        model.array = array
        return self.named(name, model)

    def input(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.random_dtype())
        if dtype.kind == "f":
            is_usual = self.rng.random() < 0.8
            kind = self.usual_values if is_usual else self.rng.choice(self.kinds_of_value)
            return self.given(random_floats(self.data, kind, shape, dtype))
        reach = self.rng.choice((3, 3, 200, 2**63))
        array = np.asarray(self.data.integers(-reach, reach, shape))
        return self.given(np.array(array > 0 if dtype.kind == "b" else array.astype(dtype)))

    def emit(self, source, model=None):
        name = f"v{len(self.lines)}"
        self.tape.line = f"{name} = {source}"
        self.lines.append(self.tape.line)
        return self.named(name, model() if model else eval(source, {}, self.models))

    def do(self, statement):
        self.tape.line = statement
        self.lines.append(statement)
        exec(statement, {}, self.models)

    def partner(self, x, y):
        """A value that broadcasts to the shape of x, and if possible one that has other uses."""

        def fits(other):
            pairs = zip(x.shape[::-1], other.shape[::-1], strict=False)
            return other.ndim <= x.ndim and all(b in (1, a) for a, b in pairs)

        if fits(y) and (y is not x or self.rng.random() < 0.2):
            return y
        shape = [self.rng.choice((1, n, n)) for n in x.shape][self.rng.choice((0, 0, 1)) :]
        return self.input(shape, x.dtype if self.rng.random() < 0.7 else None)

    def like(self, x, y):
        return y if y.dtype == x.dtype else self.emit(f"{y.name}.cast({x.dtype.name!r})")

    def floating(self, x):
        return x if x.dtype.kind == "f" else self.emit(f"{x.name}.cast('float32')")

    def move(self, x, _):
        if not x.size:
            return None
        name, arg = random_move(self.rng, x.shape)
        if name in ("shrink", "stride"):
            spans = [slice(*span) if name == "shrink" else slice(None, None, span) for span in arg]
            return self.emit(f"{x.name}[{tuple(spans)}]")
        return self.emit(f"{x.name}.{name}({arg})")

    def pad(self, x, _):
        mode = self.rng.choice(("value=1", "'reflect'", "'replicate'"))
        if not 0 < x.size <= 2 * self.size or not x.ndim:
            return None
        widths = tuple(tuple(self.rng.choices(range(min(n, 3)), k=2)) for n in x.shape)
        return self.emit(f"{x.name}.pad({widths}, {mode})")

    def random_index(self, shape):
        def item(length):
            if length and self.rng.random() < 0.2:
                return self.rng.randrange(-length, length)
            ends = [self.rng.choice((None, None, self.rng.randint(-length, length))) for _ in "ab"]
            return slice(*ends, self.rng.choice((1, 1, 1, 2, -1, -3)))

        return (*map(item, shape[: self.rng.randint(0, len(shape))]), ...)

    def slice(self, x, _):
        return self.emit(f"{x.name}[{self.random_index(x.shape)}]")

    def window(self, x, _):
        if not x.ndim or not 0 < x.size <= self.size:
            return None
        axis = self.rng.randrange(x.ndim)
        length, step = self.rng.randint(1, min(x.shape[axis], 4)), self.rng.randint(1, 3)
        return self.emit(f"{x.name}.unfold({axis}, {length}, {step})")

    def cast(self, x, _):
        return self.emit(f"{x.name}.cast({self.random_dtype()!r})")

    def unary(self, x, _):
        if x.dtype == bool:
            return self.emit(f"~{x.name}")
        forms = "-{}", "{}.relu()", "{}.abs()", "{}.contiguous()", "{}.detach() * 1", "{} * 3 + 1"
        return self.emit(self.rng.choice(forms).format(x.name))

    def affine(self, x, _):
        x = x if x.dtype.kind == "f" or self.rng.random() < 0.3 else self.floating(x)
        forms = "{x} * {a}", "{x} * {a}", "{x} * {a} + {b}", "{b} - {a} * {x}", "{x} / {a}"
        forms += "{a} / {x}", "({x} + {a}) * {b}", "{x} + {a} + {b}", "{x} * {a} * {b}"
        a, b = self.rng.choices(NUMBERS, k=2)
        if x.dtype.kind != "f":
            a, b = float(a), float(b)
        return self.emit(self.rng.choice(forms).format(x=x.name, a=a, b=b))

    def function(self, x, _):
        name, x = self.rng.choice(FUNCTIONS), self.floating(x)
        if name in ("sqrt", "log", "log2") and self.rng.random() < 0.85:
            x = self.emit(self.rng.choice(("{0}.abs()", "{0} * {0} + 0.1")).format(x.name))
        return self.emit(f"{x.name}.{name}()")

    def binary(self, x, y):
        y = self.partner(x, y)
        if self.rng.random() < 0.5:
            x, y = y, x
        symbols = {"b": "& | ^ < == where maximum", "f": "+ + - - * * * / / < >= where maximum"}
        kind = common_dtype(x.dtype, y.dtype).kind
        choices = symbols.get(kind, "+ - * * / // % & ^ < != where maximum")
        if kind == "f" and "f" not in (x.dtype.kind, y.dtype.kind):
            choices = "+ - *"
        symbol = self.rng.choice(choices.split())
        if symbol == "where":
            return self.emit(f"({x.name} < {y.name}).where({x.name}, {y.name})")
        if symbol == "maximum":
            return self.emit(f"{x.name}.maximum({y.name})")
        return self.emit(f"{x.name} {symbol} {y.name}")

    def multiply_add(self, x, y):
        x = self.floating(x)
        product = self.emit(f"{x.name} * {self.partner(x, y).name}")
        return self.emit(f"{product.name} {self.rng.choice('+-')} {self.partner(x, x).name}")

    def random_axes(self, x):
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(min(x.ndim, 1), x.ndim)))
        return self.rng.choice((axes, axes[:1], (x.ndim - 1,) if x.ndim else ()))

    def reduce(self, x, _, keeps=None):
        keeps, names = keeps or self.rng.random() < 0.3, ["sum"] * 3
        names += ["max", "max", "min"] + ["mean"] * (x.dtype.kind == "f") if x.size else []
        return self.emit(f"{x.name}.{self.rng.choice(names)}({self.random_axes(x)}, {keeps})")

    def centre(self, x, _):
        return self.binary(x, self.reduce(x, x, keeps=True))

    def peak(self, x, y):
        """Its gradient goes only to the elements that are found to equal it."""
        x = self.rng.choice((self.matmul, self.multiply_add, self.reduce))(x, y) or x
        if not x.size or x.dtype == bool:
            return None
        n, axes = x.name, self.random_axes(x)
        return self.emit(f"{n}.max({axes}, True){self.rng.choice(('', f' - {n}', f' * {n}'))}")

    def twice(self, x, _):
        """Asks what holds, whatever the rounding, if two kernels agree about x."""
        if x.dtype.kind != "f" or not x.ndim or not x.size:
            return
        n, axes, axis = x.name, self.random_axes(x), self.rng.randrange(x.ndim)
        twins = f"{n}.contiguous()", f"{n}.flip({axis}).contiguous().flip({axis})"
        if self.rng.random() < 0.5:
            source, answer = f"({n} - {self.rng.choice(twins)}).detach()", (0,)
        else:
            source, answer = f"({n} == {n}.max({axes}, True)).any({axes})", (True, axes)
        self.results.append(self.emit(source, lambda: x.always(*answer)))

    def along(self, x, _):
        if not x.ndim or not x.size:
            return None
        n, axis = x.name, self.rng.randrange(x.ndim)
        name = self.rng.choice(("cumsum", "cumsum", "roll", "argmax", "sort", "tril"))
        if name == "roll":
            return self.emit(f"{n}.roll({self.rng.randint(-9, 9)}, {axis})")
        if name == "sort":
            return self.emit(f"{n}.sort({axis})[0]") if x.shape[axis] < 20 else None
        return self.emit(f"{n}.{name}({axis})") if name != "tril" or x.ndim > 1 else None

    def join(self, x, y):
        if not x.ndim or x.size > self.size:
            return None
        if y.shape != x.shape or y.dtype != x.dtype:
            y = self.input(x.shape, x.dtype)
        name, axis = self.rng.choice(("cat", "stack")), self.rng.randrange(x.ndim)
        return self.emit(f"{x.name}.{name}({y.name}, dim={axis})")

    def positions(self, length, count):
        """Indices in range, and the same with one that is not, if the program is to be refused."""
        dtype = self.rng.choice((np.int32, np.int32, np.int64, np.int8, np.uint8, np.uint64))
        limits = np.iinfo(dtype)
        at = self.data.integers(max(-length, limits.min), min(length, limits.max), count)
        given = self.given(at.astype(dtype))
        strays = length, -length - 1, limits.min, limits.max, limits.max // 2 + 1
        strays = [s for s in strays if limits.min <= s <= limits.max and not -length <= s < length]
        if self.rng.random() < 0.1 and strays and self.may_stray:
            self.strays[given.name] = given.array.copy()
            self.strays[given.name][self.rng.randrange(count)] = self.rng.choice(strays)
        return given

    def take(self, x, _):
        if not x.ndim or not x.size:
            return None
        axis = self.rng.randrange(x.ndim)
        at = self.positions(x.shape[axis], self.rng.randint(1, x.shape[axis] + 2))
        taken = self.emit(f"{x.name}[{':, ' * axis}{at.name}]")
        if at.name in self.strays:
            self.results.append(self.emit(f"{taken.name}.contiguous()"))
        return taken

    def is_writable(self, x):
        """A write to an input would lose its gradient."""
        inputs = (self.models[name].numbers for name in self.inputs if self.has_gradients)
        is_input = any(np.may_share_memory(x.numbers, numbers) for numbers in inputs)
        return x.numbers.flags.writeable and not is_input and (x.size or not self.has_gradients)

    def put(self, x, _):
        if not x.ndim or not x.size or not self.is_writable(x) or self.has_gradients:
            return
        at = self.positions(x.shape[0], self.rng.randint(1, 6))
        self.do(f"{x.name}[{at.name}] = {self.input((at.size, *x.shape[1:]), x.dtype).name}")
        if at.name in self.strays:
            self.results.append(self.emit(f"{x.name}.contiguous()"))

    def assign(self, x, y):
        if self.is_writable(x):
            index = self.random_index(x.shape)
            value = self.like(x, self.partner(x[index], y))
            symbol = "=" if x.dtype == bool else self.rng.choice(("=", "=", "+=", "*="))
            self.do(f"{x.name}[{index}] {symbol} {value.name}")

    def realize(self, x, y):
        self.do(f"{x.name}.realize({y.name * self.rng.randrange(2)})")

    def matmul(self, x, y):
        if not x.ndim or x.dtype == bool or not 0 < x.shape[-1] < 10_000:
            return None
        inner, columns = x.shape[-1], self.rng.choice(LENGTHS)
        if max(x.size // inner, inner) * columns > 2 * self.size:
            columns = min(inner, 3)
        if x.dtype.kind != "f":  # NumPy is slow at those
            columns = min(columns, 1 + 3_000_000 // (x.size + 1))
        if y.shape[-1:] == (inner,) and y.ndim == 2 and y.shape[0] <= 2 * columns:
            other = f"{self.like(x, y).name}.T"
        elif self.rng.random() < 0.5:
            other = f"{self.input((columns, inner), x.dtype).name}.T"
        else:
            other = self.input((inner, columns), x.dtype).name
        return self.emit(f"{x.name} @ {other}")

    def convolve(self, x, _):
        side, stride = self.rng.choice((1, 3, 3)), self.rng.choice((1, 1, 2))
        if x.dtype.kind != "f" or not 1 < x.ndim < 5 or not 0 < x.size <= min(self.size, 100_000):
            return None
        shape = (1,) * (4 - x.ndim) + x.shape
        padding = side // 2 if min(shape[2:]) < side or self.rng.random() < 0.6 else 0
        outputs = min(self.rng.choice((1, 5, 16, 37)), 2 * self.size * shape[1] // x.size)
        weights = self.input((outputs, shape[1], side, side), x.dtype)
        return self.emit(
            f"{x.name}.reshape({shape}).conv2d({weights.name}, stride={stride}, padding={padding})"
        )

    def normalise(self, x, _):
        if x.dtype.kind != "f" or not x.ndim or not x.size:
            return None
        name = self.rng.choice(("softmax", "softmax", "log_softmax", "layernorm", "layernorm"))
        result = self.emit(f"{x.name}.{name}({self.rng.choice((x.ndim - 1, x.ndim - 1, 0))})")
        return self.rng.random() < 0.4 and self.matmul(result, result) or result


KINDS = (
    "move move move slice pad window cast unary unary affine affine affine function function "
    "binary binary binary binary multiply_add reduce reduce reduce centre peak twice twice along "
    "along join take put assign assign realize matmul matmul matmul convolve normalise normalise"
).split()
# What networks are made of, which is what runs together by rows.
LAYERS = "affine function centre peak twice matmul matmul normalise normalise".split()
