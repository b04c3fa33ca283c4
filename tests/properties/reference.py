"""A model of Tensor in NumPy, which judges a program's results and gradients.

Each element that an op makes has a number, and a Model is an array of numbers, so views, indexing
and writes are NumPy's own. Ops go on a tape, which is played once the results are known. An element
that is in a result must be within its bound, and then has just that value wherever else it is used.
"""

import math
import operator
from functools import partial, partialmethod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .balls import OPS, Ball, Rules
from .views import moved

BOOL, HALF, FLOAT = map(np.dtype, (bool, np.float16, np.float32))


def common_dtype(a, b):
    if (a.kind == "f") != (b.kind == "f"):
        return a if a.kind == "f" else b
    return np.promote_types(a, b)


def sum_dtype(dtype, count):
    if dtype.kind == "f":
        return dtype
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    narrow = np.iinfo(np.uint32 if dtype.kind == "u" else np.int32)
    fits = dtype.itemsize <= 4 and narrow.min <= low * count and high * count <= narrow.max
    return narrow.dtype if fits else np.dtype(f"{narrow.kind}8")


class Node(NamedTuple):
    line: str
    rule: object
    operands: list
    dtype: np.dtype
    span: slice
    shape: tuple
    has_gradient: bool


class Elements:
    """All those of one dtype."""

    def __init__(self, dtype, count):
        self.centre, self.radius = np.zeros(count, dtype), np.zeros(count)
        self.found, self.is_found = np.zeros(count, dtype), np.zeros(count, bool)
        self.are_exact = True

    def ball(self, numbers):
        radius = 0.0 if self.are_exact else np.asarray(self.radius.take(numbers))
        return Ball(np.asarray(self.centre.take(numbers)), radius if np.any(radius) else 0.0)


class Gradients:
    """Of all elements of one dtype. Each is a sum, in any order, of what its uses hand back."""

    def __init__(self, dtype, count):
        self.centre, self.radius, self.size, self.terms = np.zeros((4, count))
        self.epsilon = float(np.finfo(dtype).eps)

    def add(self, numbers, share):
        numbers, *parts = np.broadcast_arrays(numbers, *share, share.reach(), 1.0)
        numbers = numbers.ravel()
        for sums, part in zip(
            (self.centre, self.radius, self.size, self.terms), parts, strict=True
        ):
            np.add.at(sums, numbers, part.ravel())

    def ball(self, at):
        return Ball(
            self.centre[at], self.radius[at] + self.terms[at] * self.epsilon * self.size[at]
        )


def require(ball, found, what):
    if not (holds := ball.holds(found)).all():
        at = np.unravel_index(holds.argmin(), holds.shape)
        raise AssertionError(
            f"{what}: {holds.size - holds.sum()} of {holds.size} are wrong, such as "
            f"{found[at].item()!r} for {ball.centre[at].item()!r} ± {ball.radii()[at]:.3g}"
        )


class Tape:
    def __init__(self, may_flush):
        self.rules, self.nodes, self.counts, self.line = Rules(may_flush), [], {}, ""
        self.least_ulps = 0  # in a composite op, whose formula is free

    def record(self, rule, dtype, shape, *operands, has_gradient=True):
        start = self.counts.get(dtype, 1)  # number 0 is a zero, as NumPy pads with
        self.counts[dtype] = end = start + math.prod(shape)
        taken = [(operand.dtype, operand.numbers.copy()) for operand in operands]
        has_gradient &= dtype.kind == "f"
        self.nodes.append(
            Node(self.line, rule, taken, dtype, slice(start, end), shape, has_gradient)
        )
        return Model(self, dtype, np.arange(start, end).reshape(shape))

    def given(self, array):
        return self.record(lambda: (Ball(array), None), array.dtype, array.shape)

    def judge(self, results):
        """Takes a name, a Model and an array for each. Returns how far off each might have been."""
        self.elements = {dtype: Elements(dtype, count) for dtype, count in self.counts.items()}
        self.pullbacks = []
        for name, model, found in results:
            assert (found.dtype, found.shape) == (model.dtype, model.shape), f"the type of {name}"
            self.elements[model.dtype].found[model.numbers] = found
            self.elements[model.dtype].is_found[model.numbers] = True
        allowed = [radii for node in self.nodes if (radii := self.play(node)) is not None]
        for name, model, found in results:
            kept = Ball(np.asarray(self.elements[model.dtype].centre.take(model.numbers)))
            if not self.rules.may_flush:
                require(kept, found, f"{name} has other values than the same elements elsewhere")
        return allowed

    def play(self, node):
        operands = [self.elements[dtype].ball(numbers) for dtype, numbers in node.operands]
        ball, pullback = node.rule(*operands)
        self.pullbacks.append(pullback)
        ball, own, span, judged = (
            self.rules.stored(ball),
            self.elements[node.dtype],
            node.span,
            None,
        )
        own.centre[span] = ball.centre.ravel()
        if not ball.is_exact:
            own.radius[span], own.are_exact = ball.radii().ravel(), False
        if (is_found := own.is_found[span]).any():
            at = span if is_found.all() else span.start + np.flatnonzero(is_found)
            judged = Ball(own.centre[at].copy(), 0.0 if ball.is_exact else own.radius[at].copy())
            require(judged, own.found[at], node.line)
            own.centre[at], own.radius[at] = self.rules.stored(Ball(own.found[at]))
        return judged

    def judge_gradients(self, weighted, leaves):
        """After judge(). The loss is the sum of each Model times its weights."""
        floats = {dtype: count for dtype, count in self.counts.items() if dtype.kind == "f"}
        gradients, allowed = {dtype: Gradients(dtype, n) for dtype, n in floats.items()}, []
        for model, weights in weighted:
            gradients[model.dtype].add(model.numbers, Ball(weights.astype(float)))
        for node, pullback in zip(self.nodes[::-1], self.pullbacks[::-1], strict=True):
            # Even where no gradient comes, since 0 times an infinite slope is NaN.
            if node.has_gradient and any(dtype in floats for dtype, _ in node.operands):
                gradient = gradients[node.dtype].ball(node.span)
                shares = pullback(Ball(*(part.reshape(node.shape) for part in gradient)))
                for (dtype, numbers), share in zip(node.operands, shares, strict=True):
                    if dtype in floats:
                        gradients[dtype].add(numbers, share)
        for name, model, found in leaves:
            assert (found.dtype, found.shape) == (model.dtype, model.shape), f"the type of {name}"
            centre, radius = gradients[model.dtype].ball(model.numbers.ravel())
            radius = np.where(np.isfinite(centre), radius + self.rules.tiny(model.dtype), np.inf)
            allowed.append(Ball(centre, radius))
            require(allowed[-1], found.ravel().astype(float), f"the gradient of {name}")
        return allowed


def composite(method):
    """Computed in at least float32, by any formula that is about as accurate as this one."""

    def computed(self, *arguments):
        self.tape.least_ulps = 2
        result = method(self.cast(FLOAT) if self.dtype == HALF else self, *arguments)
        self.tape.least_ulps = 0
        return result.cast(self.dtype)

    return computed


class Model:
    def __init__(self, tape, dtype, numbers):
        self.tape, self.dtype, self.numbers = tape, dtype, np.asarray(numbers)
        self.shape, self.ndim, self.size = self.numbers.shape, self.numbers.ndim, self.numbers.size

    def over(self, numbers):
        return Model(self.tape, self.dtype, numbers)

    def copied(self, numbers):
        return self.over(np.array(numbers, order="C"))

    def made(self, rule, *arguments, dtype=None, shape=None, others=(), **options):
        rule = partial(getattr(self.tape.rules, rule), *arguments)
        if shape is None:
            shape = np.broadcast_shapes(self.shape, *(other.shape for other in others))
        return self.tape.record(rule, dtype or self.dtype, shape, self, *others, **options)

    def number(self, value):
        return self.tape.given(np.array(value, self.dtype))

    # The same elements in other places

    def move(self, name, arg):
        return self.over(moved(self.numbers, name, arg))

    reshape, permute = partialmethod(move, "reshape"), partialmethod(move, "permute")
    expand = partialmethod(move, "expand")

    @property
    def T(self):
        return self.over(self.numbers.T)

    def index(self, index):
        items = index if isinstance(index, tuple) else (index,)
        return tuple(item.array if isinstance(item, Model) else item for item in items)

    def __getitem__(self, index):
        index = self.index(index)
        is_view = not any(isinstance(item, np.ndarray) for item in index)
        return (self.over if is_view else self.copied)(self.numbers[index])

    def __setitem__(self, index, value):
        self.numbers[self.index(index)] = value.numbers.copy()

    def flip(self, axis):
        return self.over(np.flip(self.numbers, axis))

    def unfold(self, axis, length, step):
        windows = sliding_window_view(self.numbers, length, axis)
        return self.over(windows[(slice(None),) * axis + (slice(None, None, step),)])

    def pad(self, widths, mode="constant", value=0):
        if mode == "constant":
            return self.copied(
                np.pad(self.numbers, widths, constant_values=self.number(value).numbers)
            )
        return self.copied(np.pad(self.numbers, widths, "edge" if mode == "replicate" else mode))

    def contiguous(self):
        return self.copied(self.numbers)

    def roll(self, shift, axis):
        return self.copied(np.roll(self.numbers, shift, axis))

    def tril(self, diagonal):
        return self.copied(np.tril(self.numbers, diagonal))

    def cat(self, other, dim):
        return self.copied(np.concatenate((self.numbers, other.numbers), dim))

    def stack(self, other, dim):
        return self.copied(np.stack((self.numbers, other.numbers), dim))

    def realize(self, *others):
        return self

    # Elementwise

    def cast(self, dtype):
        dtype = np.dtype(dtype)
        return self.contiguous() if dtype == self.dtype else self.made("cast", dtype, dtype=dtype)

    def as_operand(self, dtype):
        return self if dtype == self.dtype else self.cast(dtype)

    def floating(self):
        return self if self.dtype.kind == "f" else self.cast(FLOAT)

    def detach(self):
        return self.tape.record(
            lambda x: (x, None), self.dtype, self.shape, self, has_gradient=False
        )

    def promoted(self, other):
        dtype = common_dtype(self.dtype, other.dtype)
        return self.as_operand(dtype), other.as_operand(dtype)

    def unary(self, name):
        x = self if name in ("neg", "abs", "relu", "invert") else self.floating()
        return x.made("elementwise", name, self.tape.least_ulps)

    def binary(self, name, other, is_reversed=False):
        if not isinstance(other, Model):
            x = self.floating() if isinstance(other, float) or name == "truediv" else self
            if x.dtype == HALF:
                return x.cast(FLOAT).binary(name, other, is_reversed).cast(HALF)
            return x.binary(name, x.number(other), is_reversed)
        a, b = other.promoted(self) if is_reversed else self.promoted(other)
        if name == "truediv":
            a, b = a.floating(), b.floating()
        return a.made("elementwise", name, self.tape.least_ulps, others=[b])

    def compare(self, function, other):
        a, b = self.promoted(other)
        return a.made("compare", function, dtype=BOOL, others=[b])

    def where(self, a, b):
        a, b = a.promoted(b)
        return self.made("where", dtype=a.dtype, others=[a, b])

    # Reductions

    def reduced(self, axes, keeps, *rule, **options):
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))
        result = self.made(*rule, shape=shape, **options)
        return result if keeps else result.over(result.numbers.squeeze(axes))

    def count(self, axes):
        return math.prod(self.shape[axis] for axis in axes)

    def sum(self, axes, keeps):
        dtype = sum_dtype(self.dtype, self.count(axes))
        return self.reduced(axes, keeps, "sum", axes, dtype, dtype=dtype)

    def max(self, axes, keeps):
        return self.reduced(axes, keeps, "extreme", "max", axes)

    def min(self, axes, keeps):
        return self.reduced(axes, keeps, "extreme", "min", axes)

    def argmax(self, axis):
        return self.reduced((axis,), False, "argmax", axis, dtype=np.dtype(np.int32))

    def cumsum(self, axis):
        dtype = sum_dtype(self.dtype, self.shape[axis])
        return self.made("cumsum", axis, dtype, dtype=dtype)

    def sort(self, axis):
        return [self.made("sort", axis)]

    def always(self, answer, axes=()):
        """Of an expression that gives this answer for any finite values along the axes."""
        dtype = BOOL if answer is True else self.dtype
        rule = "whatever_the_rounding", dtype.type(answer), axes
        return self.reduced(axes, False, *rule, dtype=dtype, has_gradient=False)

    def __matmul__(self, other):
        rows = self.reshape((math.prod(self.shape[:-1]), self.shape[-1]))
        product = rows.made("matmul", shape=(rows.shape[0], other.shape[1]), others=[other])
        return product.reshape((*self.shape[:-1], other.shape[1]))

    def conv2d(self, weights, stride, padding):
        padded = np.pad(self.numbers, [(0, 0)] * 2 + [(padding, padding)] * 2)
        windows = sliding_window_view(padded, weights.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        windows = windows.transpose(0, 2, 3, 1, 4, 5)
        rows = self.over(windows.reshape(*windows.shape[:3], -1))
        product = rows @ weights.reshape((weights.shape[0], -1)).T
        return self.copied(product.numbers.transpose(0, 3, 1, 2))

    @composite
    def mean(self, axes, keeps):
        return self.sum(axes, keeps) / self.count(axes)

    @composite
    def softmax(self, axis):
        powers = (self - self.detach().max((axis,), True)).exp()
        return powers / powers.sum((axis,), True)

    @composite
    def log_softmax(self, axis):
        shifted = self - self.detach().max((axis,), True)
        return shifted - shifted.exp().sum((axis,), True).log()

    @composite
    def layernorm(self, axis):
        x = self * 1  # which is not exact here: a formula may round before it adds
        place = min(self.shape[axis] // 2, 5)
        x = x - x.detach()[(slice(None),) * axis + (slice(place, place + 1),)]
        centred = x - x.sum((axis,), True) / self.shape[axis]
        variance = (centred * centred).sum((axis,), True) / self.shape[axis]
        return centred / (variance + 1e-5).sqrt()


for name in OPS:
    if name in "add sub mul truediv floordiv mod and or xor".split():
        setattr(Model, f"__{name}__", partialmethod(Model.binary, name))
        setattr(Model, f"__r{name}__", partialmethod(Model.binary, name, is_reversed=True))
    else:
        method = partialmethod(Model.binary if name == "maximum" else Model.unary, name)
        setattr(Model, f"__{name}__" if name in ("neg", "invert") else name, method)
for name in "lt ge eq ne".split():
    setattr(Model, f"__{name}__", partialmethod(Model.compare, getattr(operator, name)))
